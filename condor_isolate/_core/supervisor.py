"""A pool's front door: it accepts requests from any thread, and keeps the list of unfinished ones.

The supervisor runs no request itself. It passes each to one of its `Loops`, and later passes the
outcome to the request's sink. `all_pools.py` tells it when the host forks or exits.

Nearly always a request goes to the *background loop*, which runs on a thread of its own. Sometimes
no other thread can do the work: the program is exiting, no thread can be started, or the caller is
a finaliser that has interrupted the background loop itself. Then the caller runs an *inline loop*,
with workers of its own, until its request is done.

A loop ends when it is closed and has no work, or when it breaks down. Whatever is left in its inbox
goes to the next loop.
"""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from ..errors import IsolateError, OutcomeUnknown, PoolClosed, PoolFull, WorkerStartError
from . import all_pools, descriptors, program_exit
from .callback_queue import CallbackQueue, new_thread
from .inspection import PendingRequest, describe
from .io_loop import Action, Deliver, IOLoop, Launch
from .observer import Observer, PoolEvent
from .plans import Expired, Failed, Lease, ReportKind, Request
from .scheduler import Limits, Scheduler
from .status import Publisher

_FLUSH_PATIENCE = 1.0  # seconds for which a blocked log handler or callback is waited for
# Seconds for which workers are kept idle, where they start only on demand.
_IDLE_TIMEOUT_AFTER_CLOSE = 1.0
_IDLE_TIMEOUT_INLINE = 3600.0  # An inline loop ends its workers itself.


