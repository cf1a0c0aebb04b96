"""Find where the events of a log begin and end, without reading what they say.

Each event shows its own format, as jobs with different formats can share a log.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_CLASSIC = rb"\d{3} \(-?\d+\.-?\d+\.-?\d+\) "
_OPENING = re.compile(rb"^(?:(%s)|(<c>)|(\{\r?\n|\{ ?\"))" % _CLASSIC, re.MULTILINE)
# By the group of `_OPENING`. A nested ad is indented, or has more after it on its line.
_CLOSING = {
    1: re.compile(rb"^\.\.\.\r?\n", re.MULTILINE),
    2: re.compile(rb"^(?:<c>.*)?</c>\r?\n", re.MULTILINE),
    3: re.compile(rb"^(?:\{.*)?\}\r?\n", re.MULTILINE),
}
_FILLER = re.compile(rb"(?:[ \t\r]*|\.\.\.\r?|(?:<\?xml|<!DOCTYPE|</?classads>).*)\n")
_UNFINISHED = re.compile(rb"[ \t\r]*\Z|\d{1,3}(?: ?\Z| \()|[.<{]")


class Piece(NamedTuple):
    start: int
    end: int
    whole: bool  #: whether it is an event, rather than damage


def cut(data: bytes) -> Iterator[Piece]:
    """The pieces of `data`, which starts between events. What is still being written is left."""
    lines = data.rfind(b"\n") + 1
    at = 0
    while at < lines:
        if filler := _FILLER.match(data, at):
            at = filler.end()
            continue
        opening = _OPENING.match(data, at, lines)
        following = _OPENING.search(data, at + 1, lines)
        end = following.start() if following else lines
        if opening and (closing := _CLOSING[opening.lastindex or 0].search(data, at, end)):
            end = closing.end()
            yield Piece(at, end, data.find(b"\0", at, end) < 0)
        elif opening and not following:
            return
        else:  # It is no event, or its writer never finished it.
            yield Piece(at, end, False)
        at = end
    if not _UNFINISHED.match(data, at):
        yield Piece(at, len(data), False)


def is_blank(data: bytes) -> bool:
    """Whether `data` has no part of an event."""
    return all(_FILLER.fullmatch(line + b"\n") for line in data.split(b"\n"))
