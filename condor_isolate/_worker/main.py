"""Answer the parent's requests, one at a time."""

from __future__ import annotations

import io
import os
import sys
import time
from typing import Any, NoReturn

from .._wire import exceptions
from .._wire.frames import FrameReader, frame
from .._wire.messages import ErrorKind
from .._wire.values import encode, encode_piece
from . import codec, context, generations, operations
from .confine import CHANNEL, confine
from .table import HANDLERS

_PAGE = os.sysconf("SC_PAGE_SIZE")


class _Memory:
    def __init__(self) -> None:
        self._file = os.open("/proc/self/statm", os.O_RDONLY)
        self._bytes, self._stale_at = 0, 0.0

    def resident(self) -> int:
        """Asking takes as long as a small call, and little can change in a millisecond."""
        if (now := time.monotonic()) > self._stale_at:
            self._bytes = int(os.pread(self._file, 128, 0).split()[1]) * _PAGE
            self._stale_at = now + 0.001
        return self._bytes


def main(parent: int) -> NoReturn:
    confine(parent)
    generations.install()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, errors="backslashreplace")
    memory = _Memory()
    reader, status = FrameReader(), 0
    try:
        while data := os.read(CHANNEL, 65536):
            for payload in reader.feed(data):
                operations.send_ahead[:] = [_send_piece]
                _send(_answer(payload, memory))
                operations.litter.clear()
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        if not isinstance(stop.code, (int, type(None))):
            print(stop.code, file=sys.stderr)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        status = 1
    os._exit(status)  # The bindings can abort or hang in an orderly exit.


def _send(data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(CHANNEL, rest) :]


def _send_piece(items: object) -> None:
    _send(frame(encode_piece(items, codec.extend)))


def _run(invocation: list[Any]) -> object:
    args, kwargs, name = invocation
    return HANDLERS[name](*args, **kwargs or {})


def _answer(payload: bytearray, memory: _Memory) -> bytes:
    def reply(kind: ErrorKind | None, value: Any) -> bytes:
        return frame(encode([kind, value, memory.resident(), operations.tainted], codec.extend))

    try:
        if payload.endswith(b',"setup"]'):
            context.expect(codec.decode(payload)[0], _run)
            return b""
        context.enter()  # First, as it says which bindings the arguments' ads belong to.
        return reply(None, _run(codec.decode(payload)))
    except operations.ClassifiedError as judged:
        return reply(judged.kind, exceptions.describe(judged.error))
    except Exception as error:
        return reply(ErrorKind.FINAL, exceptions.describe(error))
