"""Take on the caller's directory, environment, import path and settings."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from . import bindings

#: Called whenever a setting changes, to forget what was derived from the old ones.
on_change: list[Callable[[], object]] = []
#: Called before each request, which they can refuse; and after a function of the caller's own.
before_each: list[Callable[[], object]] = []
after_call: list[Callable[[], object]] = []

_BOOT_ENVIRONMENT = dict(os.environ)
_BOOT_PATH = sys.path.copy()
_wanted: dict[str, Any] = {}
_entered = True
_run: Callable[[list[Any]], object]  # carries out the invocation of a setting
_applied: dict[str, int] = {}  # the serial number of each setting in force, by its key


def expect(context: dict[str, Any], run: Callable[[list[Any]], object]) -> None:
    """Nothing happens yet, so that a failure is the next request's to report."""
    global _wanted, _entered, _run
    _wanted, _entered, _run = context, False, run


def enter() -> None:
    global _entered
    if not _wanted:
        return
    os.chdir(_wanted["cwd"])  # Each time: the name may belong to a new folder by now.
    if not _entered:
        own = [entry for entry in _BOOT_PATH if entry not in _wanted["path"]]
        sys.path[:] = _wanted["path"] + (own if _wanted["foreign"] else [])
        set_environment(_wanted["env"])
        if _wanted["umask"] is not None:
            os.umask(_wanted["umask"])
        _apply(_wanted["settings"])
        bindings.use(_wanted["generation"])
        _entered = True
    for check in before_each:
        check()


def disturbed() -> None:
    """Say that the environment or the path may no longer be the caller's."""
    global _entered
    _entered = False


def set_environment(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    for name, value in variables.items():
        if os.environ.get(name) != value:
            os.environ[name] = value


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    set_environment(variables)
    try:
        yield
    finally:
        set_environment(before)


def reload_config(variables: Mapping[str, str]) -> None:
    with environment(variables):
        bindings.htcondor.reload_config()


def rereading(action: Callable[[], object]) -> None:
    """Run what makes the bindings read their configuration, and put our settings back after it."""
    if not _wanted:
        action()
        return
    with environment(_BOOT_ENVIRONMENT):
        action()
    generation = bindings.htcondor.__name__
    _applied.clear()
    _apply(_wanted["settings"])
    bindings.use(generation)


def _apply(settings: list[list[Any]]) -> None:
    """Requests come out of order, so the log may be older than the one in force, or newer."""
    stale = bool(_applied.keys() - {setting[0] for setting in settings})
    if stale:
        _applied.clear()
        reload_config(_BOOT_ENVIRONMENT)
    for key, serial, generation, invocation in settings:
        stale = stale or _applied.get(key) != serial
        if stale:  # What follows a changed setting may build on it.
            _applied[key] = -1
            bindings.use(generation)
            _run(invocation)
            _applied[key] = serial
    if stale:
        for forget in on_change:
            forget()
