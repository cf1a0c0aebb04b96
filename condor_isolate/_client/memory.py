"""Keep a worker's answers for only as long as the worker would give the same ones.

Apart from its arguments, a call that needs no daemon can depend on the settings, the environment
and the clock. HTCondor reads the clock in whole seconds. So everything is forgotten when the second
changes, and nobody has to know which expressions or settings read it.
"""

from __future__ import annotations

from collections.abc import Hashable
from time import clock_gettime

from .._wire.environment import raw_environment
from .._wire.messages import AnyValue
from .context import Context

_COARSE_CLOCK = 5  # Linux's CLOCK_REALTIME_COARSE, which is what C's `time()` reads


class Memory:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._current: tuple[object, dict[Hashable, AnyValue]] = (None, {})

    def entries(self) -> dict[Hashable, AnyValue]:
        """What is known now. Call this before asking a worker, and add its answer to the result."""
        second, settings = clock_gettime(_COARSE_CLOCK) // 1, self._context.settings
        basis, entries = self._current
        if basis != (second, settings, raw_environment()):
            entries = {}
            self._current = (second, settings, dict(raw_environment())), entries
        return entries
