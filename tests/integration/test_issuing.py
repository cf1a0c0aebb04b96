"""`issue_credentials=` stores credentials in a real credd, from a stand-in for a producer."""

import json
import os
import pwd
import tempfile
import threading
from pathlib import Path

import pytest

from condor_isolate import Credentials, CredentialsError, WorkerPool
from condor_isolate.testing import LocalCondor
from support import run_program, wait_for

pytestmark = pytest.mark.v2  # Only htcondor2 can do it, for v1 too.
JOB = {"executable": "/bin/true", "hold": True}
URL = "https://credmon.invalid"


class Site:
    """An HTCondor with a credd. A thread stands in for the credmon, which makes ticket caches."""

    def __init__(self, folder):
        self.folder, self.done = folder, threading.Event()
        account = pwd.getpwuid(os.geteuid()) if os.geteuid() else pwd.getpwnam("nobody")
        for name in ("krb", "oauth"):
            (folder / name).mkdir(0o700)
        (folder / "secret").write_text("secret")
        (folder / "secret").chmod(0o600)
        for path in [folder, *folder.rglob("*")]:
            os.chown(path, account.pw_uid, account.pw_gid)
        self.config = {
            "DAEMON_LIST": "$(DAEMON_LIST) CREDD",
            "CREDD_ADDRESS_FILE": "$(LOG)/.credd_address",
            "CREDD_PORT": 0,
            "CREDD_ARGS": "",
            "SEC_DEFAULT_ENCRYPTION": "REQUIRED",
            "TRUST_CREDENTIAL_DIRECTORY": True,
            "SEC_CREDENTIAL_DIRECTORY_KRB": folder / "krb",
            "SEC_CREDENTIAL_DIRECTORY_OAUTH": folder / "oauth",
            "SEC_CREDENTIAL_PRODUCER": self.producer("own"),
            "CREDMON_WEB_PREFIX": URL,
            "BOX_CLIENT_ID": "id",
            "BOX_CLIENT_SECRET_FILE": folder / "secret",
            "BOX_RETURN_URL_SUFFIX": "/return/box",
            "BOX_AUTHORIZATION_URL": f"{URL}/authorize",
            "BOX_TOKEN_URL": f"{URL}/token",
        }

    def producer(self, ticket):
        path = self.folder / ticket
        path.write_text(f"#!/bin/sh\nprintf {ticket}\n")
        path.chmod(0o755)
        return path

    def monitor(self):
        while not self.done.wait(0.01):
            for name in ("krb", "oauth"):  # The schedd waits for this, and the credd removes it.
                (self.folder / name / "CREDMON_COMPLETE").touch()
            for stored in self.folder.glob("krb/*.cred"):
                stored.with_suffix(".cc").touch()

    def clusters(self):
        """Those in the queue. One of an earlier test may be just leaving."""
        return {ad["ClusterId"] for ad in self.condor.jobs()}

    def take_stored(self):
        tickets = [path.read_text() for path in self.folder.glob("krb/*.cred")]
        for path in [*self.folder.glob("krb/*.cred"), *self.folder.glob("krb/*.cc")]:
            path.unlink()
        return tickets


@pytest.fixture(scope="module")
def site():
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        monitor = threading.Thread(target=site.monitor, daemon=True)
        monitor.start()
        with LocalCondor(config=site.config) as site.condor:
            wait_for(lambda: "CredD" in site.condor.run("condor_status", "-any", "-af", "MyType"))
            yield site
        site.done.set()


@pytest.fixture
def pool(site, bindings):
    with WorkerPool(env=site.condor.env, bindings=bindings) as pool:
        yield pool


def sends_credential(site, cluster):
    jobs = site.condor.jobs(f"ClusterId == {cluster}", history=True)
    return [job.get("SendCredential") for job in jobs]


def test_each_way_to_submit_stores_the_ticket(site, pool, tmp_path):
    """The jobs are marked to get it. Without the option nothing is stored."""
    assert sends_credential(site, int(pool.submit(JOB).result())) == [None]
    assert site.take_stored() == []

    result = pool.submit(JOB, issue_credentials=True).result()
    assert (site.take_stored(), sends_credential(site, int(result))) == (["own"], [True])

    jobs = [future.result() for future in pool.submit_many([JOB, JOB], issue_credentials=True)]
    assert (site.take_stored(), sends_credential(site, jobs[0].cluster)) == (["own"], [True] * 2)

    dag = site.condor.work_dir / f"{tmp_path.name}.dag"
    dag.write_text("JOB A a.sub\n")
    options = {"dagman": "/bin/true"}
    result = pool.submit_dag(dag, options=options, issue_credentials=True).result()
    assert (site.take_stored(), sends_credential(site, int(result))) == (["own"], [True])


def test_a_remote_schedd_has_its_own_credd(site, bindings):
    """The submitter's configuration knows of neither, and finds both through the collector."""
    config = {"SCHEDD_ADDRESS_FILE": "", "SCHEDD_DAEMON_AD_FILE": "", "CREDD_ADDRESS_FILE": ""}
    config |= {"SCHEDD_NAME": "other@localhost", "CREDD_NAME": "other@localhost"}
    with WorkerPool(env=site.condor.env, bindings=bindings, config=config) as pool:
        pool.submit(JOB, schedd=site.condor.schedd_name, issue_credentials=True).result()
    assert site.take_stored() == ["own"]


def test_another_user_never_gets_the_process_ticket(site, pool):
    """The call is refused, unless that user's credentials name a producer of their own."""
    before = site.clusters()
    other = Credentials(settings={"SEC_CLIENT_AUTHENTICATION_METHODS": "FS"})
    for future in pool.submit_many([JOB, JOB], issue_credentials=True, credentials=other):
        with pytest.raises(CredentialsError, match="this process's credentials"):
            future.result()
    assert site.take_stored() == [] and site.clusters() <= before
    other = Credentials(settings={"SEC_CREDENTIAL_PRODUCER": site.producer("theirs")})
    pool.submit(JOB, issue_credentials=True, credentials=other).result()
    assert site.take_stored() == ["theirs"]


def test_a_url_to_visit_and_a_producer_that_fails(site, pool):
    """Each is a CredentialsError that says so, and no job is queued."""
    before = site.clusters()
    with pytest.raises(CredentialsError, match=f"visited {URL}/key/"):
        pool.submit({**JOB, "use_oauth_services": "box"}, issue_credentials=True).result()
    silent = Credentials(settings={"SEC_CREDENTIAL_PRODUCER": "/bin/false"})
    with pytest.raises(CredentialsError, match="/bin/false"):
        pool.submit(JOB, issue_credentials=True, credentials=silent).result()
    assert site.clusters() <= before


@pytest.mark.once
def test_doctor_says_that_the_site_expects_it(site):
    """It is advice, and no failure."""
    done = run_program(["-m", "condor_isolate", "doctor", "--json"], env=site.condor.env)
    [check] = [each for each in json.loads(done.stdout)["checks"] if each["name"] == "credentials"]
    assert "SEC_CREDENTIAL_PRODUCER" in check["detail"] and "issue_credentials" in check["advice"]
