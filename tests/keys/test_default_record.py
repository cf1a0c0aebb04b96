"""With no `key_store=`, a file of this account and machine makes a key outlast the history."""

import errno
import logging
import os
import sqlite3
import tempfile
from datetime import timedelta
from pathlib import Path

import pytest

from condor_isolate import KeyStoreError, WorkerPool
from keys.helpers import (  # noqa: F401
    campaign,
    execute,
    forgetful,
    forgetful_condor,
    home_at,
    lose_history,
    order,
    order_in_new_pool,
    pools_for,
    records_in,
    stores,
)
from support import run_program, wait_for
from support.settling import finish, ids, job

# ruff: noqa: F811

DAY = 86400


# How long a key lasts


@pytest.mark.once
def test_a_key_outlasts_the_history(forgetful, stores, tag):
    """The pool that used the key gives its first ids again, and so does a later pool."""
    with pools_for(stores) as pools:
        first = {name: order(pool, f"{tag} {name}") for name, pool in pools.items()}
        assert first == {name: ids(forgetful, f"{tag} {name}") for name in pools}
        lose_history(forgetful, tag)
        assert {name: order(pool, f"{tag} {name}") for name, pool in pools.items()} == first
    for name, store in stores.items():
        assert order_in_new_pool(f"{tag} {name}", key_store=store) == first[name]
        assert ids(forgetful, f"{tag} {name}") == []


@pytest.mark.any_daemons
def test_find_and_forget_keys(forgetful, tmp_path, tag):
    """A forgotten key is new again, unless the schedd still shows its jobs."""
    queued = f"queued {tag}"
    with WorkerPool(workers=1, config=home_at(tmp_path)) as pool:
        still_queued = order(pool, queued)
        first = campaign(pool, tag, 2)
        lose_history(forgetful, tag)
        assert pool.find(tag).result() == first
        grown = campaign(pool, tag, 3)
        assert grown == first + ids(forgetful, tag)
        lose_history(forgetful, tag)

        assert pool.forget_keys(timedelta(days=1)).result() == 0
        assert pool.find(tag).result() == grown
        assert pool.forget_keys(timedelta(0)).result() == 2
        assert pool.find(tag).result() == []
        assert campaign(pool, tag, 3) == ids(forgetful, tag)
        assert order(pool, queued) == still_queued == ids(forgetful, queued)


@pytest.mark.any_daemons
def test_only_the_default_record_drops_a_key_after_400_days(forgetful, stores, tmp_path, tag):
    """Each key is made older in the database. The next attempt under any key drops the old ones."""
    age = "UPDATE condor_isolate_keys SET changed = changed - ?"
    with pools_for(stores, config=home_at(tmp_path)) as pools:

        def let_pass(days):
            for name, pool in pools.items():
                execute(stores[name] or records_in(tmp_path)[0], age, [days * DAY])
                order(pool, f"after {days} {name} {tag}")
            return {name: pool.find(f"{tag} {name}").result() for name, pool in pools.items()}

        first = {name: order(pool, f"{tag} {name}") for name, pool in pools.items()}
        lose_history(forgetful, tag)
        assert let_pass(399) == first
        assert let_pass(2) == {**first, "default": []}


@pytest.mark.once
def test_a_key_from_another_machine(forgetful, tmp_path, tag):
    """It is found in the queue or the history, and from then on it lasts on this machine too."""
    keys = [f"{tag} queued", f"{tag} ended"]
    with WorkerPool(workers=1, config=home_at(tmp_path / "here")) as here:
        order(here, f"{tag} earlier")  # This record has caught up before the keys are used.
        with WorkerPool(workers=1, config=home_at(tmp_path / "there")) as there:
            first = [order(there, key) for key in keys]
        finish(forgetful, keys[1])
        assert [order(here, key) for key in keys] == first
        assert [ids(forgetful, key) for key in keys] == first
        lose_history(forgetful, tag)
        assert [order(here, key) for key in keys] == first
        assert [ids(forgetful, key) for key in keys] == [[], []]


@pytest.mark.any_daemons
def test_the_first_key_of_a_new_record_is_in_the_queue(condor, tmp_path, tag):
    """A program that is started again in a new container does this."""
    first = order_in_new_pool(tag, config=home_at(tmp_path / "there"))
    assert order_in_new_pool(tag, config=home_at(tmp_path / "here")) == first == ids(condor, tag)


# Where the record is


