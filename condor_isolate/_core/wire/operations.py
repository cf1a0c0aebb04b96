"""An *operation* is a function that a worker runs when the parent asks for it.

It is declared once, on the function itself:

    @operation(Replay.READ)
    def count_jobs(schedd: ScheddRef) -> int: ...

The parent imports that function too. Calling it there runs nothing, but gives an `Invocation` to
send, and mypy checks the arguments and the result against the function. A worker imports an
operation's module when the first call of that operation arrives.
"""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .frames import frame
from .protocol import MessageKind
from .values import Extend, encode

if TYPE_CHECKING:
    from typing_extensions import ParamSpec

    P = ParamSpec("P")
else:
    P = TypeVar("P")  # Python 3.9 has no ParamSpec, and only mypy needs a true one.
R = TypeVar("R")

_PACKAGE = __name__.partition(".")[0]  # A worker loads the package under another name.
_LONGEST_NAME = 200  # bytes of "module:function"


class Replay(str, enum.Enum):
    """How safe a call is to repeat."""

    #: It changes nothing.
    READ = "read"
    #: Twice has the same effect as once.
    HARMLESS = "harmless"
    #: Like HARMLESS, but a replay can be refused where the first call was not.
    REFUSABLE = "refusable"
    #: It is retried only while its errors show that it was not sent.
    UNTIL_SENT = "until sent"
    #: Like UNTIL_SENT, but after a crash a worker repeats it if a look at the schedd allows that.
    CHECKED = "checked"
    #: It is never repeated, unless settling proves that it had no effect.
    ONCE = "once"


class Invocation(Generic[R]):
    """An operation with its arguments. A worker's answer to it is an `R`."""

    __slots__ = ("args", "kwargs", "module", "name", "replay")

    def __init__(
        self,
        module: str,
        name: str,
        replay: Replay,
        args: tuple[object, ...],
        kwargs: dict[str, object],
    ) -> None:
        self.module = module
        self.name = name
        self.replay = replay
        self.args = args
        self.kwargs = kwargs

    def replayed_as(self, replay: Replay) -> Invocation[R]:
        """A copy with another rule, for an operation whose rule depends on its arguments."""
        return Invocation(self.module, self.name, replay, self.args, self.kwargs)

    def encoded(self, extend: Extend = lambda value: None) -> bytes:
        """A line that names the operation, and then its arguments.

        The name is not encoded with the arguments, because a worker can decode the records among
        the arguments only once it has imported the operation's module.
        """
        arguments = encode([[*self.args], self.kwargs or None], extend)
        return f"{self.module}:{self.name}\n".encode() + arguments

    def message(self, extend: Extend = lambda value: None) -> bytes:
        """A whole frame. Raises `TypeError` or `ValueError` for arguments that cannot be sent."""
        return frame(MessageKind.CALL + self.encoded(extend))


class Operation(Generic[P, R]):
    """What `@operation` makes of a function. Within a worker, call its `function`."""

    def __init__(self, function: Callable[P, R], replay: Replay) -> None:
        self.function = function
        self._replay = replay
        self._module = function.__module__.partition(".")[2]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Invocation[R]:
        return Invocation(self._module, self.function.__name__, self._replay, args, kwargs)


def operation(replay: Replay) -> Callable[[Callable[P, R]], Operation[P, R]]:
    """Declare a function of a worker's module as an operation, with its rule for replays."""
    return lambda function: Operation(function, replay)


def run_encoded(encoded: bytes | memoryview, decode: Callable[[memoryview], Any]) -> object:
    """In a worker, run what `Invocation.encoded` gave."""
    line = bytes(encoded[:_LONGEST_NAME]).partition(b"\n")[0]
    path, _, name = f"{_PACKAGE}.{line.decode()}".partition(":")
    module = sys.modules.get(path) or import_module(path)  # The lookup alone is much faster.
    args, kwargs = decode(memoryview(encoded)[len(line) + 1 :])
    return getattr(module, name).function(*args, **(kwargs or {}))
