"""Credentials for each call, judged by whom a real schedd takes the caller for.

The long run: IDENTITY_CALLS=1000 pytest tests/integration/test_credentials.py -k interleaved -s
"""

import base64
import contextlib
import json
import logging
import os
import pwd
import random
import re
import signal
import subprocess
import tempfile
import time
import traceback
from pathlib import Path

import pytest

from condor_isolate import Credentials, CredentialsError, WorkerPool
from condor_isolate.testing import LocalCondor
from support import GENERATIONS, wait_for
from support.sites import TOKEN_SETTINGS, issue_token

JOB = {"executable": "/bin/true", "hold": "true"}
SERVICE = pwd.getpwuid(os.geteuid()).pw_name if os.geteuid() else "nobody"
HTCONDOR = "htcondor2" if "v2" in GENERATIONS else "htcondor"


@pytest.fixture(scope="module")
def certificates():
    """A folder with an authority, a host's certificate, and proxy files for carol and dave."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        for who in ("ca", "host", "carol", "dave"):
            command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
            command += f" -subj /CN={who} -keyout {who}.key -out {who}.crt"
            command += "" if who == "ca" else " -CA ca.crt -CAkey ca.key"
            subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
            parts = [(folder / f"{who}.{kind}").read_text() for kind in ("crt", "key")]
            (folder / f"{who}.pem").write_text("".join(parts))
        (folder / "map").write_text('SSL "/CN=carol" carol\nSSL "/CN=dave" dave\nFS root nobody\n')
        for file in folder.iterdir():
            file.chmod(0o644)
        yield folder


@pytest.fixture(scope="module")
def site(certificates):
    """An HTCondor that takes tokens and certificates, and knows this process as `SERVICE`."""
    config = {
        **TOKEN_SETTINGS,
        "SEC_DEFAULT_AUTHENTICATION_METHODS": "FS IDTOKENS SSL",
        "TOOL.SEC_CLIENT_AUTHENTICATION_METHODS": "FS",  # It must not win over the credentials.
        "CERTIFICATE_MAPFILE": certificates / "map",
        "AUTH_SSL_SERVER_CERTFILE": certificates / "host.crt",
        "AUTH_SSL_SERVER_KEYFILE": certificates / "host.key",
        "AUTH_SSL_SERVER_CAFILE": certificates / "ca.crt",
        "AUTH_SSL_CLIENT_CAFILE": certificates / "ca.crt",
        "SSL_SKIP_HOST_CHECK": "true",
        "ALLOW_READ": "*@localhost *@elsewhere",
        "ALLOW_WRITE": "*@localhost *@elsewhere",
    }
    with LocalCondor(config=config) as condor:
        yield condor


@pytest.fixture(scope="module")
def shared(site, worker_python):
    with WorkerPool(workers=1, python=worker_python, env=site.env) as pool:
        yield pool


@pytest.fixture(scope="module")
def tokens(site):
    return {name: issue_token(site, name) for name in ("alice", "bob")}


@pytest.fixture(scope="module")
def people(tokens):
    return {name: Credentials(token=token) for name, token in tokens.items()}


def user(pool, credentials, **options):
    """Submit a job, and return whose the schedd says it is."""
    cluster = pool.submit(JOB, credentials=credentials, **options).result().cluster()
    (ad,) = pool.query(f"ClusterId == {cluster}", ["User"], credentials=credentials).result()
    return ad["User"]


def unsigned(algorithm="HS256", **claims):
    parts = [json.dumps(part).encode() for part in ({"alg": algorithm, "kid": "POOL"}, claims)]
    return b".".join(base64.urlsafe_b64encode(p).rstrip(b"=") for p in (*parts, b"secret")).decode()


def test_interleaved_identities_are_never_mixed_up(site, people, worker_python, tag):
    """Under kills, the schedd gives each job, once, to the identity that it was submitted for."""
    calls = int(os.environ.get("IDENTITY_CALLS", 40))
    choose = random.Random(1).choice
    options = {"python": worker_python, "env": site.env, "max_replays": 100}
    sent = []
    with WorkerPool(**options) as pool:
        while len(sent) < calls or not pool.stats()["replays"] + pool.stats()["settled"]:
            futures = []
            for name in [choose(["alice", "bob", "alice", "bob", SERVICE]) for _ in range(20)]:
                job = {**JOB, "MY.Tag": f'"{tag}"', "MY.Number": len(sent)}
                futures.append(pool.submit(job, credentials=people.get(name)))
                sent.append(name)
            for number, future in enumerate(futures):
                future.result()
                # Kills go by progress: by the clock, a busy machine could never start a worker.
                if number % 8 == 2 and (pids := pool.worker_pids()):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(choose(pids), signal.SIGKILL)
        stats = pool.stats()
    jobs = site.jobs(f'Tag == "{tag}"', ["Number", "Owner", "AuthTokenSubject"])
    seen = sorted((job["Number"], job["Owner"], job.get("AuthTokenSubject")) for job in jobs)
    subjects = {name: f"{name}@localhost" for name in people}
    assert seen == [(number, name, subjects.get(name)) for number, name in enumerate(sent)]
    assert stats["crashes"]
    counts = {name: sent.count(name) for name in set(sent)}
    print(f"{counts}, {stats['crashes']} crashes, {stats['settled']} settled")


def test_one_identity_cannot_change_anothers_jobs(site, shared, people):
    """Edits and actions are made as the identity given, so the schedd refuses the wrong one."""
    cluster = shared.submit(JOB, credentials=people["alice"]).result().cluster()
    with pytest.raises(Exception, match=r"(?i)edit|attribute"):
        shared.edit(cluster, "Touched", "1", credentials=people["bob"]).result()
    refused = shared.act("Remove", f"{cluster}.0", credentials=people["bob"]).result()
    assert refused["TotalPermissionDenied"] == 1
    shared.edit(f"{cluster}.0", "Touched", "2", credentials=people["alice"]).result()
    assert [job["Touched"] for job in site.jobs(f"ClusterId == {cluster}", ["Touched"])] == [2]


def test_a_key_is_separate_for_each_identity(site, shared, people, tag):
    """The same key gives each identity its own jobs, in the queue and in the history."""
    everyone = [*people.values(), Credentials(token=issue_token(site, "alice@elsewhere")), None]

    def clusters():
        return [shared.submit(JOB, key=tag, credentials=c).result().cluster() for c in everyone]

    first = clusters()
    assert len(set(first)) == len(everyone)
    assert clusters() == first
    for cluster, credentials in zip(first, everyone):
        shared.act("Remove", cluster, credentials=credentials).result()
    wait_for(lambda: not site.jobs(f"ClusterId >= {first[0]}", ["Owner"]))
    assert clusters() == first


def test_campaigns_and_spooling_use_the_identity(site, shared, people, tag):
    """`submit_many` under one key, and a spooled submit, give each identity its own jobs."""
    job = {**JOB, "MY.Tag": f'"{tag}"'}
    for credentials in [*people.values()] * 2:
        for future in shared.submit_many([job, job], key=tag, credentials=credentials):
            future.result()
    spooled = {"executable": "/bin/true", "MY.Tag": f'"{tag}"'}
    shared.submit(spooled, spool=True, credentials=people["bob"]).result()
    owners = [job["Owner"] for job in site.jobs(f'Tag == "{tag}"', ["Owner"])]
    assert owners == ["alice"] * 2 + ["bob"] * 3


def test_a_renewed_token_file_is_picked_up(site, shared, tokens, tmp_path, tag):
    """The next call uses what the file holds by then, and a key outlives a renewal."""
    file = tmp_path / "token"
    credentials = Credentials(token_file=file)
    file.write_text(f"# a comment\n{unsigned(exp=1)}\n{tokens['alice']}\n")
    cluster = shared.submit(JOB, key=tag, credentials=credentials).result().cluster()
    file.write_text(issue_token(site, "alice", "-lifetime", 1000))
    assert shared.submit(JOB, key=tag, credentials=credentials).result().cluster() == cluster
    file.write_text(tokens["bob"])
    assert user(shared, credentials) == "bob@localhost"


def test_a_proxy_authenticates_and_is_renewed(shared, certificates, tmp_path):
    """A proxy file is the caller's identity, and a new one at the same path replaces it."""
    file = tmp_path / "proxy"
    file.touch(0o600)
    credentials = Credentials(proxy=file)
    for name in ("carol", "dave"):
        file.write_bytes((certificates / f"{name}.pem").read_bytes())
        assert user(shared, credentials) == f"{name}@localhost"
    variable = shared.call("os:getenv", ["X509_USER_PROXY"], credentials=credentials)
    assert variable.result() == str(file)


