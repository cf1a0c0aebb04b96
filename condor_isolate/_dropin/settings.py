"""Changes to the bindings' global state. They go into a log, so that they outlive any worker."""

from __future__ import annotations

import os
from typing import NamedTuple

from .._core.client import Caller
from .._core.plans import Expired, Lost, Plan
from .._core.retry import Retries, crashed
from .._core.wire.operations import Invocation
from .gateway import Gateway
from .worker import configuring
from .worker.arguments import MethodCall
from .worker.configuring import SettingTried

_TAKE_FILES = ("reload_config", "registerLibrary", "load_a_config_usermap_file")


class _LogEntry(NamedTuple):
    """Where a change goes in the log."""

    key: str  #: It replaces the entry that has the same key.
    erased_prefix: str | None = None  #: It also replaces those whose keys start with this.
    #: Whether it builds on the value before, so that making it twice differs from making it once.
    cumulative: bool = False

    def erases(self, key: str) -> bool:
        return self.erased_prefix is not None and key.startswith(self.erased_prefix)


def change(gateway: Gateway, receiver: object, call: MethodCall) -> object:
    client, generation, name = gateway.client, gateway.catalogue.name, call.name
    if name in _TAKE_FILES:  # Later workers may be in another directory.
        kwargs = {keyword: _absolute(each) for keyword, each in call.kwargs.items()}
        call = MethodCall(name, [_absolute(each) for each in call.args], kwargs)
    entry = _log_entry(call)
    observer = client.supervisor.observer
    observer.echo = observer.echo or name == "enable_debug"

    caller = gateway.caller(name if entry.key == name else f"{name}({entry.key.split(';')[0]})")
    environment = {}
    if name == "reload_config":
        environment = client.context.config_environment()
        # The last reload is left out, since the file that it loaded may be what is wrong.
        context = client.context.without(lambda key: key == entry.key or entry.erases(key))
        caller.snapshot = context.snapshot(generation, None)
    packed = gateway.pack(receiver), gateway.pack(call)
    trial = _trial(caller, configuring.try_setting(*packed, environment, entry.cumulative))
    tried = gateway.wait(caller, trial)
    setting = configuring.apply_setting(*packed, environment, tried.log_settings)
    client.context.record(entry.key, generation, setting, erases=entry.erases)
    return tried.result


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
    return _LogEntry("enable_debug" if call.name == "disable_debug" else call.name)


def _absolute(value: object) -> object:
    return os.path.abspath(value) if isinstance(value, str) and os.path.isfile(value) else value


def _trial(caller: Caller, attempt: Invocation[SettingTried]) -> Plan[SettingTried]:
    """A setting that kills a worker must not get into the log, where it would kill them all."""
    call = caller.call(attempt)
    retries = Retries(caller.client.policy, caller.what)
    try:
        while True:
            try:
                tried: SettingTried = yield call
                return tried
            except Lost as lost:
                # With a broken file no new worker can start, so spare those that are left.
                if lost.crash.cause == "exit":
                    raise crashed(f"{caller.what} ended its worker", lost.crash) from None
                yield from retries.replay(lost, call)
    except Expired as expired:
        raise retries.expired(expired) from None
