"""What a program that ends owes its requests that have a key: time to finish, or a report."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from .observer import log
from .steps import Request

PATIENCE = 5.0  # seconds without progress after which we stop waiting


def await_keyed(pending: set[Request]) -> list[Request]:
    """Wait while those of `pending` with a key make progress, or until Ctrl-C. Returns the rest."""
    seen, deadline = None, 0.0
    with suppress(KeyboardInterrupt):
        while left := _keyed(pending):
            progress = len(left), sum(request.progress for request in left)
            if progress != seen:
                seen, deadline = progress, time.monotonic() + PATIENCE
            elif time.monotonic() > deadline:
                break
            time.sleep(0.005 + len(left) * 1e-5)  # Counting many must not slow them down.
    return _keyed(pending)


def report(unfinished: list[Request], failed: Mapping[Request, Exception]) -> None:
    for request, error in failed.items():
        _say(f"a {request.label} failed while the program was ending: {error!r}")
    for request in sorted(unfinished):
        _say(
            f"the program ended before its {request.label} did, so it may or may not have taken "
            f"effect. Repeat it with key={request.key and request.key()!r} to finish it without "
            "duplicates."
        )


def when_child_ends(function: Callable[[], None]) -> None:
    """`atexit` for children of multiprocessing, which wait for their threads and then `_exit`."""

    def after_other_threads() -> None:
        ours = threading.current_thread(), threading.main_thread()
        while others := [t for t in threading.enumerate() if not t.daemon and t not in ours]:
            with suppress(RuntimeError):  # It is only just starting.
                others[0].join()
        function()

    def hook() -> None:
        process = sys.modules.get("multiprocessing.process")
        if process and process.parent_process():
            try:  # Not on this thread: the others may be waiting for hooks that come after ours.
                threading.Thread(target=after_other_threads, daemon=False).start()
            except RuntimeError:
                function()

    with suppress(AttributeError, RuntimeError):
        threading._register_atexit(hook)  # type: ignore[attr-defined]


def _keyed(pending: set[Request]) -> list[Request]:
    return [request for request in pending.copy() if request.key]


def _say(message: str) -> None:
    """Nobody will look at the future, and a program may have either logging or a stderr."""
    log.error("%s", message)
    with suppress(Exception):
        sys.stderr.write(f"condor_isolate: {message}\n")
        sys.stderr.flush()
