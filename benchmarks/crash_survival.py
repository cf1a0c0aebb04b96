"""Submit the same jobs under the same faults through six ways of calling the bindings.

Jobs are counted from a real schedd. The exit status is 1 if this pool loses or doubles a job, or
misses another of its targets. `make bench ARGS="..."` sets up the interpreters and runs this.
"""

import argparse
import functools
import json
import os
import resource
import signal
import sys
import time
from pathlib import Path

from survival import diagnosis, failover, host_trouble, keys, programs, report, sites, stall
from survival.scenarios import BLIND, DIRECT, OURS, endurance_round, scenarios
from survival.tally import Result
from survival.trial import run_trial

KILLS_PER_ROUND = 500
LONGEST_PAUSE_MS = 50
DEADLINE_SLACK = 0.25  # Seconds.


class Benchmark:
    """Each section prints its table, adds its rows to `results`, and notes its `failures`."""

    def __init__(self, options):
        self.options = options
        self.results = {}
        self.failures = []
        self.skipped = []
        self.started = time.monotonic()

    def progress(self, message):
        print(f"[{time.monotonic() - self.started:4.0f} s] {message}", file=sys.stderr, flush=True)

    def expect(self, condition, failure):
        if not condition:
            self.failures.append(failure)

    def compare(self, scenario):
        python = self.options.v1_python if scenario.needs_v1 else sys.executable
        if not python:
            self.skipped.append(f"{scenario.name} (needs --v1-python)")
            return
        results = {}
        for contender in (OURS,) if self.options.alone else scenario.contenders:
            self.progress(f"{scenario.name}: {contender}")
            results[contender] = run_trial(contender, scenario, self.options.seed, python)
        self.judge(scenario, results)

    def endurance(self):
        total, seed = Result(), self.options.seed
        while (left := self.options.kills - total.kills) > 0:
            scenario = endurance_round(min(left, KILLS_PER_ROUND))
            result = run_trial(OURS, scenario, seed)
            total, seed = total + result, seed + 1
            self.progress(
                f"endurance: {total.kills:,} kills, {total.lost} lost, {total.duplicated} doubled"
            )
            if result.host != "survived" or not result.kills:
                break
        self.judge(scenario, {OURS: total})

    def judge(self, scenario, results):
        name = scenario.name
        rows = [{"contender": who, **result.summary()} for who, result in results.items()]
        self.results[name] = rows
        report.print_table(f"{scenario.title} ({name})", report.SURVIVAL_COLUMNS, rows)
        ours = results[OURS]
        print(f"\n{OURS}:", ", ".join(f"{key} {n:,}" for key, n in sorted(ours.stats.items())))
        self.expect(ours.host == "survived", f"{name}: the host {ours.host}")
        for count in ("lost", "duplicated", "unknown", "wrong_ids"):
            self.expect(not getattr(ours, count), f"{name}: {getattr(ours, count)} {count}")
        # The work can end before the last few kills have found a target.
        needed = scenario.schedd_kills + scenario.schedd_stops + len(scenario.crashes)
        needed += int(0.8 * scenario.kills) + scenario.self_inflicted
        self.expect(ours.faults >= needed, f"{name}: only {ours.faults} of {needed} faults fired")
        if scenario.self_inflicted:
            self.expect(ours.stats["cause: fatal_python_error"], f"{name}: no abort was named")
        if BLIND in results:
            self.expect(results[BLIND].duplicated, f"{name}: no duplicates even without settling")

    def stall(self):
        self.progress("stall")
        rows = [{"contender": who, **stall.measure(who)} for who in (DIRECT, OURS)]
        self.results["stall"] = rows
        columns = {
            "contender": "",
            "outcome": "Outcome",
            "seconds": "After, s",
            "longest_pause_ms": "Longest pause of another thread, ms",
        }
        title = (
            f"A submit with timeout={stall.TIMEOUT:g}, schedd stopped for {stall.STOP_SECONDS} s"
        )
        report.print_table(f"{title} (stall)", columns, rows)
        late, pause = rows[-1]["seconds"] - stall.TIMEOUT, rows[-1]["longest_pause_ms"]
        self.expect(rows[-1]["outcome"] in ("CallTimeout", "OutcomeUnknown"), f"stall: {rows[-1]}")
        self.expect(abs(late) <= DEADLINE_SLACK, f"stall: missed the deadline by {late:.2f} s")
        self.expect(pause <= LONGEST_PAUSE_MS, f"stall: a thread paused for {pause:.0f} ms")

    def diagnosis(self):
        self.progress("diagnosis")
        rows = list(diagnosis.diagnose(sys.executable, diagnosis.V2))
        for python, functions, option in (
            (self.options.v1_python, diagnosis.V1, "--v1-python"),
            (self.options.old_python, diagnosis.OLD, "--old-python"),
        ):
            if python:
                rows += diagnosis.diagnose(python, functions)
            else:
                self.skipped.append(f"part of diagnosis (needs {option})")
        self.results["diagnosis"] = rows
        columns = {"crash": "", "bindings": "Bindings", "cause": "Cause", "pool_went_on": "Went on"}
        report.print_table("Real crashes, as this pool names them (diagnosis)", columns, rows)
        for row in rows:
            self.expect(row["as_expected"] and row["pool_went_on"], f"diagnosis: {row}")


