"""The kinds of thing that the supervisor counts and logs.

The vocabulary of a request.

A request is a *plan*: a generator that yields steps and returns the result. The value of `yield` is
a worker's reply. Whatever else happens is thrown in, as a `Setback`. So the rules for replaying and
settling read from top to bottom, and need no thread and no I/O.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Generator, Hashable
from typing import Any, NamedTuple, Protocol, TypeVar, Union

from .wire.protocol import ErrorKind
from .wire.values import Decoder

T = TypeVar("T")


class ReportKind(str, enum.Enum):
    """The values are public: they appear in log messages and in `PoolEvent.kind`."""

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
        words = f"bindings {self.bindings_version}, Python {self.python_version}"
        return words if self.bindings_version else ""

    def __str__(self) -> str:
        if self.cause == "memory":  # The signal is then our own, and would suggest the OOM killer.
            return "ended because its reply did not fit in the caller's memory"
        status = "" if self.exit_code is None else f", exit code {self.exit_code}"
        return self.cause + (f", signal {self.signal}" if self.signal else status)


class Lease:
    """Keeps one worker for a series of requests, from the first call until it is released."""

    def __init__(self) -> None:
        #: If true, its first call waits until no other such lease is held in the same lane.
        self.takes_turns = False
        self.held = False
        self.lost: Crash | None = None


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
    """Wait until no other plan is in the section of this name, and enter it. None leaves it."""

    section: Hashable | None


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


class Sink(Protocol):
    """Where a request's outcome goes."""

    def begin(self) -> bool:
        """False if the request was cancelled; otherwise it is now too late for that."""

    def finish(self, value: Any, error: Exception | None) -> None: ...

    def cancel(self) -> bool:
        """Cancel whatever has not begun."""

    def orphan(self, error: Exception) -> None:
        """Fail in a forked child, where other threads' locks may be held for ever."""


class Request:
    """A plan with what the supervisor must know to schedule it.

    `lane` names the remote party that it waits for, if any. Requests with the same `mutex` run one
    after the other. One with a `key` is waited for when the program exits, and `key()` is what the
    user needs to finish it later. One whose `lease` is held starts without waiting for its lane.
    """

    def __init__(
        self,
        plan: Plan[Any],
        sink: Sink,
        *,
        label: str = "",
        lane: Lane | None = None,
        daemon: str | None = None,
        mutex: str | None = None,
        deadline: float | None = None,
        key: Callable[[], str] | None = None,
        lease: Lease | None = None,
    ) -> None:
        self.plan = plan
        self.sink = sink
        self.label = label
        self.lane = self.home_lane = lane
        self.daemon = daemon  #: the lane's name for operators
        self.mutex = mutex
        self.deadline = deadline
        self.key = key
        self.lease = lease
        self.open_ended = False  #: True if it may well take days, so that its age is no alarm.
        # The rest belongs to the scheduler.
        self.number = 0
        self.accepted = 0.0
        self.started = False
        self.queued = False
        self.queue_name: object = None
        self.closing = False
        self.call: Call | None = None
        self.blocking: Blocking | None = None  # the function that it waits for
        self.section: Hashable | None = None  # the one that it is in, or waits to enter
        self.wake: float | None = None
        self.limit: float | None = None
        self.phase: str | None = None
        self.false_starts = 0
        self.attempt = 1
        self.overdue = False  # True once the log has said that it takes long.
        self.moved = False  # True once it has been taken from a loop that broke down.
        self.progress = 0  # calls that succeeded

    def claim(self, *, by_loop: bool) -> bool:
        """Whether this side has the request. A loop and an interrupted caller can race for it."""
        return self.__dict__.setdefault("_claimed_by_loop", by_loop) is by_loop

    def expired(self, now: float) -> bool:
        return (
            self.closing
            or (self.deadline is not None and now >= self.deadline)
            or (self.limit is not None and now >= self.limit)
        )

    def __lt__(self, other: Request) -> bool:
        return self.number < other.number

    def __str__(self) -> str:
        return f"{self.label} #{self.number}"


class Reply(NamedTuple):
    """A worker's answer to one call."""

    value: object = None
    failure: Failed | None = None
    rss: int = 0  #: the worker's resident memory, in bytes
    must_retire: bool = False  #: whether the call left the worker unfit for another
