"""What to do when a call is lost, fails or runs out of time. No I/O.

Workers give each error an `ErrorKind`. UNREACHABLE is retried for `retry_for`, SUSPECT and
UNCONNECTED once, and MOVED at once, as each worker has to learn the new address for itself.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ..errors import CallTimeout, OutcomeUnknown, PoolClosed, WorkerCrashed
from .plans import Call, Crash, Expired, Failed, Lost, Note, Now, Plan, ReportKind, Sleep, Step
from .wire.operations import Replay
from .wire.protocol import ErrorKind

T = TypeVar("T")

SUSPECT_KINDS = (ErrorKind.SUSPECT, ErrorKind.UNCONNECTED)
NETWORK_KINDS = (*SUSPECT_KINDS, ErrorKind.UNREACHABLE, ErrorKind.MOVED, ErrorKind.IN_DOUBT)

_SAFE_TO_REPEAT = (Replay.READ, Replay.HARMLESS, Replay.REFUSABLE)
_MAX_MOVES = 20


def _jitter() -> float:
    return os.urandom(1)[0] / 255  # The host's `random` is the host's.


class Policy(NamedTuple):
    max_replays: int
    retry_for: float
    settle_for: float
    jitter: Callable[[], float] = _jitter

    def pause(self, failures: int) -> Sleep:
        return Sleep(min(0.05 * 2 ** min(failures, 10), 5.0) * (1 + self.jitter()) / 2)


class Retries:
    """The budget of one request for trying again."""

    def __init__(self, policy: Policy, what: str) -> None:
        self.policy = policy
        self.what = what
        self.replays = 0
        self._failures = self._suspects = self._moves = 0
        self._failing_since: float | None = None
        self._last_error: Exception | None = None

    def replay(self, setback: Lost | Failed, call: Call) -> Plan[None]:
        """Return if `call` may be made again."""
        if isinstance(setback, Lost) and setback.crash.cause == "memory":
            message = f"the reply to {self.what} does not fit in this process's memory"
            raise Failed(MemoryError(f"{message}; ask for less at a time, or raise the limit"))
        if self.replays >= self.policy.max_replays:
            if isinstance(setback, Failed):
                raise setback
            tries = f"each of {self.replays + 1} workers" if self.replays else "its worker"
            raise crashed(f"{self.what} lost {tries}", setback.crash)
        self.replays += 1
        if call.hang_timeout is not None:
            call.hang_timeout *= 2
        yield Note(
            ReportKind.REPLAY, setback.crash.cause if isinstance(setback, Lost) else "commit"
        )

    def retry(self, failed: Failed) -> Plan[None]:
        """Return, after a pause, if the call may be made again."""
        self._last_error = failed.error
        self._suspects += failed.kind in SUSPECT_KINDS
        self._moves += failed.kind is ErrorKind.MOVED
        if (failed.kind in SUSPECT_KINDS and self._suspects <= 1 + self._failures) or (
            failed.kind is ErrorKind.MOVED and self._moves <= _MAX_MOVES
        ):
            yield Note(ReportKind.RETRY, str(failed.error))
            return
        now = yield Now()
        if self._failing_since is None:
            self._failing_since = now
        left = self._failing_since + self.policy.retry_for - now
        if failed.kind is not ErrorKind.UNREACHABLE or left <= 0:
            raise failed
        yield Note(ReportKind.RETRY, str(failed.error))
        yield Sleep(min(self.policy.pause(self._failures).seconds, left))
        self._failures += 1

    def expired(self, expired: Expired) -> Exception:
        """The error for a request that ran out of time with nothing in doubt."""
        error: Exception = CallTimeout(f"{self.what} did not finish within its timeout")
        self._last_error = expired.start_error or self._last_error
        if expired.closing:
            error = PoolClosed(f"{self.what} was given up before it took effect")
        elif self._last_error:
            error = CallTimeout(f"{error}; the last error was: {self._last_error}")
        error.__cause__ = self._last_error
        return error


def within_deadline(plan: Plan[T], policy: Policy, what: str) -> Plan[T]:
    """Run a plan that leaves nothing in doubt, and give the usual error if its time runs out."""
    try:
        return (yield from plan)
    except Expired as expired:
        raise Retries(policy, what).expired(expired) from None


def crashed(what: str, crash: Crash) -> WorkerCrashed:
    output = "\n".join(crash.stderr.strip().splitlines()[-30:])
    headline = f"{what} ({crash})" + (crash.versions and f", on {crash.versions}")
    return WorkerCrashed(headline + (output and f":\n{output}"), **crash._asdict())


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
    retries = Retries(policy, what)
    in_doubt = False
    replay_notes: list[Step] = []  # A checked replay counts only once a worker has made it.
    try:
        while True:
            try:
                reply = yield call
                yield from replay_notes
                return reply
            except Lost as lost:
                _check_may_replay(lost, rule, retries)
                setback: Lost | Failed = lost
            except Failed as failed:
                if rule is Replay.ONCE:
                    raise
                setback = failed
            if not in_doubt and _leaves_doubt(setback):
                in_doubt = True
                if as_replay is not None:
                    call = as_replay()
            if rule is Replay.CHECKED and isinstance(setback, Lost):
                replay_notes += retries.replay(setback, call)
            else:
                yield from _recover(setback, call, rule, retries, in_doubt)
    except Expired as expired:
        if rule is Replay.READ or not (in_doubt or expired.begun):
            error = retries.expired(expired)
            raise error from error.__cause__
        raise _unknown(f"{what} got no answer in time", rule) from None


def _leaves_doubt(setback: Lost | Failed) -> bool:
    return isinstance(setback, Lost) or setback.kind is ErrorKind.IN_DOUBT


def _check_may_replay(lost: Lost, rule: Replay, retries: Retries) -> None:
    """Raises `OutcomeUnknown` if a call that lost its worker must not be made again."""
    if rule in _SAFE_TO_REPEAT:
        return
    if rule is Replay.CHECKED and retries.replays < retries.policy.max_replays:
        return
    raise OutcomeUnknown(
        f"{retries.what} lost its worker ({lost.crash}), so it may or may not have taken effect. "
        "It was not repeated."
    ) from crashed(f"{retries.what} lost its worker", lost.crash)


def _recover(
    setback: Lost | Failed, call: Call, rule: Replay, retries: Retries, in_doubt: bool
) -> Plan[None]:
    """Return if the call may be made again. If not, no error may look more definite than it is."""
    if isinstance(setback, Lost):
        yield from retries.replay(setback, call)
        return
    try:
        if setback.kind is ErrorKind.IN_DOUBT and rule in _SAFE_TO_REPEAT:
            yield from retries.replay(setback, call)
        else:
            yield from retries.retry(setback)
    except Failed:
        is_unclear = rule in (Replay.REFUSABLE, Replay.CHECKED) or setback.kind in NETWORK_KINDS
        if rule is Replay.READ or not (in_doubt and is_unclear):
            raise
        story = f"{retries.what} got no clear answer ({setback.error})"
        raise _unknown(story, rule) from setback.error


def _unknown(story: str, rule: Replay) -> OutcomeUnknown:
    message = f"{story}, so it may or may not have taken effect."
    if rule is Replay.HARMLESS:
        message += " It is safe to repeat."
    return OutcomeUnknown(message)
