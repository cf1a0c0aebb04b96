"""Describe unfinished requests for an operator, and warn of those that take long."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from .plans import Request
from .wire.naming import public

OVERDUE_AFTER = 30.0  # seconds
_MAX_WARNINGS = 10  # at a time, as a backlog can have thousands of requests
_MIN_PAUSE = 1.0  # seconds between two looks at all requests


@public
class PendingRequest(NamedTuple):
    """An unfinished request, as `WorkerPool.requests` lists it. It holds none of its arguments."""

    call: str  #: such as "submit"
    daemon: str | None  #: the daemon that it needs, if any
    age: float  #: seconds since it was made
    attempt: int  #: 1, and one more for each replay or retry
    pid: int | None  #: the worker that is running it, if any
    phase: str  #: "queued", "running", "backing_off" or "settling"


def describe(request: Request, pids: Mapping[Request, int], now: float) -> PendingRequest:
    """`pids` has the worker of each request that is running. Any thread may call this."""
    if request.phase is not None:
        phase = request.phase
    elif request in pids:
        phase = "running"
    else:
        phase = "queued" if request.wake is None else "backing_off"
    age = max(now - request.accepted, 0.0)
    return PendingRequest(
        request.label, request.daemon, age, request.attempt, pids.get(request), phase
    )


class OverdueWarning(NamedTuple):
    message: str
    pid: int | None = None
    request: str | None = None


class OverdueWatch:
    """Finds the requests that have been unfinished for `OVERDUE_AFTER`, each of them once."""

    def __init__(self) -> None:
        self.due = 0.0  #: There is nothing to find before this time.

    def check(
        self, requests: Collection[Request], pids: Mapping[Request, int], now: float
    ) -> Iterator[OverdueWarning]:
        """Yield the warnings to log, and set `due`."""
        unreported = [each for each in requests if not (each.overdue or each.open_ended)]
        for request in unreported:
            request.overdue = now >= request.accepted + OVERDUE_AFTER
        # Those that have begun come first, as the others may only be waiting behind them.
        overdue = sorted((not each.started, each) for each in unreported if each.overdue)
        for _, request in overdue[:_MAX_WARNINGS]:
            seen = describe(request, pids, now)
            message = (
                f"still unfinished after {seen.age:.0f} s (daemon: {seen.daemon or 'none'}, "
                f"phase: {seen.phase}, attempt: {seen.attempt})"
            )
            yield OverdueWarning(message, seen.pid, str(request))
        oldest = min((each.accepted for each in unreported if not each.overdue), default=now)
        self.due = max(oldest + OVERDUE_AFTER, now + _MIN_PAUSE)
        if (others := len(overdue) - _MAX_WARNINGS) > 0:
            self.due = now + OVERDUE_AFTER
            yield OverdueWarning(f"{others:,} more requests have waited {OVERDUE_AFTER:.0f} s")
