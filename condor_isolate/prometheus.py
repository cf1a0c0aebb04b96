"""Export `stats()` through prometheus_client: `pip install condor-isolate[prometheus]`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from ._core.diagnosis import CAUSES
from ._core.shared import shared_client
from ._pool import WorkerPool

__all__ = ["PoolCollector"]


class _Definition(NamedTuple):
    kind: str  #: Prometheus's type of metric
    description: str
    stats_key: str | None = None  #: the entry of `stats()`, if the metric is simply its value


class _Sample(NamedTuple):
    metric: str
    suffix: str
    labels: dict[str, str]
    value: float


_METRICS = {
    "requests": _Definition("counter", "Requests that ended, by outcome."),
    "daemon_requests": _Definition("counter", "Requests that ended, by daemon and outcome."),
    "passed_over": _Definition("counter", "Requests that went past a schedd that did not answer."),
    "crashes": _Definition("counter", "Workers that died or hung, by cause."),
    "replays": _Definition("counter", "Attempts repeated after a crash or a hang.", "replays"),
    "retries": _Definition(
        "counter", "Attempts repeated because a daemon was out of reach.", "retries"
    ),
    "settled": _Definition("counter", "Submits in doubt whose outcome was found out.", "settled"),
    "unknown_outcomes": _Definition("counter", "Requests that ended in OutcomeUnknown.", "unknown"),
    "retired_workers": _Definition("counter", "Workers replaced between requests.", "retired"),
    "dropped_logs": _Definition(
        "counter", "Pieces of output that logging was too slow for.", "dropped_logs"
    ),
    "dropped_events": _Definition(
        "counter", "Events that on_event was too slow for.", "dropped_events"
    ),
    "queued_requests": _Definition(
        "gauge", "Requests that wait for a worker or to try again.", "queued"
    ),
    "running_requests": _Definition("gauge", "Requests that a worker is running.", "running"),
    "oldest_request_age_seconds": _Definition(
        "gauge", "Age of the oldest unfinished request, or 0.", "oldest_request_age"
    ),
    "workers": _Definition("gauge", "Worker processes, the spare included.", "workers"),
    "workers_resident_bytes": _Definition("gauge", "Resident memory of all workers."),
    "largest_worker_resident_bytes": _Definition("gauge", "Resident memory of the largest worker."),
    "request_seconds": _Definition("summary", "Time from accepting a request to its outcome."),
}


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
            for name, suffix, labels, value in _samples(stats):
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
        name: Metric(f"condor_isolate_{name}", description, kind)
        for name, (kind, description, _) in _METRICS.items()
    }


def _samples(stats: dict[str, Any]) -> Iterator[_Sample]:
    for name, (kind, _, stats_key) in _METRICS.items():
        if stats_key is None:
            continue
        if kind == "counter":
            yield _Sample(name, "_total", {}, stats[stats_key])
        else:
            yield _Sample(name, "", {}, stats[stats_key])
    for outcome in ("completed", "failed"):
        yield _Sample("requests", "_total", {"outcome": outcome}, stats[outcome])
    for daemon, counts in stats["by_daemon"].items():
        yield _Sample("passed_over", "_total", {"daemon": daemon}, counts["passed_over"])
        for outcome in ("completed", "failed"):
            labels = {"daemon": daemon, "outcome": outcome}
            yield _Sample("daemon_requests", "_total", labels, counts[outcome])
    # A series must exist at 0, or rate() misses the first crash of each cause.
    crashes = dict.fromkeys(CAUSES, 0)
    crashes.update(stats["crashes_by_cause"])
    for cause, count in crashes.items():
        yield _Sample("crashes", "_total", {"cause": cause}, count)
    memory = stats["worker_rss"].values()
    yield _Sample("workers_resident_bytes", "", {}, sum(memory))
    yield _Sample("largest_worker_resident_bytes", "", {}, max(memory, default=0))
    latency = stats["latency"]
    for quantile, key in (("0.5", "p50"), ("0.99", "p99"), ("1", "max")):
        yield _Sample("request_seconds", "", {"quantile": quantile}, latency[key])
    yield _Sample("request_seconds", "_sum", {}, latency["sum"])
    yield _Sample("request_seconds", "_count", {}, stats["completed"] + stats["failed"])
