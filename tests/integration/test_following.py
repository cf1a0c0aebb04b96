"""`status` and `wait` give each job's true state, and `query` and `history` take ids."""

import concurrent.futures
import gc
import os
import pickle
import random
import signal
import threading

import pytest

from condor_isolate import CallTimeout, JobId, PoolClosed, WorkerPool
from condor_isolate.testing import LocalCondor
from support import run_program, stopped, wait_for
from support.following import LOGS_REQUESTS, requests_served

QUEUED = {"executable": "/bin/true"}  # On `quiet` it stays idle.
HELD = {**QUEUED, "hold": True}


def script(text, **more):
    return {"universe": "local", "executable": "/bin/sh", "arguments": f"\"-c '{text}'\"", **more}


def ends(futures):
    return [future.result(120) for future in futures]


@pytest.fixture(scope="module")
def quiet():
    """An HTCondor with no slots, which runs only jobs of the local universe."""
    config = {"SCHEDD_MIN_INTERVAL": 0, "SCHEDD_INTERVAL": 1, **LOGS_REQUESTS}
    with LocalCondor(config=config) as condor:
        yield condor


@pytest.fixture
def pool(quiet, bindings, monkeypatch):
    monkeypatch.chdir(quiet.work_dir)
    with WorkerPool(env=quiet.env, bindings=bindings) as pool:
        yield pool


def remove(pool, condor, jobs):
    """Remove jobs, and wait until they have left the queue."""
    pool.act("Remove", jobs, reason="not needed").result()
    wait_for(lambda: not condor.jobs("JobStatus == 3", ["JobStatus"]))


def test_status_tells_each_state(pool, quiet):
    """States come in input order, from the queue and the history, with only what applies."""
    descriptions = [script("exit 0"), script("exit 3"), script("kill -9 $$"), HELD, QUEUED, QUEUED]
    jobs = [pool.submit(each).result() for each in [*descriptions, script("sleep 600")]]
    ends(pool.wait(jobs[:3]))
    remove(pool, quiet, jobs[5])
    wait_for(lambda: quiet.jobs(f"ClusterId == {int(jobs[6])} && JobStatus == 2"))
    states = pool.status([*jobs, "999999.0", f"{int(jobs[0])}.0"]).result()
    assert [(s.state, s.exit_code, s.signal, s.ok) for s in states] == [
        ("completed", 0, None, True),
        ("completed", 3, None, False),
        ("completed", None, 9, False),
        ("held", None, None, False),
        ("idle", None, None, False),
        ("removed", None, None, False),
        ("running", None, None, False),
        ("unknown", None, None, False),
        ("completed", 0, None, True),
    ]
    assert [state.id for state in states[:7]] == [JobId(int(job), 0) for job in jobs]
    assert "on hold" in states[3].reason and "not needed" in states[5].reason
    assert "never existed" in states[7].reason and states[7].ad is None
    assert states[0].reason is None and states[1].ad["Cmd"] == "/bin/sh"
    assert (
        f"{states[1].state} {states[1]}"
        == f"completed JobState({states[1].id}, completed, exit_code=3)"
    )
    copy = pickle.loads(pickle.dumps(states[1]))
    assert copy == states[1] and copy.ad == states[1].ad
    pool.act("Remove", jobs[6]).result()


def test_a_job_that_is_removed_after_it_completed_keeps_its_result(pool, quiet):
    """That is how a spooled job is cleared away, and HTCondor then records it as removed."""
    texts = ["exit 0", "exit 3", "kill -9 $$"]
    jobs = [pool.submit(script(text, leave_in_queue="JobStatus == 4")).result() for text in texts]
    before = ends(pool.wait(jobs))
    remove(pool, quiet, jobs)
    after = pool.status(jobs).result()
    assert [state.ad["JobStatus"] for state in after] == [3, 3, 3]
    assert [(state.exit_code, state.signal) for state in after] == [(0, None), (3, None), (None, 9)]
    assert after == before == ends(pool.wait(jobs))


def test_a_job_that_is_skipped_has_the_result_that_it_asks_for(pool):
    """The schedd completes a `noop_job` without running it, and gives it no ExitCode."""
    asked = [{}, {"+NoopJobExitCode": 3}, {"+NoopJobExitSignal": 9}]
    jobs = [pool.submit({**QUEUED, **each}).result() for each in asked]
    pool.edit(jobs, "IsNoopJob", True).result()  # A schedd of 25.14 overlooks it in a submit.
    states = ends(pool.wait(jobs))
    assert [(each.exit_code, each.signal) for each in states] == [(0, None), (3, None), (None, 9)]


