"""Find out whether a schedd answers, within seconds, and remember for a while that it did not.

A submit that has been sent to a frozen schedd is in doubt, and must wait for that schedd. So a
request with other schedds to go to first sends a *probe*, which is safe to give up on.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from .._core.plans import (
    NETWORK_KINDS,
    UNANSWERED,
    Expired,
    Failed,
    Lane,
    Limit,
    Lost,
    Now,
    Plan,
    Retries,
    Room,
)
from .._core.wire.protocol import ErrorKind
from ..errors import CredentialsError
from .schedd_caller import ScheddCaller
from .worker import calling
from .worker.calling import Introduction

_PATIENCE = 3.0  # seconds
_PASSED_OVER_FOR = 30.0


class Silence(NamedTuple):
    """Why a schedd cannot be used: it does not answer, or does not accept the caller."""

    reason: str
    kind: ErrorKind


def is_schedds_fault(failed: Failed) -> bool:
    """Whether another schedd may do better. It would not for a mistake or an expired token."""
    if failed.kind is ErrorKind.DENIED:
        return not isinstance(failed.error, CredentialsError)
    return failed.kind in NETWORK_KINDS


class _Health:
    """What the requests of one pool know of a schedd."""

    last_answer: Introduction | None = None
    silence: Silence | None = None
    silent_since = -math.inf
    is_being_probed = False


class Prober:
    """Probes one schedd for one request."""

    def __init__(self, caller: ScheddCaller) -> None:
        self._caller = caller
        self._health = caller.schedd_cache(_Health)

    @property
    def last_answer(self) -> Introduction | None:
        return self._health.last_answer

    def recent_silence(self) -> Plan[Silence | None]:
        now = yield Now()
        if now < self._health.silent_since + _PASSED_OVER_FOR:
            return self._health.silence
        return None

    def note_silence(self, silence: Silence) -> Plan[Silence]:
        self._health.silence = silence
        self._health.silent_since = yield Now()
        return silence

    def probe(self) -> Plan[Silence | None]:
        """None if the schedd answers, at a moment when there is room for a call to it."""
        health = self._health
        lane = self._caller.lane
        started = yield Now()
        while True:
            has_room = yield from _wait_for_room(lane)
            if health.silence and health.silent_since >= started:  # Another request has found out.
                return health.silence
            if has_room:
                return (yield from self._ask(lane))
            if not health.is_being_probed:  # The lane is either busy or stuck.
                health.is_being_probed = True
                try:
                    silence = yield from self._ask(lane._replace(is_probe=True))
                finally:
                    health.is_being_probed = False
                if silence:
                    return silence

    def _ask(self, lane: Lane) -> Plan[Silence | None]:
        caller = self._caller
        retries = Retries(caller.policy._replace(retry_for=0), caller.what)
        call = caller.call(calling.introduce(caller.schedd))
        call.lane = lane
        call.is_probe = True
        while True:
            call.hang_timeout = _PATIENCE
            try:
                try:
                    answer = yield call
                    break
                except Failed as failed:
                    yield from retries.retry(failed, call)
            except Failed as failed:
                if not is_schedds_fault(failed):
                    raise
                return (yield from self.note_silence(Silence(str(failed.error), failed.kind)))
            except Lost as lost:
                if lost.crash.cause == UNANSWERED:
                    reason = f"it, or the collector, gave no answer within {_PATIENCE:g} s"
                    silence = Silence(reason, ErrorKind.UNREACHABLE)
                    return (yield from self.note_silence(silence))
                yield from retries.replay(lost, call)
        self._health.last_answer = answer
        self._health.silence = None
        caller.note_name(answer.ref, (yield Now()))
        return None


def _wait_for_room(lane: Lane) -> Plan[bool]:
    """Returns False after a few seconds without room."""
    now = yield Now()
    give_up = now + _PATIENCE
    yield Limit(give_up)
    try:
        yield Room(lane)
    except Expired:
        yield Limit(None)
        if (yield Now()) < give_up:  # The request's own time is up.
            raise
        return False
    yield Limit(None)
    return True
