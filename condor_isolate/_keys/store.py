"""The record of keys: each read and write of it, and its three kinds. One SQL serves them all.

|                         | Keeps callers apart by | Catches up with the schedd |
|-------------------------|------------------------|----------------------------|
| The default record      | A lock of the kernel   | For each key that it lacks |
| A named SQLite file     | A lock of the kernel   | Once                       |
| A named PostgreSQL      | A deadline             | Once                       |
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .._jobs.worker.marks import JOBS, KEY, USER, mark_of, user_value
from .._jobs.worker.trails import Trail
from .databases import Database, HomeSQLite, PostgreSQL, Row, Session, SQLite, TemporarySQLite
from .locks import KeyLock
from .schema import VERSION, KeySchema
from .worker import locking
from .worker.formats import digest
from .worker.lookup import Found, KeyedCluster
from .worker.scopes import Scope

# Where no lock can show that a caller is dead, its attempt has so many seconds, and more while the
# caller asks for them. The key of a dead caller waits that long.
_ATTEMPT_SECONDS = 15.0
_DEFAULT_LIFE = 400 * 86400  # seconds for which the default record keeps a key
_EXPIRED_AT_ONCE = 10  # keys, by each attempt
_FORGOTTEN_AT_ONCE = 5000
_THE_KEY = "scope = ? AND key = ?"
_NOTE_FROM_LIST = f"UPDATE condor_isolate_keys SET from_list = 1 WHERE {_THE_KEY} AND from_list = 0"
# The scopes in which a key has jobs or an attempt. The `IN` leads to the key by its index.
_USES = """condor_isolate_scopes JOIN condor_isolate_keys k ON k.scope = id AND k.key = ?
    WHERE k.scope IN (SELECT id FROM condor_isolate_scopes) AND (label IS NOT NULL OR EXISTS (
        SELECT 1 FROM condor_isolate_clusters c WHERE c.scope = k.scope AND c.key = k.key))"""
_SCHEMA = KeySchema()


class CaughtUp(NamedTuple):
    """How much of a schedd's history the record has."""

    newest: str | None = None  #: It has every key up to this record.
    departures: str | None = None  #: what `scopes.departures` gave before the history was read


class Intent(NamedTuple):
    """All that is needed to settle an attempt."""

    scope_id: str
    version: str  #: the key's version while it has this intent
    label: str
    attempt: str
    anchor: str | None
    seconds: float | None  #: how long the attempt may last; None if the key's lock alone shows that
    waited: float = 0.0  #: So many seconds have surely passed since it was written.


class Entry(NamedTuple):
    """What the record has of one key."""

    scope_id: str
    caught_up: CaughtUp | None  #: None if the record has never caught up with this scope
    version: str | None  #: None if it has nothing
    clusters: list[Found]
    intent: Intent | None
    is_adopted: bool  #: whether its latest clusters are known only from what the schedd showed
    #: Whether it was used under the schedd's name before this queue was born.
    is_from_earlier_queue: bool
    record_id: str  #: It changes if the record is lost and made anew.
    #: A schedd of another name, if a list of schedds has made that the key's home, for any user
    other_home: str | None = None

    @property
    def is_blank(self) -> bool:
        return not (self.clusters or self.intent or self.is_from_earlier_queue or self.other_home)


class Use(NamedTuple):
    """A scope in which a key has jobs, or an attempt that is not settled."""

    scope_id: str
    version: str
    scope: Scope
    is_from_list: bool  #: whether a call chose this schedd for the key from a list


class Elsewhere(NamedTuple):
    """What showed that no other schedd of a list has the key. An attempt needs that to hold still.

    With a named store, that is the store's id and the key's uses, none of which was its home.
    Without one, it is the version of the key's lock from before the schedds were asked.
    """

    record_id: str | None = None
    uses: list[Use] | None = None
    lock_version: bytes | None = None


class _KeyRow(NamedTuple):
    version: str
    adopted: int
    submitted: float
    label: str | None
    attempt: str
    anchor: str | None
    seconds: float | None
    waited: float


