"""Decode a worker's reply. No other part of the supervisor knows how a reply is laid out."""

from __future__ import annotations

import enum
from typing import NamedTuple

from .._wire import exceptions
from .._wire.frames import check_size
from .._wire.messages import ErrorKind
from .._wire.protocol import MessageKind, ReplyBody, body_of
from .._wire.values import Decoder
from .request import Failed


class Reply(NamedTuple):
    """A worker's answer to one call."""

    value: object = None
    failure: Failed | None = None
    rss: int = 0  #: the worker's resident memory, in bytes
    must_retire: bool = False  #: whether the call left the worker unfit for another


class Unreadable(enum.Enum):
    """Why what a worker sent gave no `Reply`."""

    GARBAGE = enum.auto()
    NO_MEMORY = enum.auto()


class ReplyReader:
    """Reads the reply to one call.

    A worker may send the first items of a long list ahead of its reply, in *pieces*, so that we can
    decode them while it is still encoding the rest.
    """

    __slots__ = ("_decoder", "_items", "_piece_bytes")

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._items: list[object] = []
        self._piece_bytes = 0

    def add_piece(self, payload: bytearray) -> bool:
        """Keep the items of a piece. Returns False for anything else, which `read` must judge.

        Raises `MemoryError`.
        """
        body = body_of(payload, MessageKind.PIECE)
        if body is None:
            return False
        self._piece_bytes += len(payload)
        try:
            check_size(self._piece_bytes)
            self._items += self._decoder.decode(body)
        except MemoryError:
            raise
        except Exception:
            return False
        return True

    def read(self, payload: bytearray) -> Reply | Unreadable:
        """Return the reply, or the reason why there is none."""
        try:
            body = body_of(payload, MessageKind.REPLY) or b""  # Decoding nothing raises.
            kind, value, rss, must_retire = ReplyBody(*self._decoder.decode(body, self._items))
            if kind is None:
                return Reply(value, None, int(rss), bool(must_retire))
            failure = Failed(exceptions.rebuild(value), ErrorKind(kind))
            return Reply(None, failure, int(rss), bool(must_retire))
        except MemoryError:
            return Unreadable.NO_MEMORY
        except Exception:
            return Unreadable.GARBAGE
