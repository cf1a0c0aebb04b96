"""What `WorkerPool.events` returns."""

from __future__ import annotations

import math
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._client import Caller, Client
from .._options import number
from .._supervisor.replay import READ
from .._supervisor.steps import Plan
from ..errors import CallTimeout, EventLogError, PoolClosed, WorkerCrashed
from . import cursors
from .event import JobEvent
from .reader import Entry, Reader

_MIN_PAUSE, _MAX_PAUSE = 0.01, 0.5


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
        self._pool = pool  # which would shut down if nothing held it
        self._client = client
        self._follow = follow
        self._timeout = math.inf if timeout is None else timeout
        self._closed = False
        self._ready: deque[JobEvent] = deque()
        self._batch: int | None = None  # a limit, while we look for an event that kills workers
        start = None if cursor is None else cursors.parse(cursor)
        self._reader = Reader(os.path.abspath(os.fsdecode(path)), start, kept)
        #: Resumes after the last event given, or where this stream began.
        self.cursor = str(self._reader.cursor)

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
        for step in self._steps():
            if isinstance(step, list):
                with self._parsing(step) as (caller, plan):
                    self._accept(step, caller.wait(plan))
            else:
                time.sleep(step)
        return self._take(StopIteration)

    async def __anext__(self) -> JobEvent:
        import asyncio

        for step in self._steps():
            if isinstance(step, list):
                with self._parsing(step) as (caller, plan):
                    self._accept(step, await caller.future(plan))
            else:
                await asyncio.sleep(step)
        return self._take(StopAsyncIteration)

    def _steps(self) -> Iterator[list[Entry] | float]:
        """Events to parse and seconds to wait, until an event is ready or the stream ends."""
        started = time.monotonic()
        while not self._ready and not self._closed:
            if self._client.supervisor.closed:
                raise PoolClosed(f"the pool that was reading {self._reader.path} is shut down")
            if entries := self._reader.read():
                yield entries[: self._batch]
                continue
            if not self._follow:
                return
            waited = time.monotonic() - started
            if waited >= self._timeout:
                raise CallTimeout(f"{self._reader.path} had no new event in {self._timeout} s")
            yield min(max(waited / 8, _MIN_PAUSE), _MAX_PAUSE, self._timeout - waited)

    @contextmanager
    def _parsing(self, entries: list[Entry]) -> Iterator[tuple[Caller, Plan[Any]]]:
        caller = Caller(self._client, "events")
        try:
            yield caller, caller.plan(READ, "events:parse", [entry.text for entry in entries])
        except WorkerCrashed as crash:
            if len(entries) > 1:
                self._batch = 1
            elif crash.cause in ("killed", "unknown"):  # That says nothing against the event.
                raise
            else:
                raise self._unreadable(entries[0], f"they crash: {crash.cause}") from crash

    def _accept(self, entries: list[Entry], reply: list[Any]) -> None:
        parsed, problem = reply
        if not parsed:
            raise self._unreadable(entries[0], problem)
        events = [JobEvent(str(entry.after), *fields) for entry, fields in zip(entries, parsed)]
        self._reader.cursor, self._ready = entries[len(events) - 1].after, deque(events)
        self._batch = self._batch and self._batch * 2

    def _take(self, end: type[Exception]) -> JobEvent:
        if self._closed or not self._ready:
            raise end
        self.cursor = self._ready[0].cursor
        return self._ready.popleft()

    def _unreadable(self, entry: Entry, reason: str) -> EventLogError:
        return EventLogError(
            f"{self._reader.path} has a damaged event, which the bindings cannot parse ({reason}): "
            f"it reads {entry.text[:60]!r}",
            cursor=str(entry.after),
        )
