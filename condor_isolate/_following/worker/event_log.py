"""Find the ends of jobs in an event log. An end counts only if it is surely that of the job meant.

A job's *life* is its events from its submit event on. Only that first event says whose job it is:
see `authorship.py`. So a life is *in doubt* if another job with its numbers is submitted before it
has ended, or if the log is damaged in between, as the damage may hide such a submit.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple, Optional

from ..._core.wire.protocol import Ad, Replay, operation
from ..._core.wire.values import record
from ..._core.worker.runtime import attribute
from ..._daemons.worker.calling import ScheddRef, with_schedd
from ..._daemons.worker.selections import Ids, pairs
from ..._events.worker.cutting import cut
from ..._events.worker.parsing import timed_ads
from ..._jobs.worker.trails import Trail
from .authorship import Author, Submission, author_of
from .reports import JobReport, number, text

_Id = tuple[int, int]
#: An event's time and attributes. None stands for damage.
_Event = Optional[tuple[int, Ad]]

# The types of event that matter here, by HTCondor's numbers
_SUBMIT = 0
_EXECUTE = 1
_TERMINATED = 5
_IMAGE_SIZE = 6
_ABORTED = 9
_NODE_EXECUTE = 14  # of a parallel cluster
_CLUSTER_SUBMIT = 35  # of a cluster that is built late
_CLUSTER_REMOVE = 36
_INTERRUPTIONS = (4, 7, 12, 24)  # an eviction, a shadow's failure, a hold, a lost connection
_TYPES = {
    *(_SUBMIT, _EXECUTE, _TERMINATED, _IMAGE_SIZE, _ABORTED, _NODE_EXECUTE),
    *(_CLUSTER_SUBMIT, _CLUSTER_REMOVE, *_INTERRUPTIONS),
}

_BATCH_BYTES = 2**20
_CLASSIC_HEADER = re.compile(rb"(\d{3}) \((\d+)\.")
_DURATION = re.compile(r"(\d+) (\d\d):(\d\d):(\d\d)")  # as in "Usr 0 00:01:05, Sys 0 00:00:02"


@record
class LoggedEnds(NamedTuple):
    reports: list[JobReport]
    problem: str  #: why the other jobs have none, to follow the words "the event log"


@operation(Replay.READ)
def ends_in_log(schedd: ScheddRef, path: str, jobs: Ids, trails: dict[int, Trail]) -> LoggedEnds:
    """The ends of jobs that have left the queue. `trails` are by cluster; bare ids have none."""
    author = with_schedd(schedd, author_of)
    log = _Log(path, pairs(jobs))
    try:
        for event in _events(path, jobs):
            log.add(event)
    except OSError as error:
        return LoggedEnds([], f"cannot be read: {error.strerror or error}")
    reports = []
    for job in log.sought:
        trail = trails.get(job[0])
        life = log.life_of(job, author, trail)
        if life is not None and life.end is not None:
            reports.append(life.report(job, trail))
    if log.is_damaged:
        return LoggedEnds(
            reports, "has text that is no event, and no end that is surely this job's"
        )
    return LoggedEnds(reports, "has no end that is surely this job's")


def _events(path: str, jobs: Ids) -> Iterator[_Event]:
    """The log's events, but for some that cannot matter to these jobs."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError("it is no regular file")
    with open(path, "rb") as file:
        data = b""
        while more := file.read(_BATCH_BYTES):
            data += more
            texts: list[bytes] = []
            end = 0
            for start, end, is_whole in cut(data, ends_file=not file.peek(1)):
                if not is_whole:
                    yield from _parsed(texts)
                    yield None
                    texts = []
                elif _may_matter(data[start:end], jobs):
                    texts.append(data[start:end])
            yield from _parsed(texts)
            data = data[end:]


def _may_matter(event: bytes, jobs: Ids) -> bool:
    """Parsing is slow, and the classic format shows an event's type and cluster without it."""
    header = _CLASSIC_HEADER.match(event)
    return header is None or (int(header[1]) in _TYPES and int(header[2]) in jobs)


def _parsed(texts: list[bytes]) -> Iterator[_Event]:
    while texts:
        events = timed_ads(texts)
        yield from events
        if len(events) < len(texts):
            yield None
        texts = texts[len(events) + 1 :]


class _End(NamedTuple):
    state: str
    exit_code: int | None = None
    signal: int | None = None
    reason: str | None = None