class KeyStore:
    """Every method blocks, and raises `KeyStoreError`. Each is safe to repeat."""

    def __init__(
        self,
        database: Database,
        lock_places: Callable[[], list[str]],
        *,
        is_named: bool,
        attempt_seconds: float | None = None,
        for_extensions: Database | None = None,
    ) -> None:
        """`for_extensions` is a second connection, on which these wait for no other key's work."""
        self.database = database
        self._for_extensions = for_extensions or database
        #: Every caller of a key uses a named store, whereas the default record is one of many.
        self.is_named = is_named
        self.attempt_seconds = attempt_seconds
        self._lock_places = lock_places
        self._now = database.now

    def lock(self, key: str) -> KeyLock:
        """The key's lock, not yet taken. This does not block."""
        return KeyLock(key, self._lock_places)

    def release(self) -> None:
        """Keep no idle connection from here on. This does not block."""
        self.database.release()
        self._for_extensions.release()

    def read(self, scope: Scope, given_name: str, key: str) -> Entry:
        """`given_name` is the schedd's name as the client has it, under which version 1 kept it."""
        # The scopes are read first, so the key can only be newer than what they say.
        select_scopes = (
            "SELECT id, born, first_run, newest, departures FROM condor_isolate_scopes "
            "WHERE identity = ? AND (schedd = ? OR schedd = ? AND born IS NULL)"
        )
        select_key = (
            "SELECT scope, version, adopted, submitted, k.label, attempt, anchor, seconds, waited, "
            "cluster, c.label, size, start, resolved, mark, awaits_files, trail "
            "FROM condor_isolate_keys k LEFT JOIN condor_isolate_clusters c USING (scope, key) "
            "WHERE key = ? AND scope IN ({}) ORDER BY cluster, digest"
        )
        # This ignores the user, since two schedds can have two names for one person.
        select_other_home = f"SELECT schedd FROM {_USES} AND from_list = 1 AND schedd <> ? LIMIT 1"

        def read(session: Session) -> Entry:
            # If the row is gone this fails, and a new connection makes the record anew.
            [(record_id,)] = session.rows("SELECT id FROM condor_isolate_schema")
            scopes = session.rows(select_scopes, [scope.user, scope.schedd, given_name.lower()])
            ids = [row[0] for row in scopes]
            rows = []
            if ids:
                rows = session.rows(select_key.format(", ".join("?" * len(ids))), [key, *ids])
            entry = _entry(record_id, scope, key, scopes, rows)
            for (other_home,) in session.rows(select_other_home, [key, scope.schedd]):
                entry = entry._replace(other_home=other_home)
            return entry

        return self.database.run(read)

    def uses_of(self, key: str) -> tuple[str, list[Use]]:
        """The record's id, and the uses of a key on any schedd and by anyone, oldest first."""

        def read(session: Session) -> tuple[str, list[Use]]:
            [(record_id,)] = session.rows("SELECT id FROM condor_isolate_schema")
            return record_id, _uses(session, key)

        return self.database.run(read)

    def adopt(self, scope_id: str, clusters: Sequence[KeyedCluster]) -> None:
        """Add clusters that the schedd shows, or note that their files have arrived."""
        self.database.write(lambda session: self._add(session, scope_id, clusters))

    def _add(self, session: Session, scope_id: str, clusters: Sequence[KeyedCluster]) -> None:
        add_key = (
            "INSERT INTO condor_isolate_keys (scope, key, version, adopted, changed, submitted) "
            f"VALUES (?, ?, '', 1, {self._now}, ?) ON CONFLICT DO NOTHING"
        )
        # Whoever has read the key without a cluster must not claim it. An intent prevents that too.
        # And a caller who has added one cluster without this record may have added others.
        change_version = (
            f"UPDATE condor_isolate_keys SET version = ?, adopted = 1 WHERE {_THE_KEY} "
            "AND label IS NULL AND NOT EXISTS (SELECT 1 FROM condor_isolate_clusters "
            f"WHERE {_THE_KEY} AND cluster = ? AND digest = ?)"
        )
        add_cluster = (
            "INSERT INTO condor_isolate_clusters VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (scope, key, cluster, digest) DO UPDATE SET awaits_files = 0 "
            "WHERE excluded.awaits_files < condor_isolate_clusters.awaits_files"
        )
        # Rivals that lock rows in one order cannot deadlock.
        ordered = sorted(clusters, key=lambda each: (each.key, each.found.identity))
        session.change_each(add_key, [(scope_id, key, found.queued_at) for key, found in ordered])
        rows = [(scope_id, key, *_columns(found)) for key, found in ordered]
        version = os.urandom(8).hex()
        session.change_each(change_version, [(version, *row[:2], *row[:4]) for row in rows])
        session.change_each(add_cluster, rows)

    def note_caught_up(self, entry: Entry, scope: Scope, caught_up: CaughtUp) -> None:
        """This does nothing if the record has been replaced since `entry` was read."""
        statement = (
            "INSERT INTO condor_isolate_scopes SELECT ?, ?, CAST(? AS BIGINT), ?, ?, ?, ? "
            "FROM condor_isolate_schema WHERE id = ? ON CONFLICT (id) "
            "DO UPDATE SET newest = excluded.newest, departures = excluded.departures "
            "WHERE excluded.first_run IN ('', condor_isolate_scopes.first_run)"
        )
        values = (entry.scope_id, *scope, *caught_up, entry.record_id)
        self.database.write(lambda session: session.change(statement, values), durable=False)

    def begin(
        self,
        key: str,
        seen: str | None,
        intent: Intent,
        submitted: float,
        elsewhere: Elsewhere | None = None,
    ) -> bool:
        """Write an intent durably. Return False instead in each of these cases.

        - The key's version is no longer `seen`, or the store has been replaced and so lacks it.
        - The key still has an intent, which a new one would hide.
        - The key has a cluster with these jobs. Recording a cluster leaves the version alone while
          there is an intent, so the version does not always show that.
        - With `elsewhere.uses`, the key has a further use, and no jobs here.
        """
        first_claim = f"""
            INSERT INTO condor_isolate_keys
            SELECT id, ?, ?, 0, {self._now}, ?, ?, ?, ?, CAST(? AS DOUBLE PRECISION), ?, 0
            FROM condor_isolate_scopes WHERE id = ?
            ON CONFLICT (scope, key) DO UPDATE SET adopted = 0
            WHERE condor_isolate_keys.version = excluded.version"""
        # `submitted` stays, as this attempt may be for a queue that has been replaced.
        later_claim = f"""
            UPDATE condor_isolate_keys SET version = ?, adopted = 0, changed = {self._now},
                label = ?, attempt = ?, anchor = ?, seconds = ?, waited = ?
            WHERE {_THE_KEY} AND (version = ? AND label IS NULL OR version = ?)"""
        scope_id, version, *details = intent

        def claim(session: Session) -> int:
            if _has_jobs_of(session, key, intent):
                return 0
            if elsewhere is not None and elsewhere.uses is not None:
                self.database.take_turn(session, locking.number_of(key))
                if _has_another_home(session, key, scope_id, elsewhere.uses):
                    return 0
            if not self.is_named:
                _drop(session, f"changed <= {self._now} - ?", _DEFAULT_LIFE, _EXPIRED_AT_ONCE)
            if seen is None:
                claims = session.change(first_claim, (key, version, submitted, *details, scope_id))
            else:
                claims = session.change(
                    later_claim, (version, *details, scope_id, key, seen, version)
                )
            if claims and elsewhere is not None:
                session.change(_NOTE_FROM_LIST, (scope_id, key))
            return claims

        return bool(self.database.write(claim))

    def extend(self, key: str, intent: Intent, seconds: float) -> bool:
        """Give an attempt more time, unless another has begun since. Then return False."""
        statement = (
            f"UPDATE condor_isolate_keys SET seconds = seconds + ? WHERE {_THE_KEY} AND version = ?"
        )
        values = (seconds, intent.scope_id, key, intent.version)
        return bool(self._for_extensions.write(lambda session: session.change(statement, values)))

    def note_waited(self, key: str, intent: Intent, seconds: float) -> None:
        """Let later callers go on from this wait, so that short waits add up."""
        statement = (
            f"UPDATE condor_isolate_keys SET waited = ? WHERE {_THE_KEY} AND version = ? "
            "AND waited < ?"
        )
        values = (seconds, intent.scope_id, key, intent.version, seconds)
        self.database.write(lambda session: session.change(statement, values), durable=False)

    def note_over(self, key: str, intent: Intent) -> None:
        """Say that an attempt in doubt can send no more, so that nobody waits for its time."""
        statement = (
            f"UPDATE condor_isolate_keys SET seconds = NULL WHERE {_THE_KEY} AND version = ?"
        )
        values = (intent.scope_id, key, intent.version)
        self.database.write(lambda session: session.change(statement, values), durable=False)

    def end(self, key: str, intent: Intent, outcome: Found | None) -> None:
        """Record an attempt's cluster, and clear its intent unless a later one has replaced it."""
        clear = (
            "UPDATE condor_isolate_keys SET label = NULL, attempt = NULL, anchor = NULL, "
            f"seconds = NULL, changed = {self._now} WHERE {_THE_KEY} AND version = ?"
        )

        def end(session: Session) -> None:
            if outcome:  # While the intent is there, this leaves the version as it is.
                self._add(session, intent.scope_id, [KeyedCluster(key, outcome)])
            session.change(clear, (intent.scope_id, key, intent.version))

        # If a power cut loses this write, the intent is still there to be settled.
        self.database.write(end, durable=False)

    def discard(self, scope_id: str, key: str, found: Found) -> None:
        """Drop a cluster, also if version 1 recorded it."""
        delete = (
            "DELETE FROM condor_isolate_clusters WHERE key = ? AND cluster = ? AND label = ? "
            "AND scope IN (SELECT id FROM condor_isolate_scopes WHERE id = ? OR born IS NULL) "
            "AND (mark = ? OR mark IS NULL)"
        )
        values = (key, *found.identity, scope_id, found.mark)
        self.database.write(lambda session: session.change(delete, values))

    def note_from_list(self, scope_id: str, key: str) -> None:
        """Make this scope the key's home for every later list of schedds."""
        self.database.write(lambda session: session.change(_NOTE_FROM_LIST, [scope_id, key]))

    def now(self) -> float:
        """The time on the database's clock, in seconds since the epoch."""
        rows = self.database.run(lambda session: session.rows(f"SELECT {self._now}"))
        return float(rows[0][0])

    def forget(self, before: float) -> int:
        """Drop some of the finished entries that last changed up to then. Returns how many."""

        def forget(session: Session) -> int:
            dropped = _drop(session, "label IS NULL AND changed <= ?", before, _FORGOTTEN_AT_ONCE)
            if dropped:  # The record no longer has all the keys of the history that it has read.
                session.change("UPDATE condor_isolate_scopes SET newest = NULL, departures = NULL")
            return dropped

        return self.database.write(forget)

    def needs_migration(self) -> bool:
        """Unlike every other method, this leaves a store of an earlier version as it is."""
        database = self.database
        version = database.peek(lambda session: _SCHEMA.version_in(database, session))
        return version not in (None, VERSION)

    def check(self) -> int:
        """Raise unless the store can be written. Returns how many keys it holds."""

        def count(session: Session) -> int:
            session.change("UPDATE condor_isolate_schema SET version = version")
            return int(session.rows("SELECT count(*) FROM condor_isolate_keys")[0][0])

        return self.database.write(count)


