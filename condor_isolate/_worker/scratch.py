"""Files that have no name, for what the bindings will only read from a path."""

from __future__ import annotations

import os


def nameless_file(label: str) -> int:
    """The descriptor of a new file, which is in memory wherever that is possible."""
    if hasattr(os, "memfd_create"):  # A Python built for an old glibc lacks it, as conda's does.
        return os.memfd_create(label)
    import tempfile

    folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.dup(file.fileno())
