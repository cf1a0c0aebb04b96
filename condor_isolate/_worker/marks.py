"""Read the mark of a job's cluster from its ad. `_wire/ids.py` says what a mark is."""

from __future__ import annotations

from .._wire.jobs import MARK_ATTRIBUTES, mark_of
from .._wire.messages import Ad


def of_ad(ad: Ad) -> str:
    attributes = {}
    for name in MARK_ATTRIBUTES:
        try:
            if name in ad:
                attributes[name] = ad[name]
        except UnicodeDecodeError:  # Anyone can put anything into these attributes.
            attributes[name] = None
    return mark_of(attributes)
