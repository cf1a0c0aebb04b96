"""Make calls to daemons, and decide what kind of error a failed call had."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from .._wire.messages import ErrorKind, JobSpec, Location, ScheddRef
from . import bindings, constraints, context, symptoms
from .locating import Located, locate, locate_again
from .operations import ClassifiedError
from .symptoms import Stage

__all__ = ["Located", "schedd_name", "with_collector", "with_schedd"]

T = TypeVar("T")

_SLOW = 10.0  # The bindings give up on a stalled daemon after 20 s.

_located: dict[object, Located] = {}
context.on_change.append(_located.clear)
_answered_at: dict[str, float] = {}  # when each address first answered this worker


def with_schedd(
    ref: ScheddRef, action: Callable[[Located], T], *, edited: JobSpec | None = None
) -> T:
    """Run `action`, and raise its error with a kind. `edited` has the jobs of an edit."""
    key, started, acting = _key(ref), time.monotonic(), False
    try:
        if key not in _located:
            if len(_located) > 1000:
                _located.clear()
                _answered_at.clear()
            _located[key] = locate(ref)
        found = _located[key]
        if ref.ping_first:
            found.ping()
        acting = True
        result = action(found)
    except ClassifiedError as judged:
        if judged.kind != ErrorKind.HISTORY_OFF:
            _located.pop(key, None)
        raise
    except Exception as error:
        stage = symptoms.stage_of(error)
        if stage is None or symptoms.is_refusal(error):
            raise
        old = _located.pop(key, None)
        if symptoms.is_denial(error) and not (old and symptoms.is_broken_handshake(error)):
            kind = ErrorKind.DENIED
        elif stage is Stage.COMMITTING or (ref.ping_first and stage is Stage.ACTING):
            kind = ErrorKind.IN_DOUBT
        elif ref.ping_first and acting and stage is not Stage.CONNECTING:
            kind = ErrorKind.FINAL
        elif old is None or time.monotonic() - started > _SLOW:
            kind = ErrorKind.UNREACHABLE
        else:
            kind = _probe(ref, old, error, stage, edited)
        raise ClassifiedError(error, kind) from None
    _answered_at.setdefault(found.address, time.time())
    return result


def _probe(
    ref: ScheddRef, old: Located, error: Exception, stage: Stage, edited: JobSpec | None
) -> ErrorKind:
    """Ask the schedd again, to learn whether the network was to blame for `error`."""
    if isinstance(ref.where, Location) and not ref.answered_at:
        ref = ref._replace(answered_at=_answered_at.get(ref.where.address))
    try:
        new = locate_again(ref)
        unmatched = stage is Stage.EDITING and edited is not None and not _matches(new, edited)
    except Exception as second:
        if not symptoms.is_denial(second):
            return ErrorKind.UNREACHABLE
        error.__cause__ = error.__cause__ or second  # v1 gives its reason only for a query.
        return ErrorKind.DENIED
    _located[_key(ref)] = new
    if new.address != old.address:
        return ErrorKind.MOVED
    if unmatched:
        return ErrorKind.UNMATCHED
    return ErrorKind.UNCONNECTED if stage is Stage.CONNECTING else ErrorKind.SUSPECT


def _matches(found: Located, jobs: JobSpec) -> bool:
    constraint = constraints.of_ids(jobs) if isinstance(jobs, list) else jobs
    return bool(found.schedd.query(constraint, ["ProcId"], limit=1))


def schedd_name(schedd: ScheddRef) -> ScheddRef:
    if schedd.where is None:  # The local schedd can come back under another name.
        _located.pop(_key(schedd), None)
    if not isinstance(schedd.where, Location):
        return schedd._replace(name=with_schedd(schedd, lambda found: found.name))
    found = locate(schedd)
    if not schedd.answered_at:
        with suppress(Exception):  # The call that follows will report it.
            found.ping()
            schedd = schedd._replace(answered_at=time.time())
    return schedd._replace(name=found.name)


def with_collector(pool: Any, action: Callable[[Any], T]) -> T:
    try:
        return action(bindings.htcondor.Collector(pool))
    except Exception as error:
        absent = str(error).startswith("Unable to find daemon")
        if symptoms.stage_of(error) and not symptoms.is_denial(error) and not absent:
            raise ClassifiedError(error, ErrorKind.UNREACHABLE) from None
        raise


def _key(ref: ScheddRef) -> object:
    return bindings.v1, ref.where, ref.name