class Supervisor:
    """Runs the requests of one pool. Any thread may call its methods."""

    def __init__(
        self,
        limits: Limits,
        launch: Launch,
        max_pending: int | None = None,
        on_event: Callable[[PoolEvent], object] | None = None,
        *,
        publishes_status: bool = False,
    ) -> None:
        self.closed = False  #: whether new requests are refused
        self._limits = limits
        self._launch = launch
        self._max_pending = max_pending
        self._on_event = on_event
        self._publishes_status = publishes_status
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
        publisher = None
        if self._publishes_status:
            publisher = Publisher(self.stats, self.requests)
        self._loops = Loops(
            self._limits, self._launch, self.observer, self._deliver, publisher, closed=self.closed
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
                self.observer.report(ReportKind.UNKNOWN, str(error), None, request)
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

    def requests(self, most: int = sys.maxsize) -> list[PendingRequest]:
        """What `WorkerPool.requests` returns, or the oldest of those."""
        self.notice_fork()
        pids = self._running()
        pending = sorted(self._pending.copy(), key=lambda each: (each.made_at, each.run.number))
        now = monotonic()
        return [describe(request, pids, now) for request in pending[:most]]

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
        self.observer.is_ending = True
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


class _Accept:
    """The action that hands a request to a scheduler. If its loop ends, it gets another."""

    __slots__ = ("request",)

    def __init__(self, request: Request) -> None:
        self.request = request

    def __call__(self, scheduler: Scheduler, now: float) -> None:
        if self.request.claim(by_loop=True):
            scheduler.accept(self.request, now)


class Loops:
    """The loops of one pool in one process. Any thread may call its methods."""

    def __init__(
        self,
        limits: Limits,
        launch: Launch,
        observer: Observer,
        deliver: Deliver,
        publisher: Publisher | None,
        *,
        closed: bool,
    ) -> None:
        self._limits = limits
        self._launch = launch
        self._observer = observer
        self._deliver = deliver
        self._publisher = publisher
        self._closed = closed
        self._threads: dict[IOLoop, threading.Thread | None] = {}  # An inline loop has no thread.
        self._background: IOLoop | None = None
        self._paused: list[IOLoop] = []  # inline loops that keep a leased worker
        # The threads that run or are creating the background loop. They must never wait for it.
        self._background_thread_ids: set[int] = set()
        self._creation_lock = threading.RLock()
        self._moved: weakref.WeakSet[Request] = weakref.WeakSet()  # from a loop that broke down

    def current(self) -> list[IOLoop]:
        """The loops that exist at this moment."""
        return list(self._threads.copy())

    # Giving work to loops

    def accept(self, request: Request) -> None:
        """Give a request to a loop. Raises `OSError` if there is none, and none can be made."""
        action = _Accept(request)
        if not self.post_to_background(action):
            self._run_inline(action)

    def post_to_background(self, action: Action) -> bool:
        """Post to the background loop, starting it if need be. False if it cannot be used."""
        if all_pools.exiting or not self._may_wait_for_background():
            return False
        loop = self._background
        if loop is None or loop.ended:
            return self._create_background(action)
        self._post(loop, action)
        return True

    def post_to_all(self, action: Action) -> None:
        """Post to the loops that exist, and start none."""
        for loop in self.current():
            self._post(loop, action)

    def run_paused(self) -> None:
        """Let each paused inline loop read its inbox, as it has no thread to do that."""
        for _ in range(len(self._paused)):
            self._run_inline(lambda scheduler, now: None)

    def _post(self, loop: IOLoop, action: Action) -> None:
        loop.post(action)
        if loop.ended:
            self._forward_inbox(loop)

    def _may_wait_for_background(self) -> bool:
        return threading.get_ident() not in self._background_thread_ids and not sys.is_finalizing()

    # The background loop

    def _create_background(self, action: Action) -> bool:
        if _in_uwsgi_master():
            return False
        with self._creation_lock:
            if self._background and not self._background.ended:
                return self.post_to_background(action)  # Another thread was faster.
            limits = self._limits
            if self._closed:  # Values that outlive their pool need a worker now and then.
                limits = limits._replace(idle_timeout=_IDLE_TIMEOUT_AFTER_CLOSE)
            try:
                self._background_thread_ids.add(threading.get_ident())
                loop = IOLoop(
                    limits, self._launch, self._observer, self._deliver, publisher=self._publisher
                )
                loop.post(action)  # Post first, or the loop could end for lack of work.
                return self._start_thread(loop)
            finally:
                self._background_thread_ids.discard(threading.get_ident())

    def _start_thread(self, loop: IOLoop) -> bool:
        """Make `loop` the background loop. Returns False if no thread can be started."""
        thread = new_thread("supervisor", lambda: self._run_in_background(loop))
        try:
            self._background = loop
            self._threads[loop] = thread
            thread.start()
        except BaseException as error:
            # Ctrl-C can interrupt `start` after the thread has been created.
            if thread.ident is None and thread not in threading.enumerate():
                loop.inbox.popleft()  # The caller still has this first action.
                self._end(loop)
            if isinstance(error, RuntimeError):
                return False
            raise
        return True

    def _run_in_background(self, loop: IOLoop) -> None:
        scheduler = loop.scheduler
        pid = os.getpid()  # Under gevent this thread lives on in a forked child.

        def is_done() -> bool:
            closed = scheduler.closed or self._closed
            return closed and not scheduler.workers and not scheduler.requests

        self._background_thread_ids.add(threading.get_ident())
        try:
            loop.run(until=is_done)
        except BaseException as error:
            if pid == os.getpid():
                self._move_waiting_requests(loop)
                self._fail_requests(loop, error)
        self._background_thread_ids.discard(threading.get_ident())
        if pid == os.getpid():
            self._end(loop)

    # Inline loops

    def _run_inline(self, action: Action) -> None:
        """Run a loop on this thread, until it has done `action` and finished its requests."""
        loop = self._inline_loop()
        scheduler = loop.scheduler
        try:
            loop.post(action)
            loop.run(until=lambda: not scheduler.requests and not loop.inbox)
            if any(worker.lease for worker in scheduler.workers) and not scheduler.closed:
                self._paused.append(loop)  # The lease's next request needs the same worker.
                return
            scheduler.close()
            loop.run(until=lambda: scheduler.finished)
        except BaseException as error:
            self._fail_requests(loop, error)
            if not isinstance(error, Exception):
                self._end(loop)
                raise
        self._end(loop)

    def _inline_loop(self) -> IOLoop:
        """A paused loop if there is one, or else a new loop."""
        with suppress(IndexError):
            return self._paused.pop(0)
        limits = self._limits._replace(idle_timeout=_IDLE_TIMEOUT_INLINE)
        loop = IOLoop(limits, self._launch, self._observer, self._deliver, may_start_threads=False)
        self._threads[loop] = None
        return loop

    # Ending loops

    def close(self) -> None:
        """Have each loop end its workers, and itself, after its last request."""
        self._closed = True
        self.post_to_all(lambda scheduler, now: scheduler.close())

    def join(self, timeout: float | None = None) -> bool:
        """Wait for the loops to end. Returns False at once if this thread may not wait for them."""
        if not self._may_wait_for_background():
            return False
        for thread in self._threads.copy().values():
            if thread and thread.is_alive():
                thread.join(timeout)
        return True

    def abandon(self) -> None:
        """In a forked child, take the work away from the parent's loops."""
        for loop in self._threads:
            loop.ended = True
            loop.inbox.clear()

    def _end(self, loop: IOLoop) -> None:
        loop.close()
        self._forward_inbox(loop)
        self._threads.pop(loop, None)

    def _forward_inbox(self, ended: IOLoop) -> None:
        """Pass on the actions that were posted to a loop too late for it."""
        while True:
            try:
                action = ended.inbox.popleft()
            except IndexError:
                return
            if isinstance(action, _Accept):
                try:
                    self.accept(action.request)
                except OSError as error:
                    self._fail(action.request, start_error(error))
            elif self._background and not self._background.ended:
                self._background.post(action)

    # When a loop breaks down

    def _move_waiting_requests(self, broken: IOLoop) -> None:
        """Put the requests that have not begun back into the inbox, which the next loop inherits.

        Each is moved only once, or a fault that always recurs would keep it waiting for ever.
        """
        for request in sorted(broken.scheduler.requests, reverse=True):
            if not request.run.started and request not in self._moved:
                self._moved.add(request)
                broken.scheduler.hand_back(request)
                broken.inbox.appendleft(_Accept(request))

    def _fail_requests(self, broken: IOLoop, cause: BaseException) -> None:
        """End the requests of a loop that has raised. The next request gets a new loop."""
        broken.close()  # Plans may be told that a call has ended only once its worker is dead.
        self._observer.warn(f"the supervisor starts afresh after {cause!r}")
        for request in broken.scheduler.requests:
            error = _interrupt_plan(request)
            if error.__cause__ is None:
                error.__cause__ = cause
            self._fail(request, error)

    def _fail(self, request: Request, error: Exception) -> None:
        with suppress(Exception):  # One sink that fails must not keep the other requests waiting.
            self._deliver(request, None, error)


def start_error(cause: OSError) -> WorkerStartError:
    """The error for a request for which no loop could be made."""
    error = WorkerStartError(f"workers cannot start: {cause}")
    error.__cause__ = cause
    return error


def _interrupt_plan(request: Request) -> Exception:
    """End a request's plan, and return the error for its caller.

    Only the plan knows whether the request may have taken effect, so it chooses the error.
    """
    if not request.run.started:
        return PoolClosed(f"the supervisor broke down before the {request.label}")
    try:
        while True:
            request.plan.throw(Expired(begun=not request.run.queued, closing=True))
    except Failed as failed:
        return failed.error
    except (StopIteration, Expired):
        message = f"the supervisor broke down during the {request.label}"
        if request.key is None:
            return OutcomeUnknown(message)
        return OutcomeUnknown(message, key=request.key())
    except Exception as error:
        return error


def _in_uwsgi_master() -> bool:
    """Whether this is uWSGI's master process, in which no thread may be started.

    The master forks from C, with no regard for Python's threads. If one of them holds the GIL at
    that moment, the child waits for it for ever.
    """
    uwsgi = sys.modules.get("uwsgi")
    if uwsgi is None:
        return False
    try:
        return uwsgi.worker_id() == 0 and uwsgi.masterpid() in (0, os.getpid())
    except AttributeError:
        return False
