"""Load the bindings, and know which generation the request at hand uses."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .._wire.messages import Release
from . import records

htcondor: Any = None
classad: Any = None
v1 = False
_default = ""


def boot(generation: str, path: list[str], foreign: bool) -> None:
    """A worker's first request. An error here ends it, and the parent quotes what it printed."""
    global _default
    if not foreign:
        sys.path[:] = path
    if generation == "auto":
        generation = "htcondor2" if find_spec("htcondor2") else "htcondor"
    records.install()
    try:
        use(generation)
    except Exception as error:
        raise SystemExit(
            f"{sys.executable} cannot import the bindings ({generation}): {error!r}. Install the "
            "package htcondor for it, or name another interpreter with python=."
        ) from None
    _default = generation
    records.debug_if_asked(htcondor)


def use(generation: str | None) -> None:
    global htcondor, classad, v1
    name = generation or _default
    htcondor, classad = import_module(name), import_module(name.replace("htcondor", "classad"))
    v1 = name == "htcondor"


def enum(kind: str, member: str) -> Any:
    """A member of one of the bindings' enums, by its name in any case."""
    members = getattr(htcondor, kind + "s", None) or getattr(htcondor, kind)
    names = members.names if v1 else members.__members__
    for name, value in names.items():
        if name.lower() == member.lower():
            return value
    raise ValueError(f"{member!r} is no {kind}; try one of {', '.join(names)}")


def release() -> Release:
    return Release(htcondor.__name__, str(htcondor.version()).split()[1])
