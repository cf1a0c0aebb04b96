"""Count what happens, and tell the host's `logging` and `on_event` without waiting for either."""

from __future__ import annotations

import json
import logging
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from .._wire.frames import RECORD_MARK
from .runner import Runner
from .steps import Crash

_COUNTERS = {
    "crash": "crashes",
    "hang": "hangs",
    "replay": "replays",
    "retry": "retries",
    "retire": "retired",
    "settled": "settled",
    "unknown": "unknown",
}
_BACKLOG = 8 * 2**20  # bytes of output that may wait for the host's handlers
_PIECE = 256  # what a piece costs beyond its bytes
_LEVELS = {"crash": logging.WARNING, "hang": logging.WARNING, "unknown": logging.ERROR}

log = logging.getLogger("condor_isolate")
log.addHandler(logging.NullHandler())  # or warnings would reach stderr unasked


class PoolEvent(NamedTuple):
    """What `on_event` is called with."""

    kind: str  #: "crash", "hang", "replay" or "retire"
    cause: str | None
    pid: int | None  #: the worker, where one is concerned
    request: str | None  #: such as "submit #12"
    time: float  #: seconds since the epoch


class Observer:
    def __init__(self, on_event: Callable[[PoolEvent], object] | None) -> None:
        self.echo = False  #: whether workers' output is also copied to our stderr
        self._on_event = on_event
        self._counts = dict.fromkeys(["completed", "failed", *_COUNTERS.values()], 0)
        self._causes: dict[str, int] = {}
        self._latencies: deque[float] = deque(maxlen=1024)
        self._latency_sum = 0.0
        self._events = Runner("events", log.name, capacity=10_000)
        # Apart from the workers' output, so that a flood of that cannot push out a crash report.
        self._reports = Runner("logging", None, capacity=1000)
        self._output = Runner("logging", None)
        self._taken = self._forwarded = 0  # bytes; each is written by one thread only
        self._reported_drops = 0

    def report(
        self, kind: str, cause: Crash | str | None, pid: int | None, request: str | None
    ) -> None:
        message = f"{kind} ({cause})" if cause else kind
        if isinstance(cause, Crash):
            message += f":\n{cause.stderr.rstrip()}" if cause.stderr.strip() else ""
            cause = cause.cause
            self._causes[cause] = self._causes.get(cause, 0) + 1
            self._counts["crashes"] += kind == "hang"
        if kind == "warning":
            return self._reports.put(_log, log, logging.WARNING, cause, pid, request)
        self._counts[_COUNTERS[kind]] += 1
        self._reports.put(_log, log, _LEVELS.get(kind, logging.INFO), message, pid, request)
        if self._on_event and kind in ("crash", "hang", "replay", "retire"):
            self._events.put(self._on_event, PoolEvent(kind, cause, pid, request, time.time()))

    def finished(self, seconds: float, failed: bool) -> None:
        self._counts["failed" if failed else "completed"] += 1
        self._latencies.append(seconds)
        self._latency_sum += seconds

    def printed(self, lines: bytes, pid: int, request: str | None) -> None:
        if self._taken - self._forwarded > _BACKLOG:
            self._output.dropped += 1
        else:
            self._taken += len(lines) + _PIECE
            self._output.put(self._forward, lines, pid, request)

    def stats(self) -> dict[str, Any]:
        recent = sorted(self._latencies.copy()) or [0.0]
        return {
            **self._counts,
            "crashes_by_cause": self._causes.copy(),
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
        for runner in (self._output, self._reports, self._events):
            runner.flush(patience)

    def clear(self) -> None:
        for runner in (self._output, self._reports, self._events):
            runner.clear()

    def _forward(self, lines: bytes, pid: int, request: str | None) -> None:
        self._forwarded += len(lines) + _PIECE
        if self._output.dropped > self._reported_drops:
            self._reported_drops = self._output.dropped
            _log(log, logging.WARNING, "output came too fast, and some was dropped", pid, request)
        plain = log.getChild("output")
        if not (self.echo or RECORD_MARK in lines or plain.isEnabledFor(logging.DEBUG)):
            return
        for line in lines.splitlines():
            text, _, record = line.partition(RECORD_MARK)
            if text:
                _log(plain, logging.DEBUG, text.decode(errors="replace"), pid, request)
                if self.echo:
                    with suppress(OSError):
                        os.write(2, text + b"\n")
            if record:
                try:
                    name, level, message = json.loads(record)
                    _log(_logger_for(name), int(level), str(message), pid, request)
                except (ValueError, TypeError, OverflowError, RecursionError):
                    _log(plain, logging.DEBUG, record.decode(errors="replace"), pid, request)


_names: set[str] = set()


def _logger_for(name: str) -> logging.Logger:
    """Loggers live for ever, so workers may name only so many."""
    if len(_names) < 1000 and name != "root":
        _names.add(name[:200] or "root")
    return log.getChild(f"worker.{name}" if name in _names else "worker")


def _log(
    logger: logging.Logger, level: int, message: str, pid: int | None, request: str | None
) -> None:
    if logger.isEnabledFor(level):
        where = ", ".join(filter(None, [f"worker {pid}" if pid else None, request]))
        arguments = where and f"[{where}] ", message
        record = logger.makeRecord(logger.name, level, __file__, 0, "%s%s", arguments, None)
        # Not `extra`, which raises if the host's record factory sets one of these.
        record.__dict__.update(worker=pid, request=request)
        with suppress(Exception):  # A broken filter or handler loses only this record.
            logger.handle(record)
