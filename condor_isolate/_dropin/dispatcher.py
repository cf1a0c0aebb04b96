"""Send requests to the workers for one generation of the bindings, and deliver their results.

A `Dispatcher` is the drop-in's one way to the shared pool. It adds what the pool does not know: the
generation, the thread's `with` blocks, and errors that the program's handlers catch.

To repeat a warning of the bindings at the program's own line, this file uses a private name of the
standard library, `sys._getframe`.
"""

from __future__ import annotations

import builtins
import math
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FrameType
from typing import Any, Protocol, TypeVar

from .._core.client import Caller, Client, Credentials
from .._core.plans import Crash, Lane, Lease, Plan
from .._core.shared import shared_client
from .._core.wire.protocol import Invocation
from .._core.wire.values import encode
from .._daemons.schedd_caller import ScheddCaller
from ..errors import IsolateError, WorkerStartError
from . import values
from .catalogue import Catalogue
from .worker.arguments import MethodCall, Recipe
from .worker.returning import CaughtWarning, Returned
from .worker.surface import Surface, describe

T = TypeVar("T")

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
#: For each real module, the registry that `warnings` would keep in it of what has been shown.
_warning_registries: dict[str, dict[Any, Any]] = {}


def ask_for_surface(shared: Client, name: str) -> Surface:
    """Ask what a generation offers. Raises `ModuleNotFoundError` if the workers lack it."""
    client = shared.speaking(None, values.extend, lambda _: {})
    caller = Caller(client, f"import {name}", timeout=math.inf)
    try:
        surface = caller.wait(caller.plan(describe(name)), even_if_closed=True)
    except WorkerStartError as error:
        if "cannot import the bindings" not in error.stderr:
            raise
        raise ModuleNotFoundError(f"No module named {name!r}", name=name) from error
    if surface is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return surface


