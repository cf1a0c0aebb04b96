"""Keep the callers of one key apart. A *register* is the record of one key that does this.

It works by compare-and-set. `look` notes the key's *version*. An attempt may begin only if the
version is still the same, and changes it before anything is sent. So whoever attempts has seen the
outcome of every earlier attempt.

`LocalRegister` is the default. Its versions are in a file on this machine, and its record of the
jobs is the schedd's queue and history.

Most keys are new. To learn that cheaply, submits that arrive together share one *survey*. It reads
the keys' versions, then the queue, then the history. The history is read whole only once. After
that an index says which keys it holds, and only the newer records are read.

`StoredRegister` keeps both in a key store, whose methods run on another thread:

1. An attempt writes its *intent* before anything is sent: its label, id, anchor and deadline.
2. The worker is killed at that deadline, by a timer of the kernel. So a caller that is stopped, or
   cut off from the store, cannot commit later.
3. A caller that meets another's intent waits, and settles that attempt once the deadline has
   passed. Before then it can only find its jobs, and can never judge them absent.
4. The outcome replaces the intent. If that write fails, the next caller settles the attempt.
"""

from __future__ import annotations

import os
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from .._core.client import Client
from .._core.plans import (
    Blocking,
    Exclusive,
    Expired,
    Failed,
    Limit,
    Note,
    Now,
    Plan,
    ReportKind,
    Sleep,
)
from .._core.wire.protocol import ErrorKind
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.calling import ScheddRef
from .._jobs.worker.marks import JOBS, KEY, USER, mark_of, user_value
from ..errors import KeyStoreError
from .settling import Search, remember_anchor
from .store import Entry, Intent, KeyStore, Scope
from .worker import attempts, lookup
from .worker.attempts import Guard
from .worker.formats import key_digest
from .worker.lookup import Found, HistoryKeys, KeySearch

T = TypeVar("T")

_MAX_KEYS = 500  # in one survey
_MAX_WAITING = 50_000  # keys. A submit that fails before its survey leaves its key waiting.
_MAX_NEWER_KEYS = 500_000  # that an index gains before the history is read anew; they take 4 MB
_DIGEST_BYTES = len(key_digest(""))
_STORE_TIMEOUT = 30.0  # seconds for which we wait for one answer of the store
_ADOPTED_AT_ONCE = 1000  # clusters
_LOOK_FOR_JOBS_AFTER = 1.0  # seconds of waiting, as a living rival has usually finished by then


class Contended(Exception):
    """Another caller has made an attempt under the key since we looked. Look again."""


class Register:
    """The record of one key. This base serves a random key, which nobody else can know."""

    #: True if `look` may have missed clusters that the schedd's history has forgotten.
    may_be_incomplete = False
    #: True if the key's record outlives the schedd's memory of its jobs.
    is_lasting = False
    #: True if `look` has settled every attempt that was ever made under the key.
    knows_every_attempt = False

    def __init__(self) -> None:
        #: What `look` had found, if it then could not settle an attempt.
        self.surely_queued: list[Found] = []

    def expect_look(self) -> None:
        """Say, on the caller's thread, that `look` will be called soon."""

    def look(self, schedd: ScheddRef, terms: KeySearch) -> Plan[list[Found]]:
        """The key's clusters that `terms` asks for. It waits while another caller is attempting.

        Raises `Unprovable` if an earlier attempt cannot be settled.
        """
        yield from ()
        return []

    def begin(self, label: str, anchor: str | None, seconds: float) -> Plan[Guard | None]:
        """Announce an attempt of at most so many seconds. Raises `Contended`.

        The result is what the worker must check before it sends anything.
        """
        yield from ()
        return None

    def end(self, outcome: Found | None) -> Plan[None]:
        """Record the attempt's cluster, or that it surely made none. This never raises."""
        yield from ()

    def discard(self, cluster: int) -> Plan[None]:
        """Forget a cluster that the schedd has removed before it could run."""
        yield from ()


class LocalRegister(Register):
    """The key's version is in a file that workers read and lock: see `worker/attempts.py`."""

    def __init__(self, caller: ScheddCaller, terms: KeySearch) -> None:
        super().__init__()
        self._caller = caller
        self._terms = terms
        self._version = b""
        self._name = os.urandom(8)  # It marks the versions that our own attempts write.
        self._survey: Survey | None = None

    def expect_look(self) -> None:
        """Join the next survey already, so that a burst of submits shares one."""
        self._survey = Survey(self._caller, self._terms.key)

    def look(self, schedd: ScheddRef, terms: KeySearch) -> Plan[list[Found]]:
        waits = 0
        while True:
            survey = self._survey or Survey(self._caller, self._terms.key)
            self._survey = None
            answer = yield from survey.answer(self._caller, schedd)
            if answer.version is not None:
                break
            yield pause_for_rival(waits)
            waits += 1
        self._version = answer.version
        self.may_be_incomplete = answer.has_history
        if not answer.is_known:
            return []
        search = Search(self._caller, schedd, terms)
        try:
            yield from search.without_proof()
        except Failed as failed:
            if failed.kind is not ErrorKind.HISTORY_OFF:  # A history that fails may hold the jobs.
                raise
        return search.found

    def begin(self, label: str, anchor: str | None, seconds: float) -> Plan[Guard | None]:
        yield from ()
        return Guard(version=self._version, caller=self._name)


