"""Answer imports of the real modules with the look-alikes."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

NAMES = ("htcondor", "htcondor2", "classad", "classad2")
_PACKAGE = __name__.rpartition("._dropin")[0]


class Finder:
    """Unless `always`, it answers only `pickle`: a pickle names the module that wrote it."""

    def __init__(self, *, always: bool) -> None:
        self._always = always

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top not in NAMES:
            return None
        if name != top:
            ours = getattr(sys.modules.get(top), "__name__", "").startswith(_PACKAGE)
        else:
            ours = self._always or _for_pickle(sys._getframe(1))
        return ModuleSpec(name, self) if ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        del sys.modules[name]  # Another thread must not see the empty one.
        try:
            sys.modules[name] = import_module(f"{_PACKAGE}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{_PACKAGE}.{name}":
                raise
            raise ModuleNotFoundError(f"No module named {name!r}", name=name) from None


def _for_pickle(frame: FrameType | None) -> bool:
    """`pickle` imports from C and leaves no frame, so rule out the ways of Python code."""
    from opcode import opname

    while frame and frame.f_code.co_filename == "<frozen importlib._bootstrap>":
        frame = frame.f_back
    if frame is None or frame.f_code.co_name == "find_class":
        return frame is not None
    code = frame.f_code
    return not (
        opname[code.co_code[frame.f_lasti]] == "IMPORT_NAME"
        or "__import__" in code.co_names
        or str(frame.f_globals.get("__name__")).partition(".")[0] in ("importlib", "pkgutil")
    )
