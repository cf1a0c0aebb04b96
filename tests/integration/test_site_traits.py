"""Each site really has the trait that it is named for."""

import subprocess

import pytest

from support import wait_for
from support.settling import add_history, ids_of
from support.sites import CUSTOMER
from support.tripwire import AFTER_COMMIT, BEFORE_COMMIT

pytestmark = pytest.mark.once


def on(*sites):
    return pytest.mark.parametrize("site", sites, indirect=True)


def submit(site, tag):
    with site.pool(workers=1) as pool:
        return pool.submit(site.job(tag), **site.call_options).result()


def submit_with_the_tool(site, tag, count):
    lines = [f"{name} = {value}\n" for name, value in site.job(tag).items()]
    return subprocess.run(
        [site.condor.run("condor_config_val", "BIN").strip() + "/condor_submit"],
        input="".join(lines) + f"queue {count}\n",
        cwd=site.condor.work_dir,
        env=site.condor.env,
        capture_output=True,
        text=True,
        check=True,
    )


@on("host-based")
def test_host_based_site_does_not_ask_who_calls(site, tag):
    """A caller may write without a name, and yet its job gets an owner."""
    assert "unauthenticated@unmapped" in site.condor.run("condor_ping", "-type", "schedd", "WRITE")
    submit(site, tag)
    assert site.jobs(tag, "Owner")[0]["Owner"] != "unauthenticated"


@on("shared-port")
def test_shared_port_is_in_the_address(site, tag):
    """The schedd that a pool finds is behind the collector's port."""
    with site.pool(workers=1) as pool:
        address = pool.locate().result()["MyAddress"]
    collector = (site.condor.work_dir.parent / "log/.collector_address").read_text()
    assert "sock=" in address
    assert address.partition("?")[0] == collector.partition("?")[0]
    assert ids_of(submit(site, tag)) == site.ids(tag)


@on("tokens", "kerberos", "portal-owner", "portal-user")
def test_jobs_belong_to_the_customer(site, tag):
    """A token, a ticket or a portal gives the job to another account than the process's own."""
    submit(site, tag)
    assert site.jobs(tag, "User")[0]["User"] == f"{CUSTOMER}@localhost"


@on("kerberos")
def test_kerberos_site_takes_nothing_but_a_ticket(site, bindings, tag, tmp_path):
    """The same pool is refused while its ticket cache is missing, and served after a kinit."""
    cache = tmp_path / "tickets"
    env = {"KRB5CCNAME": f"FILE:{cache}"}
    with site.pool(workers=1, bindings=bindings, env=env, retry_for=0) as pool:
        error = pool.submit(site.job(tag)).exception()
        assert "KERBEROS" in f"{error} {error.__cause__}"
        site.kdc.kinit(CUSTOMER, cache=cache)
        result = pool.submit(site.job(tag)).result()
    assert site.ids(tag) == ids_of(result)


@on("job-router")
def test_router_copies_jobs(site, tag):
    """The copy has the job's tag, and is not counted as a job of that tag."""
    result = submit(site, tag)
    (copy,) = wait_for(lambda: site.copies(tag), interval=0.2)
    assert copy["RoutedFromJobId"] == f"{result.cluster()}.0"
    assert site.ids(tag) == ids_of(result)


@on("transforms")
def test_transform_applies_and_requirement_warns(site, tag):
    """The job is changed and queued, and its submitter is warned."""
    assert "please name a project" in submit_with_the_tool(site, tag, 1).stderr
    assert site.jobs(tag, "Transformed")[0]["Transformed"] is True


@on("factories")
def test_clusters_are_built_late(site, tag):
    """A description that asks for no factory gets one."""
    submit_with_the_tool(site, tag, 3)
    wait_for(lambda: len(site.ids(tag)) == 3, interval=0.2)
    assert all(
        "JobMaterializeDigestFile" in job for job in site.jobs(tag, "JobMaterializeDigestFile")
    )


@on("small-history")
def test_history_rotates_often(site):
    """A few dozen jobs are enough for more old files than HTCondor keeps by default."""

    def rotated_thrice():
        add_history(site.condor, 25)
        return len(list(site.condor.work_dir.parent.glob("spool/history.*"))) >= 3

    wait_for(rotated_thrice, interval=0.5)


@on("shared-port")
@pytest.mark.parametrize(("moment", "queued"), [(BEFORE_COMMIT, 0), (AFTER_COMMIT, 1)])
def test_tripwire_kills_on_its_side_of_the_commit(site, tripwire, bindings, tag, moment, queued):
    """The worker dies with the job absent or present, as asked, and not before its turn."""
    seen = []
    fault = tripwire.kill(moment, lambda: seen.append(len(site.ids(tag))), skip=1)
    with site.pool(tripwire, workers=1, bindings=bindings) as pool:
        pool.submit(site.job("skipped")).result()
        assert fault.fired == 0
        pool.submit(site.job(tag)).result()
        assert (fault.fired, pool.stats()["crashes"], seen) == (1, 1, [queued])
