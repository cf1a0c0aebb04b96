"""What follows when workers fail to start: how long to pause, and when to give up. No I/O.

A pool that has never had a worker is probably set up wrongly, so its requests fail within seconds.
A pool that has had one is probably in an outage that will pass, so each request waits for a minute.
"""

from __future__ import annotations

import math

from ..errors import WorkerStartError
from .plans import Crash

OUTAGE_PATIENCE = 60.0  # seconds for which a request waits while workers fail to start

# Each failed start adds a penalty, and starts count as broken once the total reaches the threshold.
# A worker that exits by itself at its start will do so again, so that weighs much. A worker that
# was killed from outside says little about the next one, so causes that can be a signal weigh less.
_PENALTIES = {"killed": 1, "unknown": 2, "abort": 3, "segfault": 3, "hang": 30}
_DEFAULT_PENALTY = 10
_PENALTY_THRESHOLD = 30
_MAX_PENALTY = 60
_FIRST_PAUSE = 0.05  # seconds between two starts
_MAX_PAUSE = 2.0
_OUTAGE_GAP = 10.0  # If no start was tried for so many seconds, the next failure is a new outage.


class StartHistory:
    """How the latest starts of workers went."""

    def __init__(self) -> None:
        self.next_start = 0.0  #: No worker is started before this time.
        self.last_was_killed = False  #: True if the last start failed, perhaps by a signal.
        self._ever_succeeded = False
        self._penalty = 0  # the total since a worker last started
        self._outage_began = -math.inf
        self._last_failure = -math.inf
        self._last_crash: Crash | None = None

    @property
    def failing(self) -> bool:
        """Whether the last start failed."""
        return self._penalty > 0

    @property
    def broken(self) -> bool:
        """Whether so many starts in a row have failed that the next will probably fail too."""
        return self._penalty >= _PENALTY_THRESHOLD

    def succeeded(self) -> None:
        """Note that a worker has started."""
        self._ever_succeeded = True
        self.last_was_killed = False
        self._penalty = 0
        self.next_start = 0.0

    def failed(self, crash: Crash, spawned: float, now: float) -> None:
        """Note that the worker that was `spawned` at that time has died before it was ready."""
        if not self.failing or spawned - self._last_failure > _OUTAGE_GAP:
            self._outage_began = spawned
        self._last_failure = now
        self._last_crash = crash
        penalty = _PENALTIES.get(crash.cause, _DEFAULT_PENALTY)
        self._penalty = min(self._penalty + penalty, _MAX_PENALTY)
        self.last_was_killed = penalty < _DEFAULT_PENALTY
        # The pause roughly doubles with each worker that exits by itself.
        doublings = self._penalty / _DEFAULT_PENALTY
        self.next_start = now + min(_MAX_PAUSE, _FIRST_PAUSE * (2**doublings - 1))

    def error(self) -> WorkerStartError | None:
        """A new error that says why the last start failed, if it did."""
        crash = self._last_crash
        if crash is None or not self.failing:
            return None
        message = f"workers cannot start ({crash}):\n{crash.stderr.strip() or '(no output)'}"
        return WorkerStartError(message, stderr=crash.stderr)

    def gives_up_on(self, made_at: float, now: float) -> bool:
        """Whether a request that was made at that time has waited long enough."""
        if not self.broken:
            return False
        waited = now - max(made_at, self._outage_began)
        return not self._ever_succeeded or waited >= OUTAGE_PATIENCE
