"""Settling: find out whether an attempt in doubt took effect. These are plans, and do no I/O.

1. Before an attempt, know an *anchor*: a record that is in the schedd's history by then. Every job
   of the attempt that ever reaches the history is newer than the anchor.
2. A plan hears of a crash or a hang only once the worker is dead. The schedd answers nobody during
   a transaction, so any answer after that shows the attempt's final outcome.
3. Look in the queue first: a job is written to the history before it leaves the queue.
4. A scan of the history runs from the newest record, and may stop or skip without a word. Absence
   is proved by two scans in a row that come to the anchor without meeting the key.
5. Reaching the anchor is not always enough, as a file between can be lost: see `nothing_is_lost`.

`Search` does steps 3 to 5. `current_anchor` does step 1, and keeps each schedd's anchor, as each
read of the history makes the schedd start a process.
"""

from __future__ import annotations

import copy
import math
from collections import Counter
from contextlib import suppress
from typing import TypeVar

from .._core.future import BlockingSink
from .._core.plans import (
    SUSPECT_KINDS,
    Aside,
    Expired,
    Failed,
    Limit,
    Lost,
    Note,
    Now,
    Phase,
    Plan,
    ReportKind,
)
from .._core.wire.protocol import ErrorKind, Invocation
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker import calling, history
from .._daemons.worker.calling import ScheddRef
from .._daemons.worker.history import SAFE_OLD_FILES, HistoryExtent
from ..errors import IsolateError
from .worker.lookup import Found, KeySearch, find_in_history, find_in_queue
from .worker.scopes import Scope, birth_date

T = TypeVar("T")

EMPTY = ""  #: The anchor of a history with no records. None stands for no history at all.
#: Errors of a lookup that asking again will not cure.
LASTING_KINDS = (ErrorKind.FINAL, ErrorKind.DENIED, ErrorKind.HISTORY_OFF)
_MAX_SCANS = 5
_MAX_SUSPECT_ERRORS = 3  # in a row, from a schedd that answers other calls
_TRIES_WITHOUT_PAUSE = 3

# Any earlier record will do as an anchor, but the fewer records follow it, the more it can prove.
_RENEW_AFTER = 60.0  # seconds. A submit then has it renewed, without waiting for that.
_USELESS_AFTER = 600.0  # seconds. The history of a very busy schedd reaches back little further.
# A smaller history shortens both in proportion, but not below this.
_SHORTEST_LIFE = 1.0
_RENEWAL_TIMEOUT = 5.0  # seconds, as a pool that is shut down waits for a renewal
_ANCHOR_HANG_TIMEOUT = 30.0
# A history that cannot be read must not hold up submits, so a submit goes on without an anchor
# after this many failures of one kind. A hang is slow, and a crash says little about the history.
_ANCHOR_TRIES = {"hang": 2, "error": 3, "crash": 20}


class Unprovable(Exception):
    """The lookup cannot prove whether the submit happened. The text gives the reason."""


