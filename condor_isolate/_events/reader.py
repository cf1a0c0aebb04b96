"""Get a log's next whole events, in whichever file they are by now.

No file stays open between reads. So a thousand logs cost no descriptors, and following a log works
just like resuming it from a cursor. Each read finds the file again, by checking that it has the
expected event just before the cursor. A rotated file must have the expected inode as well. At the
start of a file, where there is no such event, the file's handle is checked in its place.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ..errors import EventGap, EventLogError
from . import cursors, files
from .cursors import Cursor, Mark
from .files import LogFile
from .worker.cutting import cut, is_blank

_BATCH_BYTES = 2**16
_MAX_EVENT_BYTES = 2**24
_UNFINISHED_EVENT_TIMEOUT = 5.0  # seconds for which a rotated file's last event may be unfinished
_READ_ATTEMPTS = 4
_PAUSE_BETWEEN_ATTEMPTS = 0.01


class Entry(NamedTuple):
    """An event that is not parsed yet."""

    text: bytes
    after: Cursor  #: the position after it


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
                cursor = Cursor(self._log_id, file.start())
        self.cursor = cursor

    def read(self) -> list[Entry]:
        """Return the next few events, or an empty list if there are none yet."""
        # In the middle of a rotation any file can seem to be missing, so try a few times.
        for _ in range(_READ_ATTEMPTS - 1):
            with suppress(EventGap, FileNotFoundError):
                return self._read()
            time.sleep(_PAUSE_BETWEEN_ATTEMPTS)
        return self._read()

    def _read(self) -> list[Entry]:
        while True:
            with self._find(self.cursor.mark) as file:
                if file is None:
                    raise self._not_found_error()
                # A log that was moved or copied has another path and inode than the cursor says.
                mark = self.cursor.mark._replace(inode=file.inode)
                self.cursor = Cursor(self._log_id, mark, self.cursor.previous)
                entries = self._late_entries()
                if not entries:
                    entries = self._entries(file, mark, self._cursor_at)
                if entries or not file.suffix:
                    return entries
                if not self._move_to_next_file(file):
                    return []

    # Reading one file

    def _late_entries(self) -> list[Entry]:
        """Events that running jobs have added to the previous file since we moved on from it."""
        previous = self.cursor.previous
        if previous is None:
            return []
        with self._find(previous, only_rotated=True) as file:
            if file is not None:
                return self._entries(file, previous, self._cursor_with_previous_at)
        self.cursor = self.cursor._replace(previous=None)
        return []

    def _cursor_at(self, mark: Mark) -> Cursor:
        return Cursor(self.cursor.log, mark, self.cursor.previous)

    def _cursor_with_previous_at(self, mark: Mark) -> Cursor:
        return self.cursor._replace(previous=mark)

    def _entries(
        self, file: LogFile, mark: Mark, cursor_at: Callable[[Mark], Cursor]
    ) -> list[Entry]:
        """The next events after `mark`. Damage is raised only once all before it has been read."""
        entries: list[Entry] = []
        size = _BATCH_BYTES
        while mark.offset < file.status.st_size:
            data = os.pread(file.descriptor, size, mark.offset)
            ends_file = len(data) < size
            for start, end, whole in cut(data, ends_file=ends_file):
                text = data[start:end]
                after = cursor_at(mark.after(text, mark.offset + end))
                if whole:
                    entries.append(Entry(text, after))
                elif entries:
                    break
                else:
                    raise self._damage_error(file, mark.offset + start, text, str(after))
            if entries or ends_file:
                break
            if size >= _MAX_EVENT_BYTES:
                raise self._damage_error(file, mark.offset, data, None)
            size *= 4  # The first event is larger than what was read.
        if entries and not file.matches(mark):
            return []  # The file was truncated and refilled while we were reading.
        return entries

    # Following rotations

    def _move_to_next_file(self, file: LogFile) -> bool:
        """Go from the end of a rotated file to the start of the next newer one.

        Returns False if that must wait, and True if the caller should read again at once.
        """
        mark = self.cursor.mark
        rest = os.pread(file.descriptor, _MAX_EVENT_BYTES, mark.offset)
        if not is_blank(rest):
            unchanged_for = abs(time.time() - os.fstat(file.descriptor).st_mtime)
            if unchanged_for < _UNFINISHED_EVENT_TIMEOUT:
                return False  # The last event's writer may yet finish it.
            after = self._cursor_at(mark.after(rest, mark.offset + len(rest)))
            raise self._damage_error(file, mark.offset, rest, str(after))
        suffix = self._suffix_after(file)
        try:
            with self._open(suffix) as following:
                # A rotation renames the oldest file first. So if our file still has its name, the
                # one that we have just opened had not been renamed either.
                if os.stat(self._real_path + file.suffix).st_ino == mark.inode:
                    self.cursor = Cursor(self._log_id, following.start(), mark)
        except FileNotFoundError:
            return False
        return True

    def _suffix_after(self, file: LogFile) -> str:
        """The suffix of the file that was written after this rotated one."""
        inodes = files.rotated_files(self._real_path)
        suffix = files.next_newer(file.suffix, inodes)
        if suffix is None:
            raise EventGap(
                f"the file that followed {self.path}{file.suffix} is gone, and its events with it"
            )
        previous = self.cursor.previous
        if suffix and previous and inodes[suffix] == previous.inode:
            return ""  # We came from that file, so here a higher number means a newer file.
        return suffix

    # Finding the file that a mark is in

    @contextmanager
    def _find(self, mark: Mark, *, only_rotated: bool = False) -> Iterator[LogFile | None]:
        """Open the file that `mark` is in, or give None."""
        for suffix, may_be_copy in self._candidates(mark, only_rotated):
            try:
                file = self._open(suffix)
            except FileNotFoundError:
                continue
            with file:
                if (may_be_copy or file.inode == mark.inode) and file.matches(mark):
                    if suffix:
                        self._remember_suffix(mark.inode, suffix)
                    yield file
                    return
        if only_rotated:
            yield None
        else:
            yield self._deleted_file(mark)

    def _candidates(self, mark: Mark, only_rotated: bool) -> Iterator[_Candidate]:
        """The files to try. Those that need no listing of the folder come first."""
        if mark.inode in self._suffixes:
            yield _Candidate(self._suffixes[mark.inode])
        if not only_rotated:
            yield _Candidate("")
        for suffix, inode in files.rotated_files(self._real_path).items():
            if inode == mark.inode:
                yield _Candidate(suffix)
        # The log itself may be a copy, as after a move to another disk. A rotated file may not: if
        # a log is rotated by copying and truncating it, the events between the two are lost.
        if mark.length and not only_rotated:
            yield _Candidate("", may_be_copy=True)

    def _remember_suffix(self, inode: int, suffix: str) -> None:
        """Remember two files at most, as a cursor has two marks."""
        newest = list(self._suffixes.items())[-1:]
        self._suffixes = dict(newest)
        self._suffixes[inode] = suffix

    def _deleted_file(self, mark: Mark) -> LogFile | None:
        """The file that the owner keeps open, if the log is deleted and `mark` is in that file."""
        if self._kept is None or os.path.exists(self.path):
            return None
        file = LogFile(self._kept, "")
        if file.inode == mark.inode and file.matches(mark):
            return file
        return None

    def _open(self, suffix: str) -> LogFile:
        if suffix:
            return files.open_file(self._real_path + suffix, suffix)
        return files.open_file(self.path, "")

    # Errors

    def _not_found_error(self) -> Exception:
        """The error for a cursor whose file cannot be found."""
        mark = self.cursor.mark
        with self._open("") as file:
            is_same_inode = file.inode == mark.inode
        if self.cursor.log != self._log_id:
            return ValueError(f"this cursor is from another log than {self.path}")
        if is_same_inode and not mark.has_handle:
            what_happened = "truncated or overwritten"
        else:
            what_happened = "replaced, and the file that it was is not beside it"
        return EventGap(
            f"{self.path} was {what_happened}, so any events after byte {mark.offset} are lost. "
            "Read it with no cursor to get those that it has now."
        )

    def _damage_error(
        self, file: LogFile, offset: int, text: bytes, cursor_after: str | None
    ) -> EventLogError:
        if offset == 0:
            problem = "is not a job event log"
        else:
            problem = f"has a damaged event at byte {offset}"
        return EventLogError(
            f"{self.path}{file.suffix} {problem}: it reads {text[:60]!r}", cursor=cursor_after
        )
