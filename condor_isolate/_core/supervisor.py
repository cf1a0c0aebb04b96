"""A pool's front door: it accepts requests from any thread, and keeps the list of unfinished ones.

The supervisor runs no request itself. It passes each to one of its `Loops`, and later passes the
outcome to the request's sink. `all_pools.py` tells it when the host forks or exits.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from ..errors import IsolateError, OutcomeUnknown, PoolClosed, PoolFull
from . import all_pools, descriptors, program_exit
from .all_pools import at_exit, flush_all_pools
from .callback_queue import CallbackQueue
from .inspection import PendingRequest, describe
from .loops import Loops, start_error
from .observer import Observer, PoolEvent
from .plans import Lease, ReportKind, Request
from .process import Launch
from .scheduler import Limits, Scheduler

__all__ = ["Supervisor", "at_exit", "flush_all_pools"]

_FLUSH_PATIENCE = 1.0  # seconds for which a blocked log handler or callback is waited for


class Supervisor:
    """Runs the requests of one pool. Any thread may call its methods."""

    def __init__(
        self,
        limits: Limits,
        launch: Launch,
        max_pending: int | None = None,
        on_event: Callable[[PoolEvent], object] | None = None,
    ) -> None:
        self.closed = False  #: whether new requests are refused
        self._limits = limits
        self._launch = launch
        self._max_pending = max_pending
        self._on_event = on_event
        self._reset(echo=False)
        all_pools.add(self)

    def _reset(self, *, echo: bool) -> None:
        """Set up all that belongs to one process. A forked child does this again."""
        self.observer = Observer(self._on_event)
        self.observer.echo = echo
        #: Runs the callbacks that users add to futures.
        self.callbacks = CallbackQueue("callbacks", "concurrent.futures", max_threads=64)
        #: Resolves futures whose lock was taken. They must not wait behind users' callbacks.
        self.results = CallbackQueue("results", None, max_threads=64)
        self._pending: set[Request] = set()
        self._being_delivered: Request | None = None
        self._failures_at_exit: dict[Request, Exception] | None = None
        self._loops = Loops(
            self._limits, self._launch, self.observer, self._deliver, closed=self.closed
        )
        self._user = (os.geteuid(), os.getegid())
        self._pid = os.getpid()  # Set this last: other threads go ahead once they see it.

    # Requests

    def warm_up(self) -> None:
        """Start the workers, and return once the first process exists."""
        self.notice_fork()
        spawned = threading.Event()

        def spawn(scheduler: Scheduler, now: float) -> None:
            scheduler.advance(now)
            spawned.set()

        with suppress(OSError):  # The first request will try again, and raise the error.
            if self._loops.post_to_background(spawn):
                spawned.wait(1)

    def start(self, request: Request, *, even_if_closed: bool = False) -> None:
        """Accept a request, or raise `PoolClosed`, `PoolFull` or `WorkerStartError`."""
        if self._pid != os.getpid():
            self.notice_fork()
        if self._user != (os.geteuid(), os.getegid()):
            # The workers still have the privileges that the host has given up.
            self.replace_workers()
            self._user = (os.geteuid(), os.getegid())
        if self.closed and not even_if_closed:
            raise PoolClosed(f"cannot {request.label}: the pool was shut down")
        if self._max_pending is not None and len(self._pending) >= self._max_pending:
            raise PoolFull(
                f"cannot {request.label}: the pool already holds {self._max_pending:,} requests; "
                "wait for some, or raise max_pending"
            )
        self._pending.add(request)
        try:
            self._loops.accept(request)
        except OSError as error:
            self._pending.discard(request)
            raise start_error(error) from error

    def take_back(self, request: Request) -> bool:
        """Undo a `start` that raised, however far it got. False if a loop has the request."""
        if not request.claim(by_loop=False):
            return False
        self._pending.discard(request)
        return True

    def run_uninterrupted(self, function: Callable[[], object]) -> None:
        """Have `function` called soon, if possible on a thread that Ctrl-C does not reach."""
        with suppress(OSError):
            if self._loops.post_to_background(lambda scheduler, now: self.results.put(function)):
                return
        function()

    def withdraw(self, request: Request) -> None:
        """Drop a request that its caller has cancelled."""
        self._pending.discard(request)
        self._loops.post_to_all(lambda scheduler, now: scheduler.withdraw(request, now))

    def abort(self, request: Request) -> None:
        """End a request as if its time were up."""
        self._loops.post_to_all(lambda scheduler, now: scheduler.abort(request, now))

    def replace_workers(self) -> None:
        """Replace every worker as soon as it is free."""
        self._loops.post_to_all(lambda scheduler, now: scheduler.replace_workers())

    def release(self, lease: Lease, *, keep_worker: bool) -> None:
        """End a lease. Its worker serves other requests again, or is killed."""
        self.notice_fork()
        self._loops.post_to_all(lambda scheduler, now: scheduler.release(lease, keep_worker))
        self._loops.run_paused()

    def _deliver(self, request: Request, value: object, error: Exception | None) -> None:
        """Give a request's outcome to its sink. This runs on a loop's thread."""
        if error is not None:
            if isinstance(error, OutcomeUnknown):
                self.observer.report(ReportKind.UNKNOWN, str(error), None, str(request))
            if request.key and (failures := self._failures_at_exit) is not None:
                failures[request] = error
        # Leave `_pending` first, so that a caller who wakes finds room in the pool. A child that is
        # forked meanwhile must still find the request, to fail its own copy of the future.
        self._being_delivered = request
        self._pending.discard(request)
        request.sink.finish(value, error)
        self._being_delivered = None

    # Looking in

    def worker_pids(self) -> list[int]:
        """The process ids of the workers that are not being killed."""
        self.notice_fork()
        return [
            connection.process.pid
            for loop in self._loops.current()
            for connection in loop.connections.copy().values()
            if connection.kill_at is None
        ]

    def requests(self) -> list[PendingRequest]:
        """What `WorkerPool.requests` returns."""
        self.notice_fork()
        pids = self._running()
        pending = sorted(self._pending.copy(), key=lambda each: (each.made_at, each.run.number))
        now = monotonic()
        return [describe(request, pids, now) for request in pending]

    def stats(self) -> dict[str, Any]:
        """What `WorkerPool.stats` returns."""
        import psutil

        rss = {}
        for pid in self.worker_pids():
            with suppress(psutil.Error, OSError):
                rss[pid] = psutil.Process(pid).memory_info().rss
        running = len(self._running())
        pending = self._pending.copy()
        now = monotonic()
        ages = [now - request.made_at for request in pending if not request.open_ended]
        return {
            **self.observer.stats(),
            "oldest_request_age": max(ages, default=0.0),
            "running": running,
            "queued": max(len(pending) - running, 0),
            "workers": len(rss),
            "worker_rss": rss,
        }

    def _running(self) -> dict[Request, int]:
        """The requests that workers are running, each with its worker's process id."""
        pids = {}
        for loop in self._loops.current():
            pids.update(loop.running())
        return pids

    # Closing

    def close(self, *, wait: bool = False, cancel: bool = False) -> None:
        """Refuse new requests, and end the workers after the last request."""
        self.notice_fork()
        self.closed = True
        if cancel:
            for request in self._pending.copy():
                request.sink.cancel()
        self._loops.close()
        if wait and self._loops.join():
            self._flush_queues(program_exit.PATIENCE)

    def flush(self) -> None:
        """Wait for requests with a key while they make progress, and for the logs."""
        self.notice_fork()
        program_exit.wait_for_keyed(self._pending)
        self.observer.flush(_FLUSH_PATIENCE)

    def finish_before_exit(self) -> None:
        """Wait a little for requests with a key, abort the rest, and report what was lost."""
        self.notice_fork()
        failures: dict[Request, Exception] = {}
        self._failures_at_exit = failures
        unfinished = program_exit.wait_for_keyed(self._pending)
        self._failures_at_exit = None
        for request in self._pending.copy():
            self.abort(request)
        program_exit.report(unfinished, failures.copy())
        self._loops.close()
        self._loops.join(program_exit.PATIENCE)
        self._flush_queues(_FLUSH_PATIENCE)

    def _flush_queues(self, patience_with_callbacks: float) -> None:
        self.results.flush(_FLUSH_PATIENCE)
        self.callbacks.flush(patience_with_callbacks)
        self.observer.flush(_FLUSH_PATIENCE)

    # Forks

    def notice_fork(self) -> None:
        """Start afresh if this is a forked child: the workers and the requests are the parent's.

        A fork from C runs no hooks, so this is called on every use as well.
        """
        if self._pid == os.getpid():
            return
        with descriptors.fork_lock():
            if self._pid == os.getpid():
                return
            descriptors.close_inherited()
            # Under gevent the parent's threads live on here, so take their work away.
            self._loops.abandon()
            for queue in (self.observer, self.callbacks, self.results):
                queue.clear()
            inherited = list(self._pending)
            if self._being_delivered:
                inherited.append(self._being_delivered)
            self._reset(echo=self.observer.echo)
        for request in inherited:
            request.sink.orphan(
                IsolateError(f"this {request.label} was made before the fork; the parent has it")
            )
