"""Describe unfinished requests for an operator, and warn of those that take long."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from .plans import Request
from .wire.naming import public

OVERDUE_AFTER = 30.0  # seconds
_MAX_WARNINGS = 10  # at a time, as a backlog can have thousands of requests
_MIN_PAUSE = 1.0  # seconds between two looks at all requests


@public
class PendingRequest(NamedTuple):
    """An unfinished request, as `WorkerPool.requests` and `dropin_requests` list it.

    It holds none of the call's arguments, so it is safe to log.

    Attributes:
        call: What was called, such as "submit" or "query".
        daemon: The kind and any name of the daemon that the call needs, or None if it needs none.
        age: Seconds since the call was made.
        attempt: 1, and one more for each replay or retry.
        pid: The process id of the worker that is running the call, or None.
        phase: "queued" while it waits for a worker, a key or a transaction's turn. "running" while
            it is in a worker. "backing_off" while it pauses before a retry, or between the polls of
            a `wait`. "settling" while the outcome of a submit in doubt is being found out.
    """

    call: str
    daemon: str | None
    age: float
    attempt: int
    pid: int | None
    phase: str


def describe(request: Request, pids: Mapping[Request, int], now: float) -> PendingRequest:
    """`pids` has the worker of each request that is running. Any thread may call this."""
    run = request.run
    stated_phase = run.phase  # Read it once, as the loop's thread may change it.
    if stated_phase is not None:
        phase = stated_phase
    elif request in pids:
        phase = "running"
    elif run.wake_at is not None:
        phase = "backing_off"
    else:
        phase = "queued"
    age = max(now - request.made_at, 0.0)
    return PendingRequest(request.label, request.daemon, age, run.attempt, pids.get(request), phase)


class OverdueWarning(NamedTuple):
    message: str
    pid: int | None = None
    request: Request | None = None


class OverdueWatch:
    """Finds the requests that have been unfinished for `OVERDUE_AFTER`, each of them once."""

    def __init__(self) -> None:
        self.due = 0.0  #: There is nothing to find before this time.
        self._reported: set[int] = set()  # by number, so that no finished request is kept alive

    def check(
        self, requests: Collection[Request], pids: Mapping[Request, int], now: float
    ) -> list[OverdueWarning]:
        """Return the warnings to log, and set `due`."""
        self._reported &= {request.run.number for request in requests}
        overdue = []
        next_due = now + OVERDUE_AFTER
        for request in requests:
            if request.open_ended or request.run.number in self._reported:
                continue
            due = request.made_at + OVERDUE_AFTER
            if now >= due:
                overdue.append(request)
                self._reported.add(request.run.number)
            else:
                next_due = min(next_due, due)
        self.due = max(next_due, now + _MIN_PAUSE)

        # Requests that have begun come first, as the others may only be waiting behind them.
        overdue.sort(key=lambda request: (not request.run.started, request.run.number))
        warnings = [_warning(request, pids, now) for request in overdue[:_MAX_WARNINGS]]
        unlisted = len(overdue) - _MAX_WARNINGS
        if unlisted > 0:
            self.due = now + OVERDUE_AFTER
            message = f"{unlisted:,} more requests have waited {OVERDUE_AFTER:.0f} s"
            warnings.append(OverdueWarning(message))
        return warnings


def _warning(request: Request, pids: Mapping[Request, int], now: float) -> OverdueWarning:
    seen = describe(request, pids, now)
    message = (
        f"still unfinished after {seen.age:.0f} s (daemon: {seen.daemon or 'none'}, "
        f"phase: {seen.phase}, attempt: {seen.attempt})"
    )
    return OverdueWarning(message, seen.pid, request)
