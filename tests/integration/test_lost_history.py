"""What a history that has lost records can no longer prove."""

import time

import pytest

from condor_isolate import OutcomeUnknown, WorkerPool
from support import stopped, wait_for
from support.settling import add_history, finish, ids, ids_of, job, kill
from support.tripwire import AFTER_COMMIT, BEFORE_COMMIT, Tripwire

pytestmark = pytest.mark.once

SMALL_FILES = {"MAX_HISTORY_LOG": 30_000}


def files(condor):
    return sorted((condor.config_file.parent / "spool").glob("history*"))


def holder(condor, text):
    return next((file for file in files(condor) if text in file.read_text()), None)


def rotate(condor):
    """Fill the current file until it is rotated, and return in a later second."""
    before = files(condor)[1:]
    while files(condor)[1:] == before:
        add_history(condor, 4)
    newest = files(condor)[-1].suffix[1:]
    wait_for(lambda: time.strftime("%Y%m%dT%H%M%S") > newest, what="the next second")


def test_a_file_lost_from_the_middle(private_condor, tag):
    """A scan reaches the anchor and misses the job, which is not taken for absent."""
    condor = private_condor(config={**SMALL_FILES, "MAX_HISTORY_ROTATIONS": 100})
    add_history(condor, 1)

    def lose_the_job():
        rotate(condor)
        finish(condor, tag)
        rotate(condor)
        overwritten = holder(condor, tag)
        rotate(condor)
        files(condor)[-1].replace(overwritten)  # as a rotation in the same second does

    with Tripwire() as tripwire, WorkerPool(env=tripwire.env) as pool:
        fault = tripwire.kill(AFTER_COMMIT, lose_the_job)
        with pytest.raises(OutcomeUnknown, match="may have lost a file"):
            pool.submit(job(tag)).result()
    assert (fault.fired, ids(condor, tag)) == (1, [])


@pytest.mark.parametrize("old_files", [2, 100])
def test_absence_is_still_proved(private_condor, tag, old_files):
    """With two old files that survives a rotation, and with many it survives a few records."""
    condor = private_condor(config={**SMALL_FILES, "MAX_HISTORY_ROTATIONS": old_files})
    rotate(condor)
    meanwhile = (lambda: rotate(condor)) if old_files == 2 else (lambda: add_history(condor, 2))
    with Tripwire() as tripwire, WorkerPool(env=tripwire.env) as pool:
        fault = tripwire.kill(BEFORE_COMMIT, meanwhile)
        assert ids_of(pool.submit(job(tag)).result()) == ids(condor, tag)
    assert fault.fired == 1


def test_a_campaign_that_the_history_has_partly_forgotten(private_condor, tag):
    """Another machine resumes it while the history reaches its start. Later that is in doubt."""
    condor = private_condor(config=SMALL_FILES)
    rotate(condor)
    jobs = [job(f"{tag}{name}", **{name: "x"}) for name in ("kept", "gone", "later")]

    def machine(name):
        return WorkerPool(config={"ISOLATE_STATE_HOME": str(condor.work_dir / name)})

    with machine("first") as pool:
        first = [future.result() for future in pool.submit_many(jobs[:2], key=tag)]
    finish(condor, f"{tag}gone")
    rotate(condor)
    with machine("second") as pool:
        second = [future.result() for future in pool.submit_many(jobs, key=tag)]
    assert second[:2] == first
    while holder(condor, f"{tag}gone"):
        rotate(condor)
    with machine("third") as pool:
        key = tag
        for _ in ("the caller's key", "the error's key"):
            kept, gone, later = pool.submit_many(jobs, key=key)
            assert [kept.result(), later.result()] == second[::2]
            with pytest.raises(OutcomeUnknown):
                gone.result()
            assert key != tag or "submit the rest with a new key" in str(gone.exception())
            key = gone.exception().key
    with machine("first") as pool:  # Its record has the job that is gone, and learns of the later.
        assert [future.result() for future in pool.submit_many(jobs, key=tag)] == second
    assert ids(condor, f"{tag}gone") == []


