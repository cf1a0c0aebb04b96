"""Put each program of `tests/programs` through its fault, on an HTCondor of its own.

The tests and the crash-survival benchmark share these, at different sizes. `options` is as for
`Host`. Each returns what it saw, with `host`, and `jobs` as the schedd has them.
"""

import contextlib
import http.client
import json
import os
import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil

from condor_isolate.testing import LocalCondor
from support import ROOT, alive, run_program, stopped, wait_for
from support.hosting import Host


def _jobs(condor):
    """Pairs of a job's number and its cluster."""
    condor.wait_ready()
    return sorted(
        (ad["Number"], ad["ClusterId"]) for ad in condor.jobs("true", ["Number"], history=True)
    )


def submit_loop(options, jobs, stall=None, python=sys.executable):
    """Stop the schedd midway: for `stall` seconds, or else until a worker is given up on."""
    seen, half = SimpleNamespace(stalled=False), jobs // 2
    with LocalCondor() as condor:
        with Host("submit_loop", condor, options, python=python) as seen.host:
            host = seen.host
            host.feed(range(half))
            host.wait_for_lines(half)
            with stopped(condor.pid()):
                workers = psutil.Process(host.process.pid).children()
                host.feed([half])
                if stall:
                    time.sleep(stall)
                else:
                    host.wait_for(lambda: not all(alive(worker.pid) for worker in workers))
                seen.stalled = len(host.lines) == half
            host.feed(range(half + 1, jobs))
            host.wait_for_lines(jobs)
            host.finish()
        seen.jobs = _jobs(condor)
    return seen


def slow_transaction(options, seconds, python=sys.executable):
    with LocalCondor() as condor:
        with Host("slow_transaction", condor, options, seconds, python=python) as host:
            host.wait_for_lines(1)
            host.finish(seconds + 90)
        return SimpleNamespace(host=host, jobs=_jobs(condor))


def web_service(options, rounds, python=sys.executable):
    """Submit and poll from several threads, before and after the schedd dies in a transaction."""
    seen = SimpleNamespace(before=[], after=[], during=[], broken=None, killed=False)

    def request(method, body=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=90)) as web:
            try:
                length = {"Content-Length": "6"} if body else {}
                web.request(method, "/jobs", body, length)
                reply = web.getresponse()
                text = reply.read().decode()
            except (OSError, http.client.HTTPException):
                return None, None
            return reply.status, json.loads(text) if text.startswith(("[", "{")) else text

    def use(number):
        return number, request("POST", b"%5d\n" % number), request("GET")

    def interrupted_body():
        yield b"-1\n"
        host.wait_for(lambda: "queued -1" in host.lines)
        schedd = condor.pid()
        os.kill(schedd, signal.SIGKILL)
        wait_for(lambda: not alive(schedd))
        seen.killed = True
        yield b"-2\n"

    with LocalCondor() as condor, ThreadPoolExecutor(3) as clients:
        with Host("web_service", condor, options, python=python) as host:
            host.wait_for_lines(1)
            port = int(host.lines[0])
            seen.before = list(clients.map(use, range(rounds)))
            seen.broken = request("POST", interrupted_body())
            seen.during = list(clients.map(request, ["GET"] * 3))
            condor.wait_ready()
            seen.after = list(clients.map(use, range(rounds, 2 * rounds)))
            host.wait_for(lambda: True)
        seen.host, seen.jobs = host, _jobs(condor)
    return seen


def event_daemon(options, signals, python=sys.executable):
    """Send `signals` in turn to whichever process is using the bindings, and end with SIGTERM."""
    seen = SimpleNamespace(faults=0, exit_seconds=None)
    with LocalCondor() as condor:
        with Host("event_daemon", condor, options, python=python) as host:
            host.wait_for_lines(4)
            for number in signals:
                victim = host.process.pid if options is None else _busy_worker(host)
                os.kill(victim, number)
                seen.faults += 1
                host.wait_for(lambda: not alive(victim))  # noqa: B023
                host.wait_for_lines(len(host.lines) + 2)
            (condor.work_dir / "drain").touch()
            host.wait_for(lambda: "drained" in host.lines)
            workers = host.workers()
            for worker in workers:
                os.kill(worker, signal.SIGSTOP)
            wait_for(lambda: psutil.Process(host.process.pid).status() == "sleeping")
            asked = time.monotonic()
            host.process.terminate()
            host.finish(15)
            if host.process.poll() is not None:
                seen.exit_seconds = time.monotonic() - asked
                wait_for(lambda: not any(map(alive, workers)), what="the workers to end")
        log = (condor.work_dir / "jobs.log").read_text()
        seen.logged = [f"{int(t)} {int(c)}" for t, c in re.findall(r"^(\d+) \((\d+)\.", log, re.M)]
        seen.events = [line for line in host.lines if line != "drained"]
        seen.host, seen.jobs = host, _jobs(condor)
    return seen


def _busy_worker(host):
    counts = {}

    def used():
        now = host.workers()
        growth = {pid: count - counts.setdefault(pid, count) for pid, count in now.items()}
        return next((pid for pid, more in growth.items() if more > 10), None)

    return host.wait_for(used)


def plain_dicts(options, rounds, python=sys.executable):
    with LocalCondor() as condor:
        with Host("plain_dicts", condor, options, python=python) as host:
            host.feed(range(rounds))
            host.wait_for_lines(rounds)
            host.finish()
        jobs = _jobs(condor)
    keys = {f"Key{n}": f"v{n}" for n in range(200)}
    expected = [
        {
            "number": number,
            "cluster_ad": {"Cmd": "/bin/true", "JobStatus": 5, **keys},
            "proc_ads": [[{"Args": "1", "Number": number}, 1]],
            "cluster": cluster,
            "seen": ["v199"],
        }
        for number, cluster in jobs
    ]
    intact = sum(json.loads(line) in expected for line in host.lines)
    return SimpleNamespace(host=host, jobs=jobs, intact=intact)


def python_without_bindings(folder):
    """Make an environment that has this package, psutil and no bindings. Return its interpreter."""
    run_program(["-m", "venv", "--without-pip", folder])
    (packages,) = Path(folder).glob("lib/python*/site-packages")
    (packages / "condor_isolate").symlink_to(ROOT / "condor_isolate")
    (packages / "psutil").symlink_to(Path(psutil.__file__).parent)
    return str(Path(folder, "bin/python"))
