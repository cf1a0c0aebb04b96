"""`condor-isolate doctor`: check what a pool needs, and say what to do about what is missing.

`_CHECKS` lists the checks in order. Each is a method of `Doctor`, and returns a `Finding`.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import subprocess
import textwrap
import time
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

from .._ads.classad import ClassAd, with_ads
from .._core import shared
from .._core.client import Caller, Client
from .._core.options import Options, key_store_place
from .._core.plans import Plan, within_deadline
from .._core.wire.protocol import Invocation
from .._core.worker import boot
from .._daemons.worker import calling, history
from .._daemons.worker.calling import ScheddRef
from .._jobs.worker import reading
from .._keys.databases import SQLite
from .._keys.settling import EMPTY, nothing_is_lost
from .._keys.stores import Stores, ask
from .._keys.worker import scopes
from .._submit.worker import issuing
from ..errors import CallTimeout, IsolateError, WorkerCrashed, WorkerStartError

T = TypeVar("T")

OK = "ok"
WARNING = "warning"
FAILED = "failed"
SKIPPED = "skipped"

# Each check, with those that must pass first. Bad configuration ends the bindings' import, so a
# worker that cannot start may be the fault of either.
_CHECKS = {
    "interpreter": [],
    "bindings": ["interpreter"],
    "config": ["bindings"],
    "schedd": ["config"],
    "identity": ["schedd"],
    "history": ["schedd"],
    "credentials": ["config"],
    "keys": ["config"],
}
_OLDEST_PYTHON = (3, 9)
# The history is counted in ever longer scans, while time allows.
_FIRST_SCAN = 2000  # jobs
_SCAN_GROWTH = 5
_CONFIG_FILES = [
    "/etc/condor/condor_config",
    "/usr/local/etc/condor_config",
    "~condor/condor_config",
]
_UNAUTHENTICATED_USERS = ("unauthenticated", "anonymous", "CONDOR_ANONYMOUS_USER")
_AUTH_ADVICE = (
    "Get a ticket, a token or a proxy that this schedd accepts, or ask its administrator to add "
    "you to ALLOW_READ and ALLOW_WRITE. `condor_ping -verbose -type schedd WRITE` shows the "
    "details."
)


class Finding(NamedTuple):
    """The result of one check. These fields are also the keys of `--json`."""

    status: str
    detail: str
    advice: str | None = None


def main(argv: list[str]) -> int:
    """Run the checks. The status is 0 if none failed, 1 if one did, and 2 for bad usage."""
    given = _parser().parse_args(argv)
    overrides = {}
    for name in ("python", "bindings", "key_store"):
        if value := getattr(given, name):
            overrides[name] = value
    findings = Doctor(overrides, given.schedd or None, given.timeout).examine()
    statuses = {finding.status for finding in findings.values()}
    has_failed = FAILED in statuses or (given.strict and WARNING in statuses)
    if given.json:
        checks = [{"name": name, **finding._asdict()} for name, finding in findings.items()]
        print(json.dumps({"ok": not has_failed, "checks": checks}, indent=2))
    else:
        for name, finding in findings.items():
            _print_finding(name, finding)
    if has_failed:
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="condor-isolate doctor",
        description="Check that workers start and can reach HTCondor. Nothing is submitted.",
        epilog="CONDOR_ISOLATE_* variables apply. The exit status is 1 if a check failed.",
    )
    add = parser.add_argument
    add("--json", action="store_true", help="print the findings as one JSON object")
    add("--strict", action="store_true", help="count a warning as a failure")
    add("--schedd", metavar="NAME", help="the schedd to check (default: the local one)")
    add("--python", metavar="PATH", help="the workers' interpreter (default: this one)")
    add("--bindings", choices=["auto", "htcondor2", "htcondor"], help="(default: auto)")
    add("--key-store", type=_key_store, metavar="PLACE", help="its path or URL")
    add("--timeout", type=_seconds, default=10.0, help="seconds for each check (default: 10)")
    return parser


def _print_finding(name: str, finding: Finding) -> None:
    lines = finding.detail.splitlines()
    if finding.advice:
        lines += textwrap.wrap(f"-> {finding.advice}", width=78)
    heading = f"{finding.status:9}{name:13}"
    new_line = "\n" + " " * len(heading)
    print(heading + new_line.join(lines))


class Doctor:
    """Makes the checks with one worker. `overrides` are the options from the command line."""

    def __init__(self, overrides: dict[str, Any], schedd: str | None, timeout: float) -> None:
        # A fault in the configuration that showed before the check `config` had its turn.
        self._bad_config: Finding | None = None
        try:
            options = shared.options_from_environment()
        except ValueError as error:
            options = Options()
            self._bad_config = Finding(FAILED, str(error), "Correct that variable, or unset it.")
        options = options._replace(**overrides, workers=1, max_replays=1, retry_for=0)
        self._python = options.interpreter()[0]
        self._client = with_ads(Client(options))
        self._schedd = ScheddRef(schedd)
        self._timeout = timeout

    def examine(self) -> dict[str, Finding]:
        """Make each check whose needs are met, and then end the worker."""
        findings: dict[str, Finding] = {}
        try:
            for name, needs in _CHECKS.items():
                if any(findings[need].status in (FAILED, SKIPPED) for need in needs):
                    findings[name] = Finding(SKIPPED, f"needs {needs[0]}")
                else:
                    findings[name] = getattr(self, name)()
        finally:
            self._client.supervisor.close(wait=True)
        return findings

    def interpreter(self) -> Finding:
        advice = "Name a Python 3.9 or later with --python, as with a pool's python= option."
        command = [self._python, "-c", "import sys; print('%d.%d.%d' % sys.version_info[:3])"]
        try:
            done = subprocess.run(
                command,
                env=self._client.context.launch().env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self._timeout,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return Finding(FAILED, f"cannot run {self._python}: {error}", advice)
        try:
            version = done.stdout.split()[-1].decode()
            major, minor, _ = map(int, version.split("."))
        except (ValueError, IndexError):
            said = done.stderr.decode(errors="replace").strip()[-500:]
            return Finding(FAILED, f"{self._python} is no working Python\n{said}".strip(), advice)
        detail = f"Python {version} at {self._python}"
        if (major, minor) < _OLDEST_PYTHON:
            return Finding(FAILED, detail, advice)
        return Finding(OK, detail)

    def bindings(self) -> Finding:
        try:
            module, release = self._ask(boot.bindings_release())
        except WorkerStartError as error:
            if "cannot import the bindings" not in error.stderr and "Config" in error.stderr:
                advice = "Correct that line of the configuration."
                self._bad_config = Finding(FAILED, error.stderr.strip(), advice)
                return Finding(OK, "installed")
            advice = (
                f"Run `{self._python} -m pip install htcondor`, or name an interpreter that has "
                "the bindings with --python. Releases from 25 on have only htcondor2."
            )
            return Finding(FAILED, error.stderr.strip() or str(error), advice)
        except Exception as error:
            advice = "Raise --timeout, and look for a slow file system or configuration script."
            return Finding(FAILED, str(error), advice)
        return Finding(OK, f"{module} {release}")

    def config(self) -> Finding:
        if self._bad_config:
            return self._bad_config
        named = self._client.context.config_environment().get("CONDOR_CONFIG")
        if named and (named == "ONLY_ENV" or named.endswith("|")):
            return Finding(OK, f"CONDOR_CONFIG={named}")
        advice = "Set CONDOR_CONFIG to the path of a configuration file that you can read."
        if named:
            if _is_readable_file(named):
                return Finding(OK, named)
            return Finding(FAILED, f"CONDOR_CONFIG names {named}, which cannot be read", advice)
        files = [os.path.expanduser(file) for file in _CONFIG_FILES]
        for file in files:
            if _is_readable_file(file):
                return Finding(OK, file)
        # This is no failure, as variables alone, such as _CONDOR_COLLECTOR_HOST, can be enough.
        return Finding(WARNING, f"there is none of {', '.join(files)}", advice)

    def schedd(self) -> Finding:
        try:
            name = self._ask(calling.name_schedd(self._schedd)).name
            self._ask(calling.ping(self._schedd))
        except CallTimeout:
            advice = "The schedd or the collector is stalled, or a firewall drops its traffic."
            return Finding(FAILED, f"no answer within {self._timeout:g} s", advice)
        except WorkerCrashed as error:
            advice = "The bindings exit on a setting that they cannot use; check those for SEC_*."
            return Finding(FAILED, str(error), advice)
        except Exception as error:
            detail = _with_causes(error)
            if "Authentication failed" in detail or "DENIED" in detail:
                return Finding(FAILED, detail, _AUTH_ADVICE)
            advice = (
                "Check that the schedd is running and that COLLECTOR_HOST is right. For one on "
                "another machine, pass --schedd with a name from `condor_status -schedd`."
            )
            return Finding(FAILED, detail, advice)
        return Finding(OK, f"{name} answers")

    def identity(self) -> Finding:
        try:
            identity = self._ask(scopes.current_scope(self._schedd)).scope.user
        except Exception as error:
            return Finding(FAILED, f"you may not write: {_with_causes(error)}", _AUTH_ADVICE)
        user, _, domain = identity.partition("@")
        if user in _UNAUTHENTICATED_USERS or domain == "unmapped":
            return Finding(FAILED, f"the schedd knows you only as {identity}", _AUTH_ADVICE)
        if user == "root":
            return Finding(FAILED, f"{identity} may own no jobs", "Run as another user.")
        return Finding(OK, f"{identity} may write")

    def history(self) -> Finding:
        risk = "Until then, a submit in doubt whose jobs are not queued ends in OutcomeUnknown."
        try:
            if self._ask(history.newest_record(self._schedd)):
                return Finding(OK, f"{self._reach()}; submits in doubt can be settled")
            if nothing_is_lost(EMPTY, self._ask(history.measure_history(self._schedd, EMPTY))):
                return Finding(OK, "empty but readable, so submits in doubt can be settled")
        except Exception as error:
            advice = f"Ask the administrator to set HISTORY and to allow remote queries. {risk}"
            return Finding(WARNING, f"off or not readable: {_with_causes(error)}", advice)
        return Finding(WARNING, "shows no newest record", f"Run this check again. {risk}")

    def credentials(self) -> Finding:
        try:
            names = self._ask(issuing.credential_settings())
        except Exception as error:
            return Finding(FAILED, _with_causes(error), "Run this check again.")
        if not names:
            return Finding(OK, "this site asks for none to be stored")
        advice = "Submit with issue_credentials=True, which stores them as condor_submit does."
        return Finding(OK, f"jobs are expected to have them, as {names[0]} is set", advice)

    def keys(self) -> Finding:
        caller = Caller(self._client, "check", timeout=self._timeout)
        try:
            return caller.wait(within_deadline(_check_record(caller), caller.policy, caller.what))
        except CallTimeout:
            problem = f"the record of keys gave no answer within {self._timeout:g} s"
        except IsolateError as error:
            problem = str(error)
        if self._client.options.key_store is None:
            advice = (
                "Correct that, or set XDG_STATE_HOME to another folder. Until then, a key lasts "
                "only while the queue or the history has one of its jobs."
            )
            return Finding(WARNING, problem, advice)
        advice = "Correct that, or name another store. Until then, every submit with a key fails."
        return Finding(FAILED, problem, advice)

    def _reach(self) -> str:
        """How far back a lookup in the history reaches, in jobs and in time."""
        limit = _FIRST_SCAN
        give_up = time.monotonic() + self._timeout / 2
        reach = "too slow to count"
        while (started := time.monotonic()) < give_up:
            scan = reading.history(self._schedd, "true", ["EnteredCurrentStatus"], limit, None)
            try:
                ads = self._ask(scan, give_up - started)
            except CallTimeout:
                break
            reach = _describe_reach(cast("list[ClassAd]", ads), limit)
            next_scan_takes = (time.monotonic() - started) * _SCAN_GROWTH
            if len(ads) < limit or started + next_scan_takes > give_up:
                break
            limit *= _SCAN_GROWTH
        return reach

    def _ask(self, invocation: Invocation[T], timeout: float | None = None) -> T:
        caller = Caller(self._client, invocation.name, timeout=timeout or self._timeout)
        return caller.wait(caller.plan(invocation))


def _is_readable_file(path: str) -> bool:
    return os.access(path, os.R_OK) and not os.path.isdir(path)


def _with_causes(error: BaseException) -> str:
    """The error's text, and on further lines those of its causes."""
    if error.__cause__ is None:
        return str(error).strip()
    return f"{error}\n{_with_causes(error.__cause__)}"


