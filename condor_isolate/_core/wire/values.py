"""Encode values as bytes and back, and cut a stream of bytes into frames.

An encoded value, or *payload*, is a run of *blobs*, each with a four-byte length. The last blob is
JSON, in which lists and scalars stand for themselves and an object is always `{tag: content}`. That
JSON names the earlier blobs by number. They hold bytes, long texts, and the chunks of long lists. A
list is cut into chunks because one call of the JSON decoder holds the GIL from start to end.

One list of a reply may be sent *ahead* of it, in pieces that are messages of their own. The parent
then decodes one piece while the worker encodes the next.

Types beyond Python's own are added by the caller: `extend` turns them into a `Tagged`, and
`readers` turn each tag's content back into a value.

A *frame* is a header and a payload. The header has four fields of four bytes: a fixed signature,
the payload's length, the payload's checksum, and a checksum of those three fields. Without the
last, a damaged length would have the reader wait for bytes that never come.

Every call passes through this file, so time any change. The format is stored, and must not change.
"""

from __future__ import annotations

import datetime
import json
import mmap
import os
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any, TypeVar
from zlib import crc32

MAX_BYTES = 2**31 - 1
#: A worker's output is not framed. In it, this starts a line that is a logging record, as JSON.
RECORD_MARK = b"\x1e"

_MAGIC = b"CIs1"
_FIELDS = struct.Struct("!4sII")  # the header without its own checksum
_HEADER = struct.Struct("!4sIII")

_SPARE_BYTES = 16 * 2**20  # that must be left for the host and for other requests
MAX_DEPTH = 100
_AS_THEY_ARE = frozenset([type(None), bool, float])
_LENGTH = struct.Struct("!I")
_LENGTH_BYTES = _LENGTH.size
_CHUNK_VALUES = 4000  # A list with more values than this, counting nested ones, is cut into chunks.
_LONG_TEXT = 4096  # A text with this many characters gets a blob of its own.
_MAX_COLLISIONS = 1000  # keys of one dict or set that have the same hash
_CHECK_ROOM_AFTER = 2**17  # bytes of a message, which can take twenty times as much once decoded

#: Gives the `Tagged` for a value of a further type, or None if it does not know the type.
Extend = Callable[[Any], "Tagged | None"]
#: For each tag, the function that turns its content back into a value.
Readers = Mapping[str, Callable[[Any], Any]]
R = TypeVar("R", bound=type)

#: The named tuples that keep their class when they are sent, by their names.
RECORDS: dict[str, Any] = {}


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


def record(kind: R) -> R:
    """Let a named tuple keep its class when it is sent. Any other arrives as a plain tuple."""
    if RECORDS.setdefault(kind.__name__, kind) is not kind:
        raise TypeError(f"two records are named {kind.__name__}")
    return kind


class Tagged:
    """A value of a further type, as a tag and content that can itself be encoded."""

    __slots__ = ("content", "tag")

    def __init__(self, tag: str, content: object) -> None:
        self.tag = tag
        self.content = content


AHEAD = Tagged("ahead", None)  #: stands for the list that was sent ahead


# Encoding

_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def encode(value: object, extend: Extend) -> bytes:
    """The payload for `value`.

    Raises `TypeError` for a value that cannot be sent, and `ValueError` for one beyond a limit.
    """
    writer = _Writer(extend)
    writer.blob(_dumps(writer.plain(value, 0)).encode())
    return b"".join(writer.parts)


class _Writer:
    """Collects the blobs of one payload."""

    __slots__ = ("extend", "parts", "size", "weight")

    def __init__(self, extend: Extend) -> None:
        self.extend = extend
        self.parts: list[bytes] = []  # two for each blob: its length and its data
        self.size = 0
        self.weight = 0  # values in the JSON text being built

    def blob(self, data: bytes) -> int:
        """Add a blob, and return its number."""
        self.size += _LENGTH_BYTES + len(data)
        check_size(self.size)
        self.parts += (_LENGTH.pack(len(data)), data)
        return len(self.parts) // 2 - 1

    def plain(self, value: Any, depth: int) -> object:
        """`value` in the types that JSON has."""
        kind = type(value)
        if kind is str:
            # JSON would join two lone surrogates into one character.
            if len(value) < _LONG_TEXT and (value.isascii() or value.isprintable()):
                return value
            return {"text": self.blob(value.encode("utf-8", "surrogatepass"))}
        if kind in _AS_THEY_ARE:
            return value
        if kind is int:
            if -(2**64) < value < 2**64:
                return value
            return {"int": hex(value)}  # Python limits the length of a decimal number.
        if kind is bytes:
            return {"bytes": self.blob(value)}
        if depth > MAX_DEPTH:
            raise ValueError(f"a value is nested over {MAX_DEPTH} levels deep, or contains itself")
        if kind is list:
            return self.items(value, depth)
        if kind is dict:
            return {"dict": self.items(chain.from_iterable(value.items()), depth)}
        if kind is tuple or kind is set or kind is frozenset:
            return {kind.__name__: self.items(value, depth)}
        if kind is Tagged:
            return {value.tag: self.plain(value.content, depth + 1)}
        if RECORDS.get(kind.__name__) is kind:
            return {"record": self.items([kind.__name__, *value], depth)}
        return self.plain(self.extend(value) or simplified(value), depth)

    def items(self, values: Iterable[Any], depth: int) -> object:
        """A list of plain values. A long one becomes the numbers of its chunks, and a remainder."""
        start = self.weight
        run: list[object] = []
        chunks = []
        for value in values:
            kind = type(value)  # The commonest cases of `plain` are repeated here, to save a call.
            if kind is str and len(value) < _LONG_TEXT and value.isascii():
                run.append(value)
            elif kind in _AS_THEY_ARE:
                run.append(value)
            else:
                run.append(self.plain(value, depth + 1))
            self.weight += 1
            if self.weight - start > _CHUNK_VALUES:
                chunks.append(self.blob(_dumps(run).encode()))
                run = []
                self.weight = start
        if chunks:
            return {"chunks": [chunks, run]}
        return run


