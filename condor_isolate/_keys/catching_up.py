"""Catch up with the schedd: add the clusters to a record that were queued without it.

A named store does that once for each scope, for all keys. The default record does it for each key
that it lacks, since another machine or an earlier release may have used the key.

A *survey* reads the queue, and then the history's records that are newer than the last survey's. It
leaves the history alone if the schedd's counters show that no job of the user has left the queue.
Submits that arrive together share one survey.
"""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import NamedTuple

from .._core.plans import Exclusive, Failed, Plan
from .._core.wire.protocol import ErrorKind
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.calling import ScheddRef
from .settling import remember_anchor
from .store import CaughtUp, Entry, KeyStore
from .stores import ask
from .worker import lookup
from .worker.lookup import KeyedCluster
from .worker.scopes import Scope

_MAX_KEYS = 500  # in one survey
_MAX_WAITING = 50_000  # keys. A submit that fails before its survey leaves its key waiting.
_ADOPTED_AT_ONCE = 1000  # clusters


class _Coverage(NamedTuple):
    """A survey holds for a key until somebody attempts it, which changes the lock's version."""

    store: KeyStore
    record_id: str
    scope: Scope
    lock_version: bytes | None


class _Line:
    """The surveys of one schedd, which are made one at a time."""

    def __init__(self) -> None:
        self.waiting: deque[Survey] = deque(maxlen=_MAX_WAITING)
        self.finished = 0


class Survey:
    """One key's part in the surveys of its schedd."""

    def __init__(self, caller: ScheddCaller, key: str) -> None:
        self._caller = caller
        self._key = key
        self._line = caller.schedd_cache(_Line)
        self._coverage: _Coverage | None = None
        self._is_wanted = False

    def join(self) -> None:
        """Have the next survey cover this key, whoever leads it."""
        self._is_wanted = True
        self._line.waiting.append(self)

    def leave(self) -> None:
        """Say that the key needs no survey after all."""
        self._is_wanted = False

    def catch_up(
        self,
        schedd: ScheddRef,
        store: KeyStore,
        scope: Scope,
        entry: Entry,
        lock_version: bytes | None,
        every: bool,
    ) -> Plan[bool]:
        """Make a survey if the entry needs one. Returns whether the entry may have changed."""
        coverage = _Coverage(store, entry.record_id, scope, lock_version)
        if entry.caught_up and (store.is_named or self._coverage == coverage):
            return False
        if not store.is_named:
            self.join()  # It may have lost its place to newer keys.
        finished = self._line.finished
        yield Exclusive(self._line)
        try:
            has_news = True
            if self._line.finished == finished:  # Otherwise that survey may have done our work.
                has_news = yield from self._lead(schedd, coverage, entry, every)
                self._line.finished += 1
        except Exception:
            yield Exclusive(None)
            raise
        yield Exclusive(None)
        return has_news

    def _lead(self, schedd: ScheddRef, ours: _Coverage, entry: Entry, every: bool) -> Plan[bool]:
        """Make a survey for this key and for others that wait. If it fails, each makes its own."""
        store = ours.store
        scope = ours.scope
        covered = {self: ours}
        keys = None
        if not store.is_named:
            covered.update((yield from self._take_others(ours)))
            keys = [member._key for member in covered]

        queue = yield from self._caller.plan(lookup.keys_in_queue(schedd, scope, keys), slow=True)
        yield from _adopt(store, entry, queue.clusters)
        if keys and not every and any(each.key == self._key for each in queue.clusters):
            # The history is not needed, so its failure must not matter.
            if entry.caught_up is None:  # A key can be read only through its scope's row.
                yield from ask(partial(store.note_caught_up, entry, scope, CaughtUp()))
            return True

        before = entry.caught_up or CaughtUp()
        has_departures = queue.departures is None or queue.departures != before.departures
        if has_departures:
            newest = yield from self._read_history(schedd, ours, entry, before.newest)
            after = CaughtUp(newest, queue.departures)
            if after != entry.caught_up:
                yield from ask(partial(store.note_caught_up, entry, scope, after))
        for member, coverage in covered.items():
            member._coverage = coverage
        return has_departures or bool(queue.clusters)

    def _take_others(self, ours: _Coverage) -> Plan[dict[Survey, _Coverage]]:
        """As many of the keys that wait as one survey can cover, with their versions before it."""
        waiting = self._line.waiting
        self._is_wanted = False
        others: list[Survey] = []
        while waiting and len(others) < _MAX_KEYS - 1:
            other = waiting.popleft()
            if other._is_wanted:
                other._is_wanted = False
                others.append(other)
        if not others:
            return {}
        locks = [ours.store.lock(other._key) for other in others]
        versions = yield from ask(lambda: [lock.version_if_free() for lock in locks])
        return {other: ours._replace(lock_version=each) for other, each in zip(others, versions)}

    def _read_history(
        self, schedd: ScheddRef, ours: _Coverage, entry: Entry, after: str | None
    ) -> Plan[str | None]:
        """Adopt the clusters of the records after `after`, and return the newest record."""
        scan = lookup.keys_in_history(schedd, ours.scope, after)
        try:
            news = yield from self._caller.plan(scan, slow=True)
        except Failed as failed:
            if failed.kind is not ErrorKind.HISTORY_OFF:  # A history that fails may hold the jobs.
                raise
            return after
        yield from _adopt(ours.store, entry, news.clusters)
        yield from remember_anchor(self._caller, schedd, news.newest)
        return news.newest


def _adopt(store: KeyStore, entry: Entry, clusters: list[KeyedCluster]) -> Plan[None]:
    """Write a share at a time, so that other callers of the store can go on."""
    for start in range(0, len(clusters), _ADOPTED_AT_ONCE):
        share = clusters[start : start + _ADOPTED_AT_ONCE]
        yield from ask(partial(store.adopt, entry.scope_id, share))
