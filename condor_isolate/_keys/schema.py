"""The tables of a record of keys, and the migration from version 1. They are a stored format."""

from __future__ import annotations

import os

from ..errors import KeyStoreError
from .databases import Database, Session

VERSION = 2

# It has one row. Its random id tells this record from one that takes its place.
_SCHEMA_TABLE = "CREATE TABLE condor_isolate_schema (version INTEGER NOT NULL, id TEXT NOT NULL)"
_TABLES = (
    # A row says that the record has caught up with this scope. `newest` and `departures` say how
    # far: see `CaughtUp`. `born` is NULL in a scope of version 1, which knew a schedd only by name.
    """CREATE TABLE IF NOT EXISTS condor_isolate_scopes (
        id TEXT PRIMARY KEY, schedd TEXT NOT NULL, born BIGINT, first_run TEXT NOT NULL,
        identity TEXT NOT NULL, newest TEXT, departures TEXT)""",
    # `changed` is on the database's clock, and `submitted` on the schedd's. The columns from
    # `label` to `waited` are the intent, and `label` is NULL if there is none. `from_list` is 1 if
    # a call has chosen this schedd for the key from a list.
    """CREATE TABLE IF NOT EXISTS condor_isolate_keys (
        scope TEXT NOT NULL, key TEXT NOT NULL, version TEXT NOT NULL, adopted INTEGER NOT NULL,
        changed DOUBLE PRECISION NOT NULL, submitted DOUBLE PRECISION NOT NULL,
        label TEXT, attempt TEXT, anchor TEXT, seconds DOUBLE PRECISION,
        waited DOUBLE PRECISION NOT NULL DEFAULT 0, from_list INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (scope, key))""",
    "CREATE INDEX IF NOT EXISTS condor_isolate_keys_changed ON condor_isolate_keys (changed)",
    # A number can be given out twice, so the label tells clusters apart too. It can be too long for
    # an index, and its digest stands in. A cluster of version 1 has neither digest nor mark.
    # `trail` is a JSON list of the fields of a `Trail`.
    """CREATE TABLE IF NOT EXISTS condor_isolate_clusters (
        scope TEXT NOT NULL, key TEXT NOT NULL, cluster BIGINT NOT NULL, digest TEXT NOT NULL,
        label TEXT NOT NULL, size BIGINT NOT NULL, start TEXT, resolved TEXT, mark TEXT,
        awaits_files INTEGER NOT NULL, trail TEXT,
        PRIMARY KEY (scope, key, cluster, digest),
        FOREIGN KEY (scope, key) REFERENCES condor_isolate_keys ON DELETE CASCADE)""",
    "CREATE INDEX IF NOT EXISTS condor_isolate_numbers ON condor_isolate_clusters (cluster)",
    # How each job ended, as a JSON object: see `ends.py`.
    """CREATE TABLE IF NOT EXISTS condor_isolate_ends (
        scope TEXT NOT NULL, key TEXT NOT NULL, cluster BIGINT NOT NULL, digest TEXT NOT NULL,
        proc BIGINT NOT NULL, facts TEXT NOT NULL,
        PRIMARY KEY (scope, key, cluster, digest, proc),
        FOREIGN KEY (scope, key, cluster, digest) REFERENCES condor_isolate_clusters
            ON DELETE CASCADE)""",
)

# Renaming a table waits for those who are writing to it. A process of release 0.2.0 that still has
# the store open then finds none of its columns, so it fails before it submits anything.
_OLD_SCOPE = "schedd || ' ' || identity"
_FROM_VERSION_1 = (
    "ALTER TABLE condor_isolate_keys RENAME TO condor_isolate_old_keys",
    "ALTER TABLE condor_isolate_clusters RENAME TO condor_isolate_old_clusters",
    "ALTER TABLE condor_isolate_scopes RENAME TO condor_isolate_old_scopes",
    "DROP INDEX condor_isolate_keys_changed",
    *_TABLES,
    f"""INSERT INTO condor_isolate_scopes (id, schedd, first_run, identity)
        SELECT {_OLD_SCOPE}, schedd, '', identity FROM condor_isolate_old_scopes
        UNION SELECT {_OLD_SCOPE}, schedd, '', identity FROM condor_isolate_old_keys""",
    f"""INSERT INTO condor_isolate_keys
        SELECT {_OLD_SCOPE}, key, version, adopted, changed, changed,
            label, attempt, anchor, deadline - changed, 0, 0
        FROM condor_isolate_old_keys""",
    f"""INSERT INTO condor_isolate_clusters
        SELECT {_OLD_SCOPE}, key, cluster, '', label, size, start, resolved, NULL, 0, NULL
        FROM condor_isolate_old_clusters""",
    "DROP TABLE condor_isolate_old_clusters",
    "DROP TABLE condor_isolate_old_keys",
    "DROP TABLE condor_isolate_old_scopes",
)


class KeySchema:
    """The `Schema` of every record of keys."""

    def version_in(self, database: Database, session: Session) -> int | None:
        """None for a database that has no record yet. Raises for a version that we do not know."""
        if not database.has_table(session, "condor_isolate_schema"):
            return None
        rows = session.rows("SELECT version FROM condor_isolate_schema")
        if not rows:
            return None
        version = int(rows[0][0])
        if version > VERSION:
            raise KeyStoreError(f"it has schema version {version}, from a later condor_isolate")
        return version

    def is_current(self, database: Database, session: Session) -> bool:
        return self.version_in(database, session) == VERSION

    def install(self, database: Database, session: Session) -> None:
        version = self.version_in(database, session)  # A rival may have been quicker.
        if version == VERSION:
            return
        statements: tuple[str, ...] = _TABLES
        if version == 1:
            statements = _FROM_VERSION_1
        for statement in statements:
            session.change(statement)
        session.change("DROP TABLE IF EXISTS condor_isolate_schema")
        session.change(_SCHEMA_TABLE)
        record_id = os.urandom(8).hex()
        session.change("INSERT INTO condor_isolate_schema VALUES (?, ?)", [VERSION, record_id])
