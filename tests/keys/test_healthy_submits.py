"""A record neither harms a submit that is merely slow, nor lets a rival overtake it."""

import concurrent.futures
import contextlib
import select
import socket
import time
from hashlib import sha256

import pytest
from compat.submits import user_attribute
from integration.test_issuing import site  # noqa: F401

from condor_isolate import CallTimeout, WorkerPool
from keys.helpers import Gate, every_record, execute, order, pools_for, stores  # noqa: F401
from support import stopped, wait_for
from support.relay import serve_in_threads
from support.settling import ids, ids_of, job

# ruff: noqa: F811

DEADLINE = 1.5  # seconds that an attempt has at first, if its store is PostgreSQL


@pytest.fixture
def short_deadline(monkeypatch):
    """Ask for this after `condor`, which sets a longer one."""
    monkeypatch.setattr("condor_isolate._keys.store._ATTEMPT_SECONDS", DEADLINE)


def outlast_deadlines(futures):
    """Let three deadlines pass, in which none of these submits may end."""
    done, _ = concurrent.futures.wait(futures, 3 * DEADLINE, concurrent.futures.FIRST_COMPLETED)
    assert [future.result() for future in done] == []


def assert_no_restarts(pools):
    for name, pool in pools.items():
        stats = pool.stats()
        assert (name, stats["crashes"], stats["replays"]) == (name, 0, 0)


@pytest.mark.once
def test_a_slow_item_command_with_a_rival(condor, short_deadline, stores, tmp_path, tag):
    """The rival waits for as long as the attempt takes, and then gives the same job."""
    with pools_for(stores) as pools, pools_for(stores) as rivals, contextlib.ExitStack() as stack:
        gates = {name: stack.enter_context(Gate(tmp_path, name)) for name in stores}
        futures = []
        for name, gate in gates.items():
            key = f"{tag} {name}"
            futures.append((key, pools[name].submit(gate.job(key), key=key)))
            wait_for(gate.runs)
            futures.append((key, rivals[name].submit(gate.job(key), key=key)))
        outlast_deadlines([future for _, future in futures])
        assert [gate.runs() for gate in gates.values()] == [1, 1, 1]
        stack.close()
        for key, future in futures:
            assert ids_of(future.result()) == ids(condor, key)
        assert_no_restarts(pools)


@pytest.mark.once
def test_a_stalled_schedd_with_no_history(private_condor, short_deadline, stores):
    """An attempt that was killed here could never be settled, so its key would be dead for good."""
    condor = private_condor(config={"HISTORY": ""})
    intents = "SELECT key FROM condor_isolate_keys WHERE label IS NOT NULL"
    with pools_for(stores) as pools:
        for name, pool in pools.items():
            order(pool, f"earlier {name}")
        with stopped(condor.pid()):
            futures = {name: pool.submit(job(name), key=name) for name, pool in pools.items()}
            for name in ("sqlite", "postgresql"):
                wait_for(lambda name=name: execute(stores[name], intents), what="an attempt")
            outlast_deadlines(futures.values())
        for name, pool in pools.items():
            assert ids_of(futures[name].result()) == order(pool, name) == ids(condor, name)
        assert_no_restarts(pools)


@pytest.mark.v2
@pytest.mark.any_daemons
def test_a_slow_credential_producer(site, short_deadline, stores, tmp_path):
    """The producer may be asking a person for a password, so it must run only once."""
    with contextlib.ExitStack() as stack:
        pools = {}
        gates = {}
        futures = {}
        for name, store in stores.items():
            gates[name] = Gate(tmp_path, name)
            config = {"SEC_CREDENTIAL_PRODUCER": str(gates[name].command)}
            pools[name] = WorkerPool(workers=1, key_store=store, env=site.condor.env, config=config)
            stack.enter_context(pools[name])
            stack.enter_context(gates[name])
            futures[name] = pools[name].submit(job(name), key=name, issue_credentials=True)
        wait_for(lambda: all(gate.runs() for gate in gates.values()))
        outlast_deadlines(futures.values())
        for name, gate in gates.items():
            gate.open()
            assert ids_of(futures[name].result()) == ids(site.condor, name)
            assert gate.runs() == 1
        assert_no_restarts(pools)


@pytest.mark.any_daemons
def test_a_step_of_the_clock_ends_no_attempt(condor, stores, tmp_path, tag, monkeypatch):
    """For the rivals, the clocks of the machine and of the database are an hour further on."""
    with pools_for(stores) as pools, contextlib.ExitStack() as stack:
        gates = {name: stack.enter_context(Gate(tmp_path, name)) for name in stores}

        def submit(pool, name, **options):
            return pool.submit(gates[name].job(f"{tag} {name}"), key=f"{tag} {name}", **options)

        futures = {name: submit(pool, name) for name, pool in pools.items()}
        wait_for(lambda: all(gate.runs() for gate in gates.values()))
        step_clocks(monkeypatch, 3600)
        with pools_for(stores) as rivals:
            for name, rival in rivals.items():  # A rival must not spend its time on starting.
                order(rival, f"earlier {tag} {name}")
            for name in ("sqlite", "postgresql"):
                span = "SELECT max(changed) - min(changed) FROM condor_isolate_keys"
                assert execute(stores[name], span)[0][0] >= 3600, "the clock did not step"
            waiting = {name: submit(rival, name, timeout=1.5) for name, rival in rivals.items()}
            errors = {name: type(future.exception()) for name, future in waiting.items()}
            assert errors == dict.fromkeys(stores, CallTimeout)
        stack.close()
        for name, future in futures.items():
            assert ids_of(future.result()) == ids(condor, f"{tag} {name}")


