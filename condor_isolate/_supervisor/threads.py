"""Start threads in a host that may use gevent or uWSGI."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable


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


def in_uwsgi_master() -> bool:
    """Whether this is uWSGI's master process, in which no thread may be started.

    The master forks from C, with no regard for Python's threads. If one of them holds the GIL at
    that moment, the child waits for it for ever.
    """
    uwsgi = sys.modules.get("uwsgi")
    try:
        return bool(uwsgi and uwsgi.worker_id() == 0 and uwsgi.masterpid() in (0, os.getpid()))
    except AttributeError:
        return False
