"""Take on the caller's directory, environment, import path and settings.

Keep a worker's configuration when it imports the other generation of the bindings.

Where a release has both, they share one configuration, and importing either reads it afresh. That
would drop the pool's `config`, the caller's settings and the credentials, in the middle of a call.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from ..wire.operations import run_encoded
from ..wire.protocol import Setting, Setup
from . import codec
from .bindings import bindings
from .state import state


def expect(setup: Setup) -> None:
    """Note the next call's context. `enter` applies it, so that the call reports any failure."""
    state.setup, state.setup_in_force = setup, False


def enter() -> None:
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
        _apply(setup.settings)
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


def keeping_settings(action: Callable[[], object]) -> None:
    """Run an action that has the bindings reread their configuration, then restore the settings."""
    if state.setup is None:
        action()
        return
    with environment(state.boot_environment):
        action()
    generation = bindings.htcondor.__name__
    state.applied_settings.clear()
    _apply(state.setup.settings)
    bindings.use(generation)


def _apply(settings: list[Setting]) -> None:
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
            run_encoded(setting.call, codec.decode)
            applied[setting.key] = setting.serial
    if changed:
        state.forget_what_was_learnt()


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name in ("htcondor", "htcondor2") else None
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module
            loader.exec_module = lambda module: keeping_settings(lambda: execute(module))
        return spec


def keep_settings_across_imports() -> None:
    sys.meta_path.insert(0, _Finder())
