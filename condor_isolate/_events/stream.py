"""What `WorkerPool.events` returns.

An event is given by deleting it from its batch, which also moves the stream's position. Between
that `del` and the `return` of the event nothing may be called, not even the exit of a `with`
block. Python runs signal handlers after calls, and one that raised there would lose the event.
"""

from __future__ import annotations

import copy
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, cast

from .._ads.classad import ClassAd
from .._core.client import Caller, Client
from .._core.future import Future
from .._core.options import number
from .._core.plans import Plan
from .._core.wire.naming import public
from ..errors import CallTimeout, EventLogError, PoolClosed, WorkerCrashed
from . import cursors, worker
from .event import JobEvent
from .reader import Entry, Reader
from .worker import ParsedEvents

_MIN_PAUSE, _MAX_PAUSE = 0.01, 0.5  # seconds between two looks at a log that has nothing new
_LARGE_BATCH = 50  # events; a log with so many unread ones probably has more


class _Batch(NamedTuple):
    """Events that were parsed together."""

    unread: list[JobEvent]  #: The last is given first. The list only ever shrinks.
    positions: list[cursors.Cursor | str]  #: the stream's position, by the length of `unread`


class _Parse(NamedTuple):
    """Have a worker parse these events."""

    entries: list[Entry]
    begun: Future[ParsedEvents] | None = None  #: the request, if it was made ahead
    follows: _Batch | None = None  #: the batch that was used up when their turn came


class _Pause(NamedTuple):
    """Wait before looking at the log again."""

    seconds: float


@public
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
        # After a crash, events are parsed in smaller batches, to find the one that causes it.
        self._batch_limit: int | None = None
        #: The next batch, by the process that asked for it and the cursor at which it starts.
        self._ahead: dict[tuple[int, cursors.Cursor], _Parse] = {}
        start = None if cursor is None else cursors.parse(cursor)
        self._reader = Reader(os.path.abspath(os.fsdecode(path)), start, kept)
        self._batch = _Batch([], [self._reader.cursor])

    @property
    def cursor(self) -> str:
        """The position after the last event given, or else where this stream began."""
        batch = self._batch
        return str(batch.positions[len(batch.unread)])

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
        unread = self._unread()
        if not unread:
            raise StopIteration
        event = unread[-1]
        del unread[-1]
        return event

    def _unread(self) -> list[JobEvent]:
        """Wait for events, and return the `unread` of their batch. It is empty at the end."""
        if not self._batch.unread:
            for task in self._tasks_until_ready():
                if isinstance(task, _Pause):
                    time.sleep(task.seconds)
                    continue
                with self._handling_crash(task.entries):
                    if task.begun:
                        parsed = task.begun.result()
                    else:
                        parsed = Caller.wait(*self._request(task.entries))
                    self._queue_parsed(task, parsed)
        if self._closed:
            return []
        return self._batch.unread

    async def __anext__(self) -> JobEvent:
        import asyncio

        for task in self._tasks_until_ready():
            if isinstance(task, _Parse):
                with self._handling_crash(task.entries):
                    future = task.begun or Caller.future(*self._request(task.entries))
                    self._queue_parsed(task, await future)
            else:
                await asyncio.sleep(task.seconds)
        unread = self._batch.unread
        if self._closed or not unread:
            raise StopAsyncIteration
        event = unread[-1]
        del unread[-1]
        return event

    def _tasks_until_ready(self) -> Iterator[_Parse | _Pause]:
        """Yield what must be done until an event is ready or the stream ends.

        Each task involves waiting, which `__next__` and `__anext__` do in their own ways.
        """
        started = time.monotonic()
        while not (batch := self._batch).unread and not self._closed:
            if self._client.supervisor.closed:
                raise PoolClosed(f"the pool that was reading {self._reader.path} is shut down")
            del batch.positions[1:]  # A stream that waits should take little memory.
            # A signal handler may read on at any moment, so the stream's reader is left alone.
            reader = copy.copy(self._reader)
            ahead = self._ahead.get((os.getpid(), reader.cursor))
            self._ahead = {}
            task = ahead or _Parse(reader.read()[: self._batch_limit])
            if self._batch is not batch:
                continue
            self._reader = reader
            if task.entries:
                if len(task.entries) >= _LARGE_BATCH and not self._batch_limit:
                    self._parse_ahead(task.entries[-1].after)
                yield task._replace(follows=batch)
                continue
            if not self._follow:
                return
            waited = time.monotonic() - started
            if waited >= self._timeout:
                raise CallTimeout(f"{self._reader.path} had no new event in {self._timeout} s")
            yield _Pause(min(max(waited / 8, _MIN_PAUSE), _MAX_PAUSE, self._timeout - waited))

    def _parse_ahead(self, start: cursors.Cursor) -> None:
        """Have a worker parse the batch after this one, while the consumer works through this."""
        reader = copy.copy(self._reader)
        reader.cursor = start
        with suppress(Exception):  # Whatever is wrong will be met again when its turn comes.
            if entries := reader.read():
                self._ahead = {
                    (os.getpid(), start): _Parse(entries, Caller.future(*self._request(entries)))
                }

    def _request(self, entries: list[Entry]) -> tuple[Caller, Plan[ParsedEvents]]:
        caller = Caller(self._client, "events")
        return caller, caller.plan(worker.parse_events([entry.text for entry in entries]))

    @contextmanager
    def _handling_crash(self, entries: list[Entry]) -> Iterator[None]:
        """If parsing `entries` crashes the worker, find the event that is to blame."""
        try:
            yield
        except WorkerCrashed as crash:
            if len(entries) > 1:
                self._batch_limit = 1
            elif crash.cause in ("killed", "unknown"):  # The event is probably not to blame.
                raise
            else:
                raise self._parse_error(entries[0], f"they crash: {crash.cause}") from crash

    def _queue_parsed(self, task: _Parse, reply: ParsedEvents) -> None:
        """Queue the events that the worker could parse, and move the reader past them."""
        entries = task.entries
        if not reply.ads:
            raise self._parse_error(entries[0], str(reply.problem))
        ads = cast("list[ClassAd]", reply.ads)
        events = []
        for entry, ad, timestamp, text in zip(entries, ads, reply.timestamps, reply.texts):
            data = ad._data  # The bindings always spell these names so, and give plain numbers.
            ids = data.get("Cluster", -1), data.get("Proc", -1)
            events.append(JobEvent(entry.after, data["EventTypeNumber"], *ids, timestamp, text, ad))
        end = entries[len(events) - 1].after
        events.reverse()
        positions = [event._cursor for event in events]
        batch = _Batch(events, [*positions, self._batch.positions[0]])
        if self._batch is not task.follows:  # A signal handler has read these events meanwhile.
            return
        self._reader.cursor = end
        self._batch = batch
        self._batch_limit = self._batch_limit and self._batch_limit * 2

    def _parse_error(self, entry: Entry, reason: str) -> EventLogError:
        return EventLogError(
            f"{self._reader.path} has a damaged event, which the bindings cannot parse ({reason}): "
            f"it reads {entry.text[:60]!r}",
            cursor=str(entry.after),
        )
