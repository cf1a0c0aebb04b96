"""Keys that release 0.2.0 used are honoured, also while a process of that release still runs.

That release cannot be had here. So `write_old_store` has made a sample of its store with it, and
`old_locks` stands in for its locks.
"""

import contextlib
import json
import sqlite3
import subprocess
import sys
import time
from hashlib import sha256

import psycopg
import pytest
from compat import submits
from compat.test_key_formats import plant

from condor_isolate import CallTimeout, OutcomeUnknown, WorkerPool
from condor_isolate._keys.locks import KeyLock
from condor_isolate.testing import LocalCondor
from keys import old_locks
from keys.helpers import SMALL_HISTORY, birth_of, campaign, execute, guessing, lose_history, order
from support import TESTS, wait_for
from support.settling import ids, ids_of, job
from support.tripwire import BEFORE_COMMIT

pytestmark = pytest.mark.once
SAMPLE = json.loads((TESTS / "samples/keys/store-0.2.0.json").read_text())
CHANGED, DEADLINE = 5, 9  # columns of the sample's keys


@pytest.fixture(scope="module")
def named_as_in_the_sample():
    with LocalCondor(config={**submits.CONFIG, **SMALL_HISTORY}) as condor:
        yield condor


@pytest.fixture
def condor(named_as_in_the_sample, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", str(named_as_in_the_sample.config_file))
    return named_as_in_the_sample


def load_sample(condor, store, changed, seconds=0.1):
    """Fill a store as if 0.2.0 had used it at the time `changed`. Its intents last `seconds`."""
    for statement in SAMPLE["schema"]:
        execute(store, statement)
    user = f"{condor.work_dir.owner()}@localhost"
    for table, rows in SAMPLE["rows"].items():
        values = []
        for stored in rows:
            row = [user if value == submits.THIS_USER else value for value in stored]
            if table == "keys":
                row[CHANGED] = changed
                if row[DEADLINE]:
                    row[DEADLINE] = changed + seconds
            values += row
        marks = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * len(rows))
        execute(store, f"INSERT INTO condor_isolate_{table} VALUES {marks}", values)


def plant_sample(condor, key):
    """Queue the job that 0.2.0 queued under this key, and return its ids."""
    attributes = {**SAMPLE["jobs"][key]["attributes"], "Tag": key}
    attributes["CondorIsolateUser"] = submits.user_attribute(condor)
    return [(plant(condor, 1, attributes), 0)]


def sample_ids(key):
    return [tuple(each) for each in SAMPLE["ids"][key]]


def test_a_key_that_was_used_without_a_store(condor):
    """The default record learns it from the schedd, and keeps it from then on."""
    planted = plant_sample(condor, "no store")
    with WorkerPool(workers=1, timeout=30) as pool:
        assert order(pool, "no store") == planted == ids(condor, "no store")
        lose_history(condor, "no store")
        assert order(pool, "no store") == planted
    assert ids(condor, "no store") == []


def test_a_store_is_migrated_whole(private_condor, store):
    """The schedd shows none of the finished jobs, so only the store can give their ids."""
    condor = private_condor(config=submits.CONFIG)
    load_sample(condor, store, time.time())
    planted = plant_sample(condor, "in doubt, queued")
    with WorkerPool(workers=1, key_store=store) as pool:
        for key in ("no store", "finished"):
            assert order(pool, key) == sample_ids(key)
        assert order(pool, "in doubt, queued") == planted
        assert order(pool, "in doubt, absent") == ids(condor, "in doubt, absent")
        grown = campaign(pool, "campaign", 4)
        assert grown == sample_ids("campaign") + ids(condor, "campaign")
        assert pool.find("campaign").result() == grown
    with WorkerPool(workers=1, key_store=store, env=guessing(condor, "schedd@pod-1")) as pool:
        for key in ("guessed name", "finished"):
            assert order(pool, key) == sample_ids(key)
    assert len(condor.jobs()) == 3
    assert execute(store, "SELECT version FROM condor_isolate_schema") == [(2,)]


def test_a_store_from_before_a_reinstall(condor, store, tag):
    """Its cluster numbers are now those of other jobs, and its intents cannot be settled."""
    load_sample(condor, store, birth_of(condor) - 60)
    with WorkerPool(workers=1, key_store=store) as pool:
        for key in ("finished", "in doubt, absent"):
            with pytest.raises(OutcomeUnknown, match="reinstall"):
                order(pool, key)
            assert ids(condor, key) == []
        assert order(pool, tag) == ids(condor, tag)


