"""Tell a file from a later one that has the same inode number.

File systems such as ext4 give a deleted file's number to the next file that is created. The
kernel's *file handle* also has a generation count, so it is never the same for two files.
"""

from __future__ import annotations

from functools import cache
from typing import Any

_AT_EMPTY_PATH = 0x1000
_AT_HANDLE_FID = 0x200  # Since Linux 6.5 this asks for a handle that only identifies the file.
_MAX_HANDLE_BYTES = 128


def file_handle(descriptor: int) -> bytes:
    """The handle of an open file, or nothing if the system does not give one."""
    try:
        import ctypes

        name_to_handle_at = _libc().name_to_handle_at
    except (ImportError, AttributeError):
        return b""
    for flags in (_AT_EMPTY_PATH, _AT_EMPTY_PATH | _AT_HANDLE_FID):
        # This is a `struct file_handle`: the size, the type, and then the handle's bytes.
        handle = (ctypes.c_uint32 * (2 + _MAX_HANDLE_BYTES // 4))(_MAX_HANDLE_BYTES)
        if name_to_handle_at(descriptor, b"", handle, ctypes.byref(ctypes.c_int()), flags) == 0:
            return bytes(handle)[8 : 8 + handle[0]]
    return b""


@cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None)
