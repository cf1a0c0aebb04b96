"""In a worker: parse whole events that the parent has cut from a log."""

from __future__ import annotations

from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from itertools import groupby
from types import ModuleType
from typing import Any, NamedTuple

from ..._core.wire.protocol import Ad, Replay, operation
from ..._core.wire.values import record
from ..._core.worker import codec, internals
from ..._core.worker.runtime import bindings
from ..._core.worker.scratch import nameless_file


@record
class ParsedEvents(NamedTuple):
    """Events, with a list for each of their fields, as that is quickest to send."""

    ads: list[Ad]
    timestamps: list[int]
    texts: list[str]  #: in the classic format
    problem: str | None = None  #: what is wrong with the event after these


@operation(Replay.READ)
def parse_events(texts: list[bytes]) -> ParsedEvents:
    """Parse whole events of a log, up to the first that is damaged."""
    events, problem = _parse(texts)
    ads = [_ad_of(event) for event in events]
    classic_texts = [str(event) for event in events]
    return ParsedEvents(codec.ads(ads), _timestamps(events, ads), classic_texts, problem)


def timed_ads(texts: list[bytes]) -> list[tuple[int, Ad]]:
    """The time and the attributes of each whole event, up to the first that is damaged."""
    events, _ = _parse(texts)
    ads = [_ad_of(event) for event in events]
    return list(zip(_timestamps(events, ads), ads))


def _parse(texts: list[bytes]) -> tuple[list[Any], str | None]:
    """The bindings' events up to the first that is damaged, and what is wrong with that one."""
    events: list[Any] = []
    # One reader of the bindings keeps to the format of its first event.
    for (_, htcondor), run in groupby(texts, _format_and_module):
        problem = _parse_run(htcondor, list(run), events)
        if problem:
            return events, problem
    return events, None


def _format_and_module(text: bytes) -> tuple[str, ModuleType]:
    if text[:1].isdigit():
        return "classic", _module(text)
    if text.startswith(b"<"):
        return "xml", _module(text)
    return "json", _module(text)


def _module(text: bytes) -> ModuleType:
    """The generation of the bindings that can parse this event.

    Before release 24.12, v2 crashes on an event in XML or JSON that has the attribute ToE, which
    says how a job ended. The v1 that comes with those releases does not.
    """
    htcondor: ModuleType = bindings.htcondor
    if text[:1].isdigit() or b'"ToE"' not in text:
        return htcondor
    if bindings.release().series < (24, 12) and find_spec("htcondor"):
        return import_module("htcondor")
    return htcondor


def _parse_run(htcondor: ModuleType, texts: list[bytes], events: list[Any]) -> str | None:
    """Add the events of `texts` to `events`. At one that is damaged, return what is wrong."""
    with suppress(Exception):
        events.extend(_read(htcondor, texts))
        return None
    # Each event now gets a file to itself, to find the damage. Release 23.0 comes here without any
    # damage too, as it misses every second event in JSON.
    try:
        for text in texts:
            events.extend(_read(htcondor, [text]))
    except Exception as error:
        return str(error) or "no event found"
    return None


def _read(htcondor: ModuleType, texts: list[bytes]) -> list[Any]:
    """The bindings parse only files, so write the events to one and have them read it."""
    joined = b"".join(map(_as_htcondor_writes, texts))
    with open(nameless_file("events"), "wb") as file:
        # One byte that is not UTF-8, as in a hold reason, would cost the whole event.
        file.write(joined.decode(errors="replace").encode())
        file.flush()
        with htcondor.JobEventLog(f"/proc/self/fd/{file.fileno()}") as log:
            found = log.events(0)
            return [next(found) for _ in texts]


def _as_htcondor_writes(text: bytes) -> bytes:
    """The bindings need an LF in each line end, and a line end right after the closing mark."""
    text = text.rstrip()
    if b"\n" not in text:
        text = text.replace(b"\r", b"\n")
    return text + b"\n"


def _ad_of(event: Any) -> Ad:
    ad = internals.ad_of_event(event)
    if ad is None:  # The event is v1's, which holds no ad.
        ad = import_module("classad").ClassAd(dict(event.items()))
    return ad


def _timestamps(events: list[Any], ads: list[Ad]) -> list[int]:
    """Convert each distinct time once, as v2 takes as long for that as to parse the event."""
    times = [ad["EventTime"] for ad in ads]
    event_by_time = dict(zip(times, events))
    converted = {time: event.timestamp for time, event in event_by_time.items()}
    return [converted[time] for time in times]
