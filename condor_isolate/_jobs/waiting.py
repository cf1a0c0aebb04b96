"""`WorkerPool.wait`: all waits on one schedd share one poll.

Each call of `wait` is a request, so the supervisor enforces its deadline. The waits on one schedd
have the same mutex, so only the oldest of them runs. It polls for the jobs of all, and resolves
their futures. When it ends, the next takes over. Between polls it holds no worker.
"""

from __future__ import annotations

import math
import os
from typing import NamedTuple

from .._core.future import Future, is_cancelled, new_future, orphan, resolve
from .._core.plans import NETWORK_KINDS, Expired, Failed, Now, Plan, Sleep
from .._core.wire.protocol import ErrorKind
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.calling import ScheddRef
from .._daemons.worker.selections import Ids, by_cluster
from ..errors import CallTimeout, PoolClosed, WorkerCrashed
from . import selecting
from .selecting import Chosen
from .state import Asked, JobState, asked, states_of
from .worker import following

# The pause between polls is a share of the time since a job last ended or a wait began.
_SHARE_OF_QUIET_TIME = 0.2
_SHORTEST_PAUSE = 0.5  # seconds
_LONGEST_PAUSE = 8.0
_RESOLVED_AT_ONCE = 1000  # futures, after which other requests get their turn
_OUT_OF_REACH = (*NETWORK_KINDS, ErrorKind.UNSENT)


class _Awaited(NamedTuple):
    job: Chosen
    future: Future[JobState]