@pytest.mark.any_daemons
@pytest.mark.parametrize(
    ("variable", "expected"),
    [("{}/xdg", "xdg"), (None, "home/.local/state"), ("relative", "home/.local/state")],
)
def test_the_place_follows_xdg_state_home(condor, tmp_path, tag, monkeypatch, variable, expected):
    """The XDG specification says to ignore a path that is not absolute."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    if variable:
        monkeypatch.setenv("XDG_STATE_HOME", variable.format(tmp_path))
    assert order_in_new_pool(tag, config=home_at("")) == ids(condor, tag)
    (record,) = records_in(tmp_path)
    assert record.parent == tmp_path / expected / "condor_isolate"
    assert record.parent.stat().st_mode & 0o777 == 0o700


@pytest.mark.any_daemons
def test_machines_that_share_a_home_have_a_file_each(condor, tmp_path, tag, monkeypatch):
    """Their locks would not meet, so one file would not be safe."""
    system, _, *details = os.uname()
    for host in ("one", "two"):
        name = os.uname_result([system, host, *details])
        monkeypatch.setattr(os, "uname", lambda name=name: name)
        key = f"{tag} {host}"
        assert order_in_new_pool(key, config=home_at(tmp_path)) == ids(condor, key)
    assert [record.name.split("-")[1] for record in records_in(tmp_path)] == ["one", "two"]


@pytest.mark.any_daemons
@pytest.mark.parametrize("way", ["env", "pool", "drop-in"])
def test_a_local_condor_leaves_the_users_record_alone(condor, tmp_path, tag, way):
    """In the last two ways, nothing but CONDOR_CONFIG leads the program to the `LocalCondor`."""
    program = """
        import os, sys
        from condor_isolate import WorkerPool

        way, tag = sys.argv[1:]
        job = {"executable": "/bin/true", "MY.Tag": f'"{tag}"'}
        if way == "drop-in":
            from condor_isolate import htcondor2

            htcondor2.Schedd().submit(htcondor2.Submit(job), count=1, key=tag)
        else:
            env = {}
            if way == "env":
                env["CONDOR_CONFIG"] = os.environ["CONDOR_CONFIG"]
                os.environ["CONDOR_CONFIG"] = "ONLY_ENV"
            with WorkerPool(workers=1, env=env) as pool:
                pool.submit(job, key=tag).result()
    """
    run_program(program, way, tag, env={"HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path)})
    assert list(tmp_path.iterdir()) == []
    (queued,) = condor.jobs(f'Tag == "{tag}"', ["CondorIsolateKey"])
    (record,) = records_in(condor.config_file.parent)
    assert (queued["CondorIsolateKey"],) in execute(record, "SELECT key FROM condor_isolate_keys")


@pytest.mark.any_daemons
def test_a_record_on_no_block_device_is_not_mapped_into_memory(condor, tag):
    """On NFS or AFS that could kill the program. A file system in memory stands in for those."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        with WorkerPool(workers=1, config=home_at(folder)) as pool:
            assert order(pool, tag) == ids(condor, tag)
            (record,) = records_in(folder)
            assert not list(record.parent.glob("*-shm")) + list(record.parent.glob("*-wal"))
            assert folder not in Path("/proc/self/maps").read_text()
        assert execute(record, "SELECT count(*) FROM condor_isolate_clusters") == [(1,)]


# When the record or the lock cannot be written


def block_the_folder(home, monkeypatch):
    (home / "condor_isolate").rename(home / "moved")
    (home / "condor_isolate").write_text("This file is in the way.")


def overwrite_the_file(home, monkeypatch):
    records_in(home)[0].write_text("This is no database.\n" * 1000)


def damage_the_tables(home, monkeypatch):
    """The first page stays, so the file can still be opened."""
    (record,) = records_in(home)
    content = record.read_bytes()
    record.write_bytes(content[:4096].ljust(len(content), b"\xff"))


def refuse_writes(home, monkeypatch):
    """SQLite's own setting stands in for permissions, which root ignores."""
    connect = sqlite3.connect

    def connect_read_only(path, **options):
        connection = connect(path, **options)
        if str(home) in path:
            connection.execute("PRAGMA query_only = ON")
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_read_only)


@pytest.mark.any_daemons
@pytest.mark.parametrize(
    "spoil", [block_the_folder, overwrite_the_file, damage_the_tables, refuse_writes]
)
def test_keys_work_without_the_record(condor, tmp_path, tag, monkeypatch, caplog, spoil):
    """The schedd still answers for old keys and new ones, and one warning names the record."""
    old = order_in_new_pool(f"{tag} old", config=home_at(tmp_path))
    (record,) = records_in(tmp_path)
    spoil(tmp_path, monkeypatch)

    def warnings():
        return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]

    keys = [f"{tag} {number}" for number in range(3)]
    with WorkerPool(workers=1, config=home_at(tmp_path)) as pool:
        futures = [pool.submit(job(key), key=key) for key in keys]
        first = [[(future.result().cluster(), 0)] for future in futures]
        finish(condor, keys[0])
        assert [order(pool, key) for key in keys] == first
        assert order(pool, f"{tag} old") == old == ids(condor, f"{tag} old")
        assert pool.find(keys[0]).result() == first[0]
    assert [ids(condor, key) for key in keys] == first
    (warning,) = wait_for(warnings)
    assert str(record) in warning


@pytest.mark.any_daemons
def test_a_lock_that_cannot_be_written_names_its_file(condor, tmp_path, tag, monkeypatch):
    """Nothing is queued while /dev/shm is full, and the same key works once there is room."""

    def full(*args):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("condor_isolate._keys.worker.locking._FOLDERS", (str(tmp_path),))
    with WorkerPool(workers=1) as pool:
        with monkeypatch.context() as patches, pytest.raises(KeyStoreError) as caught:
            patches.setattr(os, "pwrite", full)
            order(pool, tag)
        (lock_file,) = tmp_path.iterdir()
        assert str(lock_file) in str(caught.value)
        assert os.strerror(errno.ENOSPC) in str(caught.value)
        assert ids(condor, tag) == []
        assert order(pool, tag) == ids(condor, tag)
