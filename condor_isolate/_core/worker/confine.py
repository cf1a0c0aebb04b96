"""Make a new worker safe to have around: it dies with its parent, and keeps nothing of the host.

No code of ours can run while the bindings hold the GIL, so the kernel must do all the killing.
`_core/spawning.py` says which descriptors a worker starts with.
"""

from __future__ import annotations

import faulthandler
import fcntl
import os
import resource
import signal
from contextlib import suppress

from ..wire.protocol import EXTENSION_SIGNAL

CHANNEL = 3  #: the socket for calls and replies
_LIFELINE = 4  # Nothing is sent on this socket. Its end says that the parent has died.
_STATUS = 5  # the pool's status, if it publishes one: see `status.py`
STATUS_LABEL = "condor-isolate-status"
# From <linux/prctl.h>; the standard library has no names for them.
_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15


def confine(parent: int) -> None:
    if os.getpgrp() != os.getpid():  # A wrapper script may have made the session already.
        os.setsid()
    highest_descriptor = max(map(int, os.listdir("/proc/self/fd")))
    os.closerange(_STATUS + 1, highest_descriptor + 1)
    _reset_signals()
    ours = [CHANNEL, _STATUS, *_kill_children_at_death()]
    _die_with(parent)
    for descriptor in (CHANNEL, _LIFELINE, _STATUS):
        os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=lambda: _release_in_child(ours))
    _limit_core_dumps()
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)


def _reset_signals() -> None:
    """Undo the host's ignoring and blocking of signals, which a new process inherits."""
    # Ignoring a signal discards it: a Ctrl-C from before setsid was meant for the host.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in signal.valid_signals() - {
        signal.SIGPIPE,
        signal.SIGXFSZ,
    }:  # Python ignores these.
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    # An extension can come just before or after its deadline is set. Unlike SIG_IGN, a handler is
    # not inherited by the programs that a worker starts.
    signal.signal(EXTENSION_SIGNAL, lambda number, frame: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _kill_group_on_hang_up(descriptor: int) -> None:
    """Have the kernel kill this process group when the other end of `descriptor` closes."""
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)


def _kill_children_at_death() -> tuple[int, int]:
    """Have the kernel kill the programs that this worker started, however the worker dies.

    The worker holds both ends of a pipe. At its death one end closes first, and the other end then
    signals the process group.
    """
    ends = os.pipe()
    for end in ends:
        _kill_group_on_hang_up(end)
    return ends


def _die_with(parent: int) -> None:
    """Have the kernel kill this worker when its parent dies, in two ways, as each can fail.

    The lifeline fails if a fork of the host keeps it open. Linux's parent-death signal fails if
    Python lacks ctypes, or if a wrapper script stands between the parent and the worker.
    """
    _kill_group_on_hang_up(_LIFELINE)
    with suppress(ImportError):
        import ctypes

        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
        prctl(_PR_SET_NAME, b"isolate-worker", 0, 0, 0)  # for `top`
    # The parent may have died before now. Another parent id alone could be a wrapper script's.
    if os.getppid() != parent and _has_died(parent):
        os._exit(1)


def _has_died(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        after_name = file.read().rpartition(b") ")[2]
        return after_name.startswith((b"Z", b"X"))  # It is dead, but nobody has reaped it yet.
    try:
        os.kill(pid, 0)  # /proc may hide other users' processes.
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _release_in_child(descriptors: list[int]) -> None:
    """Point descriptors at /dev/null in a forked child, which would hide the worker's death."""
    null = os.open(os.devnull, os.O_RDONLY)
    while descriptors:  # Empty the list, so that a second fork leaves these numbers alone.
        os.dup2(null, descriptors.pop(), inheritable=False)
    os.close(null)


def _limit_core_dumps() -> None:
    """Have a crash write no core file, unless CONDOR_ISOLATE_CORE_DUMPS asks for one."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_CORE)
    if os.environ.get("CONDOR_ISOLATE_CORE_DUMPS", "").lower() in ("", "0", "false", "no"):
        resource.setrlimit(resource.RLIMIT_CORE, (0, hard_limit))
    else:
        resource.setrlimit(resource.RLIMIT_CORE, (hard_limit, hard_limit))
