"""Get a log's next whole events, in whichever file they are by now.

No file stays open between reads, so a thousand logs cost no descriptors, and following a log is the
same as resuming it. A file is known by the event before the cursor; a renamed one by its inode too.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ..errors import EventGap, EventLogError
from . import cursors, rotation
from .cursors import Cursor, Mark
from .cutting import cut, is_blank

_BATCH_BYTES = 2**16
_MAX_EVENT_BYTES = 2**24
_PATIENCE = 5.0  # seconds for which a rotated file's last event may stay unfinished
_LOOKS = 4


class Entry(NamedTuple):
    text: bytes
    after: Cursor


class _File(NamedTuple):
    suffix: str  #: what its name has beyond the log's
    descriptor: int
    status: os.stat_result


class Reader:
    """`read` never moves `cursor` past an event: its owner does, once it has the event safe."""

    def __init__(self, path: str, cursor: Cursor | None = None, kept: int | None = None) -> None:
        self.path = path
        self._kept = kept  # a descriptor of the owner's, for when the name is gone
        self._real = os.path.realpath(path)
        self._id = cursors.log_id(self._real)
        self._suffixes: dict[int, str] = {}  # where rotated files were last seen, by inode
        if cursor is None:
            with self._open("") as file:
                cursor = Cursor(self._id, Mark(file.status.st_ino))
        self.cursor = cursor

    def read(self) -> list[Entry]:
        """Some of the events after `cursor`, or none if there are none yet."""
        for _ in range(_LOOKS - 1):
            with suppress(EventGap, FileNotFoundError):
                return self._read()
            time.sleep(0.01)  # In the middle of a rotation, any file can seem to be missing.
        return self._read()

    def _read(self) -> list[Entry]:
        while True:
            with self._find(self.cursor.mark) as file:
                if file is None:
                    raise self._lost()
                mark = self.cursor.mark._replace(inode=file.status.st_ino)
                self.cursor = Cursor(self._id, mark, self.cursor.previous)
                entries = self._latecomers() or self._entries(file, "mark")
                if entries or not file.suffix or not self._move_on(file):
                    return entries

    def _latecomers(self) -> list[Entry]:
        if self.cursor.previous:
            with self._find(self.cursor.previous, rotated=True) as file:
                if file:
                    return self._entries(file, "previous")
            self.cursor = self.cursor._replace(previous=None)
        return []

    def _entries(self, file: _File, which: str) -> list[Entry]:
        mark: Mark = getattr(self.cursor, which)
        entries: list[Entry] = []
        size = _BATCH_BYTES
        while mark.offset < file.status.st_size:
            data = os.pread(file.descriptor, size, mark.offset)
            for start, end, whole in cut(data):
                moved = mark.after(data[start:end], mark.offset + end)
                after = self.cursor._replace(**{which: moved})  # type: ignore[arg-type]
                if not whole and entries:
                    break
                if not whole:
                    raise self._damaged(file, mark.offset + start, after, data[start:end])
                entries.append(Entry(data[start:end], after))
            if entries or len(data) < size:
                break
            if size >= _MAX_EVENT_BYTES:
                raise self._damaged(file, mark.offset, None, data)
            size *= 4
        # Had it been truncated and filled again since it was found, these could be anything.
        return entries if not entries or _holds(file, mark) else []

    def _move_on(self, file: _File) -> bool:
        """Go from the end of a rotated file to the start of the next, if it is time to."""
        mark, previous = self.cursor.mark, self.cursor.previous
        rest = os.pread(file.descriptor, _MAX_EVENT_BYTES, mark.offset)
        if not is_blank(rest):
            if abs(time.time() - os.fstat(file.descriptor).st_mtime) < _PATIENCE:
                return False
            after = self.cursor._replace(mark=mark.after(rest, mark.offset + len(rest)))
            raise self._damaged(file, mark.offset, after, rest)
        files = self._rotated()
        suffix = rotation.following(file.suffix, files)
        if suffix and previous and files[suffix] == previous.inode:
            suffix = ""  # These numbers count upwards.
        if suffix is None:
            raise EventGap(
                f"the file that followed {self.path}{file.suffix} is gone, and its events with it"
            )
        with suppress(FileNotFoundError), self._open(suffix) as following:
            # The oldest file is renamed first. So if ours has not moved, neither has that one.
            if os.stat(self._real + file.suffix).st_ino == mark.inode:
                self.cursor = Cursor(self._id, Mark(following.status.st_ino), mark)
            return True
        return False

    @contextmanager
    def _find(self, mark: Mark, *, rotated: bool = False) -> Iterator[_File | None]:
        for suffix, copy in self._candidates(mark, rotated):
            try:
                opened = self._open(suffix)
            except FileNotFoundError:
                continue
            with opened as file:
                if (copy or file.status.st_ino == mark.inode) and _holds(file, mark):
                    if suffix:
                        self._suffixes = dict(list(self._suffixes.items())[-1:])
                        self._suffixes[mark.inode] = suffix
                    yield file
                    return
        if self._kept is None or rotated or os.path.exists(self.path):
            yield None
        else:
            file = _File("", self._kept, os.fstat(self._kept))
            yield file if file.status.st_ino == mark.inode and _holds(file, mark) else None

    def _candidates(self, mark: Mark, rotated: bool) -> Iterator[tuple[str, bool]]:
        """Suffixes to try, cheapest first, and whether a copy of the file will do there."""
        if mark.inode in self._suffixes:
            yield self._suffixes[mark.inode], False
        if not rotated:
            yield "", False
        yield from ((each, False) for each, inode in self._rotated().items() if inode == mark.inode)
        # A copy may stand in for the log itself, but for no rotated file: where a log was copied
        # and then truncated, what came between the two is lost.
        if mark.length and not rotated:
            yield "", True

    def _rotated(self) -> dict[str, int]:
        folder, name = os.path.split(self._real)
        inodes = {}
        for other in os.listdir(folder) if os.path.isdir(folder) else ():
            if other.startswith(name) and rotation.is_rotated(suffix := other[len(name) :]):
                with suppress(FileNotFoundError):
                    inodes[suffix] = os.stat(self._real + suffix).st_ino
        return inodes

    def _open(self, suffix: str) -> _Opened:
        return _Opened(self._real + suffix if suffix else self.path, suffix)

    def _lost(self) -> Exception:
        with self._open("") as file:
            if self.cursor.log != self._id:
                return ValueError(f"this cursor is from another log than {self.path}")
            fate = "replaced, and the file that it was is not beside it"
            if file.status.st_ino == self.cursor.mark.inode:
                fate = "truncated or overwritten"
        return EventGap(
            f"{self.path} was {fate}, so any events after byte {self.cursor.mark.offset} are "
            "lost. Read it with no cursor to get those that it has now."
        )

    def _damaged(self, file: _File, at: int, after: Cursor | None, text: bytes) -> EventLogError:
        problem = f"has a damaged event at byte {at}" if at else "is not a job event log"
        return EventLogError(
            f"{self.path}{file.suffix} {problem}: it reads {text[:60]!r}",
            cursor=str(after) if after else None,
        )


class _Opened:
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


def _holds(file: _File, mark: Mark) -> bool:
    before = os.pread(file.descriptor, mark.length, mark.offset - mark.length)
    return len(before) == mark.length and cursors.digest(before) == mark.checksum
