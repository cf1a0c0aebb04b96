"""Files that have no name, for what the bindings will only read from a path."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def nameless_file(label: str) -> int:
    """The descriptor of a new file, which is in memory wherever that is possible."""
    if hasattr(os, "memfd_create"):  # A Python built for an old glibc lacks it, as conda's does.
        return os.memfd_create(label)
    import tempfile

    folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.dup(file.fileno())


@contextmanager
def captured(descriptor: int) -> Iterator[Callable[[], bytes]]:
    """Divert what is written to `descriptor`, by C code too. The function gives all of it."""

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
            read()  # What C still holds back must not appear later.
            os.dup2(saved, descriptor)
            os.close(saved)
