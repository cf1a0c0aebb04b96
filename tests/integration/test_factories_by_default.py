"""On a site where v2 builds every cluster of two or more late, no job goes missing unreported."""

from pathlib import Path

import pytest

from support import wait_for
from support.dropin import dropin, shared_pool  # noqa: F401
from support.sites import start_site

# ruff: noqa: F811

RULE = {"SUBMIT_REQUIREMENT_NAMES": "Memory", "SUBMIT_REQUIREMENT_Memory": "RequestMemory < 4000"}


@pytest.fixture(scope="module")
def site():
    with start_site("factories", config=RULE) as site:
        yield site


@pytest.fixture
def condor(site, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", str(site.condor.config_file))
    monkeypatch.chdir(site.condor.work_dir)
    return site.condor


@pytest.fixture(scope="module")
def pool(site, bindings):
    with site.pool(bindings=bindings, workers=1) as pool:
        yield pool


def refusal(future):
    error = future.exception()
    return f"{error} {error.__cause__}"  # v1 gives the reason in the cause.


def test_a_bad_job_of_many_fails_alone(site, pool, tag):
    """The others are in the queue when their ids come back."""
    sizes = [100, 9000, 200, 300]
    futures = pool.submit_many([site.job(tag, request_memory=size) for size in sizes])
    assert "Memory" in refusal(futures.pop(1))
    assert [future.result() for future in futures] == site.ids(tag)
    assert [ad["RequestMemory"] for ad in site.jobs(tag, "RequestMemory")] == [100, 200, 300]


def test_a_bad_item_fails_its_submit(site, pool, tag):
    """The schedd would accept the cluster, and then build none of it."""
    future = pool.submit(site.job(tag, request_memory="$(Item)"), itemdata=["100", "9000"])
    assert "Memory" in refusal(future)
    assert site.ids(tag) == []


def test_spooled_jobs_get_their_files(site, condor, pool, tag):
    """They must exist for that."""
    Path(tag).write_text("input")
    pool.submit(site.job(tag, transfer_input_files=tag), count=2, spool=True).result()
    assert len(list(condor.config_file.parent.glob(f"spool/*/*/*/{tag}"))) == 2


@pytest.mark.v2
def test_a_large_cluster_is_built_late_and_keeps_its_size(site, tag):
    """The site's default applies to it, also after a small submit, and its key finds it whole."""
    job = site.job(tag, request_memory="$(Item)")
    items = ["100"] + ["9000"] * 1000  # The second job stalls the cluster.
    with site.pool(bindings="htcondor2", workers=1) as pool:
        pool.submit(site.job(f"small{tag}"), count=2).result()
        first, again = (pool.submit(job, itemdata=items, key=tag).result() for _ in range(2))
        (stalled,) = pool.stalled_clusters(f'Tag == "{tag}"', patience=0).result()
    assert (again.cluster(), again.num_procs()) == (first.cluster(), 1001)
    assert stalled.total == 1001


def test_the_drop_in_finds_a_cluster_with_its_size(site, dropin, tag):
    """It keeps the site's default, as the bindings do, so the size must be stored."""
    schedd, job = dropin.htcondor.Schedd(), dropin.job(tag)
    first, again = (schedd.submit(job, count=3, key=tag) for _ in range(2))
    assert (again.cluster(), again.num_procs()) == (first.cluster(), 3)
    wait_for(lambda: len(site.ids(tag)) == 3)
    stored = [ad.get("CondorIsolateCount") for ad in site.jobs(tag, "CondorIsolateCount")]
    assert stored == [None if dropin.v1 else 3] * 3
