"""Send ads to workers, and read those that come back."""

from __future__ import annotations

import json
from typing import Any

from .._wire.values import Readers, Tagged, breathe
from .classad import ClassAd, ExprTree, Home, Value, loaded, stored, wrapped

_loads = json.JSONDecoder(strict=False).decode


def extend(value: object) -> Tagged | None:
    if isinstance(value, ClassAd):
        return Tagged("ad", value._data)
    if isinstance(value, (ExprTree, Value)):
        return Tagged("attribute", stored(value))
    return None


def read_ad(text: bytes, home: Home) -> ClassAd:
    return _ad(_loads(text.decode()), home)


def readers(home: Home) -> Readers:
    def many(chunks: list[bytes]) -> list[ClassAd]:
        ads = []
        chunks.reverse()
        while chunks:
            ads += [_ad(data, home) for data in _loads(chunks.pop().decode())]
            if chunks:
                breathe()
        return ads

    return {
        "ad": lambda text: read_ad(text, home),
        "ads": many,
        "attribute": lambda value: loaded(value, home),
    }


def _ad(data: Any, home: Home) -> ClassAd:
    if type(data) is not dict:
        raise TypeError("an ad is not a JSON object")
    return wrapped(data, home)
