"""The same scripts give the same values, types, errors and warnings on the bindings and on us."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from condor_isolate.testing import LocalCondor
from support import TESTS, run_program, wait_for

FOLDER = TESTS / "differential"
# The names come first, as v1's docstrings change once its iterators have been used.
SCRIPTS = sorted(FOLDER.glob("*.txt"), key=lambda script: (script.stem != "names", script))

# The drop-in adds this to the bindings' text, as the manual says.
OUR_EXPLANATION = r'\\nAuthentication failed\. (?:[^"\\]|\\.)*'


def compare(bindings, condor, scripts, name, env=None):
    """Run the scripts on both sides, assert that they agree, and return what the bindings did."""

    def outcomes(side):
        folder = condor.work_dir / f"{name}-{side}"
        folder.mkdir()
        folder.chmod(0o777)
        run_program(FOLDER / "run.py", side, bindings, *scripts, cwd=folder, env=env, timeout=170)
        text = (folder / "outcomes.json").read_text()
        return json.loads(re.sub(OUR_EXPLANATION, "", text))

    for daemon in ("-negotiator", "-startd"):
        wait_for(partial(condor.run, "condor_status", daemon, "-af", "Name"), interval=0.2)
    with ThreadPoolExecutor() as threads:
        real, ours = threads.map(outcomes, ["real", "dropin"])
    assert set(real) == {script.stem for script in scripts}
    for script, lines in real.items():
        for line, expected in lines.items():
            assert ours[script][line] == expected, f"{script}.txt, line {line}"
            # Two sides that fail alike prove nothing. 24.0's v2 lacks `dags` and SecurityContext.
            optional = any(word in line for word in ("dag", "path.", "context."))
            assert "NameError" not in expected[0][0] or optional, line
    return real


def outcome(lines, start):
    """What the line that starts with this text gave."""
    (found,) = (each for line, each in lines.items() if line.partition(" ")[2].startswith(start))
    return found[0]


def test_scripts_behave_alike(bindings, condor, tag):
    """Every public name, generated ads, settings, submits and events compare equal."""
    real = compare(bindings, condor, SCRIPTS, tag)
    assert [outcome[0][0] for outcome in real["generated_ads"].values()] == ["list"] * 3
    assert [outcome[0][0] for outcome in real["mixed"].values()][1:3] == ["list"] * 2
    assert len(real["names"]["2: surface(htcondor)"][0][1]) > 40


@pytest.fixture(scope="module")
def own_pool():
    """An HTCondor whose daemons the scripts may drain and reconfigure."""
    config = {
        "SEC_CREDENTIAL_PRODUCER": "CREDENTIAL_ALREADY_STORED",
        "ENABLE_RUNTIME_CONFIG": "true",
        "SETTABLE_ATTRS_ADMINISTRATOR": "MINE",
    }
    with LocalCondor(execute=True, config=config) as condor:
        yield condor


def test_methods_change_their_objects_alike(bindings, own_pool, tag):
    """After each public method, its receiver and arguments are as the bindings leave them."""
    real = compare(bindings, own_pool, [FOLDER / "own_pool/changes.txt"], tag, own_pool.env)
    changers = {text.strip("'") for _, text in outcome(real["changes"], "sorted")[1]}
    assert {"Submit.setQArgs", "ClassAd.update", "RemoteParam.__setitem__"} <= changers
    if bindings == "htcondor2":
        assert outcome(real["changes"], "schedd.query") == ["bool", "True"]


def test_objects_keep_their_pool(bindings, condor, own_pool, tag):
    """A default Collector, Negotiator or Startd stays with its pool when another is configured."""
    env = {**own_pool.env, "OTHER_CONFIG": str(condor.config_file)}
    real = compare(bindings, own_pool, [FOLDER / "own_pool/two_pools.txt"], tag, env)
    assert outcome(real["two_pools"], "schedds(kept)")[1] == [["bool", "True"], ["bool", "False"]]
