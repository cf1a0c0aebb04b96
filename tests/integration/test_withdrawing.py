"""Cancelling the await of a submit with no key of the caller's takes its jobs back."""

import asyncio
import contextlib
import threading
from concurrent.futures import Future

import pytest

from condor_isolate import OutcomeUnknown, WorkerPool
from support import stopped, wait_for
from support.tripwire import AFTER_COMMIT

HELD = {"executable": "/bin/true", "hold": True}


@pytest.fixture
def condor(private_condor):
    return private_condor()


def live(condor):
    return sorted((ad["ClusterId"], ad["ProcId"]) for ad in condor.jobs("JobStatus != 3"))


class Awaiting:
    """A task that awaits a future, and keeps the key from its cancellation."""

    def __init__(self, future):
        self.key = None
        self._task = asyncio.ensure_future(self._await(future))

    async def _await(self, future):
        try:
            return await future
        except asyncio.CancelledError as cancellation:
            self.key = cancellation.key

    async def cancel(self):
        await asyncio.sleep(0)  # This lets the task begin.
        self._task.cancel()
        await self._task


async def cancel_after_commit(tripwire, start, positions=(0,), meanwhile=lambda: None):
    """Cancel some of the futures that `start` gives, once their jobs are queued."""
    committed, cancelled = threading.Event(), threading.Event()
    fault = tripwire.kill(AFTER_COMMIT, committed.set, cancelled.wait)
    futures = start()
    waiting = [Awaiting(futures[position]) for position in positions]
    assert await asyncio.to_thread(committed.wait, 60)
    meanwhile()
    for each in waiting:
        await each.cancel()
    cancelled.set()
    assert fault.fired == 1
    assert all(futures[position].cancelled() for position in positions)
    return futures, waiting[0].key


def test_wait_for_and_a_retry_leave_one_job(condor):
    async def main():
        async with WorkerPool() as pool:
            await pool.submit(HELD)
            with stopped(condor.pid()):
                for _ in range(4):
                    with pytest.raises(asyncio.TimeoutError):
                        await asyncio.wait_for(pool.submit(HELD), 0.3)
            return await pool.submit(HELD)

    result = asyncio.run(main())
    assert live(condor) == [(1, 0), (result.cluster(), 0)]


@pytest.mark.parametrize("job", [HELD, {"executable": "/bin/true", "max_idle": 1}], ids=str)
def test_queued_jobs_are_removed_and_the_key_still_finishes(condor, tripwire, bindings, job):
    async def main():
        async with WorkerPool(env=tripwire.env, bindings=bindings) as pool:
            _, key = await cancel_after_commit(tripwire, lambda: [pool.submit(job, count=3)])
            assert await pool.find(key) == []
            assert live(condor) == []
            return [int(await pool.submit(job, count=3, key=key)) for _ in range(2)]

    assert asyncio.run(main()) == [2, 2]
    wait_for(lambda: live(condor))
    assert {cluster for cluster, _ in live(condor)} == {2}


def test_a_result_that_came_too_late_is_withdrawn(condor):
    """The future is resolved, but its task is cancelled before it has woken."""

    async def main():
        async with WorkerPool() as pool:
            with stopped(condor.pid()):
                future = pool.submit(HELD)
                waiting = Awaiting(future)
                await asyncio.sleep(0)
            assert future.result().cluster() == 1  # This blocks the event loop.
            waiting._task.cancel()
            await waiting._task
            assert future.cancelled()

    asyncio.run(main())
    assert live(condor) == []


def test_a_submit_that_had_not_begun_has_a_key_too(condor):
    async def main():
        async with WorkerPool(workers=1) as pool:
            await pool.query()
            with stopped(condor.pid()):
                ahead = pool.query()
                future = pool.submit(HELD)
                waiting = Awaiting(future)
                assert not future.running()
                await waiting.cancel()
            await ahead
            return await pool.submit(HELD, key=waiting.key), waiting.key

    result, key = asyncio.run(main())
    assert key and live(condor) == [(result.cluster(), 0)]


def test_only_the_cancelled_jobs_of_a_campaign_are_withdrawn(condor, tripwire):
    jobs = [{**HELD, "arguments": n} for n in range(4)]

    async def main():
        async with WorkerPool(env=tripwire.env) as pool:
            futures, key = await cancel_after_commit(
                tripwire, lambda: pool.submit_many(jobs), [1, 2]
            )
            assert await pool.find(key) == [await futures[0], await futures[3]]
            assert live(condor) == [(1, 0), (1, 3)]
            return [await asyncio.gather(*pool.submit_many(jobs, key=key)) for _ in range(2)]

    assert asyncio.run(main()) == [[(1, 0), (2, 0), (2, 1), (1, 3)]] * 2
    assert live(condor) == [(1, 0), (1, 3), (2, 0), (2, 1)]


def test_a_cancelled_gather_takes_back_the_clusters_that_were_done(condor):
    """The schedd stops as soon as the first of three clusters has its results."""
    jobs = [{**HELD, "executable": f"/bin/{name}"} for name in ("true", "echo", "sleep")] * 2

    async def main():
        async with WorkerPool() as pool:
            with contextlib.ExitStack() as stack:
                with stopped(condor.pid()):
                    futures = pool.submit_many(jobs)
                    # This runs on the supervisor's thread, before the next cluster is sent.
                    Future.add_done_callback(
                        futures[0], lambda _: stack.enter_context(stopped(condor.pid()))
                    )
                    gathering = asyncio.gather(*futures)
                await asyncio.to_thread(wait_for, futures[3].done)
                assert not futures[1].done()
                gathering.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await gathering
            return await asyncio.gather(*pool.submit_many(jobs))

    ids = asyncio.run(main())
    assert live(condor) == sorted(ids)


