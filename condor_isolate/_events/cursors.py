"""The stored format of a place in a log. Later releases must read it as it is.

    condor-isolate-events:1:<log>:<mark>[:<mark>]
    <log>    8 hex digits: the hash of the log's path
    <mark>   <inode>.<offset>.<length>.<checksum>, which is of the `length` bytes before `offset`

The first mark is in the file being read. The second is in the one before it, which a job that was
running when the log was rotated may still write to.
"""

from __future__ import annotations

import os
import re
from hashlib import sha256
from typing import NamedTuple

_PREFIX = "condor-isolate-events:"
_MARK = r"(\d{1,20})\.(\d{1,18})\.(\d{1,8})\.([0-9a-f]{16})"
# On rotating its own log, HTCondor rewrites the first event in place. This much of it stays.
_HEADER = re.compile(rb"Global JobLog: ctime=\d+ id=\S+ sequence=\d+")


def digest(event: bytes) -> str:
    header = _HEADER.search(event)
    return sha256(header[0] if header else event).hexdigest()[:16]


def log_id(path: str) -> str:
    return sha256(os.fsencode(path)).hexdigest()[:8]


class Mark(NamedTuple):
    inode: int
    offset: int = 0
    length: int = 0
    checksum: str = digest(b"")

    def after(self, piece: bytes, end: int) -> Mark:
        return Mark(self.inode, end, len(piece), digest(piece))


class Cursor(NamedTuple):
    log: str
    mark: Mark
    previous: Mark | None = None

    def __str__(self) -> str:
        marks = (".".join(map(str, mark)) for mark in (self.mark, self.previous) if mark)
        return f"{_PREFIX}1:{self.log}:{':'.join(marks)}"


def parse(text: object) -> Cursor:
    if not isinstance(text, str):
        raise TypeError(f"cursor must be the text of an event's .cursor, not {type(text).__name__}")
    version = re.match(rf"\s*{_PREFIX}(\d{{1,9}}):", text)
    if not version:
        raise ValueError(f"{text!r:.80} is not a cursor; take one from an event's .cursor")
    if version[1] != "1":
        raise ValueError(f"this cursor is in format {version[1]}, from a later condor_isolate")
    found = re.fullmatch(rf"{_PREFIX}1:([0-9a-f]{{8}}):{_MARK}(?::{_MARK})?", text.strip())
    if found:
        marks = [
            Mark(int(found[n]), int(found[n + 1]), int(found[n + 2]), found[n + 3])
            for n in (2, 6)
            if found[n]
        ]
        if all(mark.length <= mark.offset for mark in marks):
            return Cursor(found[1], *marks)
    raise ValueError("this cursor is damaged; pass it whole and unchanged")
