"""Changes to the bindings' global state. They go into a log, so that they outlive any worker."""

from __future__ import annotations

import itertools
import os
from typing import TYPE_CHECKING, Any

from .._supervisor.request import Expired, Lost, Plan
from .._supervisor.retry import Retries, crashed
from .._wire import dropin_operations as ops
from .._wire.invocation import Invocation

if TYPE_CHECKING:
    from .._client.caller import Caller
    from .generation import Generation

_serials = itertools.count()


def change(generation: Generation, receiver: Any, name: str, args: Any, kwargs: Any) -> Any:
    client = generation.client
    key, erased, again = name, "\0", False
    variables = client.context.config_environment() if name == "reload_config" else {}
    if name in ("__setitem__", "__delitem__") and args:
        key = f"param {str(args[0]).upper()};"
        # A value that mentions its own name builds on the last, which must then stay in the log.
        again = f"$({str(args[0]).upper()}" in str(args[-1]).upper()
        key, erased = (f"{key}{next(_serials)}", erased) if again else (key, key)
    elif name == "reload_config":
        erased = "param "
    elif name == "disable_debug":
        key = "enable_debug"
    if name in ("reload_config", "registerLibrary", "load_a_config_usermap_file"):
        # Later workers may be in another directory.
        args = [_absolute(each) for each in args]
        kwargs = {keyword: _absolute(each) for keyword, each in kwargs.items()}
        key += "" if name == "reload_config" else repr([args, kwargs])
    observer = client.supervisor.observer
    observer.echo = observer.echo or name == "enable_debug"

    call = generation.pack(receiver), generation.pack([name, args, kwargs]), variables
    caller = generation.caller(name if key == name else f"{name}({key.rstrip(';')})")
    if name == "reload_config":  # The file that was loaded last may be what is wrong.
        context = client.context.without(lambda other: other.startswith((key, erased)))
        caller.snapshot = context.snapshot(generation.name, None)
    result, seen = generation.wait(caller, _trial(caller, ops.try_setting(*call, again)))
    client.context.record(
        key,
        generation.name,
        ops.apply_setting(*call, seen),
        erases=lambda other: other.startswith(erased),
    )
    return result


def _absolute(value: Any) -> Any:
    relative = isinstance(value, str) and os.path.isfile(value)
    return os.path.abspath(value) if relative else value


def _trial(caller: Caller, attempt: Invocation[Any]) -> Plan[Any]:
    """A setting that kills a worker must not get into the log, where it would kill them all."""
    call = caller.call(attempt)
    tries = Retries(caller.client.policy, caller.what)
    try:
        while True:
            try:
                return (yield call)
            except Lost as lost:
                # With a broken file no new worker can start, so spare those that are left.
                if lost.crash.cause == "exit":
                    raise crashed(f"{caller.what} ended its worker", lost.crash) from None
                yield from tries.replay(lost, call)
    except Expired as expired:
        raise tries.expired(expired) from None
