"""Run seeded schedules. One seed prints each step; a range prints totals and the failing seeds."""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from simulation.sabotage import WITHOUT
from simulation.schedule import Schedule


def seeds(text):
    first, _, last = text.partition("-")
    if not (found := range(int(first), int(last or first) + 1)):
        raise ValueError(text)
    return found


def main():
    parser = argparse.ArgumentParser("python tests/simulation", description=__doc__)
    parser.add_argument("seeds", type=seeds, help="such as 17, or 1-1000000")
    parser.add_argument("--without", choices=WITHOUT, help="take this protection away")
    options = parser.parse_args()
    schedule = WITHOUT.get(options.without, Schedule)
    trace = None
    if len(options.seeds) == 1:
        trace = print
    tally = Counter()
    failures = 0
    for done, seed in enumerate(options.seeds, 1):
        try:
            schedule(seed, tally, trace).run()
        except Exception as error:
            if trace:
                raise
            failures += 1
            if failures <= 10:
                print(f"seed {seed}: {error!r}", flush=True)
        if not done % 100_000:
            print(f"{done:,} done", file=sys.stderr)
    if not trace:
        for what, count in sorted(tally.items()):
            print(f"{count:12,}  {what}")
    print(f"{len(options.seeds):,} schedules, {failures:,} failed, {time.process_time():.0f} CPU s")
    return bool(failures)


sys.exit(main())
