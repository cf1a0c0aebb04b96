"""The messages of a conversation between parent and worker.

The parent sends a CALL, with a SETUP before it if the caller's context has changed. The worker
answers with one REPLY, perhaps after some PIECEs. Each message is one frame: a byte that gives its
kind, and then its encoded body.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from .frames import frame
from .messages import AnyValue
from .values import Extend, encode


class MessageKind(bytes, enum.Enum):
    SETUP = b"S"  #: Its body is a `Setup`.
    CALL = b"C"  #: Its body has the fields of a `CallBody`.
    PIECE = b"P"  #: Its body is a list: the next items of a long list in the reply.
    REPLY = b"R"  #: Its body has the fields of a `ReplyBody`.


class ReplyBody(NamedTuple):
    error_kind: str | None  #: the value of an `ErrorKind`, or None if the call succeeded
    value: AnyValue  #: the result, or else an `ErrorDescription`
    rss: int  #: the worker's resident memory, in bytes
    must_retire: bool  #: whether the call left the worker unfit for another


def message(kind: MessageKind, body: object, extend: Extend = lambda value: None) -> bytes:
    """A whole frame. Raises `TypeError` or `ValueError` for a body that cannot be sent."""
    return frame(kind + encode(body, extend))


def body_of(payload: bytearray, kind: MessageKind) -> memoryview | None:
    """The encoded body of a frame's payload, or None if the message is of another kind."""
    return memoryview(payload)[len(kind) :] if payload.startswith(kind) else None
