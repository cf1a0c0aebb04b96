"""Find the state of jobs, in each place that may know it. `status` does that once.

1. The schedd's queue, and then its history. Only these have a job's ad.
2. The record of the job's key, if that key is the caller's own. An end that any other place shows
   is written there.
3. An event log: the cluster's own, and one that the caller names.
4. The schedd once more, as one look can miss a job. What is still missing is "unknown".
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, Optional, TypeVar

from .._core.future import Future
from .._core.plans import Failed, Note, Plan, ReportKind
from .._core.wire.protocol import ErrorKind, Invocation
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.calling import ScheddRef
from .._daemons.worker.selections import NO_MARK, Selection, by_cluster, pairs
from .._jobs import selecting
from .._jobs.selecting import Chosen, Part
from .._jobs.worker.marks import Origin, has_own_key
from .._jobs.worker.trails import Trail
from .._keys import ends
from .._keys.store import KeyStore
from .._keys.stores import Stores, ask
from ..errors import KeyStoreError, WorkerCrashed
from .state import JobState
from .worker import event_log, looking
from .worker.event_log import LoggedEnds
from .worker.looking import OldNews, Projection
from .worker.reports import JobReport

T = TypeVar("T")

#: A job as it was asked for: its cluster, proc and mark. The mark tells apart two with one number.
Asked = tuple[int, Optional[int], str]

_Id = tuple[int, int]

_ENDS = ("completed", "removed")
_LOG_HANG_TIMEOUT = 15.0  # seconds. Each replay doubles it, which makes room for a very long log.
# The fields of a report that the record of keys holds. They are a stored format.
_RECORDED = (
    *("state", "exit_code", "signal", "reason", "success_code"),
    *("starts", "wall_seconds", "cpu_seconds", "memory_mb"),
)


class LookOptions(NamedTuple):
    """What a caller has said of how to look."""

    projection: Projection
    log: str | None


class Interest(NamedTuple):
    """Jobs of one schedd that a caller wants to hear of, unless their state is `old_news`."""

    jobs: list[Chosen]
    old_news: frozenset[str]
    options: LookOptions


def asked(job: Chosen) -> Asked:
    return job.cluster, job.proc, job.mark


def start_status(
    caller: ScheddCaller, jobs: list[Chosen], options: LookOptions
) -> Future[list[JobState]]:
    parts = selecting.by_schedd(caller, jobs)
    return parts[0].caller.future(_status(parts, options))


def _status(parts: list[Part], options: LookOptions) -> Plan[list[JobState]]:
    by_position: dict[int, JobState] = {}
    for caller, jobs, positions in parts:
        if jobs:
            schedd = yield from caller.named_schedd()
            states = yield from news_of(caller, schedd, [Interest(jobs, frozenset(), options)])
            by_position.update(zip(positions, [states[asked(job)] for job in jobs]))
    return [by_position[position] for position in range(len(by_position))]


def news_of(
    caller: ScheddCaller, schedd: ScheddRef, interests: list[Interest]
) -> Plan[dict[Asked, JobState]]:
    """The state of each job that has news for any of the `interests`."""
    jobs = [job for interest in interests for job in interest.jobs]
    states: dict[Asked, JobState] = {}
    for selection in selecting.selections(jobs):
        inquiry = _Inquiry(caller, schedd, selection, interests)
        states.update((yield from inquiry.plan()))
    return states


class _Inquiry:
    """One pass through the sources, for jobs of which no two have the same numbers."""

    def __init__(
        self, caller: ScheddCaller, schedd: ScheddRef, jobs: Selection, interests: list[Interest]
    ) -> None:
        self._caller = caller
        self._schedd = schedd
        self._jobs = jobs
        self._interests = interests
        self._reports: list[JobReport] = []
        self._missing: set[_Id] = set()
        self._problems: dict[_Id, list[str]] = {}  # why the sources have no end for a missing job

    def plan(self) -> Plan[dict[Asked, JobState]]:
        projection = _joint_projection(self._interests)
        look = looking.look(self._schedd, self._jobs, _old_news(self._interests), projection)
        self._reports, missing = yield from self._caller.plan(look)
        self._missing = pairs(missing)
        if not (self._reports or self._missing):
            return {}
        trails = self._trails()
        recorded = yield from self._read_record()
        for path, jobs in self._logs(trails).items():
            yield from self._read_log(path, jobs & self._missing, trails)
        if self._missing:
            yield from self._look_again(projection)
        yield from self._write_record()
        return self._states([*self._reports, *recorded], trails)

    def _trails(self) -> dict[_Id, Trail]:
        """For each job whose id has one."""
        trails: dict[_Id, Trail] = {}
        for interest in self._interests:
            for cluster, proc, origin in interest.jobs:
                if origin and origin.trail and origin.mark == self._jobs.marks.get(cluster):
                    trails.setdefault((cluster, proc or 0), origin.trail)
        return trails

    def _note_problem(self, jobs: Iterable[_Id], problem: str) -> None:
        for job in jobs:
            self._problems.setdefault(job, []).append(problem)

    # The record of keys

    def _read_record(self) -> Plan[list[JobReport]]:
        marks = {cluster: self._jobs.marks.get(cluster, NO_MARK) for cluster, _ in self._missing}
        marks = {cluster: mark for cluster, mark in marks.items() if has_own_key(mark)}
        if not marks:
            return []
        try:
            known = yield from self._with_store(
                partial(ends.read, schedd=self._schedd, marks=marks)
            )
        except KeyStoreError as error:
            self._note_problem((job for job in self._missing if job[0] in marks), str(error))
            return []
        found = self._missing & known.keys()
        self._missing -= found
        return [JobReport(*job, **known[job]) for job in found]

    def _write_record(self) -> Plan[None]:
        """This comes before anybody is told, so that a program that then exits loses nothing."""
        marks: dict[int, str] = {}
        seen: ends.Ends = {}
        for report in self._reports:
            mark = report.mark or self._jobs.marks.get(report.cluster, NO_MARK)
            if report.state not in _ENDS or not has_own_key(mark):
                continue
            # Bare ids of one number can turn out to be of two clusters, of which the first is kept.
            if marks.setdefault(report.cluster, mark) == mark:
                facts = {name: getattr(report, name) for name in _RECORDED}
                seen[report.cluster, report.proc] = facts
        if not seen:
            return
        try:
            yield from self._with_store(
                partial(ends.write, schedd=self._schedd, marks=marks, ends=seen)
            )
        except KeyStoreError as error:
            stores = Stores.of(self._caller.client)
            if stores.named:
                yield Note(ReportKind.WARNING, f"the ends of jobs were not recorded: {error}")
            else:
                yield from stores.warn_of(error)

    def _with_store(self, work: Callable[[KeyStore], T]) -> Plan[T]:
        store = yield from Stores.of(self._caller.client).main(self._caller)
        return (yield from ask(partial(work, store)))

    # Event logs

    def _logs(self, trails: dict[_Id, Trail]) -> dict[str, set[_Id]]:
        """The missing jobs to look for in each log. A cluster's own log comes first."""
        logs: dict[str, set[_Id]] = {}
        for job in self._missing:
            trail = trails.get(job)
            if trail and trail.log:
                logs.setdefault(trail.log, set()).add(job)
        for jobs, _, options in self._interests:
            if options.log and self._missing:
                numbers = {(job.cluster, job.proc) for job in jobs}
                logs.setdefault(options.log, set()).update(self._missing & numbers)
        return logs

    def _read_log(self, path: str, jobs: set[_Id], trails: dict[_Id, Trail]) -> Plan[None]:
        # Such an id means one job, but has nothing by which to know that job in a log.
        undated = {job for job in jobs if job[0] in self._jobs.marks and job not in trails}
        self._note_problem(
            undated, "its id lacks the time of its submit, by which a log is searched"
        )
        ids = by_cluster(jobs - undated)
        if not ids:
            return
        theirs = {job[0]: trails[job] for job in jobs if job in trails}
        read = event_log.ends_in_log(self._schedd, path, ids, theirs)
        reports, problem = yield from self._whatever_the_log(read)
        self._reports += reports
        self._missing.difference_update((each.cluster, each.proc) for each in reports)
        self._note_problem((jobs - undated) & self._missing, f"the event log {path} {problem}")

    def _whatever_the_log(self, read: Invocation[LoggedEnds]) -> Plan[LoggedEnds]:
        """A log that hangs or crashes the worker must not cost other jobs their states."""
        try:
            return (yield from self._caller.plan(read, slow=True, limit=_LOG_HANG_TIMEOUT))
        except WorkerCrashed as crashed:
            return LoggedEnds([], f"cannot be read, as that ended each worker ({crashed.cause})")
        except Failed as failed:
            if failed.kind is not ErrorKind.FINAL:  # The schedd is to blame.
                raise
            return LoggedEnds([], f"cannot be read: {failed.error}")

    # The outcome

    def _look_again(self, projection: Projection) -> Plan[None]:
        look = looking.look_again(self._schedd, self._jobs.only(self._missing), projection)
        for report in (yield from self._caller.plan(look)):
            problems = self._problems.get((report.cluster, report.proc))
            if report.state == "unknown" and problems:
                report = report._replace(reason="; ".join([str(report.reason), *problems]))
            self._reports.append(report)

    def _states(self, reports: list[JobReport], trails: dict[_Id, Trail]) -> dict[Asked, JobState]:
        """Their ids remember which jobs they are. For a bare id, the worker has found that out."""
        origins: dict[tuple[str, Trail | None], Origin] = {}  # Sharing them saves memory.
        states: dict[Asked, JobState] = {}
        for report in reports:
            asked_mark = self._jobs.marks.get(report.cluster, NO_MARK)
            known = asked_mark or report.mark, trails.get(report[:2], report.trail)
            if known not in origins:
                origins[known] = Origin(self._schedd, *known)
            state = JobState(report, origins[known], self._caller.client)
            states[report.cluster, report.proc, asked_mark] = state
        return states


def _joint_projection(interests: list[Interest]) -> Projection:
    names: set[str] = set()
    for interest in interests:
        if interest.options.projection is None:
            return None
        names.update(interest.options.projection)
    return sorted(names)


def _old_news(interests: list[Interest]) -> OldNews:
    jobs: dict[frozenset[str], list[tuple[int, int | None]]] = {}
    for interest in interests:
        numbers = jobs.setdefault(interest.old_news, [])
        numbers += [(job.cluster, job.proc) for job in interest.jobs]
    return {states: by_cluster(numbers) for states, numbers in jobs.items()}
