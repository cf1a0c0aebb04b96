"""The kernel's locks and timers, on which the product's own `KeyLock` and guard run unchanged.

A `Kernel` stands in for the modules `os`, `time` and `signal` in those parts of the product.
tests/keys shows the same code at work on the real kernel.
"""

import fcntl
import os
import signal
from random import Random
from types import SimpleNamespace

from condor_isolate._keys import exactly_once, locks, registers, store
from condor_isolate._keys.worker import attempts, formats, locking


class Opening:
    """One opening of a file or folder. It serves as its own descriptor."""

    def __init__(self, kernel, path):
        self.owner = kernel.current
        self.file = (self.owner.machine, path)
        self.locks = {}  # the kind of each, by its offset
        self.number = self
        self._kernel = kernel

    def __add__(self, step):
        """The product works out the next descriptor's number for `closerange`."""

    def close(self):
        if self in self._kernel.openings:
            self._kernel.openings.remove(self)


class _KeyLock(locks.KeyLock):
    def __del__(self):
        """A lock that is left to the garbage collector stays held, so that the checks notice."""


class Kernel:
    """It serves all machines, each of which has its own files."""

    sep = os.sep
    O_RDONLY = O_RDWR = O_NOFOLLOW = CLOCK_BOOTTIME = ITIMER_REAL = SIG_DFL = 0
    SIGALRM = signal.SIGALRM
    fsencode = staticmethod(os.fsencode)

    def __init__(self, clock, seed):
        self.current = None  # the program or worker whose code is running
        self.openings = []
        self.urandom = Random(seed).randbytes
        self._clock = clock
        self._contents = {}

    def replacements(self):
        """What to replace in the product while a schedule runs: the place, the name, the value."""
        return [
            *[(module, "os", self) for module in (locks, attempts, registers, exactly_once)],
            (formats, "os", self),
            (attempts, "time", self),
            (attempts, "signal", self),
            (attempts, "_allow_extensions", self._allow_extensions),
            (registers, "time", self),
            (locks, "Descriptor", lambda opening, is_socket: opening),
            (store, "KeyLock", _KeyLock),
            (locking, "account_files", lambda: ["/dev/shm/locks"]),
            (locking, "lock", self._lock),
            (locking, "is_locked_by_another", self._is_locked_by_another),
        ]

    def bury(self, owner):
        """A process has died, which frees its locks."""
        self.openings = [each for each in self.openings if each.owner is not owner]

    # Files and their locks

    def open(self, path, flags):
        self.openings.append(Opening(self, path))
        return self.openings[-1]

    def close(self, opening):
        opening.close()

    def closerange(self, first, last):
        """The product closes a descriptor that it has copied, but the model makes no copies."""

    def pread(self, opening, length, offset):
        return self._contents.get((opening.file, offset), b"")

    def pwrite(self, opening, content, offset):
        self._contents[opening.file, offset] = content

    def fstat(self, opening):
        return SimpleNamespace(st_ino=opening.file)

    def getpid(self):
        return 1

    def _lock(self, opening, kind, offset, length=1):
        if kind == fcntl.F_UNLCK:
            for start in [each for each in opening.locks if offset <= each < offset + length]:
                del opening.locks[start]
            return
        for other in self._locks_of_others(opening, offset, length):
            if fcntl.F_WRLCK in (kind, other):
                raise BlockingIOError
        opening.locks[offset] = kind

    def _is_locked_by_another(self, opening, offset, length):
        return bool(self._locks_of_others(opening, offset, length))

    def _locks_of_others(self, opening, offset, length):
        return [
            kind
            for other in self.openings
            if other is not opening and other.file == opening.file
            for start, kind in other.locks.items()
            if offset <= start < offset + length
        ]

    # Clocks and signals

    def clock_gettime(self, which):
        return self._clock.now

    def setitimer(self, which, seconds):
        self.current.set_alarm(seconds)

    def signal(self, number, handler):
        """The product asks only that the alarm should kill, which in the model it always does."""

    def _allow_extensions(self, cleanup):
        process = self.current
        process.on_extension = "alarm"
        cleanup.callback(setattr, process, "on_extension", "ignore")
