"""Run a program of `tests/programs` and watch it from outside, as its operator would."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from support import _LIBRARY, TESTS, _has_started, wait_for


class Ended(Exception):
    """The program ended while it was being waited for."""


class Host:
    """A `with` block that ends early, and quietly, if the program does.

    With `options` None the program runs on the real bindings. Otherwise it runs under
    `condor-isolate run`, with those options in its environment.
    """

    def __init__(self, name, condor, options, *args, python=sys.executable):
        variables = {f"CONDOR_ISOLATE_{k.upper()}": str(v) for k, v in (options or {}).items()}
        runner = [] if options is None else ["-m", "condor_isolate", "run"]
        self._out, self._err = condor.work_dir / "stdout", condor.work_dir / "stderr"
        with open(self._out, "w") as out, open(self._err, "w") as err:
            self.process = subprocess.Popen(
                [python, *runner, TESTS / "programs" / f"{name}.py", *map(str, args)],
                env={**os.environ, **condor.env, **variables},
                cwd=condor.work_dir,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                bufsize=0,
            )
        self._printed, self._position, self._over = [], 0, False
        self.errors = ""  #: Its stderr, once the block has ended.
        self.status = None  #: Stays None if it had to be killed.
        self.loaded_bindings = False

    def __enter__(self):
        return self

    def __exit__(self, kind, *details):
        self.status = self.process.poll()
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        self.errors = self._err.read_text(errors="replace")
        self._read()
        self._over = True
        return kind is Ended

    @property
    def lines(self):
        return self._printed if self._over else self._read()

    def _read(self):
        with open(self._out, "rb") as file:
            file.seek(self._position)
            *lines, _ = file.read().split(b"\n")
        self._position += sum(len(line) + 1 for line in lines)
        self._printed += [line.decode(errors="replace") for line in lines]
        return self._printed

    @property
    def fate(self):
        if self.status is None:
            return "running"
        return signal.Signals(-self.status).name if self.status < 0 else f"exit {self.status}"

    def feed(self, numbers):
        with contextlib.suppress(BrokenPipeError):
            for number in numbers:
                self.process.stdin.write(b"%d\n" % number)

    def wait_for(self, condition, timeout=90):
        def met():
            ended = self.process.poll() is not None
            if not (value := condition()) and ended:
                raise Ended
            return value

        value = wait_for(met, timeout, what=condition)
        with contextlib.suppress(OSError):
            maps = Path(f"/proc/{self.process.pid}/maps").read_text()
            self.loaded_bindings |= bool(_LIBRARY.search(maps))
        return value

    def wait_for_lines(self, count):
        """Wait for as long as it keeps printing."""
        while (have := len(self.lines)) < count:
            self.wait_for(lambda: len(self.lines) > have)

    def finish(self, timeout=90):
        self.process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout)

    def workers(self):
        """The workers that have started, each with a count that grows whenever it is used."""
        found = {}
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.process.pid).children():
                if _has_started(child.pid):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        found[child.pid] = child.num_ctx_switches().voluntary
        return found
