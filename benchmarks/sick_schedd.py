"""Time calls to one real schedd while another, which the same pool keeps calling, is stopped.

The exit status is 1 if they take over twice their usual time, by the median or by the mean.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from condor_isolate import CallTimeout, WorkerPool
from support import stopped
from support.schedds import two_schedds

WAITING = 50  # calls to the stopped schedd, at all times
JOB = {"executable": "/bin/true", "hold": "true"}
USUAL, STOPPED, TIMING_OUT = "both healthy", "one stopped", "one stopped, its calls timing out"


def measure(pool, healthy, seconds, meanwhile=lambda: None):
    """The time of each call: four queries, then a submit, and so on."""
    times, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        meanwhile()
        started = time.perf_counter()
        if len(times) % 5 == 4:
            pool.submit(JOB, schedd=healthy.schedd_name).result()
        else:
            pool.query("true", ["JobStatus"], limit=10, schedd=healthy.schedd_name).result()
        times.append(time.perf_counter() - started)
    return times


def measure_while_stopped(pool, healthy, sick, seconds, timeout):
    """The stall begins with the measurement, so the time that it takes to notice counts too."""
    waiting = []

    def keep_calling():
        for future in [future for future in waiting if future.done()]:
            waiting.remove(future)
            if not isinstance(future.exception(), CallTimeout):
                sys.exit(f"a call to the stopped schedd did not stall: {future}")
        while len(waiting) < WAITING:
            waiting.append(pool.history(match=1, schedd=sick.schedd_name, timeout=timeout))

    with stopped(sick.pid()):
        times = measure(pool, healthy, seconds, keep_calling)
    for future in waiting:
        future.cancel() or future.exception()
    pool.query("false", schedd=sick.schedd_name).result()  # It is used again.
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of all three cases (default: 3)")
    parser.add_argument("--seconds", type=float, default=5, help="for each case (default: 5)")
    options = parser.parse_args()
    times = {USUAL: [], STOPPED: [], TIMING_OUT: []}
    with two_schedds() as (healthy, sick):
        os.environ.update(healthy.env)
        for _ in range(options.rounds):
            for case, timeout in ((USUAL, None), (STOPPED, None), (TIMING_OUT, 2)):
                with WorkerPool() as pool:  # a new one, with no extra workers from the last stall
                    pool.query("false", schedd=sick.schedd_name).result()
                    measure(pool, healthy, 1)
                    if case == USUAL:
                        times[case] += measure(pool, healthy, options.seconds)
                    else:
                        arguments = healthy, sick, options.seconds, timeout
                        times[case] += measure_while_stopped(pool, *arguments)

    worst = 0
    print(f"{'':35}{'calls':>7}{'median ms':>18}{'mean ms':>18}{'longest ms':>12}")
    for case, each in times.items():
        row = f"{case:35}{len(each):7}"
        for average in (statistics.median, statistics.mean):
            ratio = average(each) / average(times[USUAL])
            worst = max(worst, ratio)
            row += f"{average(each) * 1000:10.2f} ({ratio:.2f}x)"
        print(f"{row}{max(each) * 1000:12.0f}")
    return int(worst > 2)


if __name__ == "__main__":
    sys.exit(main())
