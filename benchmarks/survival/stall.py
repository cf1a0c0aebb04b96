"""With the schedd stopped: is a deadline kept, and do the host's other threads go on?"""

import json
import sys
import threading
import time
from pathlib import Path

from condor_isolate import WorkerPool
from condor_isolate.testing import LocalCondor
from support import run_program, stopped, wait_for
from survival import BENCHMARKS
from survival.contenders import description, submit_plainly
from survival.scenarios import DIRECT, OURS

TIMEOUT = 1.0
STOP_SECONDS = 2.5


def measure(contender):
    """Return how one submit to a stopped schedd went, in a host of its own."""
    with LocalCondor() as condor:
        ready, go = condor.work_dir / "ready", condor.work_dir / "go"

        def stop_schedd():
            wait_for(ready.exists)
            with stopped(condor.pid()):
                go.touch()
                time.sleep(STOP_SECONDS)

        stopper = threading.Thread(target=stop_schedd)
        stopper.start()
        try:
            env = {**condor.env, "PYTHONPATH": str(BENCHMARKS)}
            done = run_program(["-m", __name__, contender], env=env, cwd=condor.work_dir)
        finally:
            stopper.join()
    return json.loads(done.stdout)


def _host(contender):
    if contender == OURS:
        pool = WorkerPool()

    def submit(timeout):
        if contender == DIRECT:
            return submit_plainly([0])
        return pool.submit(description(0), timeout=timeout).result()

    def tick():
        while not finished.wait(0.001):
            ticks.append(time.monotonic())
        ticks.append(time.monotonic())

    submit(None)
    Path("ready").touch()
    wait_for(Path("go").exists)
    started = time.monotonic()
    ticks, finished = [started], threading.Event()
    ticker = threading.Thread(target=tick)
    ticker.start()
    try:
        submit(TIMEOUT)
        outcome = "returned when the schedd went on"
    except Exception as error:
        outcome = type(error).__name__
    seconds = time.monotonic() - started
    finished.set()
    ticker.join()
    pause = max(later - earlier for earlier, later in zip(ticks, ticks[1:]))
    print(json.dumps({"outcome": outcome, "seconds": seconds, "longest_pause_ms": 1000 * pause}))


if __name__ == "__main__":
    _host(sys.argv[1])
