"""What to do when a call is lost, fails or runs out of time. No I/O.

A *replay* makes a call again although it may have taken effect: its worker died, or it failed at
its last step. A *retry* makes it again because the remote party was out of reach. `replaying` is
the plan that does both for a plain call, and other plans use `Retries` themselves.

Workers give each error an `ErrorKind`. UNREACHABLE is retried for `retry_for`, SUSPECT and
UNCONNECTED once, and MOVED at once, as each worker has to learn the new address for itself.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ..errors import CallTimeout, OutcomeUnknown, PoolClosed, WorkerCrashed
from .plans import Call, Crash, Expired, Failed, Lost, Note, Now, Plan, ReportKind, Sleep
from .wire.operations import Replay
from .wire.protocol import ErrorKind

T = TypeVar("T")

SUSPECT_KINDS = (ErrorKind.SUSPECT, ErrorKind.UNCONNECTED)
NETWORK_KINDS = (*SUSPECT_KINDS, ErrorKind.UNREACHABLE, ErrorKind.MOVED, ErrorKind.IN_DOUBT)

_SAFE_TO_REPEAT = (Replay.READ, Replay.HARMLESS, Replay.REFUSABLE)
# Under these rules a replay may be refused just because the first call took effect.
_REFUSAL_IS_UNCLEAR = (Replay.REFUSABLE, Replay.CHECKED)
_MAX_MOVES = 20
_FIRST_PAUSE = 0.05  # seconds
_MAX_PAUSE = 5.0
_MAX_DOUBLINGS = 10  # This is enough to reach the longest pause, and keeps the power small.
_QUOTED_LINES = 30  # of a crashed worker's output


def _jitter() -> float:
    """A random number from 0 to 1. Using `random` would disturb a host that has seeded it."""
    return os.urandom(1)[0] / 255


class Policy(NamedTuple):
    """The options of a pool that say how hard to try."""

    max_replays: int
    retry_for: float
    settle_for: float
    jitter: Callable[[], float] = _jitter

    def pause(self, failures: int) -> Sleep:
        """A pause that doubles with each failure, and is shortened at random by up to half."""
        doublings = min(failures, _MAX_DOUBLINGS)
        longest = min(_FIRST_PAUSE * 2**doublings, _MAX_PAUSE)
        return Sleep(longest * (1 + self.jitter()) / 2)


class Retries:
    """The budget of one request for trying again. `what` names the request in errors."""

    def __init__(self, policy: Policy, what: str) -> None:
        self.policy = policy
        self.what = what
        self.replays = 0
        self._pauses = 0
        self._suspects = 0
        self._moves = 0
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

    def retry(self, failed: Failed) -> Plan[None]:
        """Return, perhaps after a pause, if the call may be made again. If not, raise `failed`."""
        self._last_error = failed.error
        if self._spend_immediate_retry(failed.kind):
            yield Note(ReportKind.RETRY, str(failed.error))
            return
        now = yield Now()
        if self._failing_since is None:
            self._failing_since = now
        left = self._failing_since + self.policy.retry_for - now
        if failed.kind is not ErrorKind.UNREACHABLE or left <= 0:
            raise failed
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
                yield from self._retries.retry(failed)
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
