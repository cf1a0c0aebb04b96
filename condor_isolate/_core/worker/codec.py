"""Turn the bindings' values into messages, and back, losing nothing.

An ad travels as JSON, in the form that `wire/ads.py` describes. The bindings' `printJson` is five
times as fast as walking the ad, so this file uses it and *mends* the attributes that it prints
inexactly. Every ad of a query passes through here, so time any change.
"""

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
from ..wire.protocol import Ad
from ..wire.values import AHEAD, Decoder, Readers, Tagged, check_size
from .runtime import UNREADABLE, KeptAds, bindings, is_theirs, path_of, state

_CHUNK_CHARACTERS = 65536  # the size to aim for
_ADS_IN_FIRST_CHUNK = 8
_MAX_CHUNK_GROWTH = 4  # A chunk has at most this many times the ads of the one before.
_WORTH_SENDING_AHEAD = 100  # ads
_PIECE_OVERHEAD = 96  # bytes that a message adds to its chunk, at most
_ERROR_NUMBER = 1  # of `classad.Value.Error`

# What printJson prints inexactly.
_INEXACT_PATTERNS = (
    r"\.\d+(?<! 0\.0),?\n",  # a real, which it rounds
    r"E[-+]\d+,?\n",  # a real with an exponent
    r"\\u0000(?:absTime|relTime|real)\(",  # a time or an infinity, which it prints as an expression
)
_INEXACT = re.compile("|".join(_INEXACT_PATTERNS))
# Over a long text, a search for each pattern is three times as fast as one search for all.
_INEXACT_SEARCHES = [re.compile(pattern).search for pattern in _INEXACT_PATTERNS]
# The quoted name of an attribute. Those of nested ads are indented further.
_KEY = re.compile(r'\n  ("(?:[^"\\]|\\.)*"): ')
_loads = json.JSONDecoder(strict=False).decode


# From the bindings' values to messages


def extend(value: Any) -> Tagged | None:
    """Tell `values.encode` how to send one of the bindings' values."""
    kind = type(value)
    name = kind.__name__
    if kind.__module__.startswith("classad"):
        if name == "ClassAd":
            return Tagged("ad", ad_json(value).encode())
        if name == "ExprTree":
            return Tagged("attribute", marks.expression(repr(value)))
        if name == "Value":
            if value.real == _ERROR_NUMBER:
                return Tagged("attribute", marks.ERROR)
            return Tagged("attribute", None)
    if value is NotImplemented or value is ...:
        return Tagged("constant", repr(value))
    if isinstance(value, int) and is_theirs(value):
        return Tagged("member", [path_of(kind), value.real])
    if name == "DaemonLocation":
        return Tagged("location", list(value))
    return None


def ad_json(ad: Any) -> str:
    """The exact JSON of one ad."""
    try:
        return _mended(ad, ad.printJson())
    except UnicodeDecodeError:
        return json.dumps({key: _walked(ad, key) for key in ad.keys()})


def _marked(printed: str) -> str:
    """Mark the expressions in what printJson gave.

    This precedes parsing, as only the escaped slash tells an expression from a string like one.
    """
    return printed.replace('"\\/Expr(', '"\\u0000')


def _mended(ad: Ad, printed_ad: str) -> str:
    """Append each inexact attribute once more, with its exact value. The last one counts."""
    text = _marked(printed_ad)
    if marks.MARK in text or not text.endswith(("\n}", "{}")):  # v2 stops printing at a NUL.
        raise ValueError("a ClassAd string cannot hold a NUL")
    mends = ""
    end = 0  # of the attribute that was mended last
    while inexact := _INEXACT.search(text, end):
        key = _KEY.match(text, text.rfind('\n  "', 0, inexact.start()))
        assert key
        next_key = _KEY.search(text, inexact.end() - 1)
        if next_key:
            end = next_key.start()
        else:
            end = text.rindex("}")
        quoted_name = key[1]
        printed = _loads(text[key.end() : end].rstrip().rstrip(","))
        name = _loads(quoted_name)
        try:
            exact = _exact(printed, ad[name])
        except UNREADABLE:
            exact = _as_expression(ad, name)
        mends += f",{quoted_name}:{json.dumps(exact)}"
    if not mends:
        return text
    return f"{text[: text.rindex('}')]}{mends}}}"


def _exact(printed: Any, value: Any) -> object:
    """What printJson gave for a value, with the reals and times taken from the value itself."""
    if isinstance(value, float):
        return value
    if isinstance(value, datetime):
        return marks.TIME + value.isoformat() + printed
    if isinstance(printed, list) and isinstance(value, list):
        return [_exact(*pair) for pair in zip(printed, value)]
    if isinstance(printed, dict):
        return {key: _exact(each, value[key]) for key, each in printed.items()}
    return printed


