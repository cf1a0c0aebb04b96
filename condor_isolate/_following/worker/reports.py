"""`JobReport`, the state of one job, and how it is read from the job's ad."""

from __future__ import annotations

import time
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from ..._core.wire.protocol import Ad
from ..._core.wire.values import record
from ..._core.worker import codec
from ..._core.worker.runtime import attribute
from ..._daemons.worker.calling import Located, own_ad
from ..._jobs.worker.trails import Trail

#: The attributes that this file reads, beside ServerTime, which comes unasked.
REPORT_ATTRIBUTES = (
    *("ClusterId", "ProcId", "JobStatus", "LastJobStatus", "HoldReasonCode", "QDate"),
    *("JobUniverse", "JobFinishedHookDone"),
    *("HoldReason", "RemoveReason", "ExitBySignal", "ExitSignal", "ExitCode", "JobSuccessExitCode"),
    *("IsNoopJob", "NoopJobExitCode", "NoopJobExitSignal"),
    *("NumJobStarts", "JobCurrentStartDate", "RemoteWallClockTime"),
    *("RemoteUserCpu", "RemoteSysCpu", "CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu"),
    *("MemoryUsage", "ResidentSetSize"),
)

# By JobStatus, in which 6 is the transfer of the output. Any other value comes before a job runs.
_STATES: dict[int | None, str] = {
    2: "running",
    3: "removed",
    4: "completed",
    5: "held",
    6: "running",
    7: "suspended",
}
_HELD_FOR_SPOOLING = 16  # a value of HoldReasonCode
_SCHEDULER_UNIVERSE = 7  # as for DAGMan
_STRANDED = (
    "the schedd restarted before it had confirmed the job's input files; spool() sends them again"
)


@record
class JobReport(NamedTuple):
    """The state of one job, which `JobState` shows to the user.

    Pickles hold the fields up to `memory_mb` by their positions, so those must not change.
    """

    cluster: int
    proc: int
    state: str  #: a value of `JobStatus`
    exit_code: int | None = None
    signal: int | None = None
    reason: str | None = None
    ad: bytes | None = None  #: as JSON, since few callers read it
    mark: str = ""  #: of its cluster, if the job was asked for without one
    success_code: int | None = 0  #: the exit code that the job declares a success, if it is known
    hold_code: int | None = None
    starts: int | None = None
    wall_seconds: float | None = None
    cpu_seconds: float | None = None
    memory_mb: float | None = None
    trail: Trail | None = None  #: It comes with `mark`.
    is_winding_up: bool = False  #: whether it was removed, but still runs


class ScheddFacts:
    """The schedd during one call, with what is asked of it only if a job needs that."""

    def __init__(self, found: Located) -> None:
        self.found = found

    @cached_property
    def started_at(self) -> int:
        return int(own_ad(self.found.address).get("DaemonStartTime", 0))


def state_of(ad: Ad, schedd: ScheddFacts) -> str:
    state = _STATES.get(number(ad, "JobStatus"), "idle")
    if state == "removed" and _STATES.get(number(ad, "LastJobStatus")) == "completed":
        return "completed"  # It stayed in the queue, as a spooled job does, and was cleared away.
    # A job that only waits for its input files needs no release, unless a restart has stranded it.
    if state == "held" and number(ad, "HoldReasonCode") == _HELD_FOR_SPOOLING:
        if (number(ad, "QDate") or 0) >= schedd.started_at:
            return "idle"
    return state


def is_winding_up(ad: Ad) -> bool:
    """Whether a queued job that was removed still runs. DAGMan does until its final node has."""
    is_local = number(ad, "JobUniverse") == _SCHEDULER_UNIVERSE
    return is_local and attribute(ad, "JobFinishedHookDone") is None


def report_of(cluster: int, proc: int, ad: Ad, schedd: ScheddFacts) -> JobReport:
    state = state_of(ad, schedd)
    report = _with_usage(cluster, proc, state, ad)
    if state == "completed":
        report = report._replace(success_code=number(ad, "JobSuccessExitCode") or 0)
        return _with_result(report, ad)
    if state == "held":
        code = number(ad, "HoldReasonCode")
        if code == _HELD_FOR_SPOOLING:
            return report._replace(reason=_STRANDED, hold_code=code)
        return report._replace(reason=text(ad, "HoldReason"), hold_code=code)
    if state == "removed":
        return report._replace(reason=text(ad, "RemoveReason"))
    return report


def _with_usage(cluster: int, proc: int, state: str, ad: Ad) -> JobReport:
    encoded = codec.ad_json(ad).encode()
    started_at = number(ad, "JobCurrentStartDate")
    if started_at is None:
        return JobReport(
            cluster, proc, state, ad=encoded, starts=0, wall_seconds=0.0, cpu_seconds=0.0
        )
    starts = number(ad, "NumJobStarts") or 0
    wall_seconds = _amount(ad, "RemoteWallClockTime")
    if state in ("running", "suspended"):  # Neither attribute is up to date during a run.
        starts = max(starts, 1)
        wall_seconds += max((number(ad, "ServerTime") or time.time()) - started_at, 0)
    last_run = _amount(ad, "RemoteUserCpu") + _amount(ad, "RemoteSysCpu")
    all_runs = _amount(ad, "CumulativeRemoteUserCpu") + _amount(ad, "CumulativeRemoteSysCpu")
    return JobReport(
        cluster,
        proc,
        state,
        ad=encoded,
        starts=starts,
        wall_seconds=wall_seconds,
        cpu_seconds=max(last_run, all_runs),
        memory_mb=_memory_mb(ad),
    )


def _memory_mb(ad: Ad) -> int | None:
    with suppress(Exception):  # It is an expression, and a job that has hardly run lacks it.
        value = ad.eval("MemoryUsage")
        if type(value) is int:
            return value
    return None


def _with_result(report: JobReport, ad: Ad) -> JobReport:
    """Add the exit code or the signal of a completed job."""
    if attribute(ad, "ExitBySignal") is True:
        return report._replace(signal=number(ad, "ExitSignal"))
    if attribute(ad, "ExitCode") is not None or not _is_noop(ad):
        return report._replace(exit_code=number(ad, "ExitCode"))
    # The schedd skipped the job. This is the result that it writes to the job's event log.
    exit_code = number(ad, "NoopJobExitCode")
    signal = number(ad, "NoopJobExitSignal")
    if exit_code is not None:
        return report._replace(exit_code=exit_code)
    if signal:
        return report._replace(signal=signal)
    return report._replace(exit_code=0)


def _is_noop(ad: Ad) -> bool:
    """The expression may need attributes that were not fetched, so it need not come out true."""
    return attribute(ad, "IsNoopJob") is not None and ad.eval("IsNoopJob") is not False


def number(ad: Ad, name: str) -> int | None:
    value = attribute(ad, name)
    if type(value) is int:
        return value
    return None


def text(ad: Ad, name: str) -> str | None:
    value = attribute(ad, name)
    if isinstance(value, str):
        return value
    return None


def _amount(ad: Ad, name: str) -> float:
    value = attribute(ad, name)
    if type(value) is int or type(value) is float:
        return float(value)
    return 0.0
