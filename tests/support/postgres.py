"""A real PostgreSQL on loopback, from Debian's package. Nothing is installed system-wide."""

import contextlib
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import psycopg

from support import debian, wait_for

_VERSION = "17"


def _programs():
    """The folder with `postgres` and `initdb`, which are fetched at the first call."""
    folder = f"usr/lib/postgresql/{_VERSION}/bin"
    programs = [f"{folder}/postgres", f"{folder}/initdb"]
    return debian.unpack("postgresql", f"postgresql-{_VERSION}", programs) / folder


class Postgres:
    """A server that asks for a password, and never outlives this process."""

    #: It has characters that a URL must escape.
    password = "Tr0ub@dor/Xyzzy%"

    def __enter__(self):
        programs = _programs()
        account = pwd.getpwuid(os.geteuid()) if os.geteuid() else pwd.getpwnam("nobody")
        self._ids = account.pw_uid, account.pw_gid
        self._folder = folder = Path(tempfile.mkdtemp(prefix="postgresql-"))
        for path in (folder, folder / "password"):
            if path != folder:
                path.write_text(self.password)
            os.chown(path, *self._ids)
        create = [programs / "initdb", "--no-sync", "--no-locale", "--encoding=UTF8", "-U", "keys"]
        create += ["--auth=scram-sha-256", "--pwfile=password", "data"]
        subprocess.run(create, cwd=folder, user=account.pw_uid, check=True, stdout=subprocess.PIPE)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        serve = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        self._command = [*serve, "--jit=off", "--fsync=off", "--dynamic_shared_memory_type=mmap"]
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self._folder)

    def start(self):
        self._keeper = debian.start_server(self._command, self._folder, self._ids)
        wait_for(self._answers, what="PostgreSQL to start")

    def stop(self, how=signal.SIGINT):
        """SIGINT is a clean shutdown. SIGQUIT is an immediate one, and the next start recovers."""
        if self._keeper.poll() is None:
            os.kill(int((self._folder / "data/postmaster.pid").read_text().split()[0]), how)
            self._keeper.wait()

    def url(self, database="postgres"):
        return f"postgresql://keys:{quote(self.password, '')}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"keys_{secrets.token_hex(6)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def execute(self, statement, url=None):
        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _answers(self):
        assert self._keeper.poll() is None, (self._folder / "log").read_text()
        with contextlib.suppress(psycopg.OperationalError):
            return self.execute("SELECT 1")
