"""What `WorkerPool.events` returns."""

from __future__ import annotations

import math
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .._client.caller import Caller
from .._client.client import Client
from .._client.options import number
from .._supervisor.request import Plan
from .._wire import operations as ops
from .._wire.messages import ParsedEvents
from ..errors import CallTimeout, EventLogError, PoolClosed, WorkerCrashed
from . import cursors
from .event import JobEvent
from .reader import Entry, Reader

_MIN_PAUSE, _MAX_PAUSE = 0.01, 0.5  # seconds between two looks at a log that has nothing new


class _Parse(NamedTuple):
    """Have a worker parse these events."""

    entries: list[Entry]


class _Pause(NamedTuple):
    """Wait before looking at the log again."""

    seconds: float


class EventStream:
    """A log's events, for `for` and `async for`. It serves one consumer at a time.

    It holds no file, thread or worker, so it need not be closed. An error, an interrupt or a
    cancellation loses nothing: asking again goes on from the same event.
    """

    def __init__(
        self,
        pool: object,
        client: Client,
        path: str | os.PathLike[str],
        cursor: str | None,
        follow: bool,
        timeout: float | None,
        kept: int | None = None,
    ) -> None:
        if not isinstance(path, (str, os.PathLike)):
            raise TypeError(f"path must be text or a Path, not {type(path).__name__}")
        if timeout is not None:
            number("timeout", timeout, zero=True)
        self._pool = pool  # A pool shuts down when nothing refers to it.
        self._client = client
        self._follow = follow
        self._timeout = math.inf if timeout is None else timeout
        self._closed = False
        self._ready: deque[JobEvent] = deque()
        # After a crash, events are parsed in smaller batches, to find the one that causes it.
        self._batch_limit: int | None = None
        start = None if cursor is None else cursors.parse(cursor)
        self._reader = Reader(os.path.abspath(os.fsdecode(path)), start, kept)
        self._cursor: cursors.Cursor | str = self._reader.cursor

    @property
    def cursor(self) -> str:
        """The position after the last event given, or else where this stream began."""
        return str(self._cursor)

    def close(self) -> None:
        """End the iteration. Any thread may call this, also while another waits."""
        self._closed = True

    def __enter__(self) -> EventStream:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __iter__(self) -> EventStream:
        return self

    def __aiter__(self) -> EventStream:
        return self

    def __next__(self) -> JobEvent:
        for task in () if self._ready else self._tasks_until_ready():
            if isinstance(task, _Parse):
                with self._parsing(task.entries) as (caller, plan):
                    self._queue_parsed(task.entries, caller.wait(plan))
            else:
                time.sleep(task.seconds)
        return self._pop_ready(StopIteration)

    async def __anext__(self) -> JobEvent:
        import asyncio

        for task in self._tasks_until_ready():
            if isinstance(task, _Parse):
                with self._parsing(task.entries) as (caller, plan):
                    self._queue_parsed(task.entries, await caller.future(plan))
            else:
                await asyncio.sleep(task.seconds)
        return self._pop_ready(StopAsyncIteration)

    def _tasks_until_ready(self) -> Iterator[_Parse | _Pause]:
        """Yield what must be done until an event is ready or the stream ends.

        Each task involves waiting, which `__next__` and `__anext__` do in their own ways.
        """
        started = time.monotonic()
        while not self._ready and not self._closed:
            if self._client.supervisor.closed:
                raise PoolClosed(f"the pool that was reading {self._reader.path} is shut down")
            if entries := self._reader.read():
                yield _Parse(entries[: self._batch_limit])
                continue
            if not self._follow:
                return
            waited = time.monotonic() - started
            if waited >= self._timeout:
                raise CallTimeout(f"{self._reader.path} had no new event in {self._timeout} s")
            yield _Pause(min(max(waited / 8, _MIN_PAUSE), _MAX_PAUSE, self._timeout - waited))

    @contextmanager
    def _parsing(self, entries: list[Entry]) -> Iterator[tuple[Caller, Plan[ParsedEvents]]]:
        """Give the plan that parses `entries`, and handle a crash while the block runs it."""
        caller = Caller(self._client, "events")
        try:
            yield caller, caller.plan(ops.parse_events([entry.text for entry in entries]))
        except WorkerCrashed as crash:
            if len(entries) > 1:
                self._batch_limit = 1
            elif crash.cause in ("killed", "unknown"):  # The event is probably not to blame.
                raise
            else:
                raise self._parse_error(entries[0], f"they crash: {crash.cause}") from crash

    def _queue_parsed(self, entries: list[Entry], reply: ParsedEvents) -> None:
        """Queue the events that the worker could parse, and move the reader past them."""
        if not reply.ads:
            raise self._parse_error(entries[0], str(reply.problem))
        events = []
        for entry, ad, timestamp, text in zip(entries, reply.ads, reply.timestamps, reply.texts):
            data = ad._data  # The bindings always spell these names so, and give plain numbers.
            ids = data.get("Cluster", -1), data.get("Proc", -1)
            events.append(JobEvent(entry.after, data["EventTypeNumber"], *ids, timestamp, text, ad))
        self._reader.cursor, self._ready = entries[len(events) - 1].after, deque(events)
        self._batch_limit = self._batch_limit and self._batch_limit * 2

    def _pop_ready(self, end: type[Exception]) -> JobEvent:
        if self._closed or not self._ready:
            raise end
        self._cursor = self._ready[0]._cursor
        return self._ready.popleft()

    def _parse_error(self, entry: Entry, reason: str) -> EventLogError:
        return EventLogError(
            f"{self._reader.path} has a damaged event, which the bindings cannot parse ({reason}): "
            f"it reads {entry.text[:60]!r}",
            cursor=str(entry.after),
        )
