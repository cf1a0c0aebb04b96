"""What a worker does for ads: parse one, call a method of one, or make the same calls for many.

`ahead.py` says why calls are made for many ads at once.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._core.wire.protocol import Ad, Replay, operation
from .._core.wire.values import record
from .._core.worker import codec
from .._core.worker.runtime import bindings, new_ad, state

#: Stands in for a result that must be asked for on its own. No method of an ad returns a tuple,
#: and Python has only one empty tuple, so `is` recognises it in the parent too.
NO_ANSWER = ()

_SCALARS = (int, str, bool, float)


@record
class AdCall(NamedTuple):
    """A call of a method of an ad or an expression, with a gap for one ad."""

    method: str
    operands: list[Any]  #: the receiver, and then the arguments
    keywords: list[str]  #: for the last of the arguments
    gap: int  #: the place among the operands that each ad takes in turn


@record
class AnswerNeeded(NamedTuple):
    """An evaluation called a function that the program registered, which only the parent has."""

    function: str
    arguments: bytes  #: args and kwargs, packed


class RegisteredFunctions:
    """The state of one evaluation's calls to functions that were given to `classad.register`.

    Those functions are in the parent, where a worker cannot call them. So the worker reports the
    call that it needs, and the parent starts the evaluation again with one more answer.
    """

    def __init__(self) -> None:
        #: What the functions have returned so far in this evaluation.
        self.answers: list[object] = []
        #: The first call that has no answer yet.
        self.answer_needed: AnswerNeeded | None = None


registered = RegisteredFunctions()


@operation(Replay.READ)
def call_ad_method(value: Any, name: str, *arguments: Any) -> Any:
    """Call a method of an ad or an expression."""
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


@operation(Replay.READ)
def call_for_kept_ads(numbers: list[int], calls: list[AdCall]) -> list[list[object]] | None:
    """Like `call_for_each_ad`, for ads that this worker has just sent. None if it lacks any."""
    if state.kept_ads is None:
        return None
    first, ads = state.kept_ads
    if min(numbers) < first or max(numbers) >= first + len(ads):
        return None
    if type(ads[0]) is not bindings.classad.ClassAd:  # They are of the other generation.
        return None
    if bindings.release().series < (24, 0):
        return None  # There a rebuilt ad prints in another order, which must not depend on timing.
    return _columns((ads[number - first] for number in numbers), calls)


def _columns(ads: Iterator[Ad], calls: list[AdCall]) -> list[list[object]]:
    columns: list[list[object]] = [[] for _ in calls]
    registered.answers = []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for ad in ads:
            for call, column in zip(calls, columns):
                column.append(_answer(call, ad))
    return columns


def _rebuilt(ads: bytes) -> Iterator[Ad]:
    """Yield each ad in turn. An ad that is not given whole is the previous object, changed."""
    for is_whole, attributes in json.loads(ads):
        if is_whole:
            ad = bindings.classad.ClassAd()
        codec.set_attributes(ad, attributes)
        yield ad


def _answer(call: AdCall, ad: Ad) -> object:
    """The result of `call` with `ad` in its gap, or `NO_ANSWER`."""
    method, operands, keywords, gap = call
    operands[gap] = ad
    registered.answer_needed = None
    try:
        if keywords:
            named = dict(zip(keywords, operands[-len(keywords) :]))
            answer = getattr(operands[0], method)(*operands[1 : -len(keywords)], **named)
        else:
            answer = getattr(operands[0], method)(*operands[1:])
        if registered.answer_needed:
            return NO_ANSWER
        if type(answer) in _SCALARS:
            return answer
        return _detached(answer)
    except Exception:
        return NO_ANSWER


def _detached(value: object) -> object:
    """A result can point into its ad, so it must be encoded before that ad becomes the next."""
    if type(value) is list:
        return list(map(_detached, value))
    if type(value).__name__ == "ExprTree" and repr(value) == "error":
        raise ValueError("on the wire, this expression cannot be told from the value Error")
    tagged = codec.extend(value)
    if tagged is None:
        return value
    return tagged
