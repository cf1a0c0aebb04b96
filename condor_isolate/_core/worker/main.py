"""A worker's main loop: answer the parent's calls, one at a time, until the socket closes."""

from __future__ import annotations

import io
import os
import select
import sys
import time
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from ..wire import exceptions
from ..wire.protocol import ErrorKind, MessageKind, ReplyBody, body_of, message, run_encoded
from ..wire.values import FrameReader, Garbage
from . import codec, context
from .confine import CHANNEL, confine
from .runtime import ClassifiedError, state

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_READ_BYTES = 65536
# Seconds without a call after which a worker is idle, and frees the ads that it kept. A loop that
# takes longer between two batches hardly notices that its ads must be rebuilt.
_PAUSE = 0.05


def main(parent: int, files: list[str]) -> NoReturn:
    """`parent` is its process id, and `files` has the paths of the sources that it has sent."""
    confine(parent)
    context.keep_settings_across_imports()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, errors="backslashreplace")
    status = 0
    try:
        _serve(files)
    except SystemExit as stop:  # This does what Python itself would do with it.
        if isinstance(stop.code, int):
            status = stop.code
        elif stop.code is not None:
            print(stop.code, file=sys.stderr)
            status = 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        status = 1
    os._exit(status)  # The bindings can abort or hang in an orderly exit.


def _serve(files: list[str]) -> None:
    memory = _MemoryGauge()
    reader = FrameReader()
    while data := os.read(CHANNEL, _READ_BYTES):
        for payload in reader.feed(data):
            state.send_piece = _send_piece
            state.has_asked_daemon = False
            _send(_answer(payload, memory))
        if (state.kept_ads or files) and not _is_called_within(_PAUSE):
            state.kept_ads = None
            _import_while_idle(files)


def _is_called_within(seconds: float) -> bool:
    readable, _, _ = select.select([CHANNEL], [], [], seconds)
    return bool(readable)


def _import_while_idle(files: list[str]) -> None:
    """A spare should answer its first call at once, and not import the call's operation first."""
    package = __name__.partition(".")[0]
    while files and not _is_called_within(0):
        module = files.pop().removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        with suppress(Exception):  # A call that needs the module will report it.
            import_module(f"{package}.{module}")


def _answer(payload: bytearray, memory: _MemoryGauge) -> bytes:
    """The reply to one message. A setup gets none."""

    def reply(error_kind: ErrorKind | None, value: object) -> bytes:
        body = ReplyBody(error_kind, value, memory.resident(), state.must_retire)
        return message(MessageKind.REPLY, [*body], codec.extend)

    try:
        if setup := body_of(payload, MessageKind.SETUP):
            context.expect(codec.decode(setup))
            return b""
        context.enter()  # This comes first, as it chooses the bindings that decode the ads.
        call = body_of(payload, MessageKind.CALL) or b""
        with state.around_call():
            return reply(None, run_encoded(call, codec.decode))
    except ClassifiedError as classified:
        return reply(classified.kind, exceptions.describe(classified.error))
    except Garbage as garbage:  # The bindings refused an argument, and their error says why.
        return reply(ErrorKind.FINAL, exceptions.describe(garbage.__cause__ or garbage))
    except Exception as error:
        return reply(ErrorKind.FINAL, exceptions.describe(error))


def _send(data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        written = os.write(CHANNEL, rest)
        rest = rest[written:]


def _send_piece(items: object) -> None:
    _send(message(MessageKind.PIECE, items, codec.extend))


class _MemoryGauge:
    """Reads how much memory the worker holds, which each reply reports."""

    _FRESH_FOR = 0.001  # seconds. A reading is used again, as it costs as much as a small call.

    def __init__(self) -> None:
        self._file = os.open("/proc/self/statm", os.O_RDONLY)
        self._bytes = 0
        self._stale_at = 0.0

    def resident(self) -> int:
        """The resident memory, in bytes."""
        now = time.monotonic()
        if now > self._stale_at:
            resident_pages = os.pread(self._file, 128, 0).split()[1]
            self._bytes = int(resident_pages) * _PAGE_BYTES
            self._stale_at = now + self._FRESH_FOR
        return self._bytes
