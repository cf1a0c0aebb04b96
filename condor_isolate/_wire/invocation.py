"""How an operation is declared, so that mypy checks both its caller and its worker against it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from .messages import CallBody
from .replay import Replay

R = TypeVar("R")
if TYPE_CHECKING:
    from typing_extensions import ParamSpec

    P = ParamSpec("P")
else:
    P = TypeVar("P")  # Python 3.9 has no ParamSpec, and only mypy needs a true one.


class Invocation(Generic[R]):
    """An operation with its arguments. A worker's answer to it is an `R`."""

    __slots__ = ("args", "kwargs", "name", "replay")

    def __init__(
        self, name: str, replay: Replay, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> None:
        self.name, self.replay, self.args, self.kwargs = name, replay, args, kwargs

    def replayed_as(self, replay: Replay) -> Invocation[R]:
        """For an operation whose rule depends on its arguments."""
        return Invocation(self.name, replay, self.args, self.kwargs)

    def body(self) -> CallBody:
        """What is sent to the worker."""
        return CallBody(self.name, [*self.args], self.kwargs or None)


class Operation(Generic[P, R]):
    """Something that a worker can do. Calling it does nothing yet, but gives an `Invocation`."""

    def __init__(self, name: str, replay: Replay) -> None:
        self.name, self.replay = name, replay

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Invocation[R]:
        return Invocation(self.name, self.replay, args, kwargs)

    def served_by(self, function: Callable[P, R]) -> tuple[str, Callable[..., object]]:
        """An entry for the worker's table. `function` must have the declared signature."""
        return self.name, function


def operation(replay: Replay) -> Callable[[Callable[P, R]], Operation[P, R]]:
    """Declare an operation, by a function that has its signature and no body."""
    return lambda declared: Operation(declared.__name__, replay)