def _describe_reach(ads: list[ClassAd], limit: int) -> str:
    """Put into words what a scan of the history for up to `limit` jobs has found."""
    reach = _so_many(len(ads), "job")
    if len(ads) == limit:
        reach = f"at least {reach}"
    if ads:
        oldest = ads[-1].get("EnteredCurrentStatus")
        if isinstance(oldest, int):
            reach += f" and {_duration(time.time() - oldest)}"
    return f"reaches back {reach}"


def _so_many(count: int, unit: str) -> str:
    if count == 1:
        return f"1 {unit}"
    return f"{count:,} {unit}s"


def _duration(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return _so_many(int(seconds // length), unit)
    return _so_many(max(int(seconds), 0), "second")


def _check_record(caller: Caller) -> Plan[Finding]:
    """This makes no file and migrates no store, as a service of another account may be using it."""
    store = yield from Stores.of(caller.client).main(caller)
    name = store.database.name
    what = f"the key store {name}"
    if not store.is_named:
        what = f"the default record {name}"
    if isinstance(store.database, SQLite) and not os.path.lexists(name):
        folder = os.path.dirname(name)
        while not store.is_named and not os.path.lexists(folder):  # These folders would be made.
            folder = os.path.dirname(folder)
        if os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK):
            return Finding(OK, f"{what} does not exist yet, and can be made")
    if (yield from ask(store.needs_migration)):
        advice = (
            "Its first use migrates it. Processes of earlier releases cannot use it after that."
        )
        return Finding(OK, f"{what} is from an earlier release", advice)
    count = yield from ask(store.check)
    return Finding(OK, f"{what} can be written, and has {_so_many(count, 'key')}")


def _key_store(text: str) -> str | None:
    try:
        return key_store_place(text)
    except ValueError as error:  # For a ValueError, argparse would quote the text and its password.
        raise argparse.ArgumentTypeError(str(error)) from None


def _seconds(text: str) -> float:
    with suppress(ValueError):
        seconds = float(text)
        if 0 < seconds < math.inf:
            return seconds
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
