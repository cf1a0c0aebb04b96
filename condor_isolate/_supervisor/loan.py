"""The fast path: while the I/O loop sleeps, callers talk to one idle worker themselves.

A call through the loop wakes a thread or a process four times. A *trip*, in which the caller sends
the call and reads the reply, does so twice. The loop stays the only place where decisions are made:

1. The loop lends a worker just before it sleeps, and only if no call is running or waiting. It
   recalls the loan as soon as it wakes, for whatever reason. So the scheduler never sees a loan.
2. A caller ends a trip itself only on a prompt and clean reply. On anything else it wakes the loop.
3. The loop takes over an unfinished trip as it finds it, and needs no help from the caller. The
   caller may have left with Ctrl-C, or be in a signal handler that waits for the loop.

Nothing here takes a lock. Each race is settled by one atomic `pop` or `setdefault`.
"""

from __future__ import annotations

import select
import time
from collections.abc import Callable, Collection
from functools import partial
from time import monotonic
from typing import Generic, TypeVar

from .._wire.frames import whole_payload
from .process import READ_BYTES, Process
from .replies import Reply, ReplyReader
from .request import Request, Shortcut
from .scheduler import Limits, Worker

R = TypeVar("R")

#: Seconds for which a caller waits for a reply. It is short, because a caller whose trip the loop
#: has taken over may find that out only then.
PROMPT = 0.003
_SYSTEM_CALL_TIMEOUT = 1.0


class _Revocable(Generic[R]):
    """A system call that a caller makes unless the loop forbids it. Its result is never lost."""

    __slots__ = ("_permit", "error", "result")

    def __init__(self, function: partial[R]) -> None:
        """`function` must run no Python code, and must not block."""
        self._permit = [function]
        self.result: list[R] = []  #: empty until the call has returned
        self.error: OSError | None = None

    def make(self) -> bool:
        """Returns whether it succeeded."""
        try:
            # All of this line runs in C. So no signal handler can come between taking the permit,
            # making the call and storing its result.
            self.result.extend(map(partial.__call__, map(list.pop, [self._permit])))
        except IndexError:
            return False
        except OSError as error:
            self.error = error
            return False
        return True

    def revoke(self) -> bool:
        """Forbid the call, or wait until it is over. Returns False if it surely had no effect."""
        try:
            self._permit.pop()
            return False
        except IndexError:
            deadline = monotonic() + _SYSTEM_CALL_TIMEOUT  # The caller can miss noting an error.
            while not (self.result or self.error) and monotonic() < deadline:
                time.sleep(0.0001)
            return not self.error


class Trip:
    """One request on a lent worker."""

    def __init__(self, loan: Loan, request: Request, shortcut: Shortcut) -> None:
        self.loan, self.request, self.shortcut = loan, request, shortcut
        self.sending = _Revocable(loan.process.channel.sending(shortcut.call.frame))
        self.reading = _Revocable(loan.process.channel.receiving(READ_BYTES))
        self.value: object = None  #: the result, once the trip `is_finished`

    def claim(self, *, by_loop: bool) -> bool:
        """Whether this side ends the trip. The first to ask does."""
        return self.__dict__.setdefault("claimed_by_loop", by_loop) is by_loop

    @property
    def is_finished(self) -> bool:
        """Whether the caller has ended it, with `value`."""
        return self.__dict__.get("claimed_by_loop") is False


class Loan:
    """An idle worker, with what a caller must know to use it as the scheduler would."""

    def __init__(
        self,
        worker: Worker,
        process: Process,
        setup: bytes,
        limits: Limits,
        slow_lanes: Collection[str | None],
        wake_loop: Callable[[], None],
    ) -> None:
        self.worker, self.process, self.wake_loop = worker, process, wake_loop
        self.serves_futures = False  #: whether the loop looks out for trips that nobody finishes
        self.finished = 0  #: how many trips callers have finished
        self.last_lane = worker.last_lane
        self._setup, self._limits, self._slow_lanes = setup, limits, slow_lanes
        self._is_open = True
        self._current: dict[None, Trip] = {}  # It has one entry at most.
        self._only_a_reply = [(process.channel.number, select.POLLIN)]
        self._poll = select.poll()
        for descriptor in (process.channel, process.output):
            self._poll.register(descriptor.number, select.POLLIN)

    @property
    def trip(self) -> Trip | None:
        return self._current.get(None)

    # For callers

    def begin(self, request: Request, shortcut: Shortcut) -> Trip | None:
        """Send the request's call. Returns None if it must go through the loop instead."""
        call = shortcut.call
        if (
            call.setup is not self._setup
            or call.identity != self.worker.identity
            or request.lane in self._slow_lanes
            or request.expired(request.accepted + PROMPT)
            or self._current
            or not request.sink.begin()
        ):
            return None
        trip = Trip(self, request, shortcut)
        if self._current.setdefault(None, trip) is not trip:
            return None
        if not self._is_open:  # The loop has recalled the loan, and may have missed this trip.
            return None if trip.claim(by_loop=False) else trip
        trip.sending.make()
        if trip.sending.result != [len(call.frame)]:
            self.wake_loop()
        return trip

    def finish(self, trip: Trip) -> bool:
        """Wait briefly for the reply. Returns False if the loop will deliver the outcome."""
        if (
            self._is_open
            and self._poll.poll(PROMPT * 1000) == self._only_a_reply
            and trip.reading.make()
            and (payload := whole_payload(trip.reading.result[0])) is not None
        ):
            reply = ReplyReader(trip.shortcut.call.decoder).read(payload)
            if isinstance(reply, Reply) and self._is_clean(reply):
                trip.value = reply.value
                if trip.shortcut.is_result(reply.value) and trip.claim(by_loop=False):
                    self.finished, self.last_lane = self.finished + 1, trip.request.lane
                    self._current.clear()
                    return True
        if self._is_open:
            self.wake_loop()
        return False

    def _is_clean(self, reply: Reply) -> bool:
        """Whether the call succeeded, and leaves the worker fit for another."""
        calls, limits = self.worker.calls + self.finished + 1, self._limits
        return not (
            reply.failure
            or reply.must_retire
            or (limits.max_calls is not None and calls >= limits.max_calls)
            or (limits.max_rss is not None and reply.rss > limits.max_rss)
        )

    # For the loop

    def recall(self) -> Trip | None:
        """End the loan. Returns the trip that the loop must take over, if there is one."""
        self._is_open = False
        trip = self.trip
        return trip if trip and trip.claim(by_loop=True) else None

    def forget_trip(self) -> None:
        """The trip refers to this loan, and that cycle would keep its request's result alive."""
        self._current.clear()
