"""The records of keys. Each runs the product's own SQL, in memory and on a simulated wall clock.

SQLite stands in for PostgreSQL too. The product still treats that store as one that has no lock.
"""

import sqlite3

from condor_isolate import KeyStoreError
from condor_isolate._keys import store
from condor_isolate._keys.databases import Session, SQLite
from simulation.clock import EPOCH


class Record:
    """The contents of one database, from when it is first used until it is lost."""

    def __init__(self, databases, schema):
        connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        connection.create_function("simulated_time", 0, databases.wall_time)
        connection.execute("PRAGMA foreign_keys = ON")
        self.session = Session(connection, "?")
        schema.install(SQLite(":memory:", schema), self.session)
        self.lost_at = None


class Connection(SQLite):
    """One pool's way to a database. It can break before or after the database has acted."""

    now = "simulated_time()"

    def __init__(self, databases, place, schema):
        super().__init__(place, schema)
        self._real_path = place
        self._databases = databases

    def run(self, work):
        clock = self._databases.clock
        program = self._databases.kernel.current
        record = self._databases.record_at(self.name, self._schema)
        is_temporary = self.name.startswith("temporary")
        luck = 1.0
        if not is_temporary:
            luck = clock.random()
            if program.is_record_unwritable:
                self._fail(program)
        if luck < program.store_risk / 3:
            self._fail(program)
        if luck < program.store_risk:
            work(record.session)
            if luck < program.store_risk * 2 / 3:
                self._fail(program)
            clock.note("work in the store is repeated")  # The product does so on a new connection.
        program.asker.use_record(record, is_temporary)
        return work(record.session)

    def _fail(self, program):
        self._databases.clock.note("store fails", program.asker)
        program.note_trouble()
        raise KeyStoreError("connection lost")

    def _begin(self, session, durable):
        session.change("BEGIN")


class Databases:
    """All the databases of one schedule."""

    def __init__(self, clock, kernel):
        self.clock = clock
        self.kernel = kernel
        self.clock_error = 0.0  # the sum of their wall clock's steps
        self._records = {}
        self._temporaries = 0

    def replacements(self):
        """What to replace in the product while a schedule runs: the place, the name, the value."""
        return [
            (store, "SQLite", self._connect),
            (store, "HomeSQLite", self._connect),
            (store, "PostgreSQL", self._connect),
            (store, "TemporarySQLite", self._connect_to_temporary),
        ]

    def _connect(self, place, schema):
        return Connection(self, place, schema)

    def _connect_to_temporary(self, schema):
        self._temporaries += 1
        return Connection(self, f"temporary {self._temporaries}", schema)

    def record_at(self, place, schema):
        if place not in self._records:
            self._records[place] = Record(self, schema)
        return self._records[place]

    def wall_time(self):
        return EPOCH + self.clock.now + self.clock_error

    def close(self):
        for record in self._records.values():
            record.session.close()

    # Faults

    def step_clock(self):
        self.clock_error += self.clock.step("the database's")

    def lose_one(self):
        """A file is deleted, or a database is dropped and made anew."""
        places = [place for place in self._records if not place.startswith("temporary")]
        if places:
            self.clock.note("store lost")
            record = self._records.pop(self.clock.pick(*places))
            record.lost_at = self.clock.now
            record.session.close()
