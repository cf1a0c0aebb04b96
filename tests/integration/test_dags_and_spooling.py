"""`submit_dag` and `submit_many(spool=True)` queue their jobs once, with all their files."""

import os
import re
from pathlib import Path

import pytest

from condor_isolate import WorkerPool
from support import wait_for
from support.following import write_dag
from support.tripwire import AFTER_COMMIT, BEFORE_COMMIT


@pytest.fixture
def options(job_folder):
    """With these, a program that only sleeps stands for DAGMan, so the DAG's files stay still."""
    (job_folder / "sleeper").write_text("#!/bin/sh\nexec sleep 600\n")
    (job_folder / "sleeper").chmod(0o755)
    return {"dagman": job_folder / "sleeper"}


@pytest.fixture
def pool(condor, bindings, tripwire, job_folder):
    with WorkerPool(bindings=bindings, env=tripwire.env) as pool:
        yield pool


def jobs_from(condor, folder):
    constraint = f'Iwd == "{folder}" || SUBMIT_Iwd == "{folder}"'
    return condor.jobs(constraint, ["RemoveReason"], history=True)


def files():
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in Path().iterdir()}


@pytest.mark.parametrize("moment", [BEFORE_COMMIT, AFTER_COMMIT])
def test_a_dag_is_queued_once(pool, condor, tripwire, job_folder, options, tag, moment):
    """A lost attempt's submit file is no obstacle, and a repeat with the key touches no file."""
    fault = tripwire.kill(moment)
    dag = write_dag(job_folder)
    result = pool.submit_dag(dag, options=options, key=tag).result()
    log = Path(f"{dag}.dagman.log")
    wait_for(lambda: log.exists() and re.search(r"(?s)executing.*\.\.\.\n", log.read_text()))
    before = files()
    assert int(pool.submit_dag(dag.name, options=options, key=tag).result()) == int(result)
    with pytest.raises(ValueError, match="different jobs"):
        pool.submit_dag(dag, options={"force": True}, key=tag).result()
    with pytest.raises(Exception, match=r"(?s)was not submitted.*condor\.sub\" already exists"):
        pool.submit_dag(dag).result()
    assert fault.fired == 1 and files() == before
    assert len(jobs_from(condor, job_folder)) == 1
    pool.act("Remove", result).result()


@pytest.mark.once
def test_a_submit_file_that_a_killed_program_left(condor, tripwire, job_folder, options, tag):
    """The same key goes on from there. To another call it is the user's file, which stays."""
    dag, fault = write_dag(job_folder), tripwire.kill(BEFORE_COMMIT)
    with WorkerPool(env=tripwire.env, max_replays=0) as pool:
        assert pool.submit_dag(dag, options=options, key=tag).exception() and fault.fired == 1
        assert "already exists" in str(pool.submit_dag(dag, options=options).exception())
        pool.act("Remove", pool.submit_dag(dag, options=options, key=tag).result()).result()
    assert len(jobs_from(condor, job_folder)) == 1


def test_a_bad_dag_gets_an_explanation(pool, condor, job_folder):
    """It is DAGMan's own. Nothing is queued, and no file is left that would block the next try."""
    assert "missing.dag" in str(pool.submit_dag("missing.dag").exception())
    Path("bad.dag").write_text("CONFIG a.config\nCONFIG b.config\n")
    assert "onfig" in str(pool.submit_dag("bad.dag").exception()).partition("submitted")[2]
    Path("refused.dag").write_text("SET_JOB_ATTR Mistyped = (\nJOB A node.sub\n")
    assert "Mistyped" in str(pool.submit_dag("refused.dag").exception())
    assert not list(Path().glob("*.condor.sub")) and jobs_from(condor, job_folder) == []


def test_a_spooled_dag_runs(pool, job_folder):
    """It takes along the submit files that it names, which are gone from here when it runs."""
    result = pool.submit_dag(write_dag(job_folder), spool=True).result()
    os.remove("node.sub")
    [state] = [future.result(180) for future in pool.wait(result)]
    assert state.ok and state.ad["DAG_NodesDone"] == 1, state
    pool.act("Remove", result).result()


