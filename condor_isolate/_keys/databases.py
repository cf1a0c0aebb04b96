"""Connections to SQLite and PostgreSQL. All that differs between the two is here."""

from __future__ import annotations

import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from ..errors import KeyStoreError

T = TypeVar("T")
Row = tuple[Any, ...]

_TIMEOUT = 10  # seconds to wait for a connection, or for another's lock
_SLOW_FAILURE = 1.0  # After a failure that took this long, others fail at once for as long.
_SCHEMA_LOCK = 0x636F6E646F72  # the number of a lock of PostgreSQL's

# A connection that a forked child inherits is its parent's. Closing it would disturb the parent.
_inherited: list[object] = []
_databases: weakref.WeakSet[Database] = weakref.WeakSet()


class Session:
    """An open connection. Statements mark their parameters with `?`."""

    def __init__(self, connection: Any, mark: str) -> None:
        self._connection = connection
        self._mark = mark
        self.pid = os.getpid()

    def rows(self, statement: str, values: Sequence[object]) -> list[Row]:
        return list(self._execute(statement, values).fetchall())

    def change(self, statement: str, values: Sequence[object] = ()) -> int:
        """Returns how many rows were changed."""
        return int(self._execute(statement, values).rowcount)

    def close(self) -> None:
        if self.pid == os.getpid():
            self._connection.close()
        else:
            _inherited.append(self._connection)

    __del__ = close

    def _execute(self, statement: str, values: Sequence[object]) -> Any:
        return self._connection.execute(statement.replace("?", self._mark), values)


class Database:
    """One connection, which is opened when it is needed, and again after an error or a fork."""

    name: str  #: It is fit to be shown.
    now: str  #: SQL for the database's time, in seconds since the epoch

    def __init__(self, prepare: Callable[[Session, bool], None]) -> None:
        """`prepare` gets each new connection, and whether the store's tables exist."""
        self._prepare = prepare
        self._session: Session | None = None
        self._lock = threading.RLock()
        self._failure = ""  # the text of the last error
        self._failing_until = 0.0
        self._keeps_connection = True
        _databases.add(self)

    def run(self, work: Callable[[Session], T]) -> T:
        """Call `work`, and again on a new connection if an old one has broken meanwhile."""
        try:
            return self._run(work)
        finally:
            if not self._keeps_connection:
                self.release()

    def release(self) -> None:
        """Keep no idle connection from here on. Work that is under way closes it when it ends."""
        self._keeps_connection = False
        if self._lock.acquire(blocking=False):
            try:
                self.close()
            finally:
                self._lock.release()

    def _run(self, work: Callable[[Session], T]) -> T:
        with self._lock:
            started = time.monotonic()
            while started >= self._failing_until:
                if self._session and self._session.pid != os.getpid():
                    self.close()
                was_open = self._session is not None
                try:
                    self._session = self._session or self._open()
                    return work(self._session)
                except Exception as error:
                    self._failure = self._without_secrets(str(error).strip() or repr(error))
                    self.close()  # This also ends a transaction that failed.
                if time.monotonic() - started > _SLOW_FAILURE:
                    self._failing_until = time.monotonic() + _SLOW_FAILURE
                elif not was_open:
                    break
            # The driver's own error is not attached, as it may quote a password.
            raise KeyStoreError(f"the key store {self.name} cannot be used: {self._failure}")

    def write(self, work: Callable[[Session], T], *, durable: bool = True) -> T:
        """Like `run`, in a transaction. If it is `durable`, it is on disk when this returns."""

        def transaction(session: Session) -> T:
            self._begin(session, durable)
            result = work(session)
            session.change("COMMIT")
            return result

        return self.run(transaction)

    def close(self) -> None:
        with self._lock:
            session = self._session
            self._session = None
            if session:
                with suppress(Exception):
                    session.close()

    def _open(self) -> Session:
        session = self._connect()
        if self._has_tables(session):
            self._prepare(session, True)
        else:
            self._begin_creating(session)
            self._prepare(session, False)
            session.change("COMMIT")
        return session

    def _without_secrets(self, text: str) -> str:
        return text

    def _connect(self) -> Session:
        raise NotImplementedError

    def _has_tables(self, session: Session) -> bool:
        raise NotImplementedError

    def _begin(self, session: Session, durable: bool) -> None:
        raise NotImplementedError

    def _begin_creating(self, session: Session) -> None:
        """Begin a transaction that no other creator of the tables can overlap."""
        self._begin(session, True)


