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
    "ScheddUnavailable",
    "WorkerCrashed",
    "WorkerStartError",
]


class IsolateError(Exception):
    """The base of this package's errors. The bindings' errors do not derive from it."""


class WorkerCrashed(IsolateError):
    """A request crashed or hung each worker that tried it, until `max_replays` ran out.

    The pool has replaced those workers, and stays usable. Each argument but the first is also an
    attribute.

    Args:
        message: The error's text. Its first line has the call, the cause and the versions.
        cause: How the last worker ended:
            "error_already_set": It aborted on a Python error that Boost did not catch.
            "cpp_abort": It aborted on another C++ exception.
            "heap_corruption": glibc's checks aborted it.
            "fatal_python_error": The interpreter aborted it.
            "abort": It got SIGABRT for no stated reason.
            "segfault": It got SIGSEGV, SIGBUS, SIGILL or SIGFPE.
            "exit": It called exit().
            "killed": It got another signal, from outside.
            "hang": The pool killed it, as it passed `hang_timeout`.
            "garbage": The pool killed it, as it sent bytes that are no reply.
            "memory": The pool killed it, as its reply did not fit in this process's memory.
            "unknown": It left no evidence.
        signal: The number of the signal that ended the worker, or None.
        exit_code: The worker's exit status, or None. If this process ignores SIGCHLD, both this
            and `signal` are None.
        stderr: The end of the worker's output.
        stack: The worker's Python stack, or "" if it had no chance to give one.
        call: The name of the call, for a bug report, or None if it is unknown.
        bindings_version: The release of the worker's bindings, or None.
        python_version: The version of the worker's Python, or None.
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
    """The `timeout` passed, and nothing is in doubt: a submit that raises this queued no job.

    Where a request may have taken effect, the error is `OutcomeUnknown` instead.
    """


class OutcomeUnknown(IsolateError):
    """The request may or may not have taken effect, and the pool could not find out which.

    Do not simply repeat a submit, as that could double its jobs. Repeat it with this error's key:

        try:
            result = pool.submit(job).result()
        except OutcomeUnknown as unknown:
            result = pool.submit(job, key=unknown.key).result()

    That gives the jobs if they were queued, submits them if they surely were not, and otherwise
    raises this error again. After any other request, look at the jobs before you repeat it.

    This is deliberately no OSError, RuntimeError or HTCondorException, because daemons submit again
    when they catch those.

    Args:
        message: The error's text.
        key: For a submit, the text to pass as `key`, now or later and from any process. For other
            requests it is None. It is also an attribute.
    """

    def __init__(self, message: str = "", *, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class WorkerStartError(IsolateError):
    """Workers cannot start, as when their interpreter lacks the bindings.

    A pool that never had a worker gives up within seconds, and any other after a minute. The
    command `condor-isolate doctor` says what is wrong.

    Args:
        message: The error's text.
        stderr: What the last worker printed. It is also an attribute.
    """

    def __init__(self, message: str = "", *, stderr: str = "") -> None:
        super().__init__(message)
        self.stderr = stderr


class CredentialsError(IsolateError):
    """A token has expired or is malformed, or a credential cannot be read or issued."""


class ScheddUnavailable(IsolateError):
    """No schedd of a list could take the request within `retry_for`, so it queued no job.

    Either none answered, or one that may have the call's key did not.

    Args:
        message: The error's text, which has each schedd's reason.
        reasons: For each schedd that did not answer, by its name, the text of its error. It is
            also an attribute.
    """

    def __init__(self, message: str = "", *, reasons: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.reasons = reasons or {}


class KeyStoreError(IsolateError):
    """The key store cannot be reached, read or written, so nothing was submitted."""


class EventLogError(IsolateError):
    """A file is no job event log, or one of its events is damaged.

    Args:
        message: The error's text.
        cursor: The position after the damage, or None if there is none. Pass it to
            `WorkerPool.events` to read on. It is also an attribute.
    """

    def __init__(self, message: str = "", *, cursor: str | None = None) -> None:
        super().__init__(message)
        self.cursor = cursor


class EventGap(EventLogError):
    """Events may be lost: the log was truncated or replaced, or a rotated file is gone.

    Read the log with no cursor to get the events that it has now.
    """


class PoolClosed(IsolateError):
    """The pool was shut down before the request took effect."""


class PoolFull(IsolateError):
    """The pool already holds `max_pending` unfinished requests, so this one was not accepted.

    In the drop-in it can also mean that too many objects keep a worker each.
    """
