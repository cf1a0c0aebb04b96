"""Find a loop for each request of a pool, and a thread for each loop.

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
from contextlib import suppress

from ..errors import OutcomeUnknown, PoolClosed, WorkerStartError
from . import all_pools
from .callback_queue import new_thread
from .io_loop import Action, Deliver, IOLoop
from .observer import Observer
from .plans import Expired, Failed, Request
from .process import Launch
from .scheduler import Limits, Scheduler

# Seconds for which workers are kept idle, where they start only on demand.
_IDLE_TIMEOUT_AFTER_CLOSE = 1.0
_IDLE_TIMEOUT_INLINE = 3600.0  # An inline loop ends its workers itself.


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
        self, limits: Limits, launch: Launch, observer: Observer, deliver: Deliver, *, closed: bool
    ) -> None:
        self._limits = limits
        self._launch = launch
        self._observer = observer
        self._deliver = deliver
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
                loop = IOLoop(limits, self._launch, self._observer, self._deliver)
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
