"""`JobEventLog` and `JobEvent`, built on the reader that `WorkerPool.events` uses.

The position in the log is kept in this process, so it outlasts any worker.

Both classes have private attributes of v2's: real pickles hold `_filename` and `_deadline`, and a
worker builds a real event from `_data` and `_event_text`.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from .._core.wire.values import Tagged
from .._events import cursors
from .._events.event import JobEvent as ParsedEvent
from .._events.stream import EventStream
from ..errors import EventLogError, IsolateError
from .proxy import NEW_OBJECT, Proxy, check_pickle_format
from .worker.arguments import MethodCall, Recipe

# While a log has nothing new, the pause between two looks is this share of the time waited so far,
# within these limits in seconds.
_PAUSE_SHARE = 1 / 8
_MIN_PAUSE = 0.01
_MAX_PAUSE = 0.25
#: The attributes that are left out of a pickle.
_NOT_PICKLED = (
    "_stream",
    "_offer",
    "_descriptor",
    "_close_descriptor",
    "_stream_locks",
    "_stream_zone",
)


class _Offer(NamedTuple):
    """The next event, which belongs to whoever deletes it from its batch.

    It is the last of a list that only shrinks, so a second deletion raises `IndexError`.
    """

    unread: list[ParsedEvent]
    place: int


class JobEventLog(Proxy):
    _deadline = 0  #: when iterating stops waiting, in seconds since the epoch; 0 for never
    _closed = False
    _offer = _Offer([], 0)
    #: Open on the file, so that we go on reading it if it loses its name, as the bindings do.
    _descriptor: int | None = None
    _close_descriptor: Callable[[], object] | None = None
    #: One for each process, as a fork can inherit a lock that is held.
    _stream_locks: dict[int, threading.RLock]

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self._construct(*args, **kwargs)  # It raises what the bindings raise for this file.
        self._filename = os.fsdecode(MethodCall("__call__", args, kwargs).argument(0, "filename"))
        self._open(os.path.abspath(self._filename), None)

    def events(self, stop_after: int | None = None) -> object:
        if not isinstance(stop_after, (int, type(None))):
            self._call_real("events", stop_after)  # It raises, in the bindings' own words.
        if stop_after is None:
            self._deadline = 0
        else:
            self._deadline = int(time.time() + stop_after)
        return self

    def close(self) -> None:
        self._closed = True
        if self._close_descriptor:
            self._close_descriptor()

    def __enter__(self) -> object:
        self._deadline = 0
        return self

    def __exit__(self, *details: object) -> object:
        self.close()
        return False

    def __iter__(self) -> object:
        return self

    def __next__(self) -> object:
        started = time.monotonic()
        while not self._closed:
            offer = self._next_offer()
            if offer:
                # The lock is released by now, so no call comes between the `del` and the `return`.
                # An interrupt therefore leaves the event either unread or with the caller.
                try:
                    event = self._look_alike(offer.unread[offer.place])
                    del offer.unread[offer.place]
                except IndexError:  # Another thread or a signal handler has taken it.
                    continue
                return event
            pause = (time.monotonic() - started) * _PAUSE_SHARE
            pause = min(max(pause, _MIN_PAUSE), _MAX_PAUSE)
            if self._deadline:
                pause = min(pause, self._deadline - time.time())
                if pause <= 0:
                    break
            time.sleep(pause)
        raise StopIteration("All events processed")

    def __repr__(self) -> str:
        offset = cursors.parse(self._stream.cursor).mark.offset
        return f"JobEventLog(filename={self._filename}, deadline={self._deadline}, offset={offset})"

    # Copies and pickles

    def __reduce__(self) -> tuple[object, ...]:
        return NEW_OBJECT, (type(self),), self._state()

    def _state(self) -> tuple[object, ...]:
        attributes = {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}
        return 1, (attributes, self._stream.cursor)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if not isinstance(state[0], int):
            self._restore_real_pickle(state)
            return
        version, content = state
        check_pickle_format(version)
        attributes, cursor = content
        vars(self).update(attributes, _closed=False)
        self._open(self._followed_file, cursor)

    def _restore_real_pickle(self, state: tuple[Any, ...]) -> None:
        """The bindings' own state is the attributes, in v1 the deadline, and then an offset."""
        vars(self).update(state[0])
        JobEventLog.__init__(self, self._filename)
        if len(state) > 2:
            self._deadline = state[1]
        start = cursors.parse(self._stream.cursor)
        mark = start.mark._replace(offset=state[-1])
        self._open(self._followed_file, str(start._replace(mark=mark)))

    def __copy__(self) -> object:
        other = object.__new__(type(self))
        other.__setstate__(self._state())
        return other

    # Reading

    def _open(self, file: str, cursor: str | None) -> None:
        """Start a new stream at `cursor`, or else at the start of the file."""
        self._followed_file = file
        zone = os.environ.get("TZ")
        vars(self).setdefault("_stream_locks", {})
        if self._descriptor is None:
            with suppress(OSError):
                self._descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
                self._close_descriptor = weakref.finalize(self, os.close, self._descriptor)
        if cursor is None and self._descriptor is not None and not os.path.isfile(file):
            # The bindings accept a folder or /dev/null. The reader refuses to find their start.
            log = cursors.log_id(os.path.realpath(file))
            cursor = str(cursors.Cursor(log, cursors.Mark(os.fstat(self._descriptor).st_ino)))
        try:
            self._stream = self._stream_from(cursor)
        except IsolateError as error:
            raise self._proxy_dispatcher.catalogue.catchable(error) from None
        self._stream_zone = zone

    def _stream_from(self, cursor: str | None) -> EventStream:
        client = self._proxy_dispatcher.client
        return EventStream(None, client, self._followed_file, cursor, False, None, self._descriptor)

    def _is_no_log(self, damage: EventLogError) -> bool:
        """Whether no event comes before this damage, nor after it."""
        if cursors.parse(self._stream.cursor).mark.offset:
            return False
        while damage.cursor:
            try:
                return next(self._stream_from(damage.cursor), None) is None
            except EventLogError as further:
                damage = further
            except IsolateError:
                return False
        return True

    def _next_offer(self) -> _Offer | None:
        """The next event, if the log has one. Threads that share a log get the same offer."""
        pid = os.getpid()
        lock = self._stream_locks.get(pid)
        if lock is None:
            lock = self._stream_locks.setdefault(pid, threading.RLock())
        with lock:
            # While somebody may yet take the last offer, the stream must not be opened anew.
            offer = self._offer
            if offer.place < len(offer.unread):
                return offer
            unread = self._unread()
            place = len(unread) - 1
            if place < 0:
                return None
            offer = _Offer(unread, place)
            self._offer = offer
            return offer

    def _look_alike(self, parsed: ParsedEvent) -> object:
        event = object.__new__(self._proxy_dispatcher.catalogue.find("htcondor.JobEvent"))
        event._data = parsed._ad
        event._event_text = parsed._text
        event._time = parsed.timestamp
        return event

    def _unread(self) -> list[ParsedEvent]:
        """The stream's own list of the events that it has parsed, with the next event last."""
        # After `configure` or a change of time zone, what was parsed ahead is out of date.
        is_same_zone = self._stream_zone == os.environ.get("TZ")
        if self._stream._client is not self._proxy_dispatcher.client or not is_same_zone:
            self._open(self._followed_file, self._stream.cursor)
        try:
            return self._stream._unread()
        except IsolateError as error:
            if type(error) is EventLogError and self._is_no_log(error):
                return []  # The bindings give no events for such a file.
            if isinstance(error, EventLogError) and error.cursor:  # The bindings skip bad text.
                self._open(self._followed_file, error.cursor)
            raise self._proxy_dispatcher.catalogue.catchable(error) from error.__cause__
        except OSError as error:
            if self._closed or isinstance(error, FileNotFoundError):  # The log has nothing new.
                return []
            raise


