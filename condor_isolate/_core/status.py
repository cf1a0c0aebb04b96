"""Publish a pool's `stats()` and requests, and read those of other processes.

A pool writes its status into a file in memory that has no name. Others open that through /proc,
which the kernel allows only to the same account. So a reader needs no help from the process, whose
threads may all be stuck, and nothing is left when the process ends.

The kernel also hides the descriptors of a process that has changed its user, as a server's often
has. So each worker holds the file too.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from . import descriptors, observer
from .descriptors import Descriptor
from .inspection import PendingRequest
from .wire.values import FrameReader, Garbage, frame
from .worker.confine import STATUS_LABEL
from .worker.scratch import nameless_file

VARIABLE = "CONDOR_ISOLATE_PUBLISH_STATUS"
#: A backlog can have 100,000 requests, so only so many are listed, the oldest.
MAX_REQUESTS = 1000

_FORMAT = 1
_PAUSE = 0.1  # seconds between two writes
_PAUSE_FOR_EACH_REQUEST = 5e-5  # A write looks at each, so a long backlog is written less often.
_READ_ATTEMPTS = 20

_pool_numbers = count(1)


def is_published(option: bool | None) -> bool:
    """Whether a pool with this value of `publish_status` takes part."""
    if option is not None:
        return bool(option)
    text = os.environ.get(VARIABLE)
    if not text:
        return observer.is_under_run
    return text.lower() not in ("0", "false", "no")


class Status(NamedTuple):
    """One pool's status."""

    pid: int
    program: str  #: without its arguments, which may be secret
    pool: int  #: tells apart the pools of one process
    stats: dict[str, Any]
    requests: list[dict[str, Any]]  #: each with the fields of a `PendingRequest`


class Publisher:
    """Keeps one pool's file up to date. Only the thread of its loop uses it."""

    def __init__(
        self, stats: Callable[[], dict[str, Any]], requests: Callable[[int], list[PendingRequest]]
    ) -> None:
        self._stats = stats
        self._requests = requests
        self._number = next(_pool_numbers)
        self._file: Descriptor | None = None
        self._pid = os.getpid()
        self._user = os.geteuid()
        self._next_write = 0.0

    def descriptor(self) -> int | None:
        """The file, for a new worker. It is made anew if the host closes it or changes user."""
        with suppress(OSError), descriptors.fork_lock():
            if self._user != os.geteuid():
                self.close()
            if self._file is None or not self._file.is_open():
                self._user = os.geteuid()
                original = nameless_file(STATUS_LABEL)
                try:
                    os.fchmod(original, 0o600)
                    self._file = Descriptor(original, is_socket=False)
                finally:
                    os.closerange(original, original + 1)  # gevent puts `os.close` off until later.
            return self._file.number
        return None

    def update(self, now: float) -> float | None:
        """Write the status. If it is too soon for that, return the time at which to call again."""
        if now < self._next_write:
            return self._next_write
        self._next_write = now + _PAUSE
        with suppress(Exception):  # A pool must go on without its status.
            stats = self._stats()
            self._next_write += stats["queued"] * _PAUSE_FOR_EACH_REQUEST
            self._write(stats)
        return None

    def _write(self, stats: dict[str, Any]) -> None:
        requests = [each._asdict() for each in self._requests(MAX_REQUESTS)]
        program = next(iter(getattr(sys, "argv", ())), "") or "python"
        status = Status(os.getpid(), program, self._number, stats, requests)
        data = frame(json.dumps([_FORMAT, time.monotonic(), status]).encode())
        descriptor = self.descriptor()
        if descriptor is not None:
            os.pwrite(descriptor, data, 0)
            os.ftruncate(descriptor, len(data))

    def close(self) -> None:
        """Empty the file too, as a child that was forked from C may still hold it."""
        if self._file is None:
            return
        if self._pid == os.getpid() and self._file.is_open():
            os.ftruncate(self._file.number, 0)
        self._file.close()
        self._file = None


# Reading


class _Reading(NamedTuple):
    written_at: float
    status: Status


def read_all(pids: Iterable[int] = ()) -> list[Status]:
    """The status of each pool of these processes, or by default of this account's."""
    wanted = set(pids)
    readings = []
    for holder in _processes(any_account=bool(wanted)):
        for path in _status_files(holder):
            reading = _read(path)
            if reading and _is_of(reading.status, holder):
                readings.append(reading)
    if wanted:
        readings = [each for each in readings if each.status.pid in wanted]
    readings.sort(key=lambda each: each.written_at)
    newest = {(each.status.pid, each.status.pool): each for each in readings}
    return [_aged(*newest[key]) for key in sorted(newest)]


def _processes(*, any_account: bool) -> Iterator[int]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if any_account or os.stat(f"/proc/{name}").st_uid == os.geteuid():
                yield int(name)


def _status_files(pid: int) -> Iterator[str]:
    folder = f"/proc/{pid}/fd"
    with suppress(OSError):
        for number in os.listdir(folder):
            with suppress(OSError):
                if STATUS_LABEL in os.readlink(f"{folder}/{number}"):
                    yield f"{folder}/{number}"


def _read(path: str) -> _Reading | None:
    """A read can meet a write, which the frame's checksum shows."""
    for _ in range(_READ_ATTEMPTS):
        with suppress(OSError, Garbage, ValueError), open(path, "rb") as file:
            (payload,) = FrameReader().feed(file.read())
            version, written_at, fields = json.loads(payload)
            if version == _FORMAT:
                return _Reading(written_at, Status(*fields))
            break
        time.sleep(0.005)
    return None


def _is_of(status: Status, holder: int) -> bool:
    """Whether the pool's process is alive. A child that was forked from C can outlive it."""
    import psutil

    with suppress(psutil.Error):
        return status.pid in (holder, *(each.pid for each in psutil.Process(holder).parents()))
    return False


def _aged(written_at: float, status: Status) -> Status:
    """Nothing has changed since it was written but the time. All processes share that clock."""
    elapsed = max(time.monotonic() - written_at, 0.0)
    for request in status.requests:
        request["age"] += elapsed
    if status.stats["oldest_request_age"]:
        status.stats["oldest_request_age"] += elapsed
    return status
