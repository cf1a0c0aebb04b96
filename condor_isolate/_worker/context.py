"""Take on the caller's directory, environment, import path and settings."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from .._wire.messages import CallBody, Setting, Setup
from . import bindings
from .state import ScheddCache, state

#: Runs an operation. It is passed in, because the table of operations imports this module.
Run = Callable[[CallBody], object]


def expect(setup: Setup) -> None:
    """Note the next call's context. `enter` applies it, so that the call reports any failure."""
    state.setup, state.setup_in_force = setup, False


def enter(run: Run) -> None:
    """Put this process into the context of the call that has just arrived."""
    setup = state.setup
    if setup is None:
        return
    os.chdir(setup.cwd)  # Always, since the folder may have been replaced under the same name.
    if not state.setup_in_force:
        own = [entry for entry in state.boot_path if entry not in setup.path]
        sys.path[:] = setup.path + (own if setup.foreign else [])
        set_environment(setup.env)
        if setup.umask is not None:
            os.umask(setup.umask)
        _apply(setup.settings, run)
        bindings.use(setup.generation)
        state.setup_in_force = True


def set_environment(variables: Mapping[str, str]) -> None:
    zone = os.environ.get("TZ")
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    for name, value in variables.items():
        if os.environ.get(name) != value:
            os.environ[name] = value
    if variables.get("TZ") != zone:
        time.tzset()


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


def keeping_settings(action: Callable[[], object], run: Run) -> None:
    """Run an action that has the bindings reread their configuration, then restore the settings."""
    if state.setup is None:
        action()
        return
    with environment(state.boot_environment):
        action()
    generation = bindings.htcondor.__name__
    state.applied_settings.clear()
    _apply(state.setup.settings, run)
    bindings.use(generation)


def _apply(settings: list[Setting], run: Run) -> None:
    """Bring exactly these settings into force.

    Calls can arrive out of order, so the list may be older than the one in force, or newer. A
    setting cannot be undone, except by reloading the configuration and starting again.
    """
    applied = state.applied_settings
    changed = bool(applied.keys() - {setting.key for setting in settings})
    if changed:
        applied.clear()
        reload_config(state.boot_environment)
    for setting in settings:
        changed = changed or applied.get(setting.key) != setting.serial
        if changed:  # The settings after a changed one may build on it, so they are repeated too.
            applied[setting.key] = -1  # If the call raises, the next one tries this again.
            bindings.use(setting.generation)
            run(setting.call)
            applied[setting.key] = setting.serial
    if changed:
        state.schedds = ScheddCache()
