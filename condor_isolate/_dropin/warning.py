"""Repeat a warning of the bindings, so that a program's filters treat it as the original."""

from __future__ import annotations

import builtins
import os
import sys
import warnings
from types import FrameType
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_shown: dict[str, dict[Any, Any]] = {}  # by module, what `warnings` keeps in that module


def repeat(category: str, message: str, file: str, line: int, module: str | None) -> None:
    kind: Any = getattr(builtins, category, None)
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
