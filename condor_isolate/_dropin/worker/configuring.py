"""Change the bindings' global state, such as `htcondor.param` and the debug log.

One worker first tries a change, so that the program gets the result or the error. The parent then
adds the change to its log of settings, which every other worker applies before its next call.
"""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from ..._core.wire.protocol import Replay, operation
from ..._core.wire.values import record
from ..._core.worker import context
from ..._core.worker.runtime import bindings, state
from .arguments import make_call, unpack, unpack_call
from .remembered import remembered


@record
class SettingTried(NamedTuple):
    result: Any
    log_settings: dict[str, str]  #: the settings of the debug log, as the call saw them


@operation(Replay.READ)
def try_setting(
    receiver: bytes, call: bytes, environment: dict[str, str], retire: bool
) -> SettingTried:
    """Change a setting for the first time, in `environment` unless that is empty.

    `retire` ends the worker afterwards, for a change that must not be made twice in one process.
    """
    if retire:
        state.must_retire = True
    result = apply_setting.function(receiver, call, environment, {})
    name = unpack_call(call).name
    if name == "setdefault":
        # Another default for the same name may reach the parent's log first, and this worker would
        # then ignore it. A key that the log lacks makes the worker reload its configuration.
        state.applied_settings["default on trial"] = 0
    if name in ("enable_debug", "enable_log"):
        return SettingTried(result, _log_settings())
    return SettingTried(result, {})


def _log_settings() -> dict[str, str]:
    """The present settings of the debug log."""
    param = bindings.htcondor.param
    subsystem = remembered.subsystem
    names = ("ALL_DEBUG", "TOOL_DEBUG", "TOOL_LOG", f"{subsystem}_DEBUG", f"{subsystem}_LOG")
    seen = {name: str(param[name]) for name in names if name in param}
    # Later workers may be in another directory. A log's name can also be a word, such as SYSLOG.
    files = {name: os.path.abspath(text) for name, text in seen.items() if os.path.isfile(text)}
    return {**seen, **files}


@operation(Replay.READ)
def apply_setting(
    receiver: bytes, call: bytes, environment: dict[str, str], log_settings: dict[str, str]
) -> object:
    """Repeat a change, with the environment and the debug log's settings of its first trial."""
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
    made = unpack_call(call)
    if made.name == "set_subsystem":
        remembered.subsystem = made.argument(0, "subsystem")
    return result


@operation(Replay.READ)
def enter_security(changes: list[bytes]) -> None:
    """Be inside a v1 `with SecMan()` from now on, after making these calls of the SecMan."""
    previous = remembered.security_manager
    remembered.security_manager = None
    if previous is not None:
        previous.__exit__(None, None, None)
    manager = bindings.htcondor.SecMan()
    for change in changes:
        make_call(manager, change)
    remembered.security_manager = manager
    manager.__enter__()