def test_settings_alone_choose_the_identity(shared, tokens, tmp_path):
    """Security settings apply to the call that has them, and not to the next."""
    (tmp_path / "token").touch(0o600)
    (tmp_path / "token").write_text(tokens["bob"] + "\n")
    settings = {"SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS", "SEC_TOKEN_DIRECTORY": tmp_path}
    assert user(shared, Credentials(settings=settings)) == "bob@localhost"
    assert user(shared, None) == f"{SERVICE}@localhost"


@pytest.mark.parametrize("kind", ["signature", "issuer", "scitoken", "proxy"])
def test_refused_credentials_never_fall_back(site, shared, tokens, tmp_path, tag, kind):
    """The process could authenticate by itself, and even sign a token, but the call fails."""
    (tmp_path / "proxy").write_text("no certificate\n")
    credentials = {
        "signature": Credentials(token=tokens["bob"][:-8] + "AAAAAAAA"),
        "issuer": Credentials(token=unsigned(sub="bob@localhost", iss="other")),
        "scitoken": Credentials(token=unsigned("ES256", sub="bob")),
        "proxy": Credentials(proxy=tmp_path / "proxy"),
    }[kind]
    assert user(shared, None) == f"{SERVICE}@localhost"
    retries = shared.stats()["retries"]
    for key in (None, tag):
        future = shared.submit({**JOB, "MY.Tag": f'"{tag}"'}, key=key, credentials=credentials)
        error = future.exception()
        # A schedd of 25.14 that shares no method with the caller does not begin to authenticate.
        assert re.search("AUTHENTICATE|No auth methods", f"{error} {error.__cause__}")
    assert shared.stats()["retries"] == retries
    assert not site.jobs(f'Tag == "{tag}"')


