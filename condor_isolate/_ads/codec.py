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
    def one(data: Any) -> Attributes:
        if type(data) is not dict:
            raise TypeError("an ad is not a JSON object")
        ad = new(kind)
        ad._data, ad._folded, ad._home = data, None, home
        return ad

    def many(chunks: list[bytes]) -> list[Attributes]:
        ads: list[Attributes] = []
        chunks.reverse()
        while chunks:
            ads += map(one, _loads(chunks.pop().decode()))
            if chunks:
                breathe()
        return ads

    new = object.__new__
    return {
        "ad": lambda text: one(_loads(text.decode())),
        "ads": many,
        "attribute": one({})._loaded,
    }