class _Watch:
    """What the waits on one schedd share."""

    def __init__(self) -> None:
        self.waits: set[Wait] = set()
        self.has_new_wait = False
        self.last_change = -math.inf  # when a job last ended, or a wait began
        self.last_poll = -math.inf  # when the last poll ended
        self.poll_took = 0.0

    def until_next_poll(self, now: float) -> float:
        """A slow poll earns as long a pause, so that the schedd has time for other work."""
        if self.has_new_wait:
            self.has_new_wait = False
            self.last_change = now
        pause = (self.last_poll - self.last_change) * _SHARE_OF_QUIET_TIME
        pause = min(max(pause, self.poll_took, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        return self.last_poll + pause - now


class Waits:
    """The unfinished waits of one pool."""

    def __init__(self) -> None:
        self._unfinished: set[Wait] = set()

    def start(
        self, pool: object, caller: ScheddCaller, jobs: list[Chosen], through_holds: bool
    ) -> list[Future[JobState]]:
        """Return a future for each job, in order.

        The waits keep `pool` alive, as a pool that is collected shuts down.
        """
        futures: dict[int, Future[JobState]] = {}
        for part in selecting.by_schedd(caller, jobs):
            if part.jobs:
                wait = Wait(pool, self._unfinished, part.caller, part.jobs, through_holds)
                futures.update(zip(part.positions, wait.start()))
        return [futures[position] for position in range(len(jobs))]

    def end(self) -> None:
        """Fail all the waits. A job can take days, and a shutdown must not wait for that."""
        for wait in self._unfinished.copy():
            wait.end()


class Wait:
    """The jobs of one call of `wait` that are on one schedd. It is also its request's `Sink`."""

    def __init__(
        self,
        pool: object,
        unfinished: set[Wait],
        caller: ScheddCaller,
        jobs: list[Chosen],
        through_holds: bool,
    ) -> None:
        self._pool = pool
        self._unfinished = unfinished
        self._caller = caller
        self._through_holds = through_holds
        self._awaited = [_Awaited(job, new_future(caller.client.supervisor)) for job in jobs]
        self._schedd_has_answered = False
        who = caller.snapshot.identity, caller.snapshot.settings
        route = selecting.route_key(caller.schedd)
        self._watch = caller.client.cache(_Watch, route, who, os.getpid())
        mutex = f"wait {id(self._watch)}"
        self._request = caller.request(self._plan(), self, mutex)
        self._request.open_ended = True

    def start(self) -> list[Future[JobState]]:
        futures = [each.future for each in self._awaited]
        self._unfinished.add(self)
        self._watch.waits.add(self)
        self._watch.has_new_wait = True
        try:
            self._caller.start(self._request)
        except BaseException:
            self._forget()
            raise
        return futures

    def end(self) -> None:
        self._caller.client.supervisor.abort(self._request)

    # Polling, which only the oldest wait on a schedd does

    def _plan(self) -> Plan[None]:
        watch = self._watch
        schedd = None
        while self._awaited:
            began = yield Now()
            pause = watch.until_next_poll(began)
            if pause > 0:
                yield Sleep(min(pause, _SHORTEST_PAUSE))  # A new wait shortens the pause.
                continue
            waits = watch.waits.copy()  # Other threads add to that set.
            try:
                if schedd is None:
                    # The name keeps the poll on one schedd, and finds it again after a restart.
                    schedd = yield from self._caller.named_schedd()
                    waits = watch.waits.copy()
                resolved = yield from self._poll(schedd, waits)
                if resolved:
                    watch.last_change = yield Now()
            except WorkerCrashed:
                pass  # It has been reported, and the next poll starts afresh.
            except Failed as failed:
                if isinstance(failed.error, FileNotFoundError) and self._leave_directory():
                    continue
                if failed.kind not in _OUT_OF_REACH:
                    raise
                # A schedd that has answered is expected back. Any other may well not exist.
                for wait in waits:
                    if not wait._schedd_has_answered:
                        wait._fail(failed.error)
            for wait in waits:
                if wait is not self and not wait._awaited:
                    wait.end()
            watch.last_poll = yield Now()
            watch.poll_took = watch.last_poll - began

    def _poll(self, schedd: ScheddRef, waits: set[Wait]) -> Plan[int]:
        """Resolve the futures of the jobs that have ended, and return how many those were."""
        jobs, through_holds = self._still_awaited(waits)
        if not jobs:
            return 0
        states: dict[Asked, JobState] = {}
        for selection in selecting.selections(jobs):
            ended_jobs = following.ended_jobs(schedd, selection, through_holds)
            reports = yield from self._caller.plan(ended_jobs)
            states.update(states_of(reports, selection, schedd, self._caller.client))
        for wait in waits:
            wait._schedd_has_answered = True
        if not states:
            return 0
        return (yield from self._resolve_ended(waits, states))

    @staticmethod
    def _still_awaited(waits: set[Wait]) -> tuple[list[Chosen], Ids]:
        """Drop cancelled futures. Return the jobs that are left, and those that no hold ends."""
        jobs: list[Chosen] = []
        through_holds: set[tuple[int, int | None]] = set()
        until_held: set[tuple[int, int | None]] = set()
        for wait in waits:
            wait._awaited = [each for each in wait._awaited if not is_cancelled(each.future)]
            jobs += (each.job for each in wait._awaited)
            numbers = ((each.job.cluster, each.job.proc) for each in wait._awaited)
            if wait._through_holds:
                through_holds.update(numbers)
            else:
                until_held.update(numbers)
        return jobs, by_cluster(through_holds - until_held)

    @staticmethod
    def _resolve_ended(waits: set[Wait], states: dict[Asked, JobState]) -> Plan[int]:
        resolved = 0
        for wait in waits:
            rest = []
            for each in wait._awaited:
                state = states.get(asked(each.job))
                if state is None or (state.state == "held" and wait._through_holds):
                    rest.append(each)
                    continue
                resolve(each.future, state, None)
                resolved += 1
                if resolved % _RESOLVED_AT_ONCE == 0:
                    yield Sleep(0.001)
            wait._awaited = rest
        return resolved

    def _leave_directory(self) -> bool:
        """Go on without the caller's directory, which may be gone. False the second time."""
        old = self._caller.snapshot
        self._caller.snapshot = old._replace(setup=old.setup_in_root())
        return self._caller.snapshot != old

    # The methods of `Sink`, by which the supervisor tells of the request as a whole

    def begin(self) -> bool:
        return True  # A future begins only as it is resolved, so it can be cancelled until then.

    def finish(self, value: object, error: Exception | None) -> None:
        """An error that ends the request fails all the futures that are left."""
        self._forget()
        if isinstance(error, (Expired, CallTimeout, PoolClosed)):
            cause = error.__cause__
            if self._request.run.aborted:
                error = PoolClosed("the pool was shut down before the job ended; the job goes on")
            else:
                error = CallTimeout("the job did not end within the wait's timeout; it goes on")
            error.__cause__ = cause
        if error:
            self._fail(error)

    def cancel(self) -> bool:
        cancelled = [each.future.cancel() for each in self._awaited]  # `all` would stop early.
        return all(cancelled)

    def orphan(self, error: Exception) -> None:
        self._forget()
        for each in self._awaited:
            orphan(each.future, error)

    def _fail(self, error: Exception) -> None:
        awaited = self._awaited
        self._awaited = []
        for each in awaited:
            resolve(each.future, None, error)

    def _forget(self) -> None:
        self._unfinished.discard(self)
        self._watch.waits.discard(self)
        self._pool = None
