"""Find out what state jobs are in, for `status` and `wait`.

A job has an ad in the queue, has yet to be built by its cluster's factory, or has left the queue
for the history. A job that is none of these is "unknown".
"""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from ..._core.wire.protocol import ErrorKind, Replay, operation
from ..._core.wire.values import record
from ..._core.worker import codec
from ..._core.worker.runtime import ClassifiedError, attribute, bindings
from ..._daemons.worker import history
from ..._daemons.worker.calling import Located, ScheddRef, own_ad, with_schedd
from ..._daemons.worker.selections import (
    Ids,
    Selection,
    constraint_for,
    constraint_for_clusters,
    pairs,
)
from . import factories, marks, reading

_Id = tuple[int, int]

# By JobStatus, in which 6 is the transfer of the output. Any other value comes before a job runs.
_STATES: dict[int | None, str] = {
    2: "running",
    3: "removed",
    4: "completed",
    5: "held",
    6: "running",
    7: "suspended",
}
_UNBUILT_STATES = {factories.HELD: "held", factories.REMOVED: "removed"}
_ENDS = ("completed", "removed", "unknown")
_FRUITLESS_LOOKS = 2  # after which a job is unknown; see `_look_up`
_PAGE = 10_000  # whole ads that are held in memory at once
_HELD_FOR_SPOOLING = 16  # a value of HoldReasonCode
_SCHEDULER_UNIVERSE = 7  # as for DAGMan
_PARALLEL_UNIVERSE = 11
_IS_PARALLEL = f"JobUniverse =?= {_PARALLEL_UNIVERSE}"
_STATE_FIELDS = [
    *("ClusterId", "ProcId", "JobStatus", "HoldReasonCode", "QDate"),
    *("JobUniverse", "JobFinishedHookDone", *factories.FIELDS),
]

_NO_RECORD = (
    "the job is neither in the queue nor in the history: it never existed, was removed before it "
    "was built, or is too old"
)
_NO_HISTORY = "the job is not in the queue, and the schedd's history is off or empty"
_BEYOND_THE_LIMIT = (
    "the job is not in the queue, and the schedd shows only the newest {:,} records of its "
    "history, which is its HISTORY_HELPER_MAX_HISTORY"
)
_STRANDED = (
    "the schedd restarted before it had confirmed the job's input files; spool() sends them again"
)


@record
class JobReport(NamedTuple):
    """The state of one job. `JobState` shows it to the user."""

    cluster: int
    proc: int
    state: str  #: a value of `JobStatus`
    exit_code: int | None = None
    signal: int | None = None
    reason: str | None = None
    ad: bytes | None = None  #: as JSON, since few callers read it
    mark: str = ""  #: of its cluster, if the job was asked for without one
    success_code: int = 0  #: the exit code that the job declares a success


class _Unbuilt(NamedTuple):
    """Stands for the ad of a job that a factory has not built."""

    state: str
    reason: str | None
    mark: str


class _Schedd:
    """The schedd during one call, with what is asked of it only if a job needs that."""

    def __init__(self, found: Located) -> None:
        self.found = found

    @cached_property
    def started_at(self) -> int:
        return int(own_ad(self.found.address).get("DaemonStartTime", 0))


@operation(Replay.READ)
def job_states(schedd: ScheddRef, jobs: Selection) -> list[JobReport]:
    """The state of each job, in no order."""
    return with_schedd(schedd, lambda found: _reports(_Schedd(found), jobs))


@operation(Replay.READ)
def ended_jobs(schedd: ScheddRef, jobs: Selection, through_holds: Ids) -> list[JobReport]:
    """Those of `jobs` that have ended, or that are held and are not among `through_holds`.

    While no job has ended, this costs one query for a few attributes.
    """
    ignoring_holds = pairs(through_holds)

    def has_ended(job: _Id, state: str) -> bool:
        return state in _ENDS or (state == "held" and job not in ignoring_holds)

    def poll(found: Located) -> list[JobReport]:
        asked = _Schedd(found)
        rest = pairs(jobs.procs)
        for job, ad in _in_queue(found, jobs, _STATE_FIELDS).items():
            if not has_ended(job, _state_of(ad, asked)) or _is_winding_up(ad):
                rest.remove(job)
        reports = _reports(asked, jobs.only(rest))
        return [each for each in reports if has_ended((each.cluster, each.proc), each.state)]

    return with_schedd(schedd, poll)


def _reports(asked: _Schedd, jobs: Selection) -> list[JobReport]:
    ordered = sorted(pairs(jobs.procs))
    reports = []
    for start in range(0, len(ordered), _PAGE):
        page = ordered[start : start + _PAGE]
        reports += _look_up(asked, jobs.only(page))
    return reports


def _look_up(asked: _Schedd, jobs: Selection) -> list[JobReport]:
    """Look in the queue first: the schedd writes a job's record before it drops the job.

    One look can still miss a job. A scan skips a file if the history rotates meanwhile, and a job
    can be built while the queue is being read. So it takes two fruitless looks to give up.
    """
    found = asked.found
    reports: list[JobReport] = []
    missing = pairs(jobs.procs)
    has_history = True
    fruitless = 0
    while missing and fruitless < _FRUITLESS_LOOKS:
        ads = _in_queue(found, jobs.only(missing), [])
        if left := missing - ads.keys():
            try:
                ads.update(_in_history(found, jobs.only(left)))
            except ClassifiedError as failure:
                if failure.kind is not ErrorKind.HISTORY_OFF:
                    raise
                has_history = False
        for job, ad in ads.items():
            report = _report(job, ad, asked)
            if report.cluster not in jobs.marks:
                report = report._replace(mark=_mark_of(ad))
            reports.append(report)
        missing -= ads.keys()
        if not ads:
            fruitless += 1
    if not missing:
        return reports
    reason = _NO_HISTORY
    if has_history:
        reason = _why_history_lacks_jobs(found)
    return reports + [JobReport(*job, "unknown", reason=reason) for job in missing]


