"""A caller that talks to a worker itself has the same guarantees as one that uses the I/O loop."""

import concurrent.futures
import gc
import itertools
import os
import sys
import weakref

import pytest

from condor_isolate import CallTimeout, OutcomeUnknown, WorkerPool
from condor_isolate._client.caller import ask
from condor_isolate._supervisor import loan
from condor_isolate._wire.operations import call_function
from hosts.test_interrupts import interrupted
from support import wait_for
from support.settling import kill

pytestmark = pytest.mark.once


@pytest.fixture
def pool(monkeypatch):
    """Its callers wait for long, so that no load on the machine sends a call to the loop."""
    for module in ("loan", "io_loop"):
        monkeypatch.setattr(f"condor_isolate._supervisor.{module}.PROMPT", 0.1)
    with WorkerPool(workers=1, max_calls=None) as pool:
        wait_for(lambda: len(pool._supervisor.worker_pids()) == 2)
        yield pool


def blocking(pool):
    return ask(pool._client, call_function("os:getpid", None))


def by_future(pool):
    return pool.call("os:getpid").result()


def lent(pool, call=by_future):
    """Make calls until one has taken the fast path, and return the loan."""

    def attempt():
        call(pool)
        current = pool._supervisor._background_loop.loan
        return current and current.finished and current

    return wait_for(attempt, interval=0)


@pytest.mark.parametrize("call", [blocking, by_future])
def test_calls_on_the_fast_path_are_counted(pool, call):
    """They show in `stats`, and leave no request behind."""
    pid, before = lent(pool, call).process.pid, pool.stats()["completed"]
    assert {call(pool) for _ in range(50)} == {pid}
    assert (pool.stats()["completed"] - before, pool.requests()) == (50, [])


def test_the_death_of_a_lent_worker_is_noticed(pool):
    """It is replaced although no call comes that would wake the loop."""
    kill(pid := lent(pool, blocking).process.pid)
    wait_for(lambda: pid not in pool.worker_pids() and len(pool.worker_pids()) == 2)


def test_they_count_towards_max_calls():
    """No worker serves more calls than its limit, whichever way they came."""
    with WorkerPool(workers=1, max_calls=40) as pool:
        pids = [blocking(pool) for _ in range(130)]
    assert max(map(pids.count, pids)) in (40, 41)  # A recall can miss a call that is just ending.


def test_a_trip_is_visible_and_ends_although_nobody_waits(pool):
    """The loop takes over a future whose caller never asks for its result."""

    def begin():
        lent(pool)
        future = pool.call("time:sleep", [0.5])
        return future if future._trip else future.result()

    future = wait_for(begin)
    (request,) = pool.requests()
    assert (request.phase, pool.stats()["running"]) == ("running", 1)
    assert request.pid in pool._supervisor.worker_pids()
    assert concurrent.futures.wait([future], 30).done == {future}


def test_deadlines_crashes_and_errors_go_to_the_loop(pool):
    """Each has its usual outcome, and a worker that died while idle costs a call nothing."""
    lent(pool)
    with pytest.raises(CallTimeout):
        pool.call("time:sleep", [600], replay=True, timeout=0.5).result()
    lent(pool)
    with pytest.raises(OutcomeUnknown):
        pool.call("os:abort").result()
    lent(pool)
    with pytest.raises(ValueError, match="invalid literal"):
        pool.call("builtins:int", ["x"]).result()
    kill(victim := lent(pool).process.pid)
    assert by_future(pool) != victim


def test_a_forked_child_leaves_the_lent_worker_alone(pool):
    """It gets a worker of its own, and the parent keeps its one."""
    pid = lent(pool, blocking).process.pid
    if not (child := os.fork()):
        os._exit(int(blocking(pool) == pid))
    assert (os.waitpid(child, 0)[1], blocking(pool)) == (0, pid)


@pytest.mark.parametrize("call", [blocking, by_future])
def test_a_handler_can_make_a_call_at_any_instant(pool, call):
    """With one worker, it gets its own answer while the interrupted call is still unfinished."""
    reached = set()

    def try_each_instant():
        for instant in itertools.count():
            instants, answers = itertools.count(), []

            def profile(
                frame, event, argument, instant=instant, instants=instants, answers=answers
            ):
                if event in ("call", "c_return") and next(instants) == instant:
                    reached.add(frame.f_code)
                    answers.append(pool.call("builtins:abs", [-instant]).result(30))

            pid = lent(pool, call).process.pid
            sys.setprofile(profile)
            try:
                result = call(pool)
            finally:
                sys.setprofile(None)
            assert result == pid and answers in ([instant], [])
            if not answers:
                break
        return loan.Trip.claim.__code__ in reached

    wait_for(try_each_instant)  # A call that happens to go through the loop has fewer instants.


def test_an_interrupted_result_leaves_its_future_to_finish(pool):
    """At whatever instant Ctrl-C comes, asking again gives the result."""
    for instant in itertools.count():
        lent(pool)
        future = pool.call("builtins:abs", [-instant])
        hit = interrupted(instant, future.result)
        assert future.result(30) == instant
        wait_for(lambda: not pool.requests(), interval=0.001)
        if not hit:
            break
    assert instant > 5


def test_an_interrupted_blocking_call_leaves_nothing_behind(pool):
    """The next call gets its own answer, and not that of the call that was given up."""
    for instant in itertools.count(0, 7):  # Most instants cost a worker.
        lent(pool, blocking)
        hit = interrupted(instant, blocking, pool)
        assert pool.call("builtins:abs", [-instant]).result(30) == instant
        wait_for(lambda: not pool.requests(), interval=0.001)
        if not hit:
            break
    assert instant > 20


def test_a_result_that_the_loop_delivered_is_freed_with_its_future(pool):
    """A trip that was taken over leaves no cycle, which would keep a large reply in memory."""

    def begin():
        lent(pool)
        future = pool.call("time:sleep", [0.3])
        return future if future._trip else future.result()

    gc.disable()
    try:
        future = wait_for(begin)
        future.result()
        gone = weakref.ref(future)
        del future
        wait_for(lambda: by_future(pool) and gone() is None, 10)
    finally:
        gc.enable()
