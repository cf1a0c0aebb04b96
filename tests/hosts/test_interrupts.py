"""Ctrl-C at any instant of a call leaves no submit without its key, and no future unfinished."""

import concurrent.futures
import contextlib
import gc
import inspect
import itertools
import signal
import sys
import threading
import time

import pytest

from condor_isolate import WorkerPool
from condor_isolate._call.functions import function_call
from condor_isolate._core.client import Caller
from condor_isolate._core.shared import shared_client
from support import wait_for
from support.dropin import dropin, shared_pool  # noqa: F401


def interrupted(instant, function, *args, first=lambda: None):
    """Call `function`, and raise `KeyboardInterrupt` at that instant of it, which is returned.

    The instants are those at which Python runs signal handlers: when a function of its own begins,
    and when a built-in one returns.
    """
    instants, raised = itertools.count(), []

    def profile(frame, event, argument):
        in_call = frame.f_code is not interrupted.__code__
        # An interrupt that is raised while a dropped generator is closed never reaches the caller.
        resumed = event == "call" and frame.f_code.co_flags & inspect.CO_GENERATOR
        if in_call and not resumed and event in ("call", "c_return") and next(instants) == instant:
            first()
            raised.append(KeyboardInterrupt())
            raise raised[0]

    gc.disable()  # Python ignores an interrupt in a finaliser.
    try:
        sys.setprofile(profile)
        function(*args)
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.setprofile(None)
        gc.enable()
    assert not raised, "the interrupt was swallowed"
    return None


def job(tag, number):
    return {"executable": "/bin/true", "hold": "true", "MY.Tag": f'"{tag}"', "MY.N": str(number)}


def check_every_instant(condor, tag, supervisor, prepare):
    """Interrupt a submit at each instant. It must be queued if and only if it told its key."""

    def let_the_loop_read():
        with contextlib.suppress(AssertionError):  # It may not have been woken yet.
            wait_for(lambda: not supervisor._loops._background.inbox, 0.2, interval=0.001)

    interrupted(-1, *prepare(-1))  # This fills caches, after which each call has the same instants.
    told, silent = set(), set()
    for instant in itertools.count():
        if not (interrupt := interrupted(instant, *prepare(instant), first=let_the_loop_read)):
            break
        (told if hasattr(interrupt, "key") else silent).add(instant)
    wait_for(lambda: not supervisor.requests(), what="no pending request")
    queued = {ad["N"] for ad in condor.jobs(f'Tag == "{tag}"', ["N"])}
    assert told and silent and queued == {-1, *told, instant}


@pytest.mark.once
@pytest.mark.parametrize("many", [False, True])
def test_an_interrupted_submit_tells_its_key_or_queues_nothing(condor, pool, tag, many):
    """This holds for `submit` and `submit_many`, and no request stays pending."""

    def prepare(number):
        return (pool.submit_many, [job(tag, number)]) if many else (pool.submit, job(tag, number))

    check_every_instant(condor, tag, pool._supervisor, prepare)


@pytest.mark.once
def test_so_does_a_submit_of_the_drop_in(condor, dropin, tag):  # noqa: F811
    """Here the instants include the wait, and the building of the result."""
    schedd = dropin.htcondor.Schedd()
    jobs = lambda number: (schedd.submit, dropin.job(tag, **{"MY.N": str(number)}))  # noqa: E731
    check_every_instant(condor, tag, shared_client().supervisor, jobs)


@pytest.mark.once
def test_an_interrupt_loses_no_event(pool, tmp_path):
    """Whatever the instant, the next event is the one after the last that was given."""
    event = "000 ({:03}.000.000) 2024-01-01 00:00:00 Job submitted from host: <x>\n...\n"
    (tmp_path / "log").write_text("".join(map(event.format, range(1, 41))))
    stream = pool.events(tmp_path / "log", follow=False)
    seen = [next(stream)]

    def take():
        nonlocal seen
        for event in stream:  # A call of `next` would add an instant of its own, after the event.
            seen += [event]
            return

    for instant in itertools.count():
        if not interrupted(instant, take):
            break
    assert instant > 2 and [event.cluster for event in [*seen, *stream]] == list(range(1, 41))


@pytest.mark.once
def test_an_interrupted_cancel_is_done_in_full_or_not_at_all():
    """Each future ends, its callback runs once, and a thread that waits for them all is woken."""
    with WorkerPool(workers=1) as pool:
        pool.call("time:sleep", [600], replay=True)
        wait_for(lambda: pool.stats()["running"])
        futures, called = [pool.call("os:getpid") for _ in range(150)], []
        for future in futures:
            future.add_done_callback(called.append)
        waiting = threading.Thread(target=concurrent.futures.wait, args=[futures, 20])
        waiting.start()
        wait_for(lambda: futures[-1]._waiters)
        try:
            hits = [interrupted(instant, each.cancel) for instant, each in enumerate(futures)]
            assert hits[0] and not hits[-1]
            assert all(future.cancel() and future.cancelled() for future in futures)
            wait_for(lambda: len(called) >= len(futures) and not waiting.is_alive(), 10)
            assert sorted(map(id, called)) == sorted(map(id, futures))
            assert pool.stats()["queued"] == 0
        finally:
            pool._supervisor.finish_before_exit()


@pytest.mark.once
def test_an_interrupted_wait_leaves_the_future_usable():
    """The interrupt stays an interrupt, and other threads can still take the future's lock."""
    with WorkerPool(workers=1) as pool:
        future = pool.call("time:sleep", [600], replay=True)
        try:
            with pytest.raises(concurrent.futures.TimeoutError):
                for instant in itertools.count():
                    assert interrupted(instant, future.result, 0.001)
                    assert not future._condition._is_owned()
            assert instant > 5
        finally:
            pool._supervisor.finish_before_exit()


@pytest.mark.any_daemons
@pytest.mark.parametrize("wait", ["result", "exception", "drop-in"])
def test_a_signal_that_does_not_interrupt_the_wait_is_still_handled(pool, wait):
    """That happens if it comes just before the wait begins, or, as here, to another thread."""

    def signal_this_thread():
        wait_for(lambda: pool.stats()["running"])
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)

    caller = Caller(pool._client, "sleep", timeout=30)
    plan = pool._functions.plan(caller, function_call("time:sleep", [600], None), False)
    threading.Thread(target=signal_this_thread).start()
    with pytest.raises(KeyboardInterrupt):
        if wait == "drop-in":
            caller.wait(plan)
        else:
            getattr(caller.future(plan), wait)()
    assert time.monotonic() < caller.deadline
    pool._supervisor.finish_before_exit()
