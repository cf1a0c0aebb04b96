"""A key belongs to whoever the submit is really made as, however the files or caches change.

When a worker's security session ends, the bindings authenticate again with whatever the ticket
cache, the token file or the proxy holds by then. The pool's environment is the same throughout.
"""

import collections
import itertools
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Callable, NamedTuple

import pytest

from condor_isolate import WorkerPool
from condor_isolate._core import shared as _shared
from condor_isolate.testing import LocalCondor
from support import wait_for
from support.dropin import dropin, shared_pool  # noqa: F401
from support.kerberos import Kdc
from support.settling import job
from support.sites import TOKEN_SETTINGS, issue_token

PEOPLE = ("alice", "bob")
#: A session lasts 60 s by default, and one second is the least that HTCondor allows.
SHORT_SESSIONS = {"_CONDOR_SEC_DEFAULT_SESSION_DURATION": "1"}

with_and_without_a_store = pytest.mark.parametrize("store", [None, "sqlite"], indirect=True)


@pytest.fixture(scope="module")
def kdc():
    with Kdc(PEOPLE) as kdc:
        yield kdc


@pytest.fixture(scope="module")
def certificates():
    """A folder with a key and a certificate for an authority, the host and each person."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        for who in ("ca", "host", *PEOPLE):
            command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
            command += f" -subj /CN={who} -keyout {who}.key -out {who}.crt"
            if who != "ca":
                command += " -CA ca.crt -CAkey ca.key"
            subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        people = "".join(f'SSL "/CN={who}" {who}\n' for who in PEOPLE)
        (folder / "map").write_text(people + "FS root nobody\n")
        for file in folder.iterdir():
            file.chmod(0o644)
        yield folder


@pytest.fixture(scope="module")
def condor(kdc, certificates):
    """An HTCondor that knows each person by a ticket, a token and a certificate."""
    config = {
        **TOKEN_SETTINGS,
        **kdc.settings,
        "SEC_DEFAULT_AUTHENTICATION_METHODS": "FS KERBEROS IDTOKENS SSL",
        "CERTIFICATE_MAPFILE": certificates / "map",
        "AUTH_SSL_SERVER_CERTFILE": certificates / "host.crt",
        "AUTH_SSL_SERVER_KEYFILE": certificates / "host.key",
        "AUTH_SSL_SERVER_CAFILE": certificates / "ca.crt",
        "AUTH_SSL_CLIENT_CAFILE": certificates / "ca.crt",
        "SSL_SKIP_HOST_CHECK": "true",
    }
    with LocalCondor(config=config) as condor:
        yield condor


class Login(NamedTuple):
    """A way for the process to authenticate, without `credentials=`."""

    env: dict[str, str]
    become: Callable[[str], object]  #: puts this person's credential in place of the last one's
    python: str = sys.executable

    def pool_options(self, condor):
        return {"python": self.python, "env": {**condor.env, **self.env, **SHORT_SESSIONS}}


@pytest.fixture
def ticket(kdc):
    return Login(kdc.env, kdc.kinit, kdc.python())


@pytest.fixture
def token(condor, tmp_path):
    folder = tmp_path / "tokens.d"
    folder.mkdir()

    def become(who):
        replace(folder / "token", issue_token(condor, who) + "\n", tmp_path)

    env = {
        "_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS",
        "_CONDOR_SEC_TOKEN_DIRECTORY": str(folder),
    }
    return Login(env, become)


@pytest.fixture
def proxy(certificates, tmp_path):
    file = tmp_path / "proxy"

    def become(who):
        certificate = (certificates / f"{who}.crt").read_text()
        key = (certificates / f"{who}.key").read_text()
        replace(file, certificate + key, tmp_path)

    env = {
        "_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS": "SSL",
        "_CONDOR_AUTH_SSL_USE_CLIENT_PROXY_ENV_VAR": "true",
        "X509_USER_PROXY": str(file),
    }
    return Login(env, become)


@pytest.fixture(params=["ticket", "token", "proxy"])
def login(request):
    return request.getfixturevalue(request.param)


def replace(file, text, scratch):
    """Replace a private file in one step, so that no worker reads half of it."""
    new = scratch / "new"
    new.touch(0o600)
    new.write_text(text)
    new.replace(file)


def order(tag, name):
    """Both people submit the same description, so only the owner tells their jobs apart."""
    return job(tag, hold="true", **{"MY.Order": f'"{name}"'})


def orders(condor, tag):
    """Return the clusters that the schedd has for each owner and order."""
    clusters = collections.defaultdict(list)
    for ad in condor.jobs(f'Tag == "{tag}"', ["Owner", "Order"], history=True):
        clusters[ad["Owner"], ad["Order"]].append(ad["ClusterId"])
    return dict(clusters)


def assert_stamps_name_the_owners(condor, tag):
    stamps = {f"1:{sha256(f'{who}@localhost'.encode()).hexdigest()[:16]}": who for who in PEOPLE}
    jobs = condor.jobs(f'Tag == "{tag}"', ["Owner", "CondorIsolateUser"], history=True)
    pairs = {(ad["Owner"], stamps.get(ad["CondorIsolateUser"])) for ad in jobs}
    assert pairs == {("alice", "alice"), ("bob", "bob")}


def change_hands(condor, login, tag, submit, find=None):
    """Go from alice to bob and back, and check that each has keys of their own.

    `submit(description, key)` returns a cluster's number. It must use one worker only, because each
    worker has a session of its own, and so changes hands at its own time.
    """

    def place(name):
        return submit(order(tag, name), f"{tag} {name}")

    def owner_of_a_new_job():
        cluster = submit(job(f"{tag} probe", hold="true"), None)
        (ad,) = condor.jobs(f"ClusterId == {cluster}", ["Owner"])
        return ad["Owner"]

    def switch_to(who):
        login.become(who)
        wait_for(lambda: owner_of_a_new_job() == who, what=f"a job of {who}", interval=0.1)

    login.become("alice")
    alices_first = place("order-1")

    switch_to("bob")
    bobs_first = place("order-1")
    assert bobs_first != alices_first, "bob was given alice's cluster"
    bobs_second = place("order-2")
    assert [place("order-2"), place("order-2")] == [bobs_second, bobs_second]
    if find:
        assert find(f"{tag} order-1") == [(bobs_first, 0)]
        assert find(f"{tag} order-2") == [(bobs_second, 0)]

    switch_to("alice")
    assert place("order-1") == alices_first
    if find:
        assert find(f"{tag} order-1") == [(alices_first, 0)]
        assert find(f"{tag} order-2") == []

    assert orders(condor, tag) == {
        ("alice", "order-1"): [alices_first],
        ("bob", "order-1"): [bobs_first],
        ("bob", "order-2"): [bobs_second],
    }
    assert_stamps_name_the_owners(condor, tag)


@pytest.mark.once
@with_and_without_a_store
def test_a_key_belongs_to_whoever_submits(condor, login, store, tag):
    """One pool outlives a change of the credential behind it, and a change back."""
    with WorkerPool(workers=1, key_store=store, **login.pool_options(condor)) as pool:

        def submit(description, key):
            return pool.submit(description, key=key).result().cluster()

        def find(key):
            return [tuple(each) for each in pool.find(key).result()]

        change_hands(condor, login, tag, submit, find)


def test_a_key_of_the_dropin_belongs_to_whoever_submits(condor, ticket, dropin, tag):  # noqa: F811
    """One `Schedd` object outlives a kinit as another principal, and one back."""
    _shared.configure(workers=1, **ticket.pool_options(condor))
    ticket.become("alice")  # Finding the schedd may need a ticket already.
    schedd = dropin.htcondor.Schedd()

    def submit(description, key):
        job = dropin.htcondor.Submit(description)
        job.setQArgs("01")  # 24.0 fails on a shorter one.
        return schedd.submit(job, count=1, key=key).cluster()

    change_hands(condor, ticket, tag, submit)


@with_and_without_a_store
def test_keys_that_repeat_while_the_caller_changes(condor, ticket, bindings, store, tag):
    """A session can end between any two steps of a submit, and each worker's at another time."""
    done = threading.Event()

    def keep_ordering(pool):
        """Submit each key in three rounds in a row, so that new keys and repeats always mix."""
        for first in itertools.count():
            names = [f"order-{number}" for number in range(first, first + 3)]
            futures = [pool.submit(order(tag, name), key=f"{tag} {name}") for name in names]
            for future in futures:
                future.result()
            if done.is_set():
                return

    def has_job_after(who, second):
        if ordering.done():
            ordering.result()  # It can only have failed, and this raises its error.
        return condor.jobs(f'Tag == "{tag}" && Owner == "{who}" && QDate > {second}', ["Owner"])

    ticket.become("alice")
    options = ticket.pool_options(condor)
    with WorkerPool(workers=2, bindings=bindings, key_store=store, **options) as pool:
        with ThreadPoolExecutor(1) as thread:
            ordering = thread.submit(keep_ordering, pool)
            try:
                for who in PEOPLE * 2:
                    ticket.become(who)
                    # A new worker is this person at once. But by the next second on the clock,
                    # the sessions that the other workers had as the last person have ended too.
                    has_changed = partial(has_job_after, who, int(time.time()))
                    wait_for(has_changed, what=f"a job of {who}", interval=0.1)
            finally:
                done.set()
            ordering.result()

    doubled = {name: found for name, found in orders(condor, tag).items() if len(found) > 1}
    assert not doubled
    assert_stamps_name_the_owners(condor, tag)


@with_and_without_a_store
def test_a_session_that_ends_within_an_attempt(condor, token, bindings, store, tag, tmp_path):
    """The command that gives the items runs after the caller was checked, and before the submit.

    It puts bob's token in place, and outlasts alice's session. Bob has used the key before.
    """
    trigger = tmp_path / "bob"
    script = tmp_path / "items"
    script.write_text(
        f"#!/bin/sh\nmv {trigger} {tmp_path}/tokens.d/token 2>/dev/null && sleep 2\necho item\n"
    )
    script.chmod(0o755)
    commands = "".join(f"{name} = {value}\n" for name, value in order(tag, "order").items())
    text = f"{commands}queue from {script} |"

    def submit():
        with WorkerPool(bindings=bindings, key_store=store, **token.pool_options(condor)) as pool:
            return pool.submit(text, key=tag).result().cluster()

    token.become("bob")
    bobs = submit()
    (tmp_path / "tokens.d/token").rename(trigger)
    token.become("alice")
    assert submit() == bobs
    jobs = condor.jobs(f'Tag == "{tag}"', ["Owner", "JobStatus"], history=True)
    assert sorted((ad["Owner"], ad["JobStatus"]) for ad in jobs) == [("bob", 3), ("bob", 5)]
