"""`watch`, `projection=`, `as_dict`, and lists of futures that are awaited or printed."""

import asyncio
import gc
import json
import pickle

import pytest

from condor_isolate import CallTimeout, FutureList, PoolClosed, WorkerPool
from support import wait_for
from support.schedds import two_schedds
from support.settling import job

pytestmark = pytest.mark.once


@pytest.fixture(scope="module")
def schedds():
    with two_schedds({"SCHEDD_MIN_INTERVAL": 0, "SCHEDD_INTERVAL": 1}) as both:
        yield both


@pytest.fixture
def pool(schedds, monkeypatch):
    monkeypatch.chdir(schedds[0].work_dir)
    with WorkerPool(env=schedds[0].env) as pool:
        yield pool


def test_a_watch_gives_each_change_once(pool, schedds, tag):
    gate = schedds[0].work_dir / tag
    text = f"until [ -e {gate} ]; do sleep 0.1; done; exit 3"
    running = job(tag, universe="local", executable="/bin/sh", arguments=["-c", text], hold=True)
    here = pool.submit(running).result()
    there = pool.submit(job(tag), schedd=schedds[1].schedd_name).result()
    watch = pool.watch([here, there], through_holds=True, timeout=120)
    present = {state.id.schedd: state.state for state in (next(watch), next(watch))}
    assert present == {here.schedd: "held", there.schedd: "idle"}
    pool.act("Release", here).result()
    state = next(watch)
    if state.state == "idle":
        state = next(watch)
    assert state.state == "running" and state.as_dict()["starts"] == 1
    gate.touch()
    assert next(watch).exit_code == 3
    pool.act("Remove", there).result()
    assert [(state.id.schedd, state.state) for state in watch] == [(there.schedd, "removed")]
    assert list(watch) == list(pool.watch([])) == []


def test_a_hold_ends_a_watch(pool, tag):
    result = pool.submit(job(tag, hold=True), count=2).result()
    assert [(state.id.proc, state.failed) for state in pool.watch(result)] == [(0, True), (1, True)]


def test_a_cancelled_task_loses_no_state(pool, tag):
    async def main():
        result = await pool.submit(job(tag))
        watch = pool.watch(result)
        assert (await watch.__anext__()).state == "idle"
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(watch.__anext__(), 0.01)
        await pool.act("Remove", result)
        return [state.state async for state in watch]

    assert asyncio.run(main()) == ["removed"]


def test_how_a_watch_ends_early(pool, tag):
    result = pool.submit(job(tag)).result()
    with pytest.raises(CallTimeout, match="the watch's timeout"):
        list(pool.watch(result, timeout=0.2))
    with pool.watch(result) as closed:
        pass
    assert list(closed) == []
    next(pool.watch(result))
    gc.collect()
    wait_for(lambda: not pool.requests())
    watch = pool.watch(result)
    next(watch)
    pool.shutdown()
    with pytest.raises(PoolClosed):
        next(watch)


def test_watches_and_waits_share_a_poll(pool, tag):
    """Both get the very same states, so one look at the schedd has served both."""
    result = pool.submit(job(tag), count=200).result()
    watch = pool.watch(result)
    assert all(next(watch).ad["Tag"] == tag for _ in range(200))
    futures = pool.wait(result)
    pool.act("Hold", result).result()
    states = [future.result() for future in futures]
    assert list(map(id, watch)) == list(map(id, states))


def test_a_projection_limits_the_ad_and_nothing_else(pool, tag):
    failing = job(tag, universe="local", executable="/bin/false")
    jobs = [pool.submit(each).result() for each in (failing, job(tag, hold=True))]
    short = [future.result(60) for future in pool.wait(jobs, projection=["Tag"])]
    assert all(state.ad["Tag"] == tag and "Cmd" not in state.ad for state in short)
    whole = pool.status(jobs).result()
    assert all("Cmd" in state.ad for state in whole)
    for states in (
        short,
        pool.status(jobs, projection=[]).result(),
        pool.watch(jobs, projection=[]),
    ):
        assert [state.as_dict() for state in states] == [state.as_dict() for state in whole]
    with pytest.raises(TypeError, match="list of attribute names"):
        pool.status(jobs, projection="Tag")


def test_as_dict_has_plain_values(pool, schedds, tag):
    result = pool.submit(job(tag, hold=True)).result()
    held, unknown = pool.status([result, "999999.0"]).result()
    assert json.loads(json.dumps(held.as_dict())) == {
        "id": f"{int(result)}.0",
        "schedd": schedds[0].schedd_name,
        "state": "held",
        "ok": False,
        "failed": True,
        "exit_code": None,
        "signal": None,
        "reason": "submitted on hold at user's request",
        "hold_code": 15,
        "starts": 0,
        "wall_seconds": 0,
        "cpu_seconds": 0,
        "memory_mb": None,
    }
    assert pickle.loads(pickle.dumps(held)).as_dict() == held.as_dict()
    known = {name for name, value in unknown.as_dict().items() if value is not None}
    assert known == {"id", "schedd", "state", "ok", "failed", "reason"}


def test_lists_of_futures_are_awaited_and_print_briefly(pool, tag):
    async def main():
        futures = pool.submit_many([job(tag, hold=True)] * 1001)
        assert isinstance(futures, list) and isinstance(futures, FutureList)
        ids = await futures
        assert ids == [future.result() for future in futures]
        assert str(futures) == "<FutureList of 1,001: 1,001 finished>"
        assert [state.id for state in await pool.wait(ids[:3])] == ids[:3]
        assert await asyncio.gather(pool.wait([]), futures) == [[], ids]
        mixed = pool.submit_many([None, job(tag, hold=True)])
        with pytest.raises(TypeError):
            await mixed
        assert repr(mixed) == "<FutureList of 2: 1 finished, 1 raised>"

    asyncio.run(main())


@pytest.mark.parametrize("keyed", [False, True])
def test_cancelling_the_await_of_a_list(pool, schedds, keyed, tag):
    """Without a key all of the campaign is withdrawn, and with one what has begun goes on."""

    async def main():
        jobs = [job(tag, hold=True, executable=f"/bin/{name}") for name in ("true", "false")]
        futures = pool.submit_many(jobs, key=tag if keyed else None)
        futures[0].result()
        futures.append(pool.wait(futures[0].result(), through_holds=True)[0])
        task = asyncio.ensure_future(futures)
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert futures[0].cancelled() is not keyed and futures[2].cancelled()

    asyncio.run(main())
    wait_for(lambda: not pool.requests())
    assert bool(schedds[0].jobs(f'Tag == "{tag}" && JobStatus != 3', ["Tag"])) is keyed
