"""`submit_many`: a future for each job, few transactions, campaigns that can be repeated."""

import json
import os
import signal
import subprocess
import sys

import pytest

from condor_isolate import CallTimeout, JobId, WorkerPool
from support import TESTS, Killer, stopped, wait_for
from support.schedds import configured
from support.tripwire import BEFORE_COMMIT, Tripwire

CAMPAIGN_JOBS = int(os.environ.get("CAMPAIGN_JOBS", 4000))


@pytest.fixture(scope="module")
def strict():
    """A schedd with a small limit, a requirement, and a transform that depends on the job."""
    settings = {
        "MAX_JOBS_PER_SUBMISSION": 150,
        "SUBMIT_REQUIREMENT_NAMES": "Lucky",
        "SUBMIT_REQUIREMENT_Lucky": "Luck =!= 13",
        "JOB_TRANSFORM_NAMES": "Big",
        "JOB_TRANSFORM_Big": "REQUIREMENTS RequestMemory > 100\nSET Big true",
    }
    with configured(settings) as condor:
        yield condor


@pytest.fixture
def pool(strict, worker_python):
    with WorkerPool(env=strict.env, python=worker_python) as pool:
        yield pool


def job(tag, number, **more):
    return {"executable": "/bin/echo", "hold": "true", "+Tag": f'"{tag}"', "+N": number, **more}


def idle_job(tag, number, **more):
    """For a recent schedd, jobs that are to be held are never built late."""
    return job(tag, number, **{"hold": "false", **more})


def queued(condor, tag):
    """Each job's number, by its id."""
    ads = condor.jobs(f'Tag == "{tag}"', ["N"])
    return {JobId(ad["ClusterId"], ad["ProcId"]): ad["N"] for ad in ads}


def numbered(futures):
    return {f.result(): n for n, f in enumerate(futures) if not f.cancelled() and not f.exception()}


def test_groups_split_at_the_schedds_limit(pool, strict, tag):
    """Each future has the id of its own job, and no transaction is refused for its size."""
    futures = pool.submit_many(idle_job(tag, n) for n in range(400))
    assert numbered(futures) == queued(strict, tag)
    assert [futures[n].result().proc for n in (149, 150, 399)] == [149, 0, 99]
    assert futures[399].result().cluster - futures[0].result().cluster == 2


@pytest.mark.parametrize("max_idle", [None, 10_000])
def test_bad_descriptions_fail_alone(pool, strict, tag, max_idle):
    """Whether we, the bindings or the schedd's commit refuse a job, the others are queued."""
    jobs = [idle_job(tag, n, **{"+Luck": 13 if n == 77 else 7}) for n in range(120)]
    jobs[3] = idle_job(tag, 3, request_memory="a b (")
    jobs[4] = idle_job(tag, 4, arguments="one\ntwo")
    jobs[5] = None
    jobs[6] = "executable = /bin/echo\nqueue 5"
    futures = pool.submit_many(jobs, max_idle=max_idle)
    errors = {n: future.exception() for n, future in enumerate(futures) if future.exception()}
    assert list(errors) == [3, 4, 5, 6, 77]
    for number, words in {3: "Parse error", 4: "line break", 5: "NoneType", 6: "queue 5"}.items():
        assert words in str(errors[number])
    assert "Submit requirement Lucky not met" in f"{errors[77]} {errors[77].__cause__}"
    wait_for(lambda: queued(strict, tag) == numbered(futures))
    assert pool.stats()["replays"] == 0


@pytest.mark.parametrize("max_idle", [None, 10_000])
def test_transforms_apply_to_each_job(pool, strict, tag, max_idle):
    """What a transform does to a group's first job does not spread to the others."""
    sizes = [200, 50, 200, 50, 60]
    jobs = [idle_job(tag, n, request_memory=size) for n, size in enumerate(sizes)]
    ids = numbered(pool.submit_many(jobs, max_idle=max_idle))
    wait_for(lambda: queued(strict, tag) == ids)
    assert [ad["N"] for ad in strict.jobs(f'Tag == "{tag}" && Big =?= true', ["N"])] == [0, 2]


def test_empty_input_and_wrong_input(pool):
    """Nothing gives an empty list, and one description in place of many is refused."""
    assert pool.submit_many(iter([])) == []
    with pytest.raises(TypeError, match="iterable of descriptions"):
        pool.submit_many({"executable": "/bin/echo"})
    with pytest.raises(ValueError, match="max_idle"):
        pool.submit_many([], max_idle=0)


def test_an_iterable_that_raises_queues_nothing(pool, strict, tag):
    """The error reaches the caller before any job is sent."""

    def jobs():
        yield from (job(tag, n) for n in range(2000))
        raise KeyError("broken")

    with pytest.raises(KeyError, match="broken"):
        pool.submit_many(jobs())
    pool.shutdown()
    assert not queued(strict, tag)


