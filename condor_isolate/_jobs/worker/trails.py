"""A cluster's *trail*: what is needed to find its jobs' ends in an event log.

An event has no attributes of its job, so a mark cannot be tried on it. Ids are pickled with their
trails, and the record of keys holds them, so the order of the fields is a stored format.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

from ..._core.wire.values import record

#: The attributes that `trail_of` reads. The schedd renames the paths of a job that is spooled.
TRAIL_ATTRIBUTES = (
    *("UserLog", "Iwd", "SUBMIT_UserLog", "SUBMIT_Iwd"),
    *("QDate", "TotalSubmitProcs", "JobSuccessExitCode"),
)
_SLOWEST_RATE = 500  # jobs that a schedd accepts in a second


@record
class Trail(NamedTuple):
    log: str | None  #: the path of the event log of one of its jobs
    earliest: int  #: The cluster was queued between these two times, in seconds since the epoch.
    latest: int
    success_code: int | None  #: No event has it. It is None if it may differ from job to job.


def trail_of(read: Callable[[str], object], queued_by: int | None = None) -> Trail | None:
    """The trail of the cluster whose attributes `read` gives, or None if it has no date.

    QDate is when a submit began. `queued_by` is when it ended, which only the submitter knows.
    """
    earliest = read("QDate")
    if type(earliest) is not int:
        return None
    if queued_by is None:
        size = read("TotalSubmitProcs")
        queued_by = earliest + 1
        if type(size) is int:
            queued_by += size // _SLOWEST_RATE
    success_code = read("JobSuccessExitCode")
    if type(success_code) is not int:
        success_code = 0
    return Trail(_log_of(read), earliest, queued_by, success_code)


def _log_of(read: Callable[[str], object]) -> str | None:
    log = read("SUBMIT_UserLog") or read("UserLog")
    if not isinstance(log, str) or log == os.devnull:
        return None
    return os.path.join(str(read("SUBMIT_Iwd") or read("Iwd")), log)
