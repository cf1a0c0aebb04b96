"""The parent's side of `WorkerPool.call`: name a function, send arguments, read the outcome."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial, reduce
from typing import Any, NamedTuple

from .._core.client import Caller, Client
from .._core.plans import Plan, replaying
from .._core.wire import exceptions
from .._core.wire.protocol import Replay
from .._core.wire.values import Decoder, encode
from .._jobs.ids import SubmitResult
from .worker import objects
from .worker.running import Raised, call_function


class WorkerTraceback(Exception):
    """The last cause of an error that a function raised in a worker. Its text says where."""


class _LostResult(NamedTuple):
    """Stands for a result that arrived, but cannot be rebuilt in this process."""

    reason: str


class FunctionCall(NamedTuple):
    target: str  #: "module:function"
    args: list[object]
    kwargs: dict[str, object]


def function_call(
    target: str | Callable[..., object], args: Iterable[object], kwargs: Mapping[str, object] | None
) -> FunctionCall:
    """Check the arguments of `call`. Raises `TypeError` or `ValueError` for unusable ones."""
    if isinstance(args, (str, bytes, dict)):
        raise TypeError(f"args must be a tuple or a list, not {type(args).__name__}")
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise TypeError(f"kwargs must be a mapping, not {type(kwargs).__name__}")
    if isinstance(target, partial):
        keywords = {**target.keywords, **(kwargs or {})}
        return function_call(target.func, [*target.args, *args], keywords)
    name = _name_of(target)
    module, _, function = name.partition(":")
    if not module or not function:
        raise ValueError(f"target must be 'module:function', not {target!r}")
    if module in ("__main__", "__mp_main__"):
        raise ValueError(f"a worker cannot import the main script; move {function} to a module")
    return FunctionCall(name, list(args), dict(kwargs or {}))


def _name_of(function: str | Callable[..., object]) -> str:
    """The "module:function" by which a worker can import a function."""
    if isinstance(function, str):
        return function
    if not callable(function):
        raise TypeError(f"target must be a function or 'module:function', not {function!r}")
    with suppress(AttributeError, KeyError):
        module = function.__module__
        name = function.__qualname__
        found: object = reduce(getattr, name.split("."), sys.modules[module])
        if found == function:
            return f"{module}:{name}"
    raise ValueError(
        f"a worker cannot import {function!r}; pass a function from the top level of a module"
    )


class Functions:
    """Makes the calls of one pool."""

    def __init__(self, client: Client) -> None:
        self._extend = objects.extending(client.extend)
        self._decoder = objects.ObjectDecoder(client.readers, exceptions.loaded_class, SubmitResult)
        self._reply_decoder = Decoder({**client.readers, objects.RESULT: self._result})

    def plan(self, caller: Caller, call: FunctionCall, replay: bool) -> Plan[Any]:
        """Raises `TypeError` or `ValueError` at once for arguments that cannot be sent."""
        arguments = None
        if call.args or call.kwargs:
            arguments = encode([call.args, call.kwargs], self._extend)
        step = caller.call(call_function(call.target, arguments))
        step.decoder = self._reply_decoder
        if replay:
            rule = Replay.READ
        else:
            rule = Replay.ONCE
        return self._outcome(replaying(step, caller.policy, caller.what, rule), call.target)

    def _result(self, encoded: bytes) -> object:
        try:
            return self._decoder.decode(encoded)
        except TypeError as error:
            return _LostResult(str(error))

    def _outcome(self, running: Plan[object], target: str) -> Plan[Any]:
        outcome = yield from running
        if isinstance(outcome, Raised):
            raise _error(outcome, self._decoder)
        if isinstance(outcome, _LostResult):
            raise TypeError(f"{target} did run, but its result is lost: {outcome.reason}")
        return outcome


def _error(raised: Raised, decoder: objects.ObjectDecoder) -> Exception:
    """The function's exception, with the worker's traceback at the end of its chain of causes."""
    attributes = {}
    for name, value in raised.attributes.items():
        with suppress(TypeError):  # Its class has not been imported here.
            attributes[name] = decoder.decode(value)
    error = exceptions.rebuild(raised.error, attributes=attributes)
    last: BaseException = error
    while last.__cause__:
        last = last.__cause__
    last.__cause__ = WorkerTraceback(f"in the worker:\n{raised.traceback.rstrip()}")
    return error