class Search:
    """One search for the clusters that have a key."""

    def __init__(
        self, caller: ScheddCaller, schedd: ScheddRef, terms: KeySearch, scope: Scope | None = None
    ) -> None:
        """With a `scope`, a proof holds only if the schedd still has that queue."""
        self.found: list[Found] = []  #: It keeps what was found even if the search then fails.
        self._caller = caller
        self._schedd = schedd
        self._terms = terms
        self._scope = scope

    def settle(self, anchor: str | None) -> Plan[list[Found]]:
        """Like `with_proof`, for an attempt in doubt, whose outcome is counted and logged."""
        clusters = yield from self.with_proof(anchor)
        if clusters:
            yield Note(ReportKind.SETTLED, "found")
        else:
            yield Note(ReportKind.SETTLED, "absent")
        return clusters

    def with_proof(self, anchor: str | None) -> Plan[list[Found]]:
        """The clusters that the terms ask for, with proof that none since `anchor` is missing.

        Raises `Unprovable` after `settle_for` at most.
        """
        reason = None
        now = yield Now()
        yield Phase("settling")
        yield Limit(now + self._caller.policy.settle_for)
        try:
            yield from self._prove(anchor)
        except Expired:
            reason = "the schedd did not answer in time"
        except Unprovable as unprovable:
            reason = str(unprovable)
        yield Limit(None)
        yield Phase(None)
        if reason:
            raise Unprovable(reason)
        return self.found

    def without_proof(self) -> Plan[list[Found]]:
        """All that the schedd still shows. Nothing is in doubt, so errors are raised as usual."""
        queued = yield from self._caller.plan(find_in_queue(self._schedd, self._terms))
        if self._add(queued):
            return self.found
        for _ in range(2):  # A rotation can make one scan skip a file.
            lookup = find_in_history(self._schedd, self._terms, None)
            try:
                scan = yield from self._caller.plan(lookup, slow=True)
            except Failed as failed:
                if failed.kind is not ErrorKind.HISTORY_OFF:  # One that fails may hold the jobs.
                    raise
                break
            if self._add(scan.clusters):
                break
        return self.found

    def _prove(self, anchor: str | None) -> Plan[None]:
        """Return once `found` is surely complete, even if it is empty. Else raise `Unprovable`."""
        queued = yield from self._insist(find_in_queue(self._schedd, self._terms))
        if self._add(queued):
            return
        complete_scans = 0
        for _ in range(_MAX_SCANS):
            scan = yield from self._insist(find_in_history(self._schedd, self._terms, anchor))
            if self._add(scan.clusters):
                return
            if anchor is None:
                raise Unprovable("no record of the history is known from before it")
            if not (scan.reached_anchor or anchor == EMPTY):
                complete_scans = 0
                continue
            yield from self._check_nothing_is_lost(anchor)
            complete_scans += 1
            if complete_scans == 2:
                return (yield from self._check_queue_is_the_same())
        raise Unprovable("the history no longer reaches back to it")

    def _check_nothing_is_lost(self, anchor: str) -> Plan[None]:
        newer = yield from self._insist(history.measure_history(self._schedd, anchor))
        if nothing_is_lost(anchor, newer):
            return
        if anchor == EMPTY:
            raise Unprovable(
                "the history was empty then, and no longer reaches back to it for certain"
            )
        raise Unprovable("the history has since grown so much that it may have lost a file")

    def _check_queue_is_the_same(self) -> Plan[None]:
        """The jobs of a queue that was deleted leave no record, although they may have run."""
        if self._scope is not None:
            born = yield from self._insist(birth_date(self._schedd))
            if born != self._scope.born:
                raise Unprovable("the schedd's queue has been replaced since")

    def _add(self, clusters: list[Found]) -> bool:
        """Add to `found`, and tell whether that ends the search."""
        known = {found.identity for found in self.found}
        self.found += [each for each in clusters if each.identity not in known]
        return bool(self.found) and not self._terms.every

    def _insist(self, lookup: Invocation[T]) -> Plan[T]:
        return insist(self._caller, lookup)


def insist(caller: ScheddCaller, invocation: Invocation[T]) -> Plan[T]:
    """Repeat a harmless call until time is up. Raises `Unprovable` for an error that will not pass.

    `replaying` would give up after `max_replays` or `retry_for`, and leave the submit in doubt.
    """
    call = caller.call(invocation)
    failures = 0
    suspect_errors = 0
    while True:
        try:
            answer: T = yield call
            return answer
        except Lost as lost:
            if lost.crash.cause == "hang" and call.hang_timeout:
                call.hang_timeout *= 2
        except Failed as failed:
            if (yield from caller.policy.try_renewing(failed, call)):
                continue
            is_lasting = failed.kind in LASTING_KINDS and not caller.policy.is_lapse(failed)
            if failed.kind in SUSPECT_KINDS:
                suspect_errors += 1
            else:
                suspect_errors = 0
            if is_lasting or suspect_errors > _MAX_SUSPECT_ERRORS:
                raise Unprovable(f"the lookup failed ({failed.error})") from None
        failures += 1
        if failures >= _TRIES_WITHOUT_PAUSE:
            yield caller.policy.pause(failures - _TRIES_WITHOUT_PAUSE)


def nothing_is_lost(anchor: str, newer: HistoryExtent) -> bool:
    """Whether the history still has every record that was written after `anchor`.

    Rotation deletes the oldest file. It also names files by the second, so a second rotation within
    a second overwrites a newer one. Either way a full file is left that is newer than the lost one.
    So nothing is lost while the newer records fill less than a file. If few old files are kept, the
    anchor is deleted before any is overwritten, so having reached it is proof enough.

    For example, keep two old files, and let A hold the anchor. Rotating B makes them A and B. To
    rotate C, the schedd first deletes the oldest, A, and only then can C overwrite B.
    """
    if anchor == EMPTY:
        return newer.is_within_one_file and not newer.rotates_by_clock
    return newer.old_files <= SAFE_OLD_FILES or newer.is_within_one_file


