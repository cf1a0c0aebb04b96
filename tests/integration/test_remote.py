"""A remote site: Kerberos and SciTokens, their renewal, and errors that name their cause."""

import glob
import json
import logging
import os
import pickle
import signal
import subprocess
import time
from pathlib import Path

import pytest

from condor_isolate import Credentials, CredentialsError, IsolateError, WorkerPool
from condor_isolate.testing import LocalCondor
from integration.test_example_daemon import Daemon
from support import run_program, stopped, wait_for
from support.remote import PEOPLE, remote_site
from support.scitokens import Issuer
from support.settling import job

SHORT_SESSIONS = {"SEC_DEFAULT_SESSION_DURATION": 1}


@pytest.fixture(scope="module")
def remote():
    with remote_site(config=SHORT_SESSIONS) as site:
        yield site


@pytest.fixture
def site(remote):
    """The client has a ticket."""
    remote.kdc.kinit(PEOPLE[0])
    return remote


def lose_ticket(site):
    """Return once the sessions that the ticket has made are over."""
    site.kdc.run("kdestroy")
    over = time.time() + 2
    wait_for(lambda: time.time() > over)


def owners(condor, tag):
    return [ad["Owner"] for ad in condor.jobs(f'Tag == "{tag}"', ["Owner"])]


def test_each_call_acts_as_the_person_in_its_ticket_cache(site, bindings, tmp_path, tag):
    cache = tmp_path / "their tickets"
    name = site.kdc.kinit(PEOPLE[1], cache=cache)
    with site.pool(bindings=bindings, workers=1) as pool:

        def submit(given):
            credentials = pickle.loads(pickle.dumps(Credentials(ticket_cache=given)))
            return pool.submit(job(tag), key=tag, credentials=credentials).result().cluster()

        theirs = submit(cache)
        assert submit(name) == theirs != pool.submit(job(tag), key=tag).result().cluster()
        assert owners(site.condor, tag) == [PEOPLE[1], PEOPLE[0]]
        site.kdc.kinit(PEOPLE[0], cache=cache)
        assert submit(cache) != theirs
        cache.write_text("no ticket, though the process itself has one")
        with pytest.raises(Exception, match="Authentication failed by KERBEROS"):
            submit(cache)
    assert len(owners(site.condor, tag)) == 2


@pytest.mark.any_daemons
def test_what_cannot_take_effect_is_refused(pool, tmp_path):
    with pytest.raises(ValueError, match=r"KRB5CCNAME is an environment variable.*ticket_cache="):
        Credentials(settings={"KRB5CCNAME": "FILE:/tmp/tickets"})
    with pytest.raises(ValueError, match="not both"):
        Credentials(ticket_cache="tickets", token_file="token")
    with pytest.raises(CredentialsError, match=r"ticket_cache .*missing cannot be read"):
        pool.query(credentials=Credentials(ticket_cache=tmp_path / "missing"))


@pytest.mark.any_daemons
def test_root_is_told_that_its_ticket_cache_is_ignored(site, tmp_path, tag):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec unshare --map-root-user {site.kdc.python()} "$@"\n')
    if os.geteuid() == 0:
        python = None
    else:
        python.chmod(0o755)
    with WorkerPool(env=site.env, python=python) as pool:
        credentials = Credentials(ticket_cache=site.kdc.cache)
        with pytest.raises(CredentialsError, match="workers run as root"):
            pool.submit(job(tag), credentials=credentials).result()
    command = ["-m", "condor_isolate", "doctor", "--json", f"--python={python or ''}"]
    report = json.loads(run_program(command, env=site.env, check=False).stdout)
    (check,) = (each for each in report["checks"] if each["name"] == "schedd")
    assert check["status"] == "failed" and "ignores root's ticket cache" in check["detail"]
    assert not owners(site.condor, tag)


def test_a_missing_ticket_is_named_at_once(site, bindings, tag):
    with site.pool(bindings=bindings) as pool:
        location = pool.locate().result()
    site.kdc.run("kdestroy")
    with site.pool(bindings=bindings) as pool:
        futures = [pool.collector_query(), pool.submit(job(tag), schedd=[location])]
        for schedd in (None, site.condor.schedd_name, location):
            futures += [pool.submit(job(tag), key=key, schedd=schedd) for key in (None, tag)]
            futures += [pool.history(schedd=schedd), *pool.wait("1.0", schedd=schedd)]
        for future in futures:
            assert "Authentication failed by KERBEROS" in str(future.exception(50))
            assert "kinit" in str(future.exception())
        assert pool.stats()["retries"] == 0


@pytest.mark.once
def test_a_wait_and_a_campaign_outlast_a_lapse(site, tag, caplog):
    def lapses():
        return {record.request.split()[0] for record in caplog.records if "kinit" in record.message}

    with site.pool() as pool:
        result = pool.submit(job(tag)).result()
        watch = pool.watch(result)
        assert next(watch).state == "idle"
        futures = pool.submit_many(
            [job(tag, executable=f"/bin/{name}", transfer_executable=False) for name in range(400)]
        )
        futures[0].result()
        site.kdc.run("kdestroy")
        wait_for(lambda: lapses() == {"watch", "submit_many"})
        assert not futures[-1].done()
        site.kdc.kinit(PEOPLE[0])
        assert len({future.result(120) for future in futures}) == 400
        pool.act("Remove", result).result()
        assert next(watch).state == "removed"
    assert len(site.condor.jobs(f'Tag == "{tag}"', ["Tag"], history=True)) == 401


