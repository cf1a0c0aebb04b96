"""The results of a deferred transaction, which exist before their values do."""

from __future__ import annotations

import operator
from collections.abc import Callable

from .._core.wire.protocol import AnyValue
from ..errors import IsolateError


def fulfil(promise: AnyValue, result: object) -> None:
    """Give a promise the value that its call had. None means that the value was lost."""
    if type(promise) is Pending:
        promise._outcome = [result]
    elif result is not None:
        for name, field in vars(promise).items():
            if type(field) is Pending:
                field._outcome = [getattr(result, name)]
        promise.__dict__.update(vars(result))
    else:
        for field in vars(promise).values():
            field._outcome = [None]


class Pending:
    """A number that a deferred transaction learns when its block ends, and then acts as."""

    _outcome: list[object] | None = None  #: a list of the one value, once the block has ended

    def _value(self) -> AnyValue:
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
        return type(self._outcome[0]) if self._outcome else Pending

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._value(), name)

    def __repr__(self) -> str:
        return repr(self._outcome[0]) if self._outcome else "<result of a deferred transaction>"

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return operator.getitem, ([self._value()], 0)


class Unanswered(Pending):
    """Stands for the `_answers` of an EditResult whose edit is not made yet."""

    def __bool__(self) -> bool:
        return bool(self._value())


def _forward(function: Callable[..., object], *, reflected: bool = False) -> Callable[..., object]:
    def method(self: Pending, *others: object) -> object:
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
