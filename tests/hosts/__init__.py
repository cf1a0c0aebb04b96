"""Programs that host a pool, and the means to check on them from a test."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

from support import TESTS, alive, assert_no_bindings, wait_for

OPTIONS = {"workers": 1, "max_replays": 20}


def job(name):
    tag = os.environ["HOST_TAG"]
    return {"executable": "/bin/true", "hold": "true", "+Tag": f'"{tag}"', "+Label": f'"{name}"'}


def note(**facts):
    """Leave facts for the test, in a file: the host may have no other output."""
    file = Path(os.environ["HOST_FOLDER"], uuid.uuid4().hex)
    file.write_text(json.dumps({"pid": os.getpid(), **facts}))
    file.rename(file.with_suffix(".json"))


def kill_workers(pool):
    for pid in pool.worker_pids():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def start_round(pool):
    return {name: pool.submit(job(name)) for name in (uuid.uuid4().hex for _ in range(8))}


def work(pool):
    """Submit, and kill every worker meanwhile, until a submit has had to be settled."""
    clusters, settled = {}, pool.stats()["settled"]
    while pool.stats()["settled"] == settled:
        futures = start_round(pool)
        first, second, *_ = futures.values()
        first.result()
        started = time.monotonic()
        second.result()
        # Into the third, however busy the machine: at its start the worker has yet to read it.
        time.sleep((time.monotonic() - started) * random.uniform(0.3, 0.9))
        kill_workers(pool)
        clusters.update((name, future.result().cluster()) for name, future in futures.items())
    assert_no_bindings()
    note(clusters=clusters, crashes=pool.stats()["crashes"], executable=sys.executable)


class Host:
    """Starts a program, and knows all its descendants by a variable that they inherit."""

    def __init__(self, condor, folder):
        self.tag = uuid.uuid4().hex
        self.folder = folder
        self.process = None
        self._condor = condor

    def start(self, *command, env=None, **options):
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(TESTS)]))
        ours = {"HOST_TAG": self.tag, "HOST_FOLDER": str(self.folder), "PYTHONPATH": path}
        with open(self.folder / "output", "ab") as output:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                env={**os.environ, **self._condor.env, **ours, **(env or {})},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )

    def start_function(self, function, *args):
        name = function.__name__
        program = f"from {function.__module__} import {name}; {name}(*{args!r})"
        self.start(sys.executable, "-c", program)

    def output(self):
        return (self.folder / "output").read_text(errors="replace")

    def notes(self, key):
        notes = [json.loads(file.read_text()) for file in self.folder.glob("*.json")]
        return [each for each in notes if key in each]

    def await_note(self, key):
        return wait_for(lambda: self.notes(key), what=f"the note {key!r}")[0][key]

    def processes(self):
        found = []
        for file in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if f"HOST_TAG={self.tag}".encode() in file.read_bytes().split(b"\0"):
                    found.append(int(file.parent.name))
        return list(filter(alive, found))

    def await_end(self, status=0):
        """Wait until the program has ended, and has left no process behind."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(90)
        assert self.process.returncode == status, self.output()
        wait_for(lambda: not self.processes(), what="the host's processes to end", interval=0.05)

    def jobs(self):
        """The label and the cluster of each job that the schedd has from this host."""
        ads = self._condor.jobs(f'Tag == "{self.tag}"', ["Label"])
        return sorted((ad["Label"], ad["ClusterId"]) for ad in ads)

    def check_work(self, times):
        """Check that `work` ran `times` times, and that the schedd has just the jobs it reports."""
        notes = self.notes("clusters")
        assert len(notes) == times
        assert all(each["crashes"] and each["clusters"] for each in notes)
        assert self.jobs() == sorted(pair for each in notes for pair in each["clusters"].items())
        assert "Traceback" not in self.output()

    def __enter__(self):
        return self

    def __exit__(self, *details):
        if self.process:
            print(self.output())
            self.process.kill()
            self.process.wait()
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
