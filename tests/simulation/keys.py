"""What the model's programs share for a key: a lock on one machine, or a key store.

The store is the real one, with its real SQL, in memory and on simulated time.
"""

import sqlite3

from condor_isolate._core.plans import Failed
from condor_isolate._core.wire.protocol import ErrorKind
from condor_isolate._keys import store
from condor_isolate._keys.databases import Session, SQLite


class Machine:
    """The lock and the version of the one key. tests/keys shows the real ones at work."""

    def __init__(self, clock):
        self.clock = clock
        self.holder = None  # the worker that has the lock
        self.version = b"0"

    def read_version(self):
        return None if self.holder else self.version

    def take(self, process, guard):
        if self.holder or not self.is_current(guard):
            self.clock.note("contended")
            raise Failed(RuntimeError("contended"), ErrorKind.CONTENDED)
        self.holder, self.version = process, guard.caller + str(self.clock.random()).encode()

    def is_current(self, guard):
        return self.version == guard.version or self.version.startswith(guard.caller)

    def free(self, process):
        if self.holder is process:
            self.holder = None


class _InMemory(SQLite):
    now = "simulated_time()"

    def __init__(self, clock):
        super().__init__(":memory:", store._prepare)
        self._clock = clock

    def _connect(self):
        connection = sqlite3.connect(":memory:", isolation_level=None)
        connection.create_function("simulated_time", 0, lambda: self._clock.now)
        return Session(connection, "?")


class Store(store.KeyStore):
    def __init__(self, clock):
        self.clock = clock
        self.database = _InMemory(clock)
        self._now = self.database.now

    def begin(self, scope, key, seen, version, intent, seconds):
        if super().begin(scope, key, seen, version, intent, seconds) is None:
            return self.clock.note("contended in the store")
        return self.clock.now + seconds
