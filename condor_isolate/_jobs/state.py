"""`JobState`, and `WorkerPool.status`."""

from __future__ import annotations

import enum
from typing import Any

from .._ads.classad import ClassAd
from .._client.caller import Caller
from .._client.client import Client
from .._submit.results import JobId
from .._supervisor.request import Plan
from .._wire import operations as ops
from .._wire.ids import by_cluster
from .._wire.messages import JobReport


class JobStatus(str, enum.Enum):
    """The values of `JobState.state`. Each equals its text, and prints as that."""

    IDLE = "idle"
    RUNNING = "running"
    SUSPENDED = "suspended"
    HELD = "held"
    COMPLETED = "completed"
    REMOVED = "removed"
    UNKNOWN = "unknown"

    def __str__(self) -> str:
        return self.value


class JobState:
    """One job at one moment. What does not apply to its state is None."""

    __slots__ = ("_ad", "_client", "exit_code", "id", "reason", "signal", "state")

    def __init__(self, report: JobReport, client: Client | None) -> None:
        self.id = JobId(report.cluster, report.proc)
        self.state = JobStatus(report.state)
        self.exit_code = report.exit_code
        self.signal = report.signal
        self.reason = report.reason  #: why it is held, was removed, or is unknown
        self._ad: Any = report.ad  # It stays JSON until it is read, which takes far less memory.
        self._client = client

    @property
    def ok(self) -> bool:
        """Whether the job has completed with exit code 0."""
        return self.exit_code == 0

    @property
    def ad(self) -> ClassAd | None:
        """All the job's attributes. A job that is unknown, or not yet built, has none."""
        ad = self._ad
        if isinstance(ad, bytes) and self._client:
            ad = self._ad = self._client.readers["ad"](ad)
        return ad  # type: ignore[no-any-return]

    def _fields(self) -> tuple[Any, ...]:
        return (*self.id, self.state.value, self.exit_code, self.signal, self.reason)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JobState) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash(self._fields())

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (*self._fields(), self.ad)

    def __repr__(self) -> str:
        details = {"exit_code": self.exit_code, "signal": self.signal, "reason": self.reason}
        shown = "".join(f", {k}={value!r}" for k, value in details.items() if value is not None)
        return f"JobState({self.id}, {self.state}{shown})"


def restore(*fields: Any) -> JobState:
    """Pickles name this function, so it must stay where it is."""
    return JobState(JobReport(*fields), None)


def states_by_id(reports: list[JobReport], client: Client) -> dict[JobId, JobState]:
    states = (JobState(report, client) for report in reports)
    return {state.id: state for state in states}


def status(caller: Caller, jobs: list[JobId]) -> Plan[list[JobState]]:
    """The plan for `WorkerPool.status`."""
    if not jobs:
        return []
    reports = yield from caller.plan(ops.job_states(caller.schedd, by_cluster(jobs)))
    states = states_by_id(reports, caller.client)
    return [states[job] for job in jobs]
