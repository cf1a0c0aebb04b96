"""What a request keeps of its caller: directory, environment, import path, settings, identity.

Keep a worker's answers for only as long as the worker would give the same ones.

Apart from its arguments, a call that needs no daemon can depend on the settings, the environment
and the clock. HTCondor reads the clock in whole seconds. So everything is forgotten when the second
changes, and nobody has to know which expressions or settings read it.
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
from typing import NamedTuple, Protocol, TypeVar

from .cell import Cell
from .options import Options, variables
from .process import Launch
from .spawning import command
from .wire.operations import Invocation
from .wire.protocol import AnyValue, MessageKind, Setting, Setup, message, raw_environment
from .worker.boot import boot

T = TypeVar("T")

# The bindings cache security sessions, so a change to one of these needs another worker.
_IDENTIFYING = ("X509_USER_PROXY", "BEARER_TOKEN", "BEARER_TOKEN_FILE", "KRB5CCNAME")
_serials = itertools.count()

_COARSE_CLOCK = 5  # Linux's CLOCK_REALTIME_COARSE, which is what C's `time()` reads


class Grant(NamedTuple):
    """Credentials as they are at one moment."""

    identity: str  #: It differs whenever the rest does. A worker serves one identity for life.
    env: dict[str, str]
    settings: list[Invocation[None]]  #: what a worker must do to take on this identity

    def __repr__(self) -> str:
        return f"<Grant {self.identity[:8]}>"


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
        environ = raw_environment()
        cwd, settings = _cwd(), self.settings
        state, snapshots = self._cache
        if state != (cwd, environ, _import_path(), settings) or len(snapshots) > 256:
            snapshots = {}
            self._cache = (cwd, dict(environ), _import_path().copy(), settings), snapshots
        grant = credentials._grant() if credentials is not None else None
        umask = self._last_umask if generation else None
        if generation and makes_files:  # It is slow to read, so only the drop-in does, if it must.
            umask = self._last_umask = _umask()
        key = generation, umask, grant and grant.identity
        if key not in snapshots:
            env = {**self._environment(), **(grant.env if grant else {})}
            identity = "\0".join(
                [grant.identity if grant else "", *map(str, map(env.get, _IDENTIFYING))]
            )
            granted = [
                Setting(f"credentials {n}", 0, generation, invocation.encoded())
                for n, invocation in enumerate(grant.settings if grant else ())
            ]
            path, all_settings = self._path(cwd), [*settings, *granted]
            setup = Setup(cwd, umask, env, path, self._foreign, generation, all_settings)
            serial = settings[-1].serial if settings else -1
            in_root = partial(message, MessageKind.SETUP, setup._replace(cwd="/"))
            snapshots[key] = Snapshot(message(MessageKind.SETUP, setup), identity, serial, in_root)
        return snapshots[key]

    def _environment(self) -> dict[str, str]:
        merged = {**os.environ.copy(), **self._env, "CONDOR_ISOLATE_KEY_STORE": None}  # a secret
        return {name: value for name, value in merged.items() if value is not None}

    def _path(self, cwd: str) -> list[str]:
        entries = [entry for entry in _import_path() if isinstance(entry, str)]
        path = [os.path.normpath(os.path.join(cwd, e)) for e in entries]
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


def _import_path(last: list[str] = sys.path) -> list[str]:
    """`sys.path`, which Python sets to None before it runs the last finalisers."""
    return last if sys.path is None else sys.path


def _umask() -> int | None:
    """Read the umask from /proc. `os.umask` would change it for a moment, for every thread."""
    with suppress(OSError, IndexError):
        status = os.open("/proc/self/status", os.O_RDONLY)  # The last finalisers have no `open`.
        try:
            return int(os.read(status, 256).split(b"\nUmask:")[1].split()[0], 8)
        finally:
            os.closerange(status, status + 1)  # gevent puts `os.close` off until later
    return None


def _cwd() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return f"/proc/{os.getpid()}/cwd"  # which still leads into the deleted folder


class Memory:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._current: tuple[object, dict[Hashable, AnyValue]] = (None, {})

    def entries(self) -> dict[Hashable, AnyValue]:
        """What is known now. Call this before asking a worker, and add its answer to the result."""
        second, settings = clock_gettime(_COARSE_CLOCK) // 1, self._context.settings
        basis, entries = self._current
        if basis != (second, settings, raw_environment()):
            entries = {}
            self._current = (second, settings, dict(raw_environment())), entries
        return entries
