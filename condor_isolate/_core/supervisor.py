"""Accept requests inside the host's process: from any thread, across forks, and until it exits.

The supervisor hands each request to an `IOLoop`. Nearly always that is the *background loop*, which
runs on a thread of its own. Sometimes no other thread can do the work: the program is exiting, no
thread can be started, or the caller is a finaliser that has interrupted the background loop itself.
Then the caller runs an *inline loop*, with workers of its own, until its request is done.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from ..errors import IsolateError, OutcomeUnknown, PoolClosed, PoolFull, WorkerStartError
from . import descriptors, program_exit
from .callback_queue import CallbackQueue, in_uwsgi_master, new_thread
from .inspection import PendingRequest, describe
from .io_loop import Action, IOLoop
from .observer import Observer, PoolEvent
from .plans import Expired, Failed, Lease, ReportKind, Request
from .process import Launch
from .scheduler import Limits, Scheduler

# Seconds for which workers are kept idle, where they start only on demand.
_IDLE_TIMEOUT_AFTER_CLOSE = 1.0
_IDLE_TIMEOUT_INLINE = 3600.0  # An inline loop ends its workers itself.

# Every supervisor, for the hooks at fork and exit. Unlike a WeakSet, a set is copied atomically.
_supervisors: set[weakref.ref[Supervisor]] = set()
# True once the program is exiting. A request left to a daemon thread after that would be lost.
_exiting = False


class _Accept:
    """The action that hands a request to a scheduler. If its loop ends, it gets another."""

    __slots__ = ("request",)

    def __init__(self, request: Request) -> None:
        self.request = request

    def __call__(self, scheduler: Scheduler, now: float) -> None:
        if self.request.claim(by_loop=True):
            scheduler.accept(self.request, now)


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
        _supervisors.add(weakref.ref(self, _supervisors.discard))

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

        self._loops: dict[IOLoop, threading.Thread | None] = {}  # An inline loop has no thread.
        self._background_loop: IOLoop | None = None
        self._paused_loops: list[IOLoop] = []  # inline loops that keep a leased worker
        self._loops_closed = self.closed
        # The threads that run or are creating the background loop. They must never wait for it.
        self._loop_threads: set[int] = set()
        self._creation_lock = threading.RLock()

        self._user = os.geteuid(), os.getegid()
        self._pid = os.getpid()  # Set this last: other threads go ahead once they see it.

    # Requests

    def warm_up(self) -> None:
        """Start the workers, and return once the first process exists."""
        self._notice_fork()
        spawned = threading.Event()

        def spawn(scheduler: Scheduler, now: float) -> None:
            scheduler.advance(now)
            spawned.set()

        with suppress(OSError):  # The first request will try again, and raise the error.
            if self._post_to_background(spawn):
                spawned.wait(1)

    def start(self, request: Request, *, even_if_closed: bool = False) -> None:
        """Accept a request, or raise `PoolClosed`, `PoolFull` or `WorkerStartError`."""
        if self._pid != os.getpid():
            self._notice_fork()
        if self._user != (os.geteuid(), os.getegid()):
            # The workers still have the privileges that the host has given up.
            self.replace_workers()
            self._user = os.geteuid(), os.getegid()
        if self.closed and not even_if_closed:
            raise PoolClosed(f"cannot {request.label}: the pool was shut down")
        if self._max_pending is not None and len(self._pending) >= self._max_pending:
            raise PoolFull(
                f"cannot {request.label}: the pool already holds {self._max_pending:,} requests; "
                "wait for some, or raise max_pending"
            )
        request.accepted = monotonic()
        self._pending.add(request)
        try:
            self._hand_to_loop(_Accept(request))
        except OSError as error:
            self._pending.discard(request)
            raise _start_error(error) from error

    def take_back(self, request: Request) -> bool:
        """Undo a `start` that raised, however far it got. False if a loop has the request."""
        if not request.claim(by_loop=False):
            return False
        self._pending.discard(request)
        return True

    def run_uninterrupted(self, function: Callable[[], object]) -> None:
        """Have `function` called soon, if possible on a thread that Ctrl-C does not reach."""
        with suppress(OSError):
            if self._post_to_background(lambda scheduler, now: self.results.put(function)):
                return
        function()

    def withdraw(self, request: Request) -> None:
        """Drop a request that its caller has cancelled."""
        self._pending.discard(request)
        self._post_to_all(lambda scheduler, now: scheduler.withdraw(request, now))

    def abort(self, request: Request) -> None:
        """End a request as if its time were up."""
        self._post_to_all(lambda scheduler, now: scheduler.abort(request, now))

    def replace_workers(self) -> None:
        """Replace every worker as soon as it is free."""
        self._post_to_all(lambda scheduler, now: scheduler.replace_workers())

    def release(self, lease: Lease, *, keep_worker: bool) -> None:
        """End a lease. Its worker serves other requests again, or is killed."""
        self._notice_fork()
        self._post_to_all(lambda scheduler, now: scheduler.release(lease, keep_worker))
        for _ in range(len(self._paused_loops)):  # No other thread reads their inboxes.
            self._run_inline(lambda scheduler, now: None)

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

    def _fail(self, request: Request, error: Exception) -> None:
        with suppress(Exception):  # One sink that fails must not keep the other requests waiting.
            self._deliver(request, None, error)

    # Looking in

    def worker_pids(self) -> list[int]:
        """The process ids of the workers that are not being killed."""
        self._notice_fork()
        return [
            connection.process.pid
            for loop in self._loops.copy()
            for connection in loop.connections.copy().values()
            if connection.kill_at is None
        ]

    def requests(self) -> list[PendingRequest]:
        """What `WorkerPool.requests` returns."""
        self._notice_fork()
        pids = {each: pid for loop in self._loops.copy() for each, pid in loop.running().items()}
        pending = sorted(self._pending.copy(), key=lambda each: (each.accepted, each.number))
        now = monotonic()
        return [describe(request, pids, now) for request in pending]

    def stats(self) -> dict[str, Any]:
        """What `WorkerPool.stats` returns."""
        import psutil

        rss = {}
        for pid in self.worker_pids():
            with suppress(psutil.Error, OSError):
                rss[pid] = psutil.Process(pid).memory_info().rss
        running = sum(len(loop.running()) for loop in self._loops.copy())
        times = (request.accepted for request in self._pending.copy() if not request.open_ended)
        oldest = min(times, default=None)
        return {
            **self.observer.stats(),
            "oldest_request_age": 0.0 if oldest is None else monotonic() - oldest,
            "running": running,
            "queued": max(len(self._pending) - running, 0),
            "workers": len(rss),
            "worker_rss": rss,
        }

    # Closing

    def close(self, *, wait: bool = False, cancel: bool = False) -> None:
        """Refuse new requests, and end the workers after the last request."""
        self._notice_fork()
        self.closed = True
        if cancel:
            for request in self._pending.copy():
                request.sink.cancel()
        self._close_loops()
        if wait and self._join_loops():
            self._flush_queues(program_exit.PATIENCE)

    def finish_before_exit(self) -> None:
        """Wait a little for requests with a key, abort the rest, and report what was lost."""
        self._notice_fork()
        failures: dict[Request, Exception] = {}
        self._failures_at_exit = failures
        unfinished = program_exit.wait_for_keyed(self._pending)
        self._failures_at_exit = None
        for request in self._pending.copy():
            self.abort(request)
        program_exit.report(unfinished, failures.copy())
        self._close_loops()
        self._join_loops(program_exit.PATIENCE)
        self._flush_queues(1.0)

    def _close_loops(self) -> None:
        self._loops_closed = True
        self._post_to_all(lambda scheduler, now: scheduler.close())

    def _join_loops(self, timeout: float | None = None) -> bool:
        """Wait for the loops to end. Returns False at once if this thread may not wait for them."""
        if not self._may_wait_for_background():
            return False
        for thread in self._loops.copy().values():
            if thread and thread.is_alive():
                thread.join(timeout)
        return True

    def _flush_queues(self, patience_with_callbacks: float) -> None:
        self.results.flush(1.0)
        self.callbacks.flush(patience_with_callbacks)
        self.observer.flush(1.0)

    def _notice_fork(self) -> None:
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
            for loop in self._loops:
                loop.ended = True
                loop.inbox.clear()
            for queue in (self.observer, self.callbacks, self.results):
                queue.clear()
            inherited = [*self._pending, *filter(None, [self._being_delivered])]
            self._reset(echo=self.observer.echo)
        for request in inherited:
            request.sink.orphan(
                IsolateError(f"this {request.label} was made before the fork; the parent has it")
            )

    # Finding a loop

    def _hand_to_loop(self, accept: _Accept) -> None:
        """Raises `OSError` if there is no loop, and none can be made."""
        if not self._post_to_background(accept):
            self._run_inline(accept)

    def _may_wait_for_background(self) -> bool:
        return threading.get_ident() not in self._loop_threads and not sys.is_finalizing()

    def _post_to_background(self, action: Action) -> bool:
        """Post to the background loop, starting it if need be. False if it cannot be used."""
        if _exiting or not self._may_wait_for_background():
            return False
        loop = self._background_loop
        if loop is None or loop.ended:
            return self._create_background_loop(action)
        self._post(loop, action)
        return True

    def _post_to_all(self, action: Action) -> None:
        """Post to the loops that exist, and start none."""
        for loop in self._loops.copy():
            self._post(loop, action)

    def _post(self, loop: IOLoop, action: Action) -> None:
        loop.post(action)
        if loop.ended:
            self._forward_inbox(loop)

    def _create_background_loop(self, action: Action) -> bool:
        if in_uwsgi_master():
            return False
        with self._creation_lock:
            if self._background_loop and not self._background_loop.ended:
                return self._post_to_background(action)  # Another thread was faster.
            limits = self._limits
            if self._loops_closed:  # Values that outlive their pool need a worker now and then.
                limits = limits._replace(idle_timeout=_IDLE_TIMEOUT_AFTER_CLOSE)
            try:
                self._loop_threads.add(threading.get_ident())
                loop = IOLoop(limits, self._launch, self.observer, self._deliver)
                loop.post(action)  # Post first, or the loop could end for lack of work.
                return self._start_thread(loop)
            finally:
                self._loop_threads.discard(threading.get_ident())

    def _start_thread(self, loop: IOLoop) -> bool:
        """Make `loop` the background loop. Returns False if no thread can be started."""
        thread = new_thread("supervisor", lambda: self._run_in_background(loop))
        try:
            self._background_loop, self._loops[loop] = loop, thread
            thread.start()
        except BaseException as error:
            # Ctrl-C can interrupt `start` after the thread has been created.
            if thread.ident is None and thread not in threading.enumerate():
                loop.inbox.popleft()  # The caller still has this first action.
                self._end_loop(loop)
            if isinstance(error, RuntimeError):
                return False
            raise
        return True

    # Running a loop

    def _run_in_background(self, loop: IOLoop) -> None:
        scheduler, pid = loop.scheduler, os.getpid()

        def done() -> bool:
            closed = scheduler.closed or self._loops_closed
            return closed and not (scheduler.workers or scheduler.requests)

        # The process id is checked because under gevent this thread lives on in a forked child.
        self._loop_threads.add(threading.get_ident())
        try:
            loop.run(until=done)
        except BaseException as error:
            if pid == os.getpid():
                _return_waiting_requests(loop)
                self._fail_requests_of(loop, error)
        self._loop_threads.discard(threading.get_ident())
        if pid == os.getpid():
            self._end_loop(loop)

    def _run_inline(self, action: Action) -> None:
        """Run a loop on this thread, until it has done `action` and finished its requests."""
        paused = self._paused_loops  # A fork meanwhile must not give this loop to the child.
        try:
            loop = paused.pop(0)
        except IndexError:
            limits = self._limits._replace(idle_timeout=_IDLE_TIMEOUT_INLINE)
            loop = IOLoop(
                limits, self._launch, self.observer, self._deliver, may_start_threads=False
            )
            self._loops[loop] = None
        scheduler = loop.scheduler
        try:
            loop.post(action)
            loop.run(until=lambda: not scheduler.requests and not loop.inbox)
            if any(worker.lease for worker in scheduler.workers) and not scheduler.closed:
                return paused.append(loop)  # The lease's next request needs the same worker.
            scheduler.close()
            loop.run(until=lambda: scheduler.finished)
        except BaseException as error:
            self._fail_requests_of(loop, error)
            if not isinstance(error, Exception):
                self._end_loop(loop)
                raise
        self._end_loop(loop)

    def _end_loop(self, loop: IOLoop) -> None:
        loop.close()
        self._forward_inbox(loop)
        self._loops.pop(loop, None)

    def _forward_inbox(self, ended: IOLoop) -> None:
        """Pass on the actions that were posted to a loop too late for it."""
        while True:
            try:
                action = ended.inbox.popleft()
            except IndexError:
                return
            if isinstance(action, _Accept):
                try:
                    self._hand_to_loop(action)
                except OSError as error:
                    self._fail(action.request, _start_error(error))
            elif self._background_loop and not self._background_loop.ended:
                self._background_loop.post(action)

    def _fail_requests_of(self, broken: IOLoop, cause: BaseException) -> None:
        """End the requests of a loop that has raised. The next request gets a new loop."""
        broken.close()  # Plans may be told that a call has ended only once its worker is dead.
        warning = f"the supervisor starts afresh after {cause!r}"
        self.observer.report(ReportKind.WARNING, warning, None, None)
        for request in broken.scheduler.requests:
            error = _interrupt_plan(request)
            error.__cause__ = error.__cause__ or cause
            self._fail(request, error)


def _return_waiting_requests(broken: IOLoop) -> None:
    """Put the requests that have not begun back into the inbox, which the next loop inherits.

    Each is moved only once, or a fault that always recurs would keep it waiting for ever.
    """
    requests = broken.scheduler.requests
    for request in sorted(requests, reverse=True):
        if not request.started and not request.moved:
            request.moved, request.queued = True, False
            requests.remove(request)
            broken.inbox.appendleft(_Accept(request))


def _interrupt_plan(request: Request) -> Exception:
    """End a request's plan, and return the error for its caller.

    Only the plan knows whether the request may have taken effect, so it chooses the error.
    """
    try:
        while request.started:
            request.plan.throw(Expired(begun=not request.queued, closing=True))
    except Failed as failed:
        return failed.error
    except (StopIteration, Expired):
        return OutcomeUnknown(
            f"the supervisor broke down during the {request.label}",
            key=request.key and request.key(),
        )
    except Exception as error:
        return error
    return PoolClosed(f"the supervisor broke down before the {request.label}")


def _start_error(cause: OSError) -> WorkerStartError:
    error = WorkerStartError(f"workers cannot start: {cause}")
    error.__cause__ = cause
    return error


# Hooks for the whole process


def _living_supervisors() -> list[Supervisor]:
    return [supervisor for reference in _supervisors.copy() if (supervisor := reference())]


def _after_fork() -> None:
    for supervisor in _living_supervisors():
        supervisor._notice_fork()


def flush_all_pools() -> None:
    """Wait for requests with a key while they make progress, and for the logs. Pools stay open."""
    for supervisor in _living_supervisors():
        supervisor._notice_fork()
        program_exit.wait_for_keyed(supervisor._pending)
        supervisor.observer.flush(1.0)


def at_exit() -> None:
    """Finish the work of every pool. Several hooks call this, and only the first does anything."""
    global _exiting
    if not _exiting:
        _exiting = True
        for supervisor in _living_supervisors():
            supervisor.finish_before_exit()


os.register_at_fork(after_in_child=_after_fork)
atexit.register(at_exit)
program_exit.register_for_multiprocessing_child(at_exit)
