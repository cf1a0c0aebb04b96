"""Events as plain local values."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from .._core.wire.naming import pickled_as, public
from .cursors import Cursor


@public
class JobEventType(enum.IntEnum):
    """HTCondor's numbers for events. One that is not listed here is named like `EVENT_77`."""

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
        member._name_, member._value_ = f"EVENT_{value}", value
        return member

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return JobEventType, (self.value,)


_type_of = lru_cache(JobEventType)  # Calling an enum is slow.


@public
class JobEvent(Mapping[str, Any]):
    """An event's attributes, by names that ignore case. `str` gives it in the classic format.

    Pass its `cursor` to `WorkerPool.events` to go on reading after this event.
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
        """The position after this event."""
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
        fields = int(self.type), self.cluster, self.proc, self.timestamp
        return restore, (1, self.cursor, *fields, self._text, self._ad)


@pickled_as("_restore_event")
def restore(version: int, *fields: Any) -> JobEvent:
    """Unpickle an event."""
    if version != 1:
        raise ValueError(f"this event was pickled in format {version}, by a later condor_isolate")
    return JobEvent(*fields)
