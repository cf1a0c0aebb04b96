"""A store that cannot be used gives its cause and no job, and never shows its password."""

import contextlib
import logging
import pickle
import socket
import sqlite3
import sys
import traceback
from functools import partial

import pytest

from condor_isolate import KeyStoreError, WorkerPool
from condor_isolate._keys import databases
from condor_isolate._keys.store import KeyStore, named_store
from support import run_program, wait_for
from support.settling import ids, job

pytestmark = pytest.mark.any_daemons


@pytest.fixture
def refusal(condor, tag, monkeypatch, caplog):
    """A function that sees a submit refused, and returns all that was shown or logged."""
    monkeypatch.setattr(databases, "_TIMEOUT", 2)
    caplog.set_level(logging.DEBUG, "condor_isolate")

    def refuse(store, cause):
        with WorkerPool(workers=1, key_store=store) as pool:
            error = pool.submit(job(tag), key=tag).exception()
            shown = [repr(pool), repr(pool.stats()), repr(pickle.dumps(error)), caplog.text]
        assert isinstance(error, KeyStoreError)
        assert cause in str(error)
        assert ids(condor, tag) == []
        return "".join(shown + traceback.format_exception(type(error), error, None))

    return refuse


def test_a_request_that_waits_for_the_store_is_not_settling(condor, tmp_path, tag):
    path = tmp_path / "keys.db"
    with WorkerPool(key_store=path) as pool:
        pool.submit(job(tag), key="first").result()
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            future = pool.submit(job(tag), key="second")
            request = future._request
            wait_for(lambda: request.run.blocking)
            assert [each.phase for each in pool.requests()] != ["settling"]
        assert future.result().num_procs() == 1


def test_bad_files(refusal, tmp_path):
    """A file that is locked, of a later schema, no database or in no folder is refused."""
    path = tmp_path / "keys.db"
    named_store(str(path)).check()
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        refusal(path, "locked")
        other.executescript("UPDATE condor_isolate_schema SET version = 3")
    refusal(path, "schema version 3")
    (tmp_path / "notes").write_text("Some notes.\n" * 100)
    refusal(tmp_path / "notes", "not a database")
    assert (tmp_path / "notes").read_text() == "Some notes.\n" * 100
    refusal(tmp_path / "missing/keys.db", "does not exist")


@pytest.mark.parametrize(
    ("setting", "cause"), [("max_page_count = 2", "full"), ("query_only = ON", "readonly")]
)
def test_file_that_cannot_be_written(refusal, tmp_path, monkeypatch, setting, cause):
    """SQLite's own limits stand in for a full disk and for permissions, which root ignores."""

    def limited(connect, *args, **options):
        connection = connect(*args, **options)
        connection.execute(f"PRAGMA {setting}")
        return connection

    monkeypatch.setattr(sqlite3, "connect", partial(limited, sqlite3.connect))
    refusal(tmp_path / "keys.db", cause)


def test_bad_servers(refusal, postgres, monkeypatch):
    """A server that is read-only, closed or silent is refused, as is a missing driver."""
    url = postgres.new_database()
    named_store(url).check()
    refusal(url + "?options=-cdefault_transaction_read_only%3Don", "read-only")
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        elsewhere = f"postgresql://127.0.0.1:{listener.getsockname()[1]}/keys"
        refusal(elsewhere, "refused")
        listener.listen()
        refusal(elsewhere, "timeout")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    refusal(url, "extra `postgres`")


@pytest.mark.parametrize(
    "form",
    [
        "keys:Plugh%40Xyzzy@{}/postgres",
        "keys:Plugh%zzXyzzy@{}/postgres",
        "keys:Plugh Xyzzy@{}/postgres",
        "keys@{}/postgres?password=Plugh@Xyzzy",
        "keys@{}/postgres?password=Plugh&Xyzzy",
    ],
)
def test_password_is_not_shown(refusal, postgres, form):
    """No part of a wrong or malformed password is in an error, a log or a repr."""
    shown = refusal("postgresql://" + form.format(f"127.0.0.1:{postgres.port}"), "cannot be used")
    assert "Plugh" not in shown
    assert "Xyzzy" not in shown


def test_password_reaches_no_worker(condor, postgres, tag):
    """The URL from the variable is in no worker's environment or command line."""
    program = """
        import sys
        from pathlib import Path
        from condor_isolate._core import shared as _shared; from condor_isolate import htcondor2

        submit = htcondor2.Submit({"executable": "/bin/true", "getenv": "CONDOR_*"})
        submit.setQArgs("01")
        print(htcondor2.Schedd().submit(submit, key=sys.argv[1]).clusterad())
        for pid in _shared.shared_client().supervisor.worker_pids():
            print([Path(f"/proc/{pid}/{name}").read_bytes() for name in ("environ", "cmdline")])
    """
    shown = run_program(program, tag, env={"CONDOR_ISOLATE_KEY_STORE": postgres.new_database()})
    assert shown.stdout.count("CONDOR_CONFIG") >= 2
    assert "Xyzzy" not in shown.stdout + shown.stderr


def test_a_campaign_whose_outcome_was_not_recorded(condor, tmp_path, tag, monkeypatch):
    """The next cluster's intent must not take the place of the one that was left behind."""
    end, failures = KeyStore.end, []

    def fail_once(store, key, intent, outcome):
        if not failures:
            failures.append(outcome)
            raise KeyStoreError("the disk is full")
        end(store, key, intent, outcome)

    monkeypatch.setattr(KeyStore, "end", fail_once)
    jobs = [job(tag, **{name: "x"}) for name in ("first", "second")]
    with WorkerPool(workers=1, key_store=tmp_path / "keys.db") as pool:
        first = [future.result() for future in pool.submit_many(jobs, key=tag)]
        again = [future.result() for future in pool.submit_many(jobs, key=tag)]
    assert failures[0].cluster == first[0].cluster
    assert first == again == ids(condor, tag)
