"""A cluster's *trail*: what is needed to find its jobs' ends in an event log.

A mark is a constraint on a job's attributes, which its events do not have. Ids are pickled with
their trails, and the record of keys holds them, so the order of the fields is a stored format.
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
    log: str | None  #: the path of its event log; if each job has its own, that of any one
    folder: str  #: where a relative path of a log begins
    earliest: int  #: The cluster was queued between these two times, in seconds since the epoch.
    latest: int
    success_code: int | None  #: No event has it. It is None unless all its jobs surely share it.


def trail_of(
    read: Callable[[str], object], queued_by: int | None = None, *, shares_success: bool = False
) -> Trail | None:
    """The trail of a cluster, from the attributes of one of its jobs. None if that has no date.

    Only the submitter knows the other arguments. QDate is when the submit began, and `queued_by`
    is when it ended. `shares_success` says that no macro gives each job its own success code.
    """
    earliest = read("QDate")
    if type(earliest) is not int:
        return None
    size = read("TotalSubmitProcs")
    if queued_by is None:
        queued_by = earliest + 1
        if type(size) is int:
            queued_by += size // _SLOWEST_RATE
    declared = read("JobSuccessExitCode")
    success_code = None
    if declared is None:
        success_code = 0
    elif type(declared) is int and (shares_success or size == 1):
        success_code = declared
    folder = str(read("SUBMIT_Iwd") or read("Iwd"))
    log = log_in(folder, read("SUBMIT_UserLog") or read("UserLog"))
    return Trail(log, folder, earliest, queued_by, success_code)


def log_in(folder: str, log: object) -> str | None:
    """The whole path of a job's log, or None if it has none."""
    if not isinstance(log, str) or log == os.devnull:
        return None
    return os.path.join(folder, log)