def _walked(ad: Any, key: str) -> object:
    """One attribute of an ad that holds text which is not UTF-8."""
    single = _alone(ad, key)
    try:
        single.printJson()
    except UnicodeDecodeError:
        return _as_expression(ad, key)
    return _loads(ad_json(single))[key]


def _as_expression(ad: Any, key: str) -> str:
    """An attribute that has no value in Python. It fails only whoever evaluates it."""
    # `repr` gives "[ key = value ]" with octal escapes, which keep the bytes as they are.
    assignment = repr(_alone(ad, key)).strip()[1:-1]
    return marks.expression(assignment.partition("=")[2].strip())


def _alone(ad: Any, key: str) -> Any:
    single = bindings.classad.ClassAd()
    single[key] = ad.lookup(key)
    return single


def ads(many: Iterable[Ad]) -> list[Ad]:
    """Encode ads for a reply. The result is a list only once the parent has decoded it."""
    return cast("list[Ad]", _encoded_ads(many))


def _encoded_ads(many: Iterable[Ad]) -> Tagged:
    """Many ads, in chunks that the parent can decode without holding the GIL for long."""
    # The parent numbers the ads from here on. A random start keeps each reply's numbers apart.
    first_number = int.from_bytes(os.urandom(7), "big") + 1
    # Other ads than a daemon's may lie within an ad, and point into it after it is freed.
    if state.has_asked_daemon and isinstance(many, list):
        state.kept_ads = KeptAds(first_number, many)
    send = state.send_piece
    if not (send and isinstance(many, list) and len(many) > _WORTH_SENDING_AHEAD):
        return Tagged("ads", [first_number, [chunk for _, chunk in _chunks(many)]])
    state.send_piece = None  # The parent collects the pieces of one list only.
    size = 0
    for count, chunk in _chunks(many):
        size += len(chunk) + _PIECE_OVERHEAD
        check_size(size)
        send(Tagged("ads", [first_number, [chunk]]))
        first_number += count
    return AHEAD


def _chunks(many: Iterable[Ad]) -> Iterator[tuple[int, bytes]]:
    """Yield JSON lists of the ads, each after the number of ads in it."""
    rest = iter(many)
    count = _ADS_IN_FIRST_CHUNK
    while batch := list(islice(rest, count)):
        chunk = f"[{_joined(batch)}]".encode()
        yield len(batch), chunk
        would_fit = count * _CHUNK_CHARACTERS // len(chunk)
        count = max(1, min(would_fit, _MAX_CHUNK_GROWTH * count))


def _joined(batch: list[Any]) -> str:
    """The JSON of each ad, with commas between.

    Most ads need no mending, and finding that out is cheapest for many at once.
    """
    try:
        texts = [ad.printJson() for ad in batch]
        text = _marked(",".join(texts))
        is_whole = marks.MARK not in text and f"{text},".count("\n},") == len(batch)
        if is_whole and not any(search(text) for search in _INEXACT_SEARCHES):
            return text
        return ",".join(map(_mended, batch, texts))
    except UnicodeDecodeError:
        return ",".join(map(ad_json, batch))


# From messages to the bindings' values


def real_ad(data: dict[str, Any]) -> Ad:
    ad: Ad = bindings.classad.ClassAd()
    set_attributes(ad, data)
    return ad


def set_attributes(ad: Ad, data: dict[str, Any]) -> None:
    for key, value in data.items():
        kind = type(value)
        if kind is int or (kind is str and value[:1] != marks.MARK):
            ad[key] = value  # `real_value` would give the same, at the cost of a call.
        else:
            ad[key] = real_value(value)


def real_value(value: object) -> object:
    """The bindings' value for that of an attribute in JSON."""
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
        if expression:
            return real_value(expression)
        return datetime.fromisoformat(iso)
    if value == marks.ERROR:
        return bindings.classad.Value.Error
    return _parsed(bindings.classad, value)


@lru_cache(maxsize=1024)
def _parsed(classad: Any, marked: str) -> object:
    """Parse a marked expression. The cache pays, as the ads of a query share most expressions.

    Sharing a tree is safe, since an ad stores a copy of it.
    """
    return classad.ExprTree(marks.expression_text(marked))


READERS: Readers = {"ad": real_ad, "attribute": real_value}
decode = Decoder(READERS).decode
