"""Ordinary set-ups of HTCondor that differ in what a submit meets, for tests and benchmarks.

A submit that suits every site reads:

    with start_site("tokens") as site, site.pool() as pool:
        pool.submit(site.job("tag"), **site.call_options).result()
        assert len(site.ids("tag")) == 1
"""

from __future__ import annotations

import contextlib
import sys
from typing import NamedTuple

from condor_isolate import Credentials, WorkerPool
from support.kerberos import Kdc
from support.schedds import configured
from support.scitokens import Issuer
from support.settling import job

#: The account whose jobs a portal submits, or whose token or ticket the client holds.
#: Every Linux has it.
CUSTOMER = "daemon"

#: Tools trust only a signing key that their own user owns, so `issue_token` makes them a copy.
TOKEN_SETTINGS = {
    "SEC_DEFAULT_AUTHENTICATION_METHODS": "FS IDTOKENS",
    "TRUST_DOMAIN": "localhost",
    "SEC_TOKEN_POOL_SIGNING_KEY_FILE": "$(RUN)/POOL",
    "TOOL.SEC_TOKEN_POOL_SIGNING_KEY_FILE": "$(RUN)/copy",
    "ALLOW_READ": "*@localhost",
    "ALLOW_WRITE": "*@localhost",
}

# The account that runs the daemons may submit and remove jobs in anyone's name.
_SUPERUSER = {
    "QUEUE_SUPER_USERS": "root nobody $(USERNAME)",
    "QUEUE_SUPER_USER_MAY_IMPERSONATE": ".*",
}
_LEVELS = ("READ", "WRITE", "DAEMON", "NEGOTIATOR", "ADMINISTRATOR")

_ROUTE = """
    UNIVERSE vanilla
    MaxJobs = 100000
    MaxIdleJobs = 100000
    REQUIREMENTS WantRoute =?= true
    SET WantRoute false
"""


class Setup(NamedTuple):
    settings: dict[str, object]  #: of the daemons and their clients
    commands: dict[str, str] = {}  #: what users add to each description there  # noqa: RUF012
    token: bool = False  #: whether the client presents a token of `CUSTOMER`
    scitoken: bool = False  #: the same, with a SciToken
    kerberos: bool = False  #: whether the site has a KDC, and the client a ticket of `CUSTOMER`


SITES = {
    "plain": Setup({}),
    # Authentication is left at HTCondor's default, OPTIONAL, which only a submit overrides.
    "host-based": Setup(
        {"SEC_DEFAULT_AUTHENTICATION": "", **{f"ALLOW_{level}": "127.0.0.1" for level in _LEVELS}}
    ),
    "shared-port": Setup(
        {
            "USE_SHARED_PORT": "true",
            "SHARED_PORT": "$(LIBEXEC)/condor_shared_port",
            "SHARED_PORT_PORT": "0",
            "DAEMON_SOCKET_DIR": "$(LOCK)",
            # Otherwise a client that runs as root gets a private port of the schedd.
            "SCHEDD_SUPER_ADDRESS_FILE": "",
        }
    ),
    "tokens": Setup({**TOKEN_SETTINGS, **_SUPERUSER}, token=True),
    "scitokens": Setup(_SUPERUSER, scitoken=True),
    "kerberos": Setup(_SUPERUSER, kerberos=True),
    "portal-owner": Setup(_SUPERUSER, {"+Owner": f'"{CUSTOMER}"'}),
    "portal-user": Setup(_SUPERUSER, {"+User": f'"{CUSTOMER}@localhost"'}),
    # The router copies each idle job within a second or two. It leaves held jobs alone.
    "job-router": Setup(
        {
            "DAEMON_LIST": "$(DAEMON_LIST) JOB_ROUTER",
            "JOB_ROUTER": "$(LIBEXEC)/condor_job_router",
            "JOB_ROUTER_POLLING_PERIOD": "1",
            "JOB_ROUTER_ROUTE_NAMES": "Local",
            "JOB_ROUTER_ROUTE_Local": _ROUTE,
        },
        {"+WantRoute": "true", "should_transfer_files": "yes"},
    ),
    "transforms": Setup(
        {
            "JOB_TRANSFORM_NAMES": "Mark",
            "JOB_TRANSFORM_Mark": "SET Transformed true",
            "SUBMIT_REQUIREMENT_NAMES": "Project",
            "SUBMIT_REQUIREMENT_Project": "Project =!= undefined",
            "SUBMIT_REQUIREMENT_Project_IS_WARNING": "true",
            "SUBMIT_REQUIREMENT_Project_REASON": '"please name a project"',
        }
    ),
    "factories": Setup({"SUBMIT_FACTORY_JOBS_BY_DEFAULT": "true"}),
    # A file holds about 20 jobs. Two rotations in one second lose one, so `ids` can miss jobs that
    # left the queue in a burst.
    "small-history": Setup({"MAX_HISTORY_LOG": 30_000, "MAX_HISTORY_ROTATIONS": 1000}),
}


