"""What earlier releases left in a store or a schedd still answers. Never change a sample."""

import contextlib
import json
import sqlite3
from functools import partial

import pytest
from compat import submits
from compat.test_released_keys import plant_all

from condor_isolate import WorkerPool
from condor_isolate._keys.store import Intent, KeyStore, Scope
from condor_isolate._keys.worker.lookup import Found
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
    opened, scope = KeyStore(store), Scope("schedd@example.org", "1:user")
    assert opened.has_scope(scope)
    assert opened.read(scope, "1:done").clusters == [Found(12, "1:jobs:", 3, None, None, None)]
    in_doubt = opened.read(scope, "1:in doubt")
    assert (in_doubt.intent, in_doubt.is_overdue) == (Intent("1:jobs:", "1:try", "11.0"), True)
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
