"""Get a log's next whole events, in whichever file they are by now.

No file stays open between reads. So a thousand logs cost no descriptors, and following a log works
just like resuming it from a cursor. Each read finds the file again, by checking that it has the
expected event just before the cursor. A rotated file must have the expected inode as well. At the
start of a file, where there is no such event, the file's handle is checked in its place.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ..errors import EventGap, EventLogError
from . import cursors, rotation
from .cursors import Cursor, Mark
from .cutting import cut, is_blank
from .handles import file_handle

_BATCH_BYTES = 2**16
_MAX_EVENT_BYTES = 2**24
_UNFINISHED_EVENT_TIMEOUT = 5.0  # seconds for which a rotated file's last event may be unfinished
_READ_ATTEMPTS = 4


class Entry(NamedTuple):
    """An event that is not parsed yet."""

    text: bytes
    after: Cursor  #: the position after it


class _File(NamedTuple):
    """An open file of the log."""

    suffix: str  #: what a rotation added to the log's name; "" for the log itself
    descriptor: int
    status: os.stat_result


class _Candidate(NamedTuple):
    """A file in which a mark may be."""

    suffix: str
    may_be_copy: bool = False  #: whether it is accepted with another inode than the mark's


class Reader:
    """Reads the events after `cursor`.

    `read` never moves `cursor` past an event. The reader's owner does that, once the event is
    parsed, so that an error on the way loses nothing.

    `kept` is a descriptor of the log that the owner keeps open. It is read if the log is deleted.
    """

    def __init__(self, path: str, cursor: Cursor | None = None, kept: int | None = None) -> None:
        self.path = path
        self._kept = kept
        self._real_path = os.path.realpath(path)
        self._log_id = cursors.log_id(self._real_path)
        self._suffixes: dict[int, str] = {}  # where rotated files were last seen, by inode
        if cursor is None:
            with self._open("") as file:
                cursor = Cursor(self._log_id, _start_of(file))
        self.cursor = cursor

    def read(self) -> list[Entry]:
        """Return the next few events, or an empty list if there are none yet."""
        for _ in range(_READ_ATTEMPTS - 1):
            with suppress(EventGap, FileNotFoundError):
                return self._read()
            time.sleep(0.01)  # In the middle of a rotation, any file can seem to be missing.
        return self._read()

    def _read(self) -> list[Entry]:
        while True:
            with self._find(self.cursor.mark) as file:
                if file is None:
                    raise self._not_found_error()
                mark = self.cursor.mark._replace(inode=file.status.st_ino)
                self.cursor = Cursor(self._log_id, mark, self.cursor.previous)
                entries = self._late_entries() or self._entries(file, mark, self._cursor_at)
                if entries or not file.suffix or not self._move_to_next_file(file):
                    return entries

    def _late_entries(self) -> list[Entry]:
        """Events that running jobs have added to the previous file since we moved on from it."""
        if previous := self.cursor.previous:
            with self._find(previous, rotated=True) as file:
                if file:
                    return self._entries(file, previous, self._cursor_with_previous_at)
            self.cursor = self.cursor._replace(previous=None)
        return []

    def _cursor_at(self, mark: Mark) -> Cursor:
        return Cursor(self.cursor.log, mark, self.cursor.previous)

    def _cursor_with_previous_at(self, mark: Mark) -> Cursor:
        return self.cursor._replace(previous=mark)

    def _entries(self, file: _File, mark: Mark, cursor_at: Callable[[Mark], Cursor]) -> list[Entry]:
        """The next events after `mark`. Damage is raised only once all before it has been read."""
        entries: list[Entry] = []
        size = _BATCH_BYTES
        while mark.offset < file.status.st_size:
            data = os.pread(file.descriptor, size, mark.offset)
            for start, end, whole in cut(data, ends_file=len(data) < size):
                after = cursor_at(mark.after(data[start:end], mark.offset + end))
                if not whole and entries:
                    break
                if not whole:
                    raise self._damage_error(file, mark.offset + start, after, data[start:end])
                entries.append(Entry(data[start:end], after))
            if entries or len(data) < size:
                break
            if size >= _MAX_EVENT_BYTES:
                raise self._damage_error(file, mark.offset, None, data)
            size *= 4  # The first event is larger than what was read.
        # Check the file again: it may have been truncated and refilled while we were reading.
        return entries if not entries or _matches_mark(file, mark) else []

    def _move_to_next_file(self, file: _File) -> bool:
        """Go from the end of a rotated file to the start of the next newer one.

        Returns False if that must wait, and True if the caller should read again at once.
        """
        mark, previous = self.cursor.mark, self.cursor.previous
        rest = os.pread(file.descriptor, _MAX_EVENT_BYTES, mark.offset)
        if not is_blank(rest):
            if abs(time.time() - os.fstat(file.descriptor).st_mtime) < _UNFINISHED_EVENT_TIMEOUT:
                return False  # The last event's writer may yet finish it.
            after = self._cursor_at(mark.after(rest, mark.offset + len(rest)))
            raise self._damage_error(file, mark.offset, after, rest)
        files = self._rotated_files()
        suffix = rotation.following(file.suffix, files)
        if suffix and previous and files[suffix] == previous.inode:
            suffix = ""  # We came from that file, so here a higher number means a newer file.
        if suffix is None:
            raise EventGap(
                f"the file that followed {self.path}{file.suffix} is gone, and its events with it"
            )
        with suppress(FileNotFoundError), self._open(suffix) as following:
            # A rotation renames the oldest file first. So if our file still has its name, the one
            # that we have just opened had not been renamed either.
            if os.stat(self._real_path + file.suffix).st_ino == mark.inode:
                self.cursor = Cursor(self._log_id, _start_of(following), mark)
            return True
        return False

    @contextmanager
    def _find(self, mark: Mark, *, rotated: bool = False) -> Iterator[_File | None]:
        """Open the file that `mark` is in, or give None. `rotated` rules out the log itself."""
        for suffix, may_be_copy in self._candidates(mark, rotated):
            try:
                opened = self._open(suffix)
            except FileNotFoundError:
                continue
            with opened as file:
                if (may_be_copy or file.status.st_ino == mark.inode) and _matches_mark(file, mark):
                    if suffix:  # Remember two files at most, as a cursor has two marks.
                        self._suffixes = dict(list(self._suffixes.items())[-1:])
                        self._suffixes[mark.inode] = suffix
                    yield file
                    return
        if self._kept is None or rotated or os.path.exists(self.path):
            yield None
        else:
            file = _File("", self._kept, os.fstat(self._kept))
            yield file if file.status.st_ino == mark.inode and _matches_mark(file, mark) else None

    def _candidates(self, mark: Mark, rotated: bool) -> Iterator[_Candidate]:
        """The files to try. Those that need no listing of the folder come first."""
        if mark.inode in self._suffixes:
            yield _Candidate(self._suffixes[mark.inode])
        if not rotated:
            yield _Candidate("")
        for suffix, inode in self._rotated_files().items():
            if inode == mark.inode:
                yield _Candidate(suffix)
        # The log itself may be a copy, as after a move to another disk. A rotated file may not: if
        # a log is rotated by copying and truncating it, the events between the two are lost.
        if mark.length and not rotated:
            yield _Candidate("", may_be_copy=True)

    def _rotated_files(self) -> dict[str, int]:
        """The inode of each rotated file, by its suffix."""
        folder, name = os.path.split(self._real_path)
        inodes = {}
        for other in os.listdir(folder) if os.path.isdir(folder) else ():
            if other.startswith(name) and rotation.is_rotated(suffix := other[len(name) :]):
                with suppress(FileNotFoundError):
                    inodes[suffix] = os.stat(self._real_path + suffix).st_ino
        return inodes

    def _open(self, suffix: str) -> _Opened:
        return _Opened(self._real_path + suffix if suffix else self.path, suffix)

    def _not_found_error(self) -> Exception:
        """The error for a cursor whose file cannot be found."""
        with self._open("") as file:
            if self.cursor.log != self._log_id:
                return ValueError(f"this cursor is from another log than {self.path}")
            what_happened = "replaced, and the file that it was is not beside it"
            if file.status.st_ino == self.cursor.mark.inode and not self.cursor.mark.has_handle:
                what_happened = "truncated or overwritten"
        return EventGap(
            f"{self.path} was {what_happened}, so any events after byte "
            f"{self.cursor.mark.offset} are lost. Read it with no cursor to get those that it has "
            "now."
        )

    def _damage_error(
        self, file: _File, at: int, after: Cursor | None, text: bytes
    ) -> EventLogError:
        problem = f"has a damaged event at byte {at}" if at else "is not a job event log"
        return EventLogError(
            f"{self.path}{file.suffix} {problem}: it reads {text[:60]!r}",
            cursor=str(after) if after else None,
        )


class _Opened:
    """Opens a file at once, and closes it at the end of a `with` block."""

    def __init__(self, path: str, suffix: str) -> None:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A FIFO must not make us wait.
        self._file = _File(suffix, descriptor, os.fstat(descriptor))
        if not stat.S_ISREG(self._file.status.st_mode):
            os.close(descriptor)
            kind = "a directory" if stat.S_ISDIR(self._file.status.st_mode) else "no regular file"
            raise EventLogError(f"{path} is not a job event log: it is {kind}")

    def __enter__(self) -> _File:
        return self._file

    def __exit__(self, *details: object) -> None:
        os.close(self._file.descriptor)


def _start_of(file: _File) -> Mark:
    return Mark(file.status.st_ino, checksum=cursors.digest(file_handle(file.descriptor)))


def _matches_mark(file: _File, mark: Mark) -> bool:
    """Whether the file has the handle, or the event before the offset, that `mark` expects."""
    if mark.has_handle:
        return _start_of(file).checksum == mark.checksum
    before = os.pread(file.descriptor, mark.length, mark.offset - mark.length)
    return len(before) == mark.length and cursors.digest(before) == mark.checksum
