"""Run the host's code on other threads, so that it can never hold up the I/O loop."""

from __future__ import annotations

import logging
import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import NamedTuple

_BLOCKED_AFTER = 0.05  # seconds in which no callback ends, after which another thread is added
_THREAD_IDLE_TIMEOUT = 2.0  # seconds


class _Callback(NamedTuple):
    function: Callable[..., object]
    args: tuple[object, ...]
    context: Context | None


class CallbackQueue:
    """Calls functions in order, on a thread that exists only while there is work.

    If a function blocks, the later ones go on without it, on up to `max_threads` threads. While
    `capacity` functions are waiting, new ones are dropped and counted. Exceptions that they raise
    go to the logger named `error_logger`, if there is one.
    """

    def __init__(
        self,
        name: str,
        error_logger: str | None,
        max_threads: int = 1,
        capacity: float = math.inf,
    ) -> None:
        self.dropped = 0
        self._name = name
        self._error_logger = error_logger
        self._max_threads = max_threads
        self._capacity = capacity
        self._queue: deque[_Callback] = deque()
        # Create no object while holding this lock. That could start the garbage collector, and a
        # finaliser could then call `put` while the counts below are half changed.
        self._lock = threading.RLock()
        self._wakeup = threading.Lock()  # Idle threads wait to acquire it. Releasing it wakes one.
        self._threads = 0
        self._busy_threads = 0
        self._completed = 0
        self._has_watchdog = False
        self._thread_ids: set[int] = set()

    def put(
        self, function: Callable[..., object], *args: object, context: Context | None = None
    ) -> None:
        """Have `function(*args)` called soon, with the variables of `context` if that is given."""
        if len(self._queue) >= self._capacity:
            self.dropped += 1
            return
        callback = _Callback(function, args, context)
        if sys.is_finalizing():  # No other thread runs any more, and starting one would hang.
            return self._call(callback)
        self._queue.append(callback)
        with self._lock:
            needs_thread = self._threads == 0
            if needs_thread:
                self._threads = 1
            must_wait = len(self._queue) + self._busy_threads > self._threads
            needs_watchdog = must_wait and not self._has_watchdog and self._max_threads > 1
            if needs_watchdog:
                self._has_watchdog = True
            if self._wakeup.locked():
                self._wakeup.release()
        if needs_thread and not self._start_thread(self._serve):
            self._serve(idle_timeout=0)  # Running it on this thread is better than never.
        if needs_watchdog and not self._start_thread(self._watchdog):
            self._has_watchdog = False

    def flush(self, patience: float) -> None:
        """Wait until all callbacks have run, or until none has ended for `patience` seconds."""
        if threading.get_ident() in self._thread_ids:  # A callback would wait for itself.
            return
        completed = self._completed
        deadline = time.monotonic() + patience
        while self._queue or self._busy_threads:
            if completed != self._completed:
                completed = self._completed
                deadline = time.monotonic() + patience
            elif time.monotonic() > deadline:
                return
            time.sleep(0.001)

    def clear(self) -> None:
        """Drop the callbacks that have not begun."""
        self._queue.clear()

    def _start_thread(self, target: Callable[[], None]) -> bool:
        try:
            new_thread(self._name, target).start()
        except RuntimeError:
            return False
        return True

    def _serve(self, idle_timeout: float = _THREAD_IDLE_TIMEOUT) -> None:
        """Run callbacks until none has come for `idle_timeout` seconds."""
        self._thread_ids.add(threading.get_ident())
        # gevent may have patched `threading` since the old lock was made. Waiting on an unpatched
        # lock would block all of its greenlets, so the first thread makes a new one.
        wakeup = threading.Lock()
        with self._lock:
            if self._threads == 1:
                self._wakeup = wakeup
        woken = True
        while True:
            with self._lock:
                callback = None
                if self._queue:
                    self._busy_threads += 1
                    callback = self._queue.popleft()
                elif not woken:
                    self._threads -= 1
                    self._thread_ids.discard(threading.get_ident())
                    return
            if callback is None:
                woken = self._wakeup.acquire(timeout=idle_timeout)
                continue
            self._call(callback)
            with self._lock:
                self._busy_threads -= 1
                self._completed += 1

    def _call(self, callback: _Callback) -> None:
        if callback.context is None:
            self._call_and_log(callback)
        else:
            callback.context.run(self._call_and_log, callback)

    def _call_and_log(self, callback: _Callback) -> None:
        try:
            callback.function(*callback.args)
        except BaseException:
            if self._error_logger:
                with suppress(Exception):
                    logging.getLogger(self._error_logger).exception("%r raised", callback.function)

    def _watchdog(self) -> None:
        """For as long as callbacks are waiting, add a thread whenever all threads are blocked."""
        while True:
            completed = self._completed
            time.sleep(_BLOCKED_AFTER)
            with self._lock:
                if not self._queue:
                    self._has_watchdog = False
                    return
                if self._wakeup.locked():
                    self._wakeup.release()
                blocked = completed == self._completed and self._busy_threads == self._threads
                needs_thread = blocked and self._threads < self._max_threads
                if needs_thread:
                    self._threads += 1
            if needs_thread and not self._start_thread(self._serve):
                with self._lock:
                    self._threads -= 1


def new_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    """Return a daemon thread that is not yet started."""
    pid = os.getpid()

    def run() -> None:
        target()
        # Under gevent a thread lives on in a forked child, where `threading` has forgotten it. It
        # would print a traceback when it ends, so there it never ends.
        if pid != os.getpid() and threading.get_ident() != threading.main_thread().ident:
            threading.Event().wait()

    return threading.Thread(target=run, name=f"condor_isolate {name}", daemon=True)
