"""How a request's outcome reaches its caller: through a future, or by waking a blocked thread.

`FutureSink` and `BlockingSink` offer those two ways as the `Sink` that `plans.py` defines. A sink
with several futures is built from the same functions: `begin`, `resolve` and `orphan`.

The I/O loop must never wait for a future's lock. The thread that holds the lock may be interrupted
by a finaliser or a signal handler, which may in turn be waiting for the loop.

Ctrl-C can interrupt the caller's thread at any instant. So `cancel` does only what can be
done again from its start, and leaves it to another thread to wake waiters and to run callbacks.

For both reasons this file uses private names of the standard library's `Future` and `Condition`.
"""

from __future__ import annotations

import concurrent.futures
import contextvars
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

from .observer import log
from .plans import Request
from .supervisor import Supervisor
from .wire.naming import public

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from asyncio import Future as AsyncioFuture

T = TypeVar("T")

# Two entries of a future's `__dict__` are used directly, because a dict's `setdefault` and `pop`
# are atomic, and so need no lock.
# Beginning and cancelling race to set this entry, and exactly one of them wins.
_WINNER = "_race_winner"
_BEGUN = object()
_CANCELLED = object()
# While a cancelled future has this entry, its listeners have not been told. It holds the waiters.
_UNTOLD = "_untold_waiters"
# A signal interrupts a wait for a lock only if it comes during that wait, and to that thread. Its
# handler would otherwise not run until the wait ends. So no single wait takes more seconds than
# this.
_LONGEST_WAIT = 0.5


class _Condition(threading.Condition):
    """A condition whose lock an interrupt leaves neither held nor released twice."""

    # The inherited methods are Python code, which can be interrupted once it has the lock.
    __enter__: Any = property(attrgetter("_lock.__enter__"))
    __exit__: Any = property(attrgetter("_lock.__exit__"))

    def wait(self, timeout: float | None = None) -> bool:
        try:
            return super().wait(timeout)
        except BaseException:
            if not self._is_owned():  # type: ignore[attr-defined]
                self.acquire()
            raise


def _release_if_held(condition: threading.Condition) -> None:
    """From Python 3.14 on, an interrupt can come between taking a lock and its `with` block."""
    if condition._is_owned():  # type: ignore[attr-defined]
        condition.release()


