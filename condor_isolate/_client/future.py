"""Futures, and the two sinks through which a request's outcome reaches its caller.

The I/O loop must never wait for a future's lock. The thread that holds the lock may be interrupted
by a finaliser or a signal handler, which may in turn be waiting for the loop.

So this file uses private names of the standard library: `Future._state` and `Future._condition`.
"""

from __future__ import annotations

import concurrent.futures
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, TypeVar

from .._supervisor.observer import log
from .._supervisor.request import Request
from .._supervisor.supervisor import Supervisor

T = TypeVar("T")

# Beginning and cancelling race to set this entry of a future's `__dict__`. `setdefault` is atomic,
# so exactly one of them wins, and no lock is needed.
_WINNER = "_race_winner"
_BEGUN = object()


class Future(concurrent.futures.Future[T]):
    """A `concurrent.futures.Future` that can also be awaited.

    It can be cancelled until its request begins. Callbacks run on threads of their own.
    """

    _supervisor: Supervisor
    _request: Request | None = None  # what to withdraw if the future is cancelled
    _key: Callable[[], str] | None = None  # gives the key with which to repeat a submit

    def __await__(self) -> Generator[object, None, T]:
        import asyncio

        if not self.done():
            # `asyncio.wrap_future` would queue behind the user's callbacks, which may block.
            loop = asyncio.get_running_loop()
            done = loop.create_future()

            def wake(_: object) -> None:
                with suppress(RuntimeError):  # The loop is closed.
                    loop.call_soon_threadsafe(
                        lambda: None if done.done() else done.set_result(None)
                    )

            super().add_done_callback(wake)
            try:
                yield from done
            except asyncio.CancelledError as interrupt:
                if not self.cancel():
                    _attach_key(interrupt, self._key)
                raise
        if self.cancelled():
            raise asyncio.CancelledError
        return self.result()

    def cancel(self) -> bool:
        this_call = object()
        winner = self.__dict__.setdefault(_WINNER, this_call)
        if winner is this_call:
            super().cancel()
            self.set_running_or_notify_cancel()  # Only this wakes `wait` and `as_completed`.
            if self._request:
                self._supervisor.withdraw(self._request)
                self._request = None
        return winner is not _BEGUN

    def result(self, timeout: float | None = None) -> T:
        try:
            return super().result(timeout)
        except KeyboardInterrupt as interrupt:
            _attach_key(interrupt, self._key)
            raise
        finally:
            del self  # The exception's traceback would otherwise make a cycle.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        try:
            return super().exception(timeout)
        except KeyboardInterrupt as interrupt:
            _attach_key(interrupt, self._key)
            raise

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        callbacks = self._supervisor.callbacks
        super().add_done_callback(fn if self.done() else lambda done: callbacks.put(fn, done))


def new_future(supervisor: Supervisor, key: Callable[[], str] | None = None) -> Future[Any]:
    """Return a pending future, whose callbacks run on the supervisor's callback threads."""
    future: Future[Any] = Future()
    future._supervisor, future._key = supervisor, key
    return future


def begin(future: Future[T]) -> bool:
    """Make it too late to cancel the future. Returns False if it was cancelled already."""
    if future.__dict__.setdefault(_WINNER, _BEGUN) is not _BEGUN:
        return False
    if future._state == "PENDING":
        future._state = "RUNNING"
    return True


def resolve(future: Future[Any], value: object, error: BaseException | None) -> None:
    """Set the future's outcome. If its lock is taken, another thread waits to do that."""
    if not begin(future):
        return
    future._request = None
    if not future._condition.acquire(False):
        return future._supervisor.results.put(_set_outcome, future, value, error)
    try:
        _set_outcome(future, value, error)
    finally:
        future._condition.release()


def _set_outcome(future: Future[T], value: T, error: BaseException | None) -> None:
    with suppress(concurrent.futures.InvalidStateError):
        if error is None:
            future.set_result(value)
        else:
            future.set_exception(error)


def orphan(future: Future[T], error: Exception) -> None:
    """In a forked child, fail the future unless it is done: its request belongs to the parent.

    Its lock is replaced either way, as one of the parent's threads may have held it at the fork.
    """
    if future._state.startswith(("FINISHED", "CANCELLED")):
        future._condition = threading.Condition()
    else:
        concurrent.futures.Future.__init__(future)  # This also drops the parent's callbacks.
        future.__dict__[_WINNER] = _BEGUN
        future.set_exception(error)


class FutureSink:
    """A sink that resolves a future."""

    __slots__ = ("_future",)

    def __init__(self, future: Future[T]) -> None:
        self._future = future

    def begin(self) -> bool:
        return begin(self._future)

    def finish(self, value: object, error: Exception | None) -> None:
        resolve(self._future, value, error)

    def cancel(self) -> bool:
        return self._future.cancel()

    def orphan(self, error: Exception) -> None:
        orphan(self._future, error)


class BlockingSink:
    """A sink for a caller that blocks. It is cheaper than a future, and safe in a finaliser."""

    def __init__(self) -> None:
        self._finished = False
        self._value: object = None
        self._error: Exception | None = None
        self._done = threading.Lock()
        self._done.acquire()

    def begin(self) -> bool:
        return True

    def finish(self, value: object, error: Exception | None) -> None:
        self._value, self._error, self._finished = value, error, True
        self._done.release()

    def cancel(self) -> bool:
        return False

    def orphan(self, error: Exception) -> None:
        if not self._finished:
            self.finish(None, error)

    def wait(self, supervisor: Supervisor, request: Request) -> Any:
        """Return the result of `request`, whose sink this is, or raise its error."""
        try:
            self._done.acquire()
        except BaseException as interrupt:  # A signal handler raised it, as for Ctrl-C.
            if request.key:  # A submit goes on, since aborting it would leave it in doubt.
                _attach_key(interrupt, request.key)
            else:
                supervisor.abort(request)
            raise
        if self._error is None:
            return self._value
        try:
            raise self._error
        finally:
            self._error = None  # The exception's traceback would otherwise make a cycle.


def _attach_key(interrupt: BaseException, key: Callable[[], str] | None) -> None:
    """Tell a user who interrupts a submit how to repeat it safely: in the log and the traceback."""
    if key is not None:
        note = (
            "The submit goes on in the background. If the program ends first, submit again with "
            f"key={key()!r} to finish it without duplicates."
        )
        log.warning("Interrupted. %s", note)
        interrupt.__dict__["key"] = key()
        interrupt.__dict__.setdefault("__notes__", []).append(note)
        shows_notes = hasattr(interrupt, "add_note")  # from Python 3.11 on
        if isinstance(interrupt, KeyboardInterrupt) and not interrupt.args and not shows_notes:
            interrupt.args = (note,)
