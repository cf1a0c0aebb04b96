"""`JobState`, which `status`, `wait` and `watch` give."""

from __future__ import annotations

import enum
from typing import Any, cast

from .._ads.classad import ClassAd
from .._core.client import Client
from .._core.wire.naming import pickled_as, public
from .._jobs.ids import StoredOrigin, from_stored, job_id, to_stored
from .._jobs.worker.marks import Origin
from .worker.reports import JobReport

_PICKLED_FIELDS = JobReport._fields.index("memory_mb") + 1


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
        UNKNOWN: It is not in the queue, and neither the history, its key's record nor an event log
            says how it ended. It may well have succeeded.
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
    """One job at one moment, as a pool's `status`, `wait` and `watch` give it.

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

    __slots__ = ("_ad", "_client", "_report", "exit_code", "id", "reason", "signal", "state")

    def __init__(self, report: JobReport, origin: Origin | None, client: Client | None) -> None:
        self.id = job_id(report.cluster, report.proc, origin)
        self.state = JobStatus(report.state)
        self.exit_code = report.exit_code
        self.signal = report.signal
        self.reason = report.reason
        self._ad: Any = report.ad  # It stays JSON until it is read, which takes far less memory.
        self._client = client
        self._report = report

    @property
    def ok(self) -> bool:
        """Whether the job has completed with exit code 0, or with its `success_exit_code`."""
        return self.exit_code is not None and self.exit_code == self._report.success_code

    @property
    def failed(self) -> bool:
        """Whether the job is known to have ended without success, or is held or removed.

        A job that is unknown, or has not ended, is neither `ok` nor `failed`.
        """
        if self.state in (JobStatus.HELD, JobStatus.REMOVED):
            return True
        can_be_judged = self.exit_code is not None and self._report.success_code is not None
        return self.signal is not None or (can_be_judged and not self.ok)

    def as_dict(self) -> dict[str, Any]:
        """Return the state as plain values, for JSON or for a row of a table.

        Returns:
            A dict with these keys. What is not known is None.

            id, schedd: The job's id as text, such as "12.0", and its schedd's name.
            state, ok, failed, exit_code, signal, reason: As the attributes with these names.
            hold_code: HTCondor's number for why a held job is held.
            starts: How often the job has been started.
            wall_seconds, cpu_seconds: The time that it has run, and has computed, in all its runs.
            memory_mb: The most memory that it was seen to use.
        """
        report = self._report
        return {
            "id": str(self.id),
            "schedd": self.id.schedd,
            "state": self.state.value,
            "ok": self.ok,
            "failed": self.failed,
            "exit_code": self.exit_code,
            "signal": self.signal,
            "reason": self.reason,
            "hold_code": report.hold_code,
            "starts": report.starts,
            "wall_seconds": report.wall_seconds,
            "cpu_seconds": report.cpu_seconds,
            "memory_mb": report.memory_mb,
        }

    @property
    def ad(self) -> ClassAd | None:
        """The job's attributes: all of them, or at least those of the call's `projection`.

        It is None unless the job was found in the queue or the history, and was built.
        """
        ad = self._ad  # It is read once, as another thread may be decoding it too.
        if isinstance(ad, bytes) and self._client:
            ad = self._client.readers["ad"](ad)
            self._ad = ad
        return ad  # type: ignore[no-any-return]

    def _fields(self) -> tuple[object, ...]:
        """What two states must share to be equal."""
        return (*self.id, self.state.value, self.exit_code, self.signal, self.reason)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, JobState):
            return False
        return self.id == other.id and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash(self._fields())

    def __reduce__(self) -> tuple[Any, ...]:
        report = self._report._replace(ad=cast("Any", self.ad))
        return restore, report[:_PICKLED_FIELDS], to_stored(self.id._origin)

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
