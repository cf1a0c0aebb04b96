"""When the program exits, give its requests that have a key time to finish, or report them."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping
from contextlib import suppress

from .observer import has_programs_handler, log
from .plans import Request

PATIENCE = 5.0  # seconds without progress after which we stop waiting


def wait_for_keyed(pending: set[Request]) -> list[Request]:
    """Wait while the requests that have a key make progress, or until Ctrl-C.

    Another thread removes requests from `pending` as they finish. Returns the requests with a
    key that are still unfinished.
    """
    last_progress = None
    deadline = 0.0
    with suppress(KeyboardInterrupt):
        while unfinished := _with_key(pending):
            successes = sum(request.run.successes for request in unfinished)
            progress = (len(unfinished), successes)
            if progress != last_progress:
                last_progress = progress
                deadline = time.monotonic() + PATIENCE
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
        assert request.key
        _log_and_print(
            f"the program ended before its {request.label} did, so it may or may not have taken "
            f"effect. Repeat it with key={request.key()!r} to finish it without duplicates."
        )


def _with_key(pending: set[Request]) -> list[Request]:
    return [request for request in pending.copy() if request.key]


def _log_and_print(message: str) -> None:
    """Use both ways, since a program may have only logging, or only a stderr."""
    if has_programs_handler():
        log.error("%s", message)
    with suppress(Exception):
        sys.stderr.write(f"condor_isolate: {message}\n")
        sys.stderr.flush()
