"""What a request keeps of its caller: directory, environment, import path, settings, identity.

A worker takes all that on before it makes the call, so the call behaves as it would in the caller's
own process. A `Context` makes a `Snapshot` of it for each request.
"""

from __future__ import annotations

import copy
import itertools
import os
import sys
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from time import clock_gettime
from typing import Any, NamedTuple, Protocol, TypeVar

from .cell import Cell
from .options import Options, variables
from .process import Launch
from .spawning import command
from .wire.operations import Invocation
from .wire.protocol import MessageKind, Setting, Setup, message, raw_environment
from .worker.boot import boot

T = TypeVar("T")

# The bindings cache security sessions, so a change to one of these needs another worker.
_IDENTIFYING = ("X509_USER_PROXY", "BEARER_TOKEN", "BEARER_TOKEN_FILE", "KRB5CCNAME")
_MAX_SNAPSHOTS = 256
# This is Linux's clock for C's `time()`. Python's `time` module has no name for it.
_CLOCK_REALTIME_COARSE = 5

_serials = itertools.count()


class Grant(NamedTuple):
    """A *grant* is what `Credentials` give a call at one moment, as tokens can be renewed."""

    identity: str  #: It differs whenever the rest does. A worker serves one identity for life.
    env: dict[str, str]
    settings: list[Invocation[None]]  #: what a worker must do to take on this identity

    def __repr__(self) -> str:
        return f"<Grant {self.identity[:8]}>"


_NO_GRANT = Grant("", {}, [])


class Credentials(Protocol):
    """Whatever can say who a call is made for."""

    def _grant(self) -> Grant: ...


class Snapshot(NamedTuple):
    """The caller's context at one moment."""

    setup: bytes  #: the SETUP message that puts a worker into it
    identity: str  #: Only a worker with this identity may serve the request.
    settings: int  #: a number that changes whenever the settings do
    #: Gives a `setup` in the root directory, for a request that outlives its own.
    setup_in_root: Callable[[], bytes] = bytes


