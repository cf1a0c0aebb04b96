"""Count what happens, and tell the host's `logging` and `on_event` without waiting for either."""

from __future__ import annotations

import contextvars
import json
import logging
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from .callback_queue import CallbackQueue
from .plans import Crash, ReportKind, Request
from .wire.naming import public
from .wire.values import RECORD_MARK

_COUNTER_NAMES = {
    ReportKind.CRASH: "crashes",
    ReportKind.HANG: "hangs",
    ReportKind.REPLAY: "replays",
    ReportKind.RETRY: "retries",
    ReportKind.RETIRE: "retired",
    ReportKind.SETTLED: "settled",
    ReportKind.UNKNOWN: "unknown",
}
_LOG_LEVELS = {  # All others are logged at INFO.
    ReportKind.CRASH: logging.WARNING,
    ReportKind.HANG: logging.WARNING,
    ReportKind.UNKNOWN: logging.ERROR,
}
_SENT_TO_ON_EVENT = (ReportKind.CRASH, ReportKind.HANG, ReportKind.REPLAY, ReportKind.RETIRE)
_BACKLOG = 8 * 2**20  # bytes of workers' output that may wait for the host's log handlers
_BACKLOG_ENTRY_BYTES = 256  # the memory that a waiting entry takes, beyond its text
_MAX_DAEMONS = 200  # that get counters of their own
_MAX_WORKER_LOGGERS = 1000
_MAX_LOGGER_NAME = 200  # characters
_STDERR = 2

log = logging.getLogger("condor_isolate")
#: `condor-isolate run` sets this. Its program was not written for this library, so the operator
#: must be shown what happens. A variable would reach all that the program starts.
is_under_run = False
_worker_logger_names: set[str] = set()


class _Stderr(logging.Handler):
    """Shows warnings and errors, for as long as the program has no handler for them."""

    def emit(self, record: logging.LogRecord) -> None:
        if not has_programs_handler(logging.getLogger(record.name)):
            sys.stderr.write(f"condor_isolate: {record.getMessage()}\n")
            sys.stderr.flush()

    def handle(self, record: logging.LogRecord) -> bool:
        with suppress(Exception):  # A daemon may have closed stderr. No lock is needed either.
            self.emit(record)
        return True


def has_programs_handler(logger: logging.Logger | None = log) -> bool:
    while logger is not None:
        if any(not isinstance(handler, _Stderr) for handler in logger.handlers):
            return True
        if not logger.propagate:
            break
        logger = logger.parent
    return False


log.addHandler(_Stderr(logging.WARNING))


@public
class PoolEvent(NamedTuple):
    """Something that happened in a pool. The pool's `on_event` is called with each.

    Attributes:
        kind: "crash" if a worker died, "hang" if it was killed for not answering, "replay" if a
            call is made again, or "retire" if a worker was replaced between two calls.
        cause: For a crash, a hang or a replay, a word such as "segfault", as in
            `WorkerCrashed.cause`. It is "commit" for a replay whose call failed at its last step.
            For a retirement it is "max_calls", "max_rss_mb" or "tainted".
        pid: The process id of the worker, or None for a replay.
        request: The request that is concerned, such as "submit #12", or None.
        time: Seconds since the epoch.
    """

    kind: str
    cause: str | None
    pid: int | None
    request: str | None
    time: float


