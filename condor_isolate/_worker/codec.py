"""Turn the bindings' values into messages, and back, losing nothing."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from .._wire import ads as marks
from .._wire.values import Decoder, Tagged
from . import bindings

_CHUNK_CHARACTERS = 65536
# printJson rounds reals, and prints times and infinities as expressions. This finds all three.
_INEXACT = re.compile(r"\.\d+(?<! 0\.0),?\n|E[-+]\d+,?\n|\\u0000(?:absTime|relTime|real)\(")
_KEY = re.compile(r'\n  ("(?:[^"\\]|\\.)*"): ')
_loads = json.JSONDecoder(strict=False).decode


def ad_json(ad: Any) -> str:
    """printJson is five times as fast as walking the ad, so use it and mend what it gets wrong."""
    try:
        # Only the escaped slash tells an expression from a string that looks like one.
        text: str = ad.printJson().replace('"\\/Expr(', '"\\u0000')
    except UnicodeDecodeError:
        return json.dumps({key: _walked(ad, key) for key in ad.keys()})
    if marks.MARK in text or not text.endswith(("\n}", "{}")):  # v2 stops printing there.
        raise ValueError("a ClassAd string cannot hold a NUL")
    mends, at = "", 0
    while found := _INEXACT.search(text, at):
        key = _KEY.match(text, text.rfind('\n  "', 0, found.start()))
        assert key
        following = _KEY.search(text, found.end() - 1)
        at = following.start() if following else text.rindex("}")
        printed = _loads(text[key.end() : at].rstrip().rstrip(","))
        mends += f",{key[1]}:{json.dumps(_exact(printed, ad[_loads(key[1])]))}"
    return f"{text[: text.rindex('}')]}{mends}}}" if mends else text


def _exact(printed: Any, value: Any) -> Any:
    if isinstance(value, float):
        return value
    if isinstance(value, datetime):
        return marks.TIME + value.isoformat() + printed
    if isinstance(printed, list) and isinstance(value, list):
        return [_exact(*pair) for pair in zip(printed, value)]
    if isinstance(printed, dict):
        return {key: _exact(each, value[key]) for key, each in printed.items()}
    return printed


def _walked(ad: Any, key: str) -> Any:
    """One attribute of an ad that holds text which is not UTF-8."""
    single = bindings.classad.ClassAd()
    single[key] = ad.lookup(key)
    try:
        single.printJson()
    except UnicodeDecodeError:  # Its quoted form has octal escapes.
        return marks.expression(repr(single).strip()[1:-1].partition("=")[2].strip())
    return _loads(ad_json(single))[key]


def ads(many: Iterable[Any]) -> Tagged:
    """Many ads, in chunks that the parent can decode without holding the GIL for long."""
    chunks, texts, size = [], [], 0
    for ad in many:
        texts.append(ad_json(ad))
        size += len(texts[-1])
        if size > _CHUNK_CHARACTERS:
            chunks.append(f"[{','.join(texts)}]".encode())
            texts, size = [], 0
    return Tagged("ads", [*chunks, f"[{','.join(texts)}]".encode()])


def extend(value: Any) -> Tagged | None:
    module, name = type(value).__module__, type(value).__name__
    if module.startswith("classad"):
        if name == "ClassAd":
            return Tagged("ad", ad_json(value).encode())
        if name == "ExprTree":
            return Tagged("attribute", marks.expression(repr(value)))
        if name == "Value":
            return Tagged("attribute", marks.ERROR if value.real == 1 else None)
    return next(filter(None, (writer(value) for writer in WRITERS)), None)


def real_ad(data: dict[str, Any]) -> Any:
    ad = bindings.classad.ClassAd()
    for key, value in data.items():
        ad[key] = real_value(value)
    return ad


def real_value(value: Any) -> Any:
    if value is None:
        return bindings.classad.Value.Undefined
    if isinstance(value, list):
        return [real_value(each) for each in value]
    if isinstance(value, dict):
        return real_ad(value)
    if not isinstance(value, str) or not value.startswith(marks.MARK):
        return value
    if value.startswith(marks.TIME):
        iso, expression = marks.time_parts(value)
        return real_value(expression) if expression else datetime.fromisoformat(iso)
    if value == marks.ERROR:
        return bindings.classad.Value.Error
    return bindings.classad.ExprTree(marks.expression_text(value))


#: Further ways to write a value; each returns None for one that is not its own.
WRITERS: list[Callable[[Any], Tagged | None]] = []
decode = Decoder({"ad": real_ad, "attribute": real_value}).decode
