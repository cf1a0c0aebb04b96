"""`condor-isolate demo` runs real jobs while workers die, and reports what the schedd saw."""

import re

import pytest

from condor_isolate._cli import demo
from condor_isolate.testing import LocalCondor
from support import run_program


def counts(output):
    return {label: int(n) for label, n in re.findall(r"^([a-z ]+?) +(\d+)$", output, re.MULTILINE)}


def test_demo_runs_each_job_once(tmp_path):
    """From any folder, the demo survives crashes and finds each job completed once."""
    done = run_program(["-m", "condor_isolate", "demo", "--jobs", "14"], cwd=tmp_path)
    printed = counts(done.stdout)
    assert printed["jobs asked for"] == printed["jobs found"] == printed["jobs completed"] == 14
    assert printed["duplicates"] == 0
    assert printed["crashes survived"] >= 1
    assert list(tmp_path.iterdir()) == []


@pytest.mark.once
def test_demo_fails_when_the_schedd_has_a_duplicate(monkeypatch, capsys):
    """The counts come from the schedd: a job that is really there twice fails the demo."""
    job = demo._job
    monkeypatch.setattr(demo, "_job", lambda condor, number: job(condor, 0))
    assert demo.main(["--jobs", "2"]) == 1
    printed = counts(capsys.readouterr().out)
    assert (printed["jobs found"], printed["duplicates"]) == (1, 1)


@pytest.mark.once
def test_demo_explains_a_failure_to_start(monkeypatch, capsys):
    """Where HTCondor cannot start, the demo prints the reason and no traceback."""
    monkeypatch.setattr(demo, "LocalCondor", lambda execute: LocalCondor(config={"if": "1"}))
    assert demo.main([]) == 1
    assert capsys.readouterr().err.startswith("condor-isolate demo: HTCondor is not ready")


@pytest.mark.once
def test_demo_refuses_no_jobs(capsys):
    """A count below one is a usage error."""
    with pytest.raises(SystemExit, match="2"):
        demo.main(["--jobs", "0"])
    assert "--jobs must be at least 1" in capsys.readouterr().err
