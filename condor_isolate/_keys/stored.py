"""The register of a key in a key store. These are plans: another thread calls the store.

1. An attempt writes its *intent* before anything is sent: its label, id, anchor and deadline.
2. The worker is killed at that deadline, by a timer of the kernel. So a caller that is stopped, or
   cut off from the store, cannot commit later.
3. A caller that meets another's intent waits, and settles that attempt once the deadline has
   passed. Before then it can only find its jobs, and can never judge them absent.
4. The outcome replaces the intent. If that write fails, the next caller settles the attempt.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from .._core.client import Client
from .._core.plans import Blocking, Exclusive, Expired, Failed, Limit, Note, Now, Plan, ReportKind
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.calling import ScheddRef
from .._jobs.worker.marks import JOBS, KEY, USER, mark_of, user_value
from ..errors import KeyStoreError
from .registers import Contended, Register, pause_for_rival
from .settling import Search
from .store import Entry, Intent, KeyStore, Scope
from .worker import lookup
from .worker.attempts import Guard
from .worker.lookup import Found, KeySearch

T = TypeVar("T")

_STORE_TIMEOUT = 30.0  # seconds for which we wait for one answer of the store
_ADOPTED_AT_ONCE = 1000  # clusters
_LOOK_FOR_JOBS_AFTER = 1.0  # seconds of waiting, as a living rival has usually finished by then


class _Scopes:
    """The scopes whose earlier keys the store is known to have."""

    def __init__(self) -> None:
        self.taken_over: set[Scope] = set()


class _Opened:
    """Holds a client's store, so that all its requests share one connection."""

    store: KeyStore | None = None


def store_of(client: Client) -> KeyStore | None:
    """The store that the client's options name, if any. It connects when it is first used."""
    place = client.options.key_store
    if place is None:
        return None
    opened = client.cache(_Opened)
    if opened.store is None:
        opened.store = KeyStore(os.fsdecode(place))
    return opened.store


