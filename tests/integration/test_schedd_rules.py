"""How a real schedd behaves, wherever settling and the simulation's model rely on it.

Jobs are submitted by the bare bindings or HTCondor's tools, so settling cannot hide a difference.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from condor_isolate import WorkerPool
from condor_isolate._core.client import ask
from condor_isolate._daemons.worker.calling import ScheddRef
from condor_isolate._daemons.worker.history import newest_record
from condor_isolate._keys.worker.lookup import BROKEN_TRANSFER, keys_in_queue
from condor_isolate._keys.worker.scopes import current_scope
from condor_isolate.testing import LocalCondor
from support import wait_for
from support.relay import Relay, commit, commit_reply, cut
from support.settling import add_history, await_end, finish, ids, job, kill, kill_busy

pytestmark = pytest.mark.once

CONFIG = {
    "SUBMIT_REQUIREMENT_NAMES": "Mine",
    "SUBMIT_REQUIREMENT_Mine": "Unwanted =!= true",
    "HISTORY_HELPER_MAX_HISTORY": 10,
}


@pytest.fixture(scope="module")
def condor():
    with LocalCondor(config=CONFIG) as condor:
        yield condor


@pytest.fixture(scope="module")
def pool(condor):
    with WorkerPool(workers=1, env=condor.env) as pool:
        yield pool


@pytest.fixture
def relay(condor):
    condor.wait_ready()
    with Relay(condor) as relay:
        yield relay


def attempt(pool, relay, description):
    """One bare submit by the bindings: no key, no lookup and no replay."""
    return pool.call("support.settling:bare_submit", [relay.location, description])


def history(pool, constraint="true"):
    ads = pool.history(constraint, ["ClusterId", "ProcId", "GlobalJobId"]).result()
    return [(ad["ClusterId"], ad["ProcId"]) for ad in ads]


def queue(condor, tag, count=1):
    file = condor.work_dir / tag
    file.write_text(f'executable = /bin/true\n+Tag = "{tag}"\nqueue {count}\n')
    condor.run("condor_submit", file)
    return ids(condor, tag)


def test_transaction_blocks_queries(condor, pool, relay, tag):
    """A query made during a transaction waits for it, and sees a dead sender's commit."""
    go = threading.Event()
    relay.at(commit, lambda: kill_busy(pool), go.wait)
    assert attempt(pool, relay, job(tag)).exception()
    with ThreadPoolExecutor() as threads:
        found = threads.submit(ids, condor, tag)
        waited = not wait([found], timeout=1).done
        go.set()
    assert waited and len(found.result()) == 1


def test_closed_transaction_leaves_nothing(condor, pool, relay, tag):
    """With all but the commit sent, closing the connection leaves no job."""
    fault = relay.at(commit, cut)
    assert attempt(pool, relay, job(tag)).exception()
    assert (fault.fired, ids(condor, tag)) == (1, [])


def test_idle_transaction_is_dropped(condor, pool, relay, tag):
    """Once the schedd answers others again, a commit that was held up does nothing."""
    go, sent = threading.Event(), threading.Event()
    relay.at(commit, lambda: kill_busy(pool), go.wait)
    relay.at(commit_reply, sent.set)
    assert attempt(pool, relay, job(tag)).exception()
    assert pool.query(f'Tag == "{tag}"').result() == []  # after twenty seconds
    go.set()
    assert not sent.wait(0.5)
    assert ids(condor, tag) == []


def test_refused_commit_leaves_nothing(condor, pool, relay, tag):
    """A commit that the schedd refuses leaves no job."""
    error = attempt(pool, relay, job(tag, **{"MY.Unwanted": "true"})).exception()
    assert "Submit requirement Mine not met" in f"{error} {error.__cause__}"
    assert any(map(commit_reply, relay.messages)) and ids(condor, tag) == []


def test_restart_keeps_only_commits(condor, pool, relay, tag):
    """SIGKILL of the schedd loses an open transaction, and no commit that it has answered."""
    for step, jobs in ((commit, 0), (commit_reply, 1)):
        relay.disguise()
        fault = relay.at(step, lambda: kill(condor.pid()), cut)
        assert attempt(pool, relay, job(tag)).exception()
        condor.wait_ready()
        assert (fault.fired, len(ids(condor, tag))) == (1, jobs)


def test_history_comes_before_removal(condor, pool, tag):
    """While jobs leave the queue, each is always in the queue or, read afterwards, the history."""
    jobs = queue(condor, tag, 8)
    for cluster, proc in jobs:
        constraint = f"ClusterId == {cluster} && ProcId == {proc}"
        pool.act("Remove", constraint).result()
        wait_for(lambda c=constraint: not pool.query(c, ["ProcId"]).result(), interval=0)
        assert f"ClusterId = {cluster} ProcId = {proc} " in history_file(condor).read_text()


def history_file(condor):
    return condor.config_file.parent / "spool/history"


def test_record_can_be_written_twice(condor, pool, tag):
    """A job whose removal a crash undid is recorded again, so meanwhile it is no anchor."""
    add_history(condor, 1)
    (ours,) = queue(condor, tag)
    log = condor.config_file.parent / "spool/job_queue.log"
    before = log.read_bytes()
    finish(condor, tag)
    kill(condor.pid())
    log.write_bytes(before)  # as if it had died before it wrote the rest
    condor.wait_ready()
    assert history(pool)[0] == ours
    anchor = ask(pool._client, newest_record(ScheddRef(None)))
    assert anchor and "#{}.{}#".format(*ours) not in anchor
    finish(condor, tag)
    assert history(pool)[:2] == [ours, ours]


