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
from .aliases import PACKAGE
from .catalogue import Catalogue
from .generation import catalogue_of


def fill(name: str) -> None:
    """Give one of the four modules the names that the real one has."""
    # The bindings read their configuration when `htcondor` is first imported, and no earlier.
    imported = sys.modules.keys() & {f"{PACKAGE}.htcondor", f"{PACKAGE}.htcondor2"}
    if imported == {name}:
        shared.refresh_configuration()
    catalogue, package, _ = _split_name(name)
    module = sys.modules[name]
    _offer_names(module, catalogue, catalogue.surface.modules[package].names)
    module.__path__ = []  # This makes it a package, so that it can have submodules.
    if _Submodules not in sys.meta_path:
        aliases.serve_pickles()
        sys.meta_path.insert(0, _Submodules)


def _split_name(name: str) -> tuple[Catalogue, str, str]:
    """The generation, "htcondor" or "classad", and the rest of a module's name."""
    real, _, rest = name.removeprefix(f"{PACKAGE}.").partition(".")
    try:
        catalogue = catalogue_of(real.replace("classad", "htcondor"))
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"No module named {real!r}", name=real) from error.__cause__
    return catalogue, real.rstrip("2"), rest


def _offer_names(module: ModuleType, catalogue: Catalogue, names: dict[str, str]) -> None:
    """Give a module these attributes, each built from its path when it is first used."""
    real = module.__name__.removeprefix(f"{PACKAGE}.")
    namespace = vars(module)

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return [each for each in names if not each.startswith("_")]
        if name not in names:
            raise AttributeError(f"module {real!r} has no attribute {name!r}")
        return namespace.setdefault(name, catalogue.find(names[name]))

    namespace.pop("become", None)  # The module imported it to get here, and the real one lacks it.
    namespace.update(__getattr__=__getattr__, __dir__=lambda: sorted({*namespace, *names}))


class _Submodules:
    """Finds the submodules of the four modules, and loads those that are views."""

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
        spec.loader = _RedirectingLoader(name, spec.loader.path)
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


class _RedirectingLoader(SourceFileLoader):
    """Runs a submodule of the bindings from its source, with an `__import__` of its own."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import}
        super().exec_module(module)


def _import(
    name: str,
    globals: Mapping[str, object] | None = None,
    locals: object = None,
    fromlist: Sequence[str] = (),
    level: int = 0,
) -> ModuleType:
    """Like `__import__`, but it gives our modules in place of the real ones."""
    top = name.partition(".")[0]
    if level or top not in aliases.NAMES:
        return __import__(name, globals, None, fromlist, level)
    if fromlist:
        return __import__(f"{PACKAGE}.{name}", globals, None, fromlist)
    __import__(f"{PACKAGE}.{name}", globals)
    return sys.modules[f"{PACKAGE}.{top}"]  # `import a.b` binds the name `a`.
