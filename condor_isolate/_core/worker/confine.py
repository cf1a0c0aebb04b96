"""Make this process safe to have around: it dies with its parent and keeps nothing of the host."""

from __future__ import annotations

import faulthandler
import fcntl
import os
import resource
import signal
from contextlib import suppress

CHANNEL, _LIFELINE = 3, 4
_PR_SET_PDEATHSIG = 1


def confine(parent: int) -> None:
    if os.getpgrp() != os.getpid():  # A wrapper script may have made the session already.
        os.setsid()
    os.closerange(_LIFELINE + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    _reset_signals()
    ours = [CHANNEL, *_kill_children_at_death()]
    _die_with(parent)
    for descriptor in (CHANNEL, _LIFELINE):
        os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=lambda: _release_in_child(ours))
    dumps = os.environ.get("CONDOR_ISOLATE_CORE_DUMPS", "").lower() not in ("", "0", "false", "no")
    most = resource.getrlimit(resource.RLIMIT_CORE)[1]
    resource.setrlimit(resource.RLIMIT_CORE, (most if dumps else 0, most))
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)


def _reset_signals() -> None:
    # Ignoring a signal discards it: a Ctrl-C from before setsid was meant for the host.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _kill_group_on_hang_up(descriptor: int) -> None:
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)


def _kill_children_at_death() -> tuple[int, int]:
    """Have the kernel kill the programs that this worker started, however the worker dies.

    We hold both ends of a pipe. At our death one closes first, and the other signals our group.
    """
    ends = os.pipe()
    for end in ends:
        _kill_group_on_hang_up(end)
    return ends


def _die_with(parent: int) -> None:
    """Have the kernel kill us, as no thread of ours can run while the bindings hold the GIL.

    A fork of the host can keep the lifeline open. The death signal cannot be held up, but it needs
    ctypes, and it misses us if a wrapper script stands in between.
    """
    _kill_group_on_hang_up(_LIFELINE)
    with suppress(ImportError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    if os.getppid() != parent and _has_died(parent):  # A wrapper may be our parent.
        os._exit(1)


def _has_died(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b") ")[2][:1] in (b"Z", b"X")  # Nobody has reaped it yet.
    try:
        os.kill(pid, 0)  # /proc may hide other users' processes.
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _release_in_child(descriptors: list[int]) -> None:
    """Point these at /dev/null in a forked child, or it would hide our death from the parent."""
    null = os.open(os.devnull, os.O_RDONLY)
    while descriptors:  # Empty the list, so that a second fork leaves these numbers alone.
        os.dup2(null, descriptors.pop(), inheritable=False)
    os.close(null)
