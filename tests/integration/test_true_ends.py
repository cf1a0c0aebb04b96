"""Every wait ends with its job's true state, and one odd job or a full queue harms nothing else."""

import logging
import os
import pickle
import signal
import time

import pytest

from condor_isolate import WorkerPool
from support import run_program, wait_for
from support.settling import finish, ids, job

#: Values that the bindings return in an ad, but cannot turn into Python's.
ODD_VALUES = [
    'absTime("9999-12-31T23:59:59-05:00")',
    'absTime("0001-01-01T00:00:00+05:00")',
    "absTime(99999999999999)",
    '{0.1 + 0.2, absTime("9999-12-31T23:59:59-05:00")}',
    '[inner = absTime("9999-12-31T23:59:59-05:00")]',
    os.fsdecode(b'"caf\xe9"'),
    os.fsdecode(b'{1.5, "caf\xe9"}'),
]


@pytest.fixture
def start(private_condor, bindings, monkeypatch):
    """A function that starts an HTCondor with these settings, and gives it with a pool."""
    pools = []

    def start(**config):
        condor = private_condor(config={"SCHEDD_MIN_INTERVAL": 0, "SCHEDD_INTERVAL": 1, **config})
        monkeypatch.chdir(condor.work_dir)
        pools.append(WorkerPool(bindings=bindings))
        return condor, pools[-1]

    yield start
    for pool in pools:
        pool.shutdown()


def states(futures):
    return [future.result(60) for future in futures]


def test_odd_values_fail_no_wait_and_no_query(start, bindings, tag):
    condor, pool = start()
    others = pool.wait(pool.submit(job(tag), count=2).result())
    odd = pool.submit(job("odd", hold=True), count=len(ODD_VALUES)).result()
    for proc, value in enumerate(ODD_VALUES):
        for name in ("Expires", "HoldReason", "ExitBySignal", "JobFinishedHookDone"):
            condor.run("condor_qedit", f"{odd.cluster()}.{proc}", name, value)
    held = states(pool.wait(odd))
    assert [state.state for state in held] == ["held"] * len(ODD_VALUES)
    assert all("Expires" in state.ad for state in held)
    assert held[5].reason == "caf\N{REPLACEMENT CHARACTER}"
    query = f"from condor_isolate import {bindings}; print(len({bindings}.Schedd().query()))"
    assert int(run_program(query).stdout) == 2 + len(ODD_VALUES)
    assert not any(future.done() for future in others)
    finish(condor, tag)
    assert [state.state for state in states(others)] == ["removed"] * 2


def test_an_odd_reason_for_a_held_factory(start, tag):
    condor, pool = start()
    result = pool.submit(job(tag, max_idle=1), count=3).result()
    condor.run("condor_hold", result.cluster(), "-reason", os.fsdecode(b"caf\xe9"))
    assert [state.state for state in states(pool.wait(result))] == ["held"] * 3


@pytest.mark.once
def test_all_jobs_of_a_parallel_cluster_share_its_record(start, tag):
    condor, pool = start()
    parallel = job(tag, hold=True, universe="parallel", machine_count=1)
    result = pool.submit(parallel, count=3).result()
    finish(condor, tag)
    assert len(ids(condor, tag)) == 1
    assert [state.state for state in states(pool.wait(result))] == ["removed"] * 3
    asked = [f"{result.cluster()}.{proc}" for proc in (2, 3)]
    assert [state.state for state in pool.status(asked).result()] == ["removed", "unknown"]


@pytest.mark.once
def test_an_unknown_job_names_the_limit_of_a_scan(start, tag):
    condor, pool = start(HISTORY_HELPER_MAX_HISTORY=5)
    (never,) = pool.status("99.0").result()
    assert "never existed" in never.reason
    result = pool.submit(job(tag), count=8).result()
    finish(condor, tag)
    unknown = [state for state in states(pool.wait(result)) if state.state != "removed"]
    assert ["HISTORY_HELPER_MAX_HISTORY" in state.reason for state in unknown] == [True] * 3
    assert not any(state.ok or state.failed for state in unknown)


@pytest.mark.once
def test_ok_and_failed_follow_the_success_code(start, tag):
    _, pool = start()
    script = job(tag, universe="local", executable="/bin/sh", **{"MY.JobSuccessExitCode": 5})
    results = [pool.submit({**script, "arguments": ["-c", f"exit {n}"]}).result() for n in (5, 0)]
    results.append(pool.submit(job(tag, hold=True)).result())
    ended = states(pool.wait(results))
    ended += pool.status(pool.submit(job(tag)).result()).result()
    expected = [(True, False), (False, True), (False, True), (False, False)]
    assert [(state.ok, state.failed) for state in ended] == expected
    assert [(state.ok, state.failed) for state in pickle.loads(pickle.dumps(ended))] == expected


