"""`WorkerPool.watch`: hand out each change of state that the poll sees.

The poll passes its news along a chain of futures. Each gives a `_Link`, with the news of one poll
and the future of the next link. So the poll never waits for the consumer, and a consumer that is
interrupted loses nothing.
"""

from __future__ import annotations

import weakref
from collections import deque
from typing import NamedTuple

from .._core.future import Future, begin, new_future, orphan, resolve
from .._core.plans import Plan
from .._core.supervisor import Supervisor
from .._core.wire.naming import public
from .._daemons.schedd_caller import ScheddCaller
from .._jobs import selecting
from .._jobs.selecting import Chosen, Part
from .polling import Follower, Followers, abort_all, start_all
from .sources import Asked, Interest, LookOptions, asked
from .state import JobState


class _Link(NamedTuple):
    news: deque[JobState | Exception]
    next: Future[_Link] | None  #: None once every job has ended


class _Chain:
    """The end of the chain to which one follower for each schedd adds."""

    def __init__(self, supervisor: Supervisor, writers: int) -> None:
        self._supervisor = supervisor
        self._writers = writers  # how many have yet to add their last news
        self.last: Future[_Link] | None = self._new_future()

    def add(self, news: list[JobState | Exception], *, is_last: bool) -> None:
        future = self.last
        assert future
        if is_last:
            self._writers -= 1
        self.last = self._new_future()
        resolve(future, _Link(deque(news), self.last), None)

    def _new_future(self) -> Future[_Link] | None:
        if not self._writers:
            return None
        future = new_future(self._supervisor)
        begin(future)  # Cancelling a task that awaits it must not break the chain.
        return future


@public
class JobWatch:
    """The changing states of jobs, for `for` and `async for`, as `WorkerPool.watch` gives them.

    It yields each job's present `JobState`, and then one for each change that a poll sees. It ends
    when every job has ended. An interrupt, or a task that is cancelled, loses no state. Dropping
    it, calling `close` or leaving its `with` block ends the watching, and leaves the jobs alone.
    Only a pool makes one: the constructor is private.

    Raises:
        CallTimeout: Some jobs had not ended within the watch's `timeout`.
        PoolClosed: The pool was shut down first.

        An error ends the watching on one schedd. Iterate further for the jobs of any others.
    """

    def __init__(
        self,
        pool: object,
        followers: Followers,
        caller: ScheddCaller,
        jobs: list[Chosen],
        through_holds: bool,
        options: LookOptions,
    ) -> None:
        parts = [part for part in selecting.by_schedd(caller, jobs) if part.jobs]
        chain = _Chain(caller.client.supervisor, len(parts))
        self._link = _Link(deque(), chain.last)
        watches = [_Watch(pool, followers, part, chain, through_holds, options) for part in parts]
        self._stop = weakref.finalize(self, abort_all, watches)
        self._stop.atexit = False
        start_all(watches)

    def close(self) -> None:
        """Stop watching. Iterating then yields nothing more."""
        self._stop()

    def __enter__(self) -> JobWatch:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __iter__(self) -> JobWatch:
        return self

    def __next__(self) -> JobState:
        while future := self._future_to_wait_for():
            self._link = future.result()
        return self._oldest_news(StopIteration)

    def __aiter__(self) -> JobWatch:
        return self

    async def __anext__(self) -> JobState:
        while future := self._future_to_wait_for():
            self._link = await future
        return self._oldest_news(StopAsyncIteration)

    def _future_to_wait_for(self) -> Future[_Link] | None:
        if self._link.news or not self._stop.alive:
            return None
        return self._link.next

    def _oldest_news(self, stop: type[Exception]) -> JobState:
        if not (self._link.news and self._stop.alive):
            raise stop
        news = self._link.news.popleft()
        if isinstance(news, Exception):
            raise news
        return news


class _Watched(NamedTuple):
    job: Chosen
    last_state: frozenset[str]  #: the state that the caller last heard of, if any


class _Watch(Follower):
    def __init__(
        self,
        pool: object,
        followers: Followers,
        part: Part,
        chain: _Chain,
        through_holds: bool,
        options: LookOptions,
    ) -> None:
        super().__init__(pool, followers, part.caller, through_holds, options)
        self._watched = [_Watched(job, frozenset()) for job in part.jobs]
        self._chain = chain

    @property
    def is_done(self) -> bool:
        return not self._watched

    def interests(self) -> list[Interest]:
        by_state: dict[frozenset[str], list[Chosen]] = {}
        for job, last_state in self._watched:
            by_state.setdefault(last_state, []).append(job)
        return [Interest(jobs, last_state, self._options) for last_state, jobs in by_state.items()]

    def take(self, states: dict[Asked, JobState]) -> Plan[bool]:
        yield from ()  # This plan has no step to take.
        news: list[JobState | Exception] = []
        rest = []
        for each in self._watched:
            state = states.get(asked(each.job))
            if state is None or state.state.value in each.last_state:
                rest.append(each)
                continue
            news.append(state)
            if state.state.value in self._unended:
                # From here on a bare id stands for the job that it has turned out to be.
                job = each.job._replace(origin=state.id._origin)
                rest.append(_Watched(job, frozenset([state.state.value])))
        if news:
            self._watched = rest
            self._chain.add(news, is_last=not rest)
        return bool(news)

    def fail(self, error: Exception) -> None:
        if self.is_done:
            return
        self._watched = []
        self._chain.add([error], is_last=True)

    def cancel(self) -> bool:
        return False

    def orphan(self, error: Exception) -> None:
        self.forget()
        if self._chain.last is not None:
            orphan(self._chain.last, error)
