"""One key gives one cluster, whoever uses it and whatever keeps the record."""

import os
import threading
from datetime import timedelta
from pathlib import Path

import pytest

from condor_isolate import WorkerPool
from condor_isolate._keys.databases import Session
from condor_isolate._keys.locks import KeyLock
from condor_isolate._keys.store import named_store
from condor_isolate._keys.worker import locking
from support import run_program, wait_for
from support.settling import finish, ids, ids_of, job

pytestmark = pytest.mark.any_daemons
every_mode = pytest.mark.parametrize("store", [None, "sqlite", "postgresql"], indirect=True)
AWKWARD_KEYS = ["a", "A", "a ", "'; DROP TABLE x; --", '"%s?', "\0", "\udc80", "k" * 100_000]


def campaign(tag):
    """Six jobs, which make at least two clusters that interleave."""
    return [
        job(tag, arguments=n, universe=("vanilla", "local")[n % 2], hold=True) for n in range(6)
    ]


def results(futures):
    return [tuple(future.result()) for future in futures]


@every_mode
def test_two_pools_meet_on_keys_and_a_campaign(condor, store, tag):
    """Any text is a key of its own, and both pools get its cluster however they name the schedd."""
    with WorkerPool(workers=2, key_store=store) as one, WorkerPool(key_store=store) as two:
        callers = (one, None), (two, condor.schedd_name)
        pairs = [
            [pool.submit(job(tag), key=tag + key, schedd=name) for pool, name in callers]
            for key in AWKWARD_KEYS
        ]
        both = [pool.submit_many(campaign(tag), key=tag, schedd=name) for pool, name in callers]
        first, second = ([ids_of(pair[n].result())[0] for pair in pairs] for n in (0, 1))
        assert (first, results(both[0])) == (second, results(both[1]))
        assert sorted(first + results(both[0])) == ids(condor, tag)
        assert list(map(tuple, two.find(tag).result())) == results(both[0])
        assert one.find(tag + "unused").result() == []
        with pytest.raises(ValueError, match="different jobs"):
            one.submit(job(tag, arguments="other"), key=tag + "a").result()
    assert len(ids(condor, tag)) == len(AWKWARD_KEYS) + 6


@every_mode
def test_forks_with_pools_and_drop_ins(condor, store, tag):
    """Forks of a process whose store is open share keys, and leave its connection working."""
    program = """
        import os, sys
        from concurrent.futures import ThreadPoolExecutor
        from condor_isolate import WorkerPool, htcondor2
        from support.settling import job

        tag = sys.argv[1]
        def send(n):
            submit = htcondor2.Submit(job(tag))
            submit.setQArgs("01")
            return htcondor2.Schedd().submit(submit, key=f"{tag}{n // 2}").cluster()

        with WorkerPool(workers=1) as pool:
            pool.submit(job(tag), key=tag).result()
            child = os.fork()
            with ThreadPoolExecutor(4) as threads:
                clusters = list(threads.map(send, range(8)))
            assert not child or os.waitpid(child, 0)[1] == 0
            assert pool.find(f"{tag}0").result()[0].cluster == clusters[0]
            print(clusters, pool.submit(job(tag), key=tag + "last").result().cluster())
    """
    env = {"CONDOR_ISOLATE_KEY_STORE": store} if store else {}
    child, parent = run_program(program, tag, env=env).stdout.splitlines()
    assert child == parent
    assert len(ids(condor, tag)) == 6


def test_keys_outlast_the_history(private_condor, store, tag):
    """With the history off, ended jobs keep their ids until their keys are forgotten."""
    condor = private_condor(config={"HISTORY": ""})

    def send(pool):
        spooled = pool.submit(job(tag), key="spooled", spool=True)
        single = pool.submit(job(tag), key="single")
        many = pool.submit_many(campaign(tag), key="many")
        return sorted(ids_of(spooled.result()) + ids_of(single.result()) + results(many))

    with WorkerPool(workers=1, key_store=store) as pool:
        first = send(pool)
    assert first == ids(condor, tag)
    condor.run("condor_qedit", "-constraint", "true", "LeaveJobInQueue", "false")
    finish(condor, tag)
    with WorkerPool(workers=1, key_store=store) as pool:
        assert (send(pool), ids(condor, tag)) == (first, [])
        assert pool.forget_keys(timedelta(days=1)).result() == 0
        assert pool.forget_keys(timedelta(0)).result() == 3
        assert pool.find("single").result() == []
        assert send(pool) == ids(condor, tag)


