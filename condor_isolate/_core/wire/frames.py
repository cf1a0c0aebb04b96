"""Cut a byte stream into messages, and notice when it holds anything else.

Give up on a large message before it has filled the process's memory.

If it were read until an allocation failed, then allocations on other threads would fail too.
"""

from __future__ import annotations

import mmap
import struct
from zlib import crc32

MAX_BYTES = 2**31 - 1
#: A worker's output is not framed. In it, this starts a line that is a logging record, as JSON.
RECORD_MARK = b"\x1e"

_MAGIC = b"CIs1"
# The header has a checksum of its own: a damaged length would otherwise have us wait for bytes
# that never come.
_FIELDS = struct.Struct("!4sII")
_HEADER = struct.Struct("!4sIII")

_SPARE_BYTES = 16 * 2**20  # that must be left for the host and for other requests


class Garbage(Exception):
    """The bytes are not a message."""


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"a message of {size:,} bytes is over the limit of {MAX_BYTES:,}")


def frame(payload: bytes) -> bytes:
    check_size(len(payload))
    fields = _FIELDS.pack(_MAGIC, len(payload), crc32(payload))
    return b"".join((fields, crc32(fields).to_bytes(4, "big"), payload))


def _whole_payload(data: bytes) -> bytearray | None:
    """The payload, if `data` is exactly one sound message, as small ones usually arrive."""
    payload = data[_HEADER.size :]
    return bytearray(payload) if data == frame(payload) else None


class FrameReader:
    """Collects messages. Memory follows the bytes received, never the length claimed."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._missing: int | None = None  # None while the header is incomplete
        self._expected = self._checksum = 0

    @property
    def missing(self) -> int:
        """How many bytes of the message in progress are still to come."""
        return self._missing or 0

    def feed(self, data: bytes) -> list[bytearray]:
        """Return the payloads that `data` completes, or raise `Garbage`."""
        if not self._buffer and self._missing is None and (whole := _whole_payload(data)):
            return [whole]
        payloads = []
        rest = memoryview(data)
        while rest:
            if self._missing is None:
                room = _HEADER.size - len(self._buffer)
                self._buffer += rest[:room]
                rest = rest[room:]
                if not _MAGIC.startswith(self._buffer[:4]):
                    raise Garbage(f"a message starts with {bytes(self._buffer)!r}")
                if len(self._buffer) < _HEADER.size:
                    break
                _, self._missing, self._expected, check = _HEADER.unpack(self._buffer)
                if check != crc32(self._buffer[: _FIELDS.size]) or self._missing > MAX_BYTES:
                    raise Garbage("a message has a damaged header")
                self._buffer, self._checksum = bytearray(), 0
            piece, rest = rest[: self._missing], rest[self._missing :]
            self._buffer += piece
            self._checksum = crc32(piece, self._checksum)
            self._missing -= len(piece)
            if not self._missing:
                if self._checksum != self._expected:
                    raise Garbage("a message does not match its checksum")
                payloads.append(self._buffer)
                self._buffer, self._missing = bytearray(), None
        return payloads


def check_room(size: int = 0) -> None:
    """Raise `MemoryError` unless `size` bytes and some to spare could be had. None is touched."""
    try:
        mmap.mmap(-1, size + _SPARE_BYTES, mmap.MAP_PRIVATE).close()
    except OSError:
        raise MemoryError from None
