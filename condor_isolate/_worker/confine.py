"""Make this process safe to have around: it dies with its parent and keeps nothing of the host."""

from __future__ import annotations

import faulthandler
import fcntl
import os
import resource
import signal

CHANNEL, _LIFELINE = 3, 4
_PR_SET_PDEATHSIG = 1


def confine(parent: int) -> None:
    if os.getpgrp() != os.getpid():  # A wrapper script may have seen to it.
        os.setsid()
    os.closerange(_LIFELINE + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    _reset_signals()
    _die_with(parent)
    for descriptor in (CHANNEL, _LIFELINE):
        os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=_leave_channel)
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


def _die_with(parent: int) -> None:
    """Have the kernel kill us, as no thread of ours can run while the bindings hold the GIL.

    The lifeline takes our whole process group along, but a fork of the host can keep it open. The
    death signal cannot be held up, but it reaches only this process.
    """
    fcntl.fcntl(_LIFELINE, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(_LIFELINE, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(_LIFELINE, fcntl.F_SETFL, os.O_ASYNC)
    try:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    except ImportError:
        pass
    try:
        os.kill(parent, 0)  # Not getppid: `python` may be a wrapper script.
    except ProcessLookupError:
        os._exit(1)
    except PermissionError:
        pass


def _leave_channel() -> None:
    """A child that kept the channel open would hide our death from the parent."""
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, CHANNEL, inheritable=False)
    os.close(null)
