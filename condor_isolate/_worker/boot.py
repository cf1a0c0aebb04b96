"""Load the bindings, which is the first thing that a worker is asked to do."""

from __future__ import annotations

import gc
import sys
from importlib.util import find_spec

from .._wire.messages import Versions
from . import bindings, records


def boot(generation: str, path: list[str], foreign: bool) -> Versions:
    """If the import fails the worker exits, and the parent's error quotes what it printed."""
    if not foreign:
        sys.path[:] = path
    if generation == "auto":
        generation = "htcondor2" if find_spec("htcondor2") else "htcondor"
    records.install()
    try:
        bindings.use(generation)
    except Exception as error:
        raise SystemExit(
            f"{sys.executable} cannot import the bindings ({generation}): {error!r}. Install the "
            "package htcondor for it, or name another interpreter with python=."
        ) from None
    bindings.default = generation
    gc.freeze()  # Imports make little garbage, so looking for it would only slow the start.
    gc.enable()
    records.debug_if_asked(bindings.htcondor)
    return Versions(bindings.release().version, sys.version.split()[0])
