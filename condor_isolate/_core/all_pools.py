"""The list of this process's pools, and the hooks that tell each of a fork or of the exit.

Uses a private name of the standard library: `threading._register_atexit`.
"""

from __future__ import annotations

import atexit
import logging  # noqa: F401  # Exit hooks run in reverse order, and ours must run before its own.
import os
import sys
import threading
import weakref
from contextlib import suppress
from typing import Protocol


class Pool(Protocol):
    """What the hooks need of a `Supervisor`."""

    def notice_fork(self) -> None: ...

    def flush(self) -> None: ...

    def finish_before_exit(self) -> None: ...


#: True once the program is exiting. A request left to a daemon thread after that would be lost.
exiting = False

_pools: set[weakref.ref[Pool]] = set()  # Unlike a WeakSet, a set is copied atomically.


def add(pool: Pool) -> None:
    """List a pool for as long as it exists."""
    _pools.add(weakref.ref(pool, _pools.discard))


def flush_all_pools() -> None:
    """Wait for requests with a key while they make progress, and for the logs. Pools stay open."""
    for pool in _living_pools():
        pool.flush()


def at_exit() -> None:
    """Finish the work of every pool. Several hooks call this, and only the first does anything."""
    global exiting
    if not exiting:
        exiting = True
        for pool in _living_pools():
            pool.finish_before_exit()


def _living_pools() -> list[Pool]:
    return [pool for reference in _pools.copy() if (pool := reference())]


def _after_fork() -> None:
    for pool in _living_pools():
        pool.notice_fork()


def _before_threads_are_joined() -> None:
    """Arrange for `at_exit` in a child of `multiprocessing`.

    Such a child runs no `atexit` hooks. It waits for its threads, and then calls `os._exit`.
    """
    process = sys.modules.get("multiprocessing.process")
    if process and process.parent_process():
        # Wait on a new thread: the others may end only in hooks that run after this one.
        try:
            threading.Thread(target=_exit_after_other_threads, daemon=False).start()
        except RuntimeError:
            at_exit()


def _exit_after_other_threads() -> None:
    ours = (threading.current_thread(), threading.main_thread())
    while others := [t for t in threading.enumerate() if not t.daemon and t not in ours]:
        with suppress(RuntimeError):  # A thread that is only just starting cannot be joined.
            others[0].join()
    at_exit()


os.register_at_fork(after_in_child=_after_fork)
atexit.register(at_exit)
with suppress(AttributeError, RuntimeError):
    threading._register_atexit(_before_threads_are_joined)  # type: ignore[attr-defined]
