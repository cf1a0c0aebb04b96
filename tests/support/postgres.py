"""A real PostgreSQL on loopback, from Debian's package. Nothing is installed system-wide."""

import contextlib
import fcntl
import os
import pwd
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

import psycopg

from condor_isolate.testing import _keeper, _release
from support import wait_for

_SUITE, _VERSION = "trixie", "17"


def _programs():
    """The folder with `postgres` and `initdb`, which are fetched at the first call."""
    cache = Path(tempfile.gettempdir(), f"condor-isolate-postgresql-{os.geteuid()}")
    _release._claim(cache)
    root = cache / "root"
    folder = root / f"usr/lib/postgresql/{_VERSION}/bin"
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (cache / "ready").exists():
            return folder
        with tempfile.TemporaryDirectory(dir=cache) as apt:
            name = f"postgresql-{_VERSION}"
            for package in _release._download(_release._mirror(), _SUITE, name, Path(apt)):
                _release._run("dpkg", "-x", str(package), str(root))
        # They may need a newer glibc than the host's, and they find each other by their own path.
        loader = next(root.glob("usr/lib/*-linux-gnu*/ld*.so.*"))
        for program in (folder / "postgres", folder / "initdb"):
            binary = program.rename(program.with_suffix(".real"))
            command = [loader, "--argv0", program, "--library-path", loader.parent, binary]
            _write_script(program, command, '"$@"')
        (cache / "ready").touch()
    return folder


def _write_script(path, command, more=""):
    path.write_text(f"#!/bin/sh\nexec {shlex.join(map(str, command))} {more}\n")
    path.chmod(0o755)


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
        _write_script(folder / "serve", [*serve, "--jit=off", "--dynamic_shared_memory_type=mmap"])
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self._folder)

    def start(self):
        folder = self._folder
        command = [sys.executable, _keeper.__file__, os.getpid(), *self._ids, folder / "serve"]
        with open(folder / "log", "ab") as log:
            self._keeper = subprocess.Popen(
                [*map(str, command), folder], cwd=folder, stderr=log, start_new_session=True
            )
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
