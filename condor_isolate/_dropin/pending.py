"""The results of a deferred transaction, which exist before their values do."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ..errors import IsolateError


def fulfil(promise: Any, result: Any) -> None:
    """Give what a call returned inside the block its value. None says that this was lost."""
    if type(promise) is Pending:
        promise._outcome = [result]
    elif result is not None:
        for name, field in vars(promise).items():
            if type(field) is Pending:
                field._outcome = [getattr(result, name)]
        vars(promise).update(vars(result))
    else:
        for field in vars(promise).values():
            field._outcome = [None]


class Pending:
    """A number that a deferred transaction learns when its block ends, and then acts as."""

    _outcome: list[Any] | None = None

    def _value(self) -> Any:
        if self._outcome is None:
            raise IsolateError(
                "this comes from a deferred transaction, so it is known only after the `with` "
                'block has ended well; use it there, or configure(transactions="live")'
            )
        if self._outcome[0] is None:
            raise IsolateError(
                "the transaction took effect, but this result was lost with its worker"
            )
        return self._outcome[0]

    def _wire(self) -> Any:
        return self._value()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._outcome[0]) if self._outcome else Pending

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._value(), name)

    def __repr__(self) -> str:
        return repr(self._outcome[0]) if self._outcome else "<result of a deferred transaction>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operator.getitem, ([self._value()], 0)


class Unanswered(Pending):
    """The answers of an edit that is not made yet."""

    def __bool__(self) -> bool:
        return bool(self._value())


def _forward(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Pending, *others: Any) -> Any:
        return function(*others, self._value()) if reflected else function(self._value(), *others)

    return method


for _function in (int, float, str, bool, hash, format, len, iter, round, abs):
    setattr(Pending, f"__{_function.__name__}__", _forward(_function))
for _name in "index neg pos lt le eq ne ge gt getitem contains".split():
    setattr(Pending, f"__{_name}__", _forward(getattr(operator, _name)))
for _name in "add sub mul mod floordiv truediv and or xor lshift rshift pow".split():
    _function = getattr(operator, f"__{_name}__")
    setattr(Pending, f"__{_name}__", _forward(_function))
    setattr(Pending, f"__r{_name}__", _forward(_function, reflected=True))
