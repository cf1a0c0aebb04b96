"""Trouble on the host itself, under a backlog of submits. None of them may fail or be doubled."""

import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

import condor_isolate
from condor_isolate.testing import LocalCondor
from support import has_bindings_loaded, run_program, wait_for
from survival import BENCHMARKS, report
from survival.contenders import description
from survival.scenarios import Scenario
from survival.tally import Result, count_jobs

OUTAGE_SECONDS = 5
KILLS_IN_A_ROW = 40  # of starting workers, after which `SPARED` of them may start
SPARED = 3
COLUMNS = {
    "fault": "",
    "faults": "Faults",
    "jobs": "Submits",
    "confirmed": "Succeeded",
    "lost": "Lost",
    "duplicated": "Duplicated",
    "unknown": "Unknown",
    "seconds": "Seconds",
}

# Each fault is a function of the host's pool and its backlog. It returns how often it fired.


def outage(pool, backlog):
    """Every worker is killed while the configuration is unreadable for some seconds."""
    config = Path("config")
    good = config.read_text()
    config.write_text("this is not a setting\n")
    _kill_workers(pool)
    time.sleep(OUTAGE_SECONDS)
    config.write_text(good)
    return pool.stats()["crashes_by_cause"].get("exit", 0)


def upgrade(pool, backlog):
    """Every file of the package is replaced, and then every worker is killed."""
    package = Path(condor_isolate.__file__).parent
    assert package.parent == Path.cwd(), "this must be the host's own copy"
    for file in package.rglob("*.py"):
        file.write_text("raise KeyError('this is another release')\n")
    return _kill_workers(pool)


def memory(pool, backlog):
    """One reply is too large to receive, and one too large to decode."""
    room = psutil.Process().memory_info().vms + 250 * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (room, resource.RLIM_INFINITY))
    sizes = 400_000_000, 150_000_000
    large = [pool.call("operator:mul", ["x", size], replay=True) for size in sizes]
    backlog.submit_rest()
    errors = [future.exception() for future in large]
    assert all(isinstance(error, MemoryError) for error in errors), errors
    return len(errors)


def starts(pool, backlog):
    """Long runs of starting workers are killed, and no worker that has loaded the bindings."""
    seen, kills, position = set(pool.worker_pids()), 0, 0
    threading.Thread(target=backlog.submit_rest).start()
    while not backlog.is_done():
        for pid in set(pool.worker_pids()) - seen:
            seen.add(pid)
            position = (position + 1) % (KILLS_IN_A_ROW + SPARED)
            if 0 < position <= KILLS_IN_A_ROW and not has_bindings_loaded(pid):
                kills += _kill(pid)
        time.sleep(0.002)
    return kills


def _kill_workers(pool):
    return sum(map(_kill, pool.worker_pids()))


def _kill(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
        return True
    return False


class Backlog:
    """The host's submits. Half are made before the fault, and the rest during it or after it."""

    def __init__(self, pool, size):
        self.pool, self.size = pool, size
        self.futures = [pool.submit(description(number)) for number in range(size // 2)]

    def submit_rest(self):
        for number in range(len(self.futures), self.size):
            self.futures.append(self.pool.submit(description(number)))

    def is_done(self):
        return len(self.futures) == self.size and all(f.done() for f in self.futures[::-1])

    def journal(self):
        for request, future in enumerate(self.futures):
            error = future.exception()
            ids = [] if error else [[future.result().cluster(), 0]]
            name = error and type(error).__name__
            yield {"kind": "end", "request": request, "ids": ids, "error": name}


def _host(name, size):
    fault = globals()[name]
    # Workers are retired often under `starts`, or hardly any would be starting.
    options = {"max_calls": 100} if fault is starts else {}
    with condor_isolate.WorkerPool(env={"CONDOR_CONFIG": "config"}, **options) as pool:
        pool.submit(description(-1)).result()
        wait_for(lambda: sum(map(has_bindings_loaded, pool.worker_pids())) >= 3)
        began, backlog = time.monotonic(), Backlog(pool, size)
        faults = fault(pool, backlog)
        backlog.submit_rest()
        journal = list(backlog.journal())
    print(json.dumps({"faults": faults, "journal": journal, "seconds": time.monotonic() - began}))


def _measure(fault, size):
    """Run a host on an HTCondor, a configuration file and a copy of the package of its own."""
    with LocalCondor() as condor:
        folder = condor.work_dir
        shutil.copy(condor.config_file, folder / "config")
        shutil.copytree(Path(condor_isolate.__file__).parent, folder / "condor_isolate")
        env = {**condor.env, "PYTHONPATH": os.pathsep.join([str(folder), str(BENCHMARKS)])}
        command = ["-m", __name__, fault.__name__, size]
        told = json.loads(run_program(command, env=env, cwd=folder, timeout=1800).stdout)
        ads = condor.jobs("BenchJob >= 0", ["BenchJob"], history=True)
    result = Result(faults=told["faults"], seconds=told["seconds"])
    count_jobs(result, Scenario(fault.__name__, "", size), told["journal"], ads)
    return {"fault": fault.__name__, **result.summary()}


def _run(benchmark, name, title, faults, size):
    benchmark.progress(name)
    rows = benchmark.results[name] = [_measure(fault, size) for fault in faults]
    report.print_table(f"{title} ({name})", COLUMNS, rows)
    for row in rows:
        benchmark.expect(row["faults"], f"{name}: {row['fault']} never fired")
        benchmark.expect(row["confirmed"] == size and not row["duplicated"], f"{name}: {row}")


def bad_day_section(benchmark):
    title = "Workers that cannot start, an upgrade, and replies too large for memory"
    size = 300 if benchmark.options.quick else 2000
    _run(benchmark, "bad-day", title, [outage, upgrade, memory], size)


def starts_section(benchmark):
    with contextlib.ExitStack() as stack:
        for _ in range(os.cpu_count()):
            burner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(burner.kill)
        title = "Kills aimed only at starting workers, with every core kept busy"
        _run(benchmark, "starts", title, [starts], 500 if benchmark.options.quick else 5000)


if __name__ == "__main__":
    _host(sys.argv[1], int(sys.argv[2]))
