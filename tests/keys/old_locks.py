"""A stand-in for the way in which a worker of release 0.2.0 locks a key. Never change what it does.

It must be a process of its own, as its kind of lock ends when its process closes any descriptor of
the file. Each line of its input is a step and a key's attribute, and it answers "yes" or "no".
"""

import fcntl
import glob
import os
import sys
from hashlib import sha256

SLOTS = 65536
SLOT_BYTES = 16


class OldLock:
    def __init__(self, key):
        number = int.from_bytes(sha256(key.encode()).digest()[:8], "big")
        self._byte = number >> 2
        self._slot = number % SLOTS * SLOT_BYTES
        paths = sorted(glob.glob(f"/dev/shm/condor-isolate-keys-{os.geteuid()}-*"))
        assert paths, "the account has no lock file yet"
        self._files = [os.open(path, os.O_RDWR) for path in paths]
        self._seen = None

    def look(self):
        """Note the key's version before the schedd is asked, unless the key is locked."""
        is_free = self._lock(fcntl.LOCK_SH)
        self._seen = self._version()
        self.release()
        return is_free

    def take(self):
        """Lock the key for an attempt, if its version is still the one that was noted."""
        if not self._lock(fcntl.LOCK_EX) or self._version() != self._seen:
            self.release()
            return False
        version = os.urandom(SLOT_BYTES)
        for file in self._files:
            os.pwrite(file, version, self._slot)
        return True

    def release(self):
        for file in self._files:
            fcntl.lockf(file, fcntl.LOCK_UN, 1, self._byte)
        return True

    def _version(self):
        slots = [os.pread(file, SLOT_BYTES, self._slot) for file in self._files]
        return [slot.ljust(SLOT_BYTES, b"\0") for slot in slots]

    def _lock(self, mode):
        try:
            for file in self._files:
                fcntl.lockf(file, mode | fcntl.LOCK_NB, 1, self._byte)
        except (BlockingIOError, PermissionError):
            return False
        return True


def main():
    locks = {}
    for line in sys.stdin:
        step, key = line.split()
        if key not in locks:
            locks[key] = OldLock(key)
        if getattr(locks[key], step)():
            print("yes", flush=True)
        else:
            print("no", flush=True)


if __name__ == "__main__":
    main()
