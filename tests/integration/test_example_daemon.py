"""examples/job_daemon.py, against a real schedd.

The long run: EXAMPLE_JOBS=300 pytest tests/integration/test_example_daemon.py -k sigkill -s
"""

import configparser
import contextlib
import http.client
import json
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psutil
import pytest

from condor_isolate import JobId, WorkerPool
from support import ROOT, alive, stopped, wait_for

pytestmark = pytest.mark.any_daemons


class Daemon:
    """The command of the systemd unit, with this test's paths and any free port."""

    def __init__(self, state, python=sys.executable):
        unit = configparser.ConfigParser(interpolation=None)
        unit.read(ROOT / "examples/job-daemon@.service")
        ours = {
            "/opt/job-daemon/bin/python": python,
            "/opt/job-daemon/job_daemon.py": ROOT / "examples/job_daemon.py",
            "/var/lib/job-daemon": state,
            "%i": "0",
        }
        self.command = [ours.get(word, word) for word in shlex.split(unit["Service"]["ExecStart"])]
        self.state = state
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE, text=True)
        with self.process.stdout as output:
            self.port = int(output.readline().rpartition(":")[2])

    def workers(self):
        return [child.pid for child in psutil.Process(self.process.pid).children()]

    def kill(self):
        self.port = None  # Any other program may get that port from now on.
        self.process.kill()
        self.process.wait()

    def ask(self, path, body=None, key=None):
        connection = http.client.HTTPConnection("127.0.0.1", wait_for(lambda: self.port))
        try:
            headers = {"Idempotency-Key": key} if key else {}
            connection.request("POST" if body else "GET", path, body, headers)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        return response.status, text if path == "/metrics" else json.loads(text)

    def submit(self, key, *arguments):
        return self.ask("/jobs", json.dumps({"arguments": arguments}), key)


@pytest.fixture
def daemon(condor, tag, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", str(condor.config_file))
    daemon = Daemon(condor.work_dir / tag)
    yield daemon
    daemon.kill()


@pytest.fixture
def survivor(daemon):
    """A second process with the same state folder."""
    survivor = Daemon(daemon.state)
    yield survivor
    survivor.kill()


def test_sigkill_under_load_loses_and_doubles_nothing(condor, daemon, survivor, tag):
    """Two processes get every request and one is killed, yet no job is lost or doubled."""
    total = int(os.environ.get("EXAMPLE_JOBS", 16))
    accepted, cut_off, workers, kills = {}, [], [], 0

    def client(process, number):
        while True:
            try:
                status, reply = process.submit(f"{tag}-{number}", tag, str(number))
            except (OSError, http.client.HTTPException, json.JSONDecodeError):
                cut_off.append(number)
                time.sleep(0.01)
            else:
                assert status == 200, reply
                assert accepted.setdefault(number, reply["cluster"]) == reply["cluster"]
                return

    with ThreadPoolExecutor(32) as clients:
        requests = []
        for first in range(0, total, 8):
            batch = range(first, min(first + 8, total))
            requests += [clients.submit(client, p, n) for n in batch for p in (daemon, survivor)]
            wait_for(lambda: any(n in accepted for n in batch), interval=0.001)  # noqa: B023
            workers += daemon.workers()
            daemon.kill()
            kills += 1
            daemon.start()
        for each in requests:
            each.result()
    assert cut_off
    with WorkerPool(key_store=daemon.state / "keys.sqlite") as pool:
        assert pool.find(f"job-daemon {tag}-0").result() == [JobId(accepted[0], 0)]
        assert pool.forget_keys(timedelta(0)).result() >= total  # It took over others' keys too.

    ours = f'Iwd == "{daemon.state}"'
    wait_for(lambda: not condor.jobs(ours, ["JobStatus"]), 60 + total, interval=0.5)
    jobs = condor.jobs(ours, ["Arguments"], history=True)
    queued = sorted((int(job["Arguments"].split()[1]), job["ClusterId"]) for job in jobs)
    assert queued == sorted(accepted.items()) and len(queued) == total

    ended = {"state": "completed", "exit_code": 0, "signal": None, "reason": None}
    for cluster in accepted.values():
        assert daemon.ask(f"/jobs/{cluster}") == (200, ended)
    wait_for(lambda: not any(map(alive, workers)))
    print(f"{total} jobs, {kills} kills, {len(set(cut_off))} cut off")


def test_bad_requests_metrics_and_a_clean_shutdown(condor, daemon, tag):
    """Bad requests are refused, and SIGTERM waits for a submit under way and leaves no process."""
    assert daemon.submit(tag, "one")[0] == 200
    assert daemon.submit(tag, "two")[0] == 409
    assert daemon.submit(None, "one")[0] == 400
    assert daemon.submit("other", "two\nlines")[0] == 400
    assert daemon.ask("/jobs/999999999")[0] == 404
    assert daemon.ask("/jobs", "{", "other")[0] == 400
    assert daemon.ask("/nothing")[0] == 404
    assert 'condor_isolate_requests_total{outcome="failed"} 1.0' in daemon.ask("/metrics")[1]

    workers = daemon.workers()
    with ThreadPoolExecutor(1) as clients:
        with contextlib.ExitStack() as stack:
            for pid in workers:
                stack.enter_context(stopped(pid))
            threads = {thread.id for thread in psutil.Process(daemon.process.pid).threads()}
            late = clients.submit(daemon.submit, f"{tag}-late")
            wait_for(lambda: {t.id for t in psutil.Process(daemon.process.pid).threads()} - threads)
            daemon.process.terminate()
            assert not late.done()
        assert late.result()[0] == 200
    assert daemon.process.wait(60) == 0
    assert not any(map(alive, workers))
    assert len(condor.jobs(f'Iwd == "{daemon.state}"', ["Args"], history=True)) == 2
