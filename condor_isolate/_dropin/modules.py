"""Make the four modules and their submodules.

A submodule that the bindings import for themselves becomes a view of our look-alikes. One that
only builds on them, such as `dags`, is plain Python: it is run from its own source, with its
imports of the bindings redirected to ours.

This patches the host: it adds a finder for those submodules to `sys.meta_path`.
"""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from .._core import shared
from . import aliases
from .catalogue import PACKAGE, Catalogue
from .generation import catalogue_of


def fill(name: str) -> None:
    # The bindings read their configuration when `htcondor` is imported, and no earlier.
    if sys.modules.keys() & {f"{PACKAGE}.htcondor", f"{PACKAGE}.htcondor2"} == {name}:
        shared.refresh_configuration()
    catalogue, package, _ = _split_name(name)
    _offer_names(sys.modules[name], catalogue, catalogue.surface.modules[package].names)
    sys.modules[name].__path__ = []
    if _Submodules not in sys.meta_path:
        aliases.serve_pickles()
        sys.meta_path.insert(0, _Submodules)


def _split_name(name: str) -> tuple[Catalogue, str, str]:
    """The generation, "htcondor" or "classad", and the rest of a module's name."""
    real, _, rest = name[len(PACKAGE) + 1 :].partition(".")
    try:
        catalogue = catalogue_of(real.replace("classad", "htcondor"))
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"No module named {real!r}", name=real) from error.__cause__
    return catalogue, real.rstrip("2"), rest


def _offer_names(module: ModuleType, catalogue: Catalogue, names: dict[str, str]) -> None:
    """Give a module these attributes, each built from its path when it is first used."""
    real, namespace = module.__name__[len(PACKAGE) + 1 :], vars(module)

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return [each for each in names if not each.startswith("_")]
        if name not in names:
            raise AttributeError(f"module {real!r} has no attribute {name!r}")
        return namespace.setdefault(name, catalogue.find(names[name]))

    namespace.pop("become", None)
    namespace.update(__getattr__=__getattr__, __dir__=lambda: sorted({*namespace, *names}))


class _Submodules:
    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        words = name.removeprefix(f"{PACKAGE}.").split(".")
        if not name.startswith(f"{PACKAGE}.") or words[0] not in aliases.NAMES or len(words) < 2:
            return None
        catalogue, package, rest = _split_name(name)
        info = catalogue.surface.modules[package]
        if rest in info.submodules:
            return ModuleSpec(name, cls)  # type: ignore[arg-type]
        folders = [os.path.join(folder, *words[1:-1]) for folder in info.folders]
        spec = PathFinder.find_spec(name, folders)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _Redirecting(name, spec.loader.path)
        return spec

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        catalogue, package, _ = _split_name(module.__name__)
        paths = [path for path in catalogue.surface.offered if path.startswith(package)]
        names = {path.partition(".")[2]: path for path in paths}
        _offer_names(module, catalogue, {**names, **catalogue.surface.modules[package].names})


class _Redirecting(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import}
        super().exec_module(module)


def _import(
    name: str,
    names: Mapping[str, object] | None = None,
    _: object = None,
    wanted: Sequence[str] = (),
    level: int = 0,
) -> ModuleType:
    top = name.partition(".")[0]
    if level or top not in aliases.NAMES:
        return __import__(name, names, None, wanted, level)
    module = __import__(f"{PACKAGE}.{name}", names, None, wanted or ["__name__"])
    return module if wanted else sys.modules[f"{PACKAGE}.{top}"]