def parse(argv, sections):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="two minutes: less work, no `leak` or `programs`")
    add("--alone", action="store_true", help="leave out the peers")
    add("--only", nargs="+", choices=sections, metavar="SECTION", help=", ".join(sections))
    add("--kills", type=int, default=0, help="add `endurance`: kill this pool's workers so often")
    add("--seed", type=int, default=1)
    add("--v1-python", type=os.path.abspath, help="an interpreter like this, with bindings 24.12")
    add("--old-python", type=os.path.abspath, help="Python 3.9 with bindings 9.0.17")
    add("--json", type=Path, default="build/crash-survival.json", help="default: %(default)s")
    add("--chart", type=Path, default="build/crash-survival.png", help="default: %(default)s")
    options = parser.parse_args(argv)
    if options.kills < 0 or ("endurance" in (options.only or ()) and not options.kills):
        parser.error("endurance needs --kills with a number above 0")
    return options


def main(argv):
    names = [scenario.name for scenario in scenarios(quick=False)]
    others = ["stall", "diagnosis", "programs", "sites", "bad-day", "starts", "keys"]
    others += ["failover", "endurance"]
    options = parse(argv, [*names, *others])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that hosts are cleaned up.
    benchmark = Benchmark(options)
    sections = {s.name: functools.partial(benchmark.compare, s) for s in scenarios(options.quick)}
    sections.update(stall=benchmark.stall, diagnosis=benchmark.diagnosis)
    sections.update(programs=functools.partial(programs.section, benchmark))
    sections.update(sites=functools.partial(sites.section, benchmark))
    sections["bad-day"] = functools.partial(host_trouble.bad_day_section, benchmark)
    sections["starts"] = functools.partial(host_trouble.starts_section, benchmark)
    sections["keys"] = functools.partial(keys.section, benchmark)
    sections["failover"] = functools.partial(failover.section, benchmark)
    usual = [name for name in sections if not (options.quick and name in ("leak", "programs"))]
    for name, section in sections.items():
        if name in (options.only or usual):
            section()
    if options.kills:
        benchmark.endurance()
    benchmark.progress("done")

    document = {
        "bindings": diagnosis.versions(sys.executable),
        "cores": os.cpu_count(),
        "seconds": round(time.monotonic() - benchmark.started),
        "seed": options.seed,
        "quick": options.quick,
        "results": benchmark.results,
        "skipped": benchmark.skipped,
        "failures": benchmark.failures,
    }
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps(document, indent=1) + "\n")
    print(f"\nWrote {options.json}")
    if "signals" in benchmark.results and not options.alone:
        report.draw_chart(benchmark.results["signals"], options.chart)
        print(f"Wrote {options.chart}")
    for label, lines in (("Skipped", benchmark.skipped), ("FAILED", benchmark.failures)):
        for line in lines:
            print(f"{label}: {line}")
    return 1 if benchmark.failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
