"""Plans, the steps that they can take, and the requests that carry them to the scheduler.

A *plan* is a generator that yields steps and returns a result. The most common step is a `Call`,
and the value of that `yield` is the worker's reply. If there is no reply, a `Setback` is thrown
into the generator. So the rules for replaying and settling read from top to bottom, and need no
thread and no I/O:

    try:
        reply = yield call
    except Lost:
        yield Sleep(1)
        reply = yield call
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Generator, Hashable
from typing import Any, NamedTuple, Protocol, TypeVar, Union

from .wire.protocol import ErrorKind
from .wire.values import Decoder

T = TypeVar("T")


# What steps and setbacks refer to


class ReportKind(str, enum.Enum):
    """What is counted and logged. Users see the values, in the log and in `PoolEvent.kind`."""

    CRASH = "crash"  #: A worker died without being told to.
    HANG = "hang"  #: A worker was killed because it did not answer.
    RETIRE = "retire"  #: A worker was replaced between two calls.
    REPLAY = "replay"  #: A call that may have begun is made again.
    RETRY = "retry"  #: A call is made again because the remote party was out of reach.
    SETTLED = "settled"  #: The outcome of a call in doubt was found out.
    UNKNOWN = "unknown"  #: A request ended in `OutcomeUnknown`.
    WARNING = "warning"  #: A message for the log, which is not counted.


class Crash(NamedTuple):
    """How a worker ended."""

    cause: str
    signal: int | None = None
    exit_code: int | None = None
    stderr: str = ""
    stack: str = ""
    call: str | None = None  #: the label of the request that it was running
    bindings_version: str | None = None  #: Both versions are None if it never became ready.
    python_version: str | None = None

    @property
    def versions(self) -> str:
        """The worker's versions, or nothing if they are not known."""
        if not self.bindings_version:
            return ""
        return f"bindings {self.bindings_version}, Python {self.python_version}"

    def __str__(self) -> str:
        if self.cause == "memory":  # The signal is then our own, and would suggest the OOM killer.
            return "ended because its reply did not fit in the caller's memory"
        if self.signal:
            return f"{self.cause}, signal {self.signal}"
        if self.exit_code is not None:
            return f"{self.cause}, exit code {self.exit_code}"
        return self.cause


class Lease:
    """Keeps one worker for a series of requests, from the first call until it is released."""

    def __init__(self) -> None:
        #: If true, its first call waits until no other such lease is held in the same lane.
        self.takes_turns = False
        self.held = False  #: True from the moment at which its first call is sent.
        self.lost: Crash | None = None  #: how its worker ended, or that it was released


class Lane(NamedTuple):
    """The party that a call waits for. A lane that stalls holds up only its own calls."""

    daemon: str  #: the kind of daemon
    place: str | None = None  #: its name or address, or None for the local one
    #: Calls that are known to take long are kept apart from the quick ones to the same daemon.
    is_slow: bool = False
    #: So are the calls of requests that also wait for a key store.
    uses_store: bool = False

    def __str__(self) -> str:
        if self.place is None:
            return self.daemon
        return f"{self.daemon} {self.place}"


# Steps


class Call:
    """Have a worker answer `frame`.

    `setup` is a frame that must come first, unless it is the last one that the worker had. A worker
    only ever serves one `identity`. `decoder` reads the reply.
    """

    __slots__ = ("decoder", "frame", "hang_timeout", "identity", "lane", "lease", "setup")

    def __init__(
        self,
        frame: bytes,
        decoder: Decoder,
        *,
        setup: bytes = b"",
        identity: str = "",
        hang_timeout: float | None = None,
        lease: Lease | None = None,
        lane: Lane | None = None,
    ) -> None:
        self.frame = frame
        self.lane = lane  #: if it waits for another party than its request does
        self.decoder = decoder
        self.setup = setup
        self.identity = identity
        self.hang_timeout = hang_timeout
        self.lease = lease


class Blocking(NamedTuple):
    """Call a function that may block, on another thread. Its error is thrown in as `Failed`.

    Such functions run one at a time. Each is called even if its request's time is up.
    """

    function: Callable[[], object]


class Exclusive(NamedTuple):
    """Wait for the mutex with this name, and hold it until the next such step or the plan's end.

    `Exclusive(None)` only releases the mutex. The request keeps its own `Request.mutex` all the
    while, so the two names must differ.
    """

    mutex: Hashable | None


class Sleep(NamedTuple):
    """Wait, holding no worker."""

    seconds: float


class Now:
    """Learn the time."""


class Limit(NamedTuple):
    """End later steps with `Expired` from this time on; None lifts the limit again."""

    until: float | None


class Phase(NamedTuple):
    """Tell operators what the plan is doing from now on. None goes back to the usual phases."""

    name: str | None


class Note(NamedTuple):
    """Count and report something that the plan did."""

    kind: ReportKind
    cause: str | None = None