def _in_history(found: Located, jobs: Selection) -> dict[_Id, Any]:
    """The records of these jobs. A parallel cluster has one record, which stands for them all."""
    sought = pairs(jobs.procs)
    ads: dict[_Id, Any] = {}
    # The scan runs newest first and stops at its limit, so it reads no older records.
    for ad in reading.records_of(found, [jobs], [], len(sought), whole_if=_IS_PARALLEL):
        cluster, proc = reading.id_of(ad)
        procs = range(proc, proc + 1)
        if _number(ad, "JobUniverse") == _PARALLEL_UNIVERSE:
            procs = range(_number(ad, "TotalSubmitProcs") or proc + 1)
        for each in procs:
            if (cluster, each) in sought:
                ads.setdefault((cluster, each), ad)  # If a job has several, the newest counts.
    return ads


def _why_history_lacks_jobs(found: Located) -> str:
    with suppress(Exception):  # A schedd need not show its settings.
        limit = history.limits_of(found).max_records
        if len(history.records(found, "true", ["ClusterId"], limit)) >= limit:
            return _BEYOND_THE_LIMIT.format(limit)
    return _NO_RECORD


def _in_queue(found: Located, jobs: Selection, projection: list[str]) -> dict[_Id, Any]:
    """The ads of the jobs that are queued, with an `_Unbuilt` for each that is yet to be built."""
    is_factory = f"{factories.IS_FACTORY} && {constraint_for_clusters(jobs)}"
    constraint = f"ProcId =?= undefined ? {is_factory} : {constraint_for(jobs)}"
    options = bindings.enum("QueryOpt", "IncludeClusterAd")
    ads: dict[_Id, Any] = {}
    for ad in found.schedd.query(constraint, projection, opts=options):
        if "ProcId" in ad:
            ads[reading.id_of(ad)] = ad
            continue
        factory = factories.state_of(ad)
        state = _UNBUILT_STATES.get(factory.paused, "idle")
        reason = None
        if state == "held":
            reason = factory.reason
        unbuilt = _Unbuilt(state, reason, marks.of_ad(ad))
        for proc in factory.unbuilt(jobs.procs[factory.cluster] or []):
            ads.setdefault((factory.cluster, proc), unbuilt)
    return ads


def _mark_of(ad: Any) -> str:
    if isinstance(ad, _Unbuilt):
        return ad.mark
    return marks.of_ad(ad)


def _state_of(ad: Any, asked: _Schedd) -> str:
    if isinstance(ad, _Unbuilt):
        return ad.state
    state = _STATES.get(_number(ad, "JobStatus"), "idle")
    if state == "removed" and _STATES.get(_number(ad, "LastJobStatus")) == "completed":
        return "completed"  # It stayed in the queue, as a spooled job does, and was cleared away.
    # A job that only waits for its input files needs no release, unless a restart has stranded it.
    if (
        state == "held"
        and _is_held_for_files(ad)
        and (_number(ad, "QDate") or 0) >= asked.started_at
    ):
        return "idle"
    return state


def _is_held_for_files(ad: Any) -> bool:
    return _number(ad, "HoldReasonCode") == _HELD_FOR_SPOOLING


def _is_winding_up(ad: Any) -> bool:
    """Whether a removed job still runs. DAGMan holds its lock until its final node has run."""
    if isinstance(ad, _Unbuilt) or _number(ad, "JobUniverse") != _SCHEDULER_UNIVERSE:
        return False
    is_removed = _STATES.get(_number(ad, "JobStatus")) == "removed"
    return is_removed and attribute(ad, "JobFinishedHookDone") is None


def _report(job: _Id, ad: Any, asked: _Schedd) -> JobReport:
    if isinstance(ad, _Unbuilt):
        return JobReport(*job, ad.state, reason=ad.reason)
    state = _state_of(ad, asked)
    report = JobReport(*job, state, ad=codec.ad_json(ad).encode())
    if state == "completed":
        report = report._replace(success_code=_number(ad, "JobSuccessExitCode") or 0)
        return _with_result(report, ad)
    if state == "held" and _is_held_for_files(ad):
        return report._replace(reason=_STRANDED)
    if state == "held":
        return report._replace(reason=_text(ad, "HoldReason"))
    if state == "removed":
        return report._replace(reason=_text(ad, "RemoveReason"))
    return report


def _with_result(report: JobReport, ad: Any) -> JobReport:
    """Add the exit code or the signal of a completed job."""
    if attribute(ad, "ExitBySignal") is True:
        return report._replace(signal=_number(ad, "ExitSignal"))
    if attribute(ad, "ExitCode") is not None or not _is_noop(ad):
        return report._replace(exit_code=_number(ad, "ExitCode"))
    # The schedd skipped the job. This is the result that it writes to the job's event log.
    exit_code = _number(ad, "NoopJobExitCode")
    signal = _number(ad, "NoopJobExitSignal")
    if exit_code is not None:
        return report._replace(exit_code=exit_code)
    if signal:
        return report._replace(signal=signal)
    return report._replace(exit_code=0)


def _is_noop(ad: Any) -> bool:
    return attribute(ad, "IsNoopJob") is not None and ad.eval("IsNoopJob") is True


def _number(ad: Any, name: str) -> int | None:
    value = attribute(ad, name)
    if type(value) is int:
        return value
    return None


def _text(ad: Any, name: str) -> str | None:
    value = attribute(ad, name)
    if isinstance(value, str):
        return value
    return None