def pause_for_rival(waits: int) -> Sleep:
    """An attempt usually takes milliseconds, but it may take as long as a stalled schedd does."""
    return Sleep(min(0.005 * 2 ** min(waits, 10), 0.25))


class Answer(NamedTuple):
    """What a survey found out about one key."""

    version: bytes | None  #: None while another caller is attempting under the key
    is_known: bool = False  #: False only if the schedd shows no job with the key
    has_history: bool = True


class _Waiting:
    """The keys that the next survey will cover."""

    def __init__(self) -> None:
        self.surveys: deque[Survey] = deque(maxlen=_MAX_WAITING)
        self.has_warned = False


class _HistoryIndex:
    """The keys in a schedd's history, up to the record `newest`."""

    def __init__(self) -> None:
        self.newest: str | None = None
        self.room = _MAX_NEWER_KEYS
        # Digests lie end to end, which takes a tenth of a set's memory. They are split by their
        # first byte, so that a search is too short to hold up the supervisor's thread.
        self._digests: defaultdict[int, bytearray] = defaultdict(bytearray)

    def add(self, newer: HistoryKeys) -> None:
        for start in range(0, len(newer.digests), _DIGEST_BYTES):
            digest = newer.digests[start : start + _DIGEST_BYTES]
            self._digests[digest[0]] += digest
        if self.newest is not None:
            self.room -= len(newer.digests) // _DIGEST_BYTES
        self.newest = newer.newest

    def may_have(self, key: str) -> bool:
        """A false match is rare, and only costs a search of the history."""
        digest = key_digest(key)
        return digest in self._digests[digest[0]]


class _Indexes:
    """Holds the index of one schedd, which is replaced when it has grown too large."""

    def __init__(self) -> None:
        self.current = _HistoryIndex()


class Survey:
    """One key's part in a survey."""

    __slots__ = ("_answer", "_key", "_waiting")

    def __init__(self, caller: ScheddCaller, key: str) -> None:
        self._key = key
        self._answer: Answer | None = None
        self._waiting = caller.schedd_cache(_Waiting)
        self._waiting.surveys.append(self)

    def answer(self, caller: ScheddCaller, schedd: ScheddRef) -> Plan[Answer]:
        """Take the answer that another key's survey has left, or else lead a survey."""
        if self._answer is None:
            self._waiting.surveys.append(self)  # It may have lost its place to newer keys.
            yield Exclusive(self._waiting)  # The survey that is running may be covering this key.
            if self._answer is None:
                yield from self._lead(caller, schedd)
            yield Exclusive(None)
        assert self._answer
        return self._answer

    def _lead(self, caller: ScheddCaller, schedd: ScheddRef) -> Plan[None]:
        """Make a survey for this key and for others that wait. If it fails, each makes its own."""
        members = self._take_members()
        keys = [member._key for member in members]
        versions = yield from caller.plan(attempts.key_versions(keys))
        queued: set[str] = set()
        ended = None
        if any(version is not None for version in versions):
            in_queue = yield from caller.plan(lookup.keys_in_queue(schedd, keys))
            queued = set(in_queue)
            try:
                ended = yield from self._keys_in_history(caller, schedd)
            except Failed:
                if not queued.issuperset(keys):
                    raise
                ended = _HistoryIndex()  # The queue has answered for every key.
        for member, version in zip(members, versions):
            if version == b"" and member is not self:
                continue  # Without a lock file, nothing would show that its answer had gone stale.
            is_known = member._key in queued or (ended is not None and ended.may_have(member._key))
            member._answer = Answer(version, is_known, ended is not None)

    def _take_members(self) -> list[Survey]:
        """This survey, and as many of those that wait as one lookup can cover."""
        waiting = self._waiting.surveys
        members = {self: None}  # A dict keeps their order, and has each once.
        while waiting and len(members) < _MAX_KEYS:
            other = waiting.popleft()
            if other._answer is None:
                members[other] = None
        return list(members)

    def _keys_in_history(
        self, caller: ScheddCaller, schedd: ScheddRef
    ) -> Plan[_HistoryIndex | None]:
        """The result is None if the history is off."""
        indexes = caller.client.cache(_Indexes, schedd.where, schedd.name, caller.snapshot.settings)
        if indexes.current.room < 0:
            indexes.current = _HistoryIndex()  # Most of those keys have left the history by now.
        index = indexes.current
        try:
            newer = yield from caller.plan(lookup.keys_in_history(schedd, index.newest), slow=True)
        except Failed as failed:
            if failed.kind is not ErrorKind.HISTORY_OFF:
                raise
            if not self._waiting.has_warned:
                self._waiting.has_warned = True
                yield Note(
                    ReportKind.WARNING,
                    f'schedd "{schedd.name}" shows no history, so a key protects jobs only while '
                    "they are in the queue; a key_store= would keep it",
                )
            return None
        index.add(newer)
        yield from remember_anchor(caller, schedd, newer.newest)
        return index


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
