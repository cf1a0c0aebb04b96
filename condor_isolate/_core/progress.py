"""Tell a slow call to a daemon from a dead one, by looking at its worker from outside.

A worker that waits for a socket sleeps, and wakes whenever bytes come or there is room for more. So
a call makes *progress* while its worker wakes, and is *silent* while it does not. `hang_timeout`
limits a call's silence, not its length.

A connection that a firewall has dropped stays silent for ever. During some calls, such as a
transaction, the daemon serves nobody else. So if it answers a *witness* while such a call is
silent, that call is dead.
"""

from __future__ import annotations

from .plans import Call, Request

_LONGEST_INTERVAL = 1.0  # seconds between two looks
_SUSPECT_AFTER = 3.0  # seconds of silence
# A call may also be waiting for a credd or a KDC, but the bindings give up on those after 20 s.
_CALL_WITNESS_AFTER = 22.0
_GRACE = 3.0  # seconds, as a daemon that was busy may have answered the witness first
_WAKEUPS_FOR_A_SIGNAL = 2


class Progress:
    """What has been seen of one running call."""

    def __init__(self, call: Call, now: float) -> None:
        self._call = call
        self._interval = _LONGEST_INTERVAL
        if call.hang_timeout is not None:
            self._interval = min(call.hang_timeout / 4, _LONGEST_INTERVAL)
        self.look_at = now + self._interval
        self.witness: Request | None = None  #: the one that was called in the present silence
        self._wakeups: int | None = None
        self._silent_since = now
        self._answered_at: float | None = None  # when the witness was seen to have its answer

    def look(self, wakeups: int, now: float) -> None:
        """Take note of how often the worker has woken in its life."""
        self.look_at = now + self._interval
        if self._wakeups is not None and wakeups > self._wakeups:
            self._silent_since = now
            self.witness = None
            self._answered_at = None
        elif self.witness and self.witness.run.successes and self._answered_at is None:
            self._answered_at = now
        self._wakeups = wakeups

    def expect_signal(self) -> None:
        """A signal of ours wakes the worker too."""
        if self._wakeups is not None:
            self._wakeups += _WAKEUPS_FOR_A_SIGNAL

    def may_be_dead(self, now: float) -> bool:
        """Whether the call may have lost its connection, and would never notice."""
        return self._call.witness is not None and now >= self._silent_since + _SUSPECT_AFTER

    def needs_witness(self, now: float) -> bool:
        is_long = now >= self._silent_since + _CALL_WITNESS_AFTER
        return is_long and self._call.witness is not None and self.witness is None

    def hang_deadline(self) -> float | None:
        """When the call has hung, unless it makes progress first."""
        deadlines = []
        if self._call.hang_timeout is not None:
            deadlines.append(self._silent_since + self._call.hang_timeout)
        if self._answered_at is not None:
            deadlines.append(self._answered_at + _GRACE)
        return min(deadlines, default=None)