@pytest.mark.parametrize("config", [{"HISTORY_HELPER_MAX_HISTORY": 5}, {"HISTORY": ""}], ids=str)
def test_the_key_finishes_the_submit_whatever_the_history_forgets(private_condor, tripwire, config):
    condor = private_condor(config=config)

    async def main():
        async with WorkerPool(env=tripwire.env) as pool:
            await pool.act("Remove", await pool.submit(HELD))
            wait_for(lambda: not condor.jobs())
            _, key = await cancel_after_commit(tripwire, lambda: [pool.submit(HELD, count=20)])
            wait_for(lambda: not pool.requests() and not condor.jobs())
            assert await pool.find(key) == []
            return await pool.submit(HELD, count=20, key=key)

    result = asyncio.run(main())
    assert live(condor) == [(result.cluster(), proc) for proc in range(20)]


@pytest.mark.parametrize("with_key", [True, False])
def test_a_withdrawn_dag_can_be_submitted_again(condor, tripwire, tmp_path, monkeypatch, with_key):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "node.sub").write_text("executable = /bin/true\nhold = true\nqueue\n")
    (tmp_path / "work.dag").write_text("JOB A node.sub\n")

    async def main():
        async with WorkerPool(env=tripwire.env) as pool:
            _, key = await cancel_after_commit(tripwire, lambda: [pool.submit_dag("work.dag")])
            return await pool.submit_dag("work.dag", key=key if with_key else None)

    result = asyncio.run(main())
    assert [ad["ClusterId"] for ad in condor.jobs("JobUniverse == 7")] == [result.cluster()]


def test_a_dag_can_be_withdrawn_twice_in_a_row(private_condor, tripwire, tmp_path, monkeypatch):
    """The second call is made while the files of the first are still there."""
    condor = private_condor(config={"START_SCHEDULER_UNIVERSE": "false"})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "node.sub").write_text("executable = /bin/true\nqueue\n")
    (tmp_path / "work.dag").write_text("JOB A node.sub\n")

    async def main():
        async with WorkerPool(env=tripwire.env) as pool:
            for _ in range(2):
                await cancel_after_commit(tripwire, lambda: [pool.submit_dag("work.dag")])
            return await pool.submit_dag("work.dag")

    assert asyncio.run(main()).cluster() == 3
    assert live(condor) == [(3, 0)]


def test_a_job_that_ended_unseen_is_not_submitted_again(private_condor, tripwire):
    condor = private_condor(config={"HISTORY": ""})

    def end_it():
        condor.run("condor_rm", "1.0")
        wait_for(lambda: not condor.jobs())

    async def main():
        async with WorkerPool(env=tripwire.env) as pool:
            _, key = await cancel_after_commit(
                tripwire, lambda: [pool.submit(HELD)], meanwhile=end_it
            )
            with pytest.raises(OutcomeUnknown):
                await pool.submit(HELD, key=key)

    asyncio.run(main())
    assert live(condor) == []


def test_a_late_cancellation_spares_the_jobs_of_a_retry(condor):
    jobs = [{**HELD, "arguments": n} for n in range(2)]

    async def main():
        async with WorkerPool() as pool:
            with stopped(condor.pid()):
                futures = pool.submit_many(jobs)
                first, second = (future.__await__() for future in futures)
                next(first), next(second)  # These stand for tasks that have yet to be woken.
            assert [future.result() for future in futures] == [(1, 0), (1, 1)]
            with pytest.raises(asyncio.CancelledError) as caught:
                first.throw(asyncio.CancelledError())
            retried = await asyncio.gather(*pool.submit_many(jobs, key=caught.value.key))
            assert retried == [(2, 0), (1, 1)]
            with pytest.raises(asyncio.CancelledError):
                second.throw(asyncio.CancelledError())

    asyncio.run(main())
    assert live(condor) == [(2, 0)]


def test_a_job_that_ended_first_is_not_passed_off_as_the_whole_submit(condor, tripwire):
    def remove_one():
        condor.run("condor_rm", "1.0")

    async def main():
        async with WorkerPool(env=tripwire.env) as pool:
            _, key = await cancel_after_commit(
                tripwire, lambda: [pool.submit(HELD, count=3)], meanwhile=remove_one
            )
            with pytest.raises(ValueError, match="ended before their submit was withdrawn"):
                await pool.submit(HELD, count=3, key=key)
            assert await pool.find(key) == [(1, 0)]

    asyncio.run(main())
    assert live(condor) == []


def test_unbuilt_jobs_that_must_stay_keep_no_built_one(condor, tripwire, caplog):
    jobs = [{"executable": "/bin/true", "priority": n} for n in range(9)]

    async def main():
        async with WorkerPool(env=tripwire.env) as pool:
            await cancel_after_commit(
                tripwire,
                lambda: pool.submit_many(jobs, max_idle=2),
                [0, 8],
                meanwhile=lambda: wait_for(condor.jobs),
            )

    asyncio.run(main())
    assert (1, 0) not in live(condor) and (1, 1) in live(condor)
    assert "only some of a cluster's unbuilt jobs" in caplog.text


@pytest.mark.any_daemons
def test_a_shielded_submit_goes_on(condor):
    async def main():
        async with WorkerPool() as pool:
            with stopped(condor.pid()):
                future = pool.submit(HELD)
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(asyncio.shield(future), 0.3)
            return await future

    assert asyncio.run(main()).cluster() == 1
    assert live(condor) == [(1, 0)]
