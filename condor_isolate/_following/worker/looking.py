"""Look for jobs in the queue and the history.

A job has an ad in the queue, has yet to be built by its cluster's factory, or has left the queue
for the history. The queue is read first: the schedd writes a job's record before it drops the job.

One look can still miss a job. A scan skips a file if the history rotates meanwhile, and a job can
be built while the queue is being read. So a job is "unknown" only after `look_again`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Optional, Union

from ..._core.wire.protocol import Ad, ErrorKind, Replay, operation
from ..._core.wire.values import record
from ..._core.worker.runtime import ClassifiedError, attribute, bindings
from ..._daemons.worker import history
from ..._daemons.worker.calling import Located, ScheddRef, with_schedd
from ..._daemons.worker.selections import Ids, Selection, by_cluster, constraint_for, pairs
from ..._jobs.worker import factories, marks, reading
from ..._jobs.worker.trails import TRAIL_ATTRIBUTES, Trail, trail_of
from . import reports
from .reports import JobReport

#: The attributes that a caller needs in a job's ad, or None for all.
Projection = Optional[list[str]]
#: For each set of states, the jobs of which some caller wants to hear unless they are in one.
OldNews = dict[frozenset[str], Ids]

_Id = tuple[int, int]

_UNBUILT_STATES = {factories.HELD: "held", factories.REMOVED: "removed"}
_PAGE = 10_000  # whole ads that are held in memory at once
_PARALLEL_UNIVERSE = 11
_IS_PARALLEL = f"JobUniverse =?= {_PARALLEL_UNIVERSE}"

_NO_RECORD = (
    "the job is neither in the queue nor in the history: it never existed, was removed before it "
    "was built, or is too old"
)
_NO_HISTORY = "the job is not in the queue, and the schedd's history is off or empty"
_BEYOND_THE_LIMIT = (
    "the job is not in the queue, and the schedd shows only the newest {:,} records of its "
    "history, which is its HISTORY_HELPER_MAX_HISTORY"
)


@record
class Findings(NamedTuple):
    """What one look has found."""

    reports: list[JobReport]
    missing: Ids  #: the jobs that neither the queue nor the history has shown


class _Unbuilt(NamedTuple):
    """Stands for the ad of a job that a factory has not built."""

    state: str
    reason: str | None
    cluster_ad: Ad


_Queued = Union[Ad, _Unbuilt]


@operation(Replay.READ)
def look(schedd: ScheddRef, jobs: Selection, old_news: OldNews, projection: Projection) -> Findings:
    """Report the jobs whose state is news to some caller. If none is, this costs one query."""
    return with_schedd(schedd, lambda found: _Look(found, jobs, projection).for_news(old_news))


@operation(Replay.READ)
def look_again(schedd: ScheddRef, jobs: Selection, projection: Projection) -> list[JobReport]:
    """Report every job. One that is missed once more is "unknown"."""

    def report_all(found: Located) -> list[JobReport]:
        second = _Look(found, jobs, projection)
        missing = second.everywhere(pairs(jobs.procs))
        if not missing:
            return second.reports
        reason = _NO_HISTORY
        if second.has_history:
            reason = _why_history_lacks_jobs(found)
        return second.reports + [JobReport(*job, "unknown", reason=reason) for job in missing]

    return with_schedd(schedd, report_all)


class _Look:
    """One look at a schedd. Its methods add to `reports`."""

    def __init__(self, found: Located, jobs: Selection, projection: Projection) -> None:
        self.reports: list[JobReport] = []
        self.has_history = True
        self._found = found
        self._jobs = jobs
        self._schedd = reports.ScheddFacts(found)
        self._wants_whole_ads = projection is None
        self._attributes = [*reports.REPORT_ATTRIBUTES, *factories.FIELDS, *(projection or ())]
        if jobs.procs.keys() - jobs.marks.keys():
            self._attributes += [*marks.MARK_ATTRIBUTES, *TRAIL_ATTRIBUTES]
        # By a cluster's number, date and log, its mark and its trail.
        self._origins: dict[object, tuple[str, Trail | None]] = {}

    def for_news(self, old_news: OldNews) -> Findings:
        sought = pairs(self._jobs.procs)
        all_is_news = all(not states for states in old_news)
        if self._wants_whole_ads and all_is_news:
            missing = self.everywhere(sought)
        else:
            missing = self._after_a_glance(sought, _old_news_by_job(old_news))
        return Findings(self.reports, by_cluster(missing))

    def _after_a_glance(self, sought: set[_Id], old_news: dict[_Id, frozenset[str]]) -> set[_Id]:
        """Read a few attributes of all jobs, and more only of those that have news."""
        queued = self._in_queue(sought, self._attributes)
        changed = {job: ad for job, ad in queued.items() if self._is_news(ad, old_news[job])}
        departed = sought - queued.keys()
        if not self._wants_whole_ads:
            self._report_queued(changed)
            return self._report_history(departed)
        missing = self.everywhere(departed | changed.keys())
        # If a job has left since, and the history lacks it, the glance is all that there is.
        self._report_queued({job: changed[job] for job in missing - departed})
        return missing & departed

    def everywhere(self, sought: set[_Id]) -> set[_Id]:
        """Report the jobs that are in the queue or the history, and return the rest."""
        missing: set[_Id] = set()
        for page in _pages(sought):
            queued = self._in_queue(page, self._projection())
            self._report_queued(queued)
            missing |= self._report_history(page - queued.keys())
        return missing

    def _projection(self) -> list[str]:
        if self._wants_whole_ads:
            return []
        return self._attributes

    # The queue

    def _in_queue(self, sought: set[_Id], projection: list[str]) -> dict[_Id, _Queued]:
        jobs = self._jobs.only(sought)
        is_factory = f"{factories.IS_FACTORY} && {constraint_for(jobs.whole_clusters())}"
        constraint = f"ProcId =?= undefined ? {is_factory} : {constraint_for(jobs)}"
        options = bindings.enum("QueryOpt", "IncludeClusterAd")
        queued: dict[_Id, _Queued] = {}
        for ad in self._found.schedd.query(constraint, projection, opts=options):
            if "ProcId" in ad:
                queued[reading.id_of(ad)] = ad
                continue
            factory = factories.state_of(ad)
            state = _UNBUILT_STATES.get(factory.paused, "idle")
            reason = None
            if state == "held":
                reason = factory.reason
            unbuilt = _Unbuilt(state, reason, ad)
            for proc in factory.unbuilt(jobs.procs[factory.cluster] or []):
                queued.setdefault((factory.cluster, proc), unbuilt)
        return queued

    def _is_news(self, ad: _Queued, old_news: frozenset[str]) -> bool:
        if isinstance(ad, _Unbuilt):
            return ad.state not in old_news
        return not old_news or reports.state_of(ad, self._schedd) not in old_news

    def _report_queued(self, queued: dict[_Id, _Queued]) -> None:
        for job, ad in queued.items():
            if isinstance(ad, _Unbuilt):
                self._add(JobReport(*job, ad.state, reason=ad.reason, starts=0), ad.cluster_ad)
                continue
            report = reports.report_of(*job, ad, self._schedd)
            if report.state == "removed" and reports.is_winding_up(ad):
                report = report._replace(is_winding_up=True)
            self._add(report, ad)

    # The history

    def _report_history(self, sought: set[_Id]) -> set[_Id]:
        """Report the jobs that the history has, and return the rest."""
        missing = sought.copy()
        for page in _pages(sought):
            for job, ad in self._records(page):
                if job in missing:  # If a job has several records, the newest counts.
                    missing.remove(job)
                    self._add(reports.report_of(*job, ad, self._schedd), ad)
        return missing

    def _records(self, sought: set[_Id]) -> Iterator[tuple[_Id, Ad]]:
        """Newest first. A parallel cluster has one record, which stands for all its jobs."""
        jobs = [self._jobs.only(sought)]
        projection = self._projection()
        try:
            # The scan stops at its limit, so it reads no older records.
            ads = reading.records_of(
                self._found, jobs, projection, len(sought), whole_if=_IS_PARALLEL
            )
        except ClassifiedError as failure:
            if failure.kind is not ErrorKind.HISTORY_OFF:
                raise
            self.has_history = False
            return
        for ad in ads:
            cluster, proc = reading.id_of(ad)
            procs = range(proc, proc + 1)
            if reports.number(ad, "JobUniverse") == _PARALLEL_UNIVERSE:
                procs = range(reports.number(ad, "TotalSubmitProcs") or proc + 1)
            for each in procs:
                yield (cluster, each), ad

    def _add(self, report: JobReport, ad: Ad) -> None:
        """For a bare id, the report also says which job that has turned out to be."""
        if report.cluster not in self._jobs.marks:
            cluster = report.cluster, reports.number(ad, "QDate"), reports.text(ad, "UserLog")
            if cluster not in self._origins:
                self._origins[cluster] = marks.of_ad(ad), trail_of(partial(attribute, ad))
            mark, trail = self._origins[cluster]
            report = report._replace(mark=mark, trail=trail)
        self.reports.append(report)


def _old_news_by_job(old_news: OldNews) -> dict[_Id, frozenset[str]]:
    """A state is old news of a job only if it is so to every caller."""
    by_job: dict[_Id, frozenset[str]] = {}
    for states, jobs in old_news.items():
        for job in pairs(jobs):
            by_job[job] = by_job.get(job, states) & states
    return by_job


def _pages(jobs: set[_Id]) -> Iterator[set[_Id]]:
    ordered = sorted(jobs)
    for start in range(0, len(ordered), _PAGE):
        yield set(ordered[start : start + _PAGE])


def _why_history_lacks_jobs(found: Located) -> str:
    with suppress(Exception):  # A schedd need not show its settings.
        limit = history.limits_of(found).max_records
        if len(history.records(found, "true", ["ClusterId"], limit)) >= limit:
            return _BEYOND_THE_LIMIT.format(limit)
    return _NO_RECORD
