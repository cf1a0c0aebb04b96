"""The files of one log: how to open them, recognise them again, and put them in order.

A log is its current file and the older files that rotations have renamed. Each file is known by its
*suffix*, which is what the rotation added to the log's name. The current file's suffix is "".
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from ..errors import EventLogError
from .cursors import Mark, digest

if TYPE_CHECKING:
    import ctypes


class LogFile:
    """An open file of a log. A `with` block closes it."""

    def __init__(self, descriptor: int, suffix: str) -> None:
        self.descriptor = descriptor
        self.suffix = suffix
        self.status = os.fstat(descriptor)
        self.inode = self.status.st_ino

    def __enter__(self) -> LogFile:
        return self

    def __exit__(self, *details: object) -> None:
        os.close(self.descriptor)

    def start(self) -> Mark:
        """The mark before the file's first event."""
        return Mark(self.inode, checksum=digest(_file_handle(self.descriptor)))

    def matches(self, mark: Mark) -> bool:
        """Whether the file has the handle, or the event before the offset, that `mark` expects."""
        if mark.has_handle:
            return self.start().checksum == mark.checksum
        before = os.pread(self.descriptor, mark.length, mark.offset - mark.length)
        return len(before) == mark.length and digest(before) == mark.checksum


def open_file(path: str, suffix: str) -> LogFile:
    """Open the file at `path`, which ends in `suffix`. Only a regular file can be a log."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A FIFO must not make us wait.
    file = LogFile(descriptor, suffix)
    if stat.S_ISREG(file.status.st_mode):
        return file
    os.close(descriptor)
    if stat.S_ISDIR(file.status.st_mode):
        raise EventLogError(f"{path} is not a job event log: it is a directory")
    raise EventLogError(f"{path} is not a job event log: it is no regular file")


# The names that HTCondor and logrotate give to rotated files

_SUFFIX_STARTS = (".", "-", "_", "~")
_NUMBERED = re.compile(r"\.(\d{1,5})")


def rotated_files(path: str) -> dict[str, int]:
    """The inode of each file that may be a rotated file of the log at `path`, by its suffix."""
    folder, log_name = os.path.split(path)
    if not os.path.isdir(folder):
        return {}
    inodes = {}
    for name in os.listdir(folder):
        if not name.startswith(log_name):
            continue
        suffix = name.removeprefix(log_name)
        if suffix.startswith(_SUFFIX_STARTS):
            with suppress(FileNotFoundError):
                inodes[suffix] = os.stat(path + suffix).st_ino
    return inodes


def next_newer(suffix: str, rotated: Collection[str]) -> str | None:
    """The suffix of the next newer file, given the suffixes of all rotated files.

    The result is "" for the current file, and None if the next newer file is missing.
    """
    if numbered := _NUMBERED.fullmatch(suffix):
        number = int(numbered[1])
        if f".{number - 1}" in rotated:
            return f".{number - 1}"
        if number <= 1:
            return ""
        return None
    # Dates in the same format sort as text.
    date_format = _without_digits(suffix)
    later = [each for each in rotated if each > suffix and _without_digits(each) == date_format]
    return min(later, default="")


def _without_digits(suffix: str) -> str:
    return re.sub(r"\d", "0", suffix)


# File handles. File systems such as ext4 give a deleted file's inode number to the next file that
# is created. The kernel's *file handle* also has a generation count, so no two files share one.

_AT_EMPTY_PATH = 0x1000
_AT_HANDLE_FID = 0x200  # Since Linux 6.5 this asks for a handle that only identifies the file.
_HANDLE_HEADER_BYTES = 8  # A `struct file_handle` has a size and a type before the handle itself.
_MAX_HANDLE_BYTES = 128


def _file_handle(descriptor: int) -> bytes:
    """The handle of an open file, or no bytes if the system does not give one."""
    try:
        import ctypes

        name_to_handle_at = _libc().name_to_handle_at
    except (ImportError, AttributeError):
        return b""
    words = (_HANDLE_HEADER_BYTES + _MAX_HANDLE_BYTES) // ctypes.sizeof(ctypes.c_uint32)
    mount_id = ctypes.c_int()
    for flags in (_AT_EMPTY_PATH, _AT_EMPTY_PATH | _AT_HANDLE_FID):
        struct = (ctypes.c_uint32 * words)(_MAX_HANDLE_BYTES)
        if name_to_handle_at(descriptor, b"", struct, ctypes.byref(mount_id), flags) == 0:
            size = struct[0]
            return bytes(struct)[_HANDLE_HEADER_BYTES : _HANDLE_HEADER_BYTES + size]
    return b""


@cache
def _libc() -> ctypes.CDLL:
    import ctypes

    return ctypes.CDLL(None)