def test_one_mapping_changed_in_a_loop(pool, strict, tag):
    """Each description counts as it was when it was yielded."""

    def jobs():
        same = job(tag, 0)
        for same["+N"] in range(5):
            yield same

    assert numbered(pool.submit_many(jobs())) == queued(strict, tag)


def test_max_pending_counts_a_campaign_once(strict, tag):
    """A campaign larger than `max_pending` goes through whole."""
    with WorkerPool(env=strict.env, max_pending=1) as pool:
        futures = pool.submit_many(job(tag, n) for n in range(200))
    assert len(numbered(futures)) == len(queued(strict, tag)) == 200


def test_cancelled_jobs_are_left_out(pool, strict, tag):
    """A job can be cancelled until its group is sent."""
    with stopped(strict.pid()):
        futures = pool.submit_many(job(tag, n) for n in range(120))
        assert futures[0].cancel() and futures[50].cancel()
    assert numbered(futures) == queued(strict, tag)
    assert len(queued(strict, tag)) == 118


def test_a_timeout_before_any_attempt(pool, strict, tag):
    """Every job fails definitely, and none is queued."""
    with stopped(strict.pid()):
        futures = pool.submit_many([job(tag, n) for n in range(3)], timeout=0.3)
        assert [type(future.exception()) for future in futures] == [CallTimeout] * 3
    assert not queued(strict, tag)


def test_a_campaign_is_repeated_with_one_lookup(pool, strict, tag):
    """Jobs that are queued or have left keep their ids, and only the rest are submitted."""
    jobs = [job(tag, n, **({"name": "odd"} if n % 3 else {})) for n in range(60)]
    first = [future.result() for future in pool.submit_many(jobs[:40], key=tag)]
    strict.run("condor_rm", first[0].cluster)
    wait_for(lambda: len(queued(strict, tag)) == 26)
    second = [future.result() for future in pool.submit_many(jobs, key=tag)]
    assert second[:40] == first
    assert len(strict.jobs(f'Tag == "{tag}"', ["N"], history=True)) == len(set(second)) == 60


@pytest.mark.parametrize("change", ["altered", "shorter", "single"])
def test_a_key_with_different_jobs(pool, strict, tag, change):
    """It is a ValueError for every job, and nothing more is queued."""
    jobs = [job(tag, n) for n in range(5)]
    before = numbered(pool.submit_many(jobs, key=tag))
    if change == "single":
        futures = [pool.submit(jobs[0], key=tag)]
    else:
        other = (
            [*jobs[:2], job(tag, 9), *jobs[3:], job(tag, 5)] if change == "altered" else jobs[:4]
        )
        futures = pool.submit_many(other, key=tag)
    for future in futures:
        with pytest.raises(ValueError, match="different jobs"):
            future.result()
    assert queued(strict, tag) == before


def test_max_idle_bounds_the_whole_campaign(pool, strict, tag):
    """The limit is shared among the clusters, and unbuilt jobs keep their ids under a key."""
    jobs = [idle_job(tag, n) for n in range(450)]
    ids = numbered(pool.submit_many(jobs, max_idle=6, key=tag))
    wait_for(lambda: len(queued(strict, tag)) == 6)
    assert queued(strict, tag).items() <= ids.items()
    assert numbered(pool.submit_many(jobs, max_idle=6, key=tag)) == ids
    assert pool.stalled_clusters(f'Tag == "{tag}"', patience=0).result() == []


def idle_limits(condor, ids):
    """The `max_idle` of each cluster of these jobs that is built late."""
    clusters = {each.cluster for each in ids}
    rows = condor.run("condor_q", "-factory", "-af", "ClusterId", "JobMaterializeMaxIdle")
    pairs = sorted(row.split() for row in rows.splitlines())
    return [int(limit) for cluster, limit in pairs if int(cluster) in clusters]


@pytest.mark.once
def test_max_idle_bounds_a_resumed_campaign(pool, strict, tag):
    """The cluster that was missing gets its share of the limit, and not all of it."""
    jobs = [idle_job(tag, n) for n in range(450)]
    with stopped(strict.pid()):
        futures = pool.submit_many(jobs, max_idle=6, key=tag)
        assert all(future.cancel() for future in futures[300:])
    assert len(numbered(futures)) == 300
    assert idle_limits(strict, numbered(pool.submit_many(jobs, max_idle=6, key=tag))) == [2, 2, 2]


