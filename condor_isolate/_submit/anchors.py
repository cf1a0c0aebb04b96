"""Keep a recent anchor for each schedd, so that most submits need not read the history."""

from __future__ import annotations

from .._client.caller import Caller
from .._supervisor.request import Failed, Lost, Now, Plan
from .._wire import operations as ops
from .._wire.messages import ErrorKind, ScheddRef
from .settling import LASTING_KINDS

# Any earlier record will do as an anchor, but the fewer records follow it, the more it can prove.
_LIFE = 1.0  # seconds
_LIFE_WITHOUT_HISTORY = 10.0
_LIFE_AFTER_FAILURE = 60.0
_HANG_TIMEOUT = 30.0
# A history that cannot be read must not hold up submits. So each failure costs some patience.
_PATIENCE, _COST_OF_HANG, _COST_OF_ERROR, _COST_OF_CRASH = 20, 10, 7, 1


class _Anchor:
    record: str | None = None
    fresh_until = float("-inf")


def _known(caller: Caller, schedd: ScheddRef) -> _Anchor:
    snapshot = caller.snapshot
    return caller.client.cache(_Anchor, schedd[:2], snapshot.identity, snapshot.settings)


def remember_anchor(caller: Caller, schedd: ScheddRef, record: str) -> Plan[None]:
    """Take note of the newest record, which another lookup has just read."""
    known = _known(caller, schedd)
    known.record, known.fresh_until = record, (yield Now()) + _LIFE


def current_anchor(caller: Caller, schedd: ScheddRef) -> Plan[str | None]:
    """A record that is in the history now, `EMPTY`, or None if the history cannot be read."""
    known, now = _known(caller, schedd), (yield Now())
    if now < known.fresh_until:
        return known.record
    if known.record:
        known.fresh_until = now + _LIFE  # Other requests can use the old one meanwhile.
    life, patience = _LIFE_WITHOUT_HISTORY, _PATIENCE
    while patience > 0:
        call = caller.call(ops.newest_record(schedd))
        call.hang_timeout = min(call.hang_timeout or _HANG_TIMEOUT, _HANG_TIMEOUT)
        try:
            known.record = yield call
            life = _LIFE
            break
        except Failed as failed:
            if failed.kind is ErrorKind.HISTORY_OFF:
                known.record = None  # Jobs that end from now on may leave no record.
            if failed.kind in LASTING_KINDS:
                break
            patience -= _COST_OF_ERROR
        except Lost as lost:
            patience -= _COST_OF_HANG if lost.crash.cause == "hang" else _COST_OF_CRASH
        if known.record:
            life = _LIFE
            break
        # Wait for an unreachable schedd, since the submit needs it. If only the history fails, go
        # on without an anchor.
        yield from caller.plan(ops.ping(schedd))
    else:
        life = _LIFE_AFTER_FAILURE
    known.fresh_until = (yield Now()) + life
    return known.record
