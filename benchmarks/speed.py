"""Measure what isolation costs or saves: each row beside its peer, interleaved, in one run.

Every measurement is a process of its own (see speed_trials.py), so the direct calls cannot harm
this one, and neither side inherits the other's memory. The exit status is 1 if a row misses its
target. Run it with `make speed ARGS="..."`.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import key_speed
import remote_speed

from condor_isolate import WorkerPool
from condor_isolate.testing import LocalCondor

TRIALS = Path(__file__).with_name("speed_trials.py")


class Row(NamedTuple):
    work: str
    ours: str
    peers: tuple  # the best counts
    size: int
    required: float | None  # None for a row that has no target
    rate: bool = False  # whether the ratio is of rates, so that more is better
    field: str = "seconds"
    rounds: int = 5
    writes: bool = False  # whether each trial needs an empty schedd
    queue: bool = False  # whether the schedd must hold `size` jobs
    quick_size: int | None = None  # for --quick: by default a quarter of `size`; 0 leaves it out


def loop(work, name, size, required, **more):
    """A row for one of the loops in speed_loops.py, through the drop-in and directly."""
    return Row(work, f"dropin:{name}", (f"direct:{name}",), size, required, **more)


POOLS = ("pebble", "loky", "executor")
ADS = 20_000
ROWS = {
    "blocking": Row("Blocking call that reaches a worker", "dropin:blocking", POOLS, 3000, None),
    "call": Row("No-op call, through a future", "call", POOLS, 3000, None),
    "submit": Row("One pool.submit at a time", "submit", ("direct_loop",), 1500, 1.4, writes=True),
    "build": loop("Build a Submit by key, and submit", "build", 1000, 1.6, writes=True),
    "many": Row(
        "Different jobs, submit_many",
        "many",
        ("direct_loop",),
        10_000,
        6,
        True,
        rounds=3,
        writes=True,
        quick_size=1500,
    ),
    "late-idle": Row(
        "Jobs accepted with max_idle",
        "late_idle",
        ("direct_late_idle",),
        100_000,
        15,
        True,
        rounds=2,
        writes=True,
        quick_size=0,
    ),
    "late": Row(
        "The same, with held jobs",
        "late",
        ("direct_late",),
        100_000,
        15,
        True,
        rounds=2,
        writes=True,
        quick_size=0,
    ),
    "query": loop("Query and read", "read", ADS, 1.3, queue=True),
    "eval": loop("Query, eval two expressions of each", "evaluate", ADS, 2.5, queue=True),
    "whole": loop("The same, with whole ads", "evaluate_whole", ADS, 2.5, queue=True, rounds=3),
    "expression": loop("Query, ExprTree.eval of each", "expression", ADS, 2.5, queue=True),
    "matches": loop("Query, matches of each", "matches", ADS, 2.5, queue=True),
    "json": loop("Query, printJson of each", "print_json", ADS, 2.5, queue=True),
    "str": loop("Query, str of each", "print_str", ADS, 2.5, queue=True),
    "one": loop("Query, eval of one ad only", "evaluate_one", ADS, 1.3, queue=True),
    "memory": loop(
        "Parent's peak for the query", "read", ADS, 1, queue=True, field="MiB", quick_size=0
    ),
    "param": loop("Read param, and quote plain text", "settings", 100_000, 5),
    "log": loop("Read an event log, drop-in", "event_log", 50_000, 3),
    "events": Row(
        "Read an event log, pool.events", "pool_events", ("direct:event_log",), 50_000, 3
    ),
    "recovery": Row("Kill to replay's answer", "recovery", ("cold_start",), 15, 0.3),
    "first": Row("Import and first query, drop-in", "first", ("direct_first",), 15, 2),
}
QUICK_ROUNDS = 2


def trial(name, size, condor):
    command = [sys.executable, TRIALS, name, str(size)]
    done = subprocess.run(command, env={**os.environ, **condor.env}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"trial {name} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def queued_job(number):
    """Its two expressions have another value in each job."""
    return {
        "executable": "/bin/echo",
        "arguments": number,
        "hold": True,
        "MY.Sample": number,
        "MY.Memory": "ifThenElse(Sample > 100, Sample * 2, 128)",
        "MY.Label": 'strcat(Owner, "-", Args)',
    }


def filled(stack, count):
    condor = stack.enter_context(LocalCondor())
    if count:
        with WorkerPool(env=condor.env) as pool:
            jobs = (queued_job(number) for number in range(count))
            for future in pool.submit_many(jobs):
                future.result()
    return condor


def measure(row, size, rounds, shared_with):
    """For each round, our figure and the best peer's. `shared_with(n)` is a schedd with n jobs."""
    pairs = []
    for number in range(rounds):
        figures = {}
        for name in (row.ours, *row.peers)[:: -1 if number % 2 else 1]:
            print(f"{row.work}: round {number + 1} of {rounds}, {name}", file=sys.stderr)
            with ExitStack() as own:
                condor = filled(own, 0) if row.writes else shared_with(size * row.queue)
                figures[name] = trial(name, size, condor)[row.field]
        pairs.append((figures[row.ours], min(figures[name] for name in row.peers)))
    return pairs


