"""Find where the events of a log begin and end, without reading what they say.

The format is told for each event on its own, because jobs with different formats can share a log.

An editor or a paste can leave a log without its last line end. So an event's closing line also ends
where the file does, or where a writer has since appended the next event. If the line end comes
after all, it is a blank line between two events.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_OPENING = re.compile(
    rb'(?:(?P<classic>\d{3} \(-?\d+\.-?\d+\.-?\d+\) )|(?P<xml><c>)|(?P<json>\{\r?\n|\{ ?"))'
)
_NEXT_OPENING = re.compile(rb"^(?:(?:\.\.\.|</c>|\})[ \t\r]*)?" + _OPENING.pattern, re.MULTILINE)
# The end of a nested ad does not match these: it is indented, or has more after it on its line.
_CLOSING = {
    "classic": re.compile(rb"^\.\.\.[ \t\r]*(?:\n|\Z)", re.MULTILINE),
    "xml": re.compile(rb"^(?:<c>.*)?</c>[ \t\r]*(?:\n|\Z)", re.MULTILINE),
    "json": re.compile(rb"^(?:\{.*)?\}[ \t\r]*(?:\n|\Z)", re.MULTILINE),
}
_CLOSING_MARKS = (b"...", b"</c>", b"}")
_LINE_END = ord("\n")
_JSON_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?')
# A line that may stand between events.
_FILLER = re.compile(rb"(?:[ \t\r]*|\.\.\.\r?|(?:<\?xml|<!DOCTYPE|</?classads>).*)(?:\n|\Z)")
# A last line, with no newline yet, that may still become filler or the start of an event.
_UNFINISHED = re.compile(rb"[ \t\r]*\Z|\d{1,3}(?: ?\Z| \()|[.<{]")


class Span(NamedTuple):
    """A range of bytes that holds one event, or damaged text."""

    start: int
    end: int
    whole: bool  #: True for an event, and False for damaged text


def cut(data: bytes, *, ends_file: bool = False) -> Iterator[Span]:
    """Cut `data`, which must start between events. An event still being written is left out.

    `ends_file` says that the file has nothing after `data` for now.
    """
    end_of_lines = data.rfind(b"\n") + 1
    if ends_file and data.rstrip(b" \t\r").endswith(_CLOSING_MARKS):
        end_of_lines = len(data)
    at = 0
    while at < end_of_lines:
        if filler := _FILLER.match(data, at):
            at = filler.end()
            continue
        opening = _OPENING.match(data, at, end_of_lines)
        following = _NEXT_OPENING.search(data, at + 1, end_of_lines)
        end = end_of_lines
        if following:
            end = following.start(str(following.lastgroup))
        if opening and (closed := _end_of_event(data, str(opening.lastgroup), at, end)):
            end = closed
            # A crash of the writer's machine can leave zeros in the middle of an event.
            yield Span(at, end, data.find(b"\0", at, end) < 0)
        elif opening and not following:
            return  # The event's writer may yet finish it.
        else:  # This is no event, or another one began before its writer finished it.
            yield Span(at, end, False)
        at = end
    if not _UNFINISHED.match(data, at):
        yield Span(at, len(data), False)


def _end_of_event(data: bytes, kind: str, start: int, limit: int) -> int | None:
    """Where the event that opens at `start` ends, if it does so by `limit`."""
    closing = _CLOSING[kind].search(data, start, limit)
    if not closing:
        return None
    end = closing.end()
    # In an event that is written on one line, the end of a nested ad looks just like its own.
    if data[end - 1] != _LINE_END and _has_open_ad(kind, data[start:end]):
        return None
    return end


def _has_open_ad(kind: str, text: bytes) -> bool:
    """Whether more ads begin in `text` than end there."""
    if kind == "xml":
        return text.count(b"<c>") > text.count(b"</c>")
    if kind == "json":
        outside_strings = _JSON_STRING.sub(b"", text)
        return outside_strings.count(b"{") > outside_strings.count(b"}")
    return False


def is_blank(data: bytes) -> bool:
    """Whether `data` has no part of an event."""
    return all(_FILLER.fullmatch(line + b"\n") for line in data.split(b"\n"))
