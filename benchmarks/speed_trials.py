"""One measurement of speed.py: `speed_trials.py NAME SIZE` prints it as JSON.

A trial is a generator. What comes before its `yield` is set-up, and the rest is timed, unless it
then yields the seconds itself. Imports are local, so that each side's memory is its own.
"""

import json
import os
import subprocess
import sys
import time

import speed_loops

KEEP = []  # Pools and results stay alive, so that ending them is not timed.


def job(number):
    return {
        "executable": "/bin/echo",
        "arguments": f"sample {number}",
        "output": f"{number}.out",
        "MY.Sample": str(number),
        "hold": "true",
    }


def warm_pool(**options):
    from condor_isolate import WorkerPool

    KEEP.append(pool := WorkerPool(**options))
    while pool.stats()["workers"] < 3:
        pool.query("false").result()
    for future in [pool.call("time:sleep", (0.3,)) for _ in range(2)]:
        future.result()
    return pool


def round_trips(submit, size):
    for _ in range(200):
        submit().result()
    time.sleep(0.5)  # Further workers are still starting.
    yield
    for _ in range(size):
        submit().result()


def call(size):
    pool = warm_pool()
    return round_trips(lambda: pool.call("os:getpid"), size)


def pebble(size):
    from pebble import ProcessPool

    KEEP.append(pool := ProcessPool(2))
    return round_trips(lambda: pool.schedule(os.getpid), size)


def loky(size):
    from loky import get_reusable_executor

    KEEP.append(pool := get_reusable_executor(2))
    return round_trips(lambda: pool.submit(os.getpid), size)


def executor(size):
    from concurrent.futures import ProcessPoolExecutor

    KEEP.append(pool := ProcessPoolExecutor(2))
    return round_trips(lambda: pool.submit(os.getpid), size)


def submit(size):
    pool = warm_pool()
    pool.submit(job(0)).result()
    yield
    for number in range(size):
        pool.submit(job(number)).result()


def direct_loop(size):
    import htcondor2

    KEEP.append([None] * size * 20)  # Before Python 3.12, each submit drops references to None.
    schedd = htcondor2.Schedd()
    schedd.submit(htcondor2.Submit(job(0)))
    yield
    for number in range(size):
        schedd.submit(htcondor2.Submit(job(number)))


def many(size, job=job, **options):
    pool = warm_pool()
    yield
    KEEP.append([f.result() for f in pool.submit_many(map(job, range(size)), **options)])


def late(size):
    return many(size, max_idle=100)


def idle_job(number):
    """It is not held, so the schedd may build it late. No machine matches it."""
    return {**job(number), "hold": "false", "requirements": "false"}


def late_idle(size):
    return many(size, idle_job, max_idle=100)


def direct_late_idle(size):
    return direct_late(size, idle_job)


def direct_items(numbers, **more):
    import htcondor2

    items = ({"number": str(number)} for number in numbers)
    htcondor2.Schedd().submit(htcondor2.Submit({**job("$(number)"), **more}), itemdata=items)


def direct_late(size, job=job):
    import htcondor2

    htcondor2.Schedd().query("false")
    items = (
        {"a": f"sample {number}", "b": f"{number}.out", "c": str(number)} for number in range(size)
    )
    description = {**job(0), "arguments": "$(a)", "output": "$(b)", "MY.Sample": "$(c)"}
    yield
    htcondor2.Schedd().submit(htcondor2.Submit({**description, "max_idle": "100"}), itemdata=items)


def direct_groups(size):
    yield
    for first in range(0, size, 1000):
        direct_items(range(first, first + 1000))


def pool_events(size):
    pool = warm_pool()
    with speed_loops.log_of(size) as path:
        yield
        yield speed_loops.time_events(pool.events(path, follow=False), size)


def sleep_at_first(path):
    if not os.path.exists(path):
        with open(f"{path}.new", "w") as file:
            file.write(str(os.getpid()))
        os.rename(f"{path}.new", path)
        time.sleep(1000)


def recovery(size):
    import tempfile

    pool, total = warm_pool(), 0
    with tempfile.TemporaryDirectory() as folder:
        for number in range(size):
            path = f"{folder}/{number}"
            future = pool.call("speed_trials:sleep_at_first", (path,), replay=True)
            time.sleep(0.3)  # The last victim's successor has started by then.
            with open(path) as file:
                victim = int(file.read())
            start = time.perf_counter()
            os.kill(victim, 9)
            future.result()
            total += time.perf_counter() - start
    yield
    yield total


def cold_start(size):
    from condor_isolate import WorkerPool

    total = 0
    for _ in range(size):
        start = time.perf_counter()
        with WorkerPool(workers=1) as pool:
            pool.call("os:getpid").result()
            total += time.perf_counter() - start
    yield
    yield total


def programs(statement, size):
    yield
    for _ in range(size):
        code = f"{statement}; htcondor2.Schedd().query('false')"
        subprocess.run([sys.executable, "-c", code], check=True)


def first(size):
    return programs("from condor_isolate import htcondor2", size)


def direct_first(size):
    return programs("import htcondor2", size)


def peak_mib():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


if __name__ == "__main__":
    size = int(sys.argv[2])
    side, _, name = sys.argv[1].rpartition(":")
    steps = speed_loops.trial(side, name, size) if side else globals()[name](size)
    next(steps)
    before, start = peak_mib(), time.perf_counter()
    seconds = next(steps, None) or time.perf_counter() - start
    peak = peak_mib()
    print(json.dumps({"seconds": seconds / size, "MiB": peak, "each": (peak - before) / size}))
    if "htcondor2" in sys.modules:
        sys.stdout.flush()
        os._exit(0)  # An orderly exit would abort, for the references that submits drop.
    for kept in KEEP:
        if hasattr(kept, "schedule"):
            kept.stop()
            kept.join()
