"""The messages of a conversation between parent and worker.

The parent sends a CALL, with a SETUP before it if the caller's context has changed. The worker
answers with one REPLY, perhaps after some PIECEs. Each message is one frame: a byte that gives its
kind, and then its encoded body.

This file uses private names of the standard library: `os.environ._data`, in `raw_environment`.
"""

from __future__ import annotations

import enum
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from .frames import frame
from .values import Extend, encode, record


class Ad(Protocol):
    """A ClassAd: one of the bindings' in a worker, and one of ours once it reaches the parent."""

    def __getitem__(self, name: str, /) -> Any: ...
    def __setitem__(self, name: str, value: Any, /) -> None: ...
    def __contains__(self, name: str, /) -> bool: ...
    def __iter__(self) -> Iterator[str]: ...
    def __len__(self) -> int: ...
    def get(self, name: str, default: Any = None, /) -> Any: ...
    def keys(self) -> Iterable[str]: ...
    def printOld(self) -> str: ...
    def eval(self, name: str, /) -> Any: ...


#: A value of the user's or of the bindings', of any type that can be sent.
AnyValue = Any


class MessageKind(bytes, enum.Enum):
    SETUP = b"S"  #: Its body is a `Setup`.
    CALL = b"C"  #: Its body is what `Invocation.encoded` gives.
    PIECE = b"P"  #: Its body is a list: the next items of a long list in the reply.
    REPLY = b"R"  #: Its body has the fields of a `ReplyBody`.


def message(kind: MessageKind, body: object, extend: Extend = lambda value: None) -> bytes:
    """A whole frame. Raises `TypeError` or `ValueError` for a body that cannot be sent."""
    return frame(kind + encode(body, extend))


def body_of(payload: bytearray, kind: MessageKind) -> memoryview | None:
    """The encoded body of a frame's payload, or None if the message is of another kind."""
    if not payload.startswith(kind):
        return None
    return memoryview(payload)[len(kind) :]


class ReplyBody(NamedTuple):
    error_kind: str | None  #: the value of an `ErrorKind`, or None if the call succeeded
    value: Any  #: the result, or else an `ErrorDescription`
    rss: int  #: the worker's resident memory, in bytes
    must_retire: bool  #: whether the call left the worker unfit for another


class ErrorKind(str, enum.Enum):
    """What a call's error means for the call. The worker decides this, where the error arose."""

    #: The call itself is at fault, and would fail again.
    FINAL = "final"
    #: The daemon does not answer.
    UNREACHABLE = "unreachable"
    #: The daemon answers at a new address.
    MOVED = "moved"
    #: It looked like a fault of the network, but the daemon answers now.
    SUSPECT = "suspect"
    #: The same, but while connecting, so the content of the call is not at fault.
    UNCONNECTED = "unconnected"
    #: The daemon will not serve this caller.
    DENIED = "denied"
    #: No worker could be started, so the call was never made.
    UNSENT = "unsent"
    #: The call failed at its last step, so it may have taken effect.
    IN_DOUBT = "doubt"
    #: The schedd refused the commit, and nothing took effect.
    REFUSED = "refused"
    #: Another caller has used the key since it was looked up, so nothing was sent.
    CONTENDED = "contended"
    #: The schedd now takes the caller for someone else, so nothing was queued.
    OTHER_USER = "other user"
    #: The cluster is in neither the queue nor the history.
    FORGOTTEN = "forgotten"
    #: An edit matched no job.
    UNMATCHED = "unmatched"
    #: The schedd keeps no history, or does not show it.
    HISTORY_OFF = "off"
    #: This transfer of files failed, and the schedd has removed the jobs.
    SPOOL_FAILED = "undone"
    #: An earlier transfer broke off, and the schedd has removed the jobs.
    EARLIER_SPOOL_FAILED = "void"
    #: The schedd has dropped an open transaction.
    TRANSACTION_DROPPED = "dropped"


@record
class Setting(NamedTuple):
    """A change to the bindings' global state, which each worker makes before it serves a call."""

    key: str  #: what it changes. A later setting with the same key replaces it.
    serial: int  #: It differs between settings with the same key.
    generation: str | None
    call: bytes  #: as `Invocation.encoded` gives it


@record
class Setup(NamedTuple):
    """The caller's context, in which a worker runs the calls that follow."""

    cwd: str
    umask: int | None  #: None leaves the worker's as it is.
    env: dict[str, str]
    path: list[str]  #: for `sys.path`
    foreign: bool  #: whether the worker's Python is another than the parent's
    generation: str | None  #: "htcondor2" or "htcondor"; None for the pool's default
    settings: list[Setting]


@record
class Versions(NamedTuple):
    """What a worker runs on, for the report of its crash."""

    bindings: str
    python: str


def raw_environment() -> Mapping[str, str]:
    """The variables as `os.environ` stores them, to tell cheaply whether a new `Setup` is needed.

    Parent and worker compare the environment at each call, and `os.environ` itself would decode
    every variable to do that.
    """
    return getattr(os.environ, "_data", os.environ)