class _Life:
    """What the log says of one job."""

    def __init__(self, submission: Submission) -> None:
        self.submission = submission
        self.end: _End | None = None
        self.is_in_doubt = False
        self.is_parallel = False
        self._starts = 0
        self._running_since: int | None = None
        self._wall_seconds = 0.0
        self._cpu_seconds: float | None = 0.0
        self._memory_mb: int | None = None

    def add(self, kind: int, time: int, event: Ad) -> None:
        if kind == _NODE_EXECUTE:
            self.is_parallel = True
        elif kind == _EXECUTE:
            self._starts += 1
            self._running_since = time
            self.end = None  # A job that has terminated can be run again.
        elif kind == _IMAGE_SIZE:
            self._note_memory(event)
        else:
            self._stop(kind, time, event)

    def _stop(self, kind: int, time: int, event: Ad) -> None:
        if self._running_since is not None:
            self._wall_seconds += max(time - self._running_since, 0)
            self._running_since = None
            self._note_usage(text(event, "RunRemoteUsage"))
            self._note_memory(event)
        if kind == _TERMINATED:
            self.end = _result_in(event)
        elif kind == _ABORTED and self.end is None:  # A job that has completed stays so.
            self.end = _End("removed", reason=text(event, "Reason"))

    def _note_usage(self, usage: str | None) -> None:
        """The event of a hold does not say what the run has used."""
        if usage is None or self._cpu_seconds is None:
            self._cpu_seconds = None
        else:
            self._cpu_seconds += _seconds_in(usage)

    def _note_memory(self, event: Ad) -> None:
        memory_mb = number(event, "MemoryUsage")
        if memory_mb is not None:
            self._memory_mb = max(memory_mb, self._memory_mb or 0)

    def report(self, job: _Id, trail: Trail | None) -> JobReport:
        assert self.end
        success_code: int | None = 0
        if trail is not None:
            success_code = trail.success_code
        return JobReport(
            *job,
            **self.end._asdict(),
            success_code=success_code,
            starts=self._starts,
            wall_seconds=self._wall_seconds,
            cpu_seconds=self._cpu_seconds,
            memory_mb=self._memory_mb,
        )


def _result_in(event: Ad) -> _End:
    if attribute(event, "TerminatedNormally") is True:
        return _End("completed", exit_code=number(event, "ReturnValue"))
    return _End("completed", signal=number(event, "TerminatedBySignal"))


def _seconds_in(usage: str) -> int:
    total = 0
    for duration in _DURATION.findall(usage):
        days, hours, minutes, seconds = map(int, duration)
        total += ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return total


class _Factory(NamedTuple):
    """A cluster that is built late. Its jobs are submitted in order, and at any later time."""

    submission: Submission
    next_proc: int = 0


class _Log:
    """The lives of all jobs that have the numbers sought."""

    def __init__(self, path: str, sought: set[_Id]) -> None:
        self._path = path
        self.sought = sought
        self.is_damaged = False
        self._lives: dict[_Id, list[_Life]] = {}
        self._open: dict[_Id, _Life] = {}  # the life to which a job's next event belongs
        self._factories: dict[int, _Factory] = {}
        self._closed_factories: dict[int, list[_Factory]] = {}

    def add(self, event: _Event) -> None:
        if event is None:
            return self._note_damage()
        time, ad = event
        kind = ad["EventTypeNumber"]
        cluster = ad["Cluster"]
        if kind == _CLUSTER_SUBMIT:
            self._factories[cluster] = _Factory(_submission(time, ad))
        elif kind == _CLUSTER_REMOVE:
            self._close_factory(cluster, ad)
        elif kind == _SUBMIT:
            self._begin_life((cluster, ad["Proc"]), _submission(time, ad))
        elif kind in _TYPES and (life := self._open.get((cluster, ad.get("Proc", -1)))):
            life.add(kind, time, ad)

    def _note_damage(self) -> None:
        self.is_damaged = True
        for life in self._open.values():
            life.is_in_doubt |= life.end is None
        self._open.clear()
        self._factories.clear()

    def _close_factory(self, cluster: int, event: Ad) -> None:
        factory = self._factories.pop(cluster, None)
        if factory is not None and factory.next_proc == number(event, "NextProcId"):
            self._closed_factories.setdefault(cluster, []).append(factory)

    def _begin_life(self, job: _Id, submission: Submission) -> None:
        life = _Life(self._submission_of_cluster(job, submission))
        earlier = self._open.get(job)
        if earlier is not None and (earlier.end is None or earlier.is_in_doubt):
            earlier.is_in_doubt = True
            life.is_in_doubt = True
        self._open[job] = life
        self._lives.setdefault(job, []).append(life)

    def _submission_of_cluster(self, job: _Id, own: Submission) -> Submission:
        """That of the job's factory, if this is the job that the factory was to build next."""
        cluster, proc = job
        factory = self._factories.pop(cluster, None)
        if factory is None or factory.next_proc != proc:
            return own
        if proc == 0 and own.address != factory.submission.address:
            return own
        self._factories[cluster] = factory._replace(next_proc=proc + 1)
        return factory.submission

    def life_of(self, job: _Id, author: Author, trail: Trail | None) -> _Life | None:
        """The job's life, if exactly one can be its, and that one is not in doubt."""
        lives = self._lives.get(job, [])
        if not lives and trail is not None:  # A bare id could be of a job that never existed.
            lives = self._lives_without_events(job)
        lives = [life for life in lives if author.wrote(life.submission, trail, self._path)]
        if len(lives) != 1 or lives[0].is_in_doubt:
            return None
        return lives[0]

    def _lives_without_events(self, job: _Id) -> list[_Life]:
        """The first job of a parallel cluster has the events of all. An unbuilt job has none."""
        cluster, proc = job
        lives = [life for life in self._lives.get((cluster, 0), []) if life.is_parallel]
        for factory in self._closed_factories.get(cluster, []):
            if proc >= factory.next_proc:
                unbuilt = _Life(factory.submission)
                unbuilt.end = _End("removed", reason="its cluster was removed before it was built")
                lives.append(unbuilt)
        return lives


def _submission(time: int, event: Ad) -> Submission:
    return Submission(time, text(event, "SubmitHost") or "")
