"""Answer a question that a program repeats ahead of time, in batches, to save round trips.

A *question* is a call that changes nothing. There are two kinds:

- `answer_same_call` serves a call that is the same each time, such as reading a setting. A worker
  makes that call many times in a row.
- `answer_for_ad` serves a call with a gap for one ad, such as `_.eval("Rank")` or
  `machine.matches(_)`. A worker makes that call for the ad's *siblings* too, which are the ads that
  arrived with it in one reply.

The same rules keep every answer the one that the bindings would give at that moment:

1. An answer is used once at most, so an expression or a setting that is random stays random.
2. An answer is kept in `Client.answers`, which is emptied when the clock's second, a setting or the
   environment changes. An answer about ads holds only for one version of those ads.
3. A call that raises, warns or needs a registered function gets no answer here, and is made on its
   own. Nor does a batch of ads whose worker crashes, since any of the ads may be the cause.

The first time that a question is asked, it is only noted. Each repeat earns the question some
*credit*, and each answer that is made ahead costs one. So the batches grow while a loop goes on,
and a program pays for only a few times as many calls as it makes.
"""

from __future__ import annotations

import json
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from .._core.client import Caller, Client
from .._core.plans import replaying
from .._core.wire import ads as marks
from .._core.wire.protocol import Invocation
from .._core.wire.values import Tagged
from . import worker
from .storage import Attributes, Expression
from .worker import NO_ANSWER, AdCall

T = TypeVar("T")
Q = TypeVar("Q", bound="_Question")

#: The methods of ads and expressions that change nothing.
READ_ONLY_METHODS = frozenset(
    "eval lookup matches symmetricMatch flatten simplify externalRefs internalRefs "
    "printJson printOld formatJson formatOld __str__ __repr__".split()
)

_CREDIT_PER_CALL = 4
_MAX_SAME_CALLS = 2048  # in one batch
_MAX_SIBLINGS = 256  # An ad that outlives its siblings still holds a dead reference to each.
#: Seconds for a batch of ads, so that an ad which hangs does not hold up the others for long.
_BATCH_HANG_TIMEOUT = 5.0
#: The key of the entry that lists the questions about ads which were asked since the last batch.
_RECENT = "recent questions"


class _Question:
    __slots__ = ("credit",)
    credit: int  #: how many answers may be made ahead


def _if_repeated(entries: dict[Hashable, Any], key: Hashable, kind: Callable[[], Q]) -> Q | None:
    """Note that a question is asked. Returns the question, or None the first time."""
    question: Q | None = entries.get(key)
    if question is None:
        entries[key] = kind()
    else:
        question.credit += _CREDIT_PER_CALL
    return question


# The same call again


class _SameCall(_Question):
    __slots__ = ("answers", "is_answerable")

    def __init__(self) -> None:
        self.credit = _CREDIT_PER_CALL  # These answers are cheap, so the first call earns too.
        self.answers: list[Any] = []  #: The last is given first.
        self.is_answerable = True


def answer_same_call(client: Client, key: Hashable, ask: Callable[[int], list[T]]) -> T | None:
    """An answer to the call that `key` stands for, or None if the caller must make the call.

    `ask(count)` has a worker make the call so many times. It returns the answers with the last one
    first, or an empty list if the call cannot be answered ahead.
    """
    question = _if_repeated(client.answers.entries(), key, _SameCall)
    if question is None:
        return None
    if not question.answers and question.is_answerable:
        count = min(max(question.credit, 1), _MAX_SAME_CALLS)
        answers = ask(count)
        question.credit -= count
        question.is_answerable = bool(answers)
        question.answers += answers
    try:
        answer: T = question.answers.pop()
    except IndexError:  # There are none, or another thread took the last.
        return None
    return answer


# The same call for one ad after another


class Arrivals:
    """Makes siblings of the ads that arrive one after another."""

    def __init__(self) -> None:
        self._group: list[weakref.ref[Attributes]] = []

    def add(self, ads: Sequence[Attributes]) -> None:
        """A reply of whole ads comes in small pieces, so one group can span several calls."""
        for start in range(0, len(ads), _MAX_SIBLINGS):
            more = ads[start : start + _MAX_SIBLINGS]
            group = self._group
            if len(group) + len(more) > _MAX_SIBLINGS:
                group = self._group = []
            group += map(weakref.ref, more)
            for ad in more:
                ad._siblings = group


class _CallForAds(_Question):
    __slots__ = ("answers", "call", "is_recent")

    def __init__(self) -> None:
        self.credit = 0
        self.call: AdCall | None = None  #: None until the question is repeated
        self.answers: dict[object, object] = {}  #: by the version of the ad in the gap
        self.is_recent = False  #: whether it was asked since the last batch


