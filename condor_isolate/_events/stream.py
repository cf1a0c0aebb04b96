"""`EventStream`: wait for a log's events, have a worker parse them in batches, and hand them out.

A signal handler can raise, or read from the same stream, at almost any moment. Two rules keep that
from losing or repeating an event:

1. An event is given by deleting it from its batch, which also moves the stream's position. Between
   that `del` and the `return` of the event nothing may be called, not even the exit of a `with`
   block, because Python runs signal handlers after calls.
2. The next batch is prepared with a copy of the reader. It is thrown away if the stream's batch has
   been replaced meanwhile, because a signal handler has then read the same events.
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
from . import cursors
from .event import JobEvent
from .reader import Entry, Reader
from .worker.parsing import ParsedEvents, parse_events

# The pause between two looks at a log that has nothing new is a share of the time waited so far.
_PAUSE_SHARE = 1 / 8
_MIN_PAUSE = 0.01  # seconds
_MAX_PAUSE = 0.5
_LARGE_BATCH = 50  # events; a log with so many unread ones probably has more


class _Batch(NamedTuple):
    """Events that were parsed together."""

    unread: list[JobEvent]  #: The last is given first. The list only ever shrinks.
    positions: list[cursors.Cursor | str]  #: the stream's position, by the length of `unread`


class _Parse(NamedTuple):
    """Have a worker parse these events."""

    entries: list[Entry]
    begun: Future[ParsedEvents] | None = None  #: the request, if it was made ahead
    follows: _Batch | None = None  #: the stream's used-up batch, which these are to replace


class _Pause(NamedTuple):
    """Wait before looking at the log again."""

    seconds: float


@public
class EventStream:
    """The events of a job event log, as `WorkerPool.events` returns them.

    Iterate with `for` or `async for`, which gives `JobEvent`s. A stream serves one consumer at a
    time. It holds no file, thread or worker, so it need not be closed. An error, an interrupt or a
    cancellation loses nothing: iterating again goes on from the same event.

    Raises:
        CallTimeout: No event came within the stream's `timeout`.
        EventGap: The log was truncated or replaced, or a rotated file is gone. Read the log
            with no cursor to get the events that it has now.
        EventLogError: The file is no event log, or an event is damaged. The error's `cursor`,
            unless it is None, skips the damage.
        OSError: The log is missing or cannot be read.
        ValueError: The cursor is from another log.
        PoolClosed: The pool was shut down.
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
        if timeout is None:
            timeout = math.inf
        else:
            number("timeout", timeout, zero=True)
        self._pool = pool  # A pool shuts down when nothing refers to it.
        self._client = client
        self._follow = follow
        self._timeout = timeout
        self._closed = False
        # After a crash, events are parsed in smaller batches, to find the one that causes it.
        self._batch_limit: int | None = None
        #: The next batch, by the process that asked for it and the cursor at which it starts.
        self._ahead: dict[tuple[int, cursors.Cursor], _Parse] = {}
        start = None
        if cursor is not None:
            start = cursors.parse(cursor)
        self._reader = Reader(os.path.abspath(os.fsdecode(path)), start, kept)
        self._batch = _Batch([], [self._reader.cursor])

    @property
    def cursor(self) -> str:
        """The position after the last event given, or else where this stream began."""
        batch = self._batch
        return str(batch.positions[len(batch.unread)])

    def close(self) -> None:
        """End the iteration. Any thread or signal handler may call this, even during a wait."""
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
                    if task.begun is None:
                        caller, plan = self._request(task.entries)
                        parsed = caller.wait(plan)
                    else:
                        parsed = task.begun.result()
                    self._queue_parsed(task, parsed)
        if self._closed:
            return []
        return self._batch.unread

    async def __anext__(self) -> JobEvent:
        import asyncio

        for task in self._tasks_until_ready():
            if isinstance(task, _Pause):
                await asyncio.sleep(task.seconds)
                continue
            with self._handling_crash(task.entries):
                future = task.begun
                if future is None:
                    future = self._begin_parsing(task.entries)
                parsed = await future
                self._queue_parsed(task, parsed)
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
        while True:
            batch = self._batch
            if batch.unread or self._closed:
                return
            if self._client.supervisor.closed:
                raise PoolClosed(f"the pool that was reading {self._reader.path} is shut down")
            del batch.positions[1:]  # A stream that waits should take little memory.
            reader = copy.copy(self._reader)
            task = self._next_parse(reader)
            if self._batch is not batch:  # A signal handler has read on meanwhile.
                continue
            self._reader = reader
            if task.entries:
                if len(task.entries) >= _LARGE_BATCH and self._batch_limit is None:
                    self._parse_ahead(task.entries[-1].after)
                yield task._replace(follows=batch)
            elif self._follow:
                yield self._pause(time.monotonic() - started)
            else:
                return

    def _next_parse(self, reader: Reader) -> _Parse:
        """The task of parsing the events after the reader's cursor, which may be none."""
        ahead = self._ahead.get((os.getpid(), reader.cursor))
        self._ahead = {}
        if ahead is not None:
            return ahead
        return _Parse(reader.read()[: self._batch_limit])

    def _pause(self, waited: float) -> _Pause:
        """The pause before the next look at the log. Raises `CallTimeout` if no time is left."""
        if waited >= self._timeout:
            raise CallTimeout(f"{self._reader.path} had no new event in {self._timeout} s")
        seconds = max(waited * _PAUSE_SHARE, _MIN_PAUSE)
        return _Pause(min(seconds, _MAX_PAUSE, self._timeout - waited))

    def _parse_ahead(self, start: cursors.Cursor) -> None:
        """Have a worker parse the batch at `start`, while the consumer goes through this one."""
        reader = copy.copy(self._reader)
        reader.cursor = start
        with suppress(Exception):  # Whatever is wrong will be met again when its turn comes.
            if entries := reader.read():
                task = _Parse(entries, self._begin_parsing(entries))
                self._ahead = {(os.getpid(), start): task}

    def _begin_parsing(self, entries: list[Entry]) -> Future[ParsedEvents]:
        caller, plan = self._request(entries)
        return caller.future(plan)

    def _request(self, entries: list[Entry]) -> tuple[Caller, Plan[ParsedEvents]]:
        caller = Caller(self._client, "events")
        return caller, caller.plan(parse_events([entry.text for entry in entries]))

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
        events = _events_of(entries, reply)
        end = entries[len(events) - 1].after
        events.reverse()
        positions = [event._cursor for event in events]
        positions.append(self._batch.positions[0])
        batch = _Batch(events, positions)
        if self._batch is not task.follows:  # A signal handler has read these events meanwhile.
            return
        self._reader.cursor = end
        self._batch = batch
        if self._batch_limit is not None:
            self._batch_limit *= 2

    def _parse_error(self, entry: Entry, reason: str) -> EventLogError:
        return EventLogError(
            f"{self._reader.path} has a damaged event, which the bindings cannot parse ({reason}): "
            f"it reads {entry.text[:60]!r}",
            cursor=str(entry.after),
        )


def _events_of(entries: list[Entry], reply: ParsedEvents) -> list[JobEvent]:
    """The events in a worker's reply, each with the cursor of its entry."""
    ads = cast("list[ClassAd]", reply.ads)
    events = []
    for entry, ad, timestamp, text in zip(entries, ads, reply.timestamps, reply.texts):
        # The bindings always spell these names so and give plain numbers, so the ad's own lookup,
        # which is slower, is not needed.
        data = ad._data
        kind = data["EventTypeNumber"]
        cluster = data.get("Cluster", -1)
        proc = data.get("Proc", -1)
        events.append(JobEvent(entry.after, kind, cluster, proc, timestamp, text, ad))
    return events
