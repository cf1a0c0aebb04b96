"""Put a worker into its caller's context: directory, environment, import path and settings.

The parent sends a `Setup` only when the context has changed. `expect` notes it, and `enter` applies
it at the start of the next call.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from ..wire.protocol import Setting, Setup, run_encoded
from . import codec
from .runtime import bindings, state

_UNFINISHED = -1  # No setting has this serial number.


def expect(setup: Setup) -> None:
    """Note the next call's context. `enter` applies it, so that the call reports any failure."""
    state.setup = setup
    state.setup_in_force = False


def enter() -> None:
    """Put this process into the context of the call that has just arrived."""
    setup = state.setup
    if setup is None:
        return
    os.chdir(setup.cwd)  # Always, since the folder may have been replaced under the same name.
    if state.setup_in_force:
        return
    sys.path[:] = setup.path
    if setup.foreign:  # Another interpreter also needs its own folders, which hold its bindings.
        sys.path.extend(entry for entry in state.boot_path if entry not in setup.path)
    _set_environment(setup.env)
    if setup.umask is not None:
        os.umask(setup.umask)
    _apply(setup.settings)
    bindings.use(setup.generation)
    state.setup_in_force = True


def _set_environment(variables: Mapping[str, str]) -> None:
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
    """Have exactly these environment variables for the length of the block."""
    before = dict(os.environ)
    _set_environment(variables)
    try:
        yield
    finally:
        _set_environment(before)


def _apply(settings: list[Setting]) -> None:
    """Bring exactly these settings into force.

    Calls can arrive out of order, so the list may be older than the one in force, or newer. A
    setting cannot be undone, except by reloading the configuration and starting again.
    """
    applied = state.applied_settings
    changed = bool(applied.keys() - {setting.key for setting in settings})
    if changed:
        applied.clear()
        with environment(state.boot_environment):
            bindings.htcondor.reload_config()
    for setting in settings:
        if applied.get(setting.key) != setting.serial:
            changed = True
        if changed:  # The settings after a changed one may build on it, so they are repeated too.
            applied[setting.key] = _UNFINISHED  # If this raises, the next call tries again.
            bindings.use(setting.generation)
            run_encoded(setting.call, codec.decode)
            applied[setting.key] = setting.serial
    if changed:
        state.forget_what_was_learnt()


def keep_settings_across_imports() -> None:
    """Keep the worker's configuration when a call imports the other generation of the bindings.

    Where a release has both generations, they share one configuration, and importing either reads
    it afresh. That would drop the pool's `config`, the caller's settings and the credentials, in
    the middle of a call.
    """
    sys.meta_path.insert(0, _BindingsFinder())


class _BindingsFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in ("htcondor", "htcondor2"):
            return None
        spec = PathFinder.find_spec(name)
        if spec and spec.loader:
            loader: Any = spec.loader
            loader.exec_module = partial(_import_keeping_settings, loader.exec_module)
        return spec


def _import_keeping_settings(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
    if state.setup is None:  # The worker is booting, and has no settings yet.
        execute(module)
        return
    with environment(state.boot_environment):
        execute(module)
    generation = bindings.htcondor.__name__
    state.applied_settings.clear()
    _apply(state.setup.settings)
    bindings.use(generation)
