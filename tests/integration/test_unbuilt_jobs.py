"""`act` and `edit` reach the jobs that a schedd has yet to build, or fail and say why."""

import pytest

from condor_isolate import WorkerPool
from support import wait_for
from support.settling import kill

SIZE, MAX_IDLE = 20, 3


@pytest.fixture
def condor(private_condor):
    return private_condor()


@pytest.fixture
def pool(condor, bindings):
    with WorkerPool(bindings=bindings, timeout=60) as pool:
        yield pool


def campaign(pool, **more):
    jobs = [{"executable": "/bin/true", "priority": n, **more} for n in range(SIZE)]
    return [future.result() for future in pool.submit_many(jobs, max_idle=MAX_IDLE)]


@pytest.fixture
def ids(condor, pool):
    ids = campaign(pool)
    wait_for(lambda: len(condor.jobs()) == MAX_IDLE)
    return ids


def states(pool, ids):
    return {str(state.state) for state in pool.status(ids).result()}


def factories(condor):
    return condor.run("condor_q", "-allusers", "-factory", "-af", "JobMaterializePaused").split()


def built_later(condor):
    """Make room, and return the jobs that the schedd builds then."""
    before = {ad["ProcId"] for ad in condor.jobs()}
    condor.run("condor_rm", *(f"1.{proc}" for proc in before))
    later = f"ProcId > {max(before)}"
    return wait_for(lambda: condor.jobs(later, ["JobPrio"]), interval=0.1)


def test_removing_a_campaign_removes_it(condor, pool, ids):
    pool.act("Remove", ids).result()
    wait_for(lambda: not factories(condor), interval=0.1)
    assert condor.jobs() == []
    assert len(condor.jobs(history=True)) == MAX_IDLE
    assert states(pool, ids) == {"removed", "unknown"}


def test_forcing_out_removed_jobs_leaves_a_healthy_campaign_alone(condor, pool, ids):
    for jobs in (ids, ids[0].cluster):
        assert pool.act("RemoveX", jobs).result()["TotalSuccess"] == 0
    assert states(pool, ids) == {"idle"}
    assert built_later(condor)


def test_a_release_does_not_revive_a_removed_rest(condor, pool, ids):
    pool.act("Remove", ids[1:]).result()
    for action in ("Hold", "Release"):
        assert pool.act(action, ids[0].cluster).result()["TotalSuccess"] == 1
    assert factories(condor) == ["3"]
    assert states(pool, ids[1:]) == {"removed"}


def test_the_rest_stays_removed_while_one_job_goes_on(condor, pool, ids):
    """That holds through a restart of the schedd too."""
    pool.act("Remove", ids[1:]).result()
    assert states(pool, ids[1:]) == {"removed"}
    before = condor.pid()
    kill(before)
    wait_for(lambda: pool.query(ids[0], timeout=5).exception() is None)
    assert factories(condor) == ["3"]
    condor.run("condor_rm", "1.0")
    wait_for(lambda: not factories(condor), interval=0.1)
    assert len(condor.jobs(history=True)) == MAX_IDLE


def test_hold_and_release(condor, pool, ids):
    pool.act("Hold", ids, reason="a pause").result()
    assert factories(condor) == ["1"]
    assert states(pool, ids) == {"held"}
    assert "a pause" in pool.wait(ids[-1])[0].result().reason
    pool.act("Release", ids).result()
    assert states(pool, ids) == {"idle"}
    assert built_later(condor)


def test_a_campaign_that_was_submitted_on_hold_is_released_whole(condor, pool):
    ids = campaign(pool, hold=True)
    assert pool.act("Release", ids).result()["TotalSuccess"] == SIZE
    assert len(condor.jobs("JobStatus == 1")) == SIZE


@pytest.mark.parametrize("whole", [False, True], ids=["ids", "cluster"])
def test_an_edit_overrides_the_values_of_later_jobs(condor, pool, ids, whole):
    pool.edit(ids[0].cluster if whole else ids, "JobPrio", 77).result()
    assert {ad["JobPrio"] for ad in condor.jobs("true", ["JobPrio"])} == {77}
    assert {ad["JobPrio"] for ad in built_later(condor)} == {77}


def test_part_of_the_unbuilt_jobs_is_refused(condor, pool, ids):
    """No job is changed then, not even one that is built."""
    for action in ("Remove", "Hold"):
        with pytest.raises(ValueError, match=r"1\.3 is not built yet"):
            pool.act(action, ids[:-1]).result()
    with pytest.raises(ValueError, match=r"1\.3 is not built yet"):
        pool.edit(ids[:-1], "JobPrio", 77).result()
    with pytest.raises(ValueError, match=r"would change job 1\.0 too"):
        pool.edit(ids[1:], "JobPrio", 77).result()
    ads = condor.jobs("JobStatus == 1", ["JobPrio"])
    assert sorted(ad["JobPrio"] for ad in ads) == [0, 1, 2]

    assert pool.act("Hold", ids[:2]).result()["TotalSuccess"] == 2
    assert states(pool, ids[2:]) == {"idle"}