class LeasedWorker:
    """A worker that is held for objects that cannot be built again, until the last one is gone."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.lease = Lease()
        self._pid = os.getpid()
        #: Calling this kills the worker. So does dropping the last reference to this object.
        self.end = weakref.finalize(self, client.supervisor.release, self.lease, keep_worker=False)
        self.end.atexit = False

    def return_to_pool(self) -> None:
        self.end.detach()
        self.client.supervisor.release(self.lease, keep_worker=True)

    @property
    def lost(self) -> Crash | None:
        """How this process lost the worker, or None if it has not."""
        if self._pid != os.getpid():
            return Crash("left behind by a fork")
        return self.lease.lost


class OpenTransaction(Protocol):
    """What a `Schedd` needs of `transactions.Transaction`."""

    def _is_with(self, location: Mapping[str, str]) -> bool: ...

    def _add_call(self, submit: Recipe | None, call: MethodCall) -> object: ...


class _ThreadBlocks(threading.local):
    """The `with` blocks of v1 that a thread is in."""

    transaction: OpenTransaction | None = None
    #: Each is a `SecMan`. The last one says who the thread's calls to daemons are made for.
    security_managers: tuple[Credentials, ...] = ()


class Dispatcher:
    """Sends the requests of one generation's look-alikes to the shared pool."""

    def __init__(self, catalogue: Catalogue, shared: Client) -> None:
        """`shared` is the client whose workers described the `catalogue`."""
        self.catalogue = catalogue
        self.v1 = catalogue.v1
        self.blocks = _ThreadBlocks()
        #: What the program has given to `classad.register`, by name.
        self.functions: dict[str, Callable[..., object]] = {}
        self._python = shared.options.python
        #: The shared client and our view of it. As one value, they cannot get out of step.
        self._clients: tuple[Client, Client] | None = None

    @property
    def client(self) -> Client:
        """The shared client, speaking this generation."""
        shared = shared_client()
        if not self._clients or self._clients[0] is not shared:  # `configure` makes a new one.
            self._check_version(shared)
            readers = values.readers(self.catalogue)
            ours = shared.speaking(self.catalogue.name, values.extend, lambda _: readers)
            self._clients = shared, ours
        return self._clients[1]

    def _check_version(self, shared: Client) -> None:
        """The look-alikes were built for one release, so another interpreter must have the same."""
        if shared.options.python == self._python:
            return
        name = self.catalogue.name
        ours = self.catalogue.surface.version
        theirs = ask_for_surface(shared, name).version
        if theirs != ours:
            raise WorkerStartError(
                f"{name} was imported as {ours}, but the workers now have {theirs}; "
                "call configure(python=...) before the import"
            )
        self._python = shared.options.python

    def pack(self, value: object, files: list[values.LentFile] | None = None) -> bytes:
        """Encode a value for a worker. The program's files within it are added to `files`."""
        if type(value) is MethodCall:
            value = list(value)
        return encode(value, partial(values.extend, files=files))

    def caller(
        self,
        label: str,
        leased: LeasedWorker | None = None,
        *,
        lane: Lane | None = None,
        hang_timeout: float | None = None,
        makes_files: bool = True,
    ) -> Caller:
        """A new request. If it has a lane, it is for a daemon, and has the thread's identity."""
        managers = self.blocks.security_managers
        credentials = None
        if managers and lane:
            credentials = managers[-1]
        client, lease = self._client_and_lease(leased)
        return Caller(
            client,
            label,
            lane=lane,
            hang_timeout=hang_timeout,
            credentials=credentials,
            lease=lease,
            makes_files=makes_files,
        )

    def schedd_caller(
        self,
        label: str,
        schedd: Mapping[str, str],
        leased: LeasedWorker | None = None,
        *,
        managers: Sequence[Credentials] | None = None,
        makes_files: bool = True,
    ) -> ScheddCaller:
        """A new request with the identity of the last of `managers`, by default the thread's."""
        if managers is None:
            managers = self.blocks.security_managers
        credentials = None
        if managers:
            credentials = managers[-1]
        client, lease = self._client_and_lease(leased)
        return ScheddCaller(
            client, label, schedd, credentials=credentials, lease=lease, makes_files=makes_files
        )

    def _client_and_lease(self, leased: LeasedWorker | None) -> tuple[Client, Lease | None]:
        """A leased worker stays with its own client, even after `configure` has made a new one."""
        if leased:
            return leased.client, leased.lease
        return self.client, None

    def wait(
        self,
        caller: Caller,
        plan: Plan[T],
        mutex: str | None = None,
        key: Callable[[], str] | None = None,
    ) -> T:
        """Like `Caller.wait`, but our errors are `HTCondorException`s too."""
        try:
            return caller.wait(plan, mutex, key, even_if_closed=True)
        except IsolateError as error:
            raise self.catalogue.catchable(error) from error.__cause__

    def ask(self, invocation: Invocation[T], label: str = "") -> T:
        """Wait for a read that needs no daemon."""
        caller = self.caller(label or invocation.name)
        return self.wait(caller, caller.plan(invocation))


def result_of(returned: Returned, files: Sequence[values.LentFile] = ()) -> Any:
    """A call's result, after repeating its warnings and its reading of the program's files."""
    for file, progress in zip(files, returned.files):
        file.advance(progress)
    for warning in returned.warnings:
        repeat_warning(warning)
    return returned.result


def repeat_warning(caught: CaughtWarning) -> None:
    """Repeat a warning of the bindings, so that the program's filters treat it as the original."""
    category, message, file, line, module = caught
    kind = getattr(builtins, category, None)
    if not (isinstance(kind, type) and issubclass(kind, Warning)):
        kind = UserWarning
    if module:
        registry = _warning_registries.setdefault(module, {})
        warnings.warn_explicit(message, kind, file, line, module, registry)
        return
    # The bindings blamed their caller, which is the first frame outside this package.
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame = frame.f_back
        level += 1
    warnings.warn(message, kind, stacklevel=level)