class _Anchor:
    """The anchor that was last read from one schedd."""

    record: str | None = None
    read_at = -math.inf
    renewal_began_at = -math.inf
    share_of_default: float | None = None  #: of the history's size, once that has been asked

    @property
    def lacks_size(self) -> bool:
        return self.record is not None and self.share_of_default is None

    def life(self, by_default: float) -> float:
        if self.record is None:
            return by_default
        return max(by_default * (self.share_of_default or 0), _SHORTEST_LIFE)


def _known_anchor(caller: ScheddCaller, schedd: ScheddRef) -> _Anchor:
    context = caller.snapshot
    return caller.client.cache(
        _Anchor, schedd.where, schedd.name, context.identity, context.settings
    )


def remember_anchor(caller: ScheddCaller, schedd: ScheddRef, record: str) -> Plan[None]:
    """Take note of the newest record, which another lookup has just read."""
    known = _known_anchor(caller, schedd)
    known.record = record
    known.read_at = yield Now()


def current_anchor(caller: ScheddCaller, schedd: ScheddRef) -> Plan[str | None]:
    """A record that the history has had, `EMPTY`, or None if the history cannot be read."""
    known = _known_anchor(caller, schedd)
    now = yield Now()
    age = now - known.read_at
    if known.lacks_size and _SHORTEST_LIFE <= age < math.inf:
        known.share_of_default = yield from _share_of_default(caller, schedd)
    if age >= known.life(_USELESS_AFTER):
        yield from _renew(known, caller, schedd)
    return known.record


def _share_of_default(caller: ScheddCaller, schedd: ScheddRef) -> Plan[float | None]:
    """None if the question must be asked again. A schedd that will not say has the usual size."""
    try:
        limits: HistoryExtent = yield caller.call(history.history_limits(schedd))
    except Lost:
        return None
    except Failed as failed:
        if failed.kind in LASTING_KINDS:
            return 1.0
        return None
    return limits.share_of_default


def distrust_anchor(caller: ScheddCaller, schedd: ScheddRef) -> None:
    """Have the next attempt wait for a new anchor, as this one may be out of reach."""
    _known_anchor(caller, schedd).read_at = -math.inf


def renew_anchor_if_due(caller: ScheddCaller, schedd: ScheddRef) -> Plan[None]:
    """Start a request of its own for that, so that no submit waits for it."""
    known = _known_anchor(caller, schedd)
    now = yield Now()
    last_try = max(known.read_at, known.renewal_began_at)
    if known.lacks_size or now < last_try + known.life(_RENEW_AFTER):
        return
    known.renewal_began_at = now
    renewer = copy.copy(caller)
    renewer.label = "history"
    renewer.lane = caller.lane._replace(is_slow=True)
    renewer.deadline = now + _RENEWAL_TIMEOUT
    yield Aside(renewer.request(_renew_quietly(known, renewer, schedd), BlockingSink()))


def _renew_quietly(known: _Anchor, caller: ScheddCaller, schedd: ScheddRef) -> Plan[None]:
    with suppress(Failed, Expired, IsolateError):
        yield from _renew(known, caller, schedd)


def _renew(known: _Anchor, caller: ScheddCaller, schedd: ScheddRef) -> Plan[None]:
    """Try to read a new anchor into `known`. If that fails, the old one is still a true one."""
    failures: Counter[str] = Counter()
    while all(failures[kind] < tries for kind, tries in _ANCHOR_TRIES.items()):
        call = caller.call(history.newest_record(schedd))
        call.hang_timeout = min(call.hang_timeout or math.inf, _ANCHOR_HANG_TIMEOUT)
        try:
            known.record = yield call
            break
        except Failed as failed:
            if failed.kind is ErrorKind.HISTORY_OFF:
                known.record = None  # Jobs that end from now on may leave no record.
            if failed.kind in LASTING_KINDS:
                break
            failures["error"] += 1
        except Lost as lost:
            if lost.crash.cause == "hang":
                failures["hang"] += 1
            else:
                failures["crash"] += 1
        # Wait for an unreachable schedd, since the submit needs it. If only the history fails, go
        # on without a new anchor.
        yield from caller.plan(calling.ping(schedd))
    known.read_at = yield Now()
