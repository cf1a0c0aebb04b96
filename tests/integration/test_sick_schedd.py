"""One pool serves two real schedds, and one of them is sick."""

import os
import signal
import time
from unittest.mock import Mock

import pytest

from condor_isolate import WorkerPool
from condor_isolate._core.plans import Call, Crash, Policy, Reply, Request, replaying
from condor_isolate._core.scheduler import Limits, Scheduler
from support import alive, stopped, wait_for
from support.schedds import two_schedds


@pytest.fixture(scope="module")
def schedds():
    with two_schedds() as pair:
        yield pair


@pytest.fixture
def pool(schedds):
    with WorkerPool(workers=2, env=schedds[0].env) as pool:
        yield pool


def submit(pool, condor, tag):
    job = {"executable": "/bin/true", "hold": "true", "+Tag": f'"{tag}"'}
    return pool.submit(job, schedd=condor.schedd_name)


def clusters(condor, tag):
    return [ad["ClusterId"] for ad in condor.jobs(f'Tag == "{tag}"', ["Tag"])]


@pytest.mark.once
def test_a_stalled_schedd_does_not_take_every_worker(schedds, pool, tag):
    """Calls to the other overtake any number that wait for it, and those end once it recovers."""
    healthy, sick = schedds
    first = submit(pool, sick, tag).result()
    with stopped(sick.pid()):
        stuck = [submit(pool, sick, tag) for _ in range(10)]
        stuck += [pool.history(schedd=sick.schedd_name) for _ in range(3)]
        wait_for(lambda: pool.stats()["running"] == 2)
        served = [submit(pool, healthy, tag).result().cluster() for _ in range(5)]
        assert len(pool.query(f'Tag == "{tag}"').result()) == 5
        assert not any(future.done() for future in stuck)
        assert (pool.stats()["running"], pool.stats()["queued"]) == (2, 11)
    late = [future.result().cluster() for future in stuck[:10]]
    assert clusters(sick, tag) == sorted([first.cluster(), *late])
    assert clusters(healthy, tag) == served


def test_a_dead_schedd_is_retried_and_found_on_its_new_port(schedds, pool, tag):
    """Retries back off and hold no worker, whether it was given by name or by its old address."""
    healthy, sick = schedds
    old = pool.locate("Schedd", sick.schedd_name).result()
    first = submit(pool, sick, tag).result()
    with stopped(sick.pid("master")):  # which would restart it
        os.kill(pid := sick.pid(), signal.SIGKILL)
        wait_for(lambda: not alive(pid))
        started = time.monotonic()
        by_address = pool.query(f'Tag == "{tag}"', schedd=old)
        wait_for(lambda: pool.stats()["retries"] >= 6)
        # Each pause is a fifth longer than the last, and chance shortens it by at most half.
        assert time.monotonic() - started >= sum(0.025 * 1.2**step for step in range(5))
        waiting = [submit(pool, sick, tag) for _ in range(4)]
        served = submit(pool, healthy, tag).result()
        assert not any(future.done() for future in [by_address, *waiting])
    late = [future.result().cluster() for future in waiting]
    assert first.cluster() in [ad["ClusterId"] for ad in by_address.result()]
    sick.wait_ready()
    assert pool.locate("Schedd", sick.schedd_name).result()["MyAddress"] != old["MyAddress"]
    assert clusters(sick, tag) == sorted([first.cluster(), *late])
    assert clusters(healthy, tag) == [served.cluster()]


@pytest.mark.once
def test_calls_that_time_out_do_not_use_up_the_others_worker():
    """Each costs a worker, so the next waits for a new one. The clock here is a fake."""
    scheduler = Scheduler(Limits(workers=1), Mock())

    def ask(lane, now, deadline=None):
        plan = replaying(Call(b"", None), Policy(3, 60, 300), lane)
        scheduler.accept(request := Request(plan, Mock(), lane=lane, deadline=deadline), now)
        scheduler.advance(now)
        return request

    def serving(request):
        return next((worker for worker in scheduler.workers if worker.request is request), None)

    for _ in range(2):
        scheduler.advance(0)
        scheduler.ready(scheduler.workers[-1], 0)
    doomed, following = serving(ask("sick", 0, deadline=2)), ask("sick", 0)
    warm = serving(ask("healthy", 1))
    scheduler.replied(warm, Reply(), 1)
    scheduler.advance(2)
    scheduler.died(doomed, Crash("killed"), True, 2)
    scheduler.advance(2)
    assert serving(following) is None
    assert serving(ask("healthy", 2)) is warm
    scheduler.replied(warm, Reply(), 2)
    scheduler.ready(new := scheduler.workers[-1], 2)
    scheduler.advance(2)
    assert serving(following) is new