def answer_for_ad(
    client: Client, method: str, operands: tuple[object, ...], keywords: tuple[str, ...] = ()
) -> object:
    """The result of a method of an ad or expression, or `NO_ANSWER` if the caller must call it.

    `operands` are the receiver and the arguments. The last of them are passed by `keywords`.
    This runs for each ad of a loop, so its steps are written out, rather than called.
    """
    # Describe the operands by values that can be hashed. Any ad with siblings may be the gap.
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

    # Find the gap around which the call is the same as an earlier one.
    entries = client.answers.entries()
    for gap, ad in gaps:
        version = parts[gap]
        parts[gap] = None
        question = _if_repeated(entries, (method, keywords, *parts), _CallForAds)
        if question is None:
            parts[gap] = version
            continue
        if not question.is_recent:
            question.is_recent = True
            if question.call is None:
                question.call = _with_gap(method, operands, keywords, gap)
            entries.setdefault(_RECENT, []).append(question)
        if version not in question.answers:
            _answer_batch(client, ad, question, entries.pop(_RECENT, []))
        return question.answers.pop(version, NO_ANSWER)
    return NO_ANSWER


def _with_gap(
    method: str, operands: Sequence[object], keywords: tuple[str, ...], gap: int
) -> AdCall:
    """The call with its other operands as they are now, whatever becomes of them later."""
    copies: list[object] = []
    for place, operand in enumerate(operands):
        if place == gap:
            copies.append(None)
        elif isinstance(operand, Attributes):
            copies.append(Tagged("ad", operand._data.copy()))
        elif isinstance(operand, Expression):
            copies.append(Tagged("attribute", marks.expression(operand._text)))
        else:
            copies.append(operand)
    return AdCall(method, copies, list(keywords), gap)


def _answer_batch(
    client: Client, first: Attributes, asked: _CallForAds, recent: list[_CallForAds]
) -> None:
    """Answer `asked` for `first` and the siblings after it, and the other recent questions too."""
    for question in recent:
        question.is_recent = False
    if any(setting.key.startswith("registerLibrary") for setting in client.context.settings):
        return  # A library's functions can depend on anything.
    unanswered = [ad for ad in _siblings_from(first) if ad._version not in asked.answers]
    ads = unanswered[: max(asked.credit, 1)]
    versions = [ad._version or ad._new_version() for ad in ads]
    questions = [asked, *(each for each in recent if each is not asked and each.credit > 0)]
    calls = [each.call for each in questions if each.call]
    try:
        columns = _ask_for_each(client, ads, calls)
    except Exception:  # Any of the ads may be the cause, so each is left to a call of its own.
        columns = [[NO_ANSWER] * len(ads)] * len(questions)
    for question, column in zip(questions, columns):
        question.credit -= len(ads)
        question.answers.update(zip(versions, column))


def _ask_for_each(client: Client, ads: list[Attributes], calls: list[AdCall]) -> list[list[object]]:
    """An unchanged ad's version is the number under which its worker may still keep the real ad.

    Then the numbers are enough, and the worker need not rebuild each ad.
    """
    numbers = [ad._version for ad in ads if type(ad._version) is int]
    if len(numbers) == len(ads):
        columns = _ask_once(client, worker.call_for_kept_ads(numbers, calls))
        if columns is not None:
            return columns
    data = json.dumps(list(_differences(ads)), check_circular=False).encode()
    return _ask_once(client, worker.call_for_each_ad(data, calls))


def _siblings_from(first: Attributes) -> list[Attributes]:
    """`first`, and those of the siblings after it that the program still has."""
    living = [ad for sibling in first._siblings or () if (ad := sibling()) is not None]
    for place, ad in enumerate(living):
        if ad is first:
            return living[place:]
    return living


def _differences(ads: list[Attributes]) -> Iterator[tuple[bool, dict[str, object]]]:
    """The ads as `call_for_each_ad` takes them.

    Siblings share most of their values, and a worker changes an ad much faster than it builds one.
    """
    before: dict[str, object] = {}
    for ad in ads:
        data = ad._data.copy()
        if before and list(data) == list(before):
            yield False, _changed_values(before, data)
        else:
            yield True, data
        before = data


def _changed_values(before: dict[str, object], after: dict[str, object]) -> dict[str, object]:
    """The attributes that differ, of two ads that have the same keys in the same order."""
    changed = {}
    for (key, new), old in zip(after.items(), before.values()):
        if new is old:
            continue
        # Equal values of other types can still differ, as 1 and True or 0.0 and -0.0 do.
        kind = type(new)
        if new != old or kind is not type(old) or (kind is not str and kind is not int):
            changed[key] = new
    return changed


def _ask_once(client: Client, invocation: Invocation[T]) -> T:
    """Make a call without replays, and with little patience for a hang."""
    hang_timeout = _BATCH_HANG_TIMEOUT
    if client.options.hang_timeout:
        hang_timeout = min(hang_timeout, client.options.hang_timeout)
    caller = Caller(client, "ClassAd", hang_timeout=hang_timeout, makes_files=False)
    plan = replaying(caller.call(invocation), caller.policy._replace(max_replays=0), caller.what)
    reply: T = caller.wait(plan, even_if_closed=True)
    return reply
