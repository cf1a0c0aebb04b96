"""The results of a deferred transaction, which the program has before their values exist.

A call in a deferred block returns a *promise*: either a `Pending`, or a look-alike whose fields are
each a `Pending`. When the block has been sent, `fulfil` gives each promise its value.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ..errors import IsolateError


class Pending:
    """A number that a deferred transaction learns when its block ends, and then acts as."""

    _outcome: list[object] | None = None  #: a list of the one value, once the block has ended

    def _value(self) -> Any:
        if self._outcome is None:
            raise IsolateError(
                "this comes from a deferred transaction, so it is known only after the `with` "
                'block has ended without an error; use it there, or configure(transactions="live")'
            )
        if self._outcome[0] is None:
            raise IsolateError(
                "the transaction took effect, but this result was lost with its worker"
            )
        return self._outcome[0]

    def _wire(self) -> object:
        return self._value()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` reads this, so a fulfilled number passes for an `int`."""
        if self._outcome:
            return type(self._outcome[0])
        return Pending

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._value(), name)

    def __repr__(self) -> str:
        if self._outcome:
            return repr(self._outcome[0])
        return "<result of a deferred transaction>"

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        """A pickle or a copy is the plain value."""
        return operator.getitem, ([self._value()], 0)


def _forward(function: Callable[..., object], *, reflected: bool = False) -> Callable[..., object]:
    """A method that applies `function` to the value. If `reflected`, the value comes last."""

    def method(self: Pending, *others: object) -> object:
        if reflected:
            return function(*others, self._value())
        return function(self._value(), *others)

    return method


# Python looks for special methods on the class, so `__getattr__` cannot forward them.
for _function in (int, float, str, bool, hash, format, len, iter, round, abs):
    setattr(Pending, f"__{_function.__name__}__", _forward(_function))
for _name in "index neg pos lt le eq ne ge gt getitem contains".split():
    setattr(Pending, f"__{_name}__", _forward(getattr(operator, _name)))
for _name in "add sub mul mod floordiv truediv and or xor lshift rshift pow".split():
    _function = getattr(operator, f"__{_name}__")
    setattr(Pending, f"__{_name}__", _forward(_function))
    setattr(Pending, f"__r{_name}__", _forward(_function, reflected=True))


class Unanswered(Pending):
    """Stands for the `_answers` of an EditResult whose edit is not made yet."""

    def __bool__(self) -> bool:
        return bool(self._value())


def fulfil(promise: object, result: object) -> None:
    """Give a promise the value that its call had. None means that the value was lost."""
    if type(promise) is Pending:
        promise._outcome = [result]
        return
    fields = vars(promise)
    if result is None:
        for field in fields.values():
            field._outcome = [None]
        return
    for name, field in fields.items():  # The program may hold a field, such as `result.cluster()`.
        if type(field) is Pending:
            field._outcome = [getattr(result, name)]
    fields.update(vars(result))
