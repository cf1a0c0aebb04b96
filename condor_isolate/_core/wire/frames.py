"""Cut a byte stream into messages, and notice when the stream holds anything else.

A *frame* is a header and a payload. The header has four fields of four bytes: a fixed signature,
the payload's length, the payload's checksum, and a checksum of those three fields. Without the
last, a damaged length would have the reader wait for bytes that never come.
"""

from __future__ import annotations

import mmap
import struct
from zlib import crc32

MAX_BYTES = 2**31 - 1
#: A worker's output is not framed. In it, this starts a line that is a logging record, as JSON.
RECORD_MARK = b"\x1e"

_MAGIC = b"CIs1"
_FIELDS = struct.Struct("!4sII")  # the header without its own checksum
_HEADER = struct.Struct("!4sIII")

_SPARE_BYTES = 16 * 2**20  # that must be left for the host and for other requests


class Garbage(Exception):
    """The bytes are not a message."""


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"a message of {size:,} bytes is over the limit of {MAX_BYTES:,}")


def check_room(size: int = 0) -> None:
    """Raise `MemoryError` unless `size` bytes, and some to spare, could be allocated.

    This lets a reader give up on a large message before the message has filled the process's
    memory. Reading until an allocation failed would make other threads' allocations fail too.
    """
    try:
        mmap.mmap(-1, size + _SPARE_BYTES, mmap.MAP_PRIVATE).close()  # No page is touched.
    except OSError:
        raise MemoryError from None


def frame(payload: bytes) -> bytes:
    check_size(len(payload))
    fields = _FIELDS.pack(_MAGIC, len(payload), crc32(payload))
    return b"".join((fields, crc32(fields).to_bytes(4, "big"), payload))


class FrameReader:
    """Collects messages. It allocates for the bytes received, never for the length claimed."""

    def __init__(self) -> None:
        self._buffer = bytearray()  # the header so far, and after that the payload so far
        self._missing: int | None = None  # bytes of the payload, or None within the header
        self._expected_checksum = 0
        self._checksum = 0

    @property
    def missing(self) -> int:
        """How many bytes of the message in progress are still to come."""
        return self._missing or 0

    def feed(self, data: bytes) -> list[bytearray]:
        """Return the payloads that `data` completes, or raise `Garbage`."""
        if not self._buffer and self._missing is None:
            # A small message usually arrives whole and alone, which is quick to check.
            payload = data[_HEADER.size :]
            if data == frame(payload):
                return [bytearray(payload)]
        payloads = []
        rest = memoryview(data)
        while rest:
            if self._missing is None:
                rest = self._read_header(rest)
                if self._missing is None:  # The header is still incomplete.
                    break
            piece = rest[: self._missing]
            rest = rest[self._missing :]
            self._buffer += piece
            self._checksum = crc32(piece, self._checksum)
            self._missing -= len(piece)
            if self._missing == 0:
                if self._checksum != self._expected_checksum:
                    raise Garbage("a message does not match its checksum")
                payloads.append(self._buffer)
                self._buffer = bytearray()
                self._missing = None
        return payloads

    def _read_header(self, data: memoryview) -> memoryview:
        """Take as much of the header as `data` has, and return the rest of `data`."""
        wanted = _HEADER.size - len(self._buffer)
        self._buffer += data[:wanted]
        if not _MAGIC.startswith(self._buffer[: len(_MAGIC)]):
            raise Garbage(f"a message starts with {bytes(self._buffer)!r}")
        if len(self._buffer) == _HEADER.size:
            _, length, self._expected_checksum, header_checksum = _HEADER.unpack(self._buffer)
            if header_checksum != crc32(self._buffer[: _FIELDS.size]) or length > MAX_BYTES:
                raise Garbage("a message has a damaged header")
            self._missing = length
            self._buffer = bytearray()
            self._checksum = 0
        return data[wanted:]
