"""Import this package's modules as they were when the parent process first imported the package.

A daemon runs for months, and `pip install -U` may replace the files meanwhile. A new worker, or a
module that the parent imports late, would then be of another release than the rest. So the source
is *pinned*: `_core/sources.py` reads all of it at import, and every later import uses that text.

This file patches the host: it adds a finder to `sys.meta_path`, which answers only for this
package. A worker runs this file's text before it can import the package, so this file must import
nothing of the package.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType


def pin(package: ModuleType, sources: dict[str, bytes]) -> None:
    """Have the package's modules imported from `sources`, whose keys are their relative paths."""
    finders: list[object] = sys.meta_path  # type: ignore[assignment]
    position = len(finders)
    if PathFinder in finders:
        position = finders.index(PathFinder)
    finders.insert(position, _Finder(package, sources))


class _Finder:
    def __init__(self, package: ModuleType, sources: dict[str, bytes]) -> None:
        self._package = package
        self._folder = os.path.abspath(package.__path__[0])
        self._sources = sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        top, *parts = name.split(".")
        if not parts or sys.modules.get(top) is not self._package:
            return None
        stem = "/".join(parts)
        if f"{stem}/__init__.py" in self._sources:
            spec = self._spec(name, f"{stem}/__init__.py")
            spec.submodule_search_locations = [f"{self._folder}/{stem}"]
            return spec
        if f"{stem}.py" in self._sources:
            return self._spec(name, f"{stem}.py")
        return None

    def _spec(self, name: str, file: str) -> ModuleSpec:
        loader = _Loader(name, f"{self._folder}/{file}", self._sources[file])
        spec = ModuleSpec(name, loader, origin=loader.path)
        spec.has_location = True
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str) -> CodeType | None:
        """While the file is unchanged, load it as usual, so that its cached bytecode is used."""
        try:
            code = super().get_code(fullname)
            # Compare after loading, in case the file is being replaced at this moment.
            if self.get_data(self.path) == self._source:
                return code
        except (OSError, SyntaxError, ValueError, EOFError):
            pass  # The file is gone, half written, or in an archive.
        return self.source_to_code(self._source, self.path)

    def get_source(self, fullname: str) -> str:
        return self._source.decode()
