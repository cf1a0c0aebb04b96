"""Make 200,000 mixed calls while workers are killed, and watch memory, threads and descriptors.

Another process makes the same calls on the bindings directly. The exit status is 1 if the pool
misses a target.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from condor_isolate import WorkerPool
from condor_isolate.testing import LocalCondor

# Of every thousand calls. Workers leak in `history`.
MIX = {"evaluate": 800, "locate": 100, "query": 70, "history": 10, "edit": 10, "submit": 5}
MIX["remove"] = 1000 - sum(MIX.values())
AT_ONCE = 50
RECORDS = 10  # that each `history` asks for
HEADROOM_MIB = 1  # The cap is a warm worker's size plus this, so that one run reaches it.
WARM_UP = 0.1  # of the run
IDLE_SECONDS = 20
MIB = 2**20


def job(owner, number):
    return {"executable": "/bin/true", "hold": "true", "+By": f'"{owner}"', "+Number": str(number)}


def rounds(calls):
    """For each thousand calls, their kinds and numbers. Both contenders get the same."""
    kinds, order = list(Counter(MIX).elements()), random.Random(0)
    for first in range(0, calls, 1000):
        order.shuffle(kinds)
        yield list(zip(kinds, range(first, first + 1000)))


def evaluate(text):
    import classad2

    return classad2.ExprTree(text).eval()


def through_pool(pool):
    ours = 'By == "pool"'
    return {
        "evaluate": lambda n: pool.call("soak:evaluate", [f"{n} + 1"], replay=True),
        "locate": lambda n: pool.locate(),
        "query": lambda n: pool.query(ours, ["ClusterId", "JobStatus"]),
        "history": lambda n: pool.history(match=RECORDS),
        "edit": lambda n: pool.edit("Fixture", "Edited", n),
        "submit": lambda n: pool.submit(job("pool", n)),
        "remove": lambda n: pool.act("Remove", ours),
    }


def directly(calls):
    """Print this process's memory after each round."""
    import htcondor2 as htcondor

    schedd, ours = htcondor.Schedd(), 'By == "direct"'
    call = {
        "evaluate": lambda n: evaluate(f"{n} + 1"),
        "locate": lambda n: htcondor.Collector().locate(htcondor.DaemonType.Schedd),
        "query": lambda n: schedd.query(ours, ["ClusterId", "JobStatus"]),
        "history": lambda n: schedd.history("true", [], RECORDS),
        "edit": lambda n: schedd.edit("Fixture", "Edited", str(n)),
        "submit": lambda n: schedd.submit(htcondor.Submit(job("direct", n))),
        "remove": lambda n: schedd.act(htcondor.JobAction.Remove, ours),
    }
    for batch in rounds(calls):
        for kind, number in batch:
            call[kind](number)
        print(psutil.Process().memory_info().rss / MIB, flush=True)
    os._exit(0)


def prepare():
    """Give `edit` a job and `history` its records, and return the cap for workers."""
    with WorkerPool(workers=1) as pool:
        pool.submit({**job("nobody", 0), "+Fixture": "true"}).result()
        pool.act("Remove", pool.submit(job("nobody", 0), count=RECORDS).result().cluster()).result()
        while len(pool.history(match=RECORDS).result()) < RECORDS:
            time.sleep(0.1)
        for kind, call in through_pool(pool).items():
            if kind != "submit":
                call(0).result()
        return max(pool.stats()["worker_rss"].values()) / MIB + HEADROOM_MIB


def kill_one(pool, choice):
    """Spare the largest, or none would live to reach the cap."""
    memory = pool.stats()["worker_rss"]
    if others := sorted(memory, key=memory.get)[:-1]:
        with suppress(ProcessLookupError):
            os.kill(choice(others), signal.SIGKILL)


def at_rest(pool):
    """Threads and descriptors, once the extra workers and threads of a busy spell have gone."""
    deadline = time.monotonic() + 60
    while len(pool.worker_pids()) != 3 and time.monotonic() < deadline:
        time.sleep(0.1)
    time.sleep(3)
    return {"threads": psutil.Process().num_threads(), "descriptors": psutil.Process().num_fds()}


def idle_share(pool):
    workers = [psutil.Process(pid) for pid in pool.worker_pids()]

    def used():
        return time.process_time() + sum(sum(worker.cpu_times()[:2]) for worker in workers)

    before = used()
    time.sleep(IDLE_SECONDS)
    return (used() - before) / IDLE_SECONDS


