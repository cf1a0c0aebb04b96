"""Hooks and callbacks that raise or block, and a host that has run out of what workers need."""

import asyncio
import gc
import os
import resource
import threading

import pytest

from condor_isolate import OutcomeUnknown, WorkerPool
from hosts import Host, scarcity
from support import alive, wait_for

pytestmark = pytest.mark.any_daemons


@pytest.fixture(scope="module")
def one_worker():
    with WorkerPool(workers=1) as pool:
        yield pool


@pytest.fixture
def gate():
    """An event that is set when the test ends, if not before."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def host(condor, tmp_path):
    with Host(condor, tmp_path) as host:
        yield host


def held_call(pool, folder):
    """A running call, and the function that lets it end."""
    os.mkfifo(folder / "fifo")
    future = pool.call("os:open", [str(folder / "fifo"), os.O_RDONLY])
    wait_for(future.running)
    return future, lambda: open(folder / "fifo", "w").close()


def test_a_hook_that_raises_and_then_blocks(gate, caplog):
    """The pool goes on, the error is logged, and later events arrive in order in the end."""
    events = []

    def hook(event):
        events.append(event)
        if len(events) == 1:
            raise SystemExit("from the hook")
        gate.wait()

    with WorkerPool(workers=1, on_event=hook) as pool:
        for _ in range(3):
            assert isinstance(pool.call("os:_exit", [1]).exception(), OutcomeUnknown)
        assert pool.call("operator:add", [1, 2]).result() == 3
        wait_for(lambda: len(events) == 2)
        gate.set()
    assert [event.request for event in events] == [f"call os:_exit #{n}" for n in (1, 2, 3)]
    assert "from the hook" in caplog.text


def test_callbacks_that_raise_or_block(one_worker, gate, tmp_path, caplog):
    """The other callbacks of the same future still run, and the error is logged."""
    future, release = held_call(one_worker, tmp_path)
    called = threading.Event()
    future.add_done_callback(lambda _: 1 / 0)
    future.add_done_callback(lambda _: gate.wait())
    future.add_done_callback(lambda _: called.set())
    release()
    assert called.wait(60)
    assert "ZeroDivisionError" in caplog.text


def test_any_number_of_blocked_callbacks_holds_up_no_result(one_worker, gate, tmp_path):
    """With more of them than threads, both waiting and awaiting still end."""
    future, release = held_call(one_worker, tmp_path)
    for _ in range(1000):
        future.add_done_callback(lambda _: gate.wait())
    release()

    async def add():
        return await one_worker.call("operator:add", [1, 2])

    assert asyncio.run(add()) == one_worker.call("operator:add", [1, 2]).result() == 3


def test_cancelling_an_await(one_worker, tmp_path):
    """A request that has not begun is cancelled with it, and one that has goes on."""
    running, release = held_call(one_worker, tmp_path)
    waiting = one_worker.call("os:getpid")

    async def give_up(future):
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(future, 0.01)

    for future in (running, waiting):
        asyncio.run(give_up(future))
    release()
    assert waiting.cancelled()
    assert running.result() > 0


def test_awaiting_an_error_that_asyncio_refuses(one_worker):
    """StopIteration arrives as it does from any coroutine, and the await does not hang."""

    async def stop():
        await one_worker.call("builtins:exec", ["raise StopIteration"])

    with pytest.raises(RuntimeError) as caught:
        asyncio.run(stop())
    assert isinstance(caught.value.__cause__, StopIteration)


def test_shutdown_from_a_callback(tmp_path):
    """It waits for the workers, and not for itself."""
    pool, done = WorkerPool(workers=1), threading.Event()
    future, release = held_call(pool, tmp_path)
    future.add_done_callback(lambda _: (pool.shutdown(), done.set()))
    release()
    assert done.wait(60)
    assert pool.worker_pids() == []


def test_a_forgotten_pool_ends_its_workers():
    """Its last request is still served."""
    future = WorkerPool(workers=1).call("os:getpid")
    gc.collect()
    pid = future.result()
    wait_for(lambda: not alive(pid))


def test_a_supervisor_that_breaks_down(tmp_path):
    """What was running ends truthfully, its workers die, and waiting requests get another."""
    with WorkerPool(workers=1) as pool:
        running, _ = held_call(pool, tmp_path)
        waiting, pids = pool.call("os:getpid"), pool.worker_pids()
        pool._supervisor._loops.post_to_all(lambda scheduler, now: bytearray(2**62))
        assert isinstance(running.exception(), OutcomeUnknown)
        assert isinstance(running.exception().__cause__, MemoryError)
        assert waiting.result() not in pids
        assert not any(map(alive, pids))
        assert pool.call("os:getpid").result() not in pids


@pytest.mark.parametrize(("value", "allowed"), [(None, False), ("0", False), ("1", True)])
def test_core_dumps(value, allowed):
    """Workers leave none, unless CONDOR_ISOLATE_CORE_DUMPS asks for them."""
    with WorkerPool(workers=1, env={"CONDOR_ISOLATE_CORE_DUMPS": value}) as pool:
        soft, hard = pool.call("resource:getrlimit", [resource.RLIMIT_CORE]).result()
    assert soft == (hard if allowed else 0)


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (scarcity.has_no_descriptors, "Too many open files"),
        (scarcity.has_no_processes, "Resource temporarily unavailable"),
    ],
)
def test_requests_fail_clearly_and_the_pool_recovers(host, program, cause):
    """The error names the shortage, nothing is submitted meanwhile, and nothing leaks."""
    host.start_function(program)
    host.await_end()
    assert all(cause in error for error in host.await_note("errors"))
    assert host.jobs() == [("after", host.await_note("cluster"))]


def test_no_thread_can_be_had(host):
    """A request then runs on its caller's."""
    host.start_function(scarcity.has_no_threads)
    host.await_end()
    assert host.jobs() == sorted(zip(["without", "with"], host.await_note("clusters")))
