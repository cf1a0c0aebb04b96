"""The section `keys`: eight processes send the same keys at once, and are killed meanwhile."""

import contextlib
import os
import random
import subprocess
import sys
import time
from collections import defaultdict

import psutil

from condor_isolate.testing import LocalCondor
from support.postgres import Postgres
from survival import report

PROCESSES = 8
PROCESS_KILLS, WORKER_KILLS_FOR_EACH = 8, 4

# Like a service whose clients repeat their requests, it goes on with the keys it has not answered.
_SENDER = """
import os, sys
from concurrent.futures import as_completed
from condor_isolate import WorkerPool

store, count, path = sys.argv[1:]
answers = os.open(path, os.O_WRONLY | os.O_APPEND)
answered = {int(line.split()[0]) for line in open(path)}
left = [n for n in range(int(count)) if n not in answered]
with WorkerPool(workers=1, max_replays=100, key_store=store or None) as pool:
    job = {"executable": "/bin/true", "hold": "true"}
    numbers = {pool.submit({**job, "MY.Number": n}, key=f"key {n}"): n for n in left}
    for future in as_completed(numbers):
        os.write(answers, f"{numbers[future]} {future.result().cluster()}\\n".encode())
"""


def section(benchmark):
    count = 100 if benchmark.options.quick else 500
    rows = []
    for mode in ("Default", "SQLite", "PostgreSQL"):
        benchmark.progress(f"keys: {mode}")
        with LocalCondor() as condor, contextlib.ExitStack() as stack:
            store = str(condor.work_dir / "keys.db") if mode == "SQLite" else ""
            if mode == "PostgreSQL":
                store = stack.enter_context(Postgres()).url()
            row = {"mode": mode, **_trial(condor, store, count, benchmark.options.seed)}
        rows.append(row)
        benchmark.progress(f"keys: {row}")
        exact = row["clusters"] == row["keys"] == count and row["answers"] == PROCESSES * count
        fired = row["process_kills"] and row["worker_kills"]
        benchmark.expect(exact and fired and not row["wrong_answers"], f"keys: {row}")
    benchmark.results["keys"] = rows
    columns = {name: name.replace("_", " ").capitalize() for name in rows[0]}
    report.print_table(f"{PROCESSES} processes send the same {count} keys (keys)", columns, rows)


def _trial(condor, store, count, seed):
    files = [condor.work_dir / f"answers-{n}" for n in range(PROCESSES)]

    def start(file):
        file.touch()
        command = [sys.executable, "-c", _SENDER, store, str(count), file]
        return subprocess.Popen(command, env={**os.environ, **condor.env})

    def answers():
        lines = [line for file in files for line in file.read_text().splitlines()]
        return [tuple(map(int, line.split())) for line in lines]

    chance, started, kills = random.Random(seed), time.monotonic(), defaultdict(int)
    senders = [start(file) for file in files]
    faults = PROCESS_KILLS * (WORKER_KILLS_FOR_EACH + 1)
    try:
        for fault in range(1, faults + 1):
            # The faults are spread over the time in which keys are still new.
            while running := [n for n, sender in enumerate(senders) if sender.poll() is None]:
                if len(dict(answers())) >= 0.9 * count * fault / faults:
                    break
                time.sleep(0.02)
            if not running:
                break
            victim = chance.choice(running)
            if fault % (WORKER_KILLS_FOR_EACH + 1):
                with contextlib.suppress(psutil.NoSuchProcess):
                    for worker in psutil.Process(senders[victim].pid).children():
                        worker.kill()
                        kills["worker"] += 1
            else:
                senders[victim].kill()
                senders[victim].wait()
                senders[victim] = start(files[victim])
                kills["process"] += 1
        for sender in senders:
            sender.wait(600)
    finally:
        for sender in senders:
            sender.kill()
            sender.wait()
    jobs = condor.jobs(attrs=["Number"], history=True)
    cluster_of = {job["Number"]: job["ClusterId"] for job in jobs}
    return {
        "worker_kills": kills["worker"],
        "process_kills": kills["process"],
        "keys": len(cluster_of),
        "clusters": len({job["ClusterId"] for job in jobs}),
        "answers": len(answers()),
        "wrong_answers": sum(cluster_of.get(number) != cluster for number, cluster in answers()),
        "seconds": time.monotonic() - started,
    }
