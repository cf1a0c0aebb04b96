"""Give up on a large message before it has filled the process's memory.

If it were read until an allocation failed, then allocations on other threads would fail too.
"""

from __future__ import annotations

import mmap

_SPARE_BYTES = 16 * 2**20  # that must be left for the host and for other requests


def check_room(size: int = 0) -> None:
    """Raise `MemoryError` unless `size` bytes and some to spare could be had. None is touched."""
    try:
        mmap.mmap(-1, size + _SPARE_BYTES, mmap.MAP_PRIVATE).close()
    except OSError:
        raise MemoryError from None
