"""The errors that condor_isolate raises itself. Those of the bindings keep their own classes."""

from __future__ import annotations

__all__ = [
    "CallTimeout",
    "CredentialsError",
    "EventGap",
    "EventLogError",
    "IsolateError",
    "KeyStoreError",
    "OutcomeUnknown",
    "PoolClosed",
    "PoolFull",
    "WorkerCrashed",
    "WorkerStartError",
]


class IsolateError(Exception):
    """The base of this package's errors."""


class WorkerCrashed(IsolateError):
    """A request killed or hung each worker that tried it.

    `cause` is one of "error_already_set", "cpp_abort", "heap_corruption", "fatal_python_error",
    "segfault", "abort", "exit", "killed", "hang", "garbage", "memory" and "unknown". `signal` and
    `exit_code` are both None where the host ignores SIGCHLD. `stderr` is the end of the last
    worker's output, and `stack` its Python stack, or empty where it had no chance to give one.

    `call`, `bindings_version` and `python_version` are for a bug report, and None where unknown.
    """

    def __init__(
        self,
        message: str = "",
        *,
        cause: str = "unknown",
        signal: int | None = None,
        exit_code: int | None = None,
        stderr: str = "",
        stack: str = "",
        call: str | None = None,
        bindings_version: str | None = None,
        python_version: str | None = None,
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.signal = signal
        self.exit_code = exit_code
        self.stderr = stderr
        self.stack = stack
        self.call = call
        self.bindings_version = bindings_version
        self.python_version = python_version


class CallTimeout(IsolateError, TimeoutError):
    """The deadline passed, and nothing is in doubt."""


class OutcomeUnknown(IsolateError):
    """The request may or may not have taken effect.

    For a submit, pass `key` with the same jobs to finish it without duplicates; for other requests
    it is None. This is deliberately no OSError, RuntimeError or HTCondorException, because daemons
    submit again when they catch those.
    """

    def __init__(self, message: str = "", *, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class WorkerStartError(IsolateError):
    """Workers cannot start. `stderr` is what the last one printed."""

    def __init__(self, message: str = "", *, stderr: str = "") -> None:
        super().__init__(message)
        self.stderr = stderr


class CredentialsError(IsolateError):
    """A token has expired or is malformed, or a credential cannot be read or issued."""


class KeyStoreError(IsolateError):
    """The key store cannot be reached, read or written, so nothing was submitted."""


class EventLogError(IsolateError):
    """An event log cannot be read any further. `cursor`, unless None, resumes after the damage."""

    def __init__(self, message: str = "", *, cursor: str | None = None) -> None:
        super().__init__(message)
        self.cursor = cursor


class EventGap(EventLogError):
    """Events may be lost: the log was truncated, or a rotated file is gone."""


class PoolClosed(IsolateError):
    """The pool was shut down before the request took effect."""


class PoolFull(IsolateError):
    """The pool already holds `max_pending` requests, or too many objects keep a worker each."""
