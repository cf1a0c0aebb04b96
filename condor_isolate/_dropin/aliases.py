"""Answer imports of the real modules with the look-alikes.

After `install()`, every such import is answered. Without it, only the imports that unpickling makes
are, so that a pickle which the real bindings wrote does not load the bindings.

This patches the host: it adds a finder to `sys.meta_path`, and an audit hook. It uses a private
name of the standard library, `sys._getframe`.
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType

NAMES = ("htcondor", "htcondor2", "classad", "classad2")
PACKAGE = __name__.rpartition("._dropin")[0]
_IMPORT_SYSTEM = ("importlib", "_frozen_importlib")


def is_look_alike(module: object) -> bool:
    return getattr(module, "__name__", "").startswith(PACKAGE)


class Finder:
    """Finds and loads the real modules' names. Unless `always`, it does so only for unpickling."""

    def __init__(self, *, always: bool) -> None:
        self.always = always

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top not in NAMES:
            return None
        if name != top:
            is_ours = is_look_alike(sys.modules.get(top))
        else:
            is_ours = self.always or _is_find_class(sys._getframe(1))
        if not is_ours:
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        del sys.modules[name]  # Another thread must not see the empty module.
        try:
            sys.modules[name] = import_module(f"{PACKAGE}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{PACKAGE}.{name}":
                raise
            raise ModuleNotFoundError(f"No module named {name!r}", name=name) from None


def serve_pickles() -> None:
    """Have pickles that name the real modules load as look-alikes."""
    if not any(isinstance(each, Finder) and each.always for each in sys.meta_path):
        sys.meta_path.insert(0, Finder(always=False))
        sys.addaudithook(_before_unpickling)


def _before_unpickling(event: str, arguments: tuple[object, ...]) -> None:
    """`pickle` imports from C, so a finder cannot tell its imports from others. This event can."""
    if event == "pickle.find_class":
        top = str(arguments[0]).partition(".")[0]
        if top in NAMES and top not in sys.modules:
            sys.modules[top] = import_module(f"{PACKAGE}.{top}")


def _is_find_class(frame: FrameType | None) -> bool:
    """Whether the importer is an `Unpickler`'s own `find_class`, which raises no audit event."""
    while frame and str(frame.f_globals.get("__name__")).startswith(_IMPORT_SYSTEM):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "find_class"
