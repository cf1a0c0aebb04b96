"""Keep the workers of one account on this machine from attempting one key at the same time.

They share a small file. A worker locks one byte of it, chosen by the key, for the length of its
attempt. The kernel frees that lock when the worker dies, and no child inherits it. The file also
has a table of *versions*, of a fixed size: an attempt first writes a new version into its key's
slot. Keys can share a slot, which only makes a caller look again.
"""

from __future__ import annotations

import fcntl
import logging
import os
import signal
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import NamedTuple

from ..._core.wire.operations import Replay, operation
from ..._core.wire.protocol import ErrorKind
from ..._core.wire.values import record
from ..._core.worker.state import ClassifiedError
from .formats import key_digest

# The first is shared even by services that have a private /tmp. TMPDIR differs between programs.
_FOLDERS = ("/dev/shm", "/tmp")
_SLOTS = 65536
_SLOT_BYTES = 16


@record
class Guard(NamedTuple):
    """The conditions that a worker checks, to keep an attempt apart from those of other callers."""

    #: The version that the key must still have on this machine, unless `caller` wrote it last.
    version: bytes | None = None
    caller: bytes = b""
    #: With a key store, the time on CLOCK_BOOTTIME at which the worker must die if it is not done.
    deadline: float | None = None


class _Files:
    """The account's lock files, open.

    Another account could take any name that we fix, so a name ends at random. If workers race to
    make the first file there are several, and each worker uses all that it sees.
    """

    def __init__(self, cleanup: ExitStack) -> None:
        self._files: dict[str, int] = {}
        prefix = f"condor-isolate-keys-{os.geteuid()}-"
        folder = next((each for each in _FOLDERS if os.access(each, os.W_OK | os.X_OK)), None)
        if folder is None:
            _warn_of_no_locks()
            return
        self._open_all(folder, prefix, cleanup)
        if not self._files:
            path = os.path.join(folder, prefix + os.urandom(8).hex())
            file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            os.fchmod(file, 0o600)  # The umask is the caller's.
            os.close(file)
            self._open_all(folder, prefix, cleanup)

    def _open_all(self, folder: str, prefix: str, cleanup: ExitStack) -> None:
        for name in sorted(name for name in os.listdir(folder) if name.startswith(prefix)):
            with suppress(PermissionError, FileNotFoundError):
                path = os.path.join(folder, name)
                status = os.lstat(path)
                if status.st_uid == os.geteuid() and stat.S_ISREG(status.st_mode):
                    self._files[name] = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
                    cleanup.callback(os.close, self._files[name])  # That also frees its locks.

    def lock(self, key: str, mode: int) -> bool:
        """False if `mode` does not wait, and another worker has the lock."""
        try:
            for file in self._files.values():
                fcntl.lockf(file, mode, 1, _number(key) >> 2)  # An offset cannot have all 64 bits.
        except (BlockingIOError, PermissionError):
            return False
        return True

    def slots(self, key: str) -> list[bytes]:
        offset = _number(key) % _SLOTS * _SLOT_BYTES
        slots = (os.pread(file, _SLOT_BYTES, offset) for file in self._files.values())
        return [slot.ljust(_SLOT_BYTES, b"\0") for slot in slots]

    def version(self, key: str) -> bytes:
        """The names count too, as a file may be deleted and made anew."""
        return b"".join(self.slots(key)) + "".join(self._files).encode()

    def change_version(self, key: str, caller: bytes) -> None:
        slot = caller + os.urandom(_SLOT_BYTES - len(caller))
        for file in self._files.values():
            os.pwrite(file, slot, _number(key) % _SLOTS * _SLOT_BYTES)


@operation(Replay.READ)
def key_versions(keys: list[str]) -> list[bytes | None]:
    """Each key's version on this machine, or None while an attempt is being made under it."""
    found: list[bytes | None] = []
    with ExitStack() as cleanup:
        files = _Files(cleanup)
        for key in keys:
            is_free = files.lock(key, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if is_free:
                found.append(files.version(key))
            else:
                found.append(None)
            files.lock(key, fcntl.LOCK_UN)
    return found


@contextmanager
def guarding(key: str, guard: Guard | None) -> Iterator[None]:
    """Let an attempt run only as far as its guard allows."""
    with ExitStack() as cleanup:
        if guard and guard.version is not None:
            _take(key, guard, _Files(cleanup))
        if guard and guard.deadline is not None:
            cleanup.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            _die_at(guard.deadline)
        yield


@contextmanager
def waiting_for(name: str) -> Iterator[None]:
    """Wait until no other worker is in a block of the same name."""
    with ExitStack() as cleanup:
        _Files(cleanup).lock(name, fcntl.LOCK_EX)
        yield


def _take(key: str, guard: Guard, files: _Files) -> None:
    """Lock the key and change its version, unless another caller has attempted since we looked."""
    if files.lock(key, fcntl.LOCK_EX | fcntl.LOCK_NB):
        ours = all(slot.startswith(guard.caller) for slot in files.slots(key))
        if ours or files.version(key) == guard.version:
            files.change_version(key, guard.caller)
            return
    raise ClassifiedError(RuntimeError("another caller is using the key"), ErrorKind.CONTENDED)


def _die_at(deadline: float) -> None:
    """Have the kernel kill this process then, even if the bindings have the GIL."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    while (left := deadline - time.clock_gettime(time.CLOCK_BOOTTIME)) > 0:
        signal.setitimer(signal.ITIMER_REAL, left)
        # If we were stopped between reading the clock and setting the timer, it is set too late.
        if time.clock_gettime(time.CLOCK_BOOTTIME) + left < deadline + 0.1:
            return
    raise ClassifiedError(RuntimeError("the attempt's time is up"), ErrorKind.CONTENDED)


def _number(key: str) -> int:
    return int.from_bytes(key_digest(key), "big")


@cache
def _warn_of_no_locks() -> None:
    logging.getLogger("keys").warning(
        "neither of %s can be written, so processes that use one key at once are not kept apart",
        " and ".join(_FOLDERS),
    )
