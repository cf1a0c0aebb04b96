"""What to do when a call is lost, fails or runs out of time. No I/O.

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
    unmatched: object = None,
    is_harmless_now: Callable[[], Plan[bool]] | None = None,
) -> Plan[Any]:
    """Make `call`, as often as its `rule` and `policy` allow.

    An edit can make its own constraint false. If a replay matches nothing, it returns `unmatched`.
    After a crash, `is_harmless_now` can allow a replay that the rule does not.
    """
    retries, in_doubt = Retries(policy, what), False
    try:
        while True:
            try:
                return (yield call)
            except Lost as lost:
                is_harmless = rule not in (Replay.ONCE, Replay.UNTIL_SENT)
                if not (is_harmless or (is_harmless_now and (yield from is_harmless_now()))):
                    raise OutcomeUnknown(
                        f"{what} lost its worker ({lost.crash}), so it may or may not have taken "
                        "effect. It was not repeated."
                    ) from crashed(f"{what} lost its worker", lost.crash)
                in_doubt = True
                yield from retries.replay(lost, call)
            except Failed as failed:
                if rule is Replay.ONCE:
                    raise
                if in_doubt and failed.kind is ErrorKind.UNMATCHED:
                    return unmatched
                unanswered = failed.kind is ErrorKind.IN_DOUBT
                in_doubt = in_doubt or unanswered
                try:
                    if unanswered and rule is not Replay.UNTIL_SENT:
                        yield from retries.replay(failed, call)
                    else:
                        yield from retries.retry(failed)
                except Failed:
                    unclear = rule is Replay.REFUSABLE or failed.kind in NETWORK_KINDS
                    if rule is Replay.READ or not (in_doubt and unclear):
                        raise
                    raise OutcomeUnknown(
                        f"{what} got no clear answer ({failed.error}), so it may or may not have "
                        "taken effect."
                        + (" It is safe to repeat." if rule is Replay.HARMLESS else "")
                    ) from failed.error
    except Expired as expired:
        if rule is Replay.READ or not (in_doubt or expired.begun):
            error = retries.expired(expired)
            raise error from error.__cause__
        raise OutcomeUnknown(
            f"{what} got no answer in time, so it may or may not have taken effect."
            + (" It is safe to repeat." if rule is Replay.HARMLESS else "")
        ) from None