def test_reloading_the_configuration_does_not_shed_the_identity(shared, people):
    """A function that erases the worker's settings costs that worker, not the next call's owner."""
    shared.call(f"{HTCONDOR}:reload_config", credentials=people["bob"]).result()
    name = "SEC_CLIENT_AUTHENTICATION_METHODS"
    methods = shared.call(f"{HTCONDOR}:param.get", [name], credentials=people["bob"])
    assert methods.result() == "IDTOKENS"
    assert user(shared, people["bob"]) == "bob@localhost"


@pytest.mark.v1
@pytest.mark.v2
def test_importing_the_other_generation_keeps_identity_and_config(site, people, tmp_path):
    """The import reads the configuration again, yet the very same call keeps its token."""
    (tmp_path / "old_code.py").write_text(
        "import htcondor\n"
        "def who():\n"
        "    schedd = htcondor.Collector().locate(htcondor.DaemonTypes.Schedd)\n"
        "    reply = htcondor.SecMan().ping(schedd, 'WRITE')\n"
        "    return reply['MyRemoteUserName'], htcondor.param['OURS']\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        with WorkerPool(workers=1, env=site.env, config={"OURS": "kept"}) as pool:
            who = pool.call("old_code:who", credentials=people["bob"])
    assert who.result() == ("bob@localhost", "kept")


@pytest.mark.once
def test_a_token_that_expires_names_the_cause(site, shared, tmp_path):
    """Both a request that waited past its token's end and a later call say whose, and when."""
    gate = tmp_path / "gate"
    os.mkfifo(gate)
    blocker = shared.call("os:open", [gate, os.O_RDONLY])
    while True:  # On a busy machine, the token can end before the call is made.
        credentials = Credentials(token=issue_token(site, "alice", "-lifetime", 2))
        ends = time.time() + 2
        try:
            waiting = shared.submit(JOB, credentials=credentials)
            break
        except CredentialsError:
            continue
    wait_for(lambda: time.time() > ends)
    os.close(os.open(gate, os.O_WRONLY))
    blocker.result()
    with pytest.raises(CredentialsError, match=r"token for 'alice@localhost' expired at 20.* UTC"):
        waiting.result()
    with pytest.raises(CredentialsError, match="expired at"):
        shared.query(credentials=credentials)


def test_secrets_show_nowhere(site, tokens, worker_python, caplog, tmp_path, tag):
    """No log, error, repr, command line, environment, file or job ad has the token's signature."""
    caplog.set_level(logging.DEBUG, "condor_isolate")
    credentials = Credentials(token=tokens["alice"], settings={"SOME_PASSWORD": tag})
    options = {
        "config": {"TOOL_DEBUG": "D_SECURITY:2 D_FULLDEBUG"},
        "env": {**site.env, "TMPDIR": tmp_path},
    }
    with WorkerPool(workers=1, python=worker_python, **options) as pool:
        pool.call(f"{HTCONDOR}:enable_debug", credentials=credentials).result()
        job = {**JOB, "getenv": "true"}
        cluster = pool.submit(job, credentials=credentials).result().cluster()
        pid = pool.call("os:getpid", credentials=credentials).result()
        shown = [Path(f"/proc/{pid}/{name}").read_bytes() for name in ("cmdline", "environ")]
        assert not list(tmp_path.iterdir())
        error = pool.call("os:kill", [pid, signal.SIGABRT], credentials=credentials).exception()
    shown += traceback.format_exception(type(error), error, error.__traceback__)
    shown += [credentials, credentials._grant(), credentials._tokens, caplog.text]
    shown += site.jobs(f"ClusterId == {cluster}")
    assert "AUTHENTICATE" in caplog.text and "Aborted" in str(shown)
    assert tokens["alice"].rpartition(".")[2] not in str(shown)
    assert tag not in str(shown)


SECRET = unsigned(sub="eve")


@pytest.mark.once
@pytest.mark.parametrize(
    "options, kind, message",
    [
        ({}, ValueError, "need a token"),
        ({"token": None, "settings": {}}, ValueError, "need a token"),
        ({"token": ""}, CredentialsError, "not a token"),
        ({"token": SECRET + " x"}, CredentialsError, "not a token"),
        ({"token": "a.b" + SECRET[-9:]}, CredentialsError, "not a token"),
        ({"token": unsigned(exp="soon")}, CredentialsError, "not a token"),
        ({"token": Path("token")}, TypeError, "token_file="),
        ({"token": SECRET, "token_file": "f"}, ValueError, "not both"),
        ({"token_file": SECRET}, ValueError, "path of a file"),
        ({"token_file": "/no/such"}, CredentialsError, "/no/such cannot be read: No such file"),
        ({"token_file": "/dev/null"}, CredentialsError, "is empty"),
        ({"token_file": __file__}, CredentialsError, "not a token"),
        ({"proxy": "/"}, CredentialsError, "proxy / cannot be read: Is a directory"),
        ({"proxy": 3}, TypeError, "must be a path"),
        ({"settings": {"A": SECRET + "\n"}}, ValueError, "one line"),
    ],
)
def test_bad_credentials_name_the_cause(shared, options, kind, message):
    """Bad credentials fail before anything is sent, and the error does not quote them."""
    with pytest.raises(kind, match=message) as raised:
        shared.query(credentials=Credentials(**options))
    assert SECRET[-8:] not in str(raised.value)
