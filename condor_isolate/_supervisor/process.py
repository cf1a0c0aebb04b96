"""One worker process and its descriptors. Nothing here blocks."""

from __future__ import annotations

import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from .._wire.frames import FrameReader
from .spawning import spawn

_TAIL_BYTES = 16384
_READ_BYTES = 65536
_NOTHING = memoryview(b"")


class Launch(NamedTuple):
    """How to start a worker. Our process id follows `argv`. It is ready once it answers `boot`."""

    argv: Sequence[str]
    env: Mapping[str, str]
    boot: bytes


class Process:
    def __init__(self, launch: Launch) -> None:
        spawned = spawn(launch.argv, launch.env)
        self.pid, self.output = spawned.pid, spawned.output
        self.channel, self._lifeline = spawned.channel, spawned.lifeline
        self.tail = b""
        self.status: int | None = None
        self._unread = False  # whether it died without reading all that it was sent
        self._frames = FrameReader()
        self._unsent = _NOTHING
        self._gone = False

    def send(self, data: bytes = b"") -> bool:
        """Send `data`, or more of the last. Returns whether some must wait for room."""
        if data:
            self._unsent = memoryview(data)
        try:
            sent = self.channel.send(self._unsent)
        except BlockingIOError:
            return True
        except OSError:
            return False  # It is dead, as the next read will show.
        if sent == len(self._unsent):
            self._unsent = _NOTHING  # An empty slice would keep a large request in memory.
            return False
        self._unsent = self._unsent[sent:]
        return True

    def receive(self) -> list[bytearray] | None:
        """The replies now complete, or None at the end. Raises `Garbage`."""
        try:
            data = os.read(self.channel.number, _READ_BYTES)
        except BlockingIOError:
            return []
        except OSError as error:
            # Linux says so if the other end closes with bytes unread.
            self._unread |= isinstance(error, ConnectionResetError)
            return None
        return self._frames.feed(data) if data else None

    @property
    def may_have_begun(self) -> bool:
        return not self._unread and not self._unsent

    def read_output(self) -> bytes | None:
        """What it has printed since last time, or None at the end."""
        try:
            data = os.read(self.output.number, _READ_BYTES)
        except BlockingIOError:
            return b""
        except OSError:
            return None
        self.tail = (self.tail + data)[-_TAIL_BYTES:]
        return data or None

    def dump_stack(self) -> None:
        with suppress(OSError):
            os.kill(self.pid, signal.SIGUSR1)

    def kill(self) -> None:
        """Kill it, with any programs that it started."""
        if not self._gone:
            for pid in (-self.pid, self.pid):
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            self._lifeline.shutdown()  # This works even if we have dropped privileges since.

    def reap(self) -> bool:
        """Whether it is dead."""
        if not self._gone:
            try:
                pid, status = os.waitpid(self.pid, os.WNOHANG)
                if pid:
                    self._gone, self.status = True, status
            except ChildProcessError:  # The host ignores SIGCHLD, or reaps every child.
                self._gone = True
        return self._gone

    def close(self) -> None:
        for descriptor in (self.output, self.channel, self._lifeline):
            descriptor.close()
