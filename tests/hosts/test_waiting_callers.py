"""A caller that blocks, or waits for its future, may be interrupted or fork at any instant."""

import gc
import itertools
import os
import signal
import sys
import threading
import weakref

import pytest

from condor_isolate import WorkerPool
from condor_isolate._call.worker.running import call_function
from condor_isolate._core.client import ask
from hosts.test_interrupts import interrupted
from support import stopped, wait_for
from support.settling import kill

pytestmark = pytest.mark.any_daemons


@pytest.fixture
def pool():
    with WorkerPool(workers=1, max_calls=None) as pool:
        wait_for(lambda: len(pool.worker_pids()) == 2)
        yield pool


def blocking(pool):
    return ask(pool._client, call_function("os:getpid", None))


def by_future(pool):
    return pool.call("os:getpid").result()


@pytest.mark.parametrize("call", [blocking, by_future])
def test_calls_are_counted(pool, call):
    """They show in `stats`, and leave no request behind."""
    pid = call(pool)
    before = pool.stats()["completed"]
    assert {call(pool) for _ in range(50)} == {pid}
    assert (pool.stats()["completed"] - before, pool.requests()) == (50, [])


def test_the_death_of_an_idle_worker_is_noticed(pool):
    """It is replaced although no call comes that would wake the loop."""
    kill(pid := blocking(pool))
    wait_for(lambda: pid not in pool.worker_pids() and len(pool.worker_pids()) == 2)


def test_they_count_towards_max_calls():
    with WorkerPool(workers=1, max_calls=40) as pool:
        pids = [blocking(pool) for _ in range(130)]
    assert max(map(pids.count, pids)) == 40


def test_a_forked_child_leaves_the_worker_alone(pool):
    """It gets a worker of its own, and the parent keeps its one."""
    pid = blocking(pool)
    if not (child := os.fork()):
        os._exit(int(blocking(pool) == pid))
    assert (os.waitpid(child, 0)[1], blocking(pool)) == (0, pid)


@pytest.mark.parametrize("call", [blocking, by_future])
def test_a_handler_can_make_a_call_at_any_instant(pool, call):
    """With one worker, it gets its own answer while the interrupted call is still unfinished."""
    pid = call(pool)
    for instant in itertools.count():
        instants, answers = itertools.count(), []

        def profile(frame, event, argument, instant=instant, instants=instants, answers=answers):
            if event in ("call", "c_return") and next(instants) == instant:
                answers.append(pool.call("builtins:abs", [-instant]).result(30))

        sys.setprofile(profile)
        try:
            result = call(pool)
        finally:
            sys.setprofile(None)
        assert result == pid and answers in ([instant], [])
        if not answers:
            break
    assert instant > 20


def test_an_interrupted_result_leaves_its_future_to_finish(pool):
    """At whatever instant Ctrl-C comes, asking again gives the result.

    The worker is stopped until the caller waits or has left, so that no instant is skipped.
    """
    pid = by_future(pool)

    def resume(future, has_left):
        wait_for(lambda: future._condition._waiters or has_left.is_set(), interval=0.001)
        os.kill(pid, signal.SIGCONT)

    for instant in itertools.count():
        with stopped(pid):
            future, has_left = pool.call("builtins:abs", [-instant]), threading.Event()
            resuming = threading.Thread(target=resume, args=(future, has_left))
            resuming.start()
            hit = interrupted(instant, future.result)
            has_left.set()
            resuming.join()
        assert future.result(30) == instant
        wait_for(lambda: not pool.requests(), interval=0.001)
        if not hit:
            break
    assert instant > 5


def test_an_interrupted_blocking_call_leaves_nothing_behind(pool):
    """The next call gets its own answer, and not that of the call that was given up."""
    for instant in itertools.count(0, 7):  # Most instants cost a worker.
        hit = interrupted(instant, blocking, pool)
        assert pool.call("builtins:abs", [-instant]).result(30) == instant
        wait_for(lambda: not pool.requests(), interval=0.001)
        if not hit:
            break
    assert instant > 20


def test_a_result_is_freed_with_its_future(pool):
    """A request leaves no cycle, which would keep a large reply in memory."""
    gc.disable()
    try:
        future = pool.call("time:sleep", [0.3])
        future.result()
        gone = weakref.ref(future)
        del future
        wait_for(lambda: by_future(pool) and gone() is None, 10)
    finally:
        gc.enable()
