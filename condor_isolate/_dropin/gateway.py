"""Send requests to the workers, for one generation of the bindings."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Protocol, TypeVar

from .._core.client import Caller, Client
from .._core.context import Grant
from .._core.plans import Crash, Lane, Lease, Plan
from .._core.shared import shared_client
from .._core.wire.operations import Invocation
from .._core.wire.protocol import AnyValue
from .._core.wire.values import encode
from .._daemons.schedd_caller import ScheddCaller
from ..errors import IsolateError, WorkerStartError
from . import values, warning
from .catalogue import Catalogue
from .worker.arguments import MethodCall, Recipe
from .worker.returning import Returned
from .worker.surface import Surface, describe

T = TypeVar("T")


class PinnedWorker:
    """A worker that is kept for objects that cannot be built again, until the last one is gone."""

    def __init__(self, client: Client) -> None:
        self.client, self.lease, self._pid = client, Lease(), os.getpid()
        #: Kills the worker.
        self.end = weakref.finalize(self, client.supervisor.release, self.lease, keep_worker=False)
        self.end.atexit = False

    def return_to_pool(self) -> None:
        self.end.detach()
        self.client.supervisor.release(self.lease, keep_worker=True)

    @property
    def lost(self) -> Crash | None:
        return self.lease.lost if self._pid == os.getpid() else Crash("left behind by a fork")


class OpenTransaction(Protocol):
    def _is_with(self, location: Mapping[str, str]) -> bool: ...

    def _add_call(self, submit: Recipe | None, call: MethodCall) -> object: ...


class SecurityManager(Protocol):
    def _grant(self) -> Grant: ...


class _ThreadBlocks(threading.local):
    """The `with` blocks of v1 that a thread is in."""

    transaction: OpenTransaction | None = None
    security_managers: tuple[SecurityManager, ...] = ()


def ask_for_surface(shared: Client, name: str) -> Surface:
    """Ask what a generation offers. Raises `ModuleNotFoundError` if the workers lack it."""
    client = shared.speaking(None, values.extend, lambda _: {})
    caller = Caller(client, f"import {name}", timeout=float("inf"))
    try:
        surface = caller.wait(caller.plan(describe(name)), even_if_closed=True)
    except WorkerStartError as error:
        if "cannot import the bindings" not in error.stderr:
            raise
        raise ModuleNotFoundError(f"No module named {name!r}", name=name) from error
    if surface is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return surface


class Gateway:
    def __init__(self, catalogue: Catalogue, shared: Client) -> None:
        """`shared` is the client whose workers described the `catalogue`."""
        self.catalogue, self.v1 = catalogue, catalogue.v1
        self.blocks = _ThreadBlocks()
        #: What the program has given to `classad.register`, by name.
        self.functions: dict[str, Callable[..., object]] = {}
        self._python = shared.options.python
        self._clients: tuple[Client, Client] | None = None  # the shared one, and our view of it

    @property
    def client(self) -> Client:
        shared = shared_client()
        if not self._clients or self._clients[0] is not shared:  # `configure` makes a new one.
            self._check_version(shared)
            readers = values.readers(self.catalogue)
            ours = shared.speaking(self.catalogue.name, values.extend, lambda _: readers)
            self._clients = shared, ours
        return self._clients[1]

    def _check_version(self, shared: Client) -> None:
        if shared.options.python == self._python:
            return
        name, ours = self.catalogue.name, self.catalogue.surface.version
        if (theirs := ask_for_surface(shared, name).version) != ours:
            raise WorkerStartError(
                f"{name} was imported as {ours}, but the workers now have {theirs}; "
                "call configure(python=...) before the import"
            )
        self._python = shared.options.python

    def pack(self, value: object, files: list[values.Borrowed] | None = None) -> bytes:
        """Encode a value for a worker. The program's files within it are added to `files`."""
        value = list(value) if type(value) is MethodCall else value
        return encode(value, partial(values.extend, files=files))

    def caller(
        self,
        label: str,
        pinned: PinnedWorker | None = None,
        *,
        lane: Lane | None = None,
        hang_timeout: float | None = None,
        makes_files: bool = True,
    ) -> Caller:
        """A call to a daemon has the identity of the thread's last `SecMan`."""
        managers = self.blocks.security_managers
        return Caller(
            pinned.client if pinned else self.client,
            label,
            lane=lane,
            hang_timeout=hang_timeout,
            credentials=managers[-1] if managers and lane else None,
            lease=pinned.lease if pinned else None,
            makes_files=makes_files,
        )

    def schedd_caller(
        self,
        label: str,
        schedd: Mapping[str, str],
        pinned: PinnedWorker | None = None,
        *,
        managers: Sequence[SecurityManager] | None = None,
        makes_files: bool = True,
    ) -> ScheddCaller:
        """The call has the identity of the last of `managers`, by default the thread's."""
        if managers is None:
            managers = self.blocks.security_managers
        return ScheddCaller(
            pinned.client if pinned else self.client,
            label,
            schedd,
            credentials=managers[-1] if managers else None,
            lease=pinned.lease if pinned else None,
            makes_files=makes_files,
        )

    def wait(
        self,
        caller: Caller,
        plan: Plan[T],
        mutex: str | None = None,
        key: Callable[[], str] | None = None,
    ) -> T:
        try:
            return caller.wait(plan, mutex, key, even_if_closed=True)
        except IsolateError as error:
            raise self.catalogue.catchable(error) from error.__cause__

    def ask(self, invocation: Invocation[T], label: str = "") -> T:
        """Wait for a read that needs no daemon."""
        caller = self.caller(label or invocation.name)
        return self.wait(caller, caller.plan(invocation))


def result_of(returned: Returned, files: Sequence[values.Borrowed] = ()) -> AnyValue:
    """A call's result, after repeating its warnings and its reading of the program's files."""
    for borrowed, progress in zip(files, returned.files):
        borrowed.advance(progress)
    for each in returned.warnings:
        warning.repeat(each)
    return returned.result
