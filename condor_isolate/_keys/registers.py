"""Keep the callers of one key apart, and remember its clusters. A request's *register* does that.

It works by compare-and-set, so whoever attempts has seen the outcome of every earlier attempt:

1. `look` reads the key's entry in the record, with its *version*.
2. `begin` takes the key's lock, and writes an *intent* if the version is still the same: the
   attempt's label, id and anchor. Only then is anything sent.
3. `end` replaces the intent with the outcome, and frees the lock.
4. A caller that meets an intent waits until its attempt is surely over, and then settles it.

On one machine an attempt is over when its lock is free. Across machines the intent says how many
seconds the attempt has, after which the kernel kills its worker. A rival counts those seconds on
its own steady clock, and notes how far it got for the next rival. No wall clock decides anything.

The record's methods block, so they run on another thread, in the order in which they are asked.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from .._core.plans import Expired, Extension, Failed, Note, Now, Plan, ReportKind, Room, Sleep
from .._core.wire.protocol import EXTENSION_SECONDS, ErrorKind
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.calling import ScheddRef
from ..errors import KeyStoreError
from .catching_up import Survey
from .locks import KeyLock
from .settling import Search, Unprovable
from .store import Elsewhere, Entry, Intent, KeyStore
from .stores import Stores, ask
from .worker import lookup, scopes
from .worker.attempts import Deadline, Guard
from .worker.formats import Key
from .worker.lookup import Found, KeyedCluster, KeySearch
from .worker.scopes import Scope, Sighting

_LOOK_FOR_JOBS_AFTER = 1.0  # seconds of waiting, as a living rival has usually finished by then
_GRACE = 1.0  # seconds after a deadline, for the kill to take effect and for clocks that drift


class Contended(Exception):
    """What `look` found may no longer hold, as another caller has come between. Look again."""


class EarlierDoubt(Exception):
    """It is not known whether an earlier call under the key queued jobs. The text says why."""

    def __init__(self, story: str, clusters: list[Found]) -> None:
        super().__init__(story)
        self.clusters = clusters  #: These are not in doubt.


class Known(NamedTuple):
    """What is known of the earlier calls under a key."""

    clusters: list[Found]
    #: False if the key may have had further clusters, which the schedd's history has forgotten.
    is_complete: bool = True
    #: True if every attempt that was ever made under the key has been settled.
    has_every_attempt: bool = False
    #: Another schedd, if that is the home which a list of schedds gave the key
    other_home: str | None = None


class Permit(NamedTuple):
    """The terms on which one attempt may be made."""

    guard: Guard | None = None
    extension: Extension | None = None


def register_for(caller: ScheddCaller, key: Key) -> Register:
    if key.own:
        return RecordedRegister(caller, key.attribute)
    if key.used:
        return TokenRegister(caller, key.attribute)
    return Register()


class Register:
    """This base serves a new random key. Nobody else can know that, so there is nothing to do."""

    #: Where `look` looked, if the key is one that other users may choose too.
    scope: Scope | None = None
    #: For a request that was given a list of schedds
    elsewhere: Elsewhere | None = None

    def expect_look(self) -> None:
        """Say, on the caller's thread, that `look` will be called soon."""

    def expect_no_attempt(self) -> None:
        """Say that the next `look` may be followed by an attempt on another schedd instead."""

    def look(self, schedd: ScheddRef, *, every: bool) -> Plan[Known]:
        """Find the key's first cluster, or `every` one. It waits while a rival is attempting.

        Raises `EarlierDoubt`.
        """
        yield from ()
        return Known([])

    def begin(self, label: str, attempt: str | None, anchor: str | None) -> Plan[Permit]:
        """Reserve the key for an attempt.

        Raises `Contended`. After any other error, as after the attempt, call `end` or `give_up`.
        """
        yield from ()
        return Permit()

    def end(self, outcome: Found | None) -> Plan[None]:
        """Record the attempt's cluster, or that it surely made none. This never raises."""
        return self.give_up()

    def give_up(self) -> Plan[None]:
        """Leave an attempt that is over for the next caller to settle. This never raises."""
        yield from ()

    def note_files_arrived(self, found: Found) -> Plan[None]:
        """Record that a cluster's spool transfer has succeeded. This never raises."""
        yield from ()

    def discard(self, found: Found) -> Plan[None]:
        """Forget a cluster that the schedd has removed before it could run."""
        yield from ()

    def note_from_list(self) -> Plan[None]:
        """Record that a list of schedds has found the key's jobs here. This never raises."""
        yield from ()

    def _check_no_attempt_elsewhere(self, lock_version: bytes | None) -> None:
        """Raise if the key's lock, as `look` saw it, was taken since the schedds were asked."""
        if self.elsewhere and self.elsewhere.uses is None:
            if self.elsewhere.lock_version != lock_version:
                raise Contended

    def _note_own_attempt(self, lock_version: bytes | None) -> None:
        if self.elsewhere:
            self.elsewhere = self.elsewhere._replace(lock_version=lock_version)


