"""`JobEvent` and `JobEventType`: events as plain values, which need no bindings."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from .._core.wire.naming import pickled_as, public
from .cursors import Cursor

_PICKLE_VERSION = 1


@public
class JobEventType(enum.IntEnum):
    """The kind of a `JobEvent`, with HTCondor's names and numbers.

    A number that is not listed here, as from a later HTCondor, gets a name such as `EVENT_77`.
    """

    SUBMIT = 0
    EXECUTE = 1
    EXECUTABLE_ERROR = 2
    CHECKPOINTED = 3
    JOB_EVICTED = 4
    JOB_TERMINATED = 5
    IMAGE_SIZE = 6
    SHADOW_EXCEPTION = 7
    GENERIC = 8
    JOB_ABORTED = 9
    JOB_SUSPENDED = 10
    JOB_UNSUSPENDED = 11
    JOB_HELD = 12
    JOB_RELEASED = 13
    NODE_EXECUTE = 14
    NODE_TERMINATED = 15
    POST_SCRIPT_TERMINATED = 16
    GLOBUS_SUBMIT = 17
    GLOBUS_SUBMIT_FAILED = 18
    GLOBUS_RESOURCE_UP = 19
    GLOBUS_RESOURCE_DOWN = 20
    REMOTE_ERROR = 21
    JOB_DISCONNECTED = 22
    JOB_RECONNECTED = 23
    JOB_RECONNECT_FAILED = 24
    GRID_RESOURCE_UP = 25
    GRID_RESOURCE_DOWN = 26
    GRID_SUBMIT = 27
    JOB_AD_INFORMATION = 28
    JOB_STATUS_UNKNOWN = 29
    JOB_STATUS_KNOWN = 30
    JOB_STAGE_IN = 31
    JOB_STAGE_OUT = 32
    ATTRIBUTE_UPDATE = 33
    PRESKIP = 34
    CLUSTER_SUBMIT = 35
    CLUSTER_REMOVE = 36
    FACTORY_PAUSED = 37
    FACTORY_RESUMED = 38
    NONE = 39
    FILE_TRANSFER = 40
    RESERVE_SPACE = 41
    RELEASE_SPACE = 42
    FILE_COMPLETE = 43
    FILE_USED = 44
    FILE_REMOVED = 45
    DATAFLOW_JOB_SKIPPED = 46
    COMMON_FILES = 47

    @classmethod
    def _missing_(cls, value: object) -> JobEventType | None:
        if not isinstance(value, int):
            return None
        member = int.__new__(cls, value)
        member._name_ = f"EVENT_{value}"
        member._value_ = value
        return member

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return JobEventType, (self.value,)


_type_of = lru_cache(JobEventType)  # Calling an enum is slow.


@public
class JobEvent(Mapping[str, Any]):
    """One event of a job event log, as `WorkerPool.events` gives it.

    It is a read-only mapping of the event's attributes, whose names ignore case, as in
    `event["ReturnValue"]`. `str(event)` is its text in the classic format. It can be pickled.

    Attributes:
        type: What happened, as a `JobEventType`.
        cluster: The number of the job's cluster, or -1 if the event has none.
        proc: The job's number within its cluster, or -1 if the event has none.
        timestamp: When it happened, in seconds since the epoch.
    """

    __slots__ = ("_ad", "_cursor", "_text", "cluster", "proc", "timestamp", "type")

    def __init__(
        self,
        cursor: Cursor | str,
        number: int,
        cluster: int,
        proc: int,
        timestamp: int,
        text: str,
        ad: Mapping[str, Any],
    ) -> None:
        self.type = _type_of(number)
        self.cluster = cluster
        self.proc = proc
        self.timestamp = timestamp
        self._cursor = cursor
        self._text = text
        self._ad = ad

    @property
    def cursor(self) -> str:
        """The position after this event, as text of under 200 characters.

        Pass it to `WorkerPool.events`, in any process, to go on reading from here. To handle each
        event exactly once, store the cursor in the same transaction as the event's effect.
        """
        return str(self._cursor)

    def __getitem__(self, key: str) -> Any:
        return self._ad[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ad)

    def __len__(self) -> int:
        return len(self._ad)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return (
            f"JobEvent(type={self.type.name}, cluster={self.cluster}, proc={self.proc}, "
            f"timestamp={self.timestamp})"
        )

    def __reduce__(self) -> tuple[object, ...]:
        numbers = (int(self.type), self.cluster, self.proc, self.timestamp)
        return restore, (_PICKLE_VERSION, self.cursor, *numbers, self._text, self._ad)


@pickled_as("_restore_event")
def restore(version: int, *fields: Any) -> JobEvent:
    """Unpickle an event."""
    if version != _PICKLE_VERSION:
        raise ValueError(f"this event was pickled in format {version}, by a later condor_isolate")
    return JobEvent(*fields)
