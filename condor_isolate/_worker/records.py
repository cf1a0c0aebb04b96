"""Send this process's logging records to the parent, as marked lines among its output."""

from __future__ import annotations

import json
import logging
import os
from typing import Any

from .._wire.frames import RECORD_MARK

_MAX_CHARACTERS = 10_000


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = [record.name, record.levelno, self.format(record)[:_MAX_CHARACTERS]]
            os.write(2, RECORD_MARK + json.dumps(fields).encode() + b"\n")
        except Exception:
            self.handleError(record)


def install() -> None:
    logging.root.addHandler(_Handler())
    logging.root.setLevel(logging.DEBUG)  # The host's loggers decide what is kept.


def debug_if_asked(htcondor: Any) -> None:
    """The bindings heed TOOL_DEBUG only after a call, and no caller can make it in every worker."""
    if any(name.upper() == "_CONDOR_TOOL_DEBUG" and os.environ[name] for name in os.environ):
        htcondor.enable_debug()
