"""A drop-in call that loses its worker has the effect of one call, or says that it cannot tell."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from condor_isolate import OutcomeUnknown
from support.dropin import dropin, shared_pool  # noqa: F401

# ruff: noqa: F811

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")


@pytest.fixture
def dag(tmp_path, monkeypatch):
    """The name of a DAG's file, in a folder of its own that has a `condor_dagman`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    Path("condor_dagman").touch(0o755)
    Path("x.dag").write_text("JOB A a.sub\n")
    return "x.dag"


def from_dag_with_crash(dropin, dag, files):
    """Kill the worker while it reads the DAG, and leave these files beside it, by their endings."""
    dropin.htcondor.param["DAGMAN_USE_OLD_FILE_PARSER"] = "true"  # The new one refuses a FIFO.
    os.replace(dag, "whole")
    os.mkfifo(dag)
    with ThreadPoolExecutor() as threads:
        made = threads.submit(dropin.htcondor.Submit.from_dag, dag)
        with open(dag, "w"):  # This returns once the worker has opened the other end.
            os.replace("whole", dag)
            for ending, text in files.items():
                Path(dag + ending).write_text(text)
            dropin.kill_workers()
        return made.result()


def test_from_dag_explains_its_refusal(dropin, dag, capfd):
    """What the bindings print about the files that are in the way reaches our standard error."""
    Path(f"{dag}.condor.sub").write_text("mine")
    with pytest.raises(dropin.htcondor.HTCondorException, match="Unable to write"):
        dropin.htcondor.Submit.from_dag(dag)
    assert '"x.dag.condor.sub" already exists' in capfd.readouterr().err
    assert Path(f"{dag}.condor.sub").read_text() == "mine"


def test_from_dag_is_finished_after_a_crash(dropin, dag):
    """The half-written file of a dead worker does not stand in the way of the replay."""
    assert from_dag_with_crash(dropin, dag, {".condor.sub": "univ"})["universe"] == "scheduler"
    assert Path(f"{dag}.condor.sub").read_text().split()[-1] == "queue"


def test_from_dag_keeps_a_submit_file_that_was_there(dropin, dag):
    """The replay refuses a file from before the call, as the first attempt would have."""
    Path(f"{dag}.condor.sub").write_text("mine")
    with pytest.raises(dropin.htcondor.HTCondorException, match="Unable to write"):
        from_dag_with_crash(dropin, dag, {})
    assert Path(f"{dag}.condor.sub").read_text() == "mine"


def test_from_dag_leaves_a_dag_that_has_started(dropin, dag):
    """If the DAG was submitted in the meantime, the replay touches none of its files."""
    files = {".condor.sub": "running", ".dagman.log": "submitted"}
    with pytest.raises(OutcomeUnknown):
        from_dag_with_crash(dropin, dag, files)
    assert {ending: Path(dag + ending).read_text() for ending in files} == files
