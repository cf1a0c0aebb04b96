"""Start a worker's process.

This module imports almost nothing, so that `start_early_worker` can run before the rest of the
package is imported. For that reason it takes the signals' names from the standard library's private
module `_signal`: `signal` imports `enum`, which would delay the first worker by over 2 ms.
"""

from __future__ import annotations

import os
import sys
import threading
from _signal import SIGINT, SIGKILL  # type: ignore[import-not-found]
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from . import descriptors, sources

# The worker first reads this text from the socket, which keeps its command line short. Its source
# files follow, so that it is of our release.
# It loads this package under another name. That way the package's `__init__` does not run, and the
# user's modules, which a worker may import, can still import the package by its real name.
_BOOTSTRAP = f"""\
import gc, marshal, os, sys
gc.disable()  # until the bindings are loaded; see worker/boot.py
sys.path[:] = filter(None, sys.path)
package = sys.modules['_condor_isolate'] = type(sys)('_condor_isolate')
package.__path__, data, size = [{sources.FOLDER!a}], b'', {len(sources.FOR_WORKERS)}
while len(data) < size: data += os.read(3, size - len(data)) or sys.exit(1)
if sources := marshal.loads(data): exec(sources['_core/wire/pinning.py']); pin(package, sources)
from _condor_isolate._core.worker.main import main; main(int(sys.argv[-1]), list(sources))"""
_FIRST_BYTES = _BOOTSTRAP.encode() + sources.FOR_WORKERS

_early_worker: list[Spawned] = []  # at most one; a list, since `pop` is atomic


def command(python: str) -> list[str]:
    """The command line that runs a worker on the interpreter `python`, but for our process id.

    In `ps` it ends like this: condor_isolate worker of daemon.py 4711
    """
    program = os.path.basename(next(iter(getattr(sys, "argv", ())), "")) or "python"
    start = f"exec(open(3,'rb',0,closefd=False).read({len(_BOOTSTRAP)}))"
    return [python, "-c", start, "condor_isolate", "worker", "of", program]


class Spawned:
    """A new worker process, and our ends of its descriptors.

    The worker prints to descriptors 1 and 2, and reads calls and writes replies on 3. Descriptor 4
    is its *lifeline*: nothing is ever sent on it, and the worker is killed when it closes. It
    merely holds descriptor 5, which is `status` if that is given.
    """

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], status: int | None = None
    ) -> None:
        self.argv = list(argv)
        self.env = dict(env)
        self.parent_pid = os.getpid()
        with ExitStack() as always, ExitStack() as on_failure:

            def connect(*, pipe: bool = False) -> tuple[descriptors.Descriptor, int]:
                ours, theirs = descriptors.pair(pipe=pipe)
                on_failure.callback(ours.close)
                always.callback(theirs.close)
                return ours, theirs.number

            # The output is a pipe, because /dev/stderr cannot be opened if it is a socket.
            self.output, output = connect(pipe=True)
            self.channel, channel = connect()
            self.lifeline, lifeline = connect()
            # Send the source files whole. A worker that waited for the rest could outlive us, as
            # the code that ties its life to ours is among them.
            self.channel.enlarge_buffer(len(_FIRST_BYTES))
            sent = self.channel.send(_FIRST_BYTES)
            #: What is left of the worker's source files, which must precede any other message.
            self.unsent = memoryview(_FIRST_BYTES)[sent:]
            # `subprocess` will not do: its objects reap and warn unasked, even in forked children.
            self.pid = os.posix_spawn(
                argv[0],
                [*argv, str(self.parent_pid)],
                env,
                file_actions=[
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_DUP2, output, 1),
                    (os.POSIX_SPAWN_DUP2, output, 2),
                    (os.POSIX_SPAWN_DUP2, channel, 3),
                    (os.POSIX_SPAWN_DUP2, lifeline, 4),
                    (os.POSIX_SPAWN_DUP2, status or 0, 5),  # 0 is the null device by now.
                ],
                # Block Ctrl-C until the worker has left the terminal's process group.
                setsigmask=[SIGINT],
            )
            on_failure.pop_all()


def spawn(argv: Sequence[str], env: Mapping[str, str], status: int | None) -> Spawned:
    """Start a worker, or take the early one if it was started in just this way."""
    with suppress(IndexError):
        early = _early_worker[0]
        if (early.argv, early.env, early.parent_pid) == (list(argv), env, os.getpid()):
            return _early_worker.pop()
    return Spawned(argv, env, status)


def start_early_worker() -> None:
    """Start a worker with the default options, so that it boots while we are being imported."""
    # Only the main thread may do this, since a worker dies with the thread that started it. And
    # where Python is embedded, `sys.executable` may be a program that is no interpreter.
    program = os.path.basename(sys.executable or "")
    if (
        threading.get_native_id() == os.getpid()
        and "python" in program
        and "CONDOR_ISOLATE_KEY_STORE" not in os.environ  # No worker may be given that secret.
    ):
        with suppress(OSError):
            _early_worker.append(Spawned(command(sys.executable), os.environ))


def discard_early_worker() -> None:
    """End the early worker, if no pool has taken it."""
    with suppress(IndexError, OSError):
        unused = _early_worker.pop()
        for each in (unused.output, unused.channel, unused.lifeline):
            each.close()
        if unused.parent_pid == os.getpid():
            os.kill(unused.pid, SIGKILL)
            os.waitpid(unused.pid, 0)