@pytest.mark.v2
@pytest.mark.once
def test_a_job_that_a_restart_left_waiting_for_files_is_held(private_condor, tag):
    condor = private_condor()
    file = condor.work_dir / "waiting"
    file.write_text(f'executable = /bin/true\n+Tag = "{tag}"\nhold = true\nqueue\n')
    condor.run("condor_submit", file)
    condor.run("condor_qedit", "1.0", "HoldReasonCode", "16")
    (queued,) = condor.jobs(attrs=["QDate"])
    with WorkerPool() as pool:
        assert pool.status("1.0").result()[0].state == "idle"
        (future,) = pool.wait("1.0")
        wait_for(lambda: time.time() > queued["QDate"] + 1)
        os.kill(condor.pid(), signal.SIGTERM)
        state = future.result(120)
    assert (state.state, "spool()" in state.reason) == ("held", True)


@pytest.mark.once
def test_a_removed_job_of_the_schedd_ends_when_its_process_has(start, tag):
    """Like DAGMan, the job goes on for a while after it is told to stop."""
    condor, pool = start()
    text = "trap 'touch told' TERM; touch begun; until [ -e go ]; do sleep 0.1; done"
    script = job(tag, universe="scheduler", executable="/bin/sh", arguments=["-c", text])
    result = pool.submit(script).result()
    wait_for((condor.work_dir / "begun").exists)
    pool.act("Remove", result).result()
    wait_for((condor.work_dir / "told").exists)
    (future,) = pool.wait(result)
    # This wait shares the poll, so by its end the first job has been looked at too.
    states(pool.wait(pool.submit(job("held", hold=True)).result()))
    assert not future.done()
    (condor.work_dir / "go").touch()
    assert future.result(60).state == "removed"


@pytest.mark.once
def test_the_pools_timeout_does_not_limit_a_wait(private_condor, tag):
    condor = private_condor()
    with WorkerPool() as pool:
        result = pool.submit(job(tag)).result()
    with WorkerPool(timeout=0.001) as pool:
        (future,) = pool.wait(result)
        finish(condor, tag)
        assert future.result(60).state == "removed"


@pytest.mark.parametrize("limit", ["MAX_JOBS_PER_OWNER", "MAX_JOBS_SUBMITTED"])
def test_a_full_queue_says_so(start, bindings, tag, limit):
    """The campaign fills the queue in a few attempts, and its key queues the rest later."""
    condor, pool = start(**{limit: 30})
    jobs = [job(tag, arguments=n) for n in range(50)]
    if (bindings, limit) == ("htcondor", "MAX_JOBS_SUBMITTED"):
        # A schedd of 23.9 goes on counting the jobs of a cluster that v1 began and had refused.
        pool.submit_many(jobs[:30], key=tag)[0].result()
    futures = pool.submit_many(jobs, key=tag)
    first = [future.result() for future in futures[:30]]
    assert all(limit in str(future.exception()) for future in futures[30:])
    assert limit in str(pool.submit(job(tag)).exception())
    assert 0 < (condor.config_file.parent / "log/SchedLog").read_text().count(limit) < 15
    finish(condor, tag)
    # The schedd counts an owner's jobs anew only now and then.
    wait_for(lambda: not pool.submit(job("probe")).exception(), interval=0.5)
    again = [future.result() for future in pool.submit_many(jobs, key=tag)]
    assert (again[:30], again) == (first, ids(condor, tag))


def test_a_cluster_that_is_too_large_says_so(start, tag):
    condor, pool = start(MAX_JOBS_PER_SUBMISSION=3)
    assert "MAX_JOBS_PER_SUBMISSION" in str(pool.submit(job(tag), count=4).exception())
    assert ids(condor, tag) == []


@pytest.mark.once
def test_retrieve_says_when_there_was_nothing_to_fetch(start, tag, caplog):
    _, pool = start()
    unspooled = pool.submit(job(tag)).result()
    with caplog.at_level(logging.WARNING, "condor_isolate"):
        assert pool.retrieve(unspooled).result() == pool.retrieve("false").result() == 0
        wait_for(lambda: caplog.text.count("nothing to fetch") == 2)