Step = Union[Call, Blocking, Exclusive, Sleep, Now, Limit, Phase, Note]
Plan = Generator[Step, Any, T]


# What comes back


class Setback(Exception):
    """Thrown into a plan in place of a reply."""


class Failed(Setback):
    """The call raised `error`. `kind` says what that means, for the plan to read.

    A plan that lets this through fails with `error`.
    """

    def __init__(self, error: Exception, kind: ErrorKind = ErrorKind.FINAL) -> None:
        self.error = error
        self.kind = kind


class Lost(Setback):
    """The worker may have begun the call, and is now dead."""

    def __init__(self, crash: Crash) -> None:
        self.crash = crash


class Expired(Setback):
    """Time is up, or the pool is `closing`. If the call had `begun`, its worker is now dead.

    `start_error` is given if the request was waiting because workers fail to start.
    """

    def __init__(self, *, begun: bool, closing: bool, start_error: Exception | None = None) -> None:
        self.start_error = start_error
        self.begun = begun
        self.closing = closing


class Reply(NamedTuple):
    """A worker's answer to one call."""

    value: object = None
    failure: Failed | None = None
    rss: int = 0  #: the worker's resident memory, in bytes
    must_retire: bool = False  #: whether the call left the worker unfit for another


# Requests


class Sink(Protocol):
    """A *sink* is where a request's outcome goes: to a future, to several, or to a waiting thread.

    It is all that the supervisor knows of the request's caller.
    """

    def begin(self) -> bool:
        """Make it too late to cancel the request. Returns False if it was cancelled already."""

    def finish(self, value: Any, error: Exception | None) -> None:
        """Take the plan's result, or its error. This runs on a loop's thread and must not block."""

    def cancel(self) -> bool:
        """Cancel whatever has not begun. Returns whether that was everything."""

    def orphan(self, error: Exception) -> None:
        """Fail in a forked child, where other threads' locks may be held for ever."""


class Request:
    """A plan, with what its caller says about how to run it. How far it has got is in `run`."""

    def __init__(
        self,
        plan: Plan[object],
        sink: Sink,
        *,
        label: str = "",
        lane: Lane | None = None,
        daemon: str | None = None,
        mutex: str | None = None,
        made_at: float = 0.0,
        deadline: float | None = None,
        key: Callable[[], str] | None = None,
        lease: Lease | None = None,
    ) -> None:
        self.plan = plan
        self.sink = sink
        self.label = label  #: its name in errors and logs, such as "submit"
        self.lane = lane  #: the remote party that it waits for, if any
        self.daemon = daemon  #: the lane's name for operators
        self.mutex = mutex  #: Requests with the same mutex run one after the other, in order.
        self.made_at = made_at
        self.deadline = deadline
        #: Gives what the user needs to finish the request later. A request that has a key is waited
        #: for when the program exits.
        self.key = key
        self.lease = lease  #: If this is held, the request starts without waiting for its lane.
        self.open_ended = False  #: True if it may well take days, so that its age is no alarm.
        self.run = Run(lane)
        self._claims: list[bool] = []

    def claim(self, *, by_loop: bool) -> bool:
        """Whether this side has the request. A loop and an interrupted caller can race for it."""
        self._claims.append(by_loop)  # This is atomic, so both sides agree on which came first.
        return self._claims[0] is by_loop

    @property
    def closing(self) -> bool:
        """Whether the request was aborted, as it is when its pool closes."""
        return self.run.aborted

    def expired(self, now: float) -> bool:
        """Whether the request must stop waiting."""
        run = self.run
        return (
            run.aborted
            or (self.deadline is not None and now >= self.deadline)
            or (run.limit is not None and now >= run.limit)
        )

    def __lt__(self, other: Request) -> bool:
        return self.run.number < other.run.number

    def __str__(self) -> str:
        return f"{self.label} #{self.run.number}"


class Run:
    """How far a request has got. Only the scheduler changes this, though any thread may look."""

    def __init__(self, lane: Lane | None) -> None:
        self.number = 0  #: Requests are numbered in the order in which they are accepted.
        self.started = False  #: whether the plan has begun
        self.aborted = False

        # What the plan is waiting for
        self.queued = False  #: whether it waits for a worker
        self.queue_name: Hashable = None  #: the queue in which it does that
        self.call: Call | None = None
        self.lane = lane  #: that of the call, or else that of the request
        self.false_starts = 0  #: workers that died before they read the call
        self.blocking: Blocking | None = None
        self.wake_at: float | None = None

        # What the plan has set by its steps
        self.exclusive: Hashable | None = None  #: the mutex that it holds or waits for
        self.limit: float | None = None
        self.phase: str | None = None

        self.attempt = 1  #: one more for each replay or retry
        self.successes = 0  #: calls and blocking functions that have succeeded