@public
class Future(concurrent.futures.Future[T]):
    """The outcome of a pool's call: a `concurrent.futures.Future` that can also be awaited.

    It can be cancelled until its request begins. Cancelling a task that awaits a submit with no key
    of the caller's withdraws that submit at any stage, which removes any jobs that it has queued.

    One that you make yourself, as for a test, is resolved with `set_result` or `set_exception`.

    Example:
        ads = pool.query("JobStatus == 2").result()
        ads = await pool.query("JobStatus == 2")
    """

    # With our subclass here, `as_completed` would fail type checks.
    _condition: threading.Condition
    _done_callbacks: list[Callable[[Any], object]]
    _exception: BaseException | None
    _supervisor: Supervisor  # A future that a user has made has none.
    _is_of_pool = False
    _request: Request | None = None  # what to withdraw if the future is cancelled
    _key: Callable[[], str] | None = None  # gives the key with which to repeat a submit
    _withdraw: Callable[[int], None] | None = None  # takes back the jobs at `_position`
    _position = 0  # among the futures of one request
    #: If the future is in a batch, an await returns its result only once the batch has ended.
    _batch: Batch | None = None

    def __init__(self) -> None:
        super().__init__()
        self._condition = _Condition()

    def cancel(self) -> bool:
        """Cancel the request, unless it has begun.

        Returns:
            True if the future is cancelled, and False if it is too late for that.
        """
        if not self._is_of_pool:
            return super().cancel()
        try:
            if self.__dict__.setdefault(_WINNER, _CANCELLED) is _BEGUN:
                return False
            self._finish_cancelling()
        except BaseException:  # It was interrupted, and must not stay half done.
            _release_if_held(self._condition)
            if self.__dict__.get(_WINNER) is _CANCELLED:
                self._finish_cancelling()
            raise
        return True

    def result(self, timeout: float | None = None) -> T:
        """Wait for the request to end, and return its result.

        Args:
            timeout: Seconds to wait, or None for no limit. The request goes on after that time.

        Raises:
            concurrent.futures.TimeoutError: The request has not ended within `timeout`.
            concurrent.futures.CancelledError: The future was cancelled.
            KeyboardInterrupt: The wait was interrupted, and the request goes on. For a submit, the
                exception's `key` is the key with which to repeat it without duplicates.
            Exception: Whatever error the request ended in.
        """
        try:
            if timeout is None:
                self._wait_until_done()
            return super().result(timeout)
        except KeyboardInterrupt as interrupt:
            _release_if_held(self._condition)
            attach_key(interrupt, self._key)
            raise
        finally:
            del self  # The exception's traceback would otherwise make a cycle.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait for the request to end, and return its error, or None if it succeeded.

        Args:
            timeout: Seconds to wait, or None for no limit. The request goes on after that time.

        Raises:
            concurrent.futures.TimeoutError: The request has not ended within `timeout`.
            concurrent.futures.CancelledError: The future was cancelled.
            KeyboardInterrupt: As for `result`.
        """
        try:
            if timeout is None:
                self._wait_until_done()
            return super().exception(timeout)
        except KeyboardInterrupt as interrupt:
            _release_if_held(self._condition)
            attach_key(interrupt, self._key)
            raise

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        """Have `fn(future)` called when the future is finished or cancelled.

        Args:
            fn: It runs on a thread of the pool's, where it may block without holding up any
                request, with the context variables of this call. If the future is done already, it
                is called at once, on this thread.
        """
        if getattr(fn, "__module__", None) == "asyncio.tasks":
            # `asyncio.wait` takes this for one of its own futures, which call back on the loop.
            loop = sys.modules["asyncio"].get_running_loop()
            super().add_done_callback(partial(_call_on_loop, fn, loop=loop))
        elif self.done():
            super().add_done_callback(fn)
        else:
            super().add_done_callback(
                partial(self._call_back, fn, context=contextvars.copy_context())
            )

    @staticmethod
    def _call_back(
        fn: Callable[[Any], object], future: Future[Any], context: contextvars.Context
    ) -> None:
        if future._is_of_pool:
            future._supervisor.callbacks.put(fn, future, context=context)
        else:
            context.run(fn, future)

    def remove_done_callback(self, fn: Callable[[Any], object]) -> int:
        """Take back each `add_done_callback(fn)`, as with a future of asyncio.

        Returns:
            How many callbacks were removed.
        """
        with self._condition:
            before = self._done_callbacks
            self._done_callbacks = [each for each in before if getattr(each, "args", ()) != (fn,)]
            return len(before) - len(self._done_callbacks)

    def _wait_until_done(self) -> None:
        while self._state in ("PENDING", "RUNNING"):
            with self._condition:
                if self._state in ("PENDING", "RUNNING"):
                    self._condition.wait(_LONGEST_WAIT)

    def _finish_cancelling(self) -> None:
        _mark_cancelled(self)
        self._tell_listeners()
        if request := self._request:
            self._supervisor.withdraw(request)
            self._request = None

    def _tell_listeners(self) -> None:
        """Have the cancellation announced, if anybody has yet to hear of it."""
        if _UNTOLD in self.__dict__:
            self._supervisor.run_uninterrupted(partial(_announce_cancellation, self))

    # Awaiting

    def __await__(self) -> Generator[object, None, T]:
        import asyncio

        try:
            if self._batch is not None:
                yield from self._until_batch_ends(self._batch, asyncio.get_running_loop())
            if not self.done():
                yield from self._as_awaitable(asyncio.get_running_loop())
        except asyncio.CancelledError as interrupt:
            self._give_up(interrupt)
            raise
        return self._awaited_result()

    def _awaited_result(self) -> T:
        if self.cancelled():
            raise sys.modules["asyncio"].CancelledError
        return self.result()

    def _as_awaitable(self, loop: AbstractEventLoop) -> AsyncioFuture[None]:
        """A future of asyncio's that ends when this one does.

        `asyncio.wrap_future` would queue behind the user's callbacks, which may block.
        """
        done = loop.create_future()
        super().add_done_callback(partial(_call_on_loop, partial(_wake, done), loop=loop))
        return done

    def _until_batch_ends(self, batch: Batch, loop: AbstractEventLoop) -> Iterable[object]:
        """Wait for the batch, unless this future fails, and so leaves nothing to withdraw."""
        if batch.ended.done() or self._has_failed():
            return ()
        done = loop.create_future()

        def wake_on_failure(_: object) -> None:
            if self._has_failed():
                _call_on_loop(partial(_wake, done), self, loop=loop)

        super().add_done_callback(wake_on_failure)
        batch.end_on(loop).add_done_callback(partial(_wake, done))
        return done

    def _has_failed(self) -> bool:
        return is_cancelled(self) or self._exception is not None

    def _give_up(self, interrupt: BaseException) -> None:
        """The task that awaits this future is cancelled, so it will never learn the outcome."""
        if not self.cancel():
            if self._withdraw is None:
                attach_key(interrupt, self._key)
                return
            _mark_cancelled(self, from_state="RUNNING")
            with self._condition:  # If it has finished, its listeners have been told so already.
                self._state = "CANCELLED_AND_NOTIFIED"
            self._tell_listeners()
            self._withdraw(self._position)
        if self._key is not None:  # The caller need not know whether the submit had begun.
            _set_key(interrupt, self._key())


class Batch:
    """Futures whose awaits all return in one turn of the event loop, when `ended` is resolved.

    `asyncio.gather` cancels only the awaits that have not returned, and drops the other results.
    If each await returned as soon as it could, nobody would withdraw the jobs of those results.
    """

    def __init__(self, supervisor: Supervisor) -> None:
        self.ended: Future[None] = new_future(supervisor)
        self._ends: dict[AbstractEventLoop, AsyncioFuture[None]] = {}

    def end_on(self, loop: AbstractEventLoop) -> AsyncioFuture[None]:
        """`ended`, as a future of that event loop."""
        if loop not in self._ends:
            self._ends[loop] = self.ended._as_awaitable(loop)
        return self._ends[loop]


def _wake(done: AsyncioFuture[None], _: object) -> None:
    if not done.done():
        done.set_result(None)


def _call_on_loop(fn: Callable[[Any], object], future: object, *, loop: AbstractEventLoop) -> None:
    with suppress(RuntimeError):  # The loop is closed.
        loop.call_soon_threadsafe(fn, future)


# What a sink does with a future


def new_future(supervisor: Supervisor, key: Callable[[], str] | None = None) -> Future[Any]:
    """Return a pending future, whose callbacks run on the supervisor's callback threads."""
    future: Future[Any] = Future()
    future._supervisor = supervisor
    future._is_of_pool = True
    future._key = key
    return future


