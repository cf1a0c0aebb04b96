"""Futures, and the two ways in which a request's outcome reaches its caller."""

from __future__ import annotations

import concurrent.futures
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, TypeVar

from ._supervisor.observer import log
from ._supervisor.steps import Request
from ._supervisor.supervisor import Supervisor

T = TypeVar("T")


class Future(concurrent.futures.Future[T]):
    """A `concurrent.futures.Future` that can also be awaited.

    It can be cancelled until its request begins. Callbacks run on threads of their own.
    """

    _supervisor: Supervisor
    _request: Request | None = None  # to withdraw on cancellation
    _key: Callable[[], str] | None = None

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        if not self.done():
            # Not asyncio.wrap_future, which would wait its turn among callbacks that may block.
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
                    _tell_key(interrupt, self._key)
                raise
        if self.cancelled():
            raise asyncio.CancelledError
        return self.result()

    def cancel(self) -> bool:
        me = object()
        fate = self.__dict__.setdefault("_fate", me)
        if fate is me:
            super().cancel()
            self.set_running_or_notify_cancel()  # or `as_completed` would not hear of it
            if self._request:
                self._supervisor.withdraw(self._request)
                self._request = None
        return fate is not True

    def result(self, timeout: float | None = None) -> T:
        try:
            return super().result(timeout)
        except KeyboardInterrupt as interrupt:
            _tell_key(interrupt, self._key)
            raise
        finally:
            del self  # The exception's traceback would otherwise make a cycle.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        try:
            return super().exception(timeout)
        except KeyboardInterrupt as interrupt:
            _tell_key(interrupt, self._key)
            raise

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        callbacks = self._supervisor.callbacks
        super().add_done_callback(fn if self.done() else lambda done: callbacks.put(fn, done))


def new_future(supervisor: Supervisor, key: Callable[[], str] | None = None) -> Future[Any]:
    future: Future[Any] = Future()
    future._supervisor, future._key = supervisor, key
    return future


def begin(future: Future[Any]) -> bool:
    """Race `cancel` without a lock, which a finaliser might hold while it waits for us."""
    if future.__dict__.setdefault("_fate", True) is not True:
        return False
    if future._state == "PENDING":
        future._state = "RUNNING"
    return True


def resolve(future: Future[Any], value: Any, error: BaseException | None) -> None:
    if not begin(future):
        return
    future._request = None
    if not future._condition.acquire(False):
        return future._supervisor.results.put(_set, future, value, error)
    try:
        _set(future, value, error)
    finally:
        future._condition.release()


def _set(future: Future[Any], value: Any, error: BaseException | None) -> None:
    with suppress(concurrent.futures.InvalidStateError):
        if error is None:
            future.set_result(value)
        else:
            future.set_exception(error)


def orphan(future: Future[Any], error: Exception) -> None:
    if future._state.startswith(("FINISHED", "CANCELLED")):
        future._condition = threading.Condition()  # A thread that is gone may hold the old one.
    else:
        concurrent.futures.Future.__init__(future)  # new locks, and none of the parent's callbacks
        future.__dict__["_fate"] = True
        future.set_exception(error)


class ToFuture:
    """A sink that resolves a future."""

    __slots__ = ("_future",)

    def __init__(self, future: Future[Any]) -> None:
        self._future = future

    def begin(self) -> bool:
        return begin(self._future)

    def finish(self, value: Any, error: Exception | None) -> None:
        resolve(self._future, value, error)

    def cancel(self) -> bool:
        return self._future.cancel()

    def orphan(self, error: Exception) -> None:
        orphan(self._future, error)


class Waiter:
    """A sink for a caller that blocks. It is cheaper than a future, and safe in a finaliser."""

    def __init__(self) -> None:
        self._outcome: list[Any] = []
        self._done = threading.Lock()
        self._done.acquire()

    def begin(self) -> bool:
        return True

    def finish(self, value: Any, error: Exception | None) -> None:
        self._outcome += value, error
        self._done.release()

    def cancel(self) -> bool:
        return False

    def orphan(self, error: Exception) -> None:
        if not self._outcome:
            self.finish(None, error)

    def wait(self, supervisor: Supervisor, request: Request) -> Any:
        try:
            self._done.acquire()
        except BaseException as interrupt:  # from a signal handler
            if request.key:  # A submit goes on, so that it settles if the program does.
                _tell_key(interrupt, request.key)
            else:
                supervisor.abort(request)
            raise
        if self._outcome[1] is not None:
            raise self._outcome.pop()
        return self._outcome[0]


def _tell_key(interrupt: BaseException, key: Callable[[], str] | None) -> None:
    if key is not None:
        note = (
            "The submit goes on in the background. If the program ends first, submit again with "
            f"key={key()!r} to finish it without duplicates."
        )
        log.warning("Interrupted. %s", note)
        interrupt.__dict__["key"] = key()
        interrupt.__dict__.setdefault("__notes__", []).append(note)
        if isinstance(interrupt, KeyboardInterrupt) and not interrupt.args:
            interrupt.args = () if hasattr(interrupt, "add_note") else (note,)
