"""Locks of the kernel, for parents and workers: it frees one when its holder dies, with no clock.

A name is locked by locking a byte that its digest chooses. Every process of an account finds the
same files for that, whatever its environment and its release of this package.
"""

from __future__ import annotations

import fcntl
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from ..._core.wire.values import record
from .formats import key_digest

# The first is shared even by services that have a private /tmp. TMPDIR differs between programs.
_FOLDERS = ("/dev/shm", "/tmp")
_FLOCK = struct.Struct("hhqqi0q")  # C's `struct flock`: type, whence, start, length and process


@record
class Share(NamedTuple):
    """A byte that a parent has locked for reading, and that its worker is to lock too."""

    inodes: dict[str, int]  #: of the files and folders, by their paths
    offset: int


def account_files() -> list[str]:
    """The account's lock files on this machine. The first is made if there is none.

    Another account could take any name that we fix, so a name ends at random. If processes race to
    make the first file there are several, and each process uses all that it sees.
    """
    folder = next((each for each in _FOLDERS if os.access(each, os.W_OK | os.X_OK)), None)
    if folder is None:
        return []
    prefix = f"condor-isolate-keys-{os.geteuid()}-"
    if not (paths := _own_files(folder, prefix)):
        path = os.path.join(folder, prefix + os.urandom(8).hex())
        file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        os.fchmod(file, 0o600)  # The umask is the caller's.
        os.close(file)
        paths = _own_files(folder, prefix)
    return paths


def _own_files(folder: str, prefix: str) -> list[str]:
    paths = []
    for name in sorted(name for name in os.listdir(folder) if name.startswith(prefix)):
        with suppress(FileNotFoundError):
            path = os.path.join(folder, name)
            status = os.lstat(path)
            if status.st_uid == os.geteuid() and stat.S_ISREG(status.st_mode):
                paths.append(path)
    return paths


def number_of(name: str) -> int:
    return int.from_bytes(key_digest(name), "big")


def offset_of(name: str) -> int:
    return number_of(name) >> 2  # An offset cannot have all 64 bits.


def lock(file: int, kind: int, offset: int, length: int = 1) -> None:
    """Lock bytes for this opening of the file, or raise `BlockingIOError`. F_UNLCK frees them."""
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, offset, length, 0))


def is_locked_by_another(file: int, offset: int, length: int) -> bool:
    """Whether any other opening of the file has a lock on one of these bytes."""
    question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, length, 0)
    answer = fcntl.fcntl(file, fcntl.F_OFD_GETLK, question)
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)


@contextmanager
def waiting_for(name: str) -> Iterator[None]:
    """Wait until no other worker of this account is in a block of the same name."""
    with ExitStack() as cleanup:
        for path in account_files():
            file = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
            cleanup.callback(os.close, file)  # That also frees its lock.
            fcntl.lockf(file, fcntl.LOCK_EX, 1, offset_of(name))
        yield