def test_the_old_release_is_attempting_during_the_migration(condor, store):
    """Its job is awaited and found. Its open connection can neither read nor claim another key."""
    key = "in doubt, queued"
    load_sample(condor, store, time.time(), seconds=100)
    old_statements = [
        "SELECT version, adopted, label, attempt, anchor, deadline < 0 FROM condor_isolate_keys "
        "WHERE schedd = 's' AND identity = 'i' AND key = 'k'",
        "INSERT INTO condor_isolate_keys VALUES ('s', 'i', 'k', 'v', 0, 0, 'l', 'a', '', 0) "
        "ON CONFLICT (schedd, identity, key) DO UPDATE SET version = excluded.version",
    ]
    if store.startswith("postgresql:"):
        old = psycopg.connect(store, autocommit=True)
    else:
        old = sqlite3.connect(store, isolation_level=None)
    with contextlib.closing(old), WorkerPool(workers=1, key_store=store) as pool:
        for statement in old_statements:
            old.execute(statement)
        waiting = pool.submit(job(key), key=key, timeout=60)
        migrated = "SELECT 1 FROM condor_isolate_schema WHERE version = 2"
        wait_for(lambda: execute(store, migrated), what="the migration")
        for statement in old_statements:
            with pytest.raises((sqlite3.Error, psycopg.Error)):
                old.execute(statement)
        assert not waiting.done()
        planted = plant_sample(condor, key)
        assert ids_of(waiting.result()) == planted == ids(condor, key)
    lose_history(condor, key)  # The other kind of store has the same key.


class OldProcess:
    """Makes the steps of a submit of `job(tag)` as 0.2.0 does without a store, one at a time."""

    def __init__(self, condor, process, tag):
        self._condor = condor
        self._process = process
        self._tag = tag
        # The attributes that describe the job are those that today's code gives it.
        with WorkerPool(workers=1) as pool:
            cluster = pool.submit(job(tag), key=f"model {tag}").result().cluster()
        names = ["CondorIsolateJobs", "CondorIsolateResolved", "CondorIsolateUser"]
        (model,) = condor.jobs(f"ClusterId == {cluster}", names)
        self._attributes = {name: model[name] for name in names}

    def step(self, name, key):
        print(name, self._attribute(key), file=self._process.stdin, flush=True)
        return {"yes\n": True, "no\n": False}[self._process.stdout.readline()]

    def queue(self, key):
        attributes = {**self._attributes, "CondorIsolateKey": self._attribute(key)}
        return plant(self._condor, 1, attributes)

    def clusters(self, key):
        found = self._condor.jobs(f'CondorIsolateKey == "{self._attribute(key)}"', ["Cmd"])
        return [ad["ClusterId"] for ad in found]

    def _attribute(self, key):
        return f"1:{sha256(key.encode()).hexdigest()[:32]}"


@pytest.fixture
def old(condor, tag):
    command = [sys.executable, old_locks.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:
        yield OldProcess(condor, it, tag)


def test_a_race_with_the_old_release_and_no_store(old, tag, tripwire, monkeypatch):
    """The two meet on a key in each order in which their looks and their attempts can come."""
    with WorkerPool(workers=1, env=tripwire.env) as pool:

        def submit(key, **options):
            return pool.submit(job(tag), key=key, **options).result().cluster()

        key = f"{tag}: ours comes between its look and its attempt"
        assert old.step("look", key)
        assert [submit(key)] == old.clusters(key)
        assert not old.step("take", key)

        key = f"{tag}: it comes during our attempt"
        answers = []
        assert old.step("look", key)
        fault = tripwire.kill(
            BEFORE_COMMIT, lambda: answers.extend([old.step("take", key), old.step("look", key)])
        )
        assert [submit(key)] == old.clusters(key)
        assert (fault.fired, answers) == (1, [False, False])

        key = f"{tag}: we come during its attempt"
        assert old.step("look", key) and old.step("take", key)
        with pytest.raises(CallTimeout):
            submit(key, timeout=1)
        waiting = pool.submit(job(tag), key=key)
        theirs = old.queue(key)
        old.step("release", key)
        assert [waiting.result().cluster()] == [theirs] == old.clusters(key)

        key = f"{tag}: its attempt comes between our look and ours"
        take = KeyLock.take_if_unchanged
        overtaken = []

        def take_after_theirs(lock, seen):
            if not overtaken:
                assert old.step("look", key) and old.step("take", key)
                overtaken.append(old.queue(key))
                old.step("release", key)
            return take(lock, seen)

        monkeypatch.setattr(KeyLock, "take_if_unchanged", take_after_theirs)
        assert [submit(key)] == overtaken == old.clusters(key)
