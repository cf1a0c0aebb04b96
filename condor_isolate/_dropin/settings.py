"""Changes to the bindings' global state, such as a write to `param` or `enable_debug`.

Such a change must outlive any worker. So one worker tries it, and then it goes into the context's
log of settings, which every worker applies in order before its next call.
"""

from __future__ import annotations

import os
from typing import NamedTuple

from .._core.client import Caller
from .._core.plans import Call, Lost, Plan, Retries, crashed, within_deadline
from .dispatcher import Dispatcher
from .worker import configuring
from .worker.arguments import MethodCall
from .worker.configuring import SettingTried

#: The calls whose arguments can name files.
_TAKE_FILES = ("reload_config", "registerLibrary", "load_a_config_usermap_file")


class _LogEntry(NamedTuple):
    """Where a change goes in the log."""

    key: str  #: It replaces the entry that has the same key.
    erased_prefix: str | None = None  #: It also replaces those whose keys start with this.
    #: Whether it builds on the value before, so that making it twice differs from making it once.
    cumulative: bool = False

    def erases(self, key: str) -> bool:
        return self.erased_prefix is not None and key.startswith(self.erased_prefix)


def change(dispatcher: Dispatcher, receiver: object, call: MethodCall) -> object:
    """Make a change in one worker, log it for the others, and return the call's result."""
    client = dispatcher.client
    generation = dispatcher.catalogue.name
    if call.name in _TAKE_FILES:
        call = _with_absolute_paths(call)
    entry = _log_entry(call)
    if call.name == "enable_debug":  # From now on the program sees what the workers print.
        client.supervisor.observer.echo = True

    caller = dispatcher.caller(_label(call, entry))
    environment = {}
    if call.name == "reload_config":
        environment = client.context.config_environment()
        # The last reload is left out, since the file that it loaded may be what is wrong.
        context = client.context.without(lambda key: key == entry.key or entry.erases(key))
        caller.snapshot = context.snapshot(generation, None)
    packed_receiver = dispatcher.pack(receiver)
    packed_call = dispatcher.pack(call)
    attempt = configuring.try_setting(packed_receiver, packed_call, environment, entry.cumulative)
    plan = within_deadline(_trial(caller, caller.call(attempt)), caller.policy, caller.what)
    tried = dispatcher.wait(caller, plan)

    setting = configuring.apply_setting(
        packed_receiver, packed_call, environment, tried.log_settings
    )
    client.context.record(entry.key, generation, setting, erases=entry.erases)
    return tried.result


def _trial(caller: Caller, call: Call) -> Plan[SettingTried]:
    """Try a setting. One that kills a worker must not get into the log, where it would kill all.

    Unlike `replaying`, this does not replay a call that made its worker exit. The bindings exit on
    a broken file, with which no new worker can start, so the workers that are left are spared.
    """
    retries = Retries(caller.policy, caller.what)
    while True:
        try:
            tried: SettingTried = yield call
            return tried
        except Lost as lost:
            if lost.crash.cause == "exit":
                raise crashed(f"{caller.what} ended its worker", lost.crash) from None
            yield from retries.replay(lost, call)


def _log_entry(call: MethodCall) -> _LogEntry:
    if call.name in ("__setitem__", "__delitem__") and call.args:
        setting = str(call.args[0]).upper()
        key = f"param {setting};"
        if f"$({setting}" in str(call.args[-1]).upper():  # The value before must stay in the log.
            return _LogEntry(key + os.urandom(8).hex(), cumulative=True)
        return _LogEntry(key, erased_prefix=key)
    if call.name == "setdefault":  # It replaces no other write, as that must take precedence.
        return _LogEntry(f"param {str(call.args[0]).upper()};default {call.args[1]!r}")
    if call.name == "reload_config":
        return _LogEntry(call.name, erased_prefix="param ")
    if call.name in _TAKE_FILES:
        return _LogEntry(call.name + repr([call.args, call.kwargs]))
    if call.name == "disable_debug":  # Each of the two replaces the other.
        return _LogEntry("enable_debug")
    return _LogEntry(call.name)


def _label(call: MethodCall, entry: _LogEntry) -> str:
    """The call's name in errors and logs, as in "__setitem__(param SCHEDD_NAME)"."""
    if entry.key == call.name:
        return call.name
    subject = entry.key.partition(";")[0]
    return f"{call.name}({subject})"


def _with_absolute_paths(call: MethodCall) -> MethodCall:
    """Later workers may be in another directory."""

    def absolute(value: object) -> object:
        if isinstance(value, str) and os.path.isfile(value):
            return os.path.abspath(value)
        return value

    args = [absolute(each) for each in call.args]
    kwargs = {keyword: absolute(each) for keyword, each in call.kwargs.items()}
    return MethodCall(call.name, args, kwargs)