def line(work, size, ours, peer, ratio, required):
    return f"{work:36}  {size:>7}  {ours:>12}  {peer:>12}  {ratio:26}  {required}"


def judged(row, ratio):
    """Whether the row meets its target, and the text that says so."""
    if row.required is None:
        return True, "no target"
    met = ratio >= row.required if row.rate else ratio <= row.required
    return met, f"{'>=' if row.rate else '<='} {row.required}x{'' if met else '  MISSED'}"


def compare(names, rounds, quick, stack):
    results, shared_with = {}, cache(partial(filled, stack))
    print(line("", "size", "ours", "peer", "ratio (lowest to highest)", "required"))
    for name in names:
        row = ROWS[name]
        size = (
            row.size if not quick else row.size // 4 if row.quick_size is None else row.quick_size
        )
        if not size:
            print(f"{row.work:36}  needs its full size, so --quick leaves it out")
            continue
        pairs = measure(row, size, rounds or (QUICK_ROUNDS if quick else row.rounds), shared_with)
        ratios = [peer / ours if row.rate else ours / peer for ours, peer in pairs]
        ratio = statistics.median(ratios)
        met, required = judged(row, ratio)
        scale, unit = (1, "MiB") if row.field == "MiB" else (1e6, "us")
        ours, peer = (f"{statistics.median(side) * scale:.1f} {unit}" for side in zip(*pairs))
        spread = f"{ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        print(line(row.work, size, ours, peer, spread, required), flush=True)
        results[name] = {"ratio": ratio, "ratios": ratios, "met": met, "pairs": pairs}
    return results


def scaling():
    """How the cost of each job or ad grows at ten times the size, beside the bindings' own."""
    results = {}
    for name, peer in (("many", "direct_groups"), ("late-idle", None), ("query", "direct:read")):
        row, costs = ROWS[name], {}
        for size in (row.size, row.size * 10):
            with ExitStack() as stack:
                shared = None if row.writes else filled(stack, size)
                for each in filter(None, (row.ours, peer)):
                    print(f"{row.work}: {size}, {each}", file=sys.stderr)
                    costs[each, size] = trial(each, size, shared or filled(stack, 0))

        def growth(each, field, costs=costs, size=row.size):
            return costs[each, size * 10][field] / costs[each, size][field] if each else 1

        time, memory, theirs = (
            growth(row.ours, "seconds"),
            growth(row.ours, "each"),
            growth(peer, "seconds"),
        )
        met = time <= 1.25 * max(theirs, 1) and memory <= 1.25
        print(
            f"{row.work:36}  x10: time each {time:.2f}x (directly {theirs:.2f}x), "
            f"memory each {memory:.2f}x{'' if met else '  MISSED'}",
            flush=True,
        )
        results[f"{name} x10"] = {"time": time, "memory": memory, "direct": theirs, "met": met}
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    known = [*ROWS, *key_speed.NAMES, *remote_speed.ROWS]
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(known)} (default: all)")
    parser.add_argument("--keys", action="store_true", help="the rows about lone submits and keys")
    parser.add_argument("--remote", action="store_true", help="the rows about a remote site")
    parser.add_argument("--only", action="append", default=[], metavar="ROW", help="like `rows`")
    parser.add_argument("--quick", action="store_true", help="smaller sizes, two rounds, no keys")
    parser.add_argument("--rounds", type=int, help="for every row, in place of its own number")
    parser.add_argument("--scaling", action="store_true", help="compare sizes, not peers")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    names = [*options.rows, *options.only, *(key_speed.NAMES if options.keys else ())]
    if options.remote:
        names += remote_speed.ROWS
    names = names or (list(ROWS) if options.quick else known)
    if unknown := set(names) - set(known):
        parser.error(f"no such row: {', '.join(unknown)}")
    plain, keyed = ([name for name in names if name in rows] for rows in (ROWS, key_speed.NAMES))
    results = scaling() if options.scaling else {}
    if plain and not options.scaling:
        with ExitStack() as stack:
            results |= compare(plain, options.rounds, options.quick, stack)
    if not options.scaling:
        rounds = options.rounds or (options.quick and QUICK_ROUNDS)
        results |= key_speed.compare(keyed, rounds)
        results |= remote_speed.compare(
            [name for name in names if name in remote_speed.ROWS], rounds
        )
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    return not all(result["met"] for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
