"""Change the bindings' global state: once on trial, and then in each worker from the log."""

from __future__ import annotations

import os
from typing import Any

from .. import bindings, context
from ..state import state
from .values import take, unpack

_entered: list[Any] = []
_subsystem = "TOOL"


def attempt(receiver: bytes, step: bytes, variables: dict[str, str], retire: bool) -> list[Any]:
    """The call's result, and the settings of the debug log as the call saw them.

    With `retire`, making the change a second time would not be the same as making it once.
    """
    if retire:
        state.must_retire = True
    result = apply(receiver, step, variables, {})
    if unpack(step)[0] not in ("enable_debug", "enable_log"):
        return [result, {}]
    param = bindings.htcondor.param
    names = ("ALL_DEBUG", "TOOL_DEBUG", "TOOL_LOG", f"{_subsystem}_DEBUG", f"{_subsystem}_LOG")
    seen = {name: str(param[name]) for name in names if name in param}
    # Later workers may be in another directory. A name can also be a word, such as SYSLOG.
    files = {name: os.path.abspath(text) for name, text in seen.items() if os.path.isfile(text)}
    return [result, {**seen, **files}]


def apply(receiver: bytes, step: bytes, variables: dict[str, str], seen: dict[str, str]) -> Any:
    """`variables` and `seen` are the environment and the settings that the call depends on."""
    global _subsystem
    if not all(os.path.isdir(os.path.dirname(text)) for text in seen.values() if text[:1] == "/"):
        return None  # The log's folder is gone, and the bindings would end every new worker.
    param = bindings.htcondor.param
    before = {name: str(param.get(name, "")) for name in seen}
    changed = [name for name in seen if before[name] != seen[name]]
    param.update({name: seen[name] for name in changed})
    try:
        if variables:
            with context.environment(variables):
                return take(unpack(receiver), step)
        result = take(unpack(receiver), step)
    finally:
        param.update({name: before[name] for name in changed})
    name, args, kwargs = unpack(step)
    if name == "set_subsystem":
        _subsystem = args[0] if args else kwargs["subsystem"]
    return result


def enter_security(steps: list[bytes]) -> None:
    """Be inside a v1 `with SecMan()` from now on. This worker serves no other identity."""
    while _entered:
        _entered.pop().__exit__(None, None, None)
    manager = bindings.htcondor.SecMan()
    for step in steps:
        take(manager, step)
    _entered.append(manager)
    manager.__enter__()
