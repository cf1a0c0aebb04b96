"""The pool works with asyncio as people write it."""

import asyncio
import os
import sys

import pytest

from condor_isolate import WorkerPool
from support import stopped

pytestmark = pytest.mark.any_daemons
HELD = {"executable": "/bin/true", "hold": True}


def run(main):
    """In debug mode the loop raises if another thread touches it."""
    return asyncio.run(asyncio.wait_for(main(), 120), debug=True)


def test_async_with_lets_the_loop_run(condor, tmp_path):
    """Leaving the block waits for a request that can end only if the loop goes on."""
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)

    async def main():
        async with WorkerPool() as pool:
            future = pool.call("subprocess:check_output", [["cat", fifo]])
            asyncio.get_running_loop().call_later(0.2, fifo.write_text, "hello")
        return future.result(0), pool.worker_pids()

    assert run(main) == (b"hello", [])


def test_wait_gather_and_as_completed(pool):
    """Each takes the pool's futures as they are, finished or not."""

    async def main():
        job = await pool.submit(HELD)
        finished = pool.query(job)
        await finished
        done, pending = await asyncio.wait([pool.query(job), finished])
        assert [len(each.result()) for each in done] == [1, 1] and not pending

        [never] = pool.wait(job, through_holds=True)
        failing = pool.call(int, ["x"])
        done, pending = await asyncio.wait([never, failing], return_when=asyncio.FIRST_EXCEPTION)
        assert [type(each.exception()) for each in done] == [ValueError] and len(pending) == 1
        assert not (await asyncio.wait([never], timeout=0.01))[0]

        assert await asyncio.gather(*(pool.call(abs, [-n]) for n in range(3))) == [0, 1, 2]
        await pool.act("Remove", job)
        return [(await each).state for each in asyncio.as_completed([never, *pool.wait(job)])]

    assert run(main) == ["removed", "removed"]


def test_a_callback_can_be_removed(pool):
    """The others still run."""
    seen, kept = [], []
    job = pool.submit(HELD).result()
    [future] = pool.wait(job, through_holds=True)
    future.add_done_callback(seen.append)
    future.add_done_callback(kept.append)
    removed = future.remove_done_callback(seen.append)
    pool.act("Remove", job)
    pool.shutdown()
    assert (removed, seen, kept) == (1, [], [future])


def test_a_failing_task_cancels_the_waits_of_its_group(pool):
    """The job is left alone. Before Python 3.11, `wait_for` does the cancelling."""

    async def outcome(future):
        return await future

    async def main():
        job = await pool.submit(HELD)
        [waiting] = pool.wait(job, through_holds=True)
        if sys.version_info >= (3, 11):
            with pytest.raises(Exception, match="TaskGroup"):
                async with asyncio.TaskGroup() as group:
                    group.create_task(outcome(waiting))
                    group.create_task(outcome(pool.call(int, ["x"])))
        else:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(waiting, 0.1)
        assert waiting.cancelled()
        return await pool.act("Remove", job)

    assert run(main)["TotalSuccess"] == 1


def test_wait_for_on_a_submit_with_a_key_lets_it_go_on(private_condor, caplog):
    """The key is in the log, and in the timeout's cause. A retry with it doubles nothing."""
    condor = private_condor()

    async def main():
        async with WorkerPool() as pool:
            await pool.submit(HELD)
            with stopped(condor.pid()):
                future = pool.submit(HELD, key="order")
                while not future.running():
                    await asyncio.sleep(0.01)
                with pytest.raises(asyncio.TimeoutError) as caught:
                    await asyncio.wait_for(future, 0.1)
            key = caplog.text.partition("key='")[2].partition("'")[0]
            assert sys.version_info < (3, 11) or caught.value.__cause__.key == key
            return int(await pool.submit(HELD, key=key)), int(await future)

    assert run(main) == (2, 2)
    assert len(condor.jobs()) == 2
