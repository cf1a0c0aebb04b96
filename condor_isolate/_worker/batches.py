"""Make the same calls for many ads. `_ads/ahead.py` says why."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator

from .._wire.messages import NO_ANSWER, Ad, AdCall
from . import bindings, codec
from .state import state

_SCALARS = (int, str, bool, float)


def call_for_kept_ads(numbers: list[int], calls: list[AdCall]) -> list[list[object]] | None:
    first, ads = state.kept_ads or (0, [])
    if not first <= min(numbers) <= max(numbers) < first + len(ads):
        return None
    if type(ads[0]) is not bindings.classad.ClassAd:  # They are of the other generation.
        return None
    if bindings.release().version.startswith("23."):
        return None  # There a rebuilt ad prints in another order, which must not depend on timing.
    return _columns((ads[number - first] for number in numbers), calls)


def call_for_each_ad(ads: bytes, calls: list[AdCall]) -> list[list[object]]:
    return _columns(_rebuilt(ads), calls)


def _rebuilt(ads: bytes) -> Iterator[Ad]:
    for is_whole, attributes in json.loads(ads):
        if is_whole:
            ad = bindings.classad.ClassAd()
        codec.set_attributes(ad, attributes)
        yield ad


def _columns(ads: Iterator[Ad], calls: list[AdCall]) -> list[list[object]]:
    columns: list[list[object]] = [[] for _ in calls]
    state.dropin.answers = []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for ad in ads:
            for call, column in zip(calls, columns):
                column.append(_answer(call, ad))
    return columns


def _answer(call: AdCall, ad: Ad) -> object:
    method, operands, keywords, gap = call
    operands[gap], state.dropin.answer_needed = ad, None
    try:
        if keywords:
            named = dict(zip(keywords, operands[-len(keywords) :]))
            answer = getattr(operands[0], method)(*operands[1 : -len(keywords)], **named)
        else:
            answer = getattr(operands[0], method)(*operands[1:])
        if state.dropin.answer_needed:
            return NO_ANSWER
        return answer if type(answer) in _SCALARS else _detached(answer)
    except Exception:
        return NO_ANSWER


def _detached(value: object) -> object:
    """A result can point into its ad, so it must be encoded before that ad becomes the next."""
    if type(value) is list:
        return list(map(_detached, value))
    if type(value).__name__ == "ExprTree" and repr(value) == "error":
        raise ValueError("on the wire, this expression cannot be told from the value Error")
    return codec.extend(value) or value