class SQLite(Database):
    """A file, which the processes of one machine can share."""

    now = "((julianday('now') - 2440587.5) * 86400)"

    def __init__(self, path: str, prepare: Callable[[Session, bool], None]) -> None:
        super().__init__(prepare)
        self.name = path

    def _connect(self) -> Session:
        import sqlite3

        folder = os.path.dirname(self.name)
        if not os.path.isdir(folder):
            raise FileNotFoundError(f"the folder {folder} does not exist")
        session = Session(
            sqlite3.connect(
                self.name, timeout=_TIMEOUT, isolation_level=None, check_same_thread=False
            ),
            "?",
        )
        session.change("PRAGMA foreign_keys = ON")
        give_up = time.monotonic() + _TIMEOUT
        while True:
            try:
                session.rows("PRAGMA journal_mode = WAL", ())
                return session
            except sqlite3.OperationalError as error:
                # SQLite does not wait by itself if several processes open a new file at once.
                if "locked" not in str(error) or time.monotonic() > give_up:
                    raise
                time.sleep(0.01)

    def _has_tables(self, session: Session) -> bool:
        return bool(session.rows("PRAGMA table_info(condor_isolate_schema)", ()))

    def _begin(self, session: Session, durable: bool) -> None:
        if durable:
            session.change("PRAGMA synchronous = FULL")
        else:
            session.change("PRAGMA synchronous = NORMAL")
        session.change("BEGIN IMMEDIATE")


class PostgreSQL(Database):
    """A server, which several machines can share. No error shows its password."""

    now = "extract(epoch FROM clock_timestamp())"

    def __init__(self, url: str, prepare: Callable[[Session, bool], None]) -> None:
        super().__init__(prepare)
        self._url = url
        # A password that is not escaped can hold any character, so take the longest reading of it.
        address, *parameters = re.split(r"[?&]\w*password=", url)
        secrets = [*re.findall(r"(?s)://[^:]*:(.*)@", url), *parameters]
        self._secrets = set(filter(None, secrets))
        self.name = re.sub(r"(?s)(?<=://).*@|\?.*", "", address)

    def _without_secrets(self, text: str) -> str:
        from urllib.parse import unquote

        # An error about a malformed URL can quote any part of the password, as a host for one.
        wholes = self._secrets | set(map(unquote, self._secrets))
        parts = {part for secret in wholes for part in re.split(r"[@/?:#&=,\s]", secret) if part}
        for secret in sorted(wholes | parts, key=len, reverse=True):
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
        return text

    def _connect(self) -> Session:
        try:
            import psycopg
        except ImportError as error:
            raise ImportError(
                f"it needs the extra `postgres`, as in `pip install '.[postgres]'` ({error})"
            ) from None

        waiting: dict[str, Any] = {"connect_timeout": _TIMEOUT, "tcp_user_timeout": _TIMEOUT * 1000}
        options = {name: value for name, value in waiting.items() if name not in self._url}
        # A pooler such as PgBouncer cannot keep prepared statements or settings for a session.
        connection = psycopg.connect(self._url, autocommit=True, prepare_threshold=None, **options)
        return Session(connection, "%s")

    def _has_tables(self, session: Session) -> bool:
        return session.rows("SELECT to_regclass('condor_isolate_schema')", ())[0][0] is not None

    def _begin(self, session: Session, durable: bool) -> None:
        # A replica that is stopped in mid-transaction must not keep its rows locked.
        session.change(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{_TIMEOUT}s'; "
            f"SET LOCAL idle_in_transaction_session_timeout = '{_TIMEOUT // 2}s'"
        )

    def _begin_creating(self, session: Session) -> None:
        self._begin(session, True)
        session.rows(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})", ())


def _before_fork() -> None:
    """SQLite's locks go wrong in a child that inherits an open database, so close it first."""
    for database in list(_databases):
        if isinstance(database, SQLite) and database._lock.acquire(timeout=_TIMEOUT + 1):
            database.close()


def _after_fork_in_parent() -> None:
    for database in list(_databases):
        if isinstance(database, SQLite):
            with suppress(RuntimeError):
                database._lock.release()


def _after_fork_in_child() -> None:
    for database in list(_databases):
        database._lock = threading.RLock()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
