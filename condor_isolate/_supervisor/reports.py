"""The kinds of thing that the supervisor counts and logs."""

from __future__ import annotations

import enum


class ReportKind(str, enum.Enum):
    """The values are public: they appear in log messages and in `PoolEvent.kind`."""

    CRASH = "crash"  #: A worker died without being told to.
    HANG = "hang"  #: A worker was killed because it did not answer.
    RETIRE = "retire"  #: A worker was replaced between two calls.
    REPLAY = "replay"  #: A call that may have begun is made again.
    RETRY = "retry"  #: A call is made again because the remote party was out of reach.
    SETTLED = "settled"  #: The outcome of a call in doubt was found out.
    UNKNOWN = "unknown"  #: A request ended in `OutcomeUnknown`.
    WARNING = "warning"  #: A message for the log, which is not counted.
