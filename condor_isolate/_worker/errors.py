"""How an operation tells the parent what its error means for the call."""

from __future__ import annotations

from .._wire.messages import ErrorKind


class ClassifiedError(Exception):
    """Raised to send `error` with a kind. Any other exception is sent as `ErrorKind.FINAL`."""

    def __init__(self, error: Exception, kind: ErrorKind) -> None:
        self.error = error
        self.kind = kind
