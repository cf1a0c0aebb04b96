"""Keep an engine running inside someone else's process: across threads, forks and exit."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..errors import IsolateError, OutcomeUnknown, PoolClosed, PoolFull, WorkerStartError
from .engine import Action, Engine
from .machine import Limits, Machine
from .observer import Observer, PoolEvent, log
from .process import Launch
from .runner import Runner
from .steps import Expired, Failed, Lease, Request

EXIT_PATIENCE = 5.0  # seconds without progress after which exit stops waiting for submits
_LINGER = 1.0

_supervisors: weakref.WeakSet[Supervisor] = weakref.WeakSet()
_exited = False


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
        self._reset()
        _supervisors.add(self)

    def _reset(self) -> None:
        self.observer = Observer(self._on_event)
        self.callbacks = Runner("callbacks", threads=64)
        self._pid, self._user = os.getpid(), os.geteuid()
        self._pending: set[Request] = set()
        self._engine: Engine | None = None
        self._thread: threading.Thread | None = None
        self._inline: list[Engine] = []
        self._lock = threading.RLock()

    def warm_up(self) -> None:
        """Start the workers, and return once the first exists."""
        if not _exited:
            with suppress(OSError, RuntimeError):  # The first request will try again, and say why.
                begun = threading.Event()
                self.post(lambda machine, now: machine.advance(now))
                self.post(lambda machine, now: begun.set())
                begun.wait(1)

    def start(self, request: Request, *, even_if_closed: bool = False) -> None:
        """Accept a request, or raise."""
        if self._pid != os.getpid():  # a fork from C, which runs no hooks
            self._after_fork()
        if self._user != os.geteuid():  # The workers have privileges that the host gave up.
            self._tell(lambda machine, now: machine.close())
            self._user, self._engine = os.geteuid(), None
        if self.closed and not even_if_closed:
            raise PoolClosed(f"cannot {request.label}: the pool was shut down")
        if self._max_pending is not None and len(self._pending) >= self._max_pending:
            raise PoolFull(
                f"cannot {request.label}: the pool already holds {self._max_pending:,} requests; "
                "wait for some, or raise max_pending"
            )

        def submit(machine: Machine, now: float) -> None:
            machine.submit(request, now)

        self._pending.add(request)
        try:
            if not (_exited or sys.is_finalizing() or threading.current_thread() is self._thread):
                with suppress(RuntimeError):  # No thread can be had.
                    return self.post(submit)
            self._run_here(request, submit)
        except OSError as error:
            self._pending.discard(request)
            raise WorkerStartError(f"workers cannot start: {error}") from error

    def post(self, action: Action) -> None:
        engine = self._engine or self._new_engine()
        engine.post(action)
        if engine is not self._engine:  # It ended meanwhile.
            self._forward(engine)

    def withdraw(self, request: Request) -> None:
        self._pending.discard(request)
        self._tell(lambda machine, now: machine.withdraw(request, now))

    def abort(self, request: Request) -> None:
        self._tell(lambda machine, now: machine.abort(request, now))

    def release(self, lease: Lease, *, keep_worker: bool) -> None:
        self._tell(lambda machine, now: machine.release(lease, keep_worker))

    def worker_pids(self) -> list[int]:
        engine = self._engine if self._pid == os.getpid() else None
        seats = list(engine.seats.values()) if engine else []
        return [seat.process.pid for seat in seats if seat.kill_at is None]

    def stats(self) -> dict[str, Any]:
        import psutil

        memory = {}
        for pid in self.worker_pids():
            with suppress(psutil.Error):
                memory[pid] = psutil.Process(pid).memory_info().rss
        engine = self._engine
        running = sum(bool(w.request) for w in engine.machine.workers.copy()) if engine else 0
        queued = max(len(self._pending) - running, 0)
        now = {"running": running, "queued": queued, "workers": len(memory), "worker_rss": memory}
        return {**self.observer.stats(), **now}

    def close(self, *, wait: bool = False, cancel: bool = False) -> None:
        """Refuse new requests, and end the workers after the last."""
        if self._pid != os.getpid():
            self._after_fork()
        self.closed = True
        if cancel:
            for request in self._pending.copy():
                request.sink.cancel()
        thread = self._thread
        self._tell(lambda machine, now: machine.close())
        if wait and thread and thread is not threading.current_thread() and not sys.is_finalizing():
            thread.join()
            self.callbacks.flush(EXIT_PATIENCE)
            self.observer.flush(1.0)

    def wind_up(self) -> None:
        """Give submits their chance, end all requests, and report the submits left unfinished."""
        left = self._await_submits()
        for request in self._pending.copy():
            self.abort(request)
        thread = self._thread
        self._tell(lambda machine, now: machine.close())
        if thread:
            thread.join(EXIT_PATIENCE)
        for request in left:
            message = (
                f"the program ended before its {request.label} did, so the jobs may or may not be "
                f"queued. Submit again with key={request.key and request.key()!r} to finish it "
                "without duplicates."
            )
            log.error("%s", message)
            with suppress(Exception):
                warnings.warn(message, RuntimeWarning, stacklevel=1)
        self.callbacks.flush(1.0)
        self.observer.flush(1.0)

    def _await_submits(self) -> list[Request]:
        seen, deadline = None, 0.0
        while left := [request for request in self._pending.copy() if request.key]:
            progress = len(left), sum(request.progress for request in left)
            if progress != seen:
                seen, deadline = progress, time.monotonic() + EXIT_PATIENCE
            elif time.monotonic() > deadline:
                break
            try:
                time.sleep(0.005)
            except KeyboardInterrupt:
                break
        return left

    def _tell(self, action: Action) -> None:
        """Post to the engines that exist."""
        for engine in filter(None, (self._engine, *self._inline)):
            engine.post(action)

    def _finished(self, request: Request, value: Any, error: Exception | None) -> None:
        self._pending.discard(request)
        if isinstance(error, OutcomeUnknown):
            self.observer.report("unknown", str(error), None, str(request))
        request.sink.finish(value, error)

    def _new_engine(self) -> Engine:
        with self._lock:
            if self._engine is not None:
                return self._engine
            # After shutdown, ads that outlive the pool still need a worker now and then.
            limits = self._limits._replace(linger=_LINGER) if self.closed else self._limits
            engine = Engine(limits, self._launch, self.observer, self._finished)
            thread = threading.Thread(
                target=self._serve, args=(engine,), name="condor_isolate supervisor", daemon=True
            )
            self._engine, self._thread = engine, thread
            try:
                thread.start()
            except RuntimeError:
                self._engine = self._thread = None
                engine.close(kill=True)
                raise
            return engine

    def _serve(self, engine: Engine) -> None:
        machine, lingers = engine.machine, engine.machine.limits.linger is not None

        def done() -> bool:
            if machine.workers or machine.requests:
                return False
            return machine.closed or self.closed or lingers

        try:
            try:
                engine.run(until=done)
            finally:
                if self._engine is engine:
                    self._engine = None
            engine.close(kill=True)
        except BaseException as error:
            self._break_down(engine, error)
        self._forward(engine)

    def _forward(self, ended: Engine) -> None:
        with suppress(IndexError):
            while True:
                action = ended.inbox.popleft()
                if self._pending:
                    self.post(action)

    def _run_here(self, request: Request, submit: Action) -> None:
        """Serve a request on the caller's thread, for want of the engine's."""
        try:
            engine = self._inline.pop()
        except IndexError:
            limits = self._limits._replace(linger=3600.0)
            engine = Engine(limits, self._launch, self.observer, self._finished)
            engine.threaded = False
        machine = engine.machine
        try:
            engine.post(submit)
            engine.run(until=lambda: not machine.requests)
            if any(worker.lease for worker in machine.workers):
                return self._inline.append(engine)
            machine.close()
            engine.run(until=lambda: machine.finished)
        except BaseException as error:
            self._break_down(engine, error)
            raise
        engine.close(kill=True)

    def _break_down(self, engine: Engine, cause: BaseException) -> None:
        """End an engine's requests truthfully. The next request gets a new engine."""
        self.observer.report("warning", f"the supervisor starts afresh after {cause!r}", None, None)
        engine.close(kill=True)
        deadline = time.monotonic() + 1
        for seat in engine.seats.values():
            while not seat.process.reap() and time.monotonic() < deadline:
                time.sleep(0.001)
        for request in engine.machine.requests:
            error: Exception = PoolClosed(f"the supervisor broke down before the {request.label}")
            try:
                while request.started:
                    request.plan.throw(Expired(begun=not request.queued, closing=True))
            except Failed as failed:
                error = failed.error
            except (StopIteration, Expired):
                error = OutcomeUnknown(f"the supervisor broke down during the {request.label}")
            except Exception as verdict:
                error = verdict
            error.__cause__ = error.__cause__ or cause
            if request.started or request.sink.begin():
                self._finished(request, None, error)

    def _after_fork(self) -> None:
        engines, pending, echo = (self._engine, *self._inline), self._pending, self.observer.echo
        self._reset()
        self.observer.echo = echo
        for engine in filter(None, engines):
            engine.close(kill=False)
        for request in pending:
            request.sink.orphan(
                IsolateError(f"this {request.label} was made before the fork; the parent has it")
            )


def _after_fork() -> None:
    for supervisor in list(_supervisors):
        supervisor._after_fork()


def _await_submits() -> None:
    """A multiprocessing child ends with `os._exit`, and this is the last hook that it runs."""
    process = sys.modules.get("multiprocessing.process")
    if process and process.parent_process():
        for supervisor in list(_supervisors):
            if supervisor._pid == os.getpid() and supervisor._await_submits():
                supervisor.wind_up()


def _at_exit() -> None:
    global _exited
    _exited = True  # From here on a request runs on its caller's thread, so none is left behind.
    for supervisor in list(_supervisors):
        if supervisor._pid == os.getpid():
            supervisor.wind_up()


os.register_at_fork(after_in_child=_after_fork)
atexit.register(_at_exit)
with suppress(AttributeError, RuntimeError):
    threading._register_atexit(_await_submits)  # type: ignore[attr-defined]
