"""Tell cheaply whether the environment has changed, as parent and worker both do for each call.

This file uses private names of the standard library: `os.environ._data`.
"""

from __future__ import annotations

import os
from collections.abc import Mapping


def raw_environment() -> Mapping[str, str]:
    """The variables as `os.environ` stores them. Comparing these avoids decoding each of them."""
    return getattr(os.environ, "_data", os.environ)
