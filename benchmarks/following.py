"""Measure what `wait` costs the schedd and the parent, and how soon it tells of a job's end.

The exit status is 1 if a target is missed. Jobs are ended by a removal or a hold, since the moment
of that is known exactly.
"""

import argparse
import json
import os
import random
import resource
import statistics
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

import psutil

from condor_isolate import JobId, WorkerPool
from condor_isolate._core.client import ask
from condor_isolate._daemons.worker.calling import ScheddRef
from condor_isolate._jobs.worker import following
from condor_isolate.testing import LocalCondor
from support import run_program, wait_for
from support.following import LOGS_REQUESTS, requests_served

JOB = {"executable": "/bin/true"}  # It stays idle, as there are no slots.
CLUSTER_SIZE = 10_000


def submit(pool, count):
    sizes = (min(CLUSTER_SIZE, count - start) for start in range(0, count, CLUSTER_SIZE))
    return [pool.submit(JOB, count=size).result() for size in sizes]


def remove(pool, jobs):
    """Remove jobs, and wait until they are in the history."""
    pool.act("Remove", jobs).result()
    wait_for(lambda: not pool.query(jobs, ["ProcId"], limit=1).result(), 600, interval=0.2)


def requests(condor, options):
    """The schedd's count of requests, for a wait of ten seconds that ends with a removal."""
    counts = []
    for size in (10, options.jobs // 10):
        with WorkerPool() as pool:
            jobs = submit(pool, size)
            before, futures = requests_served(condor), pool.wait(jobs)
            time.sleep(10)
            pool.act("Remove", jobs).result()
            assert {future.result().state for future in futures} == {"removed"}
            counts.append(requests_served(condor) - before)
    yield (
        f"Requests for {size:,} jobs ({counts[1]}) / for 10 ({counts[0]})",
        counts[1] / counts[0],
        1,
    )


def history(condor, options):
    """The time of a poll that finds one of ten jobs gone from the queue, and reads its record."""

    def poll_seconds():
        jobs = submit(pool, 10)
        cluster, times = int(jobs[0]), []
        remove(pool, JobId(cluster, 0))
        poll = following.ended_jobs(ScheddRef(None), {cluster: list(range(10))}, {})
        for _ in range(40):
            started = time.perf_counter()
            assert [report.state for report in ask(pool._client, poll)] == ["removed"]
            times.append(time.perf_counter() - started)
        return statistics.median(times)

    with WorkerPool() as pool:
        empty = poll_seconds()
        remove(pool, submit(pool, options.records))
        assert len(pool.history("true", ["ProcId"]).result()) > options.records
        full = poll_seconds()
    times = f"({full * 1e3:.1f} ms) / after none ({empty * 1e3:.1f} ms)"
    yield f"A poll after {options.records:,} records {times}", full / empty, 1.5


def delay(condor, options):
    """The longest time from a job's end until its future has resolved."""

    def end_one():
        job, future = waiting.pop()
        pool.act("Remove", job).result()
        ended = time.monotonic()
        future.result()
        return time.monotonic() - ended

    with WorkerPool() as pool:
        cluster, chance, busy = int(submit(pool, 11)[0]), random.Random(1), []
        jobs = [JobId(cluster, proc) for proc in range(11)]
        waiting = list(zip(jobs, pool.wait(jobs)))
        for _ in range(10):
            time.sleep(chance.uniform(0, 3))
            busy.append(end_one())
        yield "Seconds until a future resolves, while jobs are ending", max(busy), 2
        time.sleep(options.quiet)
        polls = requests_served(condor)
        wait_for(lambda: requests_served(condor) > polls)
        time.sleep(0.1)  # The worst moment is just after a poll.
        yield f"The same, after {options.quiet:g} quiet seconds", end_one(), 10


def parent(condor, options):
    """Each size has a process of its own, so that its peak memory is its own."""
    costs = []
    for size in (options.jobs // 10, options.jobs):
        done = run_program([__file__, "--child", size], timeout=3600)
        costs.append([total / size for total in json.loads(done.stdout)])
    for (name, unit, scale), small, large in zip(
        [("time", "µs", 1e6), ("memory", "kB", 1e-3)], *costs
    ):
        each = f"({large * scale:.1f} {unit}) / at a tenth ({small * scale:.1f} {unit})"
        yield f"The parent's {name} for a job at {options.jobs:,} {each}", large / small, 1.25


def child(size):
    """Print the processor time and the memory that it takes to follow `size` jobs to their end."""
    with WorkerPool() as pool:
        clusters = submit(pool, size)
        memory, started = psutil.Process().memory_info().rss, time.process_time()
        futures = pool.wait(clusters)
        time.sleep(2)
        pool.act("Hold", clusters).result()
        assert sum(future.result().state == "held" for future in futures) == size
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(json.dumps([time.process_time() - started, peak - memory]))


def main():
    parts = {part.__name__: part for part in (requests, history, delay, parent)}
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=parts, default=list(parts), help="(default: all)")
    add("--jobs", type=int, default=100_000, help="the largest wait (default: 100,000)")
    add("--records", type=int, default=15_000, help="in the old history (default: 15,000)")
    add("--quiet", type=float, default=60, help="seconds of the quiet spell (default: 60)")
    add("--child", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return child(options.child)
    missed = False
    print("| Work | Measured | Required |\n|---|---|---|")
    for name in options.only:
        config = {"MAX_HISTORY_LOG": 10**9, "HISTORY_HELPER_MAX_HISTORY": 10**6, **LOGS_REQUESTS}
        with LocalCondor(config=config) as condor:
            os.environ.update(condor.env)
            for work, measured, required in parts[name](condor, options):
                missed |= measured > required
                print(f"| {work} | {measured:.2f} | {required} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