def soak(calls, cap):
    found = {"cap": cap, "parent": [], "largest_worker": [], "wrong": 0}
    warm, choice = max(int(calls * WARM_UP) // 1000, 1), random.Random(0).choice
    with WorkerPool(max_calls=None, max_rss_mb=cap, publish_status=True) as pool:
        call = through_pool(pool)
        for done, batch in enumerate(rounds(calls), 1):
            largest = 0
            for first in range(0, 1000, AT_ONCE):
                futures = [(kind, n, call[kind](n)) for kind, n in batch[first : first + AT_ONCE]]
                if first == 500:
                    kill_one(pool, choice)
                for kind, number, future in futures:
                    result = future.result()
                    found["wrong"] += kind == "evaluate" and result != number + 1
                largest = max([largest, *pool.stats()["worker_rss"].values()])
            found["parent"].append(psutil.Process().memory_info().rss / MIB)
            found["largest_worker"].append(largest / MIB)
            if done == warm:
                found["before"] = at_rest(pool)
            if done % 10 == 0:
                print(f"{done * 1000:,} calls", file=sys.stderr, flush=True)
        found["growth"] = max(found["parent"][warm - 1 :]) / found["parent"][warm - 1] - 1
        return {**found, "after": at_rest(pool), "idle": idle_share(pool), "stats": pool.stats()}


def draw(found, file):
    from matplotlib.figure import Figure

    axes = Figure(figsize=(8, 4), layout="constrained").subplots()
    for key, label in [
        ("direct", "bindings called directly"),
        ("largest_worker", "largest worker"),
        ("parent", "your process, with a pool"),
    ]:
        axes.plot(range(1, len(found[key]) + 1), found[key], label=label)
    axes.axhline(found["cap"], color="grey", linestyle=":", label="max_rss_mb")
    axes.set(xlabel="thousands of calls", ylabel="resident memory (MiB)", ylim=(0, None))
    axes.legend(loc="lower right")
    file.parent.mkdir(exist_ok=True)
    axes.figure.savefig(file, dpi=100)


def report(found):
    """Print each target with its figure, and return whether all were met."""
    stats, largest, direct = found["stats"], max(found["largest_worker"]), found["direct"]
    before, after = found["before"], found["after"]
    targets = [
        (found["growth"] <= 0.05, f"parent grew {found['growth']:.2%} after warm-up; limit 5%"),
        *((after[key] <= before[key], f"{key}: {before[key]}, then {after[key]}") for key in after),
        (largest <= found["cap"], f"largest worker {largest:.2f} MiB; cap {found['cap']:.2f}"),
        (found["idle"] < 0.001, f"idle pool uses {found['idle']:.4%} of a core; limit 0.1%"),
        (found["exact"], "the schedd has each submitted job once"),
        (not found["wrong"], f"{found['wrong']} wrong results"),
        (stats["crashes"] > 0, f"{stats['crashes']} workers killed, {stats['replays']} replays"),
    ]
    for met, text in targets:
        print(f"{'ok' if met else 'MISSED':8}{text}")
    print(f"{stats['retired']} workers retired at the cap; {stats['settled']} submits settled")
    print(f"parent: {found['parent'][0]:.1f} to {found['parent'][-1]:.1f} MiB")
    if direct:
        print(f"direct: {direct[0]:.1f} to {direct[-1]:.1f} MiB in {len(direct) * 1000:,} calls")
    print(f"{stats['completed']:,} calls; the whole run took {found['seconds']:.0f} s")
    return all(met for met, _ in targets)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    chart = Path(__file__).resolve().parent.parent / "docs" / "soak.png"
    parser.add_argument("--calls", type=int, default=200_000, help="a multiple of 1000")
    parser.add_argument("--chart", type=Path, default=chart, help="default: docs/soak.png")
    parser.add_argument("--json", type=Path, help="also write all samples to this file")
    parser.add_argument("--direct", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.calls < 1000 or options.calls % 1000:
        parser.error("--calls must be a multiple of 1000")
    if options.direct:
        directly(options.calls)

    started = time.monotonic()
    with LocalCondor(config={"MAX_HISTORY_LOG": 2**30}) as condor:
        os.environ.update(condor.env)
        cap = prepare()
        command = [sys.executable, __file__, "--direct", "--calls", str(options.calls)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as direct:
            try:
                found = soak(options.calls, cap)
                found["direct"] = [float(line) for line in direct.stdout]
            finally:
                direct.kill()
        jobs = condor.jobs('By == "pool"', ["Number"], history=True)
    submitted = [n for batch in rounds(options.calls) for kind, n in batch if kind == "submit"]
    found["exact"] = sorted(ad["Number"] for ad in jobs) == submitted
    found["seconds"] = time.monotonic() - started
    if options.json:
        options.json.write_text(json.dumps(found))
    draw(found, options.chart)
    return 0 if report(found) else 1


if __name__ == "__main__":
    sys.exit(main())