class Site:
    """A running site, and what a client needs there."""

    def __init__(self, name, condor, kdc=None):
        self.name = name
        self.condor = condor
        #: The site's `Kdc`, if it has one.
        self.kdc = kdc
        #: What each description must have.
        self.commands = dict(SITES[name].commands)
        #: The keywords that each call of a pool must have.
        self.call_options = {}
        if SITES[name].token:
            self.call_options["credentials"] = Credentials(token=issue_token(condor, CUSTOMER))

    def pool(self, tripwire=None, **options):
        """Return a new pool for this site. A `tripwire` can kill its workers."""
        env = dict(self.condor.env)
        if self.kdc:
            env.update(self.kdc.env)
            options["python"] = self.kdc.python(options.get("python") or sys.executable)
        if tripwire:
            env.update(tripwire.env)
        env.update(options.pop("env", {}))
        return WorkerPool(env=env, **options)

    def job(self, tag, **more):
        """Return the description of a job with this tag."""
        return job(tag, **{**self.commands, **more})

    def jobs(self, tag, *attrs):
        """Return the tag's jobs in the queue and the history, without the router's copies.

        Jobs that a factory has yet to build are not among them.
        """
        constraint = f'Tag == "{tag}" && RoutedFromJobId =?= undefined'
        return self.condor.jobs(constraint, ["Tag", *attrs], history=True)

    def ids(self, tag):
        """Return `(cluster, proc)` for each of `jobs(tag)`."""
        return [(ad["ClusterId"], ad["ProcId"]) for ad in self.jobs(tag)]

    def copies(self, tag):
        """Return the copies that the router has queued of the tag's jobs."""
        constraint = f'Tag == "{tag}" && RoutedFromJobId =!= undefined'
        return self.condor.jobs(constraint, ["RoutedFromJobId"])


@contextlib.contextmanager
def start_site(name, *, config=None, **options):
    """Run the site of this name. `config` adds settings, and `options` go to `LocalCondor`."""
    with contextlib.ExitStack() as stack:
        settings = dict(SITES[name].settings)
        kdc = None
        if SITES[name].kerberos:
            kdc = stack.enter_context(Kdc([CUSTOMER]))
            kdc.kinit(CUSTOMER)
            settings.update(kdc.settings)
        if SITES[name].scitoken:
            issuer = stack.enter_context(Issuer())
            settings.update(issuer.settings)
        settings.update(config or {})
        condor = stack.enter_context(configured(settings, **options))
        if "+User" in SITES[name].commands:  # 25.14 refuses a user that it has no record of.
            condor.run("condor_qusers", "-add", f"{CUSTOMER}@localhost")
        site = Site(name, condor, kdc)
        if SITES[name].scitoken:
            site.call_options["credentials"] = Credentials(token=issuer.token(CUSTOMER))
        yield site


def issue_token(condor, name, *options):
    """Return a token for this user, from an HTCondor that has `TOKEN_SETTINGS`."""
    run = condor.work_dir.parent / "run"
    (run / "copy").touch(0o600)
    (run / "copy").write_bytes((run / "POOL").read_bytes())
    identity = name if "@" in name else f"{name}@localhost"
    return condor.run("condor_token_create", "-identity", identity, *options).strip()
