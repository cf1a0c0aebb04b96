"""Run the user's code away from the supervisor's thread."""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_STUCK_AFTER = 0.05
_IDLE_FOR = 2.0


def new_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    pid = os.getpid()

    def run() -> None:
        target()
        # gevent's threads live on in a forked child, where `threading` has forgotten them, and
        # would print a traceback at their end.
        if pid != os.getpid() and threading.get_ident() != threading.main_thread().ident:
            threading.Event().wait()

    return threading.Thread(target=run, name=f"condor_isolate {name}", daemon=True)


class Runner:
    """Calls functions in order. If one blocks, the rest go on without it, on up to `threads`.

    Beyond `capacity` waiting functions, new ones are dropped and counted. What they raise goes to
    the logger named `errors`.
    """

    def __init__(
        self, name: str, errors: str | None, threads: int = 1, capacity: float = float("inf")
    ) -> None:
        self.dropped = 0
        self._name = name
        self._errors = errors
        self._most = threads
        self._capacity = capacity
        self._queue: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        # Never held while an object is made: the collector could run a finaliser that calls us.
        self._lock = threading.RLock()
        self._bell = threading.Lock()  # released to wake a thread
        self._threads = self._busy = self._done = 0
        self._watching = False
        self._idents: set[int] = set()

    def put(self, function: Callable[..., object], *args: Any) -> None:
        if len(self._queue) >= self._capacity:
            self.dropped += 1
            return
        if sys.is_finalizing():  # No other thread runs any more, and starting one would hang.
            return self._run(function, args)
        self._queue.append((function, args))
        with self._lock:
            first = not self._threads
            self._threads += first
            waiting = len(self._queue) + self._busy > self._threads
            watch = waiting and not self._watching and self._most > 1
            self._watching |= watch
            if self._bell.locked():
                self._bell.release()
        if first and not self._start(self._work):
            self._work(idle_for=0)  # With no thread to be had, late and here beats never.
        if watch and not self._start(self._watch):
            self._watching = False

    def flush(self, patience: float) -> None:
        """Wait until all have run, or none has ended for `patience` seconds."""
        done, deadline = -1, 0.0
        while (self._queue or self._busy) and threading.get_ident() not in self._idents:
            if done != self._done:
                done, deadline = self._done, time.monotonic() + patience
            elif time.monotonic() > deadline:
                return
            time.sleep(0.001)

    def clear(self) -> None:
        self._queue.clear()

    def _start(self, target: Callable[[], None]) -> bool:
        try:
            new_thread(self._name, target).start()
        except RuntimeError:
            return False
        return True

    def _work(self, idle_for: float = _IDLE_FOR) -> None:
        self._idents.add(threading.get_ident())
        bell = threading.Lock()  # If gevent has patched locks since, the old one would block it.
        with self._lock:
            if self._threads == 1:
                self._bell = bell
        rung = True
        while True:
            with self._lock:
                task = None
                if self._queue:
                    self._busy += 1
                    task = self._queue.popleft()
                elif not rung:
                    self._threads -= 1
                    self._idents.discard(threading.get_ident())
                    return
            if task is None:
                rung = self._bell.acquire(timeout=idle_for)
                continue
            self._run(*task)
            with self._lock:
                self._busy -= 1
                self._done += 1

    def _run(self, function: Callable[..., object], args: tuple[Any, ...]) -> None:
        try:
            function(*args)
        except BaseException:
            if self._errors:
                with suppress(Exception):
                    logging.getLogger(self._errors).exception("%r raised", function)

    def _watch(self) -> None:
        while True:
            done = self._done
            time.sleep(_STUCK_AFTER)
            with self._lock:
                if not self._queue:
                    self._watching = False
                    return
                if self._bell.locked():
                    self._bell.release()
                more = done == self._done and self._busy == self._threads < self._most
                self._threads += more
            if more and not self._start(self._work):
                with self._lock:
                    self._threads -= 1