class TokenRegister(Register):
    """Serves a random key that an error has handed out. The schedd is its only record.

    Its jobs can be withdrawn, after which they must not count, so nothing else remembers them.
    """

    def __init__(self, caller: ScheddCaller, key: str) -> None:
        self._caller = caller
        self._key = key
        self._lock = Stores.of(caller.client).temporary.lock(key)
        self._version: bytes | None = None

    def look(self, schedd: ScheddRef, *, every: bool) -> Plan[Known]:
        waits = 0
        while True:
            self._version = yield from ask(self._lock.version_if_free)
            if self._version is not None:
                break
            yield _pause_for_rival(waits)
            waits += 1
        search = Search(self._caller, schedd, KeySearch(self._key, None, None, every))
        return Known((yield from search.without_proof()))

    def begin(self, label: str, attempt: str | None, anchor: str | None) -> Plan[Permit]:
        self._check_no_attempt_elsewhere(self._version)
        yield Room(self._caller.lane)
        self._version = yield from ask(partial(self._lock.take_if_unchanged, self._version))
        if self._version is None:
            raise Contended
        self._note_own_attempt(self._version)
        return Permit(Guard(self._lock.share))

    def give_up(self) -> Plan[None]:
        return _quietly(self._lock.release)


class _LastSighting:
    """The scope that a schedd last gave."""

    sighting: Sighting | None = None


class _Reading(NamedTuple):
    """One reading of a key."""

    entry: Entry
    lock_version: bytes | None  #: None if another caller had the lock


class _Claim:
    """One attempt's hold on its key: the lock and the intent. All but `permit` block."""

    def __init__(self, store: KeyStore, key: str, intent: Intent) -> None:
        self._lock = store.lock(key)
        self._store = store
        self._key = key
        self._intent = intent
        self._began = 0.0

    def take(
        self, seen: _Reading, submitted: float, elsewhere: Elsewhere | None
    ) -> _Reading | None:
        """Return how the key then stands, or None if a rival has come between."""
        # The clock is read first, so the worker's time is up before any rival's wait is.
        self._began = time.clock_gettime(time.CLOCK_BOOTTIME)
        lock_version = self._lock.take_if_unchanged(seen.lock_version)
        if lock_version is None:
            return None
        if not self._store.begin(self._key, seen.entry.version, self._intent, submitted, elsewhere):
            self._lock.release()
            return None
        return _Reading(seen.entry._replace(version=self._intent.version), lock_version)

    def permit(self) -> Permit:
        seconds = self._intent.seconds
        if seconds is None:
            return Permit(Guard(self._lock.share))
        deadline = Deadline(begin_by=self._began + seconds / 2, die_at=self._began + seconds)
        extend = partial(self._store.extend, self._key, self._intent, EXTENSION_SECONDS)
        return Permit(Guard(self._lock.share, deadline), Extension(seconds / 4, extend))

    def end(self, outcome: Found | None) -> None:
        try:
            self._store.end(self._key, self._intent, outcome)
        finally:
            self._lock.release()

    def give_up(self) -> None:
        self._lock.release()
        if self._intent.seconds is not None:
            self._store.note_over(self._key, self._intent)