def _uses(session: Session, key: str) -> list[Use]:
    select = f"""
        SELECT id, version, schedd, born, first_run, identity, from_list FROM {_USES}
        ORDER BY submitted, id"""
    return [
        Use(scope_id, version, Scope(schedd, born or 0, first_run, user), bool(from_list))
        for scope_id, version, schedd, born, first_run, user, from_list in session.rows(
            select, [key]
        )
    ]


def _has_jobs_of(session: Session, key: str, intent: Intent) -> bool:
    select = f"SELECT 1 FROM condor_isolate_clusters WHERE {_THE_KEY} AND digest = ?"
    return bool(session.rows(select, [intent.scope_id, key, digest(intent.label)]))


def _has_another_home(session: Session, key: str, scope_id: str, known: list[Use]) -> bool:
    """Whether a rival may have given the key a home, by a use that is not among those `known`."""
    jobs_here = f"SELECT 1 FROM condor_isolate_clusters WHERE {_THE_KEY} LIMIT 1"
    if session.rows(jobs_here, [scope_id, key]):
        return False
    return any(use.scope_id != scope_id and use not in known for use in _uses(session, key))


def _drop(session: Session, condition: str, value: float, limit: int) -> int:
    """Delete up to `limit` keys. `condition` is SQL that takes the one `value`."""
    delete = (
        f"DELETE FROM condor_isolate_keys WHERE {condition} AND (scope, key) IN ("
        f"SELECT scope, key FROM condor_isolate_keys WHERE {condition} LIMIT ?)"
    )
    return session.change(delete, (value, value, limit))


