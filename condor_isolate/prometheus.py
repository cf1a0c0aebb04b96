"""Export `stats()` through prometheus_client: `pip install condor-isolate[prometheus]`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from ._core.metrics import METRICS, PREFIX, samples
from ._core.shared import shared_client
from ._pool import WorkerPool

__all__ = ["PoolCollector"]


class PoolCollector(Collector):
    """A Prometheus collector that reads a pool's `stats()` at each scrape.

        prometheus_client.REGISTRY.register(PoolCollector(pool))

    The metrics' names start with `condor_isolate_`. The one to alert on is
    `condor_isolate_unknown_outcomes_total`.

    Args:
        pool: A `WorkerPool`, or None for the pool behind the drop-in. Several pools must share one
            collector: pass a mapping of names to pools, and each name becomes the label `pool`.

    Raises:
        TypeError: `pool` is, or holds, something other than a `WorkerPool`.
    """

    def __init__(self, pool: WorkerPool | Mapping[str, WorkerPool] | None = None) -> None:
        if pool is None:
            pools = []
        elif isinstance(pool, Mapping):
            pools = list(pool.values())
        else:
            pools = [pool]
        for each in pools:
            if not isinstance(each, WorkerPool):
                raise TypeError(f"pool must be a WorkerPool, not {type(each).__name__}")
        self._pool = pool

    def describe(self) -> list[Metric]:
        """Return the metrics without samples. A registry calls this to check their names."""
        return list(_families().values())

    def collect(self) -> list[Metric]:
        """Return the metrics with their values now. A registry calls this at each scrape."""
        families = _families()
        for pool_labels, stats in self._stats():
            for name, suffix, labels, value in samples(stats):
                family = families[name]
                family.add_sample(family.name + suffix, {**pool_labels, **labels}, value)
        return list(families.values())

    def _stats(self) -> list[tuple[dict[str, str], dict[str, Any]]]:
        """For each pool, the labels that name it, and its `stats()`."""
        if self._pool is None:
            return [({}, shared_client().supervisor.stats())]
        if isinstance(self._pool, Mapping):
            pools = list(self._pool.items())  # Another thread may change the mapping meanwhile.
            return [({"pool": name}, pool.stats()) for name, pool in pools]
        return [({}, self._pool.stats())]


def _families() -> dict[str, Metric]:
    return {
        name: Metric(PREFIX + name, description, kind)
        for name, (kind, description, _) in METRICS.items()
    }
