"""Find out what state jobs are in, from the queue and the history."""

from __future__ import annotations

from typing import Any

from .._wire.ids import Ids, among, by_cluster, constraint_for, pairs
from .._wire.messages import ErrorKind, JobReport, ScheddRef
from . import bindings, codec, factories, history
from .daemons import Located, with_schedd
from .errors import ClassifiedError

_Id = tuple[int, int]

# By JobStatus, in which 6 is the transfer of the output. Any other value comes before a job runs.
_STATES = {2: "running", 3: "removed", 4: "completed", 5: "held", 6: "running", 7: "suspended"}
_ENDS = ("completed", "removed", "unknown")
_PAGE = 10_000  # whole ads that are held in memory at once
_HELD_FOR_SPOOLING = 16  # a value of HoldReasonCode
_STATE_FIELDS = ["ClusterId", "ProcId", "JobStatus", "HoldReasonCode", *factories.FIELDS]

_NO_RECORD = (
    "the job is neither in the queue nor in the history: it never existed, was removed before it "
    "was built, or is too old"
)
_NO_HISTORY = "the job is not in the queue, and the schedd's history is off or empty"


def states(schedd: ScheddRef, jobs: Ids) -> list[JobReport]:
    return with_schedd(schedd, lambda found: _reports(found, pairs(jobs)))


def ended(schedd: ScheddRef, jobs: Ids, through_holds: Ids) -> list[JobReport]:
    """While no job has ended, this costs one query for a few attributes."""
    patient = pairs(through_holds)

    def has_ended(job: _Id, state: str) -> bool:
        return state in _ENDS or (state == "held" and job not in patient)

    def poll(found: Located) -> list[JobReport]:
        rest = pairs(jobs)
        for job, ad in _in_queue(found, rest, _STATE_FIELDS).items():
            if not has_ended(job, _state_of(ad)):
                rest.remove(job)
        reports = _reports(found, rest)
        return [each for each in reports if has_ended((each.cluster, each.proc), each.state)]

    return with_schedd(schedd, poll)


def _reports(found: Located, jobs: set[_Id]) -> list[JobReport]:
    ordered = sorted(jobs)
    pages = (ordered[start : start + _PAGE] for start in range(0, len(ordered), _PAGE))
    return [report for page in pages for report in _look_up(found, page)]


def _look_up(found: Located, jobs: list[_Id]) -> list[JobReport]:
    """Look in the queue first: the schedd writes a job's record before it drops the job.

    One look can still miss a job. A scan skips a file if the history rotates meanwhile, and a job
    can be built while the queue is being read. So it takes two fruitless looks to give up.
    """
    reports: list[JobReport] = []
    missing, fruitless, reason = set(jobs), 0, _NO_RECORD
    while missing and fruitless < 2:
        ads = _in_queue(found, missing, [])
        if left := missing - ads.keys():
            try:
                # The scan runs newest first and stops at its limit, so it reads no older records.
                records = history.of_jobs(found, by_cluster(left), [], len(left))
            except ClassifiedError as failure:
                if failure.kind is not ErrorKind.HISTORY_OFF:
                    raise
                records, reason = [], _NO_HISTORY
            ads.update((history.id_of(record), record) for record in reversed(records))
        reports += (_report(job, ad) for job, ad in ads.items())
        missing -= ads.keys()
        fruitless += not ads
    return reports + [JobReport(*job, "unknown", reason=reason) for job in missing]


def _in_queue(found: Located, jobs: set[_Id], projection: list[str]) -> dict[_Id, Any]:
    """The ads of the jobs that are queued. It is None for one that is yet to be built."""
    ids = by_cluster(jobs)
    is_factory = f"{among('ClusterId', sorted(ids))} && JobMaterializeDigestFile =!= undefined"
    constraint = f"ProcId =?= undefined ? {is_factory} : {constraint_for(ids)}"
    options = bindings.enum("QueryOpt", "IncludeClusterAd")
    ads: dict[_Id, Any] = {}
    for ad in found.schedd.query(constraint, projection, opts=options):
        if "ProcId" in ad:
            ads[history.id_of(ad)] = ad
            continue
        factory = factories.state_of(ad)
        for proc in ids[factory.cluster] or ():
            if not factory.finished and factory.built <= proc < (factory.total or proc + 1):
                ads.setdefault((factory.cluster, proc), None)
    return ads


def _state_of(ad: Any) -> str:
    state = "idle" if ad is None else _STATES.get(_number(ad, "JobStatus") or 0, "idle")
    if state == "removed" and _STATES.get(_number(ad, "LastJobStatus") or 0) == "completed":
        return "completed"  # It stayed in the queue, as a spooled job does, and was cleared away.
    awaits_input = state == "held" and _number(ad, "HoldReasonCode") == _HELD_FOR_SPOOLING
    return "idle" if awaits_input else state


def _report(job: _Id, ad: Any) -> JobReport:
    state = _state_of(ad)
    report = JobReport(*job, state, ad=None if ad is None else codec.ad_json(ad).encode())
    if state == "completed" and ad.get("ExitBySignal") is True:
        return report._replace(signal=_number(ad, "ExitSignal"))
    if state == "completed" and "ExitCode" not in ad and _is_noop(ad):
        # The schedd skipped the job. This is the result that it writes to the job's event log.
        code, signal = _number(ad, "NoopJobExitCode"), _number(ad, "NoopJobExitSignal")
        if code is None and signal:
            return report._replace(signal=signal)
        return report._replace(exit_code=code or 0)
    if state == "completed":
        return report._replace(exit_code=_number(ad, "ExitCode"))
    if state in ("held", "removed"):
        return report._replace(
            reason=_text(ad, "HoldReason" if state == "held" else "RemoveReason")
        )
    return report


def _is_noop(ad: Any) -> bool:
    return "IsNoopJob" in ad and ad.eval("IsNoopJob") is True


def _number(ad: Any, name: str) -> int | None:
    value = ad.get(name)
    return value if type(value) is int else None


def _text(ad: Any, name: str) -> str | None:
    try:
        value = ad.get(name)
    except UnicodeDecodeError as error:  # A reason can quote the name of a file, in any encoding.
        return error.object.decode(errors="replace")
    return value if isinstance(value, str) else None
