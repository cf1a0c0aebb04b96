"""Make the same calls for many ads. `_ads/ahead.py` says why."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._core.wire.operations import Replay, operation
from .._core.wire.protocol import Ad, AnyValue
from .._core.wire.values import record
from .._core.worker import codec
from .._core.worker.bindings import bindings, new_ad

#: In place of a result that must be asked for on its own. No method of an ad returns a tuple,
#: and Python has only one empty tuple, so `is` recognises it after its journey too.
NO_ANSWER = ()

_SCALARS = (int, str, bool, float)


@record
class AdCall(NamedTuple):
    """A call of a method of an ad or an expression, with a gap for one ad."""

    method: str
    operands: list[AnyValue]  #: the receiver, and then the arguments
    keywords: list[str]  #: for the last of the arguments
    gap: int  #: the place among the operands that each ad takes in turn


@record
class AnswerNeeded(NamedTuple):
    """An evaluation called a function that the program registered, which only the parent has."""

    function: str
    arguments: bytes  #: args and kwargs, packed


class RegisteredFunctions:
    """A worker cannot call the ClassAd functions that the program has registered in the parent."""

    def __init__(self) -> None:
        #: What they have returned so far in this evaluation.
        self.answers: list[object] = []
        #: The first call of one of them that has no answer yet.
        self.answer_needed: AnswerNeeded | None = None


registered = RegisteredFunctions()


@operation(Replay.READ)
def call_ad_method(value: Any, name: str, *arguments: Any) -> Any:
    """Call a method of an ad or an expression.

    A method of an ad or an expression.
    """
    return getattr(value, name)(*arguments)


@operation(Replay.READ)
def parse_ad(text: str) -> Ad:
    """The ad that `text` describes."""
    return new_ad(text)


@operation(Replay.READ)
def call_for_each_ad(ads: bytes, calls: list[AdCall]) -> list[list[object]]:
    """For each call, its result or `NO_ANSWER` for each ad.

    `ads` is a list in JSON, with a pair for each ad: whether the ad is given whole, and its
    attributes. One that is not whole has only those in which it differs from the ad before.
    """
    return _columns(_rebuilt(ads), calls)


def _rebuilt(ads: bytes) -> Iterator[Ad]:
    for is_whole, attributes in json.loads(ads):
        if is_whole:
            ad = bindings.classad.ClassAd()
        codec.set_attributes(ad, attributes)
        yield ad


def _columns(ads: Iterator[Ad], calls: list[AdCall]) -> list[list[object]]:
    columns: list[list[object]] = [[] for _ in calls]
    registered.answers = []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for ad in ads:
            for call, column in zip(calls, columns):
                column.append(_answer(call, ad))
    return columns


def _answer(call: AdCall, ad: Ad) -> object:
    method, operands, keywords, gap = call
    operands[gap], registered.answer_needed = ad, None
    try:
        if keywords:
            named = dict(zip(keywords, operands[-len(keywords) :]))
            answer = getattr(operands[0], method)(*operands[1 : -len(keywords)], **named)
        else:
            answer = getattr(operands[0], method)(*operands[1:])
        if registered.answer_needed:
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
