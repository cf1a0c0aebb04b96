"""Connections to SQLite and PostgreSQL. All that differs between the two is here."""

from __future__ import annotations

import fcntl
import math
import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from typing import Any, Protocol, TypeVar

from ..errors import KeyStoreError

T = TypeVar("T")
Row = tuple[Any, ...]

_TIMEOUT = 10  # seconds to wait for a connection, or for another's lock
_SILENCE = 1.2  # times `_TIMEOUT`, after which a server's silence means that the connection is dead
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

    def rows(self, statement: str, values: Sequence[object] = ()) -> list[Row]:
        return list(self._execute(statement, values).fetchall())

    def change(self, statement: str, values: Sequence[object] = ()) -> int:
        """Returns how many rows were changed."""
        return int(self._execute(statement, values).rowcount)

    def change_each(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        """Run a statement for each row of values, without waiting for a server between them."""
        if rows:
            self._connection.cursor().executemany(statement.replace("?", self._mark), rows)

    def close(self) -> None:
        if self.pid == os.getpid():
            self._connection.close()
        else:
            _inherited.append(self._connection)

    __del__ = close

    def _execute(self, statement: str, values: Sequence[object]) -> Any:
        return self._connection.execute(statement.replace("?", self._mark), values)


class Schema(Protocol):
    """The tables that a database must have."""

    def is_current(self, database: Database, session: Session) -> bool: ...

    def install(self, database: Database, session: Session) -> None:
        """Make or migrate the tables, within a transaction that no other installer overlaps."""


class Database:
    """One connection, which is opened when it is needed, and again after an error or a fork."""

    name: str  #: It is fit to be shown.
    now: str  #: SQL for the database's time, in seconds since the epoch

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._session: Session | None = None
        self._lock = threading.RLock()
        self._failure = ""  # the text of the last error
        self._failing_until = 0.0
        self._keeps_connection = True
        self._is_installing = False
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
            if started < self._failing_until:
                raise self.error()
            if self._session and (self._session.pid != os.getpid() or self._is_replaced()):
                self.close()
            tries = 1
            if self._session:
                tries = 2
            for _ in range(tries):
                try:
                    self._session = self._session or self._open()
                    return work(self._session)
                except Exception as error:
                    self._note(error)
                    self.close()  # This also ends a transaction that failed.
            if time.monotonic() - started > _SLOW_FAILURE:
                self._failing_until = time.monotonic() + _SLOW_FAILURE
            raise self.error()

    def peek(self, work: Callable[[Session], T]) -> T:
        """Call `work` on a connection of its own, and leave the tables as they are."""
        try:
            with closing(self._connect()) as session:
                return work(session)
        except Exception as error:
            self._note(error)
        raise self.error()

    def _note(self, error: Exception) -> None:
        self._failure = self._without_secrets(str(error).strip() or repr(error))

    def error(self) -> KeyStoreError:
        """The last failure. The driver's own error is not attached, as it may quote a password."""
        return KeyStoreError(f"the key store {self.name} cannot be used: {self._failure}")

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
        if not self._schema.is_current(self, session):
            self._begin_installing(session)
            self._is_installing = True
            try:
                self._schema.install(self, session)
                session.change("COMMIT")
            finally:
                self._is_installing = False
        return session

    def has_table(self, session: Session, name: str) -> bool:
        raise NotImplementedError

    def take_turn(self, session: Session, number: int) -> None:
        """Wait until no other transaction has this number. SQLite has one writer in any case."""

    def _without_secrets(self, text: str) -> str:
        return text

    def _is_replaced(self) -> bool:
        """Whether the open connection would still work, but on data that nobody else sees."""
        return False

    def _connect(self) -> Session:
        raise NotImplementedError

    def _begin(self, session: Session, durable: bool) -> None:
        raise NotImplementedError

    def _begin_installing(self, session: Session) -> None:
        self._begin(session, True)


class SQLite(Database):
    """A file on a local disk, which the processes of one machine can share."""

    now = "((julianday('now') - 2440587.5) * 86400)"

    def __init__(self, path: str, schema: Schema) -> None:
        super().__init__(schema)
        self.name = path
        self._real_path = ""  # as it was when the connection was opened
        self._files_at_opening: list[int | None] = []

    def folder(self) -> str:
        """The folder that really holds the file. This opens the database if need be."""
        return self.run(lambda session: os.path.dirname(self._real_path))

    def _make_ready(self) -> None:
        folder = os.path.dirname(self.name)
        if not os.path.isdir(folder):
            raise FileNotFoundError(f"the folder {folder} does not exist")

    def _journal_mode(self) -> str:
        return "WAL"

    def _connect(self) -> Session:
        import sqlite3

        self._make_ready()
        self._real_path = os.path.realpath(self.name)
        self._clear_remains()
        connection = sqlite3.connect(
            self.name, timeout=_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        session = Session(connection, "?")
        session.change("PRAGMA foreign_keys = ON")
        give_up = time.monotonic() + _TIMEOUT
        while True:
            try:
                session.rows(f"PRAGMA journal_mode = {self._journal_mode()}")
                return session
            except sqlite3.OperationalError as error:
                # SQLite does not wait by itself if several processes open a new file at once.
                if "locked" not in str(error) or time.monotonic() > give_up:
                    raise
                time.sleep(0.01)

    def _open(self) -> Session:
        session = super()._open()
        self._files_at_opening = self._files()
        return session

    def _is_replaced(self) -> bool:
        if self._files() == self._files_at_opening:
            return False
        with suppress(OSError):
            self._clear_remains()  # Closing would write the old log into an emptied file.
        return True

    def _clear_remains(self) -> None:
        """Delete the log of a database that is gone or empty, as it would spoil a new one."""
        if self._files()[1] is None:
            return
        folder = os.open(os.path.dirname(self._real_path), os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            # The log is looked at first, as a new database gets it only after its first page.
            has_log = os.path.exists(f"{self._real_path}-wal")
            size = 0
            with suppress(FileNotFoundError):  # Any other error says nothing about the file.
                size = os.stat(self.name).st_size
            if has_log and not size:
                for suffix in ("", "-shm", "-wal"):
                    with suppress(FileNotFoundError):
                        os.unlink(self._real_path + suffix)
        finally:
            os.closerange(folder, folder + 1)

    def _files(self) -> list[int | None]:
        """The inodes of the database and of its log. An emptied database counts as missing."""
        inodes: list[int | None] = [None, None]
        with suppress(OSError):  # The log comes first, as it is made after the first page.
            inodes[1] = os.stat(f"{self._real_path}-wal").st_ino
        with suppress(OSError):
            status = os.stat(self.name)
            if status.st_size:
                inodes[0] = status.st_ino
        return inodes

    def has_table(self, session: Session, name: str) -> bool:
        return bool(session.rows(f"PRAGMA table_info({name})"))

    def _begin(self, session: Session, durable: bool) -> None:
        if durable:
            session.change("PRAGMA synchronous = FULL")
        else:
            session.change("PRAGMA synchronous = NORMAL")
        session.change("BEGIN IMMEDIATE")


class HomeSQLite(SQLite):
    """A file that may be on NFS or AFS, and whose folder is made when it is needed."""

    def _make_ready(self) -> None:
        os.makedirs(os.path.dirname(self.name), 0o700, exist_ok=True)

    def _journal_mode(self) -> str:
        """A write-ahead log syncs the disk a sixth as often, but maps a file into memory.

        Over a network, a full quota or an expired ticket would then kill the program with SIGBUS.
        So only a file on one of this machine's own block devices gets that log.
        """
        device = os.stat(os.path.dirname(self._real_path)).st_dev
        if os.path.exists(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}"):
            return "WAL"
        return "PERSIST"


class TemporarySQLite(SQLite):
    """A database for one connection alone. It is in memory while it is small."""

    def __init__(self, schema: Schema) -> None:
        super().__init__("", schema)

    def _make_ready(self) -> None:
        pass

    def _journal_mode(self) -> str:
        return "MEMORY"

    def _files(self) -> list[int | None]:
        return [None, None]


class PostgreSQL(Database):
    """A server, which several machines can share. No error shows its password."""

    now = "extract(epoch FROM clock_timestamp())"

    def __init__(self, url: str, schema: Schema) -> None:
        super().__init__(schema)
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

        database = weakref.proxy(self)

        class Connection(psycopg.Connection[Row]):
            def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
                return super().wait(_unless_silent(gen, database._patience()), *args, **kwargs)

        waiting: dict[str, Any] = {"connect_timeout": _TIMEOUT, "tcp_user_timeout": _TIMEOUT * 1000}
        options = {name: value for name, value in waiting.items() if name not in self._url}
        connection = Connection.connect(
            self._url,
            autocommit=True,
            prepare_threshold=None,  # A pooler such as PgBouncer cannot keep prepared statements.
            client_encoding="utf8",  # A database in SQL_ASCII would otherwise give bytes.
            **options,
        )
        return Session(connection, "%s")

    def _patience(self) -> float:
        """For how many seconds the server may be silent. A migration takes as long as it takes."""
        if self._is_installing:
            return math.inf
        return _TIMEOUT * _SILENCE

    def has_table(self, session: Session, name: str) -> bool:
        # Unlike `to_regclass`, this sees a table that was made while we waited for a lock.
        query = "SELECT 1 FROM pg_class WHERE relname = ? AND pg_table_is_visible(oid)"
        return bool(session.rows(query, [name]))

    def take_turn(self, session: Session, number: int) -> None:
        session.rows(f"SELECT pg_advisory_xact_lock({number % 2**63})")

    def _begin(self, session: Session, durable: bool) -> None:
        # A replica that is stopped in mid-transaction must not keep its rows locked. And a commit
        # must outlast a crash of the server, even if that is set to take the risk.
        session.change(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{_TIMEOUT}s'; "
            f"SET LOCAL idle_in_transaction_session_timeout = '{_TIMEOUT // 2}s'; "
            "SELECT set_config('synchronous_commit', 'on', true) "
            "WHERE current_setting('synchronous_commit') = 'off'"
        )

    def _begin_installing(self, session: Session) -> None:
        self._begin(session, True)
        session.rows(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")


def _unless_silent(exchange: Generator[Any, Any, T], seconds: float) -> Generator[Any, Any, T]:
    """Pass on one of psycopg's exchanges with the server, but give up after so long a silence.

    An exchange yields what it waits for. It is sent what has become ready, which ten times a second
    is nothing. No setting of the network notices a server process that has merely stopped.
    """
    heard_at = time.monotonic()
    ready = None
    while True:
        try:
            awaited = exchange.send(ready)
        except StopIteration as stop:
            result: T = stop.value
            return result
        ready = yield awaited
        if ready:
            heard_at = time.monotonic()
        elif time.monotonic() > heard_at + seconds:
            raise TimeoutError(f"the server was silent for {seconds:g} s")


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
