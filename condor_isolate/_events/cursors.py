"""The stored format of a place in a log. Later releases must read it as it is.

    condor-isolate-events:<version>:<log>:<mark>[:<mark>]
    <log>    8 hex digits: the hash of the log's path
    <mark>   <inode>.<offset>.<length>.<checksum>, which is of the `length` bytes before `offset`

A *mark* is a position in one file. The first mark is in the file being read. The second is in the
file that was rotated before it, to which a job that was running at the rotation may still write.

At the start of a file there are no bytes to recognise it by. In version 1 such a mark has the
checksum of no bytes, and in version 2 that of the file's handle. The versions differ in nothing
else, so a cursor without such a mark is written as version 1, which every release reads.
"""

from __future__ import annotations

import os
import re
from hashlib import sha256
from typing import NamedTuple

_PREFIX = "condor-isolate-events:"
_MARK = r"\d{1,20}\.\d{1,18}\.\d{1,8}\.[0-9a-f]{16}"
# When HTCondor rotates its own log, it rewrites the first event in place. Only this part is kept.
_HEADER = re.compile(rb"Global JobLog: ctime=\d+ id=\S+ sequence=\d+")


def digest(event: bytes) -> str:
    """The checksum of an event, by which a file is recognised."""
    if header := _HEADER.search(event):
        event = header[0]
    return sha256(event).hexdigest()[:16]


NO_CHECKSUM = digest(b"")


def log_id(path: str) -> str:
    """What a cursor holds in place of its log's path."""
    return sha256(os.fsencode(path)).hexdigest()[:8]


class Mark(NamedTuple):
    """A position in a file, with the length and the checksum of the event that ends there."""

    inode: int
    offset: int = 0
    length: int = 0
    checksum: str = NO_CHECKSUM

    @property
    def has_handle(self) -> bool:
        """Whether the checksum is that of the file's handle, for lack of an event."""
        return not self.length and self.checksum != NO_CHECKSUM

    def after(self, event: bytes, end: int) -> Mark:
        """The mark in the same file after `event`, which ends at the offset `end`."""
        return Mark(self.inode, end, len(event), digest(event))


class Cursor(NamedTuple):
    """A position in a log, which may span rotated files. `str` gives the stored format."""

    log: str
    mark: Mark
    previous: Mark | None = None

    def __str__(self) -> str:
        marks = [self.mark]
        if self.previous is not None:
            marks.append(self.previous)
        version = 1
        texts = []
        for mark in marks:
            texts.append(f"{mark.inode}.{mark.offset}.{mark.length}.{mark.checksum}")
            if mark.has_handle:
                version = 2
        return f"{_PREFIX}{version}:{self.log}:{':'.join(texts)}"


def parse(text: object) -> Cursor:
    """Read the stored format. Raises `TypeError` or `ValueError` for anything else."""
    if not isinstance(text, str):
        raise TypeError(f"cursor must be the text of an event's .cursor, not {type(text).__name__}")
    version = re.match(rf"\s*{_PREFIX}(\d{{1,9}}):", text)
    if not version:
        raise ValueError(f"{text!r:.80} is not a cursor; take one from an event's .cursor")
    if version[1] not in ("1", "2"):
        raise ValueError(f"this cursor is in format {version[1]}, from a later condor_isolate")
    found = re.fullmatch(rf"{_PREFIX}[12]:([0-9a-f]{{8}}):({_MARK}(?::{_MARK})?)", text.strip())
    if found:
        marks = [_parse_mark(each) for each in found[2].split(":")]
        if all(mark.length <= mark.offset for mark in marks):
            return Cursor(found[1], *marks)
    raise ValueError("this cursor is damaged; pass it whole and unchanged")


def _parse_mark(text: str) -> Mark:
    inode, offset, length, checksum = text.split(".")
    return Mark(int(inode), int(offset), int(length), checksum)
