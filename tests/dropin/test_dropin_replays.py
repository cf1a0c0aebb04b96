"""A drop-in call that loses its worker has the effect of one call, or says that it cannot tell."""

import os
import signal
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from condor_isolate import OutcomeUnknown, configure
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
            for pid in dropin.worker_pids():  # v1 first only sees whether it can open the file.
                os.kill(pid, signal.SIGSTOP)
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


@pytest.fixture
def die_after(bindings, tmp_path):
    """A function that has one worker die right after a method of the bindings, and a statement.

    It returns the file that appears when the worker dies.
    """

    def arrange(method, statement="pass"):
        died = tmp_path / "died"
        (tmp_path / "sitecustomize.py").write_text(
            textwrap.dedent(f"""
                import os, {bindings} as htcondor
                real = htcondor.{method}

                def dying(self, *args):
                    if os.path.exists("{died}"):
                        return real(self, *args)
                    try:
                        real(self, *args)
                        {statement}
                    finally:
                        open("{died}", "w").close()
                        os.kill(os.getpid(), 9)

                htcondor.{method} = dying
            """)
        )
        configure(env={"PYTHONPATH": str(tmp_path)})
        return died

    return arrange


def test_replayed_edit_that_matches_no_more_is_no_error(dropin, die_after, condor, tag):
    """An edit that made its own constraint false counts 0 jobs, and a first miss still raises."""
    died, schedd = die_after("Schedd.edit"), dropin.htcondor.Schedd()
    schedd.submit(dropin.job(tag, **{"MY.Stage": "1"}))
    constraint = f'Tag == "{tag}" && Stage == 1'
    if dropin.v1 or " 24.0." not in dropin.htcondor.version():  # There v2 takes only text.
        constraint = dropin.classad.ExprTree(constraint)
    edited = schedd.edit(constraint, "Stage", "2")
    assert died.exists()
    assert (int(edited), str(edited)) == (0, "edited 0 jobs" if dropin.v1 else "0")
    assert [ad["Stage"] for ad in condor.jobs(f'Tag == "{tag}"', ["Stage"])] == [2]
    with pytest.raises(dropin.htcondor.HTCondorException, match="Unable to edit"):
        schedd.edit(constraint, "Stage", "2")


@pytest.mark.v1
@pytest.mark.parametrize("bindings", ["htcondor"])
def test_deferred_edits_do_not_advance_a_job_twice(dropin, die_after, condor, tag):
    """A replay of this block would move the job that the first attempt took to stage 2 on to 3."""
    died = die_after("Transaction.__exit__")
    configure(transactions="deferred")
    schedd, mine = dropin.htcondor.Schedd(), f'Tag == "{tag}"'
    for stage in "12":
        schedd.submit(dropin.job(tag, **{"MY.Stage": stage}))
    with pytest.raises(OutcomeUnknown), schedd.transaction():
        schedd.edit(f"{mine} && Stage == 2", "Stage", "3")
        schedd.edit(f"{mine} && Stage != 2", "Stage", "2")
    assert died.exists()
    assert [ad["Stage"] for ad in condor.jobs(mine, ["Stage"])] == [2, 3]


def test_release_is_replayed(dropin, die_after, condor, tag):
    """A daemon that expects no OutcomeUnknown goes on, if no job has been held again."""
    died, schedd = die_after("Schedd.act"), dropin.htcondor.Schedd()
    cluster = schedd.submit(dropin.job(tag, requirements="false")).cluster()
    schedd.act(dropin.htcondor.JobAction.Release, [f"{cluster}.0"])
    (ad,) = condor.jobs(f'Tag == "{tag}"', ["JobStatus"])
    assert died.exists() and ad["JobStatus"] == 1


def test_release_does_not_free_a_job_twice(dropin, die_after, condor, tag):
    """A job that is held again after a lost release stays held."""
    died = die_after("Schedd.act", "real(self, htcondor.JobAction.Hold, args[1])")
    schedd, mine = dropin.htcondor.Schedd(), f'Tag == "{tag}"'
    schedd.submit(dropin.job(tag, requirements="false"))
    with pytest.raises(OutcomeUnknown):
        schedd.act(dropin.htcondor.JobAction.Release, mine)
    (ad,) = condor.jobs(mine, ["JobStatus", "HoldReasonCode"])
    assert died.exists() and (ad["JobStatus"], ad["HoldReasonCode"]) == (5, 1)


def test_refused_replay_does_not_deny_the_first_attempt(dropin, die_after):
    """A job can leave between two attempts, so the second one's error proves nothing."""
    died, schedd = die_after("Schedd.refreshGSIProxy"), dropin.htcondor.Schedd()
    with pytest.raises(OutcomeUnknown):
        schedd.refreshGSIProxy(2**30, 0, "absent", 60)
    assert died.exists()
    with pytest.raises(dropin.htcondor.HTCondorException):
        schedd.refreshGSIProxy(2**30, 0, "absent", 60)
