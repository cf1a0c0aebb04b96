"""The same scripts give the same values, types, errors and warnings on the bindings and on us."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from support import TESTS, run_program, wait_for

FOLDER = TESTS / "differential"
# The names come first, as v1's docstrings change once its iterators have been used.
SCRIPTS = sorted(FOLDER.glob("*.txt"), key=lambda script: (script.stem != "names", script))


def test_scripts_behave_alike(bindings, condor, tag):
    """Every public name, generated ads, settings, submits and events compare equal."""

    def outcomes(side):
        folder = condor.work_dir / f"{tag}-{side}"
        folder.mkdir()
        folder.chmod(0o777)
        run_program(FOLDER / "run.py", side, bindings, *SCRIPTS, cwd=folder, timeout=170)
        return json.loads((folder / "outcomes.json").read_text())

    for daemon in ("-negotiator", "-startd"):
        wait_for(partial(condor.run, "condor_status", daemon, "-af", "Name"), interval=0.2)
    with ThreadPoolExecutor() as threads:
        real, ours = threads.map(outcomes, ["real", "dropin"])
    assert set(real) == {script.stem for script in SCRIPTS}
    for script, lines in real.items():
        for line, expected in lines.items():
            assert ours[script][line] == expected, f"{script}.txt, line {line}"
            # Two sides that fail alike prove nothing. 24.0's v2 lacks `dags` and SecurityContext.
            optional = any(word in line for word in ("dag", "path.", "context."))
            assert "NameError" not in expected[0][0] or optional, line
    assert [outcome[0][0] for outcome in real["generated_ads"].values()] == ["list"] * 3
    assert len(real["names"]["2: surface(htcondor)"][0][1]) > 40
