"""Whose keys a submit uses: which queue is at the other end, and whom it takes the caller for.

Both can change while a pool runs. A schedd can be reinstalled. And when a security session ends, by
default after a minute, the next one authenticates with whatever the ticket cache, the token file or
the proxy then holds. Neither can change within a session, so a worker asks once for each.
"""

from __future__ import annotations

import os
import re
import time
from importlib import import_module
from typing import Any, NamedTuple

from ..._core.wire.protocol import Ad, ErrorKind, Replay, operation
from ..._core.wire.values import record
from ..._core.worker.runtime import ClassifiedError, bindings, state
from ..._daemons.worker.calling import Located, ScheddCache, ScheddRef, ask_for_own_ad, with_schedd
from ..._jobs.worker.marks import UNAUTHENTICATED, USER, user_value
from .formats import digest

_LONGEST_SESSION = 60  # seconds for which an answer is used, even if the session lasts longer
_MARGIN = 2  # seconds, as the bindings and the schedd reckon a session's end in whole seconds
_LONGEST_START = 5  # seconds between the start of a new schedd and the birth of its queue
_FIRST_TO_COUNT = (23, 9)  # the oldest release that is known to count its users' departed jobs
_COUNTERS = [
    "TotalRemovedJobs",
    "TotalCompletedJobs",
    "SchedulerTotalRemovedJobs",
    "SchedulerTotalCompletedJobs",
]


@record
class Scope(NamedTuple):
    """Keys are separate for each queue, and for each identity that its schedd reports."""

    schedd: str  #: the name that the schedd gives itself, in lower case
    born: int  #: the birth date of its job queue
    #: Until the schedd first restarts, its port and socket. They tell it from a twin that was born
    #: in the same second under the same name, as personal pools in parallel tests are.
    first_run: str
    user: str


@record
class Sighting(NamedTuple):
    """A scope, with what is needed to tell the time on its schedd's clock."""

    scope: Scope
    clock_offset: float  #: Add `time.monotonic()` to this. The sum can be a second behind.


class _Session(NamedTuple):
    sighting: Sighting
    ends_at: float  #: on the wall clock, which is the one that the bindings use for it
    counts_departures: bool


@operation(Replay.READ)
def current_scope(schedd: ScheddRef) -> Sighting:
    """Ask the schedd for the scope of a submit that is made now."""
    return with_schedd(schedd, lambda found: _new_session(found).sighting)


@operation(Replay.READ)
def birth_date(schedd: ScheddRef) -> int:
    """When the schedd's job queue was made. Unlike a scope, this needs no right to write."""
    return with_schedd(schedd, lambda found: _scope_in(ask_for_own_ad(found.address), "").born)


def scope_of(found: Located) -> Scope:
    """The scope of a submit that is made now. The schedd is asked only if the session has ended."""
    return _session(found).sighting.scope


def check_scope(found: Located, expected: Scope) -> None:
    """Raise unless the scope is still the one in which a key was looked up."""
    if scope_of(found) != expected:
        raise scope_has_changed()


def scope_has_changed() -> ClassifiedError:
    error = RuntimeError("the schedd has restarted, or now takes the caller for another user")
    return ClassifiedError(error, ErrorKind.CONTENDED)


def _session(found: Located) -> _Session:
    known: _Session | None = state.learnt(ScheddCache).sessions.get(found.address)
    if known is not None and time.time() < known.ends_at:
        return known
    return _new_session(found)


def _new_session(found: Located) -> _Session:
    """A ping always authenticates afresh, and later submits use the session that it makes."""
    started = time.time()
    answer = _ping(found)
    ad = ask_for_own_ad(found.address)
    scope = _scope_in(ad, str(answer["MyRemoteUserName"]))
    sighting = Sighting(scope, ad["MyCurrentTime"] - time.monotonic())
    lease = int(answer.get("SessionLease", 0)) or _LONGEST_SESSION
    seconds = min(int(answer.get("SessionDuration", 0)), lease, _LONGEST_SESSION)
    release = tuple(map(int, re.findall(r"[0-9]+", str(ad.get("CondorVersion")))[:2]))
    session = _Session(sighting, started + seconds - _MARGIN, release >= _FIRST_TO_COUNT)
    state.learnt(ScheddCache).sessions[found.address] = session
    return session