def begin(future: Future[T]) -> bool:
    """Make it too late to cancel the future. Returns False if it was cancelled already."""
    if future.__dict__.setdefault(_WINNER, _BEGUN) is not _BEGUN:
        if future._state == "PENDING" or _UNTOLD in future.__dict__:  # `cancel` may not get to it.
            future._supervisor.results.put(_announce_cancellation, future)
        return False
    if future._state == "PENDING":
        future._state = "RUNNING"
    return True


def is_cancelled(future: Future[T]) -> bool:
    """Like `future.cancelled()`, but it takes no lock."""
    return future._state.startswith("CANCELLED")


def resolve(future: Future[Any], value: object, error: BaseException | None) -> None:
    """Set the future's outcome. If its lock is taken, another thread waits to do that."""
    if not begin(future):
        return
    future._request = None
    if not future._condition.acquire(blocking=False):
        return future._supervisor.results.put(_set_outcome, future, value, error)
    try:
        _set_outcome(future, value, error)
    finally:
        future._condition.release()


def _has_listeners(future: Future[T]) -> bool:
    blocked_threads = future._condition._waiters  # type: ignore[attr-defined]
    return bool(blocked_threads or future._waiters or future._done_callbacks)


def _set_outcome(future: Future[T], value: T, error: BaseException | None) -> None:
    with suppress(concurrent.futures.InvalidStateError):
        if error is None:
            future.set_result(value)
        else:
            future.set_exception(error)