def test_jobs_that_are_not_built_yet_are_idle(pool):
    """Only a job beyond the cluster's size is unknown."""
    result = pool.submit({**QUEUED, "max_idle": 1}, count=5).result()
    states = pool.status([result, JobId(int(result), 5)]).result()
    assert [state.state for state in states] == ["idle"] * 5 + ["unknown"]
    assert states[4].ad is None


def test_a_job_that_waits_for_its_input_is_idle(pool):
    """The hold for spooling is no hold of the user's."""
    job = pool.submit(HELD).result()
    pool.edit(job, "HoldReasonCode", 16).result()
    assert pool.status(job).result()[0].state == "idle"


def test_waits_on_one_job_differ_in_what_a_hold_means(pool):
    """One ends at the hold, one goes on through it, and a cancelled one leaves the job alone."""
    job = pool.submit(script("exit 4", hold=True)).result()
    [patient], [cancelled] = (pool.wait(job, through_holds=True) for _ in range(2))
    assert [state.state for state in ends(pool.wait([job, job]))] == ["held", "held"]
    assert cancelled.cancel() and not patient.done()
    pool.act("Release", job).result()
    assert patient.result(120).exit_code == 4


def test_a_job_on_its_way_to_the_history_is_never_unknown(pool):
    """Jobs are removed one by one, while `status` is asked without a pause."""
    result = pool.submit(QUEUED, count=60).result()
    waits, seen = pool.wait(result), set()
    removals = threading.Thread(
        target=lambda: [pool.act("Remove", JobId(int(result), n)).result() for n in range(60)]
    )
    removals.start()
    while removals.is_alive() or pool.query(result, ["ProcId"]).result():
        seen.update(state.state for state in pool.status(result).result())
    assert seen == {"idle", "removed"}
    assert {state.state for state in ends(waits)} == {"removed"}


@pytest.mark.once
def test_many_waits_share_a_poll_and_hold_no_worker(pool, quiet):
    """300 waits cost the schedd a few queries for each half second, and start no thread."""

    def queries():
        return requests_served(quiet)

    result = pool.submit(QUEUED, count=300).result()
    before, threads = queries(), threading.active_count()
    waits = [pool.wait(JobId(int(result), n))[0] for n in range(300)]
    wait_for(lambda: queries() > before)
    wait_for(lambda: pool.stats()["running"] == 0)
    assert threading.active_count() <= threads + 1  # The pool's log has a thread now and then.
    pool.act("Remove", result).result()
    assert {state.state for state in ends(waits)} == {"removed"}
    assert queries() - before < 100
    wait_for(lambda: pool.stats()["queued"] == 0)


@pytest.mark.once
def test_each_wait_has_its_own_deadline(pool, quiet):
    """It holds while the schedd is stalled, and the others outlast the wait that was polling."""
    job = pool.submit(QUEUED).result()
    with stopped(quiet.pid()):
        [first], [endless], [last] = (pool.wait(job, timeout=t) for t in (1, None, 0.1))
        assert isinstance(last.exception(60), CallTimeout)
        assert isinstance(first.exception(60), CallTimeout)
    pool.act("Remove", job).result()
    assert endless.result(120).state == "removed"


@pytest.mark.once
@pytest.mark.parametrize("cancel", [False, True])
def test_shutdown_does_not_wait_for_jobs(pool, quiet, cancel):
    """Unfinished waits fail or are cancelled, even with the schedd stalled, and the job stays."""
    job = pool.submit(QUEUED).result()
    with stopped(quiet.pid()):
        futures = pool.wait(job) + pool.wait(job)
        pool.shutdown(cancel_futures=cancel)
    for future in futures:
        with pytest.raises(concurrent.futures.CancelledError if cancel else PoolClosed):
            future.result(0)
    assert len(quiet.jobs(f"ClusterId == {int(job)} && JobStatus == 1")) == 1
    with pytest.raises(PoolClosed):
        pool.wait(job)


@pytest.mark.once
def test_a_wait_keeps_its_pool_alive(pool, quiet):
    """The user may hold only the future. The schedd is named, as a remote one would be."""
    job = pool.submit(QUEUED).result()
    [future] = WorkerPool(env=quiet.env).wait(job, schedd=quiet.schedd_name)
    gc.collect()
    pool.act("Remove", job).result()
    assert future.result(120).state == "removed"


@pytest.mark.once
def test_a_fork_and_the_end_of_the_program(pool, quiet):
    """A child's copy of a wait fails and its own wait works. Neither process hangs at its end."""
    idle, held = (f"{int(pool.submit(job).result())}.0" for job in (QUEUED, HELD))
    program = """
        import os, sys
        from condor_isolate import WorkerPool
        pool = WorkerPool()
        [inherited] = pool.wait(sys.argv[1])
        if os.fork() == 0:
            print("before the fork" in str(inherited.exception(60)))
            print(pool.wait(sys.argv[2])[0].result(60).state)
        else:
            os.wait()
            print(inherited.done())
    """
    assert run_program(program, idle, held, env=quiet.env).stdout.split() == [
        "True",
        "held",
        "False",
    ]


