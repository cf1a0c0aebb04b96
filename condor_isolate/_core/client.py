"""Turn a call of the pool or the drop-in into a request for the supervisor.

A `Client` is one set of workers, with all that the requests made to them share. A `Caller` builds
one of those requests.

A request keeps its caller's *context*: directory, environment, import path, settings and identity.
A worker takes all that on before it makes the call, so the call behaves as it would in the caller's
own process. A `Context` makes a `Snapshot` of it for each request.
"""

from __future__ import annotations

import copy
import itertools
import os
import sys
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from time import clock_gettime
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from .cell import Cell
from .future import BlockingSink, Future, FutureSink, attach_key, handle_interrupt, new_future
from .io_loop import Launch
from .options import Options, key_store_place, number, variables
from .plans import Blocking, Call, Failed, Lane, Lease, Plan, Policy, Request, Sink, replaying
from .scheduler import Limits
from .spawning import command
from .status import is_published
from .supervisor import Supervisor
from .wire.protocol import Invocation, MessageKind, Setting, Setup, message, raw_environment
from .wire.values import Decoder, Extend, Readers
from .worker.boot import boot

T = TypeVar("T")


_MAX_CACHES = 10_000
# The bindings cache security sessions, so a change to one of these needs another worker.
_IDENTIFYING = ("X509_USER_PROXY", "BEARER_TOKEN", "BEARER_TOKEN_FILE", "KRB5CCNAME")
_MAX_SNAPSHOTS = 256
# This is Linux's clock for C's `time()`. Python's `time` module has no name for it.
_CLOCK_REALTIME_COARSE = 5

_serials = itertools.count()


class Client:
    """A `WorkerPool` has one of these, and the drop-in modules share another.

    A new client sends and receives only Python's own types. `speaking` gives one that knows more.
    """

    def __init__(self, options: Options) -> None:
        options.check()
        self.options = options._replace(key_store=key_store_place(options.key_store))
        self.policy = Policy(options.max_replays, options.retry_for, options.settle_for)
        self.context = Context(options)
        max_rss = None
        if options.max_rss_mb is not None:
            max_rss = options.max_rss_mb * 2**20
        limits = Limits(options.workers, options.max_calls, max_rss)
        self.supervisor = Supervisor(
            limits,
            self.context.launch(),
            options.max_pending,
            options.on_event,
            publishes_status=is_published(options.publish_status),
        )
        self._caches: dict[Hashable, object] = {}
        self.generation: str | None = None  #: of the bindings; None for the workers' default
        self.extend: Extend = lambda value: None  #: encodes further types for a worker
        self.readers: Readers = {}  #: decode further types from a worker.
        self.decoder = Decoder(self.readers)
        self.answers = AnswerCache(self.context)

    def speaking(
        self, generation: str | None, extend: Extend, readers: Callable[[Client], Readers]
    ) -> Client:
        """A client of the same workers, for one generation of the bindings and further types."""
        other = copy.copy(self)
        other.generation = generation
        other.extend = extend
        other.readers = readers(other)
        other.decoder = Decoder(other.readers)
        other.answers = AnswerCache(self.context)
        return other

    def cache(self, kind: Callable[[], T], *key: Hashable) -> T:
        """The one result of `kind()` that is kept for `key`. It may be forgotten at any time."""
        if len(self._caches) > _MAX_CACHES:
            self._caches.clear()
        found = self._caches.get((kind, key))
        if found is None:  # `setdefault` is atomic, so threads that race agree on the result.
            found = self._caches.setdefault((kind, key), kind())
        return cast("T", found)