@pytest.mark.parametrize("usedagdir", [False, True])
def test_a_spooled_dag_finds_the_files_of_a_node_in_its_directory(pool, job_folder, usedagdir):
    """That is the node's DIR, or with `usedagdir` the directory of the DAG."""
    step = job_folder / "step"
    step.mkdir()
    dag = write_dag(step)
    (step / "before").write_text("#!/bin/sh\n")
    (step / "before").chmod(0o755)
    start = dag.read_text() if usedagdir else "CONFIG step/quick.config\nJOB A node.sub dir step\n"
    dag.write_text(f"{start}SCRIPT PRE A before\n")
    result = pool.submit_dag(dag, options={"usedagdir": usedagdir}, spool=True).result()
    [state] = [future.result(180) for future in pool.wait(result)]
    assert state.ok and state.ad["DAG_NodesDone"] == 1, state
    pool.act("Remove", result).result()


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "spool"), [("a$(x).dag", False), ("a b.dag", True), ("a,b.dag", True)]
)
def test_a_dag_whose_name_would_change_is_refused(pool, condor, job_folder, name, spool):
    """HTCondor would expand or split the name, and so read other files than this one."""
    write_dag(job_folder).rename(name)
    for other in ("a.dag", "a", "b.dag"):
        Path(other).touch()
    with pytest.raises(ValueError, match=re.escape(name)):
        pool.submit_dag(name, spool=spool)
    assert jobs_from(condor, job_folder) == []


@pytest.mark.once
def test_a_name_that_spooling_would_split_is_refused(pool, condor, job_folder):
    """The job would get the files "a" and "b" in place of "a b". Its directory can be spooled."""
    Path("data").mkdir()
    for name in ("a b", "a", "b", "data/a b"):
        Path(name).write_text(name)
    with pytest.raises(ValueError, match="cannot spool 'a b'"):
        pool.submit(copying("a b", 0), spool=True)
    whole = {**copying("a b", 1), "transfer_input_files": ["data/"]}
    refused, queued = pool.submit_many([copying("a b", 0), whole], spool=True)
    assert "cannot spool 'a b'" in str(refused.exception())
    assert pool.wait(queued.result())[0].result(180).ok
    pool.retrieve(queued.result()).result()
    assert Path("1.out").read_text() == "data/a b" and len(jobs_from(condor, job_folder)) == 1
    pool.act("Remove", queued.result()).result()


def copying(name, number):
    return {
        "executable": "/bin/cat",
        "transfer_executable": False,
        "arguments": [name],
        "transfer_input_files": [name],
        "output": f"{number}.out",
    }


def test_a_spooled_campaign(pool, condor, tripwire, job_folder, tag):
    """Its jobs are grouped and get their input, although a worker dies. A bad one fails alone."""
    Path("input").write_text("hello")
    jobs = [copying("missing" if number == 1 else "input", number) for number in range(4)]
    fault = tripwire.kill(AFTER_COMMIT)
    futures = pool.submit_many(jobs, spool=True, key=tag)
    assert "missing" in str(futures.pop(1).exception())
    ids = [future.result() for future in futures]
    os.remove("input")
    assert fault.fired == 1 and [job.proc for job in ids] == [0, 1, 2]
    assert all(future.result(180).ok for future in pool.wait(ids))
    again = pool.submit_many(jobs, spool=True, key=tag)
    assert [again[number].result() for number in (0, 2, 3)] == ids
    pool.retrieve(ids).result()
    assert [Path(f"{number}.out").read_text() for number in (0, 2, 3)] == ["hello"] * 3
    pool.act("Remove", ids).result()


@pytest.mark.once
def test_a_campaign_sends_the_files_that_a_killed_program_did_not(
    condor, tripwire, job_folder, tag
):
    """The jobs of the first call wait for their input, and the second call brings it."""
    Path("input").write_text("hello")
    jobs = [copying("input", number) for number in range(2)]
    with WorkerPool(env=tripwire.env) as pool:
        fault = tripwire.kill(
            AFTER_COMMIT, lambda: pool._supervisor.abort(*pool._supervisor._pending)
        )
        assert all(future.exception() for future in pool.submit_many(jobs, spool=True, key=tag))
        assert fault.fired == 1
        wait_for(lambda: len(condor.jobs(f'SUBMIT_Iwd == "{job_folder}" && JobStatus == 5')) == 2)
        ids = [future.result() for future in pool.submit_many(jobs, spool=True, key=tag)]
        assert all(future.result(180).ok for future in pool.wait(ids))
        assert len(jobs_from(condor, job_folder)) == 2
        pool.act("Remove", ids).result()
        with pytest.raises(ValueError, match="cannot be spooled"):
            pool.submit_many(jobs, spool=True, max_idle=1)
