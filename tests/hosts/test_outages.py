"""Trouble on the host harms only the request that it concerns."""

import json
import os
import signal

import pytest

from condor_isolate import CallTimeout, WorkerPool
from support import run_program, wait_for

pytestmark = pytest.mark.any_daemons

HELD = {"executable": "/bin/true", "hold": "true"}


def test_requests_wait_while_workers_cannot_start(condor, tag, tmp_path):
    """The backlog outlasts an outage, and only a request's own timeout ends its wait."""
    config = tmp_path / "config"
    config.write_text(good := condor.config_file.read_text())
    with WorkerPool(workers=1, env={"CONDOR_CONFIG": config}) as pool:
        pool.query("false").result()
        pids = wait_for(lambda: len(found := pool.worker_pids()) == 2 and found)
        config.write_text("this is not a setting\n")
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        backlog = [pool.submit({**HELD, "MY.Outage": f'"{tag}"'}) for _ in range(20)]
        wait_for(lambda: pool.stats()["crashes_by_cause"].get("exit", 0) >= 4)
        late = pool.query(timeout=0.01).exception()
        assert isinstance(late, CallTimeout) and "workers cannot start" in str(late)
        config.write_text(good)
        clusters = [future.result().cluster() for future in backlog]
    queued = condor.jobs(f'Outage == "{tag}"', ["ClusterId"])
    assert sorted(ad["ClusterId"] for ad in queued) == sorted(clusters)


@pytest.mark.parametrize(
    "item, count",
    [("'x'", 200_000_000), ("'x'", 60_000_000), ("[[]]", 2_500_000)],
    ids=["too large to receive", "too large to decode", "too many objects"],
)
def test_a_reply_too_large_for_memory_fails_alone(condor, tag, item, count):
    """It fails once, with an error that says memory, and the submits around it succeed."""
    program = f"""
        import json, resource, psutil
        from condor_isolate import WorkerPool
        from support import wait_for
        job = {{**{HELD}, "MY.Outage": '"{tag}"'}}
        with WorkerPool(max_rss_mb=None) as pool:
            futures = [pool.submit(job)]
            futures[0].result()
            wait_for(lambda: len(pool.worker_pids()) == 3)
            room = psutil.Process().memory_info().vms + 100 * 2**20
            resource.setrlimit(resource.RLIMIT_AS, (room, -1))
            large = pool.call("operator:mul", [{item}, {count}], replay=True)
            futures += [pool.submit(job) for _ in range(20)]
            others = []
            while not large.done():
                others.append(pool.call("operator:neg", [1]).result())
            clusters = [future.result().cluster() for future in futures]
            print(json.dumps([repr(large.exception()), clusters, pool.stats()]))
    """
    done = run_program(program, env={"MALLOC_ARENA_MAX": "1"})
    error, clusters, stats = json.loads(done.stdout)
    assert error.startswith("MemoryError") and "does not fit in this process's memory" in error
    assert (stats["crashes_by_cause"], stats["replays"], stats["failed"]) == ({"memory": 1}, 0, 1)
    queued = condor.jobs(f'Outage == "{tag}"', ["ClusterId"])
    assert sorted(ad["ClusterId"] for ad in queued) == sorted(clusters)
