"""A key belongs to one job queue, and a cluster is more than its number."""

import contextlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from condor_isolate import OutcomeUnknown, WorkerPool
from condor_isolate.testing import LocalCondor
from keys.helpers import (  # noqa: F401
    await_second,
    birth_of,
    campaign,
    guessing,
    home_at,
    numbers,
    order,
    order_in_new_pool,
    pools_for,
    reinstall,
    restartable,
    schedd_attribute,
    stores,
)
from support import run_program
from support.settling import finish, ids

# ruff: noqa: F811

pytestmark = pytest.mark.once


def assert_old_keys_give_no_other_job(condor, pools):
    """A named store refuses a key from before the reinstall. The default record starts afresh."""
    for name, pool in pools.items():
        assert order(pool, f"new {name}") == ids(condor, f"new {name}")
    for name, pool in pools.items():
        if name == "default":
            assert order(pool, name) == ids(condor, name)
        else:
            with pytest.raises(OutcomeUnknown, match="reinstall"):
                order(pool, name)
            assert ids(condor, name) == []


def test_a_reinstall_between_two_pools(restartable, stores):
    condor = restartable()
    with pools_for(stores) as pools:
        for name, pool in pools.items():
            order(pool, name)
    reinstall(condor)
    with pools_for(stores) as pools:
        assert_old_keys_give_no_other_job(condor, pools)


@pytest.mark.parametrize("address", ["another", "the same"])
def test_a_reinstall_under_running_pools(restartable, stores, address):
    """The first call after it has a new key in one pool, and an old key in another."""
    config = {}
    if address == "the same":
        with socket.create_server(("127.0.0.1", 0)) as free:
            config["SCHEDD_ARGS"] = f"-p {free.getsockname()[1]}"
    condor = restartable(config=config)
    before = schedd_attribute(condor, "MyAddress")
    with pools_for(stores) as pools, pools_for(stores) as repeaters:
        for name in stores:
            assert order(pools[name], name) == order(repeaters[name], name)
        reinstall(condor)
        assert (schedd_attribute(condor, "MyAddress") == before) == (address == "the same")
        for name in ("sqlite", "postgresql"):
            with pytest.raises(OutcomeUnknown, match="reinstall"):
                order(repeaters[name], name)
        assert repeaters["default"].find("default").result() == []
        assert_old_keys_give_no_other_job(condor, pools)


def test_a_restart_is_no_reinstall(restartable, stores):
    """The history is off, so only the records know the keys, and the schedd has a new address."""
    condor = restartable(config={"HISTORY": ""})
    born = birth_of(condor)
    with pools_for(stores) as pools:
        first = {name: order(pool, name) for name, pool in pools.items()}
        for name in stores:
            finish(condor, name)
        condor.stop()
        await_second(born + 1)
        condor.start()
        assert birth_of(condor) == born
        assert {name: order(pool, name) for name, pool in pools.items()} == first
    assert condor.jobs() == []


def test_a_campaign_grows_after_the_queues_log_is_lost(restartable, stores):
    """The history is kept, so it shows the first jobs, and the added job gets their number.

    A named store cannot know that the history is whole, so it queues nothing.
    """
    condor = restartable()
    with pools_for(stores) as pools:
        for name, pool in pools.items():
            campaign(pool, name, 2)
    for name in stores:
        finish(condor, name)
    reinstall(condor, keeps_history=True)
    for _ in range(2):
        with WorkerPool(workers=1) as pool:
            assert campaign(pool, "default", 3) == [(1, 0), (1, 1), (1, 0)]
    assert numbers(condor, "default") == [0, 1, 2]
    for name in ("sqlite", "postgresql"):
        with WorkerPool(workers=1, key_store=stores[name]) as pool:
            with pytest.raises(OutcomeUnknown, match="reinstall"):
                campaign(pool, name, 3)
        assert numbers(condor, name) == [0, 1]


def test_a_campaign_grows_after_the_numbers_have_wrapped(private_condor, stores, tmp_path):
    """Two of its clusters have one number, also for a record that learns them from the schedd."""
    condor = private_condor(config={"SCHEDD_CLUSTER_MAXIMUM_VALUE": 3})
    with pools_for(stores) as pools:
        first = {name: campaign(pool, name, 2) for name, pool in pools.items()}
        for name in stores:
            finish(condor, name)
        for name, pool in pools.items():
            assert campaign(pool, name, 3) == [*first[name], first[name][0]]
        with WorkerPool(workers=1, config=home_at(tmp_path)) as newcomer:
            for name in stores:
                for pool in (pools[name], newcomer):
                    assert campaign(pool, name, 3) == [*first[name], first[name][0]]
                    assert pool.find(name).result() == [*first[name], first[name][0]]
                assert numbers(condor, name) == [0, 1, 2]


def assert_keys_are_separate(condors, stores, home):
    """Each schedd gets a job of its own under one key, and then repeats that job's ids."""
    one, two = condors
    with pools_for(stores, env=one.env, config=home_at(home)) as pools_of_one:
        with pools_for(stores, env=two.env, config=home_at(home)) as pools_of_two:
            for name in stores:
                for condor, pools in [(one, pools_of_one), (two, pools_of_two)] * 2:
                    assert order(pools[name], name) == ids(condor, name)


def test_namesakes_have_separate_keys(stores, tmp_path):
    """Both queues are older than the submits, so neither can be the other's successor."""
    config = {"SCHEDD_NAME": "namesake"}
    with LocalCondor(config=config) as older:
        await_second(birth_of(older) + 1)
        with LocalCondor(config=config) as younger:
            await_second(birth_of(younger) + 2)  # A pool knows the schedd's time to a second.
            assert_keys_are_separate([older, younger], stores, tmp_path)


@pytest.fixture(scope="module")
def twins():
    """Two HTCondors with one name, whose queues were born in the same second."""
    for _ in range(10):
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(2) as threads:
            pair = [LocalCondor(config={"SCHEDD_NAME": "twin"}) for _ in range(2)]
            await_second(int(time.time()) + 1)
            for started in [threads.submit(stack.enter_context, condor) for condor in pair]:
                started.result()
            if birth_of(pair[0]) == birth_of(pair[1]):
                yield pair
                return
    raise AssertionError("no two schedds were born in the same second")


def test_twins_have_separate_keys(twins, stores, tmp_path):
    """Parallel tests of a user's program start such pools."""
    assert_keys_are_separate(twins, stores, tmp_path)


def test_replicas_that_guess_different_names_share_their_keys(condor, stores, bindings, tag):
    """Two containers reach one local schedd, and each takes it to have its own host's name."""
    guess = f"""
        import {bindings} as htcondor
        print(htcondor.Collector().locate(htcondor.DaemonTypes.Schedd)["Name"])
    """

    def replicas(name):
        env = guessing(condor, name)
        assert run_program(guess, env=env).stdout.strip() == name
        return pools_for(stores, env=env, bindings=bindings)

    with replicas("schedd@pod-1") as one, replicas("schedd@pod-2") as two:
        for name in stores:
            key = f"{tag} {name}"
            order(one[name], f"{key} 1")  # Neither has the key left to take over from the schedd.
            order(two[name], f"{key} 2")
            assert order(one[name], key) == order(two[name], key) == ids(condor, key)
