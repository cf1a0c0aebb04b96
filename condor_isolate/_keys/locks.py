"""The lock of a key on this machine. Its holder is the only caller that may attempt the key.

It lies in two kinds of place, and a caller needs it in all that it uses:

- The folder of an SQLite file, for all who share that file. A folder needs no file of ours that
  could be deleted, and a network file system keeps its locks on this machine. But it can only be
  locked for reading, so a caller locks first and then checks that nobody else has.
- The account's lock files, for callers with no store in common. These also hold a table of
  *versions*: an attempt first writes a new one into its key's slot, so that a caller who looked
  earlier knows to look again. Keys can share a slot, which only makes a caller look again.
"""

from __future__ import annotations

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from .._core.descriptors import Descriptor
from ..errors import KeyStoreError
from .worker import locking
from .worker.locking import Share

_SLOTS = 65536
_SLOT_BYTES = 16
_SHARES = 2**24  # A holder shares one of so many bytes after the key's own with its worker.


class KeyLock:
    """Every method can block, and raises `KeyStoreError`."""

    def __init__(self, key: str, places: Callable[[], list[str]]) -> None:
        """`places` gives the paths of the folders and files. A folder's ends in a slash."""
        self._offset = locking.offset_of(key)
        self._slot = locking.number_of(key) % _SLOTS * _SLOT_BYTES
        self._places = places
        self._open: dict[str, Descriptor] = {}
        self._pid = os.getpid()
        self.share = Share({}, 0)  #: what the worker of the attempt is to lock

    def take(self) -> bytes | None:
        """Return the key's version, or None if another caller has the lock."""
        with self._naming("this machine's files"):
            paths = self._places()
        for path in paths:
            with self._naming(path):
                is_ours = self._take_in(path)
            if not is_ours:
                self.release()
                return None
        return self._version()

    def _take_in(self, path: str) -> bool:
        if _is_folder(path):
            opened = os.open(path, os.O_RDONLY)
            kind = fcntl.F_RDLCK
        else:
            opened = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
            kind = fcntl.F_WRLCK
        try:
            self._open[path] = Descriptor(opened, is_socket=False)
        finally:
            os.closerange(opened, opened + 1)  # gevent puts `os.close` off until later.
        file = self._open[path].number
        try:
            locking.lock(file, kind, self._offset)
        except BlockingIOError:
            return False
        return not locking.is_locked_by_another(file, self._offset, 1 + _SHARES)

    def _version(self) -> bytes:
        """The paths count too, as a file may be deleted and made anew."""
        version = b""
        for path, file in self._files():
            with self._naming(path):
                slot = os.pread(file, _SLOT_BYTES, self._slot)
            version += os.fsencode(path) + slot.ljust(_SLOT_BYTES, b"\0")
        return version

    def version_if_free(self) -> bytes | None:
        """Like `take`, but it leaves the lock free."""
        version = self.take()
        self.release()
        return version

    def take_if_unchanged(self, seen: bytes | None) -> bytes | None:
        """Take the lock for an attempt, and return the key's new version.

        The result is None if another caller has the lock, or has attempted since `seen` was read.
        """
        if seen is None or self.take() != seen:
            self.release()
            return None
        self._share_with_worker()
        slot = os.urandom(_SLOT_BYTES)
        for path, file in self._files():
            with self._naming(path):
                os.pwrite(file, slot, self._slot)
        return self._version()

    def _share_with_worker(self) -> None:
        """Lock a byte that a worker can lock as well. The key is not free until both let go."""
        offset = self._offset + 1 + int.from_bytes(os.urandom(4), "big") % _SHARES
        self.share = Share({}, offset)
        for path, descriptor in self._open.items():
            with self._naming(path):
                locking.lock(descriptor.number, fcntl.F_RDLCK, offset)
                self.share.inodes[path] = os.fstat(descriptor.number).st_ino

    def release(self) -> None:
        """This never raises, and does nothing if the lock is not held."""
        while self._open:
            _, descriptor = self._open.popitem()
            if self._pid == os.getpid():  # Closing would not do while a child has a copy.
                with suppress(OSError):
                    locking.lock(descriptor.number, fcntl.F_UNLCK, self._offset, 1 + _SHARES)
            descriptor.close()

    __del__ = release

    def _files(self) -> list[tuple[str, int]]:
        return [(path, each.number) for path, each in self._open.items() if not _is_folder(path)]

    @contextmanager
    def _naming(self, place: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.release()
            where = error.filename or place
            raise KeyStoreError(f"a key cannot be locked in {where}: {error.strerror}") from error


def _is_folder(path: str) -> bool:
    return path.endswith(os.sep)
