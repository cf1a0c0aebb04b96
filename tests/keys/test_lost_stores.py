"""A record that is lost under a running pool is taken for a new one, and no write is lost."""

import os
import signal
from functools import partial
from pathlib import Path

import pytest

from condor_isolate import WorkerPool
from condor_isolate._keys.store import CaughtUp, Intent, named_store
from condor_isolate._keys.worker.lookup import Found, KeyedCluster
from condor_isolate._keys.worker.scopes import Scope
from keys.helpers import execute, home_at, order, records_in
from support import run_program, stopped, wait_for
from support.postgres import Postgres
from support.settling import ids

pytestmark = pytest.mark.any_daemons


@pytest.fixture(scope="module")
def postgres():
    """These tests cause checkpoints, which would write every other test's database to the disk.

    Only processes crash here, so this server loses nothing by leaving its writes to the kernel.
    """
    with Postgres() as server:
        server.execute("ALTER SYSTEM SET fsync = off")
        server.execute("SELECT pg_reload_conf()")
        yield server


def order_in_another_process(store, home, *tags):
    """Within one process, SQLite would share what it knows of a file between the connections."""
    program = """
        import sys
        from condor_isolate import WorkerPool

        store, home, *tags = sys.argv[1:]
        config = {"ISOLATE_STATE_HOME": home}
        with WorkerPool(workers=1, key_store=store or None, config=config) as pool:
            for tag in tags:
                job = {"executable": "/bin/true", "MY.Tag": f'"{tag}"'}
                print(pool.submit(job, key=tag, timeout=30).result().cluster())
    """
    clusters = run_program(program, store or "", home, *tags).stdout.split()
    return [[(int(cluster), 0)] for cluster in clusters]


def assert_loss_doubles_nothing(condor, store, home, tag, lose):
    """After one loss another process comes first, and after a second the running pool does."""
    earlier, theirs, ours = (f"{tag} {number}" for number in range(3))
    with WorkerPool(workers=1, key_store=store, config=home_at(home), timeout=30) as pool:
        given = {earlier: order(pool, earlier)}
        lose()
        (given[theirs],) = order_in_another_process(store, home, theirs)
        assert order(pool, theirs) == given[theirs]
        lose()
        given[ours] = order(pool, ours)
        assert {key: order(pool, key) for key in given} == given
        assert order_in_another_process(store, home, *given) == list(given.values())
    assert {key: ids(condor, key) for key in given} == given


def delete_all_files(file):
    for each in file.parent.glob(f"{file.name}*"):
        each.unlink()
    assert not file.exists()


def delete_the_main_file(file):
    file.unlink()


def truncate_the_main_file(file):
    os.truncate(file, 0)


@pytest.mark.parametrize("store", [None, "sqlite"], indirect=True)
@pytest.mark.parametrize("lose", [delete_all_files, delete_the_main_file, truncate_the_main_file])
def test_a_file_is_lost(condor, store, tmp_path, tag, caplog, lose):
    def lose_the_file():
        lose(Path(store or records_in(tmp_path)[0]))

    assert_loss_doubles_nothing(condor, store, tmp_path, tag, lose_the_file)
    assert "cannot be used" not in caplog.text


@pytest.mark.parametrize("how", ["recreated", "emptied"])
def test_a_database_is_lost(condor, postgres, tmp_path, tag, how):
    store = postgres.new_database()
    name = store.rpartition("/")[2]

    def lose():
        assert execute(store, "SELECT key FROM condor_isolate_keys")
        if how == "recreated":
            postgres.execute(f"DROP DATABASE {name} WITH (FORCE)")
            postgres.execute(f"CREATE DATABASE {name}")
        else:
            execute(store, "TRUNCATE condor_isolate_scopes, condor_isolate_keys CASCADE")

    assert_loss_doubles_nothing(condor, store, tmp_path, tag, lose)


def test_a_server_that_commits_lazily_crashes(condor, postgres, tag):
    """With synchronous_commit off, a commit is lost unless the log's writer has run since."""
    store = postgres.new_database()
    postgres.execute(f"ALTER DATABASE {store.rpartition('/')[2]} SET synchronous_commit = off")
    keys = [f"{tag} {number}" for number in range(3)]

    def idle_writer():
        return postgres.execute(
            "SELECT pid FROM pg_stat_activity "
            "WHERE backend_type = 'walwriter' AND wait_event_type = 'Activity'"
        )

    with WorkerPool(workers=1, key_store=store) as pool:
        order(pool, f"{tag} earlier")
        postgres.execute("CHECKPOINT")
        [(writer,)] = wait_for(idle_writer)
        with stopped(writer):
            first = [order(pool, key) for key in keys]
            execute(store, "CREATE TABLE lazy ()")
            os.kill(writer, signal.SIGKILL)
        postgres.stop(signal.SIGQUIT)
        postgres.start()
        assert execute(store, "SELECT to_regclass('lazy')") == [(None,)], "no commit was lost"
        assert [order(pool, key) for key in keys] == first
    assert [ids(condor, key) for key in keys] == first


def test_a_cluster_that_is_adopted_after_a_read_fails_the_claim(store):
    """Two callers catch up with a new store, and the slower one sees a further cluster."""
    record = named_store(store)
    scope = Scope("schedd", 1, "", "user")
    read = partial(record.read, scope, "schedd", "key")
    record.note_caught_up(read(), scope, CaughtUp())
    scope_id = read().scope_id
    first, second = (KeyedCluster("key", Found(n, f"label {n}", 1, None)) for n in (1, 2))
    intent = Intent(scope_id, "new version", "label 3", "attempt", None, None)

    record.adopt(scope_id, [first])
    stale = read().version
    record.adopt(scope_id, [first])
    assert read().version == stale
    record.adopt(scope_id, [first, second])
    assert not record.begin("key", stale, intent, 2.0)
    assert record.begin("key", read().version, intent, 2.0)


def test_a_cluster_that_is_recorded_during_an_attempt_fails_its_replay(store):
    """An attempt from before the store was lost ends while a rival's is under way."""
    record = named_store(store)
    scope = Scope("schedd", 1, "", "user")
    read = partial(record.read, scope, "schedd", "key")
    record.note_caught_up(read(), scope, CaughtUp())
    before_the_loss, rival, replay = (
        Intent(read().scope_id, f"v{n}", "label", f"attempt {n}", None, None) for n in range(3)
    )

    assert record.begin("key", None, rival, 2.0)
    record.end("key", before_the_loss, Found(1, "label", 1, None))
    record.end("key", rival, None)
    assert not record.begin("key", rival.version, replay, 2.0)
    assert [found.cluster for found in read().clusters] == [1]


def test_callers_on_either_side_of_a_restart_share_a_scope(store):
    """Both read a new store before either has caught up, so neither sees the other's row."""
    record = named_store(store)
    scopes = [Scope("schedd", 1, first_run, "user") for first_run in (":9618", "")]
    entries = [record.read(scope, "schedd", "key") for scope in scopes]
    for scope, entry in zip(scopes, entries):
        record.note_caught_up(entry, scope, CaughtUp())
    intents = [
        Intent(each.scope_id, f"v{n}", "label", "id", None, None) for n, each in enumerate(entries)
    ]
    assert [record.begin("key", None, intent, 2.0) for intent in intents] == [True, False]
