"""Transfer a cluster's input files, in any worker: the one that submitted it may be dead.

A second after a transfer ends, the schedd releases the jobs or, if it broke off, removes them. It
removes them even if another transfer has succeeded meanwhile.
"""

from __future__ import annotations

import time
from functools import partial
from typing import Any, NamedTuple

from ..._core.wire.protocol import ErrorKind, Replay, operation
from ..._core.worker import internals
from ..._core.worker.runtime import ClassifiedError, bindings
from ..._daemons.worker import history
from ..._daemons.worker.calling import Located, ScheddRef, with_schedd
from ..._daemons.worker.selections import Selection, constraint_for
from ..._jobs.worker.marks import KEY
from ..._keys.worker import locking
from ..._keys.worker.lookup import BROKEN_TRANSFER

_POLL_INTERVAL = 0.1  # seconds
_SCHEDD_DELAY = 3.0  # seconds within which the schedd has released or removed the jobs
# A worker that polls seems to make progress, so no wait here can count on `hang_timeout` to end it.
_LONGEST_PREPARATION = 600.0
_LONGEST_DELAY = 60.0  # for a schedd that is overloaded
_REMOVED = 3  # a value of JobStatus
_WAITING = "JobStatus == 5 && HoldReasonCode == 16"  # held until its input files arrive
_PREPARING = 10  # a value of JobStatus: from 25.14 on, a site can run tasks on a new job

#: A command for jobs that will be spooled. The schedd sets this attribute to a number when a
#: transfer starts, but also whenever it finds it missing. As an expression, it is left alone until
#: the first.
NO_TRANSFER_YET = ("MY.StageInStart", "QDate")


class _Cluster(NamedTuple):
    """The jobs of one cluster whose files are to be sent."""

    number: int
    constraint: str


#: The `SubmitResult` of the last submit, if its input files are still to be sent.
unsent_result: list[object] = []


@operation(Replay.HARMLESS)
def spool(schedd: ScheddRef, jobs: Selection) -> None:
    """Send the input files of those of these jobs that still wait for them."""
    for number, procs in jobs.procs.items():
        cluster = _Cluster(number, constraint_for(Selection({number: procs}, jobs.marks)))
        # Callers that meet on one key all get its cluster, and two transfers spoil each other.
        with locking.waiting_for(f"spool {schedd.name} {number}"):
            with_schedd(schedd, partial(_transfer, cluster))


def _transfer(cluster: _Cluster, found: Located) -> None:
    schedd = found.schedd
    result = None
    if unsent_result:
        result = unsent_result.pop()
    ads = _waiting_jobs(schedd, cluster)
    was_tried_before = any(type(ad.get("StageInStart")) is int for ad in ads)
    if not ads or (was_tried_before and not _still_held(schedd, cluster, _SCHEDD_DELAY)):
        _check_arrived(found, cluster)
        return
    try:
        _send(schedd, cluster.number, ads, result)
    except Exception as error:
        if _still_held(schedd, cluster, _SCHEDD_DELAY):
            raise
        _check_arrived(found, cluster, error)
        return
    if was_tried_before:  # The schedd may yet remove the jobs because of the earlier transfer.
        _still_held(schedd, cluster, _LONGEST_DELAY)
        _check_arrived(found, cluster)


def _waiting_jobs(schedd: Any, cluster: _Cluster) -> list[Any]:
    """The jobs that are held for their files, once the schedd has prepared them all."""
    give_up = time.monotonic() + _LONGEST_PREPARATION
    while time.monotonic() < give_up:
        ads = schedd.query(f"{cluster.constraint} && ({_WAITING} || JobStatus == {_PREPARING})")
        if all(ad["JobStatus"] != _PREPARING for ad in ads):
            return list(ads)
        time.sleep(_POLL_INTERVAL)
    raise RuntimeError(f"the schedd is still preparing cluster {cluster.number} for its files")


def restore_paths(ad: Any) -> None:
    """Put back a job's own paths. At the commit, the schedd pointed them at its spool."""
    for name in [name for name in ad.keys() if name.upper().startswith("SUBMIT_")]:
        ad[name[len("SUBMIT_") :]] = ad.lookup(name)


def _send(schedd: Any, cluster: int, ads: list[Any], result: Any) -> None:
    for ad in ads:
        restore_paths(ad)
    if bindings.v1:
        schedd.spool(ads)
    elif _is_result_of(result, ads):
        schedd.spool(result)
    else:
        internals.spool_ads(schedd, cluster, ads)


def _is_result_of(result: Any, ads: list[Any]) -> bool:
    """Whether `result` is that of these very jobs, and not of a namesake on another schedd."""
    if result is None or result.cluster() != ads[0]["ClusterId"] or result.num_procs() != len(ads):
        return False
    return bool(result.clusterad().get(KEY) == ads[0].get(KEY))


def _still_held(schedd: Any, cluster: _Cluster, seconds: float) -> bool:
    """Whether any job is still held for its files after so many seconds."""
    deadline = time.monotonic() + seconds
    while schedd.query(f"{cluster.constraint} && {_WAITING}", ["ProcId"], limit=1):
        if time.monotonic() > deadline:
            return True
        time.sleep(_POLL_INTERVAL)
    return False


def _check_arrived(found: Located, jobs: _Cluster, cause: Exception | None = None) -> None:
    """Raise unless the jobs, none of which is waiting any more, have their files.

    `cause` is the error of the transfer that this call made, if that failed.
    """
    cluster, constraint = jobs
    wanted = ["JobStatus", "StageInFinish", "RemoveReason", "HoldReason", "SUBMIT_Iwd"]
    ads = found.schedd.query(constraint, wanted, limit=1)
    try:
        if not ads:
            ads = history.records(found, constraint, wanted, 1)
    except ClassifiedError as classified:
        if classified.kind is not ErrorKind.HISTORY_OFF:
            raise
    if not ads:
        gone = RuntimeError(f"cluster {cluster} is neither in the queue nor in the history")
        raise ClassifiedError(gone, ErrorKind.FORGOTTEN)
    if ads[0].get("RemoveReason") == BROKEN_TRANSFER:
        if cause:
            raise ClassifiedError(cause, ErrorKind.SPOOL_FAILED)
        error = RuntimeError(f"the schedd removed cluster {cluster}, as its transfer broke off")
        raise ClassifiedError(error, ErrorKind.EARLIER_SPOOL_FAILED)
    if ads[0]["JobStatus"] == _REMOVED and not ads[0].get("StageInFinish"):
        raise RuntimeError(f"cluster {cluster} was removed before its files arrived")
    if "SUBMIT_Iwd" in ads[0] and not ads[0].get("StageInFinish"):  # It was submitted for spooling.
        reason = ads[0].get("HoldReason") or "it is no longer held for them"
        raise RuntimeError(f"cluster {cluster} cannot be sent its files: {reason}")