def test_store_turned_on_halfway(condor, store, tag):
    """A new store takes over the part of a campaign that was queued without it."""
    jobs = campaign(tag)
    with WorkerPool(workers=1) as pool:
        half = results(pool.submit_many(jobs[:3], key=tag))
    with WorkerPool(workers=1, key_store=store) as pool:
        whole = results(pool.submit_many(jobs, key=tag))
    assert (whole[:3], sorted(whole)) == (half, ids(condor, tag))


def test_store_has_a_thread_of_its_own(condor, store, tag, monkeypatch):
    """Neither the supervisor's thread nor the caller's runs a statement."""
    execute, threads = Session._execute, set()

    def noting(*args):
        threads.add(threading.current_thread().name)
        return execute(*args)

    monkeypatch.setattr(Session, "_execute", noting)
    with WorkerPool(workers=1, key_store=store) as pool:
        pool.submit(job(tag), key=tag).result()
        pool.forget_keys(timedelta(0)).result()
    assert threads == {"condor_isolate blocking"}


@pytest.mark.parametrize("wait", [True, False])
def test_shutdown_closes_the_connection(condor, postgres, tag, wait):
    """A pool that is shut down finishes its submits, and then holds no connection."""
    url = postgres.new_database()
    query = f"SELECT pid FROM pg_stat_activity WHERE datname = '{url.rpartition('/')[2]}'"
    pool = WorkerPool(workers=1, key_store=url)
    pool.find(tag).result()
    assert postgres.execute(query)
    future = pool.submit(job(tag), key=tag)
    pool.shutdown(wait=wait)
    assert ids_of(future.result()) == ids(condor, tag)
    wait_for(lambda: not postgres.execute(query), 20)


def test_lock_file_is_ours_and_bounded(tmp_path, monkeypatch):
    """Others' files, links and folders with our prefix are left alone. One small file serves."""
    monkeypatch.setattr(locking, "_FOLDERS", [str(tmp_path)])
    prefix = f"{tmp_path}/condor-isolate-keys-{os.geteuid()}-"
    (tmp_path / "target").write_text("untouched")
    os.symlink(tmp_path / "target", prefix + "link")
    os.mkdir(prefix + "folder")
    if os.geteuid() == 0:  # Only root can make a file of another account.
        os.link(tmp_path / "target", prefix + "theirs")
        os.chown(prefix + "theirs", 1, 1)
    before = set(tmp_path.iterdir())
    for key in (f"1:{n:032x}" for n in range(500)):
        lock = KeyLock(key, locking.account_files)
        version = lock.version_if_free()
        assert lock.take_if_unchanged(version)
        lock.release()
        assert lock.version_if_free() != version
    (file,) = set(tmp_path.iterdir()) - before
    assert file.stat().st_size <= 2**20
    assert Path(prefix + "link").read_text() == "untouched"


def test_fork_inherits_no_hold(tmp_path):
    """A key is held against the holder's own child, and is free as soon as the holder dies."""
    program = """
        import os, sys
        from condor_isolate._keys.locks import KeyLock
        from condor_isolate._keys.worker import locking
        from support import wait_for

        locking._FOLDERS = sys.argv[1:]
        held, other = (KeyLock("1:" + "0" * 32, locking.account_files) for _ in range(2))
        version = held.version_if_free()
        held.take_if_unchanged(version)
        reader, writer = os.pipe()
        if os.fork():
            os.read(reader, 1)
            os._exit(0)
        held.release()
        print(other.version_if_free())
        os.write(writer, b".")
        print(wait_for(other.version_if_free) != version)
    """
    assert run_program(program, tmp_path).stdout == "None\nTrue\n"


def test_configure_gives_the_drop_in_a_store(condor, tmp_path, tag):
    """The drop-in's key is recorded in the store that `configure` names."""
    program = """
        import sys
        from condor_isolate import configure, htcondor2

        configure(key_store=sys.argv[1])
        submit = htcondor2.Submit({"executable": "/bin/true"})
        submit.setQArgs("01")
        print(htcondor2.Schedd().submit(submit, key=sys.argv[2]).cluster())
    """
    cluster = int(run_program(program, tmp_path / "keys.db", tag).stdout)
    rows = named_store(str(tmp_path / "keys.db")).database.run(
        lambda session: session.rows("SELECT cluster FROM condor_isolate_clusters", ())
    )
    assert (cluster,) in rows
