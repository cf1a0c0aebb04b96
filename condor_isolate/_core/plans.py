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

A *replay* makes a call again although it may have taken effect: its worker died, or it failed at
its last step. A *retry* makes it again because the remote party was out of reach. `replaying` is
the plan that does both for a plain call, and other plans use `Retries` themselves.

Workers give each error an `ErrorKind`. UNREACHABLE is retried for `retry_for`, SUSPECT and
UNCONNECTED once, and MOVED at once, as each worker has to learn the new address for itself.
DENIED is retried if the caller's credentials have been renewed since.
"""

from __future__ import annotations

import contextvars
import enum
import os
from collections.abc import Callable, Generator, Hashable
from typing import Any, NamedTuple, Protocol, TypeVar, Union

from ..errors import CallTimeout, OutcomeUnknown, PoolClosed, WorkerCrashed
from .wire.protocol import ErrorKind, Replay
from .wire.values import Decoder

T = TypeVar("T")


# What steps and setbacks refer to
SUSPECT_KINDS = (ErrorKind.SUSPECT, ErrorKind.UNCONNECTED)
NETWORK_KINDS = (*SUSPECT_KINDS, ErrorKind.UNREACHABLE, ErrorKind.MOVED, ErrorKind.IN_DOUBT)
#: The `Crash.cause` of a worker that was ended because its probe got no answer
UNANSWERED = "unanswered"

_SAFE_TO_REPEAT = (Replay.READ, Replay.HARMLESS, Replay.REFUSABLE)
# Under these rules a replay may be refused just because the first call took effect.
_REFUSAL_IS_UNCLEAR = (Replay.REFUSABLE, Replay.CHECKED)
_MAX_MOVES = 20
_FIRST_PAUSE = 0.05  # seconds
_MAX_PAUSE = 5.0
# A pause is then about a fifth of the outage so far, which is all that a recovery can be late.
_GROWTH = 1.2
_MAX_GROWTHS = 30  # This is enough to reach the longest pause, and keeps the power small.
_QUOTED_LINES = 30  # of a crashed worker's output


class ReportKind(str, enum.Enum):
    """What is counted and logged. Users see the values, in the log and in `PoolEvent.kind`."""

    CRASH = "crash"  #: A worker died without being told to.
    HANG = "hang"  #: A worker was killed because it did not answer.
    RETIRE = "retire"  #: A worker was replaced between two calls.
    REPLAY = "replay"  #: A call that may have begun is made again.
    RETRY = "retry"  #: A call is made again because the remote party was out of reach.
    SETTLED = "settled"  #: The outcome of a call in doubt was found out.
    UNKNOWN = "unknown"  #: A request ended in `OutcomeUnknown`.
    PASSED_OVER = "passed over"  #: A request has gone to another daemon, as one did not answer.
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
    #: And so are those that ask whether the daemon answers at all, as its own lane may be full.
    is_probe: bool = False

    def __str__(self) -> str:
        if self.place is None:
            return self.daemon
        return f"{self.daemon} {self.place}"


# Steps


class Extension(NamedTuple):
    """Gives more time to a call whose worker has told the kernel to kill it at a deadline.

    While the call runs, `is_granted` is asked on another thread after `every` so many seconds. Each
    time that it says yes, the worker gets `EXTENSION_SIGNAL`.
    """

    every: float
    is_granted: Callable[[], bool]


class Call:
    """Have a worker answer `frame`.

    `setup` is a frame that must come first, unless it is the last one that the worker had. A worker
    only ever serves one `identity`. `decoder` reads the reply.
    """

    __slots__ = (
        "decoder",
        "extension",
        "frame",
        "hang_timeout",
        "identity",
        "is_probe",
        "lane",
        "lease",
        "may_outlast_timeout",
        "setup",
        "witness",
    )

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
        #: Whether a call to a daemon may run beyond `hang_timeout` while it makes progress
        self.may_outlast_timeout = True
        self.lease = lease
        self.extension: Extension | None = None
        #: If true, passing `hang_timeout` is the answer that was asked for, and is not reported.
        self.is_probe = False
        #: For a call during which its remote party serves nobody else. It gives a request that
        #: succeeds if that party answers, which shows that this call's connection is dead.
        self.witness: Callable[[], Request] | None = None


class Blocking(NamedTuple):
    """Call a function that may block, on another thread. Its error is thrown in as `Failed`.

    Such functions run one at a time. Each is called even if its request's time is up.
    """

    function: Callable[[], object]
    is_urgent: bool = False  #: Urgent ones have a thread of their own.


class Exclusive(NamedTuple):
    """Wait for the mutex with this name, and hold it until the next such step or the plan's end.

    `Exclusive(None)` only releases the mutex. The request keeps its own `Request.mutex` all the
    while, so the two names must differ.
    """

    mutex: Hashable | None


class Sleep(NamedTuple):
    """Wait, holding no worker."""

    seconds: float


class Room(NamedTuple):
    """Wait until a call could be made at once, so as not to reserve anything long before that."""

    lane: Lane | None = None  #: if that is another than the request's


class Aside(NamedTuple):
    """Start another request, for which nobody waits. A pool that is closed does not."""

    request: Request


class Now:
    """Learn the time."""


class Limit(NamedTuple):
    """End later steps with `Expired` from this time on; None lifts the limit again."""

    until: float | None


class Phase(NamedTuple):
    """Tell operators what the plan is doing from now on. None goes back to the usual phases."""

    name: str | None


class SwitchLane(NamedTuple):
    """Say that the request waits for another remote party from now on."""

    lane: Lane
    daemon: str  #: the lane's name for operators


class Note(NamedTuple):
    """Count and report something that the plan did."""

    kind: ReportKind
    cause: str | None = None


Step = Union[Call, Blocking, Exclusive, Sleep, Room, Aside, Now, Limit, Phase, SwitchLane, Note]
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
        self.context = contextvars.copy_context()  #: its caller's, for what is logged about it
        self.open_ended = False  #: True if it may well take days, so that its age is no alarm.
        self.run = Run(lane)
        self._claims: list[bool] = []

    def claim(self, *, by_loop: bool) -> bool:
        """Whether this side has the request. A loop and an interrupted caller can race for it."""
        self._claims.append(by_loop)  # This is atomic, so both sides agree on which came first.
        return self._claims[0] is by_loop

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


# What to do after a setback


def _jitter() -> float:
    """A random number from 0 to 1. Using `random` would disturb a host that has seeded it."""
    return os.urandom(1)[0] / 255


class Policy(NamedTuple):
    """The options of a pool that say how hard to try."""

    max_replays: int
    retry_for: float
    settle_for: float
    jitter: Callable[[], float] = _jitter
    #: Gives a call its request's credentials as they are now, and tells whether they have changed.
    renew: Callable[[Call], Plan[bool]] | None = None
    #: Whether a daemon that refuses the caller counts as out of reach.
    outlasts_lapses: bool = False

    def pause(self, failures: int) -> Sleep:
        """A pause that grows with each failure, and is shortened at random by up to half."""
        longest = min(_FIRST_PAUSE * _GROWTH ** min(failures, _MAX_GROWTHS), _MAX_PAUSE)
        return Sleep(longest * (1 + self.jitter()) / 2)

    def is_lapse(self, failed: Failed) -> bool:
        """Whether this is a refusal that is to be waited out, as an outage is."""
        return failed.kind is ErrorKind.DENIED and self.outlasts_lapses

    def try_renewing(self, failed: Failed, call: Call | None) -> Plan[bool]:
        """If `call` was refused, give it newer credentials. Returns whether there were any."""
        if failed.kind is not ErrorKind.DENIED or self.renew is None or call is None:
            return False
        return (yield from self.renew(call))


class Retries:
    """The budget of one request for trying again. `what` names the request in errors."""

    def __init__(self, policy: Policy, what: str) -> None:
        self.policy = policy
        self.what = what
        self.replays = 0
        self._pauses = 0
        self._suspects = 0
        self._moves = 0
        self._has_warned = False
        self._failing_since: float | None = None
        self._last_error: Exception | None = None

    @property
    def has_replays_left(self) -> bool:
        return self.replays < self.policy.max_replays

    def replay(self, setback: Lost | Failed, call: Call) -> Plan[None]:
        """Return if `call` may be made again, and otherwise raise the request's error."""
        yield self.spend_replay(setback, call)

    def spend_replay(self, setback: Lost | Failed, call: Call) -> Note:
        """Like `replay`, but it leaves the note that reports the replay for the caller to yield."""
        if isinstance(setback, Failed):
            if not self.has_replays_left:
                raise setback
            cause = "commit"
        else:
            self._check_another_worker_may_help(setback.crash)
            cause = setback.crash.cause
        self.replays += 1
        if call.hang_timeout is not None:
            call.hang_timeout *= 2
        return Note(ReportKind.REPLAY, cause)

    def _check_another_worker_may_help(self, crash: Crash) -> None:
        if crash.cause == "memory":
            message = f"the reply to {self.what} does not fit in this process's memory"
            raise Failed(MemoryError(f"{message}; ask for less at a time, or raise the limit"))
        if self.has_replays_left:
            return
        if self.replays == 0:
            raise crashed(f"{self.what} lost its worker", crash)
        raise crashed(f"{self.what} lost each of {self.replays + 1} workers", crash)

    def retry(self, failed: Failed, call: Call | None = None) -> Plan[None]:
        """Return, perhaps after a pause, if the call may be made again. If not, raise `failed`."""
        self._last_error = failed.error
        is_renewed = yield from self.policy.try_renewing(failed, call)
        if is_renewed or self._spend_immediate_retry(failed.kind):
            yield Note(ReportKind.RETRY, str(failed.error))
            return
        now = yield Now()
        if self._failing_since is None:
            self._failing_since = now
        left = self._failing_since + self.policy.retry_for - now
        is_lapse = self.policy.is_lapse(failed)
        if not (failed.kind is ErrorKind.UNREACHABLE or is_lapse) or left <= 0:
            raise failed
        if is_lapse and not self._has_warned:
            self._has_warned = True
            yield Note(ReportKind.WARNING, f"{self.what} waits for new credentials: {failed.error}")
        yield Note(ReportKind.RETRY, str(failed.error))
        pause = self.policy.pause(self._pauses)
        yield Sleep(min(pause.seconds, left))
        self._pauses += 1

    def _spend_immediate_retry(self, kind: ErrorKind) -> bool:
        """Whether an error of this kind may be retried with no pause."""
        if kind in SUSPECT_KINDS:
            # One more is allowed after each pause, as the remote party may just have come back.
            self._suspects += 1
            return self._suspects <= 1 + self._pauses
        if kind is ErrorKind.MOVED:
            self._moves += 1
            return self._moves <= _MAX_MOVES
        return False

    def expired(self, expired: Expired) -> Exception:
        """The error for a request that ran out of time with nothing in doubt."""
        if expired.start_error is not None:
            self._last_error = expired.start_error
        message = f"{self.what} did not finish within its timeout"
        error: Exception
        if expired.closing:
            error = PoolClosed(f"{self.what} was given up before it took effect")
        elif self._last_error:
            error = CallTimeout(f"{message}; the last error was: {self._last_error}")
        else:
            error = CallTimeout(message)
        error.__cause__ = self._last_error
        return error


