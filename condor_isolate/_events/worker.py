"""Parse whole events that the parent has cut from a log."""

from __future__ import annotations

import re
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from itertools import groupby
from typing import NamedTuple

from .._core.wire.operations import Replay, operation
from .._core.wire.protocol import Ad, AnyValue
from .._core.wire.values import record
from .._core.worker import codec, internals
from .._core.worker.bindings import bindings
from .._core.worker.scratch import nameless_file

_FRAGILE = r": (23\.|24\.(\d|1[01])\.)"  # releases before 24.12, which is sound


@record
class ParsedEvents(NamedTuple):
    """Events, with a list for each of their fields, as that is quickest to send."""

    ads: list[Ad]
    timestamps: list[int]
    texts: list[str]  #: in the classic format
    problem: str | None = None  #: what is wrong with the next one


@operation(Replay.READ)
def parse_events(texts: list[bytes]) -> ParsedEvents:
    """Parse whole events of a log, up to the first that is damaged."""
    events: list[AnyValue] = []
    problem = None
    # A reader keeps to the format of its first event, which the first byte tells.
    for (_, htcondor), run in groupby(
        texts, lambda text: (text[:1].isdigit() or text[:1], _module(text))
    ):
        problem = _parse_run(htcondor, list(run), events)
        if problem:
            break
    ads = list(map(_ad_of, events))
    return ParsedEvents(codec.ads(ads), _timestamps(events, ads), list(map(str, events)), problem)


def _parse_run(htcondor: AnyValue, texts: list[bytes], events: list[AnyValue]) -> str | None:
    """Add the events of `texts` to `events`. At one that is damaged, return what is wrong."""
    with suppress(Exception):
        events += _read(htcondor, texts)
        return None
    # Each event gets a file to itself, to find the damage. Also, 23.0 misses every other in JSON.
    try:
        for text in texts:
            events += _read(htcondor, [text])
    except Exception as error:
        return str(error) or "no event found"
    return None


def _read(htcondor: AnyValue, texts: list[bytes]) -> list[AnyValue]:
    # The bindings tell events apart only if a line end comes right after each closing mark.
    joined = b"".join(text.rstrip() + b"\n" for text in texts)
    with open(nameless_file("events"), "wb") as file:
        # One byte that is not UTF-8, as in a hold reason, would cost the whole event.
        file.write(joined.decode(errors="replace").encode())
        file.flush()
        with htcondor.JobEventLog(f"/proc/self/fd/{file.fileno()}") as log:
            found = log.events(0)
            return [next(found) for _ in texts]


def _module(text: bytes) -> AnyValue:
    """24.0's v2 crashes on the end of a job in XML or JSON. The v1 that comes with it does not."""
    risky = not text[:1].isdigit() and b'"ToE"' in text
    if risky and re.search(_FRAGILE, bindings.htcondor.version()) and find_spec("htcondor"):
        return import_module("htcondor")
    return bindings.htcondor


def _ad_of(event: AnyValue) -> Ad:
    ad = internals.ad_of_event(event)
    return import_module("classad").ClassAd(dict(event.items())) if ad is None else ad


def _timestamps(events: list[AnyValue], ads: list[Ad]) -> list[int]:
    """v2 takes as long to convert a time as to parse the event, and neighbours often share one."""
    times = [ad["EventTime"] for ad in ads]
    converted = {time: event.timestamp for time, event in dict(zip(times, events)).items()}
    return [converted[time] for time in times]