def _ping(found: Located) -> Any:
    """We ask about a write, as a read may go unauthenticated."""
    if hasattr(bindings.htcondor, "ping") and not bindings.v1:
        ping = bindings.htcondor.ping
    else:  # Releases whose v2 cannot ping still have v1.
        ping = import_module("htcondor").SecMan().ping
    return ping(found.address, "QMGMT_WRITE_CMD")


def _scope_in(ad: Ad, user: str) -> Scope:
    if "JobQueueBirthdate" not in ad:
        error = RuntimeError("the schedd has not yet said when its job queue was made")
        raise ClassifiedError(error, ErrorKind.UNREACHABLE)
    born = ad["JobQueueBirthdate"]
    first_run = ""
    if 0 <= born - ad["DaemonStartTime"] < _LONGEST_START:
        first_run = " ".join(re.findall(r":[0-9]+(?=[?>])|sock=[^&>]+", str(ad["MyAddress"])))
    return Scope(str(ad["Name"]).lower(), born, first_run, user)


@operation(Replay.READ)
def state_home() -> str:
    """The folder under which the default record of keys is kept."""
    for folder in (bindings.htcondor.param.get("ISOLATE_STATE_HOME"), os.getenv("XDG_STATE_HOME")):
        if folder and os.path.isabs(folder):  # The XDG specification says to ignore other paths.
            return str(folder)
    return os.path.expanduser("~/.local/state")


# Which jobs are a user's


class _Ownership(NamedTuple):
    """Constraints for what one user submitted, for themselves or for another owner."""

    jobs: str
    owners: str  #: It matches the schedd's records of the users who can own these jobs.


class _Ownerships:
    def __init__(self) -> None:
        self.known: dict[tuple[str, str], _Ownership] = {}  # by schedd's address and user's name


def jobs_of(found: Located, user: str) -> str:
    """A constraint for the jobs that `user` submitted, for themselves or for another owner."""
    return _ownership(found, user).jobs


def departures(found: Located, user: str) -> str | None:
    """A text that changes whenever a job of `user` leaves the queue; None if that is not known.

    The schedd counts a departure in the very transaction that takes the job out of the queue.
    """
    if not _session(found).counts_departures or not hasattr(found.schedd, "queryUserAds"):
        return None
    ads = found.schedd.queryUserAds(_ownership(found, user).owners, ["User", *_COUNTERS])
    counts = {str(ad.get("User")): [ad.get(name, 0) for name in _COUNTERS] for ad in ads}
    return digest(sorted(each for each in counts.items() if any(each[1])))


def _ownership(found: Located, user: str) -> _Ownership:
    known = state.learnt(_Ownerships).known
    if (found.address, user) not in known:
        quote = bindings.classad.quote
        name = user.rpartition("@")[0] or user
        stamped = f"{USER} =?= {quote(user_value(user))}"
        unstamped = f"{USER} =?= undefined || {USER} =?= {quote(user_value(UNAUTHENTICATED))}"
        # A schedd may put its own domain in User, and Owner is the same for namesakes in two.
        is_user = f"User =?= {quote(user)}"
        is_owner = f"Owner =?= {quote(name)}"
        jobs = f"{is_user} || {is_owner} && ({stamped} || {unstamped})"
        owners = f"{is_user} || {is_owner}"
        # Anyone could copy a stamp. So it counts alone only if the caller can submit for others.
        if _may_name_other_owners(found, user, name):
            jobs += f" || {stamped}"
            owners = "true"
        known[found.address, user] = _Ownership(f"({jobs})", owners)
    return known[found.address, user]


def _may_name_other_owners(found: Located, user: str, name: str) -> bool:
    """Whether the caller is a queue superuser, as a portal is. In doubt it is taken for one."""
    try:
        settings = found.settings()
        if str(settings.get("QUEUE_ALL_USERS_TRUSTED") or "false").lower() != "false":
            return True
        # The account that runs the daemons is a superuser too.
        accounts = f"condor {settings.get('QUEUE_SUPER_USERS')} {settings.get('USERNAME')}"
        superusers = re.split(r"[\s,]+", accounts.lower())
    except Exception:
        return True
    return user.lower() in superusers or name.lower() in superusers
