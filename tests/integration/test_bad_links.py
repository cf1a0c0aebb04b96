"""A slow call is not taken for a dead one, and a dead connection holds up nobody for long."""

import os
import threading
import time

import pytest

from condor_isolate import WorkerPool
from condor_isolate.testing import LocalCondor
from support import relay, wait_for
from support.relay import Relay
from support.settling import ids, ids_of, job


@pytest.fixture(scope="module")
def quiet():
    with LocalCondor(config={"SCHEDD_MIN_INTERVAL": 0, "SCHEDD_INTERVAL": 1}) as condor:
        yield condor


@pytest.fixture
def link(quiet, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", str(quiet.config_file))
    monkeypatch.chdir(quiet.work_dir)
    with Relay(quiet) as link:
        yield link


def test_a_transfer_that_makes_progress_is_not_hung(quiet, link, bindings, tag):
    """Beyond what the kernel's buffers hold, the file takes about twice `hang_timeout`."""
    with open(tag, "wb") as file:
        file.truncate(40 * 2**20)
    slow = link.at(
        lambda m: m.command == "spool" and m.request, lambda: time.sleep(0.01), times=600
    )
    with WorkerPool(bindings=bindings, hang_timeout=3) as pool:
        description = job(tag, transfer_input_files=tag, should_transfer_files="yes")
        result = pool.submit(description, spool=True, schedd=link.location).result()
        assert slow.fired == 600 and pool.stats()["hangs"] == 0
    assert ids(quiet, tag) == ids_of(result)
    os.unlink(tag)


@pytest.mark.once
def test_dropped_connections_hold_up_no_later_call(quiet, link, tag, monkeypatch):
    """The schedd sees each connection end, but the replies to two commits never come."""
    monkeypatch.setattr("condor_isolate._core.progress._SUSPECT_AFTER", 0.5)
    monkeypatch.setattr("condor_isolate._core.progress._CALL_WITNESS_AFTER", 3.0)
    monkeypatch.setattr("condor_isolate._core.progress._GRACE", 1.0)
    with WorkerPool() as pool:
        dropped = link.at(relay.commit_reply, relay.drop, times=2)
        stuck = [pool.submit(job(tag), schedd=link.location) for _ in range(2)]
        wait_for(lambda: dropped.fired == 2)
        assert len(pool.query(f'Tag == "{tag}"', schedd=link.location).result(60)) == 2
        assert sorted(ids_of(each.result(60))[0] for each in stuck) == ids(quiet, tag)
        assert pool.stats()["hangs"] == pool.stats()["settled"] == 2


@pytest.mark.once
def test_a_submit_that_waits_for_a_stalled_schedd_is_not_taken_for_dead(
    quiet, link, tag, monkeypatch
):
    monkeypatch.setattr("condor_isolate._core.progress._CALL_WITNESS_AFTER", 1.0)
    go_on = threading.Event()
    with WorkerPool() as pool:
        link.at(relay.commit, go_on.wait)  # The schedd is in the transaction, and answers nobody.
        future = pool.submit(job(tag), schedd=link.location)
        wait_for(lambda: any(each.commit for each in link.messages))
        witness = link.at(relay.start_of("query"))
        wait_for(lambda: witness.fired)
        go_on.set()
        assert ids_of(future.result(60)) == ids(quiet, tag) and pool.stats()["hangs"] == 0


def test_the_schedds_housekeeping_is_not_taken_for_a_transfer(quiet, link, bindings, tag):
    """It sets StageInStart on each job that waits for its files, unless the job has it."""
    file = quiet.work_dir / f"{tag}.sub"
    file.write_text(f'executable = /bin/true\n+Tag = "{tag}!"\nhold = true\nqueue\n')

    def await_housekeeping():
        quiet.run("condor_submit", file)
        quiet.run("condor_qedit", "-constraint", f'Tag == "{tag}!"', "HoldReasonCode", 16)
        wait_for(lambda: quiet.jobs(f'Tag == "{tag}!" && StageInStart > 0', ["Tag"]))

    with WorkerPool(bindings=bindings) as pool:
        pool.submit(job("warm"), schedd=link.location).result()
        link.messages.clear()
        waited = link.at(relay.start_of("query"), await_housekeeping)
        pool.submit(job(tag), spool=True, schedd=link.location).result()
    assert waited.fired and sum(map(relay.start_of("query"), link.messages)) == 1
