"""The metrics that a pool's `stats()` give, for `prometheus.py` and `condor-isolate status`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from .diagnosis import CAUSES

PREFIX = "condor_isolate_"


class Definition(NamedTuple):
    kind: str  #: Prometheus's type of metric
    description: str
    stats_key: str | None = None  #: the entry of `stats()`, if the metric is simply its value


class Sample(NamedTuple):
    metric: str
    suffix: str
    labels: dict[str, str]
    value: float


METRICS = {
    "requests": Definition("counter", "Requests that ended, by outcome."),
    "daemon_requests": Definition("counter", "Requests that ended, by daemon and outcome."),
    "passed_over": Definition("counter", "Requests that went past a schedd that did not answer."),
    "crashes": Definition("counter", "Workers that died or hung, by cause."),
    "replays": Definition("counter", "Attempts repeated after a crash or a hang.", "replays"),
    "retries": Definition(
        "counter", "Attempts repeated because a daemon was out of reach.", "retries"
    ),
    "settled": Definition("counter", "Submits in doubt whose outcome was found out.", "settled"),
    "unknown_outcomes": Definition("counter", "Requests that ended in OutcomeUnknown.", "unknown"),
    "retired_workers": Definition("counter", "Workers replaced between requests.", "retired"),
    "dropped_logs": Definition(
        "counter", "Pieces of output that logging was too slow for.", "dropped_logs"
    ),
    "dropped_events": Definition(
        "counter", "Events that on_event was too slow for.", "dropped_events"
    ),
    "queued_requests": Definition(
        "gauge", "Requests that wait for a worker or to try again.", "queued"
    ),
    "running_requests": Definition("gauge", "Requests that a worker is running.", "running"),
    "oldest_request_age_seconds": Definition(
        "gauge", "Age of the oldest unfinished request, or 0.", "oldest_request_age"
    ),
    "workers": Definition("gauge", "Worker processes, the spare included.", "workers"),
    "workers_resident_bytes": Definition("gauge", "Resident memory of all workers."),
    "largest_worker_resident_bytes": Definition("gauge", "Resident memory of the largest worker."),
    "request_seconds": Definition("summary", "Time from accepting a request to its outcome."),
}


def samples(stats: dict[str, Any]) -> Iterator[Sample]:
    for name, (kind, _, stats_key) in METRICS.items():
        if stats_key is None:
            continue
        if kind == "counter":
            yield Sample(name, "_total", {}, stats[stats_key])
        else:
            yield Sample(name, "", {}, stats[stats_key])
    for outcome in ("completed", "failed"):
        yield Sample("requests", "_total", {"outcome": outcome}, stats[outcome])
    for daemon, counts in stats["by_daemon"].items():
        yield Sample("passed_over", "_total", {"daemon": daemon}, counts["passed_over"])
        for outcome in ("completed", "failed"):
            labels = {"daemon": daemon, "outcome": outcome}
            yield Sample("daemon_requests", "_total", labels, counts[outcome])
    # A series must exist at 0, or rate() misses the first crash of each cause.
    crashes = dict.fromkeys(CAUSES, 0)
    crashes.update(stats["crashes_by_cause"])
    for cause, count in crashes.items():
        yield Sample("crashes", "_total", {"cause": cause}, count)
    memory = stats["worker_rss"].values()
    yield Sample("workers_resident_bytes", "", {}, sum(memory))
    yield Sample("largest_worker_resident_bytes", "", {}, max(memory, default=0))
    latency = stats["latency"]
    for quantile, key in (("0.5", "p50"), ("0.99", "p99"), ("1", "max")):
        yield Sample("request_seconds", "", {"quantile": quantile}, latency[key])
    yield Sample("request_seconds", "_sum", {}, latency["sum"])
    yield Sample("request_seconds", "_count", {}, stats["completed"] + stats["failed"])