def simplified(value: Any) -> object:
    """`value` as the plain type that it is based on, such as `int` for a subclass of that."""
    if isinstance(value, str):
        return str.__str__(value)
    kinds: tuple[Any, ...] = (int, float, bytes, tuple, list, set, frozenset)
    for kind in kinds:
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (bytearray, memoryview)):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return Tagged("path", os.fsdecode(value))
    if isinstance(value, datetime.datetime):
        return Tagged("datetime", value.isoformat())
    if isinstance(value, datetime.timedelta):
        return Tagged("timedelta", [value.days, value.seconds, value.microseconds])
    raise TypeError(
        f"a {type(value).__qualname__} cannot be sent to or from a worker; use None, numbers, "
        "text, bytes, paths, times, ads, and lists, tuples, sets or dicts of those"
    )


# Decoding


class Decoder:
    """Decodes payloads. Any number of threads may share one."""

    def __init__(self, readers: Readers) -> None:
        self._readers = readers
        # Making a reader costs more than decoding a small message, so readers are used again.
        # `pop` and `append` are atomic, so no two threads get the same one.
        self._spare: list[_Reader] = []

    def decode(self, payload: bytes | memoryview, ahead: list[object] | None = None) -> Any:
        """The value of a payload. `ahead` is the list that was sent ahead of it, if any.

        Raises `Garbage` or `MemoryError`, and nothing else.
        """
        try:
            reader = self._spare.pop()
        except IndexError:
            reader = _Reader(self._readers)
        try:
            return reader.read(memoryview(payload), ahead)
        except MemoryError:
            raise
        except Exception as error:
            raise Garbage(f"a message cannot be decoded: {error!r:.200}") from error
        finally:
            self._spare.append(reader)


class _Reader:
    """Decodes one payload at a time."""

    def __init__(self, readers: Readers) -> None:
        self._parse = json.JSONDecoder(object_hook=self._tagged).raw_decode
        self._blobs: dict[int, memoryview] = {}
        self._unchecked_bytes = 0
        self._ahead: list[list[object]] = []  # at most one list, which can be taken only once
        # A blob is used up when it is read, so a small message cannot unfold into a huge value.
        self._readers: Readers = {
            **_READERS,
            **readers,
            "bytes": lambda number: bytes(self._blobs.pop(number)),
            "text": self._text,
            "chunks": self._chunks,
            "ahead": lambda _: self._ahead.pop(),
        }

    def read(self, payload: memoryview, ahead: list[object] | None) -> object:
        self._unchecked_bytes = 0
        self._ahead = []
        if ahead:
            self._ahead.append(ahead)
        blobs = self._blobs
        size = len(payload)
        end = 0
        try:
            while end < size:
                start = end + _LENGTH_BYTES
                end = start + _LENGTH.unpack_from(payload, end)[0]
                blobs[len(blobs)] = payload[start:end]
            if end > size:
                raise ValueError("a part is cut short")
            return self._json(len(blobs) - 1)
        finally:
            blobs.clear()
            self._ahead.clear()

    def _text(self, number: int) -> str:
        blob = self._blobs.pop(number)
        self._unchecked_bytes += len(blob)
        if self._unchecked_bytes > _CHECK_ROOM_AFTER:
            self._unchecked_bytes = 0
            check_room(len(blob))
        return str(blob, "utf-8", "surrogatepass")

    def _json(self, number: int) -> Any:
        text = self._text(number)
        value, end = self._parse(text)
        if end != len(text):
            raise ValueError("a part has more than one value")
        return value

    def _tagged(self, pair: dict[str, Any]) -> Any:
        ((tag, content),) = pair.items()
        return self._readers[tag](content)

    def _chunks(self, content: list[list[Any]]) -> list[Any]:
        numbers, last = content
        values: list[Any] = []
        for number in numbers:
            values += self._json(number)
            breathe()
        values += last
        return values


def breathe() -> None:
    """Offer the GIL to other threads now, rather than make each wait a switch interval for it."""
    time.sleep(0)


def _keys(keys: list[Any]) -> list[Any]:
    """Refuse keys made to share a hash, as storing those would take quadratic time."""
    if len(keys) > _MAX_COLLISIONS and max(Counter(map(hash, keys)).values()) > _MAX_COLLISIONS:
        raise ValueError("too many keys have the same hash")
    return keys


def _path(text: str) -> object:
    from pathlib import Path  # It is slow to import, and few programs send a path.

    return Path(text)


_READERS: Readers = {
    "int": lambda text: int(text, 16),
    "dict": lambda flat: dict(zip(_keys(flat[::2]), flat[1::2])),
    "record": lambda fields: RECORDS[fields[0]](*fields[1:]),
    "tuple": tuple,
    "set": lambda keys: set(_keys(keys)),
    "frozenset": lambda keys: frozenset(_keys(keys)),
    "path": _path,
    "datetime": lambda text: datetime.datetime.fromisoformat(text),
    "timedelta": lambda fields: datetime.timedelta(*fields),
}
