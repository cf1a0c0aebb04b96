"""Measure what following jobs costs the schedd and the parent, and how soon a job's end is told.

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
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

import psutil

from condor_isolate import JobId, WorkerPool
from condor_isolate.testing import LocalCondor
from support import run_program, wait_for
from support.following import LOGS_REQUESTS, requests_served

JOB = {"executable": "/bin/true"}  # It stays idle, as there are no slots.
CLUSTER_SIZE = 10_000


def submit(pool, count, **more):
    sizes = (min(CLUSTER_SIZE, count - start) for start in range(0, count, CLUSTER_SIZE))
    return [pool.submit({**JOB, **more}, count=size).result() for size in sizes]


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def remove(pool, jobs):
    """Remove jobs, and wait until they are in the history."""
    pool.act("Remove", jobs).result()
    wait_for(lambda: not pool.query(jobs, ["ProcId"], limit=1).result(), 600, interval=0.2)


def requests(condor, options):
    """The schedd's count of requests, for following jobs until their removal after 10 s."""

    def count(size, follow):
        with WorkerPool() as pool:
            jobs = submit(pool, size)
            before, states = requests_served(condor), follow(pool, jobs)
            time.sleep(10)
            pool.act("Remove", jobs).result()
            assert sum(state.state == "removed" for state in states) == size
            served = requests_served(condor) - before
            wait_for(lambda: not pool.query(jobs, ["ProcId"], limit=1).result(), 600, interval=0.2)
        return served

    def wait(pool, jobs):
        return (future.result() for future in pool.wait(jobs))

    few, size = count(10, wait), options.jobs // 10
    for name, follow in (("waiting for", wait), ("watching", WorkerPool.watch)):
        many = count(size, follow)
        yield f"Requests for {name} {size:,} jobs ({many}) / waiting for 10 ({few})", many / few, 1


def history(condor, options):
    """The time of a look that finds one of ten jobs gone from the queue, and reads its record."""

    def look_seconds():
        jobs = submit(pool, 10)
        remove(pool, JobId(int(jobs[0]), 0))
        assert pool.status(jobs).result()[0].state == "removed"
        return statistics.median(seconds(lambda: pool.status(jobs).result()) for _ in range(40))

    with WorkerPool() as pool:
        empty = look_seconds()
        remove(pool, submit(pool, options.records))
        assert len(pool.history("true", ["ProcId"]).result()) > options.records
        full = look_seconds()
    times = f"({full * 1e3:.1f} ms) / after none ({empty * 1e3:.1f} ms)"
    yield f"A look after {options.records:,} records {times}", full / empty, 1.5


def status(condor, options):
    """`status` beside a `query` for the attributes that `as_dict` rests on. Both are then read."""
    facts = """ClusterId ProcId JobStatus ExitCode ExitSignal HoldReason HoldReasonCode RemoveReason
        NumJobStarts RemoteWallClockTime RemoteUserCpu RemoteSysCpu MemoryUsage Cmd""".split()
    size = options.jobs // 20

    def query():
        assert sum(ad["JobStatus"] == 1 for ad in pool.query(jobs, facts).result()) == size

    def look(projection):
        states = pool.status(jobs, projection=projection).result()
        assert sum(state.state == "idle" for state in states) == size

    with WorkerPool() as pool:
        jobs = submit(pool, size)
        works = query, partial(look, ["Cmd"]), partial(look, None)
        rounds = [[seconds(work) for work in works] for _ in range(15)]
    peer, short, whole = map(statistics.median, zip(*rounds))
    for name, ours, required in (("a projection", short, 2), ("whole ads", whole, None)):
        times = f"({ours * 1e3:.0f} ms) / a query ({peer * 1e3:.0f} ms)"
        yield f"`status` of {size:,} queued jobs with {name} {times}", ours / peer, required


def log(condor, options):
    """The ends of removed jobs that the history has forgotten, beside reading their log."""
    path = condor.work_dir / "jobs.log"

    def read():
        assert sum(1 for _ in pool.events(path, follow=False)) == 2 * options.jobs

    def look():
        states = pool.status(jobs).result()
        assert sum(state.state == "removed" and not state.ad for state in states) == options.jobs

    with WorkerPool() as pool:
        jobs = submit(pool, options.jobs, log=path)
        remove(pool, jobs)
        (condor.config_file.parent / "spool/history").write_text("")
        rounds = [[seconds(read), seconds(look)] for _ in range(3)]
    peer, ours = map(statistics.median, zip(*rounds))
    times = f"({ours:.1f} s) / `events` ({peer:.1f} s)"
    yield f"The ends of {options.jobs:,} jobs from one log {times}", ours / peer, 1.5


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


def parent(condor, options, how="together"):
    """Each size has a process of its own, so that its peak memory is its own."""
    costs = []
    for size in (options.jobs // 10, options.jobs):
        done = run_program([__file__, "--child", size, how], timeout=3600)
        costs.append([total / size for total in json.loads(done.stdout)])
    for (name, unit, scale), small, large in zip(
        [("time", "µs", 1e6), ("memory", "kB", 1e-3)], *costs
    ):
        each = f"({large * scale:.1f} {unit}) / at a tenth ({small * scale:.1f} {unit})"
        work = f"The parent's {name} for each of {options.jobs:,} jobs, waited for {how}"
        yield f"{work} {each}", large / small, 1.25


def separate(condor, options):
    return parent(condor, options, "separately")


def child(size, how):
    """Print the processor time and the memory that it takes to follow `size` jobs to their end."""
    with WorkerPool(max_pending=None) as pool:
        clusters = submit(pool, size)
        ids = []
        if how == "separately":
            ids = [s.id for each in clusters for s in pool.status(each, projection=[]).result()]
        memory, started = psutil.Process().memory_info().rss, time.process_time()
        if how == "together":
            futures = pool.wait(clusters)
        else:
            futures = [pool.wait(job)[0] for job in ids]
        time.sleep(2)
        pool.act("Hold", clusters).result()
        assert sum(future.result().state == "held" for future in futures) == size
        wait_for(lambda: not pool.stats()["queued"], 600, interval=0.5)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(json.dumps([time.process_time() - started, peak - memory]))


PARTS = (requests, history, status, log, delay, parent, separate)


def main():
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=parts, default=list(parts), help="(default: all)")
    add("--jobs", type=int, default=100_000, help="the largest wait (default: 100,000)")
    add("--records", type=int, default=15_000, help="in the old history (default: 15,000)")
    add("--quiet", type=float, default=60, help="seconds of the quiet spell (default: 60)")
    add("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return child(int(options.child[0]), options.child[1])
    missed = False
    print("| Work | Measured | Required |\n|---|---|---|")
    for name in options.only:
        config = {"MAX_HISTORY_LOG": 10**9, "HISTORY_HELPER_MAX_HISTORY": 10**6, **LOGS_REQUESTS}
        with LocalCondor(config=config) as condor:
            os.environ.update(condor.env)
            for work, measured, required in parts[name](condor, options):
                missed |= required is not None and measured > required
                print(f"| {work} | {measured:.2f} | {required or ''} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
