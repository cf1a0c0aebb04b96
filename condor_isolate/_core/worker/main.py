"""Answer the parent's calls, one at a time."""

from __future__ import annotations

import io
import os
import sys
import time
from typing import NoReturn

from ..wire import exceptions
from ..wire.frames import FrameReader
from ..wire.operations import run_encoded
from ..wire.protocol import ErrorKind, MessageKind, ReplyBody, body_of, message
from . import codec, context
from .confine import CHANNEL, confine
from .state import ClassifiedError, state

_PAGE = os.sysconf("SC_PAGE_SIZE")


class _Memory:
    def __init__(self) -> None:
        self._file = os.open("/proc/self/statm", os.O_RDONLY)
        self._bytes, self._stale_at = 0, 0.0

    def resident(self) -> int:
        """In bytes. Reading costs as much as a small call, so it is kept for a millisecond."""
        if (now := time.monotonic()) > self._stale_at:
            self._bytes = int(os.pread(self._file, 128, 0).split()[1]) * _PAGE
            self._stale_at = now + 0.001
        return self._bytes


def main(parent: int) -> NoReturn:
    confine(parent)
    context.keep_settings_across_imports()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, errors="backslashreplace")
    memory = _Memory()
    reader, status = FrameReader(), 0
    try:
        while data := os.read(CHANNEL, 65536):
            for payload in reader.feed(data):
                state.send_piece = _send_piece
                _send(_answer(payload, memory))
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
    _send(message(MessageKind.PIECE, items, codec.extend))


def _answer(payload: bytearray, memory: _Memory) -> bytes:
    """The reply to one message. A setup gets none."""

    def reply(error_kind: ErrorKind | None, value: object) -> bytes:
        body = ReplyBody(error_kind, value, memory.resident(), state.must_retire)
        return message(MessageKind.REPLY, [*body], codec.extend)

    try:
        if setup := body_of(payload, MessageKind.SETUP):
            context.expect(codec.decode(setup))
            return b""
        context.enter()  # This comes first, as it chooses the bindings that decode the ads.
        state.check_before_call()
        call = body_of(payload, MessageKind.CALL) or b""
        return reply(None, run_encoded(call, codec.decode))
    except ClassifiedError as classified:
        return reply(classified.kind, exceptions.describe(classified.error))
    except Exception as error:
        return reply(ErrorKind.FINAL, exceptions.describe(error))
