"""When the program exits, give its requests that have a key time to finish, or report them.

Uses a private name of the standard library: `threading._register_atexit`.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from .observer import log
from .plans import Request

PATIENCE = 5.0  # seconds without progress after which we stop waiting


def wait_for_keyed(pending: set[Request]) -> list[Request]:
    """Wait while the requests that have a key make progress, or until Ctrl-C.

    Another thread removes requests from `pending` as they finish. Returns those with a key that
    are still unfinished.
    """
    last_progress, deadline = None, 0.0
    with suppress(KeyboardInterrupt):
        while unfinished := _with_key(pending):
            progress = len(unfinished), sum(request.progress for request in unfinished)
            if progress != last_progress:
                last_progress, deadline = progress, time.monotonic() + PATIENCE
            elif time.monotonic() > deadline:
                break
            # Look less often if there are many, as counting them takes the GIL from the loop.
            time.sleep(0.005 + len(unfinished) * 1e-5)
    return _with_key(pending)


def report(unfinished: list[Request], failures: Mapping[Request, Exception]) -> None:
    """Tell the user of requests whose futures nobody will look at any more."""
    for request, error in failures.items():
        _log_and_print(f"a {request.label} failed while the program was ending: {error!r}")
    for request in sorted(unfinished):
        _log_and_print(
            f"the program ended before its {request.label} did, so it may or may not have taken "
            f"effect. Repeat it with key={request.key and request.key()!r} to finish it without "
            "duplicates."
        )


def register_for_multiprocessing_child(function: Callable[[], None]) -> None:
    """Call `function` at the end of this process if it is a child of `multiprocessing`.

    Such a child runs no `atexit` hooks. It waits for its threads, and then calls `os._exit`.
    """

    def after_other_threads() -> None:
        ours = threading.current_thread(), threading.main_thread()
        while others := [t for t in threading.enumerate() if not t.daemon and t not in ours]:
            with suppress(RuntimeError):  # A thread that is only just starting cannot be joined.
                others[0].join()
        function()

    def hook() -> None:
        process = sys.modules.get("multiprocessing.process")
        if process and process.parent_process():
            # Wait on a new thread: the others may end only in hooks that run after this one.
            try:
                threading.Thread(target=after_other_threads, daemon=False).start()
            except RuntimeError:
                function()

    with suppress(AttributeError, RuntimeError):
        threading._register_atexit(hook)  # type: ignore[attr-defined]


def _with_key(pending: set[Request]) -> list[Request]:
    return [request for request in pending.copy() if request.key]


def _log_and_print(message: str) -> None:
    """Use both ways, since a program may have only logging, or only a stderr."""
    log.error("%s", message)
    with suppress(Exception):
        sys.stderr.write(f"condor_isolate: {message}\n")
        sys.stderr.flush()