def _mark_cancelled(future: Future[T], from_state: str = "PENDING") -> None:
    """Change the future's state, and note who must be told of that."""
    with future._condition:
        if future._state == from_state:
            if _has_listeners(future):
                future.__dict__[_UNTOLD] = future._waiters.copy()
            future._state = "CANCELLED_AND_NOTIFIED"


def _announce_cancellation(future: Future[T]) -> None:
    """Wake those who wait for the future, and run its callbacks. Only the first call does that."""
    _mark_cancelled(future)
    with future._condition:
        waiters = future.__dict__.pop(_UNTOLD, None)
        if waiters is None:
            return
        future._condition.notify_all()
        for waiter in waiters:
            waiter.add_cancelled(future)
    future._invoke_callbacks()  # type: ignore[attr-defined]


def orphan(future: Future[T], error: Exception) -> None:
    """In a forked child, fail the future unless it is done: its request belongs to the parent.

    Its lock is replaced either way, as one of the parent's threads may have held it at the fork.
    """
    if future._state.startswith(("FINISHED", "CANCELLED")):
        future._condition = _Condition()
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
        self._value = value
        self._error = error
        self._finished = True
        self._done.release()

    def cancel(self) -> bool:
        return False

    def orphan(self, error: Exception) -> None:
        if not self._finished:
            self.finish(None, error)

    def wait(self) -> None:
        """Return once the request has finished."""
        while not self._done.acquire(timeout=_LONGEST_WAIT):
            pass

    def result(self) -> Any:
        """Return the finished request's result, or raise its error."""
        if self._error is None:
            return self._value
        try:
            raise self._error
        finally:
            self._error = None  # The exception's traceback would otherwise make a cycle.


# Interrupts


def handle_interrupt(supervisor: Supervisor, request: Request, interrupt: BaseException) -> None:
    """Deal with a request whose caller is leaving with `interrupt`, as after Ctrl-C."""
    if supervisor.take_back(request):
        return
    if request.key:  # A submit goes on, since aborting it would leave it in doubt.
        attach_key(interrupt, request.key)
    else:
        supervisor.abort(request)


def attach_key(interrupt: BaseException, key: Callable[[], str] | None) -> None:
    """Tell a user who interrupts a submit how to repeat it safely: in the log and the traceback."""
    if key is None or "key" in interrupt.__dict__:
        return
    note = (
        "The submit goes on in the background. If the program ends first, submit again with "
        f"key={key()!r} to finish it without duplicates."
    )
    log.warning("Interrupted. %s", note)
    _set_key(interrupt, key())
    interrupt.__dict__.setdefault("__notes__", []).append(note)
    shows_notes = hasattr(interrupt, "add_note")  # from Python 3.11 on
    if isinstance(interrupt, KeyboardInterrupt) and not interrupt.args and not shows_notes:
        interrupt.args = (note,)


def _set_key(interrupt: BaseException, key: str) -> None:
    # A signal handler may raise an exception of any class, even one that refuses new attributes.
    interrupt.__dict__["key"] = key
