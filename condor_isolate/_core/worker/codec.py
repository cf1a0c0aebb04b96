"""Turn the bindings' values into messages, and back, losing nothing."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from itertools import islice
from typing import Any, cast

from ..wire import ads as marks
from ..wire.frames import check_size
from ..wire.protocol import Ad, AnyValue
from ..wire.values import AHEAD, Decoder, Readers, Tagged
from .bindings import bindings, is_theirs, path_of
from .state import state

_CHUNK_CHARACTERS = 65536
_WORTH_SENDING_AHEAD = 100  # ads
# printJson rounds reals, and prints times and infinities as expressions. This finds all three.
_TRAPS = (r"\.\d+(?<! 0\.0),?\n", r"E[-+]\d+,?\n", r"\\u0000(?:absTime|relTime|real)\(")
_INEXACT = re.compile("|".join(_TRAPS))
_EACH_TRAP = [re.compile(trap).search for trap in _TRAPS]  # three times as fast over a long text
_KEY = re.compile(r'\n  ("(?:[^"\\]|\\.)*"): ')
_loads = json.JSONDecoder(strict=False).decode


def ad_json(ad: Any) -> str:
    """printJson is five times as fast as walking the ad, so use it and mend what it gets wrong."""
    try:
        return _mended(ad, ad.printJson())
    except UnicodeDecodeError:
        return json.dumps({key: _walked(ad, key) for key in ad.keys()})


def _marked(printed: str) -> str:
    """Only the escaped slash tells an expression from a string that looks like one."""
    return printed.replace('"\\/Expr(', '"\\u0000')


def _mended(ad: Any, printed_ad: str) -> str:
    text = _marked(printed_ad)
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


def ads(many: Iterable[Ad]) -> list[Ad]:
    """Encode ads for a reply. The result is a list only once the parent has decoded it."""
    return cast("list[Ad]", _encoded_ads(many))


def _encoded_ads(many: Iterable[Ad]) -> Tagged:
    """Many ads, in chunks that the parent can decode without holding the GIL for long."""
    number = int.from_bytes(os.urandom(7), "big") + 1  # No other reply's ads have these numbers.
    send = state.send_piece
    if not (send and isinstance(many, list) and len(many) > _WORTH_SENDING_AHEAD):
        return Tagged("ads", [number, [chunk for _, chunk in _chunks(many)]])
    state.send_piece = None  # The parent collects the pieces of one list only.
    size = 0
    for count, chunk in _chunks(many):
        check_size(size := size + len(chunk) + 96)  # with its wrapping
        send(Tagged("ads", [number, [chunk]]))
        number += count
    return AHEAD


def _chunks(many: Iterable[Any]) -> Iterator[tuple[int, bytes]]:
    """JSON lists of the ads, each with its length."""
    rest, count = iter(many), 8
    while batch := list(islice(rest, count)):
        chunk = f"[{_joined(batch)}]".encode()
        yield len(batch), chunk
        count = max(1, min(4 * count, count * _CHUNK_CHARACTERS // len(chunk)))


def _joined(batch: list[Any]) -> str:
    """Most ads need no mending, and finding that out is cheapest for many at once."""
    try:
        texts = [ad.printJson() for ad in batch]
        text = _marked(",".join(texts))
        whole = marks.MARK not in text and f"{text},".count("\n},") == len(batch)
        if whole and not any(search(text) for search in _EACH_TRAP):
            return text
        return ",".join(map(_mended, batch, texts))
    except UnicodeDecodeError:
        return ",".join(map(ad_json, batch))


def extend(value: Any) -> Tagged | None:
    module, name = type(value).__module__, type(value).__name__
    if module.startswith("classad"):
        if name == "ClassAd":
            return Tagged("ad", ad_json(value).encode())
        if name == "ExprTree":
            return Tagged("attribute", marks.expression(repr(value)))
        if name == "Value":
            return Tagged("attribute", marks.ERROR if value.real == 1 else None)
    if value is NotImplemented or value is ...:
        return Tagged("constant", repr(value))
    if isinstance(value, int) and is_theirs(value):
        return Tagged("member", [path_of(type(value)), value.real])
    return Tagged("location", list(value)) if name == "DaemonLocation" else None


def real_ad(data: dict[str, AnyValue]) -> Ad:
    ad: Ad = bindings.classad.ClassAd()
    set_attributes(ad, data)
    return ad


def set_attributes(ad: Ad, data: dict[str, AnyValue]) -> None:
    for key, value in data.items():
        kind = type(value)
        plain = kind is int or (kind is str and value[:1] != marks.MARK)
        ad[key] = value if plain else real_value(value)


@lru_cache(maxsize=1024)
def _parsed(classad: AnyValue, marked: str) -> object:
    """The ads of a query share most of their expressions. An ad stores a copy of the tree."""
    return classad.ExprTree(marks.expression_text(marked))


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
    return _parsed(bindings.classad, value)


READERS: Readers = {"ad": real_ad, "attribute": real_value}
decode = Decoder(READERS).decode
