"""Keep a worker's configuration when it imports the other generation of the bindings.

Where a release has both, they share one configuration, and importing either reads it afresh. That
would drop the pool's `config`, the caller's settings and the credentials, in the middle of a call.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from . import context


class _Finder:
    def __init__(self, run: context.Run) -> None:
        self._run = run

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name in ("htcondor", "htcondor2") else None
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module
            loader.exec_module = lambda module: context.keeping_settings(
                lambda: execute(module), self._run
            )
        return spec


def install(run: context.Run) -> None:
    sys.meta_path.insert(0, _Finder(run))
