"""Take numpy's scalars as the numbers and booleans that they are, without importing numpy."""

from __future__ import annotations

import sys
from typing import Any


def plain_number(value: Any) -> Any:
    """Python's own bool, int or float for one of numpy's. Any other value is returned as it is."""
    numpy = sys.modules.get("numpy")  # No value can be numpy's before the program has imported it.
    # Another thread may be halfway through that import.
    is_numpys = isinstance(value, getattr(numpy, "generic", ()))
    if numpy is None or not is_numpys:
        return value
    if isinstance(value, float):  # numpy's float64 is a float already.
        return value
    # The classes would mislead, as numpy derives its durations from its integers.
    kind = value.dtype.kind
    if kind == "b":
        return bool(value)
    if kind in "iu":
        return int(value)
    if kind == "f":
        # float() would turn a float32 of 0.1 into 0.10000000149011612.
        return float(numpy.format_float_scientific(value))
    return value
