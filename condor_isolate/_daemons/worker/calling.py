"""Make calls to daemons, and decide what kind of error a failed call had."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, TypeVar

from ..._core.wire.operations import Replay, operation
from ..._core.wire.protocol import ErrorKind
from ..._core.worker.bindings import bindings
from ..._core.worker.state import ClassifiedError, state
from . import symptoms
from .locating import (
    Located,
    Location,
    ScheddCache,
    ScheddRef,
    locate,
    locate_again,
    own_ad,
    own_name,
)
from .symptoms import Stage

T = TypeVar("T")

# The bindings give up on a stalled daemon after 20 s. So a call that failed after more than this
# many seconds probably timed out, and a probe would only wait as long again.
_SLOW = 10.0
_MAX_LOCATED = 1000
#: When each schedd's address first answered, in seconds since the epoch.
_answered_at: dict[str, float] = {}
#: These errors give no reason to look for the schedd again.
_ANSWERED = (ErrorKind.HISTORY_OFF, ErrorKind.CONTENDED, ErrorKind.OTHER_USER)


def with_schedd(
    ref: ScheddRef, action: Callable[[Located], T], *, edited: Callable[[], str] | None = None
) -> T:
    """Run `action` on a schedd, and classify its error. For an edit, `edited` gives its jobs."""
    located = state.learnt(ScheddCache).located
    started = time.monotonic()
    is_acting = False
    try:
        found = _locate_once(ref)
        if ref.ping_first:
            found.ping()
        is_acting = True
        result = action(found)
    except ClassifiedError as classified:
        if classified.kind not in _ANSWERED:
            located.pop(_key(ref), None)
        raise
    except Exception as error:
        stage = symptoms.stage_of(error)
        if stage is None or symptoms.is_refusal(error):
            raise
        old = located.pop(_key(ref), None)
        if symptoms.is_denial(error) and not (old and symptoms.is_broken_handshake(error)):
            kind = ErrorKind.DENIED
        elif stage is Stage.COMMITTING or (ref.ping_first and stage is Stage.ACTING):
            kind = ErrorKind.IN_DOUBT
        elif ref.ping_first and is_acting and stage is not Stage.CONNECTING:
            kind = ErrorKind.FINAL  # The call was sent, and is not one that may be sent again.
        elif old is None or time.monotonic() - started > _SLOW:
            kind = ErrorKind.UNREACHABLE
        else:
            kind = _probe(ref, old, error, stage, edited)
        raise ClassifiedError(error, kind) from None
    _answered_at.setdefault(found.address, time.time())
    return result


def _locate_once(ref: ScheddRef) -> Located:
    """A schedd stays where it was found, until a call to it fails."""
    located = state.learnt(ScheddCache).located
    key = _key(ref)
    if key not in located:
        if len(located) > _MAX_LOCATED:
            located.clear()
            _answered_at.clear()
        located[key] = locate(ref)
    return located[key]


def _probe(
    ref: ScheddRef, old: Located, error: Exception, stage: Stage, edited: Callable[[], str] | None
) -> ErrorKind:
    """Ask the schedd again, to learn whether the network was to blame for `error`."""
    if isinstance(ref.where, Location) and not ref.answered_at:
        ref = ref._replace(answered_at=_answered_at.get(ref.where.address))
    try:
        new = locate_again(ref)
        unmatched = stage is Stage.EDITING and edited is not None and not _matches(new, edited())
    except Exception as second:
        if not symptoms.is_denial(second):
            return ErrorKind.UNREACHABLE
        error.__cause__ = error.__cause__ or second  # v1 gives its reason only for a query.
        return ErrorKind.DENIED
    state.learnt(ScheddCache).located[_key(ref)] = new
    if new.address != old.address:
        return ErrorKind.MOVED
    if unmatched:
        return ErrorKind.UNMATCHED
    if stage is Stage.CONNECTING:
        return ErrorKind.UNCONNECTED
    return ErrorKind.SUSPECT


def _matches(found: Located, constraint: str) -> bool:
    return bool(found.schedd.query(constraint, ["ProcId"], limit=1))


@operation(Replay.READ)
def name_schedd(schedd: ScheddRef) -> ScheddRef:
    """`schedd` with its name and place, and with the time if its given address answers."""
    if schedd.where is None:  # The local schedd can come back under another name.
        state.learnt(ScheddCache).located.pop(_key(schedd), None)
    if not isinstance(schedd.where, Location):
        found = with_schedd(schedd, lambda found: found)
        name = found.name
        if schedd.where is None:
            name = own_name(found.address) or name
        last_seen = Location(name, found.address, str(found.ad.get("CondorVersion", "")))
        return schedd._replace(name=found.name, last_seen=last_seen)
    found = locate(schedd)
    if not schedd.answered_at:
        with suppress(Exception):  # The call that follows will report it.
            found.ping()
            schedd = schedd._replace(answered_at=time.time())
    return schedd._replace(name=found.name)


@operation(Replay.READ)
def own_address(schedd: ScheddRef) -> str:
    """The address that a schedd gives itself. It can be reached by others too."""

    def ask(found: Located) -> str:
        found.ping()  # This finds the schedd again if it has moved.
        return str(own_ad(found.address).get("MyAddress", found.address))

    return with_schedd(schedd, ask)


def with_collector(pool: object, action: Callable[[Any], T]) -> T:
    """Run `action` on a collector. An error of the network gets the kind UNREACHABLE."""
    try:
        return action(bindings.htcondor.Collector(pool))
    except Exception as error:
        absent = str(error).startswith("Unable to find daemon")
        if symptoms.stage_of(error) and not symptoms.is_denial(error) and not absent:
            raise ClassifiedError(error, ErrorKind.UNREACHABLE) from None
        raise


def _key(ref: ScheddRef) -> Hashable:
    return bindings.v1, ref.where, ref.name, ref.last_seen


@operation(Replay.READ)
def ping(schedd: ScheddRef) -> None:
    """Raise unless the schedd answers."""
    with_schedd(schedd, Located.ping)
