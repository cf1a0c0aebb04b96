"""The key store's tables, and each read and write of them. The same SQL serves every database.

The schema is a stored format. A later release must open version 1, or migrate it.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import KeyStoreError
from .databases import Database, PostgreSQL, Session, SQLite
from .worker.lookup import Found, KeyedCluster

_SCHEMA_VERSION = 1
_TABLES = (
    # The schedds and identities whose earlier keys have been taken over.
    """CREATE TABLE IF NOT EXISTS condor_isolate_scopes (
        schedd TEXT NOT NULL, identity TEXT NOT NULL, PRIMARY KEY (schedd, identity))""",
    # The columns from `label` to `deadline` are the intent. `label` is NULL if there is none.
    """CREATE TABLE IF NOT EXISTS condor_isolate_keys (
        schedd TEXT NOT NULL, identity TEXT NOT NULL, key TEXT NOT NULL,
        version TEXT NOT NULL, adopted INTEGER NOT NULL, changed DOUBLE PRECISION NOT NULL,
        label TEXT, attempt TEXT, anchor TEXT, deadline DOUBLE PRECISION,
        PRIMARY KEY (schedd, identity, key))""",
    "CREATE INDEX IF NOT EXISTS condor_isolate_keys_changed ON condor_isolate_keys (changed)",
    """CREATE TABLE IF NOT EXISTS condor_isolate_clusters (
        schedd TEXT NOT NULL, identity TEXT NOT NULL, key TEXT NOT NULL, cluster BIGINT NOT NULL,
        label TEXT NOT NULL, size BIGINT NOT NULL, start TEXT, resolved TEXT,
        PRIMARY KEY (schedd, identity, key, cluster),
        FOREIGN KEY (schedd, identity, key) REFERENCES condor_isolate_keys ON DELETE CASCADE)""",
)
_THE_KEY = "schedd = ? AND identity = ? AND key = ?"
_ADD_CLUSTER = (
    "INSERT INTO condor_isolate_clusters VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
)
_GRACE = 1.0  # seconds after a deadline, for the kill to take effect and for clocks that drift
_FORGOTTEN_AT_ONCE = 5000


class Scope(NamedTuple):
    """Keys are separate for each schedd, and for each identity that it reports."""

    schedd: str
    identity: str


class Intent(NamedTuple):
    """All that is needed to settle an attempt."""

    label: str
    attempt: str
    anchor: str | None


class Entry(NamedTuple):
    """What the store has of one key."""

    version: str | None  #: None if it has nothing
    clusters: list[Found]
    intent: Intent | None = None
    is_overdue: bool = False  #: whether the intent's attempt surely can no longer commit
    is_adopted: bool = False  #: whether it is known only from what the schedd still showed


class KeyStore:
    """Every method blocks, and raises `KeyStoreError`. Each is safe to repeat."""

    def __init__(self, place: str) -> None:
        """`place` is a path or a URL. Nothing is opened yet."""
        self.database: Database
        if place.startswith(("postgresql://", "postgres://")):
            self.database = PostgreSQL(place, _prepare)
        else:
            self.database = SQLite(place, _prepare)
        self._now = self.database.now

    def has_scope(self, scope: Scope) -> bool:
        """Whether the keys that the schedd had before this store have been taken over."""
        query = "SELECT 1 FROM condor_isolate_scopes WHERE schedd = ? AND identity = ?"
        return bool(self.database.run(lambda session: session.rows(query, scope)))

    def add_scope(self, scope: Scope) -> None:
        insert = "INSERT INTO condor_isolate_scopes VALUES (?, ?) ON CONFLICT DO NOTHING"
        self.database.write(lambda session: session.change(insert, scope))

    def adopt(self, scope: Scope, clusters: Sequence[KeyedCluster]) -> None:
        """Add clusters that were submitted without this store."""
        add_key = (
            "INSERT INTO condor_isolate_keys (schedd, identity, key, version, adopted, changed) "
            f"VALUES (?, ?, ?, '', 1, {self._now}) ON CONFLICT DO NOTHING"
        )

        def add(session: Session) -> None:
            # Rivals that lock rows in one order cannot deadlock.
            for key, found in sorted(clusters, key=lambda each: (each.key, each.found.cluster)):
                session.change(add_key, (*scope, key))
                session.change(_ADD_CLUSTER, (*scope, key, *_columns(found)))

        self.database.write(add)

    def read(self, scope: Scope, key: str) -> Entry:
        the_key = (*scope, key)
        select_key = (
            f"SELECT version, adopted, label, attempt, anchor, deadline < {self._now} "
            f"FROM condor_isolate_keys WHERE {_THE_KEY}"
        )
        select_clusters = (
            "SELECT cluster, label, size, NULL, start, resolved "
            f"FROM condor_isolate_clusters WHERE {_THE_KEY} ORDER BY cluster"
        )

        def read(session: Session) -> Entry:
            # The version is read first, so the clusters can only be newer than it.
            rows = session.rows(select_key, the_key)
            if not rows:
                return Entry(None, [])
            version, adopted, label, attempt, anchor, overdue = rows[0]
            intent = None
            if label:
                intent = Intent(label, attempt, anchor)
            clusters = [Found(*row) for row in session.rows(select_clusters, the_key)]
            return Entry(version, clusters, intent, bool(overdue), bool(adopted))

        return self.database.run(read)

    def begin(
        self, scope: Scope, key: str, seen: str | None, version: str, intent: Intent, seconds: float
    ) -> float | None:
        """Write an intent durably, if the key's version is still `seen`. Else return None.

        The result is the attempt's deadline on this machine's CLOCK_BOOTTIME. It is reckoned first,
        so it comes before the deadline in the store however long the write takes.
        """
        deadline = time.clock_gettime(time.CLOCK_BOOTTIME) + seconds
        claim = f"""
            INSERT INTO condor_isolate_keys
            VALUES (?, ?, ?, ?, 0, {self._now}, ?, ?, ?, {self._now} + ?)
            ON CONFLICT (schedd, identity, key) DO UPDATE SET
                version = excluded.version, adopted = 0, changed = excluded.changed,
                label = excluded.label, attempt = excluded.attempt, anchor = excluded.anchor,
                deadline = excluded.deadline
            WHERE condor_isolate_keys.version IN (?, excluded.version)"""
        values = (*scope, key, version, *intent, seconds + _GRACE, seen)
        if not self.database.write(lambda session: session.change(claim, values)):
            return None
        return deadline

    def end(self, scope: Scope, key: str, version: str | None, outcome: Found | None) -> None:
        """Record an attempt's cluster, and clear its intent unless a later one has replaced it."""
        clear = (
            "UPDATE condor_isolate_keys SET label = NULL, attempt = NULL, anchor = NULL, "
            f"deadline = NULL, changed = {self._now} WHERE {_THE_KEY} AND version = ?"
        )

        def end(session: Session) -> None:
            session.change(clear, (*scope, key, version))
            if outcome:
                session.change(_ADD_CLUSTER, (*scope, key, *_columns(outcome)))

        # If a power cut loses this write, the intent is still there to be settled.
        self.database.write(end, durable=False)

    def discard(self, scope: Scope, key: str, cluster: int) -> None:
        delete = f"DELETE FROM condor_isolate_clusters WHERE {_THE_KEY} AND cluster = ?"
        self.database.write(lambda session: session.change(delete, (*scope, key, cluster)))

    def now(self) -> float:
        """The time on the database's clock, in seconds since the epoch."""
        rows = self.database.run(lambda session: session.rows(f"SELECT {self._now}", ()))
        return float(rows[0][0])

    def forget(self, before: float) -> int:
        """Drop some of the finished entries that last changed up to then. Returns how many."""
        finished = "label IS NULL AND changed <= ?"
        delete = (
            f"DELETE FROM condor_isolate_keys WHERE {finished} AND (schedd, identity, key) IN ("
            f"SELECT schedd, identity, key FROM condor_isolate_keys WHERE {finished} LIMIT ?)"
        )
        values = before, before, _FORGOTTEN_AT_ONCE
        return self.database.write(lambda session: session.change(delete, values))

    def check(self) -> int:
        """Raise unless the store can be written. Returns how many keys it holds."""

        def count(session: Session) -> int:
            session.change("UPDATE condor_isolate_schema SET version = version", ())
            return int(session.rows("SELECT count(*) FROM condor_isolate_keys", ())[0][0])

        return self.database.write(count)


def _prepare(session: Session, has_tables: bool) -> None:
    """Make a new store, or see that an existing one has a schema that we know."""
    if not has_tables:
        session.change(
            "CREATE TABLE IF NOT EXISTS condor_isolate_schema (version INTEGER NOT NULL)"
        )
    versions = session.rows("SELECT version FROM condor_isolate_schema", ())
    if not versions:
        for statement in _TABLES:
            session.change(statement)
        session.change("INSERT INTO condor_isolate_schema VALUES (?)", (_SCHEMA_VERSION,))
    elif versions[0][0] != _SCHEMA_VERSION:
        raise KeyStoreError(f"it has schema version {versions[0][0]}, from a later condor_isolate")


def _columns(found: Found) -> tuple[object, ...]:
    resolved = None
    if isinstance(found.resolved, str):  # Anyone can put anything into that attribute.
        resolved = found.resolved
    return found.cluster, str(found.label), found.size, found.start, resolved
