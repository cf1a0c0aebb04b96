"""Name the schedd's limit that has refused a submit. The bindings give a number, or nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ..._core.wire.protocol import ErrorKind
from ..._core.worker.runtime import ClassifiedError, bindings, state
from ..._daemons.worker.calling import Located
from ..._keys.worker import scopes


class _Limit(NamedTuple):
    reason: str
    #: FULL if no other job of this caller could be queued either.
    kind: ErrorKind


_PER_SUBMISSION = "MAX_JOBS_PER_SUBMISSION"
_IN_QUEUE = "MAX_JOBS_SUBMITTED"
_PER_OWNER = "MAX_JOBS_PER_OWNER"
_BY_SETTING = {
    _PER_SUBMISSION: _Limit(f"the cluster would exceed {_PER_SUBMISSION}", ErrorKind.REFUSED),
    _IN_QUEUE: _Limit(f"the schedd's queued jobs would exceed {_IN_QUEUE}", ErrorKind.FULL),
    _PER_OWNER: _Limit(f"your queued jobs would exceed {_PER_OWNER}", ErrorKind.FULL),
}
_BY_CODE = {"-2": _IN_QUEUE, "-3": _PER_OWNER, "-4": _PER_SUBMISSION}
_WITH_CODE = r"expected next ProcId to be \d+, but Schedd says (-[234])\b"
_WITH_NAME = rf"Failed to create new cluster\.SCHEDD:\d+:({_IN_QUEUE})"
_WITHOUT_REASON = r"Failed to create new (proc ID|cluster)\.$"  # v1 says no more.


@contextmanager
def named(found: Located, jobs: int) -> Iterator[None]:
    """If a limit refuses the block's submit of so many jobs, have its error name that limit."""
    try:
        yield
    except Exception as error:
        setting = _setting_behind(found, str(error), jobs)
        if setting is None:
            raise
        if bindings.v1:
            state.must_retire = True  # v1 may believe that it is still connected.
        limit = _BY_SETTING[setting]
        error.args = (f"the schedd refused the jobs, as {limit.reason} ({error})",)
        raise ClassifiedError(error, limit.kind) from None


def _setting_behind(found: Located, message: str, jobs: int) -> str | None:
    if code := re.match(_WITH_CODE, message):
        return _BY_CODE[code[1]]
    if name := re.match(_WITH_NAME, message):
        return name[1]
    if not re.match(_WITHOUT_REASON, message):
        return None
    try:
        return _exceeded_setting(found, jobs)
    except Exception:
        return None  # The network may be to blame, and the submit's own error then stands.


def _exceeded_setting(found: Located, jobs: int) -> str | None:
    own_jobs = scopes.jobs_of(found, scopes.scope_of(found).user)
    (summary,) = found.schedd.query(own_jobs, opts=bindings.enum("QueryOpt", "SummaryOnly"))
    queued = {
        _PER_SUBMISSION: 0,
        _IN_QUEUE: summary["AllusersJobs"] + summary["AllusersSchedulerJobs"],
        _PER_OWNER: summary["Jobs"] + summary["SchedulerJobs"],
    }
    settings = found.settings()
    for setting, count in queued.items():
        limit = settings.get(setting)
        if limit and count + jobs > int(limit):
            return setting
    return None
