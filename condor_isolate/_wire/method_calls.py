"""A call of one of the bindings' methods, as the drop-in and its worker both see it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .messages import AnyValue


class MethodCall(NamedTuple):
    """It travels as the list of its fields. Keys are hashed from that, so it must not change."""

    name: str  #: "__call__" for a constructor
    args: Sequence[AnyValue]
    kwargs: dict[str, AnyValue]

    def argument(self, position: int, keyword: str) -> AnyValue:
        """The argument that was given either way, or None."""
        return self.args[position] if position < len(self.args) else self.kwargs.get(keyword)

    def participants(self, receiver: object) -> Iterator[tuple[str, object]]:
        """The objects that the call can change, each with a name that both processes agree on."""
        yield "", receiver
        for place, value in (*enumerate(self.args), *self.kwargs.items()):
            yield str(place), value
            if isinstance(value, (list, tuple)):
                yield from ((f"{place}.{index}", item) for index, item in enumerate(value))


class SubmitCall(NamedTuple):
    """A call that queues jobs, whose arguments are found by the names in the real signature."""

    call: MethodCall
    parameters: Sequence[str]

    @property
    def given(self) -> dict[str, AnyValue]:
        """The arguments by name, without those that were left to their defaults."""
        return {**dict(zip(self.parameters, self.call.args)), **self.call.kwargs}

    def replacing(self, name: str, value: object) -> SubmitCall:
        """The same call with another value for `name`, if that argument was given at all."""
        method, args, kwargs = self.call.name, list(self.call.args), dict(self.call.kwargs)
        if name in self.parameters[: len(args)]:
            args[self.parameters.index(name)] = value
        elif name in kwargs:
            kwargs[name] = value
        return SubmitCall(MethodCall(method, args, kwargs), self.parameters)