class Context:
    """What a client's workers must take on: its options, and the settings made through it."""

    def __init__(self, options: Options) -> None:
        self._bindings = options.bindings
        self._python, self._foreign = options.interpreter()
        self._env = variables("env", options.env)
        config = variables("config", options.config)
        self._config = {f"_CONDOR_{name}": value or "" for name, value in config.items()}
        self._settings: Cell[tuple[Setting, ...]] = Cell(())
        # The state of the process, and its snapshots. They are one tuple, to be replaced at once.
        self._cache: tuple[object, dict[object, Snapshot]] = (None, {})
        self._last_umask: int | None = None
        self._first_sources = self._config_sources()

    @property
    def settings(self) -> tuple[Setting, ...]:
        return self._settings.get()

    def is_outdated(self) -> bool:
        """Whether the environment or the main configuration file has changed since the start."""
        return self._config_sources() != self._first_sources

    def _config_sources(self) -> tuple[dict[str, str], tuple[int, ...]]:
        """The environment, and what shows whether the main configuration file has changed."""
        env = self.config_environment()
        with suppress(OSError):
            status = os.stat(env.get("CONDOR_CONFIG", ""))
            return env, (status.st_ino, status.st_size, status.st_mtime_ns)
        return env, ()

    def launch(self) -> Launch:
        """How to start a worker."""
        env = self.config_environment()
        if self._foreign and "PYTHONHOME" not in self._env:
            env.pop("PYTHONHOME", None)
        first_call = boot(self._bindings, self._path(_cwd()), self._foreign)
        return Launch(command(self._python), env, first_call.message())

    def config_environment(self) -> dict[str, str]:
        """The environment in which the bindings read their configuration."""
        env = self._environment()
        overridden = {name.upper() for name in self._config}
        env = {name: value for name, value in env.items() if name.upper() not in overridden}
        if os.path.exists(env.get("CONDOR_CONFIG", "")):  # The caller may change directory.
            env["CONDOR_CONFIG"] = os.path.abspath(env["CONDOR_CONFIG"])
        return {**env, **self._config}

    def record(
        self,
        key: str,
        generation: str | None,
        invocation: Invocation[T],
        *,
        erases: Callable[[str], bool] = lambda key: False,
    ) -> None:
        """Add a setting, in place of those with the same key or one that it `erases`."""
        setting = Setting(key, next(_serials), generation, invocation.encoded())

        def with_setting(before: tuple[Setting, ...]) -> tuple[Setting, ...]:
            kept = [each for each in before if each.key != key and not erases(each.key)]
            return (*kept, setting)

        self._settings.update(with_setting)

    def take_settings(self, other: Context) -> None:
        """Share the other's settings from now on, so that a change in progress reaches both."""
        self._settings = other._settings

    def without(self, erases: Callable[[str], bool]) -> Context:
        """A copy that lacks some of the settings."""
        other = copy.copy(self)
        other._settings = Cell(tuple(each for each in self.settings if not erases(each.key)))
        return other

    def snapshot(
        self, generation: str | None, credentials: Credentials | None, makes_files: bool = True
    ) -> Snapshot:
        """The context now. Encoding one is slow, so each is reused until the process changes."""
        cwd = _cwd()
        settings = self.settings
        snapshots = self._snapshots_for(cwd, settings)
        grant = _NO_GRANT
        if credentials is not None:
            grant = credentials._grant()
        umask = None
        if generation:  # The umask is slow to read, so only the drop-in does that, if it must.
            umask = self._last_umask
            if makes_files:
                umask = _umask()
                self._last_umask = umask
        key = (generation, umask, grant.identity)
        if key not in snapshots:
            snapshots[key] = self._new_snapshot(cwd, umask, generation, settings, grant)
        return snapshots[key]

    def _snapshots_for(self, cwd: str, settings: tuple[Setting, ...]) -> dict[object, Snapshot]:
        """The snapshots that were made since the state of the process last changed."""
        environ = raw_environment()
        path = _import_path()
        state, snapshots = self._cache
        if state != (cwd, environ, path, settings) or len(snapshots) > _MAX_SNAPSHOTS:
            snapshots = {}
            state = (cwd, dict(environ), path.copy(), settings)
            self._cache = (state, snapshots)
        return snapshots

    def _new_snapshot(
        self,
        cwd: str,
        umask: int | None,
        generation: str | None,
        settings: tuple[Setting, ...],
        grant: Grant,
    ) -> Snapshot:
        env = {**self._environment(), **grant.env}
        identifying = [str(env.get(name)) for name in _IDENTIFYING]
        identity = "\0".join([grant.identity, *identifying])
        all_settings = list(settings)
        for number, invocation in enumerate(grant.settings):
            name = f"credentials {number}"
            all_settings.append(Setting(name, 0, generation, invocation.encoded()))
        setup = Setup(cwd, umask, env, self._path(cwd), self._foreign, generation, all_settings)
        serial = -1
        if settings:
            serial = settings[-1].serial
        in_root = partial(message, MessageKind.SETUP, setup._replace(cwd="/"))
        return Snapshot(message(MessageKind.SETUP, setup), identity, serial, in_root)

    def _environment(self) -> dict[str, str]:
        merged = {**os.environ.copy(), **self._env}
        merged.pop("CONDOR_ISOLATE_KEY_STORE", None)  # It may hold a password.
        return {name: value for name, value in merged.items() if value is not None}

    def _path(self, cwd: str) -> list[str]:
        """The import path for a worker, with every entry absolute."""
        entries = [entry for entry in _import_path() if isinstance(entry, str)]
        path = [os.path.normpath(os.path.join(cwd, entry)) for entry in entries]
        if not self._foreign:
            return path
        # Another interpreter can use the caller's own modules, but not our libraries.
        library = os.path.dirname(os.__file__)
        return [
            entry
            for entry in path
            if not entry.startswith(library)
            and not entry.endswith(("site-packages", "dist-packages", "lib-dynload"))
            and not os.path.basename(entry).startswith("python3")
        ]


class AnswerCache:
    """Keeps a worker's answers for only as long as the worker would give the same ones.

    Apart from its arguments, a call that needs no daemon can depend on the settings, the
    environment and the clock. HTCondor reads the clock in whole seconds. So everything is forgotten
    when the second changes, and nobody has to know which expressions or settings read it.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        # What the answers depend on, and the answers. They are one tuple, to be replaced at once.
        self._current: tuple[object, dict[Hashable, Any]] = (None, {})

    def entries(self) -> dict[Hashable, Any]:
        """What is known now. Call this before asking a worker, and add its answer to the result."""
        second = clock_gettime(_CLOCK_REALTIME_COARSE) // 1
        settings = self._context.settings
        basis, entries = self._current
        if basis != (second, settings, raw_environment()):
            entries = {}
            basis = (second, settings, dict(raw_environment()))
            self._current = (basis, entries)
        return entries


def _import_path(last: list[str] = sys.path) -> list[str]:
    """`sys.path`, which Python sets to None before it runs the last finalisers."""
    if sys.path is None:
        return last
    return sys.path


def _umask() -> int | None:
    """Read the umask from /proc. `os.umask` would change it for a moment, for every thread."""
    with suppress(OSError, IndexError):
        status = os.open("/proc/self/status", os.O_RDONLY)  # The last finalisers have no `open`.
        try:
            after_label = os.read(status, 256).split(b"\nUmask:")[1]
            return int(after_label.split()[0], 8)
        finally:
            os.closerange(status, status + 1)  # gevent puts `os.close` off until later
    return None


def _cwd() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return f"/proc/{os.getpid()}/cwd"  # which still leads into the deleted folder
