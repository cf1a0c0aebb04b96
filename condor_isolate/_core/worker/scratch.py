"""Files that have no name, for what the bindings only read from a path or write to a descriptor."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def nameless_file(label: str) -> int:
    """The descriptor of a new file, which is in memory wherever that is possible."""
    if hasattr(os, "memfd_create"):  # A Python built for an old glibc lacks it, as conda's does.
        return os.memfd_create(label)
    import tempfile

    folder = None
    if os.access("/dev/shm", os.W_OK):
        folder = "/dev/shm"
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.dup(file.fileno())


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