def test_scan_stops_silently(condor, pool, tag):
    """Beyond the cap, the reply for a job is the same as for one that never was."""
    (ours,) = queue(condor, tag)
    finish(condor, tag)
    add_history(condor, 5)
    assert history(pool).index(ours) == 5
    add_history(condor, 10)
    assert history(pool, f'Tag == "{tag}"') == []
    assert ids(condor, tag) == [ours]


def test_rotation_keeps_a_full_file(private_condor, tag):
    """After any rotation, with the fewest old files allowed, more than half a file is left."""
    condor = private_condor(config={"MAX_HISTORY_LOG": 20_000, "MAX_HISTORY_ROTATIONS": 1})
    queue(condor, tag)
    finish(condor, tag)
    while ids(condor, tag):
        add_history(condor, 3)
        files = list(history_file(condor).parent.glob("history*"))
        if len(files) > 1 or not ids(condor, tag):
            assert sum(file.stat().st_size for file in files) > 10_000


def test_two_rotations_in_a_second_lose_a_file(private_condor, tag):
    """Records vanish from the middle of the history, and over half a file is left after them."""
    condor = private_condor(config={"MAX_HISTORY_LOG": 10_000, "MAX_HISTORY_ROTATIONS": 1000})
    (oldest,) = queue(condor, tag)
    finish(condor, tag)
    spool = history_file(condor).parent
    while not (rotated := list(spool.glob("history.*"))):
        add_history(condor, 1)
    wait_for(lambda: time.strftime("%Y%m%dT%H%M%S") > rotated[0].suffix[1:], what="the next second")
    burst = queue(condor, f"{tag}-burst", 200)
    finish(condor, f"{tag}-burst")
    assert ids(condor, tag) == [oldest]
    assert len(ids(condor, f"{tag}-burst")) < len(burst)
    assert sum(file.stat().st_size for file in set(spool.glob("history*")) - {*rotated}) > 5000


def test_history_off_is_an_error(private_condor):
    """A schedd that keeps no history says so, rather than answer with no records."""
    private_condor(config={"HISTORY": ""})
    with WorkerPool(workers=1) as pool, pytest.raises(Exception, match="HISTORY undefined"):
        pool.history().result()


def scope(pool):
    return ask(pool._client, current_scope(ScheddRef(None))).scope


def test_reinstall_makes_a_new_queue(private_condor, tag):
    """A restart keeps the queue's birth date. Deleting its log changes that, and the numbers."""
    condor = private_condor()
    (first,) = queue(condor, tag)
    with WorkerPool(workers=1) as pool:
        born = scope(pool).born
        wait_for(lambda: time.time() > born + 1, what="the next second")
        kill(condor.pid())
        condor.wait_ready()
        assert scope(pool).born == born
        pid = condor.pid()
        (condor.config_file.parent / "spool/job_queue.log").unlink()
        kill(pid)
        condor.wait_ready()
        assert scope(pool).born > born
    assert queue(condor, f"{tag}-again") == [first]


def test_first_call_after_a_restart_fails(private_condor):
    """So a worker cannot reach a new queue while it still remembers the scope of the old one."""
    condor = private_condor()
    with WorkerPool(workers=1) as pool:
        pool.query().result()
        kill(condor.pid())
        condor.wait_ready()
        pool.query().result()
        assert pool.stats()["retries"]


def test_numbers_wrap(private_condor, tag):
    """A number is given out again, but only once its cluster has left the queue."""
    condor = private_condor(config={"SCHEDD_CLUSTER_MAXIMUM_VALUE": 2})
    (first,) = queue(condor, tag)
    finish(condor, tag)
    queue(condor, f"{tag}-second")
    assert queue(condor, f"{tag}-third") == [first]
    with pytest.raises(RuntimeError, match="Cannot allocate a cluster id"):
        queue(condor, f"{tag}-fourth")


def test_departures_are_counted(private_condor, tag):
    """Once a job has left the queue the user's counters differ, also after a crash."""
    condor = private_condor()
    queue(condor, tag)
    with WorkerPool(workers=1) as pool:

        def departures():
            return ask(pool._client, keys_in_queue(ScheddRef(None), scope(pool), [])).departures

        before = departures()
        if before is None:
            pytest.skip("this schedd or these bindings do not show the counters")
        finish(condor, tag)
        after = departures()
        kill(condor.pid())
        condor.wait_ready()
        assert before != after == departures()


def test_broken_transfer_removes_the_job(condor, pool, tag):
    """If the files cannot be sent in full, the schedd removes the job, and says why."""
    file = condor.work_dir / f"{tag}.submit"
    missing = condor.work_dir / f"{tag}.missing"
    file.write_text(
        f'executable = /bin/true\n+Tag = "{tag}"\ntransfer_input_files = {missing}\nqueue\n'
    )
    with pytest.raises(Exception, match="spool"):
        condor.run("condor_submit", "-disable", "-spool", file)
    await_end(condor, tag)
    (ad,) = condor.jobs(f'Tag == "{tag}"', ["RemoveReason"], history=True)
    assert ad["RemoveReason"] == BROKEN_TRANSFER
