"""A caller that dies, stops or loses its store in mid-submit never causes a second cluster."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from condor_isolate import CallTimeout, OutcomeUnknown, WorkerPool
from condor_isolate._keys.store import KeyStore
from support import TESTS, alive, run_program, stopped, wait_for
from support.relay import Relay, commit, cut
from support.settling import ids, ids_of, job, kill
from support.tripwire import AFTER_COMMIT, BEFORE_COMMIT

pytestmark = pytest.mark.any_daemons
REPLICA = TESTS / "keys/replica.py"
MOMENTS = [BEFORE_COMMIT, AFTER_COMMIT]


def submitted(store, tag, **options):
    with WorkerPool(workers=1, key_store=store) as pool:
        return ids_of(pool.submit(job(tag), key=tag, **options).result())


@contextlib.contextmanager
def replica(store, tag, tripwire, schedd=None):
    env = {**os.environ, **tripwire.env, "REPLICA_SCHEDD": json.dumps(schedd)}
    env["PYTHONPATH"] += f"{os.pathsep}{TESTS}"
    command = [sys.executable, REPLICA, store or "", tag]
    with psutil.Popen(command, env=env, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.kill()


@pytest.mark.parametrize(
    "step", ["before the intent", "within the intent", "after the intent", "before the outcome"]
)
def test_replica_killed_at_a_step_of_the_store(condor, postgres, tag, step):
    """The next caller finds the dead one's job, or makes the only one."""
    store = postgres.new_database()
    assert run_program(REPLICA, store, tag, step, check=False).returncode == -signal.SIGKILL
    assert len(ids(condor, tag)) == (step == "before the outcome")
    assert submitted(store, tag) == ids(condor, tag)


@pytest.mark.parametrize("store", [None, "postgresql"], indirect=True)
@pytest.mark.parametrize("moment", MOMENTS)
def test_holder_killed_around_its_commit(condor, store, tag, tripwire, moment):
    """A holder that dies with its worker frees the key, and its attempt is settled first."""
    fault = tripwire.kill(moment, lambda: kill(holder.pid))
    with replica(store, tag, tripwire) as holder:
        assert holder.wait() == -signal.SIGKILL
    assert (fault.fired, len(ids(condor, tag))) == (1, moment == AFTER_COMMIT)
    assert submitted(store, tag) == ids(condor, tag)


def test_replica_killed_in_mid_transaction(condor, postgres, tag, tripwire):
    """The schedd has the job's attributes but no commit, so the next caller makes the only job."""
    store = postgres.new_database()
    with Relay(condor) as relay:
        fault = relay.at(commit, lambda: kill(holder.pid), cut)
        with replica(store, tag, tripwire, relay.location) as holder:
            assert holder.wait() == -signal.SIGKILL
    assert (fault.fired, ids(condor, tag)) == (1, [])
    assert submitted(store, tag) == ids(condor, tag)


@pytest.mark.parametrize("with_workers", [False, True])
@pytest.mark.parametrize("moment", MOMENTS)
def test_replica_stopped_and_resumed(condor, postgres, tag, tripwire, moment, with_workers):
    """A rival overtakes a stopped replica, which gives the same cluster once it goes on."""
    store, answers = postgres.new_database(), []

    def overtake():
        def signal_workers(number):
            for worker in workers if with_workers else ():
                worker.send_signal(number)

        with stopped(holder.pid):
            workers = holder.children()
            signal_workers(signal.SIGSTOP)
            answers.append(submitted(store, tag))
            signal_workers(signal.SIGCONT)
            # The tripwire holds the worker, so only the attempt's deadline can end it.
            wait_for(lambda: not all(alive(worker.pid) for worker in workers))

    fault = tripwire.kill(moment, overtake)
    with replica(store, tag, tripwire) as holder:
        answers.append([(int(holder.communicate()[0]), 0)])
    assert fault.fired == 1
    assert answers == [ids(condor, tag)] * 2


@pytest.mark.parametrize("trouble", ["disconnect", "restart", "crash", "outage"])
def test_server_trouble_in_mid_submit(condor, postgres, tag, monkeypatch, trouble):
    """After the intent is written, no failure of the server fails or doubles the submit."""
    store, begin, fired = postgres.new_database(), KeyStore.begin, []

    def begin_and_disturb(*args):
        is_written = begin(*args)
        monkeypatch.setattr(KeyStore, "begin", begin)
        if trouble == "disconnect":
            others = "pg_stat_activity WHERE datname LIKE 'keys%'"
            assert postgres.execute(f"SELECT pg_terminate_backend(pid, 60000) FROM {others}")
        else:
            postgres.stop(signal.SIGINT if trouble == "restart" else signal.SIGQUIT)
        if trouble in ("restart", "crash"):
            postgres.start()
        fired.append(trouble)
        return is_written

    monkeypatch.setattr("condor_isolate._keys.store._ATTEMPT_SECONDS", 60.0)
    monkeypatch.setattr(KeyStore, "begin", begin_and_disturb)
    try:
        first = submitted(store, tag)
    finally:
        if fired == ["outage"]:
            postgres.start()
    assert fired == [trouble]
    assert first == submitted(store, tag) == ids(condor, tag)


@pytest.mark.parametrize("store", [None, "sqlite"], indirect=True)
def test_waiter_is_bound_by_its_own_timeout(condor, store, tag, tripwire, monkeypatch):
    """While another caller holds the key, a submit times out and sends nothing."""

    def wait_in_vain():
        with pytest.raises(CallTimeout):
            submitted(store, tag, timeout=1.5)
        waited.append(ids(condor, tag))

    monkeypatch.setattr("condor_isolate._keys.store._ATTEMPT_SECONDS", 60.0)
    waited = []
    tripwire.kill(BEFORE_COMMIT, wait_in_vain)
    with WorkerPool(workers=1, key_store=store, env=tripwire.env) as pool:
        assert ids_of(pool.submit(job(tag), key=tag).result()) == ids(condor, tag)
    assert waited == [[]]


def test_short_waits_for_a_dead_caller_add_up(condor, postgres, tag):
    """Each call gives up before the attempt's time has passed, and is in a pool of its own."""
    store = postgres.new_database()
    died = run_program(REPLICA, store, tag, "after the intent", check=False)
    assert died.returncode == -signal.SIGKILL
    timeouts = []

    def submit_briefly():
        try:
            return submitted(store, tag, timeout=2.5)
        except (CallTimeout, OutcomeUnknown) as error:  # The time can run out while it settles.
            timeouts.append(error)

    assert wait_for(submit_briefly, 60) == ids(condor, tag)
    assert timeouts


def test_nobody_waits_for_an_attempt_that_its_caller_gave_up(condor, postgres, tag, monkeypatch):
    """The caller has seen its worker die, so the attempt's time no longer matters."""
    monkeypatch.setattr("condor_isolate._keys.store._ATTEMPT_SECONDS", 3600.0)
    monkeypatch.setattr("condor_isolate._keys.settling._SHORTEST_LIFE", 600.0)
    store = postgres.new_database()
    with WorkerPool(workers=1, key_store=store) as pool:
        pool.submit(job(f"{tag} first"), key=f"{tag} first").result()
        with stopped(condor.pid()), pytest.raises(OutcomeUnknown):
            pool.submit(job(tag), key=tag, timeout=4).result()
    assert submitted(store, tag, timeout=60) == ids(condor, tag)
