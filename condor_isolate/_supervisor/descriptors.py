"""Descriptors that stay out of the host's way, and that survive what the host does to them.

A daemon may close every descriptor, ours included, and open files of its own. Ours have high
numbers, so that they show as closed rather than as one of those files. A forked child closes all of
ours: a copy would hide a worker's death from the parent, or the parent's from a worker.
"""

from __future__ import annotations

import _socket  # gevent leaves this alone, and it is much lighter than `socket`
import fcntl
import os
import resource
import sys
import threading
from contextlib import suppress

_HIGH = 256
_FIRST_FREE = 5  # A worker gets descriptors 0 to 4, and ours must not be among them.

_open: dict[int, Descriptor] = {}
# Held while `_open` and the real descriptors differ, and during a fork. There is one for each
# process, as a fork from C runs no hook that could release it.
_locks: dict[int, threading.RLock] = {}


class Descriptor:
    """A copy of `original`. Once it is closed, its `number` is -1 and using it raises `OSError`."""

    def __init__(self, original: int, is_socket: bool) -> None:
        self.number = _copy(original)
        self._file = _file(self.number)
        self._owner = os.getpid()
        self._socket = None
        _open[self.number] = self
        if is_socket:
            self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, self.number)
            self._socket.setblocking(True)  # whatever socket.setdefaulttimeout says

    def unblock(self) -> Descriptor:
        os.set_blocking(self.number, False)
        return self

    def send(self, data: bytes | memoryview) -> int:
        assert self._socket
        return self._socket.send(data, _socket.MSG_NOSIGNAL)

    def shutdown(self) -> None:
        """End a connection, whoever else has a copy of it."""
        with suppress(OSError):
            if self._socket and _file(self.number) == self._file:
                self._socket.shutdown(_socket.SHUT_RDWR)

    def close(self) -> None:
        with guard():
            number, self.number = self.number, -1
            if self._socket:
                self._socket.detach()
            _open.pop(number, None)
            with suppress(OSError):
                if _file(number) == self._file:
                    os.close(number)


def pair(*, pipe: bool = False) -> tuple[Descriptor, Descriptor]:
    """Our end, which never blocks, and the other. Of a pipe, ours is the one that reads."""
    with guard():
        first, second = os.pipe() if pipe else [end.detach() for end in _socket.socketpair()]
        ours = None
        try:
            ours = Descriptor(first, not pipe)
            return ours.unblock(), Descriptor(second, not pipe)
        except BaseException:
            if ours:
                ours.close()
            raise
        finally:
            os.closerange(first, first + 1)  # gevent puts `os.close` off until later
            os.closerange(second, second + 1)


def guard() -> threading.RLock:
    """While this is held, no other thread forks."""
    if sys.is_finalizing():  # The other threads are gone, perhaps with the lock.
        return threading.RLock()
    pid = os.getpid()
    return _locks.get(pid) or _locks.setdefault(pid, threading.RLock())


def close_inherited() -> None:
    pid = os.getpid()
    for other in _locks.keys() - {pid}:
        _locks.pop(other, None)
    for descriptor in list(_open.values()):
        if descriptor._owner != pid:
            descriptor.close()


def _copy(original: int) -> int:
    lowest = min(_HIGH, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
    with suppress(OSError):
        return _copy_from(original, max(lowest, _FIRST_FREE))
    return _copy_from(original, _FIRST_FREE)


def _copy_from(original: int, lowest: int) -> int:
    # A number that is free and yet in `_open` was closed by the host, and its user has yet to see.
    while (number := fcntl.fcntl(original, fcntl.F_DUPFD_CLOEXEC, lowest)) in _open:
        os.closerange(number, number + 1)
        lowest = number + 1
    return number


def _file(number: int) -> tuple[int, int]:
    status = os.fstat(number)
    return status.st_dev, status.st_ino


def _before_fork() -> None:
    guard().acquire(timeout=1)  # A leak is better than a deadlock.


def _after_fork_in_parent() -> None:
    with suppress(RuntimeError):
        guard().release()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=close_inherited
)