def test_a_campaign_with_the_history_off(private_condor, tag):
    """The record shows which jobs are left to submit."""
    condor = private_condor(config={"HISTORY": ""})
    jobs = [job(tag, **{name: "x"}) for name in ("first", "second")]
    with WorkerPool() as pool:
        pool.submit_many(jobs[:1], key=tag)[0].result()
        assert [f.result() for f in pool.submit_many(jobs, key=tag)] == ids(condor, tag)


def test_a_campaign_that_grew_after_the_history_forgot_its_start(private_condor, tag):
    """The later cluster names the campaign's start, so another record knows what it cannot see."""
    condor = private_condor(config=SMALL_FILES)
    rotate(condor)
    jobs = [job(f"{tag}{name}", **{name: "x"}) for name in ("gone", "later")]
    with WorkerPool() as pool:
        pool.submit_many(jobs[:1], key=tag)[0].result()
    finish(condor, f"{tag}gone")
    while holder(condor, f"{tag}gone"):
        rotate(condor)
    with WorkerPool() as pool:
        grown = pool.submit_many(jobs, key=tag)[1].result()
    with WorkerPool(key_store=condor.work_dir / "new.db") as pool:
        gone, later = pool.submit_many(jobs, key=tag)
        assert isinstance(gone.exception(), OutcomeUnknown)
        assert later.result() == grown
    assert ids(condor, f"{tag}gone") == []


def assert_absence_is_proved_after_rotations(condor, pool, tripwire, tag):
    """Every anchor that the pool has is rotated away, and then a submit loses its worker."""
    for _ in range(3):
        rotate(condor)
    fault = tripwire.kill(BEFORE_COMMIT)
    assert ids_of(pool.submit(job(tag)).result()) == ids(condor, tag)
    assert fault.fired == 1


def test_a_small_history_gets_a_new_anchor_soon(private_condor, tag):
    """The pool's first anchor is rotated away within seconds, and absence is still proved."""
    condor = private_condor(config=SMALL_FILES)
    add_history(condor, 1)
    with Tripwire() as tripwire, WorkerPool(env=tripwire.env) as pool:
        pool.submit(job("first")).result()
        assert_absence_is_proved_after_rotations(condor, pool, tripwire, tag)


def test_a_worker_that_is_lost_while_it_asks_for_the_historys_size(private_condor, tag):
    """The pool asks again, and does not take the history for one of the usual size."""
    condor = private_condor(config=SMALL_FILES)
    add_history(condor, 1)
    with Tripwire() as tripwire, WorkerPool(workers=1, env=tripwire.env) as pool:
        pool.submit(job("first")).result()
        rotate(condor)
        rotate(condor)
        with stopped(condor.pid()):
            second = pool.submit(job("second"))
            kill(wait_for(lambda: next((each.pid for each in pool.requests()), None)))
        second.result()
        assert_absence_is_proved_after_rotations(condor, pool, tripwire, tag)


def test_a_gap_that_another_machine_left_in_a_campaign(private_condor, tag):
    """The other's later cluster shows that it may have queued the job between."""
    condor = private_condor(config=SMALL_FILES)
    rotate(condor)
    jobs = [job(f"{tag}{name}", **{name: "x"}) for name in ("first", "gone", "last")]
    with WorkerPool(config={"ISOLATE_STATE_HOME": str(condor.work_dir)}) as other:
        with WorkerPool() as pool:
            pool.submit_many(jobs[:1], key=tag)[0].result()
            other.submit_many(jobs, key=tag)[2].result()
            finish(condor, f"{tag}gone")
            while holder(condor, f"{tag}gone"):
                rotate(condor)
            assert isinstance(pool.submit_many(jobs, key=tag)[1].exception(), OutcomeUnknown)
    assert ids(condor, f"{tag}gone") == []
