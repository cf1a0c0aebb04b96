"""A program that runs condor_master, and ends every daemon and job when its owner is done or dead.

The master cannot be trusted with that: a stopped schedd ignores it, and jobs leave its process
group. This process is a *subreaper*: the kernel makes it the parent of each orphan among its
descendants, so none gets away. The *owner* is the process that started the `LocalCondor`.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_SIGNALS = {signal.SIGTERM, signal.SIGCHLD}


def _keep(owner: int, master: int) -> None:
    """Reap orphans until we are told to stop, or the owner or the master is gone."""
    # Polling the parent's id is immune to forks, which share a pipe, and to the starting thread's
    # end, which fires PR_SET_PDEATHSIG.
    while os.getppid() == owner:
        received = signal.sigtimedwait(_SIGNALS, 0.2)
        if received and received.si_signo == signal.SIGTERM:
            return
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            if pid == master:
                return


def _kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        os.wait()
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def main(owner: str, uid: str, gid: str, program: str, temporary: str) -> None:
    """Run `program` as the given user. If the owner dies, also remove the folder `temporary`."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # The owner may be ignoring it.
    signal.pthread_sigmask(signal.SIG_SETMASK, _SIGNALS)
    group = None
    extra_groups: list[int] | None = None
    if os.geteuid() == 0:  # Only root may change its groups.
        group = int(gid)
        extra_groups = []
    master = subprocess.Popen(
        [program, "-f"],
        user=int(uid),
        group=group,
        extra_groups=extra_groups,
        umask=0o022,
        preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, []),
    )
    try:
        _keep(int(owner), master.pid)
    finally:
        _kill_descendants()
        if temporary and os.getppid() != int(owner):
            shutil.rmtree(temporary, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
