"""What earlier releases left in a store or a schedd still answers. Never change a sample."""

import contextlib
import json
import sqlite3
from functools import partial

import pytest
from compat import submits
from compat.test_released_keys import plant_all

from condor_isolate import WorkerPool
from condor_isolate._keys.store import named_store
from condor_isolate._keys.worker.scopes import Scope
from support import TESTS

pytestmark = pytest.mark.once


def test_schema_version_1(store, request):
    """A store of version 1 gives its finished entry, and the intent that was left in it."""
    dump = (TESTS / "samples/keys/store-1.sql").read_text()
    if store.startswith("postgresql:"):
        request.getfixturevalue("postgres").execute(dump, store)
    else:
        with contextlib.closing(sqlite3.connect(store)) as connection:
            connection.executescript(dump)
    opened = named_store(store)
    assert opened.needs_migration()
    read = partial(opened.read, Scope("schedd@example.org", 1600000000, "", "1:user"), "")
    (done,) = read("1:done").clusters
    assert (done.cluster, done.label, done.size) == (12, "1:jobs:", 3)
    intent = read("1:in doubt").intent
    assert (intent.label, intent.attempt, intent.anchor) == ("1:jobs:", "1:try", "11.0")
    assert intent.seconds == 16
    assert opened.forget(opened.now()) == 1


def test_released_keys_with_a_store(private_condor, store, monkeypatch):
    """Keys and `OutcomeUnknown` tokens of the first release give their jobs, and queue nothing."""
    condor = private_condor(config=submits.CONFIG)
    monkeypatch.chdir(condor.work_dir)
    submits.write_files()
    samples = json.loads((TESTS / "samples/releases/0.1.0/keys.json").read_text())
    stored = [*samples["keyed"]["pool"].items(), *samples["in doubt"]["pool"].items()]
    planted = [plant_all(condor, sample) for _, sample in stored]
    before = condor.jobs(attrs=["Cmd"], history=True)
    with WorkerPool(workers=1, key_store=store) as pool:
        calls = {name: partial(call, pool) for name, call in submits.POOL.items()}
        assert [calls[name](sample["key"]) for name, sample in stored] == planted
    assert condor.jobs(attrs=["Cmd"], history=True) == before
