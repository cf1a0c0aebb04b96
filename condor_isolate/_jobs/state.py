"""`WorkerPool.status`, and the `JobState` that both it and `wait` give."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from .._ads.classad import ClassAd
from .._core.client import Client
from .._core.future import Future
from .._core.plans import Plan
from .._core.wire.naming import pickled_as, public
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.calling import ScheddRef
from .._daemons.worker.selections import NO_MARK, Selection
from . import selecting
from .ids import StoredOrigin, from_stored, job_id, to_stored
from .selecting import Chosen, Part
from .worker import following
from .worker.following import JobReport
from .worker.marks import Origin


@public
class JobStatus(str, enum.Enum):
    """The values of `JobState.state`. Each equals its text, and prints as that.

    Attributes:
        IDLE: The job waits to run. So does one that waits for its spooled input, or that the schedd
            has yet to build.
        RUNNING: It runs, or its output is being transferred.
        SUSPENDED: It has started, and is paused on its machine.
        HELD: It will not run until it is released.
        COMPLETED: It has ended, with an exit code or by a signal. It stays completed if it is then
            removed, as a spooled job is.
        REMOVED: It was removed before it completed.
        UNKNOWN: It is neither in the queue nor in the history. It never existed, was removed before
            it was built, is older than the history, or the history is off.
    """

    IDLE = "idle"
    RUNNING = "running"
    SUSPENDED = "suspended"
    HELD = "held"
    COMPLETED = "completed"
    REMOVED = "removed"
    UNKNOWN = "unknown"

    def __str__(self) -> str:
        return self.value


@public
class JobState:
    """One job at one moment, as `WorkerPool.status` and `WorkerPool.wait` give it.

    What does not apply to the job's state is None. A `JobState` can be compared, hashed and
    pickled. Only a pool makes one: the constructor is private.

    Attributes:
        id: The job's `JobId`.
        state: A `JobStatus`, which equals its text, such as "completed".
        exit_code: The exit code of a completed job, unless a signal ended it.
        signal: The number of the signal that ended a completed job.
        reason: Why the job is held, was removed, or is unknown.

    Example:
        Report the jobs that failed::

            for future in pool.wait(result):
                job = future.result()
                if job.failed:
                    print(job.id, job.state, job.exit_code, job.signal, job.reason)
    """

    __slots__ = ("_ad", "_client", "_success_code", "exit_code", "id", "reason", "signal", "state")

    def __init__(self, report: JobReport, origin: Origin | None, client: Client | None) -> None:
        self.id = job_id(report.cluster, report.proc, origin)
        self.state = JobStatus(report.state)
        self.exit_code = report.exit_code
        self.signal = report.signal
        self.reason = report.reason
        self._ad: Any = report.ad  # It stays JSON until it is read, which takes far less memory.
        self._client = client
        self._success_code = report.success_code

    @property
    def ok(self) -> bool:
        """Whether the job has completed with exit code 0, or with its `success_exit_code`."""
        return self.exit_code == self._success_code

    @property
    def failed(self) -> bool:
        """Whether the job is known to have ended without success, or is held or removed.

        A job that is unknown, or has not ended, is neither `ok` nor `failed`.
        """
        if self.state in (JobStatus.HELD, JobStatus.REMOVED):
            return True
        has_result = self.exit_code is not None or self.signal is not None
        return has_result and not self.ok

    @property
    def ad(self) -> ClassAd | None:
        """All the job's attributes. A job that is unknown, or not yet built, has none."""
        ad = self._ad  # It is read once, as another thread may be decoding it too.
        if isinstance(ad, bytes) and self._client:
            ad = self._client.readers["ad"](ad)
            self._ad = ad
        return ad  # type: ignore[no-any-return]

    def _fields(self) -> tuple[object, ...]:
        """The first fields of a `JobReport`. Pickles hold them, so their order must not change."""
        return (*self.id, self.state.value, self.exit_code, self.signal, self.reason)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, JobState):
            return False
        return self.id == other.id and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash(self._fields())

    def __reduce__(self) -> tuple[Any, ...]:
        fields = (*self._fields(), self.ad, NO_MARK, self._success_code)
        return restore, fields, to_stored(self.id._origin)

    def __setstate__(self, stored: StoredOrigin) -> None:
        self.id._origin = from_stored(stored)

    def __repr__(self) -> str:
        details = {"exit_code": self.exit_code, "signal": self.signal, "reason": self.reason}
        shown = "".join(f", {k}={value!r}" for k, value in details.items() if value is not None)
        return f"JobState({self.id}, {self.state}{shown})"


@pickled_as("_restore_job_state")
def restore(*fields: Any) -> JobState:
    """Unpickle a `JobState`."""
    return JobState(JobReport(*fields), None, None)


class Asked(NamedTuple):
    """A job as it was asked for. The mark tells apart two jobs with the same numbers."""

    cluster: int
    proc: int | None
    mark: str


def asked(job: Chosen) -> Asked:
    return Asked(job.cluster, job.proc, job.mark)


def states_of(
    reports: list[JobReport], jobs: Selection, schedd: ScheddRef, client: Client
) -> dict[Asked, JobState]:
    """The states in a worker's answer about `jobs`. Their ids remember which jobs they are."""
    origins: dict[str, Origin] = {}  # The jobs of a cluster share one, to save memory.
    states = {}
    for report in reports:
        asked_mark = jobs.marks.get(report.cluster, NO_MARK)
        mark = asked_mark or report.mark  # For a bare id, the worker has read the mark.
        if mark not in origins:
            origins[mark] = Origin(schedd, mark)
        state = JobState(report, origins[mark], client)
        states[Asked(report.cluster, report.proc, asked_mark)] = state
    return states


def start_status(caller: ScheddCaller, jobs: list[Chosen]) -> Future[list[JobState]]:
    parts = selecting.by_schedd(caller, jobs)
    return parts[0].caller.future(_status(parts))


def _status(parts: list[Part]) -> Plan[list[JobState]]:
    by_position: dict[int, JobState] = {}
    for caller, jobs, positions in parts:
        states: dict[Asked, JobState] = {}
        for selection in selecting.selections(jobs):
            schedd = yield from caller.named_schedd()
            reports = yield from caller.plan(following.job_states(schedd, selection))
            states.update(states_of(reports, selection, schedd, caller.client))
        for job, position in zip(jobs, positions):
            by_position[position] = states[asked(job)]
    return [by_position[position] for position in range(len(by_position))]
