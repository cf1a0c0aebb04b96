"""What a worker's main loop shares with the operations that it runs.

A worker is a process with one thread, so it has exactly one `WorkerState`. Nothing in that is
needed for a correct result after a crash: a new worker learns it all again. An operation that fails
can raise `ClassifiedError`, to tell the parent what the failure means for the call.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import TypeVar, cast

from ..wire.protocol import ErrorKind, Setup

T = TypeVar("T")


class WorkerState:
    def __init__(self) -> None:
        self._learnt: dict[type, object] = {}
        #: Raises if this worker must not make calls any more, as when its token has expired.
        self.check_before_call: Callable[[], None] = lambda: None

        # The caller's context: see context.py.
        self.boot_environment = dict(os.environ)
        self.boot_path = sys.path.copy()
        self.setup: Setup | None = None  #: the context that the parent sent last
        self.setup_in_force = True  #: False if the next call must first apply `setup`
        self.applied_settings: dict[str, int] = {}  #: the serial number of each, by its key

        # The current call.
        self.must_retire = False  #: Set this to have the worker replaced after its reply.
        #: Sends part of a list ahead of the reply. None once a list has been sent that way.
        self.send_piece: Callable[[object], None] | None = None

    def learnt(self, kind: type[T]) -> T:
        """The worker's one instance of `kind`, which is made anew after the settings change.

        A feature keeps facts there that depend on the settings, such as a daemon's address.
        """
        if kind not in self._learnt:
            self._learnt[kind] = kind()
        return cast("T", self._learnt[kind])

    def forget_what_was_learnt(self) -> None:
        self._learnt.clear()


state = WorkerState()


class ClassifiedError(Exception):
    """Raised to send `error` with a kind. Any other exception is sent as `ErrorKind.FINAL`."""

    def __init__(self, error: Exception, kind: ErrorKind) -> None:
        self.error = error
        self.kind = kind