@pytest.mark.any_daemons
def test_a_campaign_does_not_go_on_as_someone_else(site, tag):
    jobs = [job(tag, executable=f"/bin/{n}", transfer_executable=False) for n in range(400)]
    with site.pool() as pool:
        futures = pool.submit_many(jobs, key=tag)
        futures[0].result()
        site.kdc.kinit(PEOPLE[1])
        assert "began as daemon@" in str(futures[-1].exception(120))
        queued = sum(future.exception() is None for future in futures)
    ads = site.condor.jobs(f'Tag == "{tag}" && JobStatus != 3', ["Owner"])
    assert [ad["Owner"] for ad in ads] == [PEOPLE[0]] * queued


def test_the_drop_in_after_a_restart_behind_a_shared_port(bindings):
    program = f"""
from condor_isolate import {bindings} as htcondor
schedd = htcondor.Schedd()
print(len(schedd.query()), flush=True)
input()
print(len(schedd.query()), flush=True)
input()
print(len(htcondor.Schedd().query()))
"""
    with remote_site() as site:
        command = [site.kdc.python(), "-c", program]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env={**os.environ, **site.env}, **options) as client:
            for _ in range(2):
                assert client.stdout.readline() == "0\n"
                site.restart()
                print(file=client.stdin, flush=True)
            assert client.communicate(timeout=100)[0] == "0\n"


@pytest.mark.any_daemons
def test_the_example_daemon_through_a_renewal(site, tmp_path, tag, monkeypatch):
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    daemon = Daemon(tmp_path / "state", site.kdc.python())
    try:
        status, first = daemon.submit(f"{tag} 1", tag)
        assert status == 200
        lose_ticket(site)
        assert daemon.submit(f"{tag} 2", tag)[0] == 503
        site.kdc.kinit(PEOPLE[0])
        assert daemon.submit(f"{tag} 1", tag) == (200, first)
        assert daemon.submit(f"{tag} 2", tag)[0] == 200
        assert daemon.ask(f"/jobs/{first['cluster']}")[1]["state"] == "idle"
    finally:
        daemon.kill()
    queued = site.condor.jobs(f'Iwd == "{daemon.state}"', ["Owner"])
    assert [ad["Owner"] for ad in queued] == [PEOPLE[0]] * 2


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer, LocalCondor(config=issuer.settings) as issuer.condor:
        yield issuer


def holders_of(token):
    """The files in the machine's folder for secrets that hold this token."""
    found = []
    for path in map(Path, glob.glob("/dev/shm/condor-isolate-secret-*")):
        try:
            if token in path.read_text():
                found.append(path.stat().st_mode & 0o777)
        except OSError:
            continue  # It was another test's, and is gone.
    return found


def test_a_scitoken_stays_private(issuer, bindings, tag, caplog):
    caplog.set_level(logging.DEBUG, "condor_isolate")
    condor, token = issuer.condor, issuer.token(PEOPLE[1])
    credentials = Credentials(token=token)
    with WorkerPool(env=condor.env, bindings=bindings, workers=1) as pool:
        pool.submit(job(tag, getenv=True), credentials=credentials).result()
        assert owners(condor, tag) == [PEOPLE[1]] and not holders_of(token)
        with stopped(condor.pid()):
            future = pool.query(credentials=credentials)
            wait_for(lambda: holders_of(token) == [0o600])
            (request,) = pool.requests()
            os.kill(request.pid, signal.SIGKILL)
            wait_for(lambda: pool.stats()["crashes"])
        future.result()
        assert not holders_of(token)
    signature = token.rpartition(".")[2]
    assert signature not in caplog.text + str(condor.jobs(f'Tag == "{tag}"'))


@pytest.mark.once
def test_a_wait_reads_a_renewed_token(issuer, tmp_path, tag):
    def renew(seconds):
        (tmp_path / "new").write_text(issuer.token(PEOPLE[0], seconds))
        (tmp_path / "new").rename(tmp_path / "token")
        return time.time() + seconds

    credentials = Credentials(token_file=tmp_path / "token")
    with WorkerPool(env=issuer.condor.env) as pool:
        renew(3600)
        result = pool.submit(job(tag), credentials=credentials).result()
        expires = renew(4)
        (renewed,) = pool.wait(result, credentials=credentials)
        fixed = Credentials(token=(tmp_path / "token").read_text())
        (expired,) = pool.wait(result, credentials=fixed)
        swapped = tmp_path / "swapped"
        swapped.write_text((tmp_path / "token").read_text())
        watch = pool.watch(result, credentials=Credentials(token_file=swapped), timeout=7)
        swapped.write_text(issuer.token(PEOPLE[1]))
        renew(3600)
        assert "expired at" in str(expired.exception(60)) and time.time() > expires - 1
        pool.act("Remove", result, credentials=credentials).result()
        assert renewed.result(60).state == "removed"
        with pytest.raises(IsolateError, match="expired at"):
            list(watch)
