"""Files for what the bindings only read from a path or write to a descriptor."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_SECRET_PREFIX = "condor-isolate-secret-"


def nameless_file(label: str) -> int:
    """The descriptor of a new file, which is in memory wherever that is possible."""
    if hasattr(os, "memfd_create"):  # A Python built for an old glibc lacks it, as conda's does.
        return os.memfd_create(label)
    import tempfile

    folder = None
    if os.access("/dev/shm", os.W_OK):
        folder = "/dev/shm"
    with tempfile.NamedTemporaryFile(prefix=label, dir=folder) as file:
        return os.dup(file.fileno())


@contextmanager
def secret_file(text: str) -> Iterator[str]:
    """The path of a file that only this account can read, for the length of the block.

    It is for a reader that refuses the symbolic link by which a nameless file is reached. Its lock
    shows that it is in use, so that `remove_secrets_of_the_dead` can tell if it was left behind.
    """
    path = os.path.join(_secret_folder(), _SECRET_PREFIX + os.urandom(8).hex())
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.write(descriptor, text.encode())
        yield path
    finally:
        with suppress(FileNotFoundError):
            os.unlink(path)
        os.close(descriptor)


def remove_secrets_of_the_dead() -> None:
    """Delete the files of workers that were killed within `secret_file`. This never raises."""
    folder = _secret_folder()
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.startswith(_SECRET_PREFIX):
                _remove_unless_in_use(os.path.join(folder, name))


def _remove_unless_in_use(path: str) -> None:
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            if os.fstat(descriptor).st_size:  # An empty one may not be locked yet.
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.unlink(path)
        finally:
            os.closerange(descriptor, descriptor + 1)  # gevent puts `os.close` off until later.


def _secret_folder() -> str:
    if os.access("/dev/shm", os.W_OK):  # Its files are in memory.
        return "/dev/shm"
    return "/tmp"


@contextmanager
def captured(descriptor: int) -> Iterator[Callable[[], bytes]]:
    """Divert what is written to `descriptor`, by C code too, for the length of the block.

    The block gets a function that returns all that has been written so far.
    """

    def read() -> bytes:
        import ctypes

        ctypes.CDLL(None).fflush(None)
        file.seek(0)
        return file.read()

    saved = os.dup(descriptor)
    with open(nameless_file(f"output-{descriptor}"), "rb") as file:
        os.dup2(file.fileno(), descriptor)
        try:
            yield read
        finally:
            read()  # This flushes C's buffers, whose text must not appear after the block.
            os.dup2(saved, descriptor)
            os.close(saved)
