"""Descriptors that stay out of the host's way, and that survive what the host does to them.

A host that becomes a daemon may close every descriptor, ours included, and then open files of its
own, which get the lowest free numbers. Ours have high numbers, so that we find them closed, and do
not write to one of those files by mistake.

A forked child closes all of ours. A socket stays open while any process has a copy, so a child's
copy would hide a worker's death from the parent, or the parent's death from a worker.

Uses a private module of the standard library: `_socket`. gevent does not patch it, and it is much
quicker to import than `socket`.
"""

from __future__ import annotations

import _socket
import fcntl
import os
import resource
import sys
import threading
from contextlib import suppress

_PREFERRED_LOWEST = 256
_FIRST_FREE = 6  # A worker gets descriptors 0 to 5, and ours must not be among them.

_open: dict[int, Descriptor] = {}
# The lock is held during a fork, and while `_open` differs from the descriptors that are really
# open. Each process id has its own, because a fork from C runs no hook that could release it.
_fork_locks: dict[int, threading.RLock] = {}


class Descriptor:
    """A copy of `original`. Once it is closed, its `number` is -1 and using it raises `OSError`."""

    def __init__(self, original: int, is_socket: bool) -> None:
        self.number = _duplicate(original)
        self._file_id = _file_id(self.number)
        self._owner_pid = os.getpid()
        self._socket = None
        _open[self.number] = self
        if is_socket:
            self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, self.number)
            self._socket.setblocking(True)  # Undo the host's `socket.setdefaulttimeout`.

    def is_open(self) -> bool:
        """False if the host has closed it, even if another file now has its number."""
        with suppress(OSError):
            return _file_id(self.number) == self._file_id
        return False

    def set_nonblocking(self) -> None:
        os.set_blocking(self.number, False)

    def send(self, data: bytes | memoryview) -> int:
        """Write to a socket. If the other end is closed, this raises, and sends no SIGPIPE."""
        assert self._socket
        return self._socket.send(data, _socket.MSG_NOSIGNAL)

    def enlarge_buffer(self, size: int) -> None:
        """Let `size` bytes be sent before any is read. By default Linux allows about 400 kB."""
        assert self._socket
        self._socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, size)

    def shutdown(self) -> None:
        """End a connection, even if another process has a copy of this descriptor."""
        with suppress(OSError):
            if self._socket and self.is_open():
                self._socket.shutdown(_socket.SHUT_RDWR)

    def close(self) -> None:
        """Close the descriptor, unless the host has closed it and reused its number."""
        with fork_lock():
            number = self.number
            self.number = -1
            if self._socket:
                self._socket.detach()
            _open.pop(number, None)
            with suppress(OSError):
                if _file_id(number) == self._file_id:
                    os.close(number)


def pair(*, pipe: bool = False) -> tuple[Descriptor, Descriptor]:
    """Return our end, which never blocks, and the other end. Of a pipe, our end reads."""
    with fork_lock():
        if pipe:
            first, second = os.pipe()
        else:
            first, second = [end.detach() for end in _socket.socketpair()]
        ours = None
        try:
            ours = Descriptor(first, is_socket=not pipe)
            ours.set_nonblocking()
            return ours, Descriptor(second, is_socket=not pipe)
        except BaseException:
            if ours:
                ours.close()
            raise
        finally:
            # gevent patches `os.close` to close later, but leaves `closerange` alone.
            os.closerange(first, first + 1)
            os.closerange(second, second + 1)


def fork_lock() -> threading.RLock:
    """Return a lock that keeps other threads from forking while it is held."""
    if sys.is_finalizing():  # The other threads are gone, and one may have died holding it.
        return threading.RLock()
    pid = os.getpid()
    return _fork_locks.setdefault(pid, threading.RLock())  # This is atomic, so threads agree.


def close_inherited() -> None:
    """In a forked child, close the descriptors that belong to the parent."""
    pid = os.getpid()
    for other in _fork_locks.keys() - {pid}:
        _fork_locks.pop(other, None)
    for descriptor in list(_open.values()):
        if descriptor._owner_pid != pid:
            descriptor.close()


def _duplicate(original: int) -> int:
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    lowest = min(_PREFERRED_LOWEST, soft_limit // 2)
    with suppress(OSError):
        return _duplicate_from(original, max(lowest, _FIRST_FREE))
    return _duplicate_from(original, _FIRST_FREE)


def _duplicate_from(original: int, lowest: int) -> int:
    # Skip a number that is free and yet in `_open`. The host has closed it, and its `Descriptor`,
    # which has not noticed, would use the new file.
    while (number := fcntl.fcntl(original, fcntl.F_DUPFD_CLOEXEC, lowest)) in _open:
        os.closerange(number, number + 1)
        lowest = number + 1
    return number


def _file_id(number: int) -> tuple[int, int]:
    """What tells one open file from another: its device and its inode."""
    status = os.fstat(number)
    return status.st_dev, status.st_ino


def _before_fork() -> None:
    fork_lock().acquire(timeout=1)  # Leaking a descriptor is better than a deadlock.


def _after_fork_in_parent() -> None:
    with suppress(RuntimeError):
        fork_lock().release()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=close_inherited
)
