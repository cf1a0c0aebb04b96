"""By default, keys cost few lookups, and reading less of the history misses no key."""

import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import pytest

import condor_isolate
from condor_isolate import WorkerPool
from condor_isolate._core.client import Caller
from condor_isolate._keys import catching_up
from condor_isolate.testing import LocalCondor
from support import stopped, wait_for
from support.dropin import dropin, shared_pool  # noqa: F401
from support.long_history import FIRST_CLUSTER, write_history
from support.relay import Relay, start_of
from support.settling import add_history, finish, ids, ids_of, job

RECORDS = 200


@pytest.fixture(scope="module")
def condor():
    with LocalCondor() as condor:
        write_history(condor, RECORDS)
        yield condor


@pytest.fixture(autouse=True)
def _new_record(monkeypatch, tmp_path):
    """Each test begins with no default record."""
    monkeypatch.setenv("_CONDOR_ISOLATE_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def pool(condor):
    with WorkerPool(env=condor.env) as pool:
        yield pool


class Lookups:
    """The lookups that this process has asked its workers for."""

    def __init__(self):
        self.names = []
        self.keys_read = []  # for each read of the history by a survey, how many keys came


@pytest.fixture
def lookups(monkeypatch):
    lookups, plan = Lookups(), Caller.plan

    def recording(caller, invocation, **options):
        inner = plan(caller, invocation, **options)

        def outer():
            lookups.names.append(invocation.name)
            reply = yield from inner
            if invocation.name == "keys_in_history":
                lookups.keys_read.append(len(reply.clusters))
            return reply

        return outer()

    monkeypatch.setattr(Caller, "plan", recording)
    return lookups


def submit_and_end_elsewhere(condor, tag):
    """The other pool has a record of its own, as on another machine."""
    elsewhere = {"ISOLATE_STATE_HOME": str(condor.work_dir / f"state of {tag}")}
    with WorkerPool(env=condor.env, workers=1, config=elsewhere) as other:
        result = other.submit(job(tag), key=tag).result()
    finish(condor, tag)
    return result


def test_the_history_is_read_whole_only_once(condor, pool, lookups, tag):
    """Later keys read only newer records, if jobs have ended, and no new key is searched for."""
    pool.submit(job(tag), key=f"{tag} 1").result()
    pool.submit(job(tag), key=f"{tag} 2").result()
    finish(condor, tag)
    pool.submit(job(tag), key=f"{tag} 3").result()
    pool.submit(job(tag), key=f"{tag} 4").result()
    later_reads = [2]
    if version("htcondor").startswith(("23.0.", "24.0.")):  # These cannot tell that no job ended.
        later_reads = [0, 2, 0]
    assert lookups.keys_read[0] >= RECORDS and lookups.keys_read[1:] == later_reads
    assert "find_in_history" not in lookups.names
    assert pool.submit(job("old"), key="old 0").result().cluster() == FIRST_CLUSTER


def test_a_history_that_grows_during_the_first_scan_is_still_read_once(condor, pool, tag):
    """A busy schedd costs one read for the newest record, and one scan."""
    with Relay(condor) as relay:
        grown = relay.at(start_of("history"), lambda: add_history(condor, 1), times=10)
        pool.submit(job(tag), key=tag, schedd=relay.location).result()
    assert grown.fired == 2


def test_a_scan_that_skips_a_file_is_made_again(condor, pool, tag):
    """A key is found although the first scan misses the newest file, as in a rotation."""
    first = submit_and_end_elsewhere(condor, tag)
    file, aside = condor.config_file.parent / "spool/history", condor.work_dir / "aside"
    with Relay(condor) as relay:
        moves = iter([lambda: None, lambda: file.rename(aside), lambda: aside.rename(file)])
        fault = relay.at(start_of("history"), lambda: next(moves)(), times=3)
        again = pool.submit(job(tag), key=tag, schedd=relay.location).result()
    assert fault.fired == 3
    assert ids(condor, tag) == ids_of(first) == ids_of(again)


@pytest.mark.parametrize("many", [False, True])
def test_submits_that_arrive_together_share_a_lookup(condor, lookups, tag, many):
    """Thirty keys take a survey or two, and now and then another as keys share a lock's slot."""
    with WorkerPool(env=condor.env, workers=1) as pool:
        with stopped(condor.pid()):
            keys = [f"{tag} {number}" for number in range(30)]
            if many:
                futures = [pool.submit_many([job(tag)], key=key)[0] for key in keys]
            else:
                futures = [pool.submit(job(tag), key=key) for key in keys]
        for future in futures:
            future.result()
    assert len(ids(condor, tag)) == 30
    assert 1 <= lookups.names.count("keys_in_queue") <= 5


def test_threads_of_the_dropin_share_a_lookup(condor, dropin, lookups, tag):  # noqa: F811
    """As with a pool, thirty keys take only a few surveys."""
    condor_isolate.configure(env=condor.env)
    schedd, jobs = dropin.htcondor.Schedd(), [dropin.job(tag) for _ in range(30)]
    schedd.submit(dropin.job(tag))
    with ThreadPoolExecutor(len(jobs)) as threads:
        with stopped(condor.pid()):
            calls = [threads.submit(schedd.submit, jobs[n], key=f"{tag} {n}") for n in range(30)]
            wait_for(lambda: len(condor_isolate.dropin_requests()) == len(jobs))
        assert len({call.result().cluster() for call in calls}) == 30
    assert 1 <= lookups.names.count("keys_in_queue") <= 5


def test_a_key_that_came_and_went_since_the_last_look_is_found(condor, pool, tag):
    """Another pool has used the key, and its job has ended."""
    pool.submit(job(f"{tag} first"), key=f"{tag} first").result()
    first = submit_and_end_elsewhere(condor, tag)
    again = pool.submit(job(tag), key=tag).result()
    assert ids(condor, tag) == ids_of(first) == ids_of(again)


@pytest.mark.once
def test_a_key_is_found_across_rotations(private_condor, tag):
    """The record at which the pool last stopped is gone, and the key's is in a rotated file."""
    condor = private_condor(config={"MAX_HISTORY_LOG": 30_000, "MAX_HISTORY_ROTATIONS": 1})
    spool = condor.config_file.parent / "spool"

    def add_history_until(condition):
        wait_for(lambda: add_history(condor, 4) or condition())

    add_history(condor, 1)
    with WorkerPool() as pool:
        pool.submit(job("first"), key="first").result()
        add_history_until(lambda: not condor.jobs("ClusterId == 1", ["Tag"], history=True))
        first = submit_and_end_elsewhere(condor, tag)
        add_history_until(lambda: tag not in (spool / "history").read_text())
        again = pool.submit(job(tag), key=tag).result()
    assert ids(condor, tag) == ids_of(first) == ids_of(again)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_long_scan_holds_up_no_other_call(condor, lookups, tag, workers):
    """A query and a submit with no key are answered while twenty keys wait for the history."""
    released = threading.Event()
    with Relay(condor) as relay, WorkerPool(env=condor.env, workers=workers) as pool:
        at = {"schedd": relay.location}
        scan = relay.at(start_of("history"), released.wait)
        try:
            keyed = [pool.submit(job(tag), key=f"{tag} {n}", **at) for n in range(20)]
            wait_for(lambda: scan.fired)
            pool.submit(job(tag), **at).result(60)
            assert len(pool.query(f'Tag == "{tag}"', ["ProcId"], **at).result(60)) == 1
            assert not any(each.done() for each in keyed)
        finally:
            released.set()
        assert len({each.result().cluster() for each in keyed}) == 20
    assert len(ids(condor, tag)) == 21


@pytest.mark.once
def test_the_keys_of_failed_submits_do_not_pile_up(pool, tag, monkeypatch):
    """Submits that run out of time before their survey leave only a bounded number of keys."""
    monkeypatch.setattr(catching_up, "_MAX_WAITING", 5)
    for number in range(20):
        with pytest.raises(condor_isolate.CallTimeout):
            pool.submit(job(tag), key=f"{tag} {number}", timeout=0).result()
    (line,) = (each for each in pool._client._caches.values() if type(each) is catching_up._Line)
    assert len(line.waiting) == 5
