"""Measure what isolation costs or saves: each row beside its peer, interleaved, in one run.

Every measurement is a process of its own (see speed_trials.py), so the direct calls cannot harm
this one, and neither side inherits the other's memory. The exit status is 1 if a row misses its
target. Run it with `make speed ARGS="..."`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from condor_isolate import WorkerPool
from condor_isolate.testing import LocalCondor

TRIALS = Path(__file__).with_name("speed_trials.py")


class Row(NamedTuple):
    work: str
    ours: str
    peers: tuple  # the best counts
    size: int
    required: float
    rate: bool = False  # whether the ratio is of rates, so that more is better
    field: str = "seconds"
    rounds: int = 5
    writes: bool = False  # whether each trial needs an empty schedd


ROWS = {
    "call": Row("No-op call", "call", ("pebble", "loky", "executor"), 3000, 0.5),
    "submit": Row("One submit at a time", "submit", ("direct_loop",), 1500, 1.1, writes=True),
    "many": Row(
        "Different jobs, submit_many",
        "many",
        ("direct_loop",),
        10_000,
        6,
        True,
        rounds=3,
        writes=True,
    ),
    "late": Row(
        "Jobs accepted with max_idle",
        "late",
        ("direct_late",),
        100_000,
        15,
        True,
        rounds=2,
        writes=True,
    ),
    "query": Row("Query and read, drop-in", "query", ("direct_query",), 20_000, 1.3),
    "recovery": Row("Kill to replay's answer", "recovery", ("cold_start",), 15, 0.3),
    "memory": Row(
        "Parent's peak for the query", "query", ("direct_query",), 20_000, 1, field="MiB"
    ),
    "first": Row("Import and first query, drop-in", "first", ("direct_first",), 15, 2),
}


def trial(name, size, condor):
    command = [sys.executable, TRIALS, name, str(size)]
    done = subprocess.run(command, env={**os.environ, **condor.env}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"trial {name} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def filled(stack, count):
    condor = stack.enter_context(LocalCondor())
    if count:
        with WorkerPool(env=condor.env) as pool:
            jobs = ({"executable": "/bin/echo", "arguments": n, "hold": True} for n in range(count))
            for future in pool.submit_many(jobs):
                future.result()
    return condor


def measure(row, size, rounds):
    """For each round, our figure and the best peer's."""
    pairs = []
    with ExitStack() as stack:
        shared = None if row.writes else filled(stack, size if row.ours == "query" else 0)
        for number in range(rounds):
            figures = {}
            for name in (row.ours, *row.peers)[:: -1 if number % 2 else 1]:
                print(f"{row.work}: round {number + 1} of {rounds}, {name}", file=sys.stderr)
                with ExitStack() as own:
                    figures[name] = trial(name, size, shared or filled(own, 0))[row.field]
            pairs.append((figures[row.ours], min(figures[name] for name in row.peers)))
    return pairs


def compare(names, rounds):
    results = {}
    print(f"{'':34}{'size':>8}{'ours':>11}{'peer':>11}  ratio (lowest to highest)  required")
    for name in names:
        row = ROWS[name]
        pairs = measure(row, row.size, rounds or row.rounds)
        ratios = [peer / ours if row.rate else ours / peer for ours, peer in pairs]
        ratio = statistics.median(ratios)
        met = ratio >= row.required if row.rate else ratio <= row.required
        scale, unit = (1, "MiB") if row.field == "MiB" else (1e6, "us")
        ours, peer = (statistics.median(side) * scale for side in zip(*pairs))
        spread = f"{ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        print(
            f"{row.work:34}{row.size:8}{ours:8.1f} {unit:3}{peer:7.1f} {unit:3} {spread:27}"
            f"{'>=' if row.rate else '<='} {row.required}x{'' if met else '  MISSED'}",
            flush=True,
        )
        results[name] = {"ratio": ratio, "ratios": ratios, "met": met, "pairs": pairs}
    return results


def scaling():
    """How the cost of each job or ad grows at ten times the size, beside the bindings' own."""
    results = {}
    for name, peer in (("many", "direct_groups"), ("late", None), ("query", "direct_query")):
        row, costs = ROWS[name], {}
        for size in (row.size, row.size * 10):
            with ExitStack() as stack:
                shared = None if row.writes else filled(stack, size)
                for each in filter(None, (name, peer)):
                    print(f"{row.work}: {size}, {each}", file=sys.stderr)
                    costs[each, size] = trial(each, size, shared or filled(stack, 0))

        def growth(each, field, costs=costs, size=row.size):
            return costs[each, size * 10][field] / costs[each, size][field] if each else 1

        time, memory, theirs = (
            growth(name, "seconds"),
            growth(name, "each"),
            growth(peer, "seconds"),
        )
        met = time <= 1.25 * max(theirs, 1) and memory <= 1.25
        print(
            f"{row.work:34}x10: time each {time:.2f}x (directly {theirs:.2f}x), "
            f"memory each {memory:.2f}x{'' if met else '  MISSED'}",
            flush=True,
        )
        results[f"{name} x10"] = {"time": time, "memory": memory, "direct": theirs, "met": met}
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--rounds", type=int, help="for every row, in place of its own number")
    parser.add_argument("--scaling", action="store_true", help="compare sizes, not peers")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(unknown)}")
    results = scaling() if options.scaling else compare(options.rows or ROWS, options.rounds)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    return not all(result["met"] for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