# The three kinds


def named_store(place: str) -> KeyStore:
    """`place` is a path or a URL. Nothing is opened yet."""
    if place.startswith(("postgresql://", "postgres://")):
        return KeyStore(
            PostgreSQL(place, _SCHEMA),
            lock_places=lambda: [],
            is_named=True,
            attempt_seconds=_ATTEMPT_SECONDS,
            for_extensions=PostgreSQL(place, _SCHEMA),
        )
    file = SQLite(place, _SCHEMA)
    return KeyStore(file, lambda: [os.path.join(file.folder(), "")], is_named=True)


def default_record(state_home: str) -> KeyStore:
    """A home can be shared by machines, whose locks do not meet. So each has a file of its own."""
    host = os.uname().nodename
    machine_id = ""
    with suppress(OSError), open("/etc/machine-id") as id_file:
        machine_id = id_file.read()
    name = f"keys-{host.replace(os.sep, '_')}-{digest([machine_id, os.geteuid()])[:8]}.sqlite"
    file = HomeSQLite(os.path.join(state_home, "condor_isolate", name), _SCHEMA)

    def lock_places() -> list[str]:
        return [*locking.account_files(), os.path.join(file.folder(), "")]

    return KeyStore(file, lock_places, is_named=False)


def temporary_record() -> KeyStore:
    """It stands in for a default record that cannot be written, and ends with its pool."""
    return KeyStore(TemporarySQLite(_SCHEMA), locking.account_files, is_named=False)


