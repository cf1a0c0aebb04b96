"""Change the bindings' global state: once on trial, and then in each worker that lacks it."""

from __future__ import annotations

import os

from ..._wire.dropin_messages import SettingTried
from .. import bindings, context
from ..state import state
from .arguments import make_call, unpack, unpack_call


def attempt(
    receiver: bytes, call: bytes, environment: dict[str, str], retire: bool
) -> SettingTried:
    if retire:
        state.must_retire = True
    result = apply(receiver, call, environment, {})
    name = unpack_call(call).name
    if name == "setdefault":
        # Another default may get into the log first, and it would find this one in its way. A key
        # that the log lacks makes this worker start again from the configuration.
        state.applied_settings["default on trial"] = 0
    if name not in ("enable_debug", "enable_log"):
        return SettingTried(result, {})
    param, subsystem = bindings.htcondor.param, state.dropin.subsystem
    names = ("ALL_DEBUG", "TOOL_DEBUG", "TOOL_LOG", f"{subsystem}_DEBUG", f"{subsystem}_LOG")
    seen = {name: str(param[name]) for name in names if name in param}
    # Later workers may be in another directory. A log's name can also be a word, such as SYSLOG.
    files = {name: os.path.abspath(text) for name, text in seen.items() if os.path.isfile(text)}
    return SettingTried(result, {**seen, **files})


def apply(
    receiver: bytes, call: bytes, environment: dict[str, str], log_settings: dict[str, str]
) -> object:
    folders = (os.path.dirname(text) for text in log_settings.values() if text.startswith("/"))
    if not all(map(os.path.isdir, folders)):
        return None  # The log's folder is gone, and the bindings would end every new worker.
    param = bindings.htcondor.param
    before = {name: str(param.get(name, "")) for name in log_settings}
    changed = [name for name in log_settings if before[name] != log_settings[name]]
    param.update({name: log_settings[name] for name in changed})
    try:
        if environment:
            with context.environment(environment):
                return make_call(unpack(receiver), call)
        result = make_call(unpack(receiver), call)
    finally:
        param.update({name: before[name] for name in changed})
    if (made := unpack_call(call)).name == "set_subsystem":
        state.dropin.subsystem = made.argument(0, "subsystem")
    return result


def enter_security(changes: list[bytes]) -> None:
    left, state.dropin.security_manager = state.dropin.security_manager, None
    if left is not None:
        left.__exit__(None, None, None)
    manager = bindings.htcondor.SecMan()
    for change in changes:
        make_call(manager, change)
    state.dropin.security_manager = manager
    manager.__enter__()