class JobEvent(Proxy):
    _data: Mapping[Any, Any]
    _event_text: str
    _time: int | None = None

    def __init__(self, /, *args: object, **kwargs: object) -> None:
        self._construct(*args, **kwargs)

    @property
    def type(self) -> object:
        return self._proxy_dispatcher.catalogue.member(
            "htcondor.JobEventType", self._data["EventTypeNumber"]
        )

    @property
    def cluster(self) -> object:
        return self._data.get("Cluster", -1)

    @property
    def proc(self) -> object:
        return self._data.get("Proc", -1)

    @property
    def timestamp(self) -> object:
        if self._time is None:  # The event did not come from our reader.
            return self._call_real("__getattribute__", "timestamp")
        return self._time

    def __getitem__(self, key: object) -> object:
        return self._data[key]

    def __contains__(self, key: object) -> bool:
        return key in self._data

    has_key = __contains__

    def __iter__(self) -> object:
        return iter(self._data)

    def __len__(self) -> int:
        return len(self._data)

    def __str__(self) -> str:
        return self._event_text

    def __repr__(self) -> str:
        ids = f"cluster={self.cluster}, proc={self.proc}, timestamp={self.timestamp}"
        return f"JobEvent(type={self._data['EventTypeNumber']}, {ids})"

    def __reduce__(self) -> tuple[object, ...]:
        return NEW_OBJECT, (self.__class__,), (1, vars(self))

    def _wire(self) -> Tagged:
        fields = {"_data": self._data, "_event_text": self._event_text}
        return Tagged("object", list(Recipe(self._proxy_path, b"", b"", fields, [])))

    def _call_real(self, name: str, /, *args: object, **kwargs: object) -> object:
        """v1 has methods of its own where v2 inherits those of a mapping."""
        if name in ("get", "keys", "values", "items", "iterkeys", "itervalues", "iteritems"):
            result = getattr(self._data, name.removeprefix("iter"))(*args, **kwargs)
            if name in ("keys", "values", "items"):
                return list(result)
            return result
        return Proxy._call_real(self, name, *args, **kwargs)
