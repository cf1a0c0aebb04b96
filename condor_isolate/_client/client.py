"""`Client`: one set of workers, and all that the requests made to them share."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

from .._supervisor.retry import Policy
from .._supervisor.scheduler import Limits
from .._supervisor.supervisor import Supervisor
from .._wire.values import Decoder, Extend, Readers
from .context import Context
from .memory import Memory
from .options import Options, key_store_place

T = TypeVar("T")

_MAX_CACHES = 10_000


class Client:
    """A `WorkerPool` has one of these, and the drop-in modules share another.

    A new client sends and receives only Python's own types. `speaking` gives one that knows more.
    """

    def __init__(self, options: Options) -> None:
        options.check()
        self.options = options._replace(key_store=key_store_place(options.key_store))
        self.policy = Policy(options.max_replays, options.retry_for, options.settle_for)
        self.context = Context(options)
        max_rss = options.max_rss_mb and options.max_rss_mb * 2**20
        limits = Limits(options.workers, options.max_calls, max_rss)
        self.supervisor = Supervisor(
            limits, self.context.launch(), options.max_pending, options.on_event
        )
        self._caches: dict[Hashable, object] = {}
        self.generation: str | None = None  #: of the bindings; None for the workers' default
        self.extend: Extend = lambda value: None  #: encodes further types for a worker
        self.readers: Readers = {}  #: These decode further types from a worker.
        self.decoder = Decoder(self.readers)
        self.memory = Memory(self.context)

    def speaking(
        self, generation: str | None, extend: Extend, readers: Callable[[Client], Readers]
    ) -> Client:
        """A client of the same workers, for one generation of the bindings and further types."""
        other = copy.copy(self)
        other.generation, other.extend = generation, extend
        other.readers = readers(other)
        other.decoder, other.memory = Decoder(other.readers), Memory(self.context)
        return other

    def cache(self, kind: Callable[[], T], *key: Hashable) -> T:
        """The one result of `kind()` that is kept for `key`. It may be forgotten at any time."""
        if len(self._caches) > _MAX_CACHES:
            self._caches.clear()
        found = self._caches.get((kind, key)) or self._caches.setdefault((kind, key), kind())
        return cast("T", found)
