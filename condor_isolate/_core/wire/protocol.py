"""How parent and worker talk: operations, and the messages that carry them.

An *operation* is a function that a worker runs when the parent asks for it. It is declared
once, on the function itself:

    @operation(Replay.READ)
    def count_jobs(schedd: ScheddRef) -> int: ...

The parent imports that function too. Calling it there runs nothing, but gives an `Invocation` to
send, and mypy checks the arguments and the result against the function. A worker imports an
operation's module when the first call of that operation arrives.

The parent sends a CALL, with a SETUP before it if the caller's context has changed. The worker
answers with one REPLY, perhaps after some PIECEs. Each message is one frame: a byte that gives its
kind, and then its encoded body.

This file uses private names of the standard library: `os.environ._data`, in `raw_environment`.
"""

from __future__ import annotations

import enum
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

from .values import Extend, encode, frame, record


class Ad(Protocol):
    """A ClassAd: one of the bindings' in a worker, and one of ours once it reaches the parent."""

    def __getitem__(self, name: str, /) -> Any: ...
    def __setitem__(self, name: str, value: Any, /) -> None: ...
    def __contains__(self, name: str, /) -> bool: ...
    def __iter__(self) -> Iterator[str]: ...
    def __len__(self) -> int: ...
    def get(self, name: str, default: Any = None, /) -> Any: ...
    def keys(self) -> Iterable[str]: ...
    def printOld(self) -> str: ...
    def eval(self, name: str, /) -> Any: ...


# Messages


class MessageKind(bytes, enum.Enum):
    SETUP = b"S"  #: Its body is a `Setup`.
    CALL = b"C"  #: Its body is what `Invocation.encoded` gives.
    PIECE = b"P"  #: Its body is a list: the next items of a long list in the reply.
    REPLY = b"R"  #: Its body has the fields of a `ReplyBody`.


def message(kind: MessageKind, body: object, extend: Extend = lambda value: None) -> bytes:
    """A whole frame. Raises `TypeError` or `ValueError` for a body that cannot be sent."""
    return frame(kind + encode(body, extend))


def body_of(payload: bytearray, kind: MessageKind) -> memoryview | None:
    """The encoded body of a frame's payload, or None if the message is of another kind."""
    if not payload.startswith(kind):
        return None
    return memoryview(payload)[len(kind) :]


class ReplyBody(NamedTuple):
    error_kind: str | None  #: the value of an `ErrorKind`, or None if the call succeeded
    value: Any  #: the result, or else an `ErrorDescription`
    rss: int  #: the worker's resident memory, in bytes
    must_retire: bool  #: whether the call left the worker unfit for another


#: The parent sends this to put off a worker's deadline, to `EXTENSION_SECONDS` from then.
EXTENSION_SIGNAL = signal.SIGUSR2
EXTENSION_SECONDS = int(EXTENSION_SIGNAL)  # Its handler can take no other number than the signal's.


class ErrorKind(str, enum.Enum):
    """What a call's error means for the call. The worker decides this, where the error arose."""

    #: The call itself is at fault, and would fail again.
    FINAL = "final"
    #: The daemon does not answer.
    UNREACHABLE = "unreachable"
    #: The daemon answers at a new address.
    MOVED = "moved"
    #: It looked like a fault of the network, but the daemon answers now.
    SUSPECT = "suspect"
    #: The same, but while connecting, so the content of the call is not at fault.
    UNCONNECTED = "unconnected"
    #: The daemon will not serve this caller.
    DENIED = "denied"
    #: No worker could be started, so the call was never made.
    UNSENT = "unsent"
    #: The call failed at its last step, so it may have taken effect.
    IN_DOUBT = "doubt"
    #: The schedd refused the commit, and nothing took effect.
    REFUSED = "refused"
    #: The schedd has no room for the jobs, and nothing took effect.
    FULL = "full"
    #: What was looked up about the key no longer holds, so nothing was queued.
    CONTENDED = "contended"
    #: The cluster is in neither the queue nor the history.
    FORGOTTEN = "forgotten"
    #: An edit matched no job.
    UNMATCHED = "unmatched"
    #: The schedd keeps no history, or does not show it.
    HISTORY_OFF = "off"
    #: This transfer of files failed, and the schedd has removed the jobs.
    SPOOL_FAILED = "undone"
    #: An earlier transfer broke off, and the schedd has removed the jobs.
    EARLIER_SPOOL_FAILED = "void"
    #: The schedd has dropped an open transaction.
    TRANSACTION_DROPPED = "dropped"


@record
class Setting(NamedTuple):
    """A change to the bindings' global state, which each worker makes before it serves a call."""

    key: str  #: what it changes. A later setting with the same key replaces it.
    serial: int  #: It differs between settings with the same key.
    generation: str | None
    call: bytes  #: as `Invocation.encoded` gives it


@record
class Setup(NamedTuple):
    """The caller's context, in which a worker runs the calls that follow."""

    cwd: str
    umask: int | None  #: None leaves the worker's as it is.
    env: dict[str, str]
    path: list[str]  #: for `sys.path`
    foreign: bool  #: whether the worker's Python is another than the parent's
    generation: str | None  #: "htcondor2" or "htcondor"; None for the pool's default
    settings: list[Setting]


@record
class Versions(NamedTuple):
    """What a worker runs on, for the report of its crash."""

    bindings: str
    python: str


def raw_environment() -> Mapping[str, str]:
    """The variables as `os.environ` stores them, to tell cheaply whether a new `Setup` is needed.

    Parent and worker compare the environment at each call, and `os.environ` itself would decode
    every variable to do that.
    """
    return getattr(os.environ, "_data", os.environ)


if TYPE_CHECKING:
    from typing_extensions import ParamSpec

    P = ParamSpec("P")
else:
    P = TypeVar("P")  # Python 3.9 has no ParamSpec, and only mypy needs a true one.
R = TypeVar("R")

_PACKAGE = __name__.partition(".")[0]  # A worker loads the package under another name.
_LONGEST_NAME = 200  # bytes of "module:function"


# Operations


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
