"""The first call that a worker gets: it loads the bindings, and sets up the worker's logging."""

from __future__ import annotations

import gc
import json
import logging
import os
import sys
from importlib.util import find_spec

from ..wire.protocol import Replay, Versions, operation
from ..wire.values import RECORD_MARK
from .runtime import Release, bindings

_STDERR = 2
_MAX_RECORD_CHARACTERS = 10_000


@operation(Replay.READ)
def boot(generation: str, path: list[str], foreign: bool) -> Versions:
    """Import the bindings. `foreign` says that the worker's Python is not the parent's.

    If the import fails the worker exits, and the parent's error quotes what it printed.
    """
    if not foreign:
        sys.path[:] = path
    if generation == "auto":
        generation = _newest_generation()
    logging.root.addHandler(_ParentHandler())
    logging.root.setLevel(logging.DEBUG)  # The host's loggers decide what is kept.
    try:
        bindings.use(generation)
    except Exception as error:
        raise SystemExit(
            f"{sys.executable} cannot import the bindings ({generation}): {error!r}. Install the "
            "package htcondor for it, or name another interpreter with python=."
        ) from None
    bindings.default = generation
    # The garbage collector has been off since the process started. Imports make little garbage,
    # so looking for it among their objects would only slow the start.
    gc.freeze()
    gc.enable()
    _debug_if_asked()
    return Versions(bindings.release().version, sys.version.split()[0])


@operation(Replay.READ)
def bindings_release() -> Release:
    """Which bindings the worker has."""
    return bindings.release()


def _newest_generation() -> str:
    if find_spec("htcondor2"):
        return "htcondor2"
    return "htcondor"


def _debug_if_asked() -> None:
    """The bindings heed TOOL_DEBUG only after `enable_debug()`, which each worker must call."""
    if any(name.upper() == "_CONDOR_TOOL_DEBUG" and os.environ[name] for name in os.environ):
        bindings.htcondor.enable_debug()


class _ParentHandler(logging.Handler):
    """Sends logging records to the parent, as marked lines among the worker's output."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = [record.name, record.levelno, self.format(record)[:_MAX_RECORD_CHARACTERS]]
            os.write(_STDERR, RECORD_MARK + json.dumps(fields).encode() + b"\n")
        except Exception:
            self.handleError(record)
