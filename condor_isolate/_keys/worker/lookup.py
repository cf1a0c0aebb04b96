"""Look for a key's jobs in the schedd. The parent decides what the answers prove.

Other users may choose the same key, so only the caller's jobs count. But a worker does not stay one
user. Its security session ends, by default after a minute, and the next one authenticates with
whatever the ticket cache, the token file or the proxy then holds. So the answer to "who am I" is
never kept here: each search and each attempt is told whom it is for.
"""

from __future__ import annotations

import logging
import re
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

from ..._core.wire.protocol import Ad, ErrorKind, Replay, operation
from ..._core.wire.values import record
from ..._core.worker.runtime import ClassifiedError, attribute, bindings, new_ad, state
from ..._daemons.worker import history
from ..._daemons.worker.calling import Located, ScheddRef, with_schedd
from ..._jobs.worker import factories, marks
from ..._jobs.worker.marks import (
    ATTEMPT,
    COUNT,
    JOBS,
    KEY,
    RESOLVED,
    START,
    UNAUTHENTICATED,
    USER,
    WITHDRAWN,
    user_value,
)
from .formats import key_digest

BROKEN_TRANSFER = "Staging of job files failed"  # the RemoveReason of jobs that never got to run
# The job router, and a grid job that goes to a schedd, copy all attributes into another cluster.
_COPY_MARKS = ("RoutedFromJobId", "SubmitterGlobalJobId")
_NO_COPY = [f"{name} =?= undefined" for name in _COPY_MARKS]
_IS_WITHDRAWN = f'(substr(RemoveReason, 0, {len(WITHDRAWN)}) =?= "{WITHDRAWN}")'
# What a search for every cluster reads of a job. It is enough to evaluate the search's constraint.
_PROJECTION = [
    *("ClusterId", "QDate", "GlobalJobId", "Owner", "User", "RemoveReason", "TotalSubmitProcs"),
    *(KEY, JOBS, USER, ATTEMPT, START, COUNT, RESOLVED, *_COPY_MARKS),
]


@record
class KeySearch(NamedTuple):
    """Which jobs to look for."""

    key: str  #: the value of their key attribute
    label: str | None  #: the value of their jobs attribute, or None for any
    user: str | None  #: If it is given, only this user's jobs count, as others may use the key.
    every: bool  #: whether to find every cluster, or stop at the first
    attempt: str | None = None  #: Its jobs count whoever owns them, and alone without a `user`.


@record
class Found(NamedTuple):
    """A cluster that a search found."""

    cluster: int
    label: object
    size: int
    ad: Ad | None  #: one of its jobs; None in a search for every cluster
    start: str | None = None  #: the anchor from before its campaign began, if it records one
    resolved: object = None  #: what its description resolved to, if it records that
    mark: str = ""  #: tells it from other clusters with its number
    withdrawn: tuple[int, ...] = ()  #: the procs that do not count under the key

    @property
    def identity(self) -> tuple[int, str]:
        """Tells it from the key's other clusters, even from one that was given the same number."""
        return self.cluster, str(self.label)


@record
class KeyedCluster(NamedTuple):
    """A cluster with the value of its key attribute."""

    key: str
    found: Found


@record
class HistoryKeys(NamedTuple):
    """The keys in a part of the history."""

    newest: str  #: the history's newest record when the scan began
    digests: bytes  #: the `key_digest` of each key, one after the other


@record
class HistoryScan(NamedTuple):
    """What one scan of the history for a key met."""

    clusters: list[Found]
    reached_anchor: bool


@operation(Replay.READ)
def find_in_queue(schedd: ScheddRef, search: KeySearch) -> list[Found]:
    """The queued clusters that have a key."""

    def look(found: Located) -> list[Found]:
        ads = queued(found, constraint_of(found, search), *_projection_and_limit(search))
        return _clusters(ads, keeps_ads=not search.every)

    return with_schedd(schedd, look)


def queued(found: Located, constraint: str, projection: list[str], limit: int) -> list[Ad]:
    """The jobs that match, and the clusters that are built late, whose jobs may not exist yet."""
    options = bindings.enum("QueryOpt", "IncludeClusterAd")
    constraint += f" && (ProcId >= 0 || ({factories.IS_FACTORY} && !{factories.IS_REMOVED}))"
    return list(found.schedd.query(constraint, projection, limit=limit, opts=options))


@operation(Replay.READ)
def find_in_history(schedd: ScheddRef, search: KeySearch, anchor: str | None) -> HistoryScan:
    """The clusters in the history that have a key, and whether the scan came to `anchor`."""

    def look(found: Located) -> HistoryScan:
        constraint = constraint_of(found, search)
        if not anchor:
            ads = history.records(found, constraint, *_projection_and_limit(search))
            return HistoryScan(_clusters(ads, keeps_ads=not search.every), reached_anchor=False)
        either = f"({constraint}) || {history.is_record(anchor)}"
        ads = history.records(found, either, *_projection_and_limit(search))
        reached_anchor = any(ad.get("GlobalJobId") == anchor for ad in ads)
        ads = history.without_record(ads, anchor, constraint)
        return HistoryScan(_clusters(ads, keeps_ads=not search.every), reached_anchor)

    return with_schedd(schedd, look)