@pytest.mark.once
def test_max_idle_bounds_a_divided_cluster(strict, tag):
    """A cluster that fails is tried again in halves, which share its limit."""
    jobs = [idle_job(tag, n) for n in range(16)]
    with (
        Tripwire() as tripwire,
        WorkerPool(env={**strict.env, **tripwire.env}, max_replays=0) as pool,
    ):
        fault = tripwire.kill(BEFORE_COMMIT)
        ids = numbered(pool.submit_many(jobs, max_idle=6))
    assert (fault.fired, len(ids), idle_limits(strict, ids)) == (1, 16, [3, 3])


def test_stalled_clusters_are_reported(pool, tag):
    """One with a bad item has the schedd's reason, and one that fails a requirement has none."""
    clusters = [
        pool.submit(idle_job(tag, 0, max_idle=5), itemdata=[{"+Luck": 1}, {"+Luck": bad}]).result()
        for bad in ("a b (", 13)
    ]

    def both():
        found = pool.stalled_clusters(f'Tag == "{tag}"', patience=0.2).result()
        return len(found) == 2 and found[0].reason and found

    unparsed, unlucky = wait_for(both)
    assert "Parse error" in unparsed.reason
    assert unlucky == (clusters[1].cluster(), 0, 2, None)


def test_a_cluster_that_is_full_of_held_jobs_is_stalled(pool, strict, tag):
    mine = f'Tag == "{tag}"'
    futures = pool.submit_many([idle_job(tag, n) for n in range(6)], max_idle=2)
    ids = [future.result() for future in futures]
    wait_for(lambda: len(strict.jobs(mine, ["ProcId"])) == 2)
    pool.act("Hold", ids[:1]).result()
    assert pool.stalled_clusters(mine, patience=0).result() == []
    pool.act("Hold", ids[1:2]).result()
    (stalled,) = pool.stalled_clusters(mine, patience=0).result()
    assert (stalled.built, stalled.total) == (2, 6)
    assert "held or completed jobs" in stalled.reason
    pool.act("Remove", ids[:2]).result()
    wait_for(lambda: strict.jobs(f"{mine} && ProcId == 3"))
    assert pool.stalled_clusters(mine, patience=0).result() == []


@pytest.mark.once
def test_so_is_one_that_is_full_of_completed_jobs(private_condor):
    condor = private_condor(execute=True)
    staying = {"executable": "/bin/true", "leave_in_queue": True, "max_materialize": 2}
    with WorkerPool(env=condor.env) as pool:
        pool.submit({**staying, "initialdir": condor.work_dir}, count=4).result()
        wait_for(lambda: len(condor.jobs("JobStatus == 4")) == 2)
        (stalled,) = pool.stalled_clusters(patience=0).result()
    assert (stalled.built, stalled.total) == (2, 4)
    assert "held or completed jobs" in stalled.reason


@pytest.mark.once
def test_max_idle_on_a_schedd_that_forbids_it(private_condor, tag):
    """The campaign is refused beforehand."""
    condor = private_condor(config={"SCHEDD_ALLOW_LATE_MATERIALIZE": "false"})
    with WorkerPool() as pool:
        futures = pool.submit_many([idle_job(tag, n) for n in range(3)], max_idle=1)
    assert all("does not allow" in str(future.exception()) for future in futures)
    assert not queued(condor, tag)


def run_campaign(count):
    """The program that the next test kills: it prints each job's id as it learns it."""
    with WorkerPool(max_replays=20) as pool, Killer(pool, seed=os.getpid(), interval=0.1):
        futures = pool.submit_many((job("campaign", n) for n in range(count)), key="campaign")
        wait_for(lambda: pool.stats()["crashes"])
        for number, future in enumerate(futures):
            crashes = pool.stats()["crashes"] if number % 100 == 0 else 0
            print(json.dumps([number, *future.result(), crashes]), flush=True)


@pytest.mark.once
@pytest.mark.timeout(1800)
def test_a_campaign_outlives_its_program(private_condor):
    """With workers killed throughout and the parent twice, each job is queued once, as told."""
    condor = private_condor()
    program = f"import integration.test_submit_many as t; t.run_campaign({CAMPAIGN_JOBS})"
    told = set()
    for kill_at in (CAMPAIGN_JOBS // 8, CAMPAIGN_JOBS * 3 // 8, None):
        crashes = 0
        with subprocess.Popen(
            [sys.executable, "-c", program], cwd=TESTS, stdout=subprocess.PIPE
        ) as parent:
            for number, cluster, proc, crashed in map(json.loads, parent.stdout):
                told.add((JobId(cluster, proc), number))
                crashes = max(crashes, crashed)
                if number == kill_at:
                    parent.kill()
                    break
        assert parent.returncode == (-signal.SIGKILL if kill_at else 0)
        assert crashes
        found = queued(condor, "campaign")
        print(f"{len(found)} jobs queued, {crashes} workers killed")
    assert told == set(found.items())
    assert sorted(found.values()) == list(range(CAMPAIGN_JOBS))
