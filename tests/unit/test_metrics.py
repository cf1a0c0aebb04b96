"""`stats()` and its collector for prometheus_client."""

import os

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from condor_isolate import WorkerPool
from condor_isolate.prometheus import PoolCollector
from support import wait_for

pytestmark = pytest.mark.any_daemons


def scrape(pool):
    """What Prometheus would read, by name and label values."""
    registry = CollectorRegistry()
    registry.register(PoolCollector(pool))
    families = text_string_to_metric_families(generate_latest(registry).decode())
    return {
        " ".join([sample.name.removeprefix("condor_isolate_"), *sample.labels.values()]): sample[2]
        for family in families
        for sample in family.samples
    }


def test_the_figures_follow_what_happened(tmp_path):
    """Outcomes, crashes by cause, queue depth, latency and memory are in both forms."""
    os.mkfifo(fifo := tmp_path / "fifo")
    with WorkerPool(workers=1, max_replays=1) as pool:
        pool.call("time:sleep", [0.1]).result()
        pool.call("os:abort").exception()
        pool.call("os:_exit", [3], replay=True).exception()
        pool.call("os:open", [str(fifo), os.O_RDONLY])
        pool.call("os:getpid")
        pool.call("os:getpid")
        wait_for(lambda: pool.stats()["running"] and pool.stats()["workers"] == 2)
        stats, metrics, pids = pool.stats(), scrape(pool), pool.worker_pids()
        fifo.open("w").close()
    expected = {"completed": 1, "failed": 2, "crashes": 3, "replays": 1, "unknown": 1}
    assert stats.items() >= {**expected, "running": 1, "queued": 2}.items()
    assert stats["crashes_by_cause"] == {"abort": 1, "exit": 2}
    assert 0.1 <= stats["latency"]["max"] <= stats["latency"]["sum"]
    assert list(stats["worker_rss"]) == pids
    expected = {
        "requests_total completed": 1,
        "requests_total failed": 2,
        "crashes_total abort": 1,
        "crashes_total exit": 2,
        "crashes_total segfault": 0,
        "replays_total": 1,
        "unknown_outcomes_total": 1,
        "running_requests": 1,
        "queued_requests": 2,
        "workers": 2,
        "request_seconds 1": stats["latency"]["max"],
        "request_seconds_count": 3,
    }
    assert {name: metrics[name] for name in expected} == expected
    assert metrics["oldest_request_age_seconds"] >= stats["oldest_request_age"] > 0
    assert metrics["workers_resident_bytes"] >= metrics["largest_worker_resident_bytes"] > 10**7


def test_several_pools_and_the_shared_one():
    """A mapping's keys become a label, a closed pool can be scraped, and so can the drop-in's."""
    with WorkerPool(workers=1) as used, WorkerPool(workers=1) as unused:
        used.call("os:getpid").result()
    metrics = scrape({"used": used, "unused": unused})
    assert metrics["requests_total completed used"] == 1
    assert metrics["requests_total completed unused"] == metrics["workers used"] == 0
    assert "settled_total" in scrape(None)
    with pytest.raises(TypeError, match="WorkerPool, not str"):
        PoolCollector("pool")
