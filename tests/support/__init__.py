"""Helpers for tests and benchmarks. Workers import this too: use the standard library only."""

import contextlib
import os
import random
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time
from importlib.machinery import PathFinder
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
ROOT = TESTS.parent

#: Which of "v1" and "v2" this interpreter has, found without importing them.
GENERATIONS = {
    marker
    for marker, module in (("v1", "htcondor"), ("v2", "htcondor2"))
    if (spec := PathFinder.find_spec(module)) and spec.origin
}

BINDINGS = {"htcondor", "htcondor2", "classad", "classad2", "classad3"}
_LIBRARY = re.compile(r"/(htcondor2?|classad[23]?|htcondor\.libs)/[^/]*\.so|/lib(classad|condor)")


def wait_for(condition, timeout=60, *, what=None, interval=0.02):
    """Return the first true value of `condition()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition}; last got {value!r}")
        time.sleep(interval)
    return value


def state(pid):
    """Return a process's state letter, such as "S", "T" (stopped) or "Z"; None if it is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0].decode()
    except (FileNotFoundError, ProcessLookupError):
        return None


def alive(pid):
    """Tell whether a process exists and is no zombie."""
    return state(pid) not in (None, "Z", "X")


@contextlib.contextmanager
def stopped(pid):
    """Keep a process stopped for the length of the block."""
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_for(lambda: state(pid) == "T", what=f"process {pid} to stop", interval=0.001)
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


class Killer(threading.Thread):
    """Kills a pool's workers at seeded random moments, for the length of a `with` block.

    Kills come `interval` seconds apart on average, but only while two workers are up, and end after
    `limit`. `kills` counts the distinct live workers that were signalled.
    """

    def __init__(self, pool, *, seed=0, interval=0.05, signals=(signal.SIGKILL,), limit=None):
        super().__init__(name="killer", daemon=True)
        self.kills = 0
        self._pool = pool
        self._random = random.Random(seed)
        self._interval = interval
        self._signals = signals
        self._limit = limit
        self._done = threading.Event()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.stop()

    def stop(self):
        self._done.set()
        self.join()

    def run(self):
        dying, started = set(), set()
        while self.kills != self._limit:
            if self._done.wait(self._random.uniform(0, 2 * self._interval)):
                return
            workers = set(self._pool.worker_pids())
            dying &= workers
            started = started & workers | set(filter(_has_started, workers - started))
            # On a busy machine, blind kills could come faster than any worker starts.
            targets = sorted(filter(alive, workers - dying))
            if targets and len(started - dying) >= 2:
                pid = self._random.choice(targets)
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, self._random.choice(self._signals))
                    dying.add(pid)
                    self.kills += 1


def _has_started(pid):
    return state(pid) == "S" and has_bindings_loaded(pid)


def has_bindings_loaded(pid):
    """Tell whether a process has mapped a library of the bindings."""
    with contextlib.suppress(OSError):
        return bool(_LIBRARY.search(Path(f"/proc/{pid}/maps").read_text()))
    return False


def assert_no_bindings():
    """Fail if this process has loaded a module or a shared library of the real bindings."""

    def is_ours(module):
        names = vars(module)  # Not getattr: a look-alike would ask a worker.
        ours = names["__name__"].startswith("condor_isolate")
        return ours or "condor_isolate" in Path(names.get("__file__") or "").parts

    modules = [
        name
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in BINDINGS and module is not None and not is_ours(module)
    ]
    assert not modules, f"real bindings in sys.modules: {modules}"
    maps = Path("/proc/self/maps").read_text().splitlines()
    libraries = {line.split(maxsplit=5)[-1] for line in maps if _LIBRARY.search(line)}
    assert not libraries, f"libraries of the bindings are mapped: {sorted(libraries)}"


def run_program(program, *args, python=sys.executable, env=None, check=True, timeout=120, **more):
    """Run a Python program in a process of its own, and return the `CompletedProcess`.

    `program` is source text, a `Path`, or a list of the interpreter's arguments. It can import
    `support`. `env` is added to our environment. With `check`, a failure quotes the output.
    """
    if isinstance(program, str):
        program = ["-c", textwrap.dedent(program)]
    elif isinstance(program, Path):
        program = [program]
    env = {**os.environ, **(env or {})}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(TESTS)]))
    command = [str(word) for word in (python, *program, *args)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=timeout, **more)
    if check and done.returncode:
        raise AssertionError(f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}")
    return done