def within_deadline(plan: Plan[T], policy: Policy, what: str) -> Plan[T]:
    """Run a plan that leaves nothing in doubt, and give the usual error if its time runs out."""
    try:
        return (yield from plan)
    except Expired as expired:
        raise Retries(policy, what).expired(expired) from None


def crashed(what: str, crash: Crash) -> WorkerCrashed:
    """The error for a lost worker. It quotes the end of the worker's output."""
    message = f"{what} ({crash})"
    if crash.versions:
        message += f", on {crash.versions}"
    lines = crash.stderr.strip().splitlines()
    if lines:
        message += ":\n" + "\n".join(lines[-_QUOTED_LINES:])
    return WorkerCrashed(message, **crash._asdict())


def replaying(
    call: Call,
    policy: Policy,
    what: str,
    rule: Replay = Replay.READ,
    as_replay: Callable[[], Call] | None = None,
) -> Plan[Any]:
    """Make `call`, as often as its `rule` and `policy` allow.

    Once the call may have taken effect, `as_replay` gives the call to make in its place.
    """
    recovery = _Recovery(call, rule, Retries(policy, what), as_replay)
    try:
        while True:
            try:
                reply = yield recovery.call
                break
            except (Lost, Failed) as caught:
                setback = caught
            # Recover outside the `except`, or the user's traceback would show the setback.
            if isinstance(setback, Lost):
                yield from recovery.after_loss(setback)
            else:
                yield from recovery.after_failure(setback)
    except Expired as expired:
        error = recovery.error_for(expired)
        raise error from error.__cause__
    yield from recovery.withheld_notes
    return reply