def step_clocks(monkeypatch, seconds):
    """This holds for pools that are made from now on."""
    from condor_isolate._keys import databases

    real_time = time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + seconds)
    for kind in (databases.SQLite, databases.PostgreSQL):
        monkeypatch.setattr(kind, "now", f"({kind.now} + {seconds})")


@pytest.mark.any_daemons
@every_record
def test_later_calls_do_not_overtake_a_keyed_submit(condor, store, tag, tmp_path, monkeypatch):
    """The submit needs no worker while it asks its record, but must get the only one back.

    A later call that took the worker would keep it until the submit has ended.
    """
    monkeypatch.setattr("condor_isolate._core.scheduler.STALL_AFTER", 60.0)
    with WorkerPool(workers=1, key_store=store) as pool, Gate(tmp_path, "later") as gate:
        order(pool, f"earlier {tag}")
        with stopped(condor.pid()):  # The backlog forms behind a query.
            pool.query("false")
            keyed = pool.submit(job(tag), key=tag)
            pool.submit(gate.job("later"))
            pool.call("os:system", [str(gate.command)])
        assert ids_of(keyed.result(20)) == ids(condor, tag)
        wait_for(gate.runs, what="the backlog to begin")


# PostgreSQL


@pytest.mark.any_daemons
def test_a_silent_connection_is_replaced(condor, postgres, tag, monkeypatch):
    """The server's process for our connection is stopped, while the server itself is well."""
    monkeypatch.setattr("condor_isolate._keys.databases._TIMEOUT", 2)
    store = postgres.new_database()
    name = store.rpartition("/")[2]
    ours = f"SELECT pid FROM pg_stat_activity WHERE datname = '{name}' AND usename = 'keys'"
    with WorkerPool(workers=1, key_store=store) as pool:
        order(pool, f"earlier {tag}")
        [(backend,)] = postgres.execute(ours)
        with stopped(backend):
            assert order(pool, tag) == ids(condor, tag)


@pytest.mark.any_daemons
def test_a_database_in_sql_ascii(condor, postgres, tag):
    """That is what initdb chooses under LANG=C. Its driver then gives bytes for text."""
    postgres.execute(f"CREATE DATABASE {tag} ENCODING 'SQL_ASCII' TEMPLATE template0")
    store = postgres.url(tag)
    assert execute(store, "SHOW server_encoding") == [(b"SQL_ASCII",)]
    with WorkerPool(workers=1, key_store=store, timeout=30) as pool:
        assert order(pool, tag) == order(pool, tag) == ids(condor, tag)
        assert pool.find(tag).result() == ids(condor, tag)


class DistantServer:
    """A relay that holds a server's replies back until the client waits, and counts those waits."""

    DELAY = 0.02  # seconds

    def __init__(self, port):
        self.round_trips = 0
        self._server_port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        serve_in_threads(self._listener, self._serve)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _serve(self, client):
        server = socket.create_connection(("127.0.0.1", self._server_port))
        replies = b""
        with client, server, contextlib.suppress(OSError):
            while True:
                ready, _, _ = select.select([client, server], [], [], self.DELAY)
                for end in ready:
                    data = end.recv(65536)
                    if not data:
                        return
                    if end is client:
                        server.sendall(data)
                    else:
                        replies += data
                if replies and not ready:
                    self.round_trips += 1
                    client.sendall(replies)
                    replies = b""


@pytest.mark.any_daemons
def test_a_takeover_makes_few_round_trips(private_condor, postgres, tag):
    """One round trip for each of 1,000 keys would outlast the time that the store has to answer."""
    condor = private_condor()
    keys = [f"order-{number}" for number in range(1000)]
    stamps = "\n".join(f"1:{sha256(key.encode()).hexdigest()[:32]}" for key in keys)
    file = condor.work_dir / "earlier"
    file.write_text(
        'executable = /bin/true\n+CondorIsolateKey = "$(Item)"\n+CondorIsolateJobs = "1:jobs:"\n'
        f'+CondorIsolateUser = "{user_attribute(condor)}"\nqueue from (\n{stamps}\n)\n'
    )
    condor.run("condor_submit", file)
    store = postgres.new_database()
    with contextlib.closing(DistantServer(postgres.port)) as distant:
        url = store.replace(f":{postgres.port}/", f":{distant.port}/")
        with WorkerPool(workers=1, key_store=url) as pool:
            assert order(pool, tag) == ids(condor, tag)
    assert execute(store, "SELECT count(*) FROM condor_isolate_keys") == [(len(keys) + 1,)]
    assert 0 < distant.round_trips < 200