@pytest.mark.once
def test_a_schedd_that_never_answers_fails_its_waits(quiet):
    """A mistyped name does not wait for ever."""
    with WorkerPool(env=quiet.env, retry_for=0.2) as pool:
        for future in [pool.wait("1.0", schedd="nobody@localhost")[0] for _ in range(3)]:
            assert "nobody@localhost" in str(future.exception(60))


def test_a_wait_outlasts_an_outage_longer_than_retry_for(private_condor, bindings):
    """With the history off as well, a job that has left is unknown, and the reason says why."""
    condor = private_condor(config={"HISTORY": ""})
    with WorkerPool(bindings=bindings, retry_for=0) as pool:
        idle, held = (pool.submit(job).result() for job in (QUEUED, HELD))
        waiting, answered = pool.wait([idle, held])
        assert answered.result(60).state == "held"
        with stopped(condor.pid("master")):
            os.kill(condor.pid(), signal.SIGKILL)
            assert pool.wait(idle)[0].exception(60)  # So a poll has failed.
        condor.wait_ready()
        assert not waiting.done()
        condor.run("condor_hold", int(idle))
        assert waiting.result(60).state == "held"
        remove(pool, condor, idle)
        [state] = ends(pool.wait(idle))
        assert state.state == "unknown" and "history is off" in state.reason


@pytest.mark.once
def test_a_wait_follows_a_location_and_outlasts_its_folder(private_condor, tmp_path, monkeypatch):
    """The schedd comes back on another port, and the folder of the call has been deleted."""
    condor = private_condor()
    (tmp_path / "gone").mkdir()
    with WorkerPool() as pool:
        idle, held = (pool.submit(job).result() for job in (QUEUED, HELD))
        monkeypatch.chdir(tmp_path / "gone")
        waiting, answered = pool.wait([idle, held], schedd=pool.locate().result())
        assert answered.result(60).state == "held"
        monkeypatch.chdir(tmp_path)
        (tmp_path / "gone").rmdir()
        for pid in [condor.pid(), *pool.worker_pids()]:
            os.kill(pid, signal.SIGKILL)
        condor.wait_ready()
        condor.run("condor_rm", int(idle))
        assert waiting.result(60).state == "removed"


@pytest.mark.once
@pytest.mark.parametrize(
    "jobs", ["", "12", 12, "12.x", 12.0, None, "true", ["1.0", b"2.0"], JobId(-1, 0), f"{2**32}.0"]
)
def test_an_id_that_is_no_id(pool, jobs):
    """It is a ValueError in the caller."""
    for method in (pool.status, pool.wait):
        with pytest.raises(ValueError, match="job's id"):
            method(jobs)


@pytest.mark.once
def test_no_jobs(pool):
    """An empty list is no error, and never means every job."""
    pool.submit(HELD).result()
    assert pool.status([]).result() == pool.wait([]) == pool.query([]).result() == []


def test_query_and_history_take_ids(pool, quiet):
    """Each form that `act` takes matches just those jobs, and so do lists of any length."""
    result, other = pool.submit(HELD, count=400).result(), pool.submit(HELD).result()
    cluster, chance = int(result), random.Random(1)
    every = [JobId(cluster, proc) for proc in range(400)]
    some = chance.sample(every, 250)
    absent = [JobId(n, chance.randrange(3)) for n in chance.sample(range(10**6, 10**7), 20_000)]
    cases = [
        (f"{cluster}.7", [every[7]]),
        (every[7], [every[7]]),
        (cluster, every),
        (result, every),
        ([str(int(other)), every[0]], [every[0], (int(other), 0)]),
        (some, some),
        ([*absent, *some, other], [*some, (int(other), 0)]),
    ]
    for read in (pool.query, pool.history):
        for given, expected in cases:
            ads = read(given, ["ClusterId", "ProcId"]).result()
            assert sorted((ad["ClusterId"], ad["ProcId"]) for ad in ads) == sorted(expected)
        if read == pool.query:
            remove(pool, quiet, [result, other])
    newest = pool.history(some, ["ProcId"], match=3).result()
    again = pool.history(absent + some, ["ProcId"], match=3).result()
    assert [ad["ProcId"] for ad in again] == [ad["ProcId"] for ad in newest] and len(again) == 3
    states = pool.status(absent + some).result()
    assert [state.state for state in states] == ["unknown"] * 20_000 + ["removed"] * 250
