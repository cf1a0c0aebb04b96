"""Look for a key's jobs in the schedd. The parent decides what the answers prove.

Other users may choose the same key, so a search can be limited to one user's jobs. `scopes.py` says
who that is.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ..._core.wire.protocol import Ad, ErrorKind, Replay, operation
from ..._core.wire.values import record
from ..._core.worker.runtime import ClassifiedError, attribute, bindings, new_ad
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
    USER,
    WITHDRAWN,
)
from ..._jobs.worker.trails import TRAIL_ATTRIBUTES, Trail, trail_of
from .scopes import Scope, check_scope, departures, jobs_of

BROKEN_TRANSFER = "Staging of job files failed"  # the RemoveReason of jobs that never got to run
# The job router, and a grid job that goes to a schedd, copy all attributes into another cluster.
_COPY_MARKS = ("RoutedFromJobId", "SubmitterGlobalJobId")
_NO_COPY = [f"{name} =?= undefined" for name in _COPY_MARKS]
_IS_OWN_KEY = f"{USER} =!= undefined"  # Jobs with a random key name no user.
_IS_WITHDRAWN = f'(substr(RemoveReason, 0, {len(WITHDRAWN)}) =?= "{WITHDRAWN}")'
# What a search for every cluster reads of a job. It is enough to evaluate the search's constraint.
_PROJECTION = [
    *("ClusterId", "GlobalJobId", "Owner", "User", "RemoveReason", "StageInFinish"),
    *TRAIL_ATTRIBUTES,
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
    queued_at: float = 0.0  #: on the schedd's clock
    #: Whether it was submitted for spooling, and its files are not known to have arrived.
    awaits_files: bool = False
    trail: Trail | None = None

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
class QueueNews(NamedTuple):
    """What the queue has of one user's keys."""

    clusters: list[KeyedCluster]
    departures: str | None  #: as `scopes.departures` gave it, after the queue was read


@record
class HistoryNews(NamedTuple):
    """What a part of the history has of one user's keys."""

    clusters: list[KeyedCluster]
    newest: str  #: the history's newest record when the scan began


@record
class Transfer(NamedTuple):
    """What the schedd shows of a cluster's spool transfer."""

    has_arrived: bool
    has_broken_off: bool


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
def keys_in_queue(schedd: ScheddRef, scope: Scope, keys: list[str] | None) -> QueueNews:
    """The queued clusters that have one of these keys, or with None any key of the user's own."""

    def look(found: Located) -> QueueNews:
        check_scope(found, scope)
        which = _IS_OWN_KEY
        if keys is not None:
            listed = ", ".join(map(bindings.classad.quote, keys))
            which = f"member({KEY}, {{{listed}}})"
        ads = queued(found, _keyed_jobs(found, scope, which), _PROJECTION, -1)
        return QueueNews(_keyed_clusters(ads), departures(found, scope.user))

    return with_schedd(schedd, look)


@operation(Replay.READ)
def keys_in_history(schedd: ScheddRef, scope: Scope, after: str | None) -> HistoryNews:
    """The clusters with a key of the user's own, in all records or in those newer than `after`."""

    def read(found: Located) -> HistoryNews:
        check_scope(found, scope)
        newest = history.newest(found)
        if newest == after:
            return HistoryNews([], newest)
        constraint = _keyed_jobs(found, scope, _IS_OWN_KEY)
        ads = history.all_records(found, constraint, _PROJECTION, after, newest)
        return HistoryNews(_keyed_clusters(ads), newest)

    return with_schedd(schedd, read)


def _keyed_jobs(found: Located, scope: Scope, which: str) -> str:
    """Matches the user's jobs that count under their keys, if the term `which` holds."""
    return " && ".join([f"isString({KEY})", which, jobs_of(found, scope.user), *_originals()])


def _keyed_clusters(ads: list[Ad]) -> list[KeyedCluster]:
    by_key: dict[str, list[Ad]] = {}
    for ad in ads:
        by_key.setdefault(str(attribute(ad, KEY)), []).append(ad)
    return [
        KeyedCluster(key, cluster)
        for key, its_ads in by_key.items()
        for cluster in _clusters(its_ads, keeps_ads=False)
    ]


@operation(Replay.READ)
def transfer_of(schedd: ScheddRef, cluster: int, mark: str) -> Transfer | None:
    """How a cluster's transfer stands, or None if neither queue nor history shows the cluster."""

    def look(found: Located) -> Transfer | None:
        constraint = f"ClusterId == {cluster} && {mark}"
        ads = queued(found, constraint, _PROJECTION, 1)
        ads = ads or _ended(found, constraint, _PROJECTION)
        if not ads:
            return None
        has_broken_off = attribute(ads[0], "RemoveReason") == BROKEN_TRANSFER
        return Transfer(not _awaits_files(ads[0]), has_broken_off)

    return with_schedd(schedd, look)


@operation(Replay.READ)
def note_withdrawn(schedd: ScheddRef, key: str, clusters: list[Found]) -> list[Found]:
    """These clusters of one key, each with its procs that were withdrawn."""

    def look(found: Located) -> list[Found]:
        constraint = " && ".join([f"{KEY} =?= {bindings.classad.quote(key)}", *_NO_COPY])
        ads: dict[tuple[int, str], list[Ad]] = {}
        projection = [*_PROJECTION, "ProcId"]
        for ad in queued(found, constraint, projection, -1) + _ended(found, constraint, projection):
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


def _ended(found: Located, constraint: str, projection: list[str]) -> list[Ad]:
    """The records that match, of which there are none if the history is off."""
    try:
        return history.all_records(found, constraint, projection, None)
    except ClassifiedError as classified:
        if classified.kind is not ErrorKind.HISTORY_OFF:
            raise
    return []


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
        ad["ClusterId"],
        ad.get(JOBS),
        size,
        ad=None,
        resolved=ad.get(RESOLVED),
        mark=marks.of_ad(ad),
        awaits_files=_awaits_files(ad),
        trail=trail_of(partial(attribute, ad)),
    )
    if type(ad.get("QDate")) is int:
        found = found._replace(queued_at=ad["QDate"])
    start = str(ad.get(START))
    if start.startswith("1:"):
        found = found._replace(start=start.removeprefix("1:"))
    if keeps_ad:
        found = found._replace(ad=ad)
    return found


def _awaits_files(ad: Ad) -> bool:
    """The schedd gives a job `SUBMIT_Iwd` if it is submitted for spooling."""
    return "SUBMIT_Iwd" in ad and not ad.get("StageInFinish")