class _Recovery:
    """Decides whether a call is made again after a setback, and if not, with which error it ends.

    Each `after_` method returns if `call` is to be made again, and otherwise raises. No error may
    look more definite than it is, so one that leaves the outcome open is an `OutcomeUnknown`.
    """

    def __init__(
        self, call: Call, rule: Replay, retries: Retries, as_replay: Callable[[], Call] | None
    ) -> None:
        self.call = call  #: the call to make next
        #: A worker may decline a CHECKED replay, so that is reported only once it has been made.
        self.withheld_notes: list[Note] = []
        self._rule = rule
        self._retries = retries
        self._as_replay = as_replay
        self._in_doubt = False  # whether an earlier attempt may have taken effect

    def after_loss(self, lost: Lost) -> Plan[None]:
        retries = self._retries
        if self._rule in _SAFE_TO_REPEAT:
            self._note_doubt()
            yield from retries.replay(lost, self.call)
        elif self._rule is Replay.CHECKED and retries.has_replays_left:
            self._note_doubt()
            self.withheld_notes.append(retries.spend_replay(lost, self.call))
        else:
            story = f"{retries.what} lost its worker"
            raise OutcomeUnknown(
                f"{story} ({lost.crash}), so it may or may not have taken effect. "
                "It was not repeated."
            ) from crashed(story, lost.crash)

    def after_failure(self, failed: Failed) -> Plan[None]:
        if self._rule is Replay.ONCE:
            raise failed
        if failed.kind is ErrorKind.IN_DOUBT:
            self._note_doubt()
        try:
            if failed.kind is ErrorKind.IN_DOUBT and self._rule in _SAFE_TO_REPEAT:
                yield from self._retries.replay(failed, self.call)
            else:
                yield from self._retries.retry(failed, self.call)
        except Failed:
            if self._is_last_word(failed):
                raise
            raise self._unknown(f"got no clear answer ({failed.error})") from failed.error

    def error_for(self, expired: Expired) -> Exception:
        """The error for a call whose time is up."""
        if self._rule is not Replay.READ and (self._in_doubt or expired.begun):
            return self._unknown("got no answer in time")
        return self._retries.expired(expired)

    def _note_doubt(self) -> None:
        if not self._in_doubt and self._as_replay is not None:
            self.call = self._as_replay()
        self._in_doubt = True

    def _is_last_word(self, failed: Failed) -> bool:
        """Whether the error is the call's true outcome, whatever an earlier attempt did."""
        if self._rule is Replay.READ or not self._in_doubt:
            return True
        return self._rule not in _REFUSAL_IS_UNCLEAR and failed.kind not in NETWORK_KINDS

    def _unknown(self, story: str) -> OutcomeUnknown:
        message = f"{self._retries.what} {story}, so it may or may not have taken effect."
        if self._rule is Replay.HARMLESS:
            message += " It is safe to repeat."
        return OutcomeUnknown(message)
