"""What `condor_isolate.testing` offers for users' tests, and a `Future` that they make."""

import asyncio
import concurrent.futures

import pytest

from condor_isolate import CallTimeout, Future, JobId, OutcomeUnknown, WorkerPool
from condor_isolate.testing import job_state, submit_result
from support.settling import ids, ids_of, job

pytestmark = pytest.mark.any_daemons


def test_job_state():
    assert job_state().ok and job_state(exit_code=3, success_exit_code=3).ok
    assert job_state(signal=9).failed and job_state("held", reason="why").reason == "why"
    assert not job_state("unknown").failed
    row = job_state(id=JobId(12, 3, "ap1"), exit_code=2, starts=4).as_dict()
    assert [row[name] for name in ("id", "schedd", "failed", "starts")] == ["12.3", "ap1", True, 4]
    for wrong in (
        {"state": "idle", "exit_code": 0},
        {"exit_code": 1, "signal": 9},
        {"state": "done"},
    ):
        with pytest.raises(ValueError):
            job_state(**wrong)


def test_submit_result():
    result = submit_result(12, 3, schedd="ap1")
    assert (int(result), result.num_procs(), result.schedd) == (12, 3, "ap1")
    assert result.clusterad()["ClusterId"] == 12 and submit_result().schedd is None


def test_a_future_of_ones_own():
    called = []
    futures = Future(), Future(), Future()
    for future in futures:
        future.add_done_callback(called.append)

    async def main():
        asyncio.get_running_loop().call_soon(futures[0].set_result, 5)
        return await futures[0]

    assert asyncio.run(main()) == 5
    futures[1].set_exception(CallTimeout())
    assert futures[2].cancel() and called == list(futures)
    assert list(concurrent.futures.as_completed(futures[:1])) == [futures[0]]


def test_a_stalled_schedd_gives_a_real_unknown_outcome(private_condor, tag):
    condor = private_condor()
    with WorkerPool() as pool:
        with condor.stalled(), pytest.raises(CallTimeout):
            pool.submit(job(tag), timeout=0.5).result()
        pool.submit(job("first")).result()
        with condor.stalled(), pytest.raises(OutcomeUnknown) as caught:
            pool.submit(job(tag), timeout=1).result()
        assert ids_of(pool.submit(job(tag), key=caught.value.key).result()) == ids(condor, tag)
