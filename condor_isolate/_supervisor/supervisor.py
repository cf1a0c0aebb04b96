"""Accept requests inside someone else's process: from any thread, across forks, until exit."""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..errors import IsolateError, OutcomeUnknown, PoolClosed, PoolFull
from . import descriptors, engines, leaving
from .machine import Limits, Machine
from .observer import Observer, PoolEvent
from .process import Launch
from .runner import Runner
from .steps import Lease, Request

_supervisors: set[weakref.ref[Supervisor]] = set()  # Unlike a WeakSet, it is copied in one step.


class Supervisor:
    def __init__(
        self,
        limits: Limits,
        launch: Launch,
        max_pending: int | None = None,
        on_event: Callable[[PoolEvent], object] | None = None,
    ) -> None:
        self.closed = False
        self._limits = limits
        self._launch = launch
        self._max_pending = max_pending
        self._on_event = on_event
        self._reset(echo=False)
        _supervisors.add(weakref.ref(self, _supervisors.discard))

    def _reset(self, *, echo: bool) -> None:
        self.observer = Observer(self._on_event)
        self.observer.echo = echo
        self.callbacks = Runner("callbacks", "concurrent.futures", threads=64)
        #: For futures that cannot be resolved at once. They must not wait behind callbacks.
        self.results = Runner("results", None, threads=64)
        self._engines = engines.Engines(self._limits, self._launch, self.observer, self._finished)
        if self.closed:
            self._engines.close()
        self._pending: set[Request] = set()
        self._finishing: Request | None = None
        self._failed: dict[Request, Exception] | None = None  # keyed ones, while winding up
        self._user = os.geteuid(), os.getegid()
        self._pid = os.getpid()  # Last: other threads go ahead once they see this.

    def warm_up(self) -> None:
        """Start the workers, and return once the first exists."""
        self._notice_fork()
        begun = threading.Event()

        def begin(machine: Machine, now: float) -> None:
            machine.advance(now)
            begun.set()

        with suppress(OSError):  # The first request will try again, and say why.
            if self._engines.post(begin):
                begun.wait(1)

    def start(self, request: Request, *, even_if_closed: bool = False) -> None:
        """Accept a request, or raise."""
        if self._pid != os.getpid():
            self._notice_fork()
        if self._user != (os.geteuid(), os.getegid()):  # The workers have what the host gave up.
            self._engines.tell(lambda machine, now: machine.renew())
            self._user = os.geteuid(), os.getegid()
        if self.closed and not even_if_closed:
            raise PoolClosed(f"cannot {request.label}: the pool was shut down")
        if self._max_pending is not None and len(self._pending) >= self._max_pending:
            raise PoolFull(
                f"cannot {request.label}: the pool already holds {self._max_pending:,} requests; "
                "wait for some, or raise max_pending"
            )
        self._pending.add(request)
        try:
            self._engines.submit(request)
        except OSError as error:
            self._pending.discard(request)
            raise engines.start_error(error) from error

    def withdraw(self, request: Request) -> None:
        self._pending.discard(request)
        self._engines.tell(lambda machine, now: machine.withdraw(request, now))

    def abort(self, request: Request) -> None:
        self._engines.tell(lambda machine, now: machine.abort(request, now))

    def release(self, lease: Lease, *, keep_worker: bool) -> None:
        self._notice_fork()
        self._engines.tell(lambda machine, now: machine.release(lease, keep_worker))
        self._engines.run_parked()

    def worker_pids(self) -> list[int]:
        self._notice_fork()
        seats = [
            seat for engine in self._engines.all.copy() for seat in engine.seats.copy().values()
        ]
        return [seat.process.pid for seat in seats if seat.kill_at is None]

    def stats(self) -> dict[str, Any]:
        import psutil

        memory = {}
        for pid in self.worker_pids():
            with suppress(psutil.Error, OSError):
                memory[pid] = psutil.Process(pid).memory_info().rss
        workers = [w for engine in self._engines.all.copy() for w in engine.machine.workers.copy()]
        running = sum(bool(worker.request) for worker in workers)
        queued = max(len(self._pending) - running, 0)
        now = {"running": running, "queued": queued, "workers": len(memory), "worker_rss": memory}
        return {**self.observer.stats(), **now}

    def close(self, *, wait: bool = False, cancel: bool = False) -> None:
        """Refuse new requests, and end the workers after the last."""
        self._notice_fork()
        self.closed = True
        if cancel:
            for request in self._pending.copy():
                request.sink.cancel()
        self._engines.close()
        if wait and self._engines.join():
            self._flush(leaving.PATIENCE)

    def wind_up(self) -> None:
        """Give keyed requests their chance, end the rest, and report the keyed that failed."""
        self._notice_fork()
        failed: dict[Request, Exception] = {}
        self._failed = failed
        left = leaving.await_keyed(self._pending)
        self._failed = None
        for request in self._pending.copy():
            self.abort(request)
        leaving.report(left, failed.copy())
        self._engines.close()
        self._engines.join(leaving.PATIENCE)
        self._flush(1.0)

    def _flush(self, patience: float) -> None:
        self.results.flush(1.0)
        self.callbacks.flush(patience)
        self.observer.flush(1.0)

    def _finished(self, request: Request, value: Any, error: Exception | None) -> None:
        if error is not None:
            if isinstance(error, OutcomeUnknown):
                self.observer.report("unknown", str(error), None, str(request))
            if request.key and (failed := self._failed) is not None:
                failed[request] = error
        self._finishing = request  # so that a fork from here on still finds it
        self._pending.discard(request)  # first, so that whoever wakes finds room in the pool
        request.sink.finish(value, error)
        self._finishing = None

    def _notice_fork(self) -> None:
        """Start afresh in a child. A fork from C runs no hooks, so this is also called on use."""
        if self._pid == os.getpid():
            return
        with descriptors.guard():
            if self._pid == os.getpid():
                return
            descriptors.close_inherited()
            self._engines.abandon()
            for queue in (self.observer, self.callbacks, self.results):
                queue.clear()  # Under gevent their threads live on.
            inherited = [*self._pending, *filter(None, [self._finishing])]
            self._reset(echo=self.observer.echo)
        for request in inherited:
            request.sink.orphan(
                IsolateError(f"this {request.label} was made before the fork; the parent has it")
            )


def _living() -> list[Supervisor]:
    return [supervisor for each in _supervisors.copy() if (supervisor := each())]


def _after_fork() -> None:
    for supervisor in _living():
        supervisor._notice_fork()


def catch_up() -> None:
    """Wait for keyed requests that make progress, and for the logs, but leave the pools open."""
    for supervisor in _living():
        supervisor._notice_fork()
        leaving.await_keyed(supervisor._pending)
        supervisor.observer.flush(1.0)


def at_exit() -> None:
    if not engines.exiting:
        engines.exiting = True
        for supervisor in _living():
            supervisor.wind_up()


os.register_at_fork(after_in_child=_after_fork)
atexit.register(at_exit)
leaving.when_child_ends(at_exit)