# Between rows and records


def _entry(record_id: str, scope: Scope, key: str, scopes: list[Row], rows: list[Row]) -> Entry:
    """Read the rows of one key, from all scopes that have the schedd's name and the user's."""
    scope_id, caught_up = _own_scope(scope, scopes)
    entry = Entry(scope_id, caught_up, None, [], None, False, False, record_id)
    births = {scope_id: born for scope_id, born, *_ in scopes}
    clusters: dict[tuple[int, str], Found] = {}
    adoptions = []
    for scope_id, *columns in rows:
        key_row = _KeyRow(*columns[:8])
        found = _cluster(scope.user, key, columns[8:])
        born = births[scope_id]
        # Version 1 did not record the queue, so its keys count for any that was there at the time.
        is_inherited = born is None and key_row.submitted >= scope.born
        if scope_id != entry.scope_id and not is_inherited:
            may_have_jobs = found or key_row.label
            if may_have_jobs and _may_be_successor(scope, born, key_row.submitted):
                entry = entry._replace(is_from_earlier_queue=True)
            continue
        adoptions.append(key_row.adopted)
        if scope_id == entry.scope_id:
            entry = entry._replace(version=key_row.version)
        if key_row.label:
            version, _, _, label, attempt, anchor, seconds, waited = key_row
            intent = Intent(scope_id, version, str(label), attempt, anchor, seconds, waited)
            entry = entry._replace(intent=intent)
        if found:
            clusters[found.identity] = found  # A row that has a mark comes after one that has none.
    is_adopted = bool(adoptions) and all(adoptions)
    return entry._replace(clusters=list(clusters.values()), is_adopted=is_adopted)


def _own_scope(scope: Scope, scopes: list[Row]) -> tuple[str, CaughtUp | None]:
    """The id of this scope's row, and what that row says if it exists.

    The first of several twins gets an id that does not depend on its run. Callers on either side
    of a restart thus agree on it, even if neither has seen the other's row.
    """
    first_id = digest(scope._replace(first_run=""))
    twins = [row for row in scopes if row[1] == scope.born]
    for scope_id, _, first_run, *caught_up in sorted(twins, key=lambda row: row[0] != first_id):
        # A schedd that has restarted cannot say which twin it is, and is taken for the first.
        if scope.first_run in ("", first_run):
            return scope_id, CaughtUp(*caught_up)
    if twins:
        return digest(scope), None
    return first_id, None


def _may_be_successor(scope: Scope, other_born: int | None, submitted: float) -> bool:
    """Whether this queue came after a namesake, and after a submit to that namesake."""
    is_younger = other_born is None or other_born < scope.born
    return is_younger and int(submitted) <= scope.born


def _cluster(user: str, key: str, columns: list[Any]) -> Found | None:
    cluster, label, size, start, resolved, mark, awaits_files, trail = columns
    if cluster is None:
        return None
    if trail is not None:
        trail = Trail(*json.loads(trail))
    found = Found(cluster, label, size, None, start, resolved, mark_in_row(mark, user, key, label))
    return found._replace(awaits_files=bool(awaits_files), trail=trail)


def mark_in_row(mark: str | None, user: str, key: str, label: str) -> str:
    """The mark of a recorded cluster. Version 1 stored none, but did store all that makes one."""
    if mark is None:
        return mark_of({KEY: key, JOBS: label, USER: user_value(user)})
    return mark


def _columns(found: Found) -> Row:
    resolved = None
    if isinstance(found.resolved, str):  # Anyone can put anything into that attribute.
        resolved = found.resolved
    label = str(found.label)
    trail = None
    if found.trail is not None:
        trail = json.dumps(found.trail)
    details = (found.size, found.start, resolved, found.mark, int(found.awaits_files), trail)
    return found.cluster, digest(label), label, *details
