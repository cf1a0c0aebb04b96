"""Find where the events of a log begin and end, without reading what they say.

Each event's format is recognised on its own, because jobs with different formats can share a log.

An editor or a paste can leave a log without its last line end. So an event's closing line also ends
where the file does, or where a writer has since appended the next event. If the line end comes
after all, it is a blank line between two events.

An editor can also add a byte-order mark, or end every line with a lone CR. The patterns here know
only LF and CRLF, so they are matched against a copy that has LFs in those places. The copy has the
same length, so its offsets, and the cursors that are made from them, hold for the file as it is.
"""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import NamedTuple

_OPENING = re.compile(
    rb'(?:(?P<classic>\d{3} \(-?\d+\.-?\d+\.-?\d+\) )|(?P<xml><c>)|(?P<json>\{\r?\n|\{ ?"))'
)
# A search for a pattern that starts with a plain byte is much faster than one that starts with `^`.
_NEXT_OPENING = re.compile(rb"\n(?:(?:\.\.\.|</c>|\})[ \t\r]*)?" + _OPENING.pattern)
# The end of a nested ad does not match these: it is indented, or has more after it on its line.
_CLOSING = {
    "classic": re.compile(rb"^\.\.\.[ \t\r]*(?:\n|\Z)", re.MULTILINE),
    "xml": re.compile(rb"^(?:<c>.*)?</c>[ \t\r]*(?:\n|\Z)", re.MULTILINE),
    "json": re.compile(rb"^(?:\{.*)?\}[ \t\r]*(?:\n|\Z)", re.MULTILINE),
}
_CLOSING_MARKS = (b"...", b"</c>", b"}")
_CLOSING_THEN_OPENING = {
    "xml": re.compile(rb"</c>[ \t]*" + _OPENING.pattern),
    "json": re.compile(rb"\}[ \t]*" + _OPENING.pattern),
}
# Where an ad begins or ends. JSON's strings match too, so that braces in them are passed over.
_AD_BOUNDS = {
    "xml": re.compile(rb"(?P<begin><c>)|(?P<end></c>[ \t]*)"),
    "json": re.compile(rb'(?P<begin>\{)|(?P<end>\}[ \t]*)|"[^"\\]*(?:\\.[^"\\]*)*"?'),
}
# A line that may stand between events.
_FILLER = re.compile(rb"(?:[ \t\r]*|\.\.\.\r?|(?:<\?xml|<!DOCTYPE|</?classads>).*)(?:\n|\Z)")
# A last line, with no newline yet, that may still become filler or the start of an event.
_UNFINISHED = re.compile(rb"[ \t\r]*\Z|\d{1,3}(?: ?\Z| \()|[.<{]")
_LONE_CR = re.compile(rb"\r[^\n]")
_INDENTED = re.compile(rb"[ \t]+[^ \t\r]")


class Span(NamedTuple):
    """A range of bytes that holds one event, or damaged text."""

    start: int
    end: int
    whole: bool  #: True for an event, and False for damaged text


def cut(data: bytes, *, ends_file: bool = False) -> Iterator[Span]:
    """Cut `data`, which must start between events. An event still being written is left out.

    `ends_file` says that the file has nothing after `data` for now.
    """
    data = _with_plain_line_ends(data)
    end_of_lines = data.rfind(b"\n") + 1
    if ends_file and data.rstrip(b" \t\r").endswith(_CLOSING_MARKS):
        end_of_lines = len(data)
    at = 0
    while at < end_of_lines:
        if filler := _FILLER.match(data, at):
            at = filler.end()
            continue
        span = _span_at(data, at, end_of_lines)
        if span is None:
            return
        yield span
        at = span.end
    if not _UNFINISHED.match(data, at):
        yield Span(at, len(data), False)


def is_blank(data: bytes) -> bool:
    """Whether `data` has no part of an event."""
    lines = data.removeprefix(BOM_UTF8).splitlines()
    return all(_FILLER.fullmatch(line) for line in lines)


def _with_plain_line_ends(data: bytes) -> bytes:
    """`data` with an LF for each byte of a byte-order mark, and for each CR that ends a line."""
    if data.startswith(BOM_UTF8):
        data = b"\n" * len(BOM_UTF8) + data.removeprefix(BOM_UTF8)
    if not _LONE_CR.search(data):
        return data
    lines = []
    for line in data.split(b"\n"):
        # An indented line is within an event whose lines end in LF. A CR there is only text, such
        # as a progress bar in a hold reason.
        if not _INDENTED.match(line):
            text = line.rstrip(b" \t\r")  # A CR at the end may be the first half of a CRLF.
            line = text.replace(b"\r", b"\n") + line[len(text) :]
        lines.append(line)
    return b"\n".join(lines)


def _span_at(data: bytes, start: int, limit: int) -> Span | None:
    """The event or the damage at `start`, or None if the event's writer may yet finish it."""
    opening = _OPENING.match(data, start, limit)
    if not opening:
        return Span(start, _next_opening(data, start, limit) or limit, False)
    kind = str(opening.lastgroup)
    end = _end_within_first_line(data, kind, start, limit)
    if end is None:
        following = _next_opening(data, start, limit)
        end = _end_of_closing_line(data, kind, start, following or limit)
        if end is None and following is not None:
            return Span(start, following, False)  # The next event began before this one's end.
    if end is None:
        return None
    # A crash of the writer's machine can leave zeros in the middle of an event.
    return Span(start, end, data.find(b"\0", start, end) < 0)


def _next_opening(data: bytes, start: int, limit: int) -> int | None:
    """Where the first event after `start` opens, if one does by `limit`."""
    found = _NEXT_OPENING.search(data, start, limit)
    if not found:
        return None
    return found.start(str(found.lastgroup))


def _end_within_first_line(data: bytes, kind: str, start: int, limit: int) -> int | None:
    """Where an event that is written on one line ends, if the next event is on that line too."""
    if kind == "classic":
        return None
    end_of_line = data.find(b"\n", start, limit) + 1
    if end_of_line == 0:
        end_of_line = limit
    if not _CLOSING_THEN_OPENING[kind].search(data, start, end_of_line):
        return None
    end = _end_of_ad(data, kind, start, end_of_line)
    if end is not None and _OPENING.match(data, end, end_of_line):
        return end
    return None


def _end_of_closing_line(data: bytes, kind: str, start: int, limit: int) -> int | None:
    """Where the line ends that closes the event at `start`, if it does so by `limit`."""
    # The slice lets `^` match at `start`, even if the event before had no line end.
    closing = _CLOSING[kind].search(data[start:limit])
    if not closing:
        return None
    end = start + closing.end()
    if kind == "classic" or closing[0].endswith(b"\n"):
        return end
    # In an event that is written on one line, the end of a nested ad looks just like its own.
    if _end_of_ad(data, kind, start, end) is None:
        return None
    return end


def _end_of_ad(data: bytes, kind: str, start: int, limit: int) -> int | None:
    """Where the ad at `start` ends, with its nested ads, if it does so by `limit`."""
    depth = 0
    for bound in _AD_BOUNDS[kind].finditer(data, start, limit):
        if bound.lastgroup == "begin":
            depth += 1
        elif bound.lastgroup == "end":
            depth -= 1
            if depth == 0:
                return bound.end()
    return None
