"""A cluster that was submitted for spooling counts under its key only if its files arrived.

A transfer can take seconds, so each test goes through the three kinds of record side by side.
"""

import itertools
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from condor_isolate import KeyStoreError, OutcomeUnknown, WorkerPool
from condor_isolate._keys.store import KeyStore
from condor_isolate._keys.worker.lookup import BROKEN_TRANSFER
from keys import spooler
from keys.helpers import (  # noqa: F401
    forgetful,
    forgetful_condor,
    lose_history,
    pools_for,
    stores,
)
from support import run_program, wait_for
from support.relay import Relay, cut
from support.settling import ids, kill

# ruff: noqa: F811

DROP_INS = [
    pytest.param("htcondor2", marks=[pytest.mark.v2, pytest.mark.once]),
    pytest.param("htcondor", marks=pytest.mark.v1),
]
SIZE = 2**20  # bytes of the input file


@pytest.fixture
def condor(forgetful, monkeypatch):
    monkeypatch.chdir(forgetful.work_dir)
    (forgetful.work_dir / "input").write_bytes(bytes(SIZE))
    return forgetful


def side_by_side(function, *arguments):
    with ThreadPoolExecutor(3) as threads:
        return list(threads.map(function, *arguments))


def run_spooler(api, store, key):
    return int(run_program([spooler.__file__, api, store or "", key]).stdout)


def kill_in_mid_transfer(condor, api, store, key):
    """Return once the schedd has removed the job, because its file did not arrive."""
    with Relay(condor) as relay:

        def is_halfway(message):
            return sum(each.size for each in relay.messages if each.command == "spool") > SIZE / 2

        fault = relay.at(is_halfway, lambda: kill(program.pid), cut)
        arguments = [spooler.__file__, api, store or "", key, json.dumps(relay.location)]
        with subprocess.Popen([sys.executable, *arguments]) as program:
            assert program.wait() == -signal.SIGKILL
    assert fault.fired == 1
    wait_for(lambda: not condor.jobs(f'Tag == "{key}"', ["Tag"]), what="removal", interval=0.2)
    (removed,) = condor.jobs(f'Tag == "{key}"', ["RemoveReason"], history=True)
    assert "Staging" in removed["RemoveReason"]


def assert_only_job_has_its_file(condor, key, cluster):
    assert [ad["ClusterId"] for ad in condor.jobs(f'Tag == "{key}"', ["Tag"])] == [cluster]
    (file,) = condor.config_file.parent.glob(f"spool/{cluster}/0/*.subproc0/input")
    assert file.stat().st_size == SIZE


@pytest.mark.parametrize("api", DROP_INS)
def test_a_program_of_the_drop_in_is_killed_in_mid_transfer(condor, stores, tag, api):
    """Its second run queues the job anew. At the third, only the record knows of the arrival."""
    keys = [f"{tag} {name}" for name in stores]

    def first_two_runs(store, key):
        kill_in_mid_transfer(condor, api, store, key)
        cluster = run_spooler(api, store, key)
        assert_only_job_has_its_file(condor, key, cluster)
        return cluster

    clusters = side_by_side(first_two_runs, stores.values(), keys)
    lose_history(condor, tag)
    assert side_by_side(run_spooler, itertools.repeat(api), stores.values(), keys) == clusters
    assert [ids(condor, key) for key in keys] == [[], [], []]


@pytest.mark.once
def test_a_pool_records_that_files_arrived(condor, stores, tag):
    """The schedd has forgotten the job, so only the record can say that it got its files."""
    keys = [f"{tag} {name}" for name in stores]
    with pools_for(stores) as pools:
        clusters = side_by_side(spooler.through_pool, pools.values(), keys)
        for key, cluster in zip(keys, clusters):
            assert_only_job_has_its_file(condor, key, cluster)
        lose_history(condor, tag)
        assert side_by_side(spooler.through_pool, pools.values(), keys) == clusters
    assert [ids(condor, key) for key in keys] == [[], [], []]


@pytest.mark.once
@pytest.mark.parametrize("was_seen", [True, False])
def test_the_history_loses_a_transfer_that_broke_off(condor, stores, tag, was_seen):
    """The job is queued anew if a caller saw its removal in time. Otherwise nobody can tell."""
    keys = [f"{tag} {name}" for name in stores]

    def break_off(store, pool, key):
        kill_in_mid_transfer(condor, "pool", store, key)
        if was_seen:
            assert pool.find(key).result() == []

    def repeat(pool, key):
        if was_seen:
            assert_only_job_has_its_file(condor, key, spooler.through_pool(pool, key))
        else:
            with pytest.raises(OutcomeUnknown, match="whether its files arrived"):
                spooler.through_pool(pool, key)
            assert ids(condor, key) == []

    with pools_for(stores) as pools:
        side_by_side(break_off, stores.values(), pools.values(), keys)
        lose_history(condor, tag)
        side_by_side(repeat, pools.values(), keys)


def campaign_whose_transfer_broke_off(condor, pool, tag):
    """The record says that the files arrived, and the schedd that their transfer broke off.

    Gives the job's id, and a function that repeats the campaign.
    """
    job = {"executable": "/bin/true", "leave_in_queue": "true", "MY.Tag": f'"{tag}"'}
    ours = f'Tag == "{tag}"'

    def submit():
        return pool.submit_many([job], key=tag, spool=True)[0].result()

    first = submit()
    wait_for(lambda: condor.jobs(f"{ours} && JobStatus == 1", ["Tag"]))
    condor.run("condor_rm", "-constraint", ours)
    condor.run("condor_qedit", "-constraint", ours, "RemoveReason", f'"{BROKEN_TRANSFER}"')
    return first, submit


def fail_to_discard(monkeypatch, times):
    """Gives the failures that are yet to happen."""
    failures = [KeyStoreError("the database is locked") for _ in range(times)]
    discard = KeyStore.discard

    def discard_unless_failing(*arguments):
        if failures:
            raise failures.pop()
        discard(*arguments)

    monkeypatch.setattr(KeyStore, "discard", discard_unless_failing)
    return failures


@pytest.mark.once
@pytest.mark.parametrize("times", [0, 1])
def test_a_campaign_goes_on_if_its_record_fails_to_drop_a_cluster(condor, monkeypatch, times, tag):
    failures = fail_to_discard(monkeypatch, times)
    with WorkerPool(timeout=30, max_replays=times) as pool:
        first, repeat = campaign_whose_transfer_broke_off(condor, pool, tag)
        second = repeat()
    assert not failures
    assert first != second
    assert ids(condor, tag) == [first, second]


@pytest.mark.once
def test_a_campaign_ends_if_its_record_keeps_failing_to_drop_a_cluster(condor, monkeypatch, tag):
    failures = fail_to_discard(monkeypatch, times=50)
    with WorkerPool(timeout=30, max_replays=2) as pool:
        first, repeat = campaign_whose_transfer_broke_off(condor, pool, tag)
        with pytest.raises(KeyStoreError, match=f"failed to drop cluster {first.cluster}"):
            repeat()
        assert 0 < len(failures) < 50
        assert ids(condor, tag) == [first]
        failures.clear()
        second = repeat()
    assert ids(condor, tag) == [first, second]
