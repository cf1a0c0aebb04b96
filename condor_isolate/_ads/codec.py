"""Send ads to workers, and read those that come back."""

from __future__ import annotations

import json
from typing import Any

from .._wire.values import Readers, Tagged, breathe
from .classad import Attributes, ClassAd, ExprTree, Home, Value, stored

_loads = json.JSONDecoder(strict=False).decode


def extend(value: object) -> Tagged | None:
    if isinstance(value, Attributes):
        return Tagged("ad", value._data)
    if isinstance(value, (ExprTree, Value)):
        return Tagged("attribute", stored(value))
    return None


def readers(home: Home | None, kind: type[Attributes] = ClassAd) -> Readers:
    def wrapped(objects: list[Any]) -> list[Attributes]:
        ads = list(map(object.__new__, [kind] * len(objects)))
        for ad, data in zip(ads, objects):
            if type(data) is not dict:
                raise TypeError("an ad is not a JSON object")
            ad._data, ad._folded, ad._home = data, None, home
        return ads

    def many(chunks: list[bytes]) -> list[Attributes]:
        ads = []
        chunks.reverse()
        while chunks:
            ads += wrapped(_loads(chunks.pop().decode()))
            if chunks:
                breathe()
        return ads

    return {
        "ad": lambda text: wrapped([_loads(text.decode())])[0],
        "ads": many,
        "attribute": wrapped([{}])[0]._loaded,
    }
