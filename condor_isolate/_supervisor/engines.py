"""Find a thread for the engine: one of its own if possible, and the caller's if not."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..errors import OutcomeUnknown, PoolClosed, WorkerStartError
from .engine import Action, Engine
from .machine import Limits, Machine
from .observer import Observer
from .process import Launch
from .runner import new_thread
from .steps import Expired, Failed, Request

_LINGER = 1.0

#: Set once the program exits. A request left to a daemon thread after that would be lost.
exiting = False


class Submission:
    """The action that hands a request to a machine."""

    __slots__ = ("request",)

    def __init__(self, request: Request) -> None:
        self.request = request

    def __call__(self, machine: Machine, now: float) -> None:
        machine.submit(self.request, now)


class Engines:
    """The engines of one pool in one process. Nearly always there is just one."""

    def __init__(
        self,
        limits: Limits,
        launch: Launch,
        observer: Observer,
        finished: Callable[[Request, Any, Exception | None], None],
    ) -> None:
        self.all: dict[Engine, threading.Thread | None] = {}
        self._limits = limits
        self._launch = launch
        self._observer = observer
        self._finished = finished
        self._closed = False
        self._main: Engine | None = None
        self._needed: set[int] = set()  # threads that the engine waits for, so they cannot wait
        self._parked: list[Engine] = []  # callers' engines that keep a leased worker
        self._lock = threading.RLock()

    def submit(self, request: Request) -> None:
        """Raises `OSError` if there is no engine, and none can be made."""
        action = Submission(request)
        if not self.post(action):
            self._run_here(action)

    def post(self, action: Action) -> bool:
        """Post to the main engine, and start it if need be. False if it can have no thread."""
        if exiting or threading.get_ident() in self._needed or sys.is_finalizing():
            return False
        engine = self._main
        if engine is None or engine.ended:
            return self._start(action)
        engine.post(action)
        if engine.ended:
            self._forward(engine)
        return True

    def tell(self, action: Action) -> None:
        """Post to the engines that exist."""
        for engine in self.all.copy():
            engine.post(action)
            if engine.ended:
                self._forward(engine)

    def run_parked(self) -> None:
        for _ in range(len(self._parked)):
            self._run_here(lambda machine, now: None)

    def close(self) -> None:
        """End the workers after the last request. Later requests get workers on demand."""
        self._closed = True
        self.tell(lambda machine, now: machine.close())

    def join(self, timeout: float | None = None) -> bool:
        """Wait for the engines to end. False where this thread cannot."""
        if threading.get_ident() in self._needed or sys.is_finalizing():
            return False
        for thread in self.all.copy().values():
            if thread and thread.is_alive():
                thread.join(timeout)
        return True

    def abandon(self) -> None:
        """In a forked child: the workers and the requests are the parent's."""
        for engine in self.all:
            engine.ended = True
            engine.inbox.clear()

    def _start(self, action: Action) -> bool:
        if _about_to_be_forked_from_c():
            return False
        with self._lock:
            if self._main and not self._main.ended:
                return self.post(action)
            # After shutdown, ads that outlive the pool still need a worker now and then.
            limits = self._limits._replace(linger=_LINGER) if self._closed else self._limits
            try:
                self._needed.add(threading.get_ident())
                engine = Engine(limits, self._launch, self._observer, self._finished)
                engine.post(action)  # First, or it could end for want of work.
                return self._give_thread(engine)
            finally:
                self._needed.discard(threading.get_ident())

    def _give_thread(self, engine: Engine) -> bool:
        thread = new_thread("supervisor", lambda: self._serve(engine))
        try:
            self._main, self.all[engine] = engine, thread
            thread.start()
        except BaseException as error:
            if thread.ident is None and thread not in threading.enumerate():
                engine.inbox.popleft()
                self._end(engine)
            if isinstance(error, RuntimeError):
                return False
            raise
        return True

    def _serve(self, engine: Engine) -> None:
        machine, pid = engine.machine, os.getpid()

        def done() -> bool:
            return (machine.closed or self._closed) and not (machine.workers or machine.requests)

        self._needed.add(threading.get_ident())
        try:
            engine.run(until=done)
        except BaseException as error:
            if pid == os.getpid():
                self._break_down(engine, error)
        self._needed.discard(threading.get_ident())
        if pid == os.getpid():  # gevent's threads live on in a forked child.
            self._end(engine)

    def _end(self, engine: Engine) -> None:
        engine.close()
        self._forward(engine)
        self.all.pop(engine, None)

    def _forward(self, ended: Engine) -> None:
        """Pass on what was posted to an engine too late."""
        while True:
            try:
                action = ended.inbox.popleft()
            except IndexError:
                return
            if isinstance(action, Submission):
                try:
                    self.submit(action.request)
                except OSError as error:
                    self._fail(action.request, start_error(error))
            elif self._main and not self._main.ended:
                self._main.post(action)

    def _run_here(self, action: Action) -> None:
        try:
            engine = self._parked.pop(0)
        except IndexError:
            limits = self._limits._replace(linger=3600.0)
            engine = Engine(limits, self._launch, self._observer, self._finished)
            engine.threaded = False
            self.all[engine] = None
        machine = engine.machine
        try:
            engine.post(action)
            engine.run(until=lambda: not machine.requests and not engine.inbox)
            if any(worker.lease for worker in machine.workers) and not machine.closed:
                return self._parked.append(engine)
            machine.close()
            engine.run(until=lambda: machine.finished)
        except BaseException as error:
            self._break_down(engine, error)
            if not isinstance(error, Exception):
                self._end(engine)
                raise
        self._end(engine)

    def _break_down(self, engine: Engine, cause: BaseException) -> None:
        """End an engine's requests truthfully. The next request gets a new engine."""
        engine.close()
        self._observer.report(
            "warning", f"the supervisor starts afresh after {cause!r}", None, None
        )
        for request in engine.machine.requests:
            error: Exception = PoolClosed(f"the supervisor broke down before the {request.label}")
            try:
                while request.started:
                    request.plan.throw(Expired(begun=not request.queued, closing=True))
            except Failed as failed:
                error = failed.error
            except (StopIteration, Expired):
                error = OutcomeUnknown(
                    f"the supervisor broke down during the {request.label}",
                    key=request.key and request.key(),
                )
            except Exception as verdict:
                error = verdict
            error.__cause__ = error.__cause__ or cause
            self._fail(request, error)

    def _fail(self, request: Request, error: Exception) -> None:
        with suppress(Exception):  # One that cannot be told must not keep the rest waiting.
            self._finished(request, None, error)


def start_error(error: OSError) -> WorkerStartError:
    failure = WorkerStartError(f"workers cannot start: {error}")
    failure.__cause__ = error
    return failure


def _about_to_be_forked_from_c() -> bool:
    """uWSGI's master forks with no regard for Python's threads, and can leave the GIL with one."""
    uwsgi: Any = sys.modules.get("uwsgi")
    try:
        return uwsgi.worker_id() == 0 and uwsgi.masterpid() in (0, os.getpid())
    except AttributeError:
        return False