class RecordedRegister(Register):
    """Serves a key of the caller's own, which has an entry in a `KeyStore`."""

    scope: Scope
    # `look` sets these.
    _store: KeyStore
    _clock_offset: float
    _last: _Reading

    def __init__(self, caller: ScheddCaller, key: str) -> None:
        # Requests that wait for the record must not hold up other calls to the schedd.
        caller.lane = caller.lane._replace(uses_store=True)
        self._caller = caller
        self._key = key
        self._stores = Stores.of(caller.client)
        self._survey = Survey(caller, key)
        self._may_assume_scope = True
        self._record_failure: KeyStoreError | None = None  # that of the default record, if any
        self._recorded: dict[Scope, list[Found]] = {}  # what that record gave before it failed
        self._claim: _Claim | None = None  # that of the latest attempt

    def expect_look(self) -> None:
        if not self._stores.named:
            self._survey.join()

    def expect_no_attempt(self) -> None:
        self._may_assume_scope = False

    # Looking

    def look(self, schedd: ScheddRef, *, every: bool) -> Plan[Known]:
        while True:
            if self._record_failure:
                self._store = self._stores.temporary
            else:
                self._store = yield from self._stores.main(self._caller)
            try:
                known = yield from self._look(schedd, every)
            except Failed as failed:
                if failed.kind is not ErrorKind.CONTENDED:
                    raise
            except KeyStoreError as error:
                self._do_without_record(error)
            else:
                if self._record_failure:
                    yield from self._stores.warn_of(self._record_failure)
                return known

    def _do_without_record(self, error: KeyStoreError) -> None:
        """Go on with a temporary record if the default one has failed. Otherwise raise `error`."""
        if self._store.is_named or self._record_failure:
            raise error
        self._record_failure = error

    def _look(self, schedd: ScheddRef, every: bool) -> Plan[Known]:
        # A key that turns out to be new leads to an attempt, which checks the scope. So the schedd
        # need not be asked for its scope first, unless any other answer is to rest on it.
        may_assume = self._may_assume_scope and not every
        is_assumed = yield from self._learn_scope(schedd, may_assume=may_assume)
        self._may_assume_scope = False
        rival = _Rival()
        while True:
            read_at = yield Now()
            entry = yield from self._read(schedd)
            if is_assumed and not entry.is_blank:
                is_assumed = yield from self._learn_scope(schedd, may_assume=False)
                continue
            has_answer = bool(entry.clusters) and not every
            if not has_answer:
                is_locked = self._last.lock_version is None
                if is_locked or (yield from rival.has_time_left(entry.intent, read_at)):
                    yield from self._wait_for(rival, schedd, entry.intent)
                    continue
                if entry.intent:
                    yield from self._settle(schedd, entry.intent)
                    continue
                if (yield from self._catch_up(schedd, every)):
                    continue
            self._refuse_key_of_earlier_queue(entry)
            if not (yield from self._follow_transfers(schedd, entry.clusters)):
                self._survey.leave()
                return self._known(entry)

    def _learn_scope(self, schedd: ScheddRef, *, may_assume: bool) -> Plan[bool]:
        """Returns whether the scope was only assumed to be the last one."""
        last = self._caller.schedd_cache(_LastSighting)
        sighting = last.sighting
        is_assumed = may_assume and sighting is not None
        if sighting is None or not may_assume:
            sighting = yield from self._caller.plan(scopes.current_scope(schedd))
            if last.sighting and last.sighting.scope.user != sighting.scope.user:
                # Other workers would stay the earlier user until their security sessions end.
                self._caller.client.supervisor.replace_workers()
                self._stores.user_changes += 1
            last.sighting = sighting
        self.scope, self._clock_offset = sighting
        return is_assumed

    def _read(self, schedd: ScheddRef) -> Plan[Entry]:
        read = partial(self._store.read, self.scope, str(schedd.name), self._key)
        self._last = yield from ask(partial(_read_under_lock, self._store.lock(self._key), read))
        if not self._record_failure:
            self._recorded[self.scope] = self._last.entry.clusters
        return self._last.entry

    def _wait_for(self, rival: _Rival, schedd: ScheddRef, intent: Intent | None) -> Plan[None]:
        """If the rival's jobs are in the queue, nobody need wait for the rival itself."""
        if intent and (yield from rival.is_time_to_look()):
            if intent.seconds is not None:
                now = yield Now()
                waited = rival.waited(intent, now, until=now)
                yield from ask(partial(self._store.note_waited, self._key, intent, waited))
            search = lookup.find_in_queue(schedd, self._terms_of(intent))
            clusters = yield from self._caller.plan(search)
            if clusters:
                yield from ask(partial(self._store.end, self._key, intent, clusters[0]))
        yield rival.pause()

    def _settle(self, schedd: ScheddRef, intent: Intent) -> Plan[None]:
        """Replace a dead caller's intent with its outcome, if the schedd can prove that."""
        search = Search(self._caller, schedd, self._terms_of(intent), self.scope)
        try:
            found = yield from search.settle(intent.anchor)
        except Unprovable as reason:
            story = f"met an earlier attempt with this key that is in doubt, and {reason}"
            raise EarlierDoubt(story, self._last.entry.clusters) from None
        yield from ask(partial(self._store.end, self._key, intent, next(iter(found), None)))

    def _terms_of(self, intent: Intent) -> KeySearch:
        return KeySearch(self._key, intent.label, None, False, intent.attempt)

    def _catch_up(self, schedd: ScheddRef, every: bool) -> Plan[bool]:
        """Returns whether the key's entry must be read again."""
        entry, lock_version = self._last
        return self._survey.catch_up(schedd, self._store, self.scope, entry, lock_version, every)

    def _refuse_key_of_earlier_queue(self, entry: Entry) -> None:
        """A named store promises that a key lasts. The default record starts afresh instead."""
        is_known_here = entry.version is not None and not entry.is_adopted
        if self._store.is_named and entry.is_from_earlier_queue and not is_known_here:
            raise EarlierDoubt(
                "found that this key was used on a schedd of the same name before this schedd's "
                "queue was made, as after a reinstall",
                [],
            )

    def _follow_transfers(self, schedd: ScheddRef, clusters: list[Found]) -> Plan[bool]:
        """Record how the transfers have ended that nobody saw end. Returns whether any had."""
        has_news = False
        forgotten = []
        for found in (each for each in clusters if each.awaits_files):
            question = lookup.transfer_of(schedd, found.cluster, found.mark)
            transfer = yield from self._caller.plan(question, slow=True)
            if transfer is None:
                forgotten.append(found)
            elif transfer.has_broken_off:
                yield from self.discard(found)
                has_news = True
            elif transfer.has_arrived:
                yield from ask(partial(self._record_arrival, found))
                has_news = True
        if forgotten and not has_news:
            raise EarlierDoubt(
                f"found that cluster {forgotten[0].cluster} was queued with this key, but nothing "
                "shows any more whether its files arrived",
                [each for each in clusters if each not in forgotten],
            )
        return has_news

    def _known(self, entry: Entry) -> Known:
        recorded = self._recorded.get(self.scope, [])
        clusters = {found.identity: found for found in [*recorded, *entry.clusters]}
        is_first_hand = not entry.is_adopted and bool(entry.version or entry.clusters)
        return Known(
            list(clusters.values()),
            is_complete=not entry.is_adopted,
            has_every_attempt=is_first_hand and self._store.is_named,
            other_home=entry.other_home,
        )

    def note_from_list(self) -> Plan[None]:
        entry = self._last.entry
        return _quietly(partial(self._store.note_from_list, entry.scope_id, self._key))

    # Attempting

    def begin(self, label: str, attempt: str | None, anchor: str | None) -> Plan[Permit]:
        self._claim = None
        entry = self._last.entry
        self._check_no_attempt_elsewhere(self._last.lock_version)
        if self.elsewhere and self.elsewhere.record_id not in (None, entry.record_id):
            raise Contended
        yield Room(self._caller.lane)
        now = yield Now()
        seconds = self._store.attempt_seconds
        intent = Intent(entry.scope_id, os.urandom(8).hex(), label, str(attempt), anchor, seconds)
        claim = _Claim(self._store, self._key, intent)
        self._claim = claim
        try:
            reading = yield from ask(
                partial(claim.take, self._last, now + self._clock_offset, self.elsewhere)
            )
        except KeyStoreError as error:
            self._do_without_record(error)
            yield from self.end(None)  # The intent may have been written all the same.
            raise Contended from None
        if reading is None:
            raise Contended
        self._last = reading
        self._note_own_attempt(reading.lock_version)
        return claim.permit()

    def end(self, outcome: Found | None) -> Plan[None]:
        if self._claim is None:
            return
        try:
            yield from ask(partial(self._claim.end, outcome))
        except KeyStoreError as error:
            if outcome:
                yield Note(ReportKind.WARNING, f"the outcome of a submit was not recorded: {error}")
        except Expired:
            pass  # The write goes on without us.

    def give_up(self) -> Plan[None]:
        assert self._claim
        return _quietly(self._claim.give_up)

    # Spooling

    def note_files_arrived(self, found: Found) -> Plan[None]:
        """If this write fails, the key's next caller asks the schedd."""
        return _quietly(partial(self._record_arrival, found))

    def _record_arrival(self, found: Found) -> None:
        cluster = KeyedCluster(self._key, found._replace(awaits_files=False))
        self._store.adopt(self._last.entry.scope_id, [cluster])

    def discard(self, found: Found) -> Plan[None]:
        recorded = self._recorded.get(self.scope, [])
        self._recorded[self.scope] = [each for each in recorded if each.identity != found.identity]
        return ask(partial(self._store.discard, self._last.entry.scope_id, self._key, found))


