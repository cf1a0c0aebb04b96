"""Load the bindings, which is the first thing that a worker is asked to do.

Send this process's logging records to the parent, as marked lines among its output.
"""

from __future__ import annotations

import gc
import json
import logging
import os
import sys
from importlib.util import find_spec
from typing import Any

from ..wire.frames import RECORD_MARK
from ..wire.operations import Replay, operation
from ..wire.protocol import Versions
from .bindings import Release, bindings

_MAX_CHARACTERS = 10_000


@operation(Replay.READ)
def bindings_release() -> Release:
    """Which bindings the worker has."""
    return bindings.release()


@operation(Replay.READ)
def boot(generation: str, path: list[str], foreign: bool) -> Versions:
    """Import the bindings. `foreign` says that the worker's Python is not the parent's.

    If the import fails the worker exits, and the parent's error quotes what it printed.
    """
    if not foreign:
        sys.path[:] = path
    if generation == "auto":
        generation = "htcondor2" if find_spec("htcondor2") else "htcondor"
    send_records_to_parent()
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
    debug_if_asked(bindings.htcondor)
    return Versions(bindings.release().version, sys.version.split()[0])


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = [record.name, record.levelno, self.format(record)[:_MAX_CHARACTERS]]
            os.write(2, RECORD_MARK + json.dumps(fields).encode() + b"\n")
        except Exception:
            self.handleError(record)


def send_records_to_parent() -> None:
    logging.root.addHandler(_Handler())
    logging.root.setLevel(logging.DEBUG)  # The host's loggers decide what is kept.


def debug_if_asked(htcondor: Any) -> None:
    """The bindings heed TOOL_DEBUG only after a call, and no caller can make it in every worker."""
    if any(name.upper() == "_CONDOR_TOOL_DEBUG" and os.environ[name] for name in os.environ):
        htcondor.enable_debug()
