"""Evaluate and print ads in batches, ahead of a loop that asks for them one at a time.

A *question* is a call with a gap for one ad, such as `_.eval("Rank")` or `machine.matches(_)`. Once
a question is repeated, a worker answers it for the ad's *siblings* too: those that arrived
just after it. These rules keep each answer the one that the bindings would give at that moment:

1. An answer is used once at most, so an expression that draws a random number stays random.
2. An answer is for one version of its ads, and lasts no longer than the client's `Memory`.
3. A call that raises, warns, crashes or needs a registered function gets no answer here. It is
   made on its own, if the program comes to it.

Each call earns its question a little credit, and each answer costs some. So a program that looks at
a few ads of a large reply pays for only a few.
"""

from __future__ import annotations

import json
import weakref
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeVar

from .._core.client import Caller, Client
from .._core.retry import replaying
from .._core.wire import ads as marks
from .._core.wire.operations import Invocation
from .._core.wire.protocol import AnyValue
from .._core.wire.values import Tagged
from . import worker
from .storage import Attributes, Expression
from .worker import NO_ANSWER, AdCall

T = TypeVar("T")

#: The methods of ads and expressions that change nothing.
METHODS = frozenset(
    "eval lookup matches symmetricMatch flatten simplify externalRefs internalRefs "
    "printJson printOld formatJson formatOld __str__ __repr__".split()
)

_MAX_SIBLINGS = 256  # An ad that outlives its siblings still holds a dead reference to each.
_CREDIT_PER_CALL = 4
_PATIENCE = 5.0  # seconds for a batch, so that an ad which hangs does not hold up the others long


class _Question:
    __slots__ = ("answers", "call", "credit", "is_recent")

    def __init__(self) -> None:
        self.call: AdCall | None = None  #: None until the question is repeated
        self.answers: dict[object, object] = {}  #: by the version of the ad in the gap
        self.credit = 0
        self.is_recent = False  #: whether it was asked since the last batch


class Arrivals:
    """Makes siblings of the ads that arrive one after another."""

    def __init__(self) -> None:
        self._group: list[weakref.ref[Attributes]] = []

    def add(self, ads: Sequence[Attributes]) -> None:
        """Whole ads come in small pieces, so a group goes on from one piece to the next."""
        for start in range(0, len(ads), _MAX_SIBLINGS):
            more, group = ads[start : start + _MAX_SIBLINGS], self._group
            if len(group) + len(more) > _MAX_SIBLINGS:
                group = self._group = []
            group += map(weakref.ref, more)
            for ad in more:
                ad._siblings = group


def answer(
    client: Client, method: str, operands: tuple[object, ...], keywords: tuple[str, ...] = ()
) -> AnyValue:
    """The result of a call, or `NO_ANSWER` if the caller must make it.

    `operands` are the receiver and the arguments. The last of them are passed by `keywords`.
    """
    parts: list[Hashable] = []
    gaps = []
    for operand in operands:
        if type(operand) is str:
            parts.append(operand)
        elif isinstance(operand, Attributes):
            if operand._siblings:
                gaps.append((len(parts), operand))
            parts.append(operand._version or operand._new_version())
        elif isinstance(operand, Expression):
            parts.append((operand._text,))
        else:
            return NO_ANSWER
    entries = client.memory.entries()  # Under the key `_Question` it lists the recent questions.
    for gap, ad in gaps:
        version, parts[gap] = parts[gap], None
        key, parts[gap] = (method, keywords, *parts), version
        question: _Question | None = entries.get(key)
        if question is None:
            entries[key] = _Question()
            continue
        question.credit += _CREDIT_PER_CALL
        if not question.is_recent:
            question.is_recent = True
            question.call = question.call or _with_gap(method, operands, keywords, gap)
            entries.setdefault(_Question, []).append(question)
        if version not in question.answers:
            _answer_batch(client, ad, question, entries.pop(_Question, []))
        return question.answers.pop(version, NO_ANSWER)
    return NO_ANSWER


def _with_gap(
    method: str, operands: Sequence[object], keywords: tuple[str, ...], gap: int
) -> AdCall:
    def frozen(operand: object) -> object:
        if isinstance(operand, Attributes):
            return Tagged("ad", operand._data.copy())
        if isinstance(operand, Expression):
            return Tagged("attribute", marks.expression(operand._text))
        return operand

    sent = [None if place == gap else frozen(each) for place, each in enumerate(operands)]
    return AdCall(method, sent, list(keywords), gap)


def _differences(ads: list[Attributes]) -> Iterator[tuple[bool, dict[str, object]]]:
    """Siblings share most of their values, and changing an ad is much quicker than building one."""
    before: dict[str, object] = {}
    for data in (ad._data.copy() for ad in ads):
        if not before or list(data) != list(before):
            yield True, data
        else:
            # Of other types, equal values can still differ, as 1 and True or 0.0 and -0.0 do.
            yield (
                False,
                {
                    key: new
                    for (key, new), old in zip(data.items(), before.values())
                    if not (new is old or (new == old and type(new) is type(old) in (int, str)))
                },
            )
        before = data


def _answer_batch(
    client: Client, first: Attributes, asked: _Question, recent: list[_Question]
) -> None:
    """Answer `asked` for `first` and the siblings after it, and the other recent questions too."""
    for question in recent:
        question.is_recent = False
    if any(setting.key.startswith("registerLibrary") for setting in client.context.settings):
        return  # A library's functions can depend on anything.
    living = [ad for sibling in first._siblings or () if (ad := sibling()) is not None]
    start = next((place for place, ad in enumerate(living) if ad is first), 0)
    ads = [ad for ad in living[start:] if ad._version not in asked.answers][: max(asked.credit, 1)]
    versions = [ad._version or ad._new_version() for ad in ads]
    questions = [asked, *(each for each in recent if each is not asked and each.credit > 0)]
    calls = [each.call for each in questions if each.call]
    try:
        data = json.dumps(list(_differences(ads)), check_circular=False).encode()
        columns = _ask_once(client, worker.call_for_each_ad(data, calls))
    except Exception:  # Any of the ads may be the cause, so each is left to a call of its own.
        columns = [[NO_ANSWER] * len(ads)] * len(questions)
    for question, column in zip(questions, columns):
        question.credit -= len(ads)
        question.answers.update(zip(versions, column))


def _ask_once(client: Client, invocation: Invocation[T]) -> T:
    patience = min(client.options.hang_timeout or _PATIENCE, _PATIENCE)
    caller = Caller(client, "ClassAd", hang_timeout=patience, makes_files=False)
    call = caller.call(invocation)
    once = replaying(call, caller.policy._replace(max_replays=0), caller.what)
    reply: T = caller.wait(once, even_if_closed=True)
    return reply