class Caller:
    """Builds one request: first its calls, then a plan that makes them, and then a future.

    It is made on the caller's thread, and notes the caller's directory, environment and deadline.
    """

    def __init__(
        self,
        client: Client,
        label: str,
        *,
        lane: Lane | None = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
        lease: Lease | None = None,
        makes_files: bool = True,
    ) -> None:
        """`label` names the request in errors and logs.

        Requests that wait for the same daemon share a *lane*, so that a stalled daemon holds up
        only its own.
        """
        if timeout is not None:
            number("timeout", timeout, zero=True)
        if hang_timeout is not None:
            number("hang_timeout", hang_timeout)
        if credentials is not None and not hasattr(credentials, "_grant"):
            raise TypeError(f"credentials must be Credentials, not {type(credentials).__name__}")
        self.client = client
        self.label = label
        self.what = label  #: how errors name the request, as in 'submit to schedd "ap1"'
        self.lane = lane
        self.daemon: str | None = None  #: the lane, as operators are shown it
        if lane is not None:
            self.daemon = str(lane)
        if hang_timeout is None:
            hang_timeout = client.options.hang_timeout
        self.hang_timeout = hang_timeout
        if timeout is None:
            timeout = client.options.timeout
        self.deadline: float | None = None
        if timeout is not None:
            self.deadline = time.monotonic() + timeout
        self.lease = lease
        snapshot = client.context.snapshot(client.generation, credentials, makes_files)
        self._snapshot = [snapshot]  # Copies of this caller share the list, and so any renewal.
        self.policy = client.policy
        if credentials is not None:
            self.policy = client.policy._replace(renew=partial(self._renew, credentials))

    @property
    def snapshot(self) -> Snapshot:
        return self._snapshot[0]

    @snapshot.setter
    def snapshot(self, snapshot: Snapshot) -> None:
        self._snapshot[0] = snapshot

    def outlast_lapses(self) -> None:
        """From now on, take a daemon's refusal for a lapse of credentials that may be renewed."""
        if self.snapshot.grant.can_be_renewed and not self.policy.outlasts_lapses:
            self.policy = self.policy._replace(outlasts_lapses=True)

    def _renew(self, credentials: Credentials, call: Call) -> Plan[bool]:
        """Read the credentials afresh, for `call` and later ones. Returns whether they differ."""
        try:
            grant = yield Blocking(credentials._grant)
        except Failed:
            return False
        if grant.subject != self.snapshot.grant.subject:
            return False
        self.snapshot = _snapshot(self.snapshot.context, grant)
        is_renewed = call.identity != self.snapshot.identity
        call.setup = self.snapshot.setup
        call.identity = self.snapshot.identity
        return is_renewed

    def call(self, invocation: Invocation[T]) -> Call:
        """Raises `TypeError` or `ValueError` for arguments that cannot be sent."""
        return Call(
            invocation.message(self.client.extend),
            self.client.decoder,
            setup=self.snapshot.setup,
            identity=self.snapshot.identity,
            hang_timeout=self.hang_timeout,
            lease=self.lease,
            lane=self.lane,
        )

    def plan(
        self, invocation: Invocation[T], *, slow: bool = False, limit: float | None = None
    ) -> Plan[T]:
        """The plan that makes one call, and repeats it as far as its rule allows.

        A `slow` call is known to take long, so it gets a lane in which it holds up no quick ones.
        One with a `limit` has hung after that many seconds, even if it seems to make progress.
        """
        call = self.call(invocation)
        if limit is not None:
            call.hang_timeout = min(limit, self.hang_timeout or limit)
            call.may_outlast_timeout = False
        if slow and self.lane:
            call.lane = self.lane._replace(is_slow=True)
        return replaying(call, self.policy, self.what, invocation.replay)

    def request(
        self,
        plan: Plan[object],
        sink: Sink,
        mutex: str | None = None,
        key: Callable[[], str] | None = None,
    ) -> Request:
        """A request to pass to `start`. `Request` explains the arguments."""
        return Request(
            plan,
            sink,
            label=self.label,
            lane=self.lane,
            daemon=self.daemon,
            mutex=mutex,
            made_at=time.monotonic(),
            deadline=self.deadline,
            key=key,
            lease=self.lease,
        )

    def future(
        self, plan: Plan[T], mutex: str | None = None, key: Callable[[], str] | None = None
    ) -> Future[T]:
        """Start the plan, and return the future of its result."""
        future = new_future(self.client.supervisor, key)
        request = self.request(plan, FutureSink(future), mutex, key)
        future._request = request
        self.start(request)
        return future

    def wait(
        self,
        plan: Plan[T],
        mutex: str | None = None,
        key: Callable[[], str] | None = None,
        *,
        even_if_closed: bool = False,
    ) -> T:
        """Run the plan, and return its result."""
        waiter = BlockingSink()
        request = self.request(plan, waiter, mutex, key)
        try:  # With `self.start`, Ctrl-C could come between its `try` and this one.
            self.client.supervisor.start(request, even_if_closed=even_if_closed)
            waiter.wait()
        except BaseException as interrupt:
            handle_interrupt(self.client.supervisor, request, interrupt)
            raise
        try:
            result: T = waiter.result()
        except KeyboardInterrupt as interrupt:
            attach_key(interrupt, key)
            raise
        return result

    def start(self, request: Request, *, even_if_closed: bool = False) -> None:
        """Hand the request to the supervisor. If this raises without a key, nothing is queued."""
        try:
            self.client.supervisor.start(request, even_if_closed=even_if_closed)
        except BaseException as interrupt:
            handle_interrupt(self.client.supervisor, request, interrupt)
            raise


def ask(client: Client, invocation: Invocation[T]) -> T:
    """Wait for a read that needs no daemon. It works after shutdown, as ads outlive their pool."""
    caller = Caller(client, invocation.name)
    return caller.wait(caller.plan(invocation), even_if_closed=True)


# The caller's context


class Grant(NamedTuple):
    """A *grant* is what `Credentials` give a call at one moment, as tokens can be renewed."""

    identity: str  #: It differs whenever the rest does. A worker serves one identity for life.
    env: dict[str, str]
    settings: list[Invocation[None]]  #: what a worker must do to take on this identity
    source: str = ""  #: Unlike `identity`, it stays the same across a renewal.
    can_be_renewed: bool = True
    subject: str = ""  #: whom its token names. A token of another is no renewal.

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
    #: What `setup` was made from
    context: Setup = Setup("/", None, {}, [], False, None, [])
    grant: Grant = _NO_GRANT

    @property
    def source(self) -> str:
        """Like `identity`, but it stays the same when the credentials are renewed."""
        return _identity(self.grant.source, {**self.context.env, **self.grant.env})

    def in_root(self) -> Snapshot:
        """The same in the root directory, for a request that outlives its own."""
        return _snapshot(self.context._replace(cwd="/"), self.grant)


def _snapshot(context: Setup, grant: Grant) -> Snapshot:
    env = {**context.env, **grant.env}
    settings = list(context.settings)
    for position, invocation in enumerate(grant.settings):
        name = f"credentials {position}"
        settings.append(Setting(name, 0, context.generation, invocation.encoded()))
    setup = message(MessageKind.SETUP, context._replace(env=env, settings=settings))
    serial = -1
    if context.settings:
        serial = context.settings[-1].serial
    return Snapshot(setup, _identity(grant.identity, env), serial, context, grant)


def _identity(of_grant: str, env: dict[str, str]) -> str:
    return "\0".join([of_grant, *(str(env.get(name)) for name in _IDENTIFYING)])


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
        key = (generation, umask, grant.identity, grant.source)
        if key not in snapshots:
            env = self._environment()
            path = self._path(cwd)
            context = Setup(cwd, umask, env, path, self._foreign, generation, list(settings))
            snapshots[key] = _snapshot(context, grant)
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
