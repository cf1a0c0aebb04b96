"""`WorkerPool.wait`: resolve a future for each job when the poll sees its end."""

from __future__ import annotations

from itertools import count
from typing import NamedTuple

from .._core.future import Future, is_cancelled, new_future, orphan, resolve
from .._core.future_list import FutureList
from .._core.plans import Plan, Sleep
from .._daemons.schedd_caller import ScheddCaller
from .._jobs import selecting
from .._jobs.selecting import Chosen, Part
from .polling import Follower, Followers, start_all
from .sources import Asked, Interest, LookOptions, asked
from .state import JobState

_RESOLVED_AT_ONCE = 1000  # futures, after which other requests get their turn
_resolved = count(1)  # It counts across waits, as a poll may end 100,000 of one job each.


def start_wait(
    pool: object,
    followers: Followers,
    caller: ScheddCaller,
    jobs: list[Chosen],
    through_holds: bool,
    options: LookOptions,
) -> FutureList[JobState]:
    """Return a future for each job, in order."""
    futures = FutureList(new_future(caller.client.supervisor) for _ in jobs)
    parts = [part for part in selecting.by_schedd(caller, jobs) if part.jobs]
    start_all([_Wait(pool, followers, part, futures, through_holds, options) for part in parts])
    return futures


class _Awaited(NamedTuple):
    job: Chosen
    future: Future[JobState]


class _Wait(Follower):
    def __init__(
        self,
        pool: object,
        followers: Followers,
        part: Part,
        futures: list[Future[JobState]],
        through_holds: bool,
        options: LookOptions,
    ) -> None:
        super().__init__(pool, followers, part.caller, through_holds, options)
        self._awaited = [_Awaited(job, futures[at]) for job, at in zip(part.jobs, part.positions)]

    @property
    def is_done(self) -> bool:
        return not self._awaited

    def interests(self) -> list[Interest]:
        self._awaited = [each for each in self._awaited if not is_cancelled(each.future)]
        return [Interest([each.job for each in self._awaited], self._unended, self._options)]

    def take(self, states: dict[Asked, JobState]) -> Plan[bool]:
        rest = []
        for each in self._awaited:
            state = states.get(asked(each.job))
            if state is None or state.state.value in self._unended:
                rest.append(each)
                continue
            resolve(each.future, state, None)
            if next(_resolved) % _RESOLVED_AT_ONCE == 0:
                yield Sleep(0.001)
        has_news = len(rest) < len(self._awaited)
        self._awaited = rest
        return has_news

    def fail(self, error: Exception) -> None:
        awaited = self._awaited
        self._awaited = []
        for each in awaited:
            resolve(each.future, None, error)

    def cancel(self) -> bool:
        cancelled = [each.future.cancel() for each in self._awaited]  # `all` would stop early.
        return all(cancelled)

    def orphan(self, error: Exception) -> None:
        self.forget()
        for each in self._awaited:
            orphan(each.future, error)
