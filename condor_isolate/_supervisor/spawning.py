"""Start a worker's process. This imports almost nothing, so that `early` can come first of all."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from . import descriptors

_SIGINT, _SIGKILL = 2, 9  # `signal` would import `enum`
# The package is loaded under another name, so that none of it runs but the worker, and so that the
# caller's own modules can still import the real one.
_BOOTSTRAP = (
    "import sys;sys.path[:]=filter(None,sys.path);"
    "p=sys.modules['_condor_isolate']=type(sys)('_condor_isolate');p.__path__=[sys.argv[1]];"
    "from _condor_isolate._worker.serve import main;main(int(sys.argv[2]))"
)
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

_early: list[Spawned] = []


def command(python: str) -> list[str]:
    return [python, "-c", _BOOTSTRAP, _PACKAGE]


class Spawned:
    """The worker has its output on 1 and 2, requests on 3, and on 4 a lifeline that only closes."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        self.launch = list(argv), dict(env)
        self.parent = os.getpid()
        with ExitStack() as always, ExitStack() as on_failure:

            def connect(*, pipe: bool = False) -> tuple[descriptors.Descriptor, int]:
                ours, theirs = descriptors.pair(pipe=pipe)
                on_failure.callback(ours.close)
                always.callback(theirs.close)
                return ours, theirs.number

            self.output, output = connect(pipe=True)  # /dev/stderr cannot be opened on a socket
            self.channel, channel = connect()
            self.lifeline, lifeline = connect()
            # Not subprocess, whose objects reap and warn on their own, in forked children too.
            self.pid = os.posix_spawn(
                argv[0],
                [*argv, str(self.parent)],
                env,
                file_actions=[
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_DUP2, output, 1),
                    (os.POSIX_SPAWN_DUP2, output, 2),
                    (os.POSIX_SPAWN_DUP2, channel, 3),
                    (os.POSIX_SPAWN_DUP2, lifeline, 4),
                ],
                setsigmask=[_SIGINT],  # until it has left the terminal's process group
            )
            on_failure.pop_all()


def spawn(argv: Sequence[str], env: Mapping[str, str]) -> Spawned:
    with suppress(IndexError):
        if _early[0].launch == (list(argv), env) and _early[0].parent == os.getpid():
            return _early.pop()
    return Spawned(argv, env)


def early() -> None:
    """Guess how the first worker will be started, so that it boots while we are being imported."""
    # A worker dies with the thread that started it, and an embedding program is no interpreter.
    program = os.path.basename(sys.executable or "")
    if threading.get_native_id() == os.getpid() and "python" in program:
        with suppress(OSError):
            _early.append(Spawned(command(sys.executable), os.environ))


def discard_early() -> None:
    """End that worker, if the guess was wrong."""
    with suppress(IndexError, OSError):
        wrong = _early.pop()
        for each in (wrong.output, wrong.channel, wrong.lifeline):
            each.close()
        if wrong.parent == os.getpid():
            os.kill(wrong.pid, _SIGKILL)
            os.waitpid(wrong.pid, 0)