@operation(Replay.READ)
def keys_in_queue(schedd: ScheddRef, keys: list[str]) -> list[str]:
    """Those of `keys` that a queued job has, whoever owns it."""

    def look(found: Located) -> list[str]:
        listed = ", ".join(map(bindings.classad.quote, keys))
        constraint = f"{KEY} =!= undefined && member({KEY}, {{{listed}}})"
        return list({str(ad[KEY]) for ad in queued(found, constraint, [KEY], -1)})

    return with_schedd(schedd, look)


@operation(Replay.READ)
def keys_in_history(schedd: ScheddRef, after: str | None) -> HistoryKeys:
    """The keys of the records that are newer than the record `after`, or of all."""

    def read(found: Located) -> HistoryKeys:
        newest = history.newest(found)
        if newest == after:
            return HistoryKeys(newest, b"")
        ads = history.all_records(found, f"isString({KEY})", [KEY], after, newest)
        keys = {str(attribute(ad, KEY)) for ad in ads}
        return HistoryKeys(newest, b"".join(map(key_digest, keys)))

    return with_schedd(schedd, read)


@operation(Replay.READ)
def keyed_clusters(schedd: ScheddRef, user: str) -> list[KeyedCluster]:
    """Every cluster in the queue and the history that this user gave a key of their own."""

    def look(found: Located) -> list[KeyedCluster]:
        keyed = f"isString({KEY}) && {USER} =!= undefined && {jobs_of(found, user)}"
        constraint = " && ".join([keyed, *_originals()])
        by_key: dict[str, list[Ad]] = {}
        for ad in _queued_and_ended(found, constraint, _PROJECTION):
            by_key.setdefault(str(ad[KEY]), []).append(ad)
        return [
            KeyedCluster(key, cluster)
            for key, ads in by_key.items()
            for cluster in _clusters(ads, keeps_ads=False)
        ]

    return with_schedd(schedd, look)


@operation(Replay.READ)
def note_withdrawn(schedd: ScheddRef, key: str, clusters: list[Found]) -> list[Found]:
    """These clusters of one key, each with its procs that were withdrawn."""

    def look(found: Located) -> list[Found]:
        constraint = " && ".join([f"{KEY} =?= {bindings.classad.quote(key)}", *_NO_COPY])
        ads: dict[tuple[int, str], list[Ad]] = {}
        for ad in _queued_and_ended(found, constraint, [*_PROJECTION, "ProcId"]):
            ads.setdefault(_identity(ad), []).append(ad)
        return [
            each._replace(withdrawn=_withdrawn_among(ads.get(each.identity, []), each.size))
            for each in clusters
        ]

    return with_schedd(schedd, look)


def _withdrawn_among(ads: list[Ad], size: int) -> tuple[int, ...]:
    """`ads` has what the schedd still shows of one cluster: its jobs, and a factory at work."""
    jobs = [ad for ad in ads if "ProcId" in ad]
    procs = {
        ad["ProcId"] for ad in jobs if str(attribute(ad, "RemoveReason")).startswith(WITHDRAWN)
    }
    has_factory = len(jobs) < len(ads)
    if procs and COUNT in jobs[0] and not has_factory:  # Jobs that were never built left no record.
        procs.update(range(max(ad["ProcId"] for ad in jobs) + 1, size))
    return tuple(sorted(procs))


def _queued_and_ended(found: Located, constraint: str, projection: list[str]) -> list[Ad]:
    ads = queued(found, constraint, projection, -1)
    try:
        ads += history.all_records(found, constraint, projection, None)
    except ClassifiedError as classified:
        if classified.kind is not ErrorKind.HISTORY_OFF:
            raise
    return ads


@operation(Replay.READ)
def ad_of_cluster(schedd: ScheddRef, cluster: int, mark: str) -> Ad:
    """One of its jobs if any is queued, or else an ad with only its id."""

    def look(found: Located) -> list[Ad]:
        return queued(found, f"ClusterId == {cluster} && {mark}", [], 1)

    with suppress(Exception):  # The ids are known, so the call must not fail for lack of an ad.
        return with_schedd(schedd, look)[0]
    return new_ad({"ClusterId": cluster})


def constraint_of(found: Located, search: KeySearch) -> str:
    """Matches the jobs that the search is for."""
    quote = bindings.classad.quote
    terms = [f"{KEY} =?= {quote(search.key)}", *_originals()]
    if search.label is not None:
        terms.append(f"{JOBS} =?= {quote(search.label)}")
    whose = []
    if search.attempt:
        whose.append(f"{ATTEMPT} =?= {quote(search.attempt)}")
    if search.user is not None:
        whose.append(jobs_of(found, search.user))
    if whose:
        terms.append(f"({' || '.join(whose)})")
    return " && ".join(terms)


