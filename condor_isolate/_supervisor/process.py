"""One worker process and its descriptors. Nothing here blocks."""

from __future__ import annotations

import fcntl
import os
import signal
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from .._wire.frames import FrameReader

_TAIL_BYTES = 16384
_READ_BYTES = 65536
_FIRST_FREE = 5  # The worker gets descriptors 0 to 4, and ours must not be among them.


class Launch(NamedTuple):
    """How to start a worker. Our process id follows `argv`. It is ready once it answers `boot`."""

    argv: Sequence[str]
    env: Mapping[str, str]
    boot: bytes


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Sockets that keep clear of the standard streams, which a daemon may have closed."""
    low, high = socket.socketpair(), []
    with low[0], low[1]:
        try:
            for end in low:
                number = fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE)
                high.append(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, number))
        except OSError:
            for end in high:
                end.close()
            raise
    high[0].setblocking(False)
    high[1].setblocking(True)  # whatever socket.setdefaulttimeout says
    return high[0], high[1]


class Process:
    """The worker has its output on 1 and 2, requests on 3, and on 4 a lifeline that only closes."""

    def __init__(self, launch: Launch) -> None:
        self._sockets: list[socket.socket] = []
        theirs = []
        try:
            for _ in range(2):
                ours, other = socket_pair()
                self._sockets.append(ours)
                theirs.append(other)
            # A pipe, because /dev/stderr cannot be opened on a socket.
            self.output, end = os.pipe()
        except OSError:
            for each in (*self._sockets, *theirs):
                each.close()
            raise
        self.channel = self._sockets[0]
        try:
            self.output, end = _lifted(self.output), _lifted(end)
            os.set_blocking(self.output, False)
            # Not subprocess, whose objects reap and warn on their own, in forked children too.
            self.pid = os.posix_spawn(
                launch.argv[0],
                [*launch.argv, str(os.getpid())],
                launch.env,
                file_actions=[
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_DUP2, end, 1),
                    (os.POSIX_SPAWN_DUP2, end, 2),
                    (os.POSIX_SPAWN_DUP2, theirs[0].fileno(), 3),
                    (os.POSIX_SPAWN_DUP2, theirs[1].fileno(), 4),
                ],
                setsigmask=[signal.SIGINT],  # until it has left the terminal's process group
            )
        except BaseException:
            self.close()
            raise
        finally:
            os.close(end)
            for each in theirs:
                each.close()
        self.tail = b""
        self.status: int | None = None
        self.unread = False  # whether it died without reading all that it was sent
        self._frames = FrameReader()
        self._unsent = memoryview(b"")
        self._gone = False

    def send(self, data: bytes = b"") -> bool:
        """Send `data`, or more of the last. Returns whether some must wait for room."""
        if data:
            self._unsent = memoryview(data)
        try:
            self._unsent = self._unsent[self.channel.send(self._unsent, socket.MSG_NOSIGNAL) :]
        except BlockingIOError:
            pass
        except OSError:
            return False  # It is dead, as the next read will show.
        return bool(self._unsent)

    def receive(self) -> list[bytearray] | None:
        """The replies now complete, or None at the end. Raises `Garbage`."""
        try:
            data = self.channel.recv(_READ_BYTES)
        except BlockingIOError:
            return []
        except ConnectionResetError:  # Linux says so if the other end closes with bytes unread.
            self.unread = True
            return None
        return self._frames.feed(data) if data else None

    @property
    def may_have_begun(self) -> bool:
        return not self.unread and not self._unsent

    def read_output(self) -> bytes | None:
        """What it has printed since last time, or None at the end."""
        try:
            data = os.read(self.output, _READ_BYTES)
        except BlockingIOError:
            return b""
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
            with suppress(OSError):  # This works even if we have dropped privileges since.
                self._sockets[1].shutdown(socket.SHUT_RDWR)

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
        for each in self._sockets:
            with suppress(OSError):
                each.close()
        output, self.output = self.output, -1
        with suppress(OSError):
            os.close(output)


def _lifted(number: int) -> int:
    if number >= _FIRST_FREE:
        return number
    higher = fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE)
    os.close(number)
    return higher