class Observer:
    """The counters and the logs of one pool."""

    def __init__(self, on_event: Callable[[PoolEvent], object] | None) -> None:
        self.echo = False  #: whether workers' output is also copied to our stderr
        self.is_ending = False  #: If so, `program_exit` reports the requests that have a key.
        self._on_event = on_event
        self._counts = dict.fromkeys(["completed", "failed", *_COUNTER_NAMES.values()], 0)
        self._crashes_by_cause: dict[str, int] = {}
        self._by_daemon: dict[str, dict[str, int]] = {}
        self._latencies: deque[float] = deque(maxlen=1024)
        self._latency_sum = 0.0
        self._events = CallbackQueue("events", log.name, capacity=10_000)
        # Reports have their own queue, so that a flood of output cannot push out a crash report.
        self._reports = CallbackQueue("logging", None, capacity=1000)
        self._output = CallbackQueue("logging", None)
        # The backlog is the difference of these two. Each has one writer, so they need no lock.
        self._bytes_queued = 0
        self._bytes_logged = 0
        self._reported_drops = 0

    def report(
        self, kind: ReportKind, cause: Crash | str | None, pid: int | None, request: Request | None
    ) -> None:
        """Count and log an event. `cause` is a warning's text, or the daemon passed over."""
        if kind is ReportKind.WARNING:
            return self.warn(str(cause), pid, request)
        if kind is ReportKind.PASSED_OVER:
            return self._count_for(str(cause), "passed_over")
        message = _message(kind, cause)
        if isinstance(cause, Crash):
            cause = cause.cause
            self._crashes_by_cause[cause] = self._crashes_by_cause.get(cause, 0) + 1
            if kind is ReportKind.HANG:  # A hang counts as a crash too.
                self._counts["crashes"] += 1
        self._counts[_COUNTER_NAMES[kind]] += 1
        if kind is ReportKind.UNKNOWN and self.is_ending and request and request.key:
            return None
        self._log_later(_LOG_LEVELS.get(kind, logging.INFO), message, pid, request)
        if self._on_event and kind in _SENT_TO_ON_EVENT:
            event = PoolEvent(kind.value, cause, pid, _name(request), time.time())
            self._events.put(self._on_event, event, context=_context(request))

    def warn(self, message: str, pid: int | None = None, request: Request | None = None) -> None:
        """Log a warning, and count nothing."""
        self._log_later(logging.WARNING, message, pid, request)

    def _log_later(
        self, level: int, message: str, pid: int | None, request: Request | None
    ) -> None:
        self._reports.put(_log, log, level, message, pid, _name(request), context=_context(request))

    def request_finished(self, seconds: float, daemon: str | None, *, failed: bool) -> None:
        outcome = "completed"
        if failed:
            outcome = "failed"
        self._counts[outcome] += 1
        if daemon is not None:
            self._count_for(daemon, outcome)
        self._latencies.append(seconds)
        self._latency_sum += seconds

    def _count_for(self, daemon: str, what: str) -> None:
        if daemon not in self._by_daemon:
            if len(self._by_daemon) >= _MAX_DAEMONS:
                return
            self._by_daemon[daemon] = {"completed": 0, "failed": 0, "passed_over": 0}
        self._by_daemon[daemon][what] += 1

    def worker_printed(self, lines: bytes, pid: int, request: Request | None) -> None:
        """Log a worker's output, or drop it if the host's handlers are too far behind."""
        if self._bytes_queued - self._bytes_logged > _BACKLOG:
            self._output.dropped += 1
        else:
            self._bytes_queued += len(lines) + _BACKLOG_ENTRY_BYTES
            self._output.put(
                self._log_output, lines, pid, _name(request), context=_context(request)
            )

    def stats(self) -> dict[str, object]:
        """The counters of `WorkerPool.stats`."""
        recent = sorted(self._latencies.copy()) or [0.0]
        return {
            **self._counts,
            "crashes_by_cause": self._crashes_by_cause.copy(),
            "by_daemon": {name: each.copy() for name, each in self._by_daemon.copy().items()},
            "latency": {
                "p50": recent[len(recent) // 2],
                "p99": recent[len(recent) * 99 // 100],
                "max": recent[-1],
                "sum": self._latency_sum,
            },
            "dropped_logs": self._output.dropped + self._reports.dropped,
            "dropped_events": self._events.dropped,
        }

    def flush(self, patience: float) -> None:
        """Wait until the host has been told everything, unless it blocks for `patience` seconds."""
        for queue in (self._output, self._reports, self._events):
            queue.flush(patience)

    def clear(self) -> None:
        """Drop what the host has not yet been told."""
        for queue in (self._output, self._reports, self._events):
            queue.clear()

    def _log_output(self, lines: bytes, pid: int, request: str | None) -> None:
        """Log plain text at DEBUG, and the worker's own logging records at their levels."""
        self._bytes_logged += len(lines) + _BACKLOG_ENTRY_BYTES
        if self._output.dropped > self._reported_drops:
            self._reported_drops = self._output.dropped
            _log(log, logging.WARNING, "output came too fast, and some was dropped", pid, request)
        output_log = log.getChild("output")
        if not (self.echo or RECORD_MARK in lines or output_log.isEnabledFor(logging.DEBUG)):
            return
        for line in lines.splitlines():
            text, _, record = line.partition(RECORD_MARK)
            if text:
                _log(output_log, logging.DEBUG, text.decode(errors="replace"), pid, request)
                if self.echo:
                    with suppress(OSError):
                        os.write(_STDERR, text + b"\n")
            if record:
                _log_worker_record(record, output_log, pid, request)


def _context(request: Request | None) -> contextvars.Context | None:
    """The context variables of the request's caller, such as a request id."""
    if request is None:
        return None
    return request.context.copy()  # Only one thread at a time can be in a context.


def _name(request: Request | None) -> str | None:
    if request is None:
        return None
    return str(request)


def _message(kind: ReportKind, cause: Crash | str | None) -> str:
    if not cause:
        return kind.value
    message = f"{kind.value} ({cause})"
    if isinstance(cause, Crash):
        if cause.versions:
            message = f"{cause.versions}: {message}"
        if cause.stderr.strip():
            message += f":\n{cause.stderr.rstrip()}"
    return message


def _log_worker_record(
    record: bytes, output_log: logging.Logger, pid: int, request: str | None
) -> None:
    """Pass on a record of a worker's `logging`. One that is malformed counts as plain output."""
    try:
        name, level, message = json.loads(record)
        _log(_worker_logger(name), int(level), str(message), pid, request)
    except (ValueError, TypeError, OverflowError, RecursionError):
        _log(output_log, logging.DEBUG, record.decode(errors="replace"), pid, request)


def _worker_logger(name: str) -> logging.Logger:
    """Our logger for one of a worker's. Loggers are never freed, so their number is limited."""
    if len(_worker_logger_names) < _MAX_WORKER_LOGGERS and name != "root":
        _worker_logger_names.add(name[:_MAX_LOGGER_NAME] or "root")
    if name in _worker_logger_names:
        return log.getChild(f"worker.{name}")
    return log.getChild("worker")


def _log(
    logger: logging.Logger, level: int, message: str, pid: int | None, request: str | None
) -> None:
    """Log a record that has the attributes `worker` and `request`."""
    if is_under_run:  # A program's `dictConfig` disables all loggers that it does not name.
        logger.disabled = False
    if logger.isEnabledFor(level):
        arguments = (_origin(pid, request), message)
        record = logger.makeRecord(logger.name, level, __file__, 0, "%s%s", arguments, None)
        # Passing these as `extra` would raise if the host's record factory sets the same names.
        record.worker = pid
        record.request = request
        with suppress(Exception):  # A broken filter or handler loses only this record.
            logger.handle(record)


def _origin(pid: int | None, request: str | None) -> str:
    """The start of a message, such as "[worker 123, submit #4] "."""
    parts = []
    if pid:
        parts.append(f"worker {pid}")
    if request:
        parts.append(request)
    if not parts:
        return ""
    return f"[{', '.join(parts)}] "
