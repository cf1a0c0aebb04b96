"""Each read of the history makes the schedd start a process, so a submit seldom causes one."""

import threading
import time

import pytest

from condor_isolate import WorkerPool
from keys.helpers import every_record, order
from support import wait_for
from support.relay import Relay, commit, start_of
from support.settling import add_history, finish, ids, ids_of, job

pytestmark = pytest.mark.once


@pytest.fixture
def relay(condor):
    """It leads to a schedd whose history has a record, and whose jobs have stopped leaving."""
    add_history(condor, 1)
    wait_for(lambda: not condor.jobs("JobStatus == 3", ["JobStatus"]))
    with Relay(condor) as relay:
        yield relay


def reads(relay):
    return len(list(filter(start_of("history"), relay.messages)))


def test_submits_with_no_key_read_it_once(condor, relay, tag):
    """They go on for more than a second, and a job ends between them."""
    with WorkerPool(workers=1) as pool:

        def submit():
            return ids_of(pool.submit(job(tag), schedd=relay.location).result())

        given = submit()
        end = time.monotonic() + 1.2
        finish(condor, tag)
        wait_for(lambda: given.extend(submit()) or time.monotonic() > end, interval=0.2)
        given += submit()
    assert given == ids(condor, tag)
    assert reads(relay) == 1


@every_record
def test_a_new_key_reads_it_only_after_a_job_has_left(condor, relay, store, tag):
    """The job may have had that key on another machine. A named store need not look even then."""
    with WorkerPool(workers=1, key_store=store) as pool:

        def reads_for(name):
            before = reads(relay)
            key = f"{tag} {name}"
            assert order(pool, key, schedd=relay.location) == ids(condor, key)
            return reads(relay) - before

        assert reads_for("first") > 0
        assert [reads_for("second"), reads_for("third")] == [0, 0]
        finish(condor, f"{tag} first")
        assert reads_for("first") == 0
        assert (reads_for("fourth") > 0) == (store is None)
        assert reads_for("fifth") == 0


def test_an_old_anchor_is_renewed_after_the_submit(condor, relay, tag, monkeypatch):
    """The relay holds the renewal up until the submit has given its result."""
    has_result = threading.Event()
    with WorkerPool(workers=1) as pool:
        pool.submit(job("earlier"), schedd=relay.location).result()
        is_old_at = time.monotonic() + 1.0
        monkeypatch.setattr("condor_isolate._keys.settling._RENEW_AFTER", 1.0)
        wait_for(lambda: time.monotonic() > is_old_at, what="the anchor to grow old")
        monkeypatch.setattr("condor_isolate._keys.settling._RENEWAL_TIMEOUT", 60.0)
        relay.messages.clear()
        renewal = relay.at(start_of("history"), lambda: has_result.wait(60))
        try:
            result = pool.submit(job(tag), schedd=relay.location).result(20)
        finally:
            has_result.set()
        wait_for(lambda: renewal.fired, what="the renewal")
    assert ids_of(result) == ids(condor, tag)
    steps = [each.command for each in relay.messages if commit(each) or start_of("history")(each)]
    assert steps == ["submit", "history"]
