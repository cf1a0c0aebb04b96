"""`condor-isolate status`: show the pools of running programs, from outside them."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator

from .._core import metrics
from .._core.status import VARIABLE, Status, read_all

_SHOWN_REQUESTS = 20
_COUNTS = ("completed", "failed", "crashes", "replays", "retries", "settled", "unknown")
_HOW = f"A pool takes part under `condor-isolate run`, or with publish_status=True or {VARIABLE}=1."


def main(argv: list[str]) -> int:
    """The status is 1 if a process that was named has no pool to show."""
    given = _parser().parse_args(argv)
    pools = read_all(given.pids)
    if given.json:
        print(json.dumps([each._asdict() for each in pools], indent=2))
    elif given.prometheus:
        print(*_prometheus_lines(pools), sep="\n")
    elif pools:
        print("\n\n".join("\n".join(_lines_for_people(each)) for each in pools))
    elif not given.pids:
        print(f"No process of this account publishes a pool. {_HOW}")
    missing = sorted(set(given.pids) - {each.pid for each in pools})
    for pid in missing:
        problem = f"process {pid} is gone, is another account's, or publishes no pool"
        print(f"condor-isolate status: {problem}. {_HOW}", file=sys.stderr)
    return int(bool(missing))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="condor-isolate status",
        description="Show the workers, counts and unfinished requests of running pools.",
        epilog=_HOW,
    )
    parser.add_argument("pids", nargs="*", type=int, metavar="PID", help="(default: all of yours)")
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--json", action="store_true", help="print a list with an object for each pool"
    )
    form.add_argument("--prometheus", action="store_true", help="print metrics in the text format")
    return parser


def _lines_for_people(status: Status) -> Iterator[str]:
    stats = status.stats
    yield f"{status.pid} {_printable(status.program)}"
    workers = [f"{pid} ({size / 2**20:.0f} MiB)" for pid, size in stats["worker_rss"].items()]
    yield f"  workers   {', '.join(workers) or 'none'}"
    yield "  counts    " + ", ".join(f"{stats[name]:,} {name}" for name in _COUNTS)
    if causes := stats["crashes_by_cause"]:
        yield "  crashes   " + ", ".join(f"{count:,} {cause}" for cause, count in causes.items())
    yield f"  requests  {stats['running']:,} running, {stats['queued']:,} queued"
    for request in status.requests[:_SHOWN_REQUESTS]:
        details = [request["phase"], f"attempt {request['attempt']}"]
        if request["daemon"]:
            details.insert(0, request["daemon"])
        if request["pid"]:
            details.append(f"worker {request['pid']}")
        yield _printable(f"  {request['age']:8.1f} s {request['call']}: {', '.join(details)}")


def _prometheus_lines(pools: list[Status]) -> Iterator[str]:
    """The samples of one metric must stand together, whichever pools they are from."""
    lines: dict[str, list[str]] = {name: [] for name in metrics.METRICS}
    for status in pools:
        process = {"pid": str(status.pid), "program": status.program, "pool": str(status.pool)}
        for name, suffix, labels, value in metrics.samples(status.stats):
            pairs = ",".join(
                f'{key}="{_escaped(text)}"' for key, text in (process | labels).items()
            )
            lines[name].append(f"{metrics.PREFIX}{name}{suffix}{{{pairs}}} {value}")
    for name, (kind, description, _) in metrics.METRICS.items():
        full_name = metrics.PREFIX + name
        if kind == "counter":
            full_name += "_total"
        yield f"# HELP {full_name} {description}"
        yield f"# TYPE {full_name} {kind}"
        yield from lines[name]


def _escaped(label: str) -> str:
    return _printable(label).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def _printable(text: str) -> str:
    """A program's path need not be valid text."""
    return text.encode(errors="backslashreplace").decode()
