"""Take back a submit whose caller has stopped waiting for it, as a database driver rolls back.

A task that is cancelled never learns its jobs' ids, and usually submits again. So unless the task
gave a key, its jobs must not stay. No further attempt is made for them, and a second request
removes any that reached the queue. That request has the submit's mutex. It therefore runs once the
submit's outcome is final, and before any later call in this pool that repeats the submit.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TypeVar

from .._core.future import BlockingSink
from .._core.observer import log
from .._core.plans import Expired, Limit, Now, Plan
from .._core.wire.protocol import Invocation
from .._daemons.worker.calling import ScheddRef
from .._daemons.worker.selections import Selection
from .._jobs.worker import changing
from .._keys.exactly_once import Attempt, Submitter
from .._keys.settling import Unprovable, insist
from .._keys.worker import formats, lookup
from .._keys.worker.attempts import Stamp
from .._keys.worker.lookup import Found
from ..errors import IsolateError

T = TypeVar("T")
#: Given the jobs that were removed, undoes whatever else their submit has done.
TidyUp = Callable[[Selection], Plan[None]]

#: The position that stands for the whole cluster of a `submit` or a `submit_dag`.
ONLY_POSITION = 0


class WithdrawnError(Exception):
    """An attempt was not made, because every job of its cluster had been withdrawn."""


class Withdrawal:
    """The withdrawn jobs of one request, by their positions in the request's input."""

    def __init__(self, submitter: Submitter, mutex: str, tidy_up: TidyUp | None = None) -> None:
        """`mutex` is that of the submit's request."""
        self._submitter = submitter
        self.mutex = mutex
        self._tidy_up = tidy_up
        self._withdrawn: set[int] = set()
        self._attempted: set[int] = set()  # Only these can have reached the queue.
        self._dealt_with: set[int] = set()  # Later jobs at these positions are those of a retry.
        self._removed: set[int] = set()  # These were all still queued, so none of them ended.
        self._is_scheduled = False  # whether a request to remove jobs has yet to begin

    def unless_withdrawn(self, attempt: Attempt[T], positions: list[int]) -> Attempt[T]:
        """Like `attempt`, but it raises `WithdrawnError` once nobody wants these jobs."""

        def checked_attempt(schedd: ScheddRef, stamp: Stamp) -> Invocation[T]:
            if self._withdrawn.issuperset(positions):
                raise WithdrawnError
            self._attempted.update(positions)
            return attempt(schedd, stamp)

        return checked_attempt

    def withdraw(self, position: int) -> None:
        """Have a job removed, without waiting for that. Any thread may call this."""
        self._withdrawn.add(position)
        if self._is_scheduled:
            return
        self._is_scheduled = True
        submitter = self._submitter
        caller = copy.copy(submitter.caller)
        caller.deadline = None
        caller.label = f"withdrawal of a {caller.label}"
        request = caller.request(self._plan(), BlockingSink(), self.mutex, submitter.token)
        try:
            caller.start(request, even_if_closed=True)
        except IsolateError as error:
            self._is_scheduled = False
            self._warn(error)

    def _plan(self) -> Plan[None]:
        self._is_scheduled = False
        problem = None
        if self._attempted:
            now = yield Now()
            yield Limit(now + self._submitter.caller.policy.settle_for)
            try:
                problem = yield from self._remove_jobs()
            except Unprovable as reason:
                problem = str(reason)
            except Expired:
                problem = "the schedd did not answer in time"
        if self._is_scheduled:
            return  # More jobs were withdrawn meanwhile, so the next run has the last word.
        if problem:
            self._warn(problem)
        elif self._attempted <= self._removed:
            self._submitter.record_withdrawal()

    def _remove_jobs(self) -> Plan[str | None]:
        """Remove as many as possible. If some jobs had to stay, return the reason."""
        submitter = self._submitter
        search = lookup.find_in_queue(submitter.schedd, submitter.terms(every=True))
        clusters = yield from insist(submitter.caller, search)
        unwanted = self._withdrawn.copy() - self._dealt_with  # Another thread may add more.
        problem = None
        for found in clusters:
            try:
                yield from self._remove_from(found, unwanted)
            except Unprovable as reason:
                problem = str(reason)
        if problem is None:
            self._dealt_with |= unwanted
        return problem

    def _remove_from(self, found: Found, unwanted: set[int]) -> Plan[None]:
        # Only a campaign records positions. In any other cluster, all jobs share the one position.
        positions = formats.positions_in(found.label) or [ONLY_POSITION] * found.size
        procs = [proc for proc, position in enumerate(positions) if position in unwanted]
        if not procs:
            return
        jobs = Selection({found.cluster: procs}, {found.cluster: found.mark})
        if len(procs) == len(positions):  # The size of a cluster that is built late may be unknown.
            jobs.procs[found.cluster] = None
        removal = changing.withdraw(self._submitter.schedd, [jobs])
        count = yield from insist(self._submitter.caller, removal)
        if count == len(procs):
            self._removed.update(unwanted.intersection(positions))
        if self._tidy_up:
            yield from self._tidy_up(jobs)

    def _warn(self, reason: object) -> None:
        log.warning(
            "A cancelled %s could not be withdrawn, so its jobs may be queued: %s. "
            "find(%r) gives their ids.",
            self._submitter.caller.what,
            reason,
            self._submitter.token(),
        )
