"""The section `failover`: four processes send the same keys to three schedds, in different orders.

Meanwhile schedds are frozen and killed, and workers die.
"""

import contextlib
import itertools
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter

import psutil

from support.postgres import Postgres
from support.schedds import several_schedds
from survival import report

PROCESSES, SCHEDDS = 4, 3
FAULTS = ["freeze", "workers", "kill", "workers"] * 6
FREEZE_SECONDS = 5

# It sends each key again until it has an answer, as a service's clients would.
_SENDER = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
from condor_isolate import OutcomeUnknown, ScheddUnavailable, WorkerPool

store, count, path, *schedds = sys.argv[1:]
answers = os.open(path, os.O_WRONLY | os.O_APPEND)

def send(n):
    job = {"executable": "/bin/true", "hold": "true", "MY.Number": n}
    while True:
        try:
            result = pool.submit(job, key=f"key {n}", schedd=schedds).result()
            return os.write(answers, f"{n} {result.schedd} {result.cluster()}\\n".encode())
        except (OutcomeUnknown, ScheddUnavailable) as error:
            os.write(answers, f"{n} {type(error).__name__} 0\\n".encode())

with WorkerPool(max_replays=100, key_store=store) as pool, ThreadPoolExecutor(8) as threads:
    list(threads.map(send, range(int(count))))
"""


def section(benchmark):
    count = 100 if benchmark.options.quick else 500
    rows = []
    for mode in ("SQLite", "PostgreSQL"):
        benchmark.progress(f"failover: {mode}")
        with several_schedds(SCHEDDS) as condors, contextlib.ExitStack() as stack:
            store = str(condors[0].work_dir / "keys.db")
            if mode == "PostgreSQL":
                store = stack.enter_context(Postgres()).url()
            row = {"mode": mode, **_trial(condors, store, count, benchmark.options.seed)}
        rows.append(row)
        benchmark.progress(f"failover: {row}")
        exact = row["clusters"] == row["keys"] == count and row["answers"] == PROCESSES * count
        fired = row["freezes"] and row["schedd_kills"] and row["worker_kills"]
        is_right = exact and not row["wrong_answers"]
        benchmark.expect(is_right and fired and row["schedds_used"] > 1, f"failover: {row}")
    benchmark.results["failover"] = rows
    columns = {name: name.replace("_", " ").capitalize() for name in rows[0]}
    title = f"{PROCESSES} processes send the same {count} keys to {SCHEDDS} schedds (failover)"
    report.print_table(title, columns, rows)


class _Faults:
    def __init__(self, condors, senders, seed):
        self.fired = Counter()
        self._condors = condors
        self._senders = senders
        self._chance = random.Random(seed)
        self._frozen = {}  # by process id, when to thaw it

    def strike(self, fault):
        with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
            if fault == "workers":
                for worker in psutil.Process(self._chance.choice(self._senders).pid).children():
                    worker.kill()
                    self.fired[fault] += 1
                return
            pid = self._chance.choice(self._condors).pid()
            if fault == "freeze":
                os.kill(pid, signal.SIGSTOP)
                self._frozen[pid] = time.monotonic() + FREEZE_SECONDS
            else:
                os.kill(pid, signal.SIGKILL)
            self.fired[fault] += 1

    def thaw_if_due(self):
        for pid, due in list(self._frozen.items()):
            if time.monotonic() > due:
                del self._frozen[pid]
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)
        return self._frozen


def _trial(condors, store, count, seed):
    files = [condors[0].work_dir / f"answers-{n}" for n in range(PROCESSES)]
    orders = list(itertools.permutations(each.schedd_name for each in condors))

    def start(file, order):
        file.touch()
        command = [sys.executable, "-c", _SENDER, store, str(count), file, *order]
        return subprocess.Popen(command, env={**os.environ, **condors[0].env})

    def lines():
        rows = [line.split() for file in files for line in file.read_text().splitlines()]
        return [(int(number), schedd, int(cluster)) for number, schedd, cluster in rows]

    started = time.monotonic()
    senders = [start(file, orders[at]) for file, at in zip(files, (0, 3, 4, 5))]
    faults, due = _Faults(condors, senders, seed), list(FAULTS)
    try:
        while faults.thaw_if_due() or any(sender.poll() is None for sender in senders):
            assert time.monotonic() < started + 1800, "the senders do not finish"
            # The faults are spread over the time in which keys are still new.
            share = 1 - (len(due) - 1) / len(FAULTS)
            if due and len({number for number, _, _ in lines()}) >= 0.9 * count * share:
                faults.strike(due.pop(0))
            time.sleep(0.02)
    finally:
        for sender in senders:
            sender.kill()
            sender.wait()
    jobs = set()
    for condor in condors:
        condor.wait_ready()
        ads = condor.jobs(attrs=["Number"], history=True)
        jobs |= {(ad["Number"], condor.schedd_name, ad["ClusterId"]) for ad in ads}
    answers = [line for line in lines() if line[2]]
    return {
        "freezes": faults.fired["freeze"],
        "schedd_kills": faults.fired["kill"],
        "worker_kills": faults.fired["workers"],
        "keys": len({number for number, _, _ in jobs}),
        "clusters": len(jobs),
        "schedds_used": len({schedd for _, schedd, _ in jobs}),
        "answers": len(answers),
        "wrong_answers": sum(answer not in jobs for answer in answers),
        "sent_again": len(lines()) - len(answers),
        "seconds": time.monotonic() - started,
    }
