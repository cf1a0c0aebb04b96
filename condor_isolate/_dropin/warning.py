"""Repeat a warning of the bindings, so that a program's filters treat it as the original.

It uses a private name of the standard library, `sys._getframe`, to find the program's own line.
"""

from __future__ import annotations

import builtins
import os
import sys
import warnings
from types import FrameType

from .._core.wire.protocol import AnyValue
from .worker.returning import CaughtWarning

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_shown: dict[str, AnyValue] = {}  # for each real module, the registry that `warnings` keeps in it


def repeat(caught: CaughtWarning) -> None:
    category, message, file, line, module = caught
    kind = getattr(builtins, category, None)
    if not (isinstance(kind, type) and issubclass(kind, Warning)):
        kind = UserWarning
    if module:
        warnings.warn_explicit(message, kind, file, line, module, _shown.setdefault(module, {}))
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, kind, stacklevel=level)
