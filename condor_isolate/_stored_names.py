"""The names in pickles, and where each of those things lives today.

A pickle names its classes and functions by their modules. So that files can be moved, whatever can
be pickled says that it belongs to the module `condor_isolate`, which finds it through `HOMES` if
it is not public. Releases 0.1.0 and 0.2.0 wrote the paths of private modules, and `_FORMER_MODULES`
maps those to today's names.

This patches the host: it adds a finder to `sys.meta_path`, which answers only for those paths.
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_PACKAGE = __name__.partition(".")[0]

#: The private names that pickles look up in `condor_isolate`, and where each is defined.
HOMES = {
    "_DaemonLocation": "_dropin.values:DaemonLocation",
    "_Token": "_credentials.credentials:_Token",
    "_restore_ad": "_ads.classad:restore",
    "_restore_bindings_error": "_core.wire.exceptions:rebuild",
    "_restore_dropin_ad": "_dropin.ads:restore",
    "_restore_dropin_error": "_dropin.generation:restore_error",
    "_restore_event": "_events.event:restore",
    "_restore_job_state": "_following.state:restore",
}

#: For each private module that stored pickles name, today's name of each thing that it had.
_FORMER_MODULES = {
    "_ads.classad": {"restore": "_restore_ad", "Value": "Value"},
    "_credentials": {"Credentials": "Credentials", "_Token": "_Token"},
    "_dropin.ads": {"restore": "_restore_dropin_ad"},
    "_dropin.generation": {"restore_error": "_restore_dropin_error"},
    "_dropin.values": {"DaemonLocation": "_DaemonLocation"},
    "_events.event": {"restore": "_restore_event", "JobEventType": "JobEventType"},
    "_jobs.state": {"restore": "_restore_job_state", "JobStatus": "JobStatus"},
    "_submit.factories": {"StalledCluster": "StalledCluster"},
    "_submit.results": {"JobId": "JobId", "SubmitResult": "SubmitResult"},
    "_supervisor": {},
    "_supervisor.inspection": {"PendingRequest": "PendingRequest"},
    "_supervisor.observer": {"PoolEvent": "PoolEvent"},
    "_wire": {},
    "_wire.exceptions": {"rebuild": "_restore_bindings_error"},
}


def find(name: str) -> object:
    """The class or function that `HOMES` lists under this name."""
    module, _, attribute = HOMES[name].partition(":")
    return getattr(import_module(f"{_PACKAGE}.{module}"), attribute)


class _FormerModules:
    """A finder of modules, which has each former module loaded by `_Loader`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != _PACKAGE or module not in _FORMER_MODULES:
            return None
        for finder in sys.meta_path:
            if isinstance(finder, _FormerModules):
                continue
            spec = finder.find_spec(name, path)  # type: ignore[arg-type]
            if spec and spec.origin:  # A file of today's package has the same path.
                spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return ModuleSpec(name, _Loader(None), is_package=True)  # type: ignore[arg-type]


class _Loader:
    """Gives a module its former names, and then runs its file, if it still has one."""

    def __init__(self, file_loader: object) -> None:
        self._file_loader = file_loader

    def __getattr__(self, name: str) -> object:
        """Tracebacks and `inspect` ask a module's loader for its source."""
        return getattr(self._file_loader, name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        former_names = _FORMER_MODULES[module.__name__.removeprefix(f"{_PACKAGE}.")]

        def find_former(name: str) -> object:
            if name not in former_names:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return getattr(sys.modules[_PACKAGE], former_names[name])

        module.__getattr__ = find_former  # type: ignore[method-assign]
        if self._file_loader is not None:
            self._file_loader.exec_module(module)  # type: ignore[attr-defined]


def serve_former_modules() -> None:
    """Let `pickle` import the private modules that releases 0.1.0 and 0.2.0 named."""
    sys.meta_path.insert(0, _FormerModules())
