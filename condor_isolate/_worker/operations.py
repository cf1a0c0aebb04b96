"""What every operation may need: to classify its error, and to retire its worker."""

from __future__ import annotations

from collections.abc import Callable

from .._wire.messages import ErrorKind

tainted = False
#: What takes long to free, and so is kept until the reply has been sent.
litter: list[object] = []
#: Sends a piece of a list ahead of the reply. Whoever uses it pops it, as only one list can.
send_ahead: list[Callable[[object], None]] = []


class ClassifiedError(Exception):
    """Raised to send `error` with another kind than FINAL."""

    def __init__(self, error: Exception, kind: ErrorKind) -> None:
        self.error = error
        self.kind = kind


def taint() -> None:
    """Have this worker retired after its reply."""
    global tainted
    tainted = True