def _originals() -> list[str]:
    """Terms that leave out copies of a job, and jobs that were removed before they could run."""
    ran = f"RemoveReason =!= {bindings.classad.quote(BROKEN_TRANSFER)}"
    return [ran, f"!{_IS_WITHDRAWN}", *_NO_COPY]


def _projection_and_limit(search: KeySearch) -> tuple[list[str], int]:
    if search.every:
        return _PROJECTION, -1
    return [], 1  # The one ad serves as the result's `clusterad()`, so it must be whole.


def _clusters(ads: list[Ad], *, keeps_ads: bool) -> list[Found]:
    """The clusters that these jobs belong to, each once."""
    clusters = {}
    for ad in ads:
        if _identity(ad) not in clusters:
            clusters[_identity(ad)] = _cluster_of(ad, keeps_ads)
    return list(clusters.values())


def _identity(ad: Ad) -> tuple[int, str]:
    """The `Found.identity` of a job's cluster."""
    return ad["ClusterId"], str(ad.get(JOBS))


def _cluster_of(ad: Ad, keeps_ad: bool) -> Found:
    size = ad.get(COUNT) or ad.get("TotalSubmitProcs") or 1
    found = Found(
        ad["ClusterId"], ad.get(JOBS), size, None, None, ad.get(RESOLVED), marks.of_ad(ad)
    )
    start = str(ad.get(START))
    if start.startswith("1:"):
        found = found._replace(start=start.removeprefix("1:"))
    if keeps_ad:
        found = found._replace(ad=ad)
    return found


# Who the caller is, and which jobs are theirs


class Owners:
    """What has been learnt of who owns which jobs."""

    def __init__(self) -> None:
        #: By a schedd's address and a user's name: the constraint that matches that user's jobs.
        self.own_jobs: dict[tuple[str, str], str] = {}
        #: The names of the schedds on which a submit has been checked for a changed key or owner.
        self.checked: set[str] = set()


@operation(Replay.READ)
def identity(schedd: ScheddRef) -> str:
    """Who the schedd takes the caller for in a submit."""
    return with_schedd(schedd, current_user)


def current_user(found: Located) -> str:
    """Who the schedd takes us for now. We ask about a write, as a read may go unauthenticated."""
    if hasattr(bindings.htcondor, "ping") and not bindings.v1:
        ping = bindings.htcondor.ping
    else:  # Releases whose v2 cannot ping still have v1.
        ping = import_module("htcondor").SecMan().ping
    return str(ping(found.address, "QMGMT_WRITE_CMD")["MyRemoteUserName"])


def jobs_of(found: Located, user: str) -> str:
    """A constraint for the jobs that `user` submitted, for themselves or for another owner."""
    known = state.learnt(Owners).own_jobs
    if (found.address, user) not in known:
        quote = bindings.classad.quote
        name = user.rpartition("@")[0] or user
        stamped = f"{USER} =?= {quote(user_value(user))}"
        unstamped = f"{USER} =?= undefined || {USER} =?= {quote(user_value(UNAUTHENTICATED))}"
        # A schedd may put its own domain in User, and Owner is the same for namesakes in two.
        terms = [
            f"User =?= {quote(user)}",
            f"Owner =?= {quote(name)} && ({stamped} || {unstamped})",
        ]
        # Anyone could copy a stamp. So it counts alone only if the caller can submit for others.
        if _may_name_other_owners(found, user, name):
            terms.append(stamped)
        known[found.address, user] = f"({' || '.join(terms)})"
    return known[found.address, user]


def went_to_another_user(found: Located, cluster: int, user: str) -> bool:
    """Whether a new session began just before this submit, and made it as someone else."""
    with suppress(Exception):  # The jobs are queued, so this must not fail the submit.
        return current_user(found) != user and _is_unrecognised(found, cluster, user)
    return False


def warn_unless_recognised(found: Located, cluster: int, user: str) -> None:
    """See once for each schedd that a later search would find a cluster that was just queued."""
    checked = state.learnt(Owners).checked
    if found.name in checked:
        return
    checked.add(found.name)
    with suppress(Exception):  # The jobs are queued, so this must not fail the submit.
        if _is_unrecognised(found, cluster, user):
            logging.getLogger("keys").warning(
                'schedd "%s" changed the owner or the key of cluster %s, so a repeated key will '
                "not find its jobs there, and will submit them again",
                found.name,
                cluster,
            )


def _is_unrecognised(found: Located, cluster: int, user: str) -> bool:
    constraint = f"ClusterId == {cluster} && !({KEY} =!= undefined && {jobs_of(found, user)})"
    options = bindings.enum("QueryOpt", "IncludeClusterAd")
    return bool(found.schedd.query(constraint, ["ProcId"], limit=1, opts=options))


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