class StoredRegister(Register):
    """The key's version, its intent and its clusters are rows of a database."""

    is_lasting = True

    def __init__(self, caller: ScheddCaller, store: KeyStore, terms: KeySearch) -> None:
        super().__init__()
        self._caller = caller
        self._store = store
        self._terms = terms
        self._scope = Scope("", "")  # `look` finds it out.
        self._version: str | None = None  # None for a key that the store does not have
        self._unresolved = False  # True from our own intent until its outcome is known

    def look(self, schedd: ScheddRef, terms: KeySearch) -> Plan[list[Found]]:
        self._scope = Scope(str(schedd.name).lower(), str(terms.user))
        yield from self._take_over_keys(schedd)
        waits = 0
        looked_at = yield Now()
        while True:
            entry = yield from self._read()
            if entry.intent is None:
                return entry.clusters
            if entry.is_overdue:
                return (yield from self._settle(schedd, entry, entry.intent))
            now = yield Now()
            if now > looked_at + _LOOK_FOR_JOBS_AFTER:
                looked_at = now
                yield from self._record_if_queued(schedd, entry.intent)
            yield pause_for_rival(waits)
            waits += 1

    def _read(self) -> Plan[Entry]:
        entry = yield from ask(partial(self._store.read, self._scope, self._terms.key))
        entry = entry._replace(clusters=[self._with_mark(each) for each in entry.clusters])
        self._version = entry.version
        self._unresolved = False
        self.may_be_incomplete = entry.is_adopted
        self.knows_every_attempt = entry.version is not None and not entry.is_adopted
        self.surely_queued = entry.clusters
        return entry

    def _record_if_queued(self, schedd: ScheddRef, intent: Intent) -> Plan[None]:
        """If a rival died after its commit, nobody need wait for its deadline."""
        clusters = yield from self._caller.plan(
            lookup.find_in_queue(schedd, self._terms_of(intent))
        )
        if clusters:
            yield from self.end(clusters[0])

    def begin(self, label: str, anchor: str | None, seconds: float) -> Plan[Guard | None]:
        if self._unresolved:  # A new intent would hide that an earlier attempt is in doubt.
            raise Contended
        intent = Intent(label, str(self._terms.attempt), anchor)
        version = os.urandom(8).hex()
        claim = partial(
            self._store.begin, self._scope, self._terms.key, self._version, version, intent, seconds
        )
        deadline = yield from ask(claim)
        if deadline is None:
            raise Contended
        self._version = version
        self._unresolved = True
        return Guard(deadline=deadline)

    def end(self, outcome: Found | None) -> Plan[None]:
        self._unresolved = False
        try:
            yield from self._write_outcome(outcome)
        except KeyStoreError as error:
            yield Note(ReportKind.WARNING, f"the outcome of a submit was not recorded: {error}")
        except Expired:
            pass  # The write goes on without us.

    def _write_outcome(self, outcome: Found | None) -> Plan[None]:
        return ask(partial(self._store.end, self._scope, self._terms.key, self._version, outcome))

    def discard(self, cluster: int) -> Plan[None]:
        yield from ask(partial(self._store.discard, self._scope, self._terms.key, cluster))

    def _with_mark(self, found: Found) -> Found:
        user = user_value(self._scope.identity)
        return found._replace(mark=mark_of({KEY: self._terms.key, JOBS: found.label, USER: user}))

    def _terms_of(self, intent: Intent) -> KeySearch:
        return KeySearch(self._terms.key, intent.label, None, False, intent.attempt)

    def _settle(self, schedd: ScheddRef, entry: Entry, intent: Intent) -> Plan[list[Found]]:
        """Raises `Unprovable`, and leaves the intent, if the schedd cannot prove its outcome."""
        search = Search(self._caller, schedd, self._terms_of(intent))
        found = yield from search.settle(intent.anchor)
        # If this write failed, a later intent of ours would hide the cluster. So it may raise.
        yield from self._write_outcome(next(iter(found), None))
        known = {each.identity for each in entry.clusters}
        return entry.clusters + [each for each in found if each.identity not in known]

    def _take_over_keys(self, schedd: ScheddRef) -> Plan[None]:
        """At its first use for a schedd and an identity, the store takes over the keys there."""
        scopes = self._caller.schedd_cache(_Scopes)
        if self._scope in scopes.taken_over:
            return
        yield Exclusive(scopes)
        if self._scope not in scopes.taken_over:  # The request before us may have done it.
            yield from self._adopt_unless_known(schedd)
            scopes.taken_over.add(self._scope)
        yield Exclusive(None)

    def _adopt_unless_known(self, schedd: ScheddRef) -> Plan[None]:
        is_known = yield from ask(partial(self._store.has_scope, self._scope))
        if is_known:
            return
        search = lookup.keyed_clusters(schedd, self._scope.identity)
        clusters = yield from self._caller.plan(search, slow=True)
        for start in range(0, len(clusters), _ADOPTED_AT_ONCE):
            share = clusters[start : start + _ADOPTED_AT_ONCE]
            yield from ask(partial(self._store.adopt, self._scope, share))
        yield from ask(partial(self._store.add_scope, self._scope))


def ask(work: Callable[[], T]) -> Plan[T]:
    """Have a method of the store called, within a time limit. Raises `KeyStoreError`."""
    started = yield Now()
    yield Limit(started + _STORE_TIMEOUT)
    error: Exception
    try:
        answer: T = yield Blocking(work)
    except Failed as failed:
        error = failed.error
    except Expired as expired:
        error = expired
        now = yield Now()
        if now >= started + _STORE_TIMEOUT:
            error = KeyStoreError(f"the key store gave no answer in {_STORE_TIMEOUT:g} s")
    else:
        yield Limit(None)
        return answer
    yield Limit(None)  # A `finally` would also yield when the plan is closed, which is an error.
    raise error


def forgetting(store: KeyStore, seconds: float) -> Plan[int]:
    """Drop the finished entries that are older, a share at a time so that submits can go on."""
    now = yield from ask(store.now)
    total = 0
    while True:
        dropped = yield from ask(partial(store.forget, now - seconds))
        if not dropped:
            return total
        total += dropped
