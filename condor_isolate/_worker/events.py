"""Parse whole events that the parent has cut from a log."""

from __future__ import annotations

import os
import re
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .._wire.messages import EventFields, ParsedEvents
from . import bindings, internals
from .scratch import nameless_file

_FRAGILE = r": (23\.|24\.(\d|1[01])\.)"  # releases before 24.12, which is sound


def parse(texts: list[bytes]) -> ParsedEvents:
    parsed: list[EventFields] = []
    # Each event gets the file to itself: after a JSON event, 23.0 misses the next.
    with open(nameless_file("event"), "wb", buffering=0) as file:
        for text in texts:
            file.truncate(0)
            # One byte that is not UTF-8, as in a hold reason, would cost the whole event.
            os.pwrite(file.fileno(), text.decode(errors="replace").encode(), 0)
            htcondor, classad = _modules(text)
            log = htcondor.JobEventLog(f"/proc/self/fd/{file.fileno()}")
            try:
                parsed.append(_fields(next(log.events(0)), classad))
            except Exception as error:
                return ParsedEvents(parsed, str(error) or "no event found")
            finally:
                log.close()
    return ParsedEvents(parsed)


def _modules(text: bytes) -> tuple[Any, Any]:
    """24.0's v2 crashes on the end of a job in XML or JSON. The v1 that comes with it does not."""
    risky = b'"ToE"' in text and not text[:1].isdigit()
    if risky and re.search(_FRAGILE, bindings.htcondor.version()) and find_spec("htcondor"):
        return import_module("htcondor"), import_module("classad")
    return bindings.htcondor, bindings.classad


def _fields(event: Any, classad: Any) -> EventFields:
    ad = internals.ad_of_event(event) or classad.ClassAd(dict(event))
    return EventFields(
        ad["EventTypeNumber"], event.cluster, event.proc, event.timestamp, str(event), ad
    )