class _Rival:
    """One caller's wait for the attempts of others."""

    def __init__(self) -> None:
        self._waits = 0
        #: By an intent's version, a time on our steady clock at which it surely had been written.
        self._written_by: dict[str, float] = {}
        self._looked_at: float | None = None

    def has_time_left(self, intent: Intent | None, read_at: float) -> Plan[bool]:
        """Whether the attempt could still commit at `read_at`, before its intent was read."""
        if intent is None or intent.seconds is None:
            return False
        now = yield Now()
        return self.waited(intent, now, until=read_at) < intent.seconds + _GRACE

    def waited(self, intent: Intent, now: float, *, until: float) -> float:
        """The least age of an intent that has been read by `now`, at the time `until`."""
        return until - self._written_by.setdefault(intent.version, now - intent.waited)

    def is_time_to_look(self) -> Plan[bool]:
        now = yield Now()
        if self._looked_at is None:
            self._looked_at = now
        if now < self._looked_at + _LOOK_FOR_JOBS_AFTER:
            return False
        self._looked_at = now
        return True

    def pause(self) -> Sleep:
        self._waits += 1
        return _pause_for_rival(self._waits - 1)


def _pause_for_rival(waits: int) -> Sleep:
    """An attempt usually takes milliseconds, but it may take as long as a stalled schedd does."""
    return Sleep(min(0.005 * 2 ** min(waits, 10), 0.25))


def _read_under_lock(lock: KeyLock, read: Callable[[], Entry]) -> _Reading:
    """If the lock is free, an intent that has no time limit is that of an attempt that is over."""
    version = lock.take()
    try:
        return _Reading(read(), version)
    finally:
        lock.release()


def _quietly(work: Callable[[], object]) -> Plan[None]:
    """Have `work` done, whether or not it succeeds and the request can wait for it."""
    with suppress(KeyStoreError, Expired):
        yield from ask(work)
