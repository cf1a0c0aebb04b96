"""Find where the events of a log begin and end, without reading what they say.

The format is told for each event on its own, because jobs with different formats can share a log.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_OPENING = re.compile(
    rb'^(?:(?P<classic>\d{3} \(-?\d+\.-?\d+\.-?\d+\) )|(?P<xml><c>)|(?P<json>\{\r?\n|\{ ?"))',
    re.MULTILINE,
)
# The end of a nested ad does not match these: it is indented, or has more after it on its line.
_CLOSING = {
    "classic": re.compile(rb"^\.\.\.\r?\n", re.MULTILINE),
    "xml": re.compile(rb"^(?:<c>.*)?</c>\r?\n", re.MULTILINE),
    "json": re.compile(rb"^(?:\{.*)?\}\r?\n", re.MULTILINE),
}
# A line that may stand between events.
_FILLER = re.compile(rb"(?:[ \t\r]*|\.\.\.\r?|(?:<\?xml|<!DOCTYPE|</?classads>).*)\n")
# A last line, with no newline yet, that may still become filler or the start of an event.
_UNFINISHED = re.compile(rb"[ \t\r]*\Z|\d{1,3}(?: ?\Z| \()|[.<{]")


class Span(NamedTuple):
    """A range of bytes that holds one event, or damaged text."""

    start: int
    end: int
    whole: bool  #: True for an event, and False for damaged text


def cut(data: bytes) -> Iterator[Span]:
    """Cut `data`, which must start between events. An event still being written is left out."""
    end_of_lines = data.rfind(b"\n") + 1
    at = 0
    while at < end_of_lines:
        if filler := _FILLER.match(data, at):
            at = filler.end()
            continue
        opening = _OPENING.match(data, at, end_of_lines)
        following = _OPENING.search(data, at + 1, end_of_lines)
        end = following.start() if following else end_of_lines
        if opening and (closing := _CLOSING[str(opening.lastgroup)].search(data, at, end)):
            end = closing.end()
            # A crash of the writer's machine can leave zeros in the middle of an event.
            yield Span(at, end, data.find(b"\0", at, end) < 0)
        elif opening and not following:
            return  # The event's writer may yet finish it.
        else:  # This is no event, or another one began before its writer finished it.
            yield Span(at, end, False)
        at = end
    if not _UNFINISHED.match(data, at):
        yield Span(at, len(data), False)


def is_blank(data: bytes) -> bool:
    """Whether `data` has no part of an event."""
    return all(_FILLER.fullmatch(line + b"\n") for line in data.split(b"\n"))
