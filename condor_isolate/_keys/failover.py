"""Choose one schedd of a list for a request, so that its key is queued on only one of them.

A key's *home* is the schedd that has its jobs, or an attempt that may have queued some. A key with
a home goes there, even if that means waiting. Any other goes to the first schedd that answers. A
list may come from the collector, which drops a schedd that is down. So a home that was chosen from
one list counts for every other, even if that does not name it.

Only a named store knows every home. Without one each schedd must be asked, so none can be passed
over. Either way a rival can give the key a home just after we have looked. So an attempt begins
only if what we saw still holds: see `Elsewhere`. If it does not, the request chooses again.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from .._core.plans import Expired, Failed, Note, Plan, ReportKind, Retries
from .._core.wire.protocol import ErrorKind
from .._daemons.probing import Prober, Silence, is_schedds_fault
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.calling import ScheddRef
from ..errors import KeyStoreError, ScheddUnavailable
from .registers import Contended, EarlierDoubt, Known, Permit, Register, register_for
from .store import Elsewhere, KeyStore, Use
from .stores import Stores, ask
from .worker import scopes
from .worker.formats import Key
from .worker.lookup import Found

_NEEDS_A_STORE = (
    "That schedd may have the key, so it cannot be passed over. With key_store= a key of your own "
    "needs only its own schedd."
)
_HAS_THE_KEY = (
    "The key was used on that schedd, so no other may have it. Only that schedd can say whether "
    "that was you or another user."
)
_TOKEN_WITHOUT_SCHEDD = "The key does not say where its submit went, so every schedd must be asked."


class _LastCatchUp:
    """The named store that is known to have caught up with a schedd."""

    record_id: str | None = None
    user_changes = 0  #: `Stores.user_changes` at that time, as each user has their own catching up


class Member:
    """One schedd of the list, with what a request needs to use it."""

    def __init__(self, caller: ScheddCaller, key: Key) -> None:
        self.caller = caller
        self.register = register_for(caller, key)
        self.schedd = caller.schedd
        self.prober = Prober(caller)
        #: An attempt that could not be settled here. The schedds after this one were not asked.
        self.doubt: EarlierDoubt | None = None
        self.real = self  #: the member that this one stands in for, if it does

    def is_called(self, name: str) -> bool:
        names = [self.caller.name]
        if answer := self.prober.last_answer:
            names += [answer.own_name, str(answer.ref.name)]
        return name.lower() in map(str.lower, names)


class _RecordOnly(Register):
    """Gives what the store has of a key whose home does not answer."""

    def __init__(self, clusters: list[Found]) -> None:
        # A `SubmitResult` needs an ad, and without this the schedd would be asked for one.
        self._clusters = [_with_plain_ad(found) for found in clusters]
        self.was_not_enough = False

    def look(self, schedd: ScheddRef, *, every: bool) -> Plan[Known]:
        yield from ()
        return Known(self._clusters, has_every_attempt=True)

    def begin(self, label: str, attempt: str | None, anchor: str | None) -> Plan[Permit]:
        yield from ()
        self.was_not_enough = True
        raise Contended


def _with_plain_ad(found: Found) -> Found:
    return found._replace(ad=json.dumps({"ClusterId": found.cluster}).encode())  # type: ignore[arg-type]


class Failover:
    """The choices of one request."""

    def __init__(self, caller: ScheddCaller, key: Key, *, spools: bool) -> None:
        self._caller = caller
        self._key = key
        self._members = [Member(caller.for_choice(where), key) for where in caller.choices]
        self._unlisted: dict[str, Member] = {}  # homes that the list does not name
        self._retries = Retries(caller.policy, caller.what)
        self._record_suffices = not spools  # Files may need to be sent again.
        self._chosen: Member | None = None
        self._user_changes_at_choice = 0
        self._in_doubt_at = key.schedd  # where an earlier call's attempt has yet to be settled
        #: Whether that schedd was chosen only to settle it, as the key has its home on another
        self.is_detour = False
        self._candidates = self._members  # those that may get a key with no home
        # What the present round through the list has found
        self._silences: dict[Member, Silence | None] = {}  # None for one that has answered
        self._trusts_old_silences = True
        #: Why the key must not go to any schedd that answers, if a silent one may be its home
        self._obstacle: str | None = None

    def choose(self) -> Plan[Member]:
        """Raises `ScheddUnavailable` after `retry_for`."""
        self._user_changes_at_choice = self._user_changes()
        if self._chosen and isinstance(self._chosen.register, _RecordOnly):
            if self._chosen.register.was_not_enough:
                self._record_suffices = False
        if self._chosen is None or not self._silences.get(self._chosen):  # No outage is going on.
            self._retries = Retries(self._caller.policy, self._caller.what)
            self._trusts_old_silences = True
            self._silences = {}
        self._silences = {member: silence for member, silence in self._silences.items() if silence}
        try:
            while (member := (yield from self._round())) is None:
                yield from self._end_round()
        except Expired as expired:
            error = self._retries.expired(expired)
            raise error from error.__cause__
        for other, silence in self._silences.items():
            if silence and other is not member:
                yield Note(ReportKind.PASSED_OVER, other.caller.daemon)
        self._chosen = member
        return member

    def confirm_choice(self, clusters: list[Found]) -> bool:
        """Take what the chosen schedd has of the key. False means that we must choose again."""
        if self._user_changes() != self._user_changes_at_choice:
            return False  # The choice may rest on another user's key.
        if clusters:
            return True
        self._in_doubt_at = None
        return not self.is_detour

    def _user_changes(self) -> int:
        if not self._key.own:  # A random key is the same for every user.
            return 0
        return Stores.of(self._caller.client).user_changes

    def stay(self) -> None:
        """The request has jobs on the chosen schedd, so no other may get the rest."""
        assert self._chosen
        self._candidates = [self._chosen.real]

    def give_up_on(self, member: Member, failed: Failed) -> Plan[None]:
        """Take note that a schedd has failed a call, which surely queued nothing."""
        silence = Silence(str(failed.error), failed.kind)
        self._silences[member] = yield from member.prober.note_silence(silence)
        yield from self._warn_of(member, silence)

    def _warn_of(self, member: Member, silence: Silence) -> Plan[None]:
        if self._trusts_old_silences:  # Later rounds would say the same.
            why = f"{member.caller.daemon} is passed over for now: {silence.reason}"
            yield Note(ReportKind.WARNING, why)

    def _end_round(self) -> Plan[None]:
        """Return if another round may be made. The second asks even those that were passed over."""
        silences = {
            each.caller.name: silence for each, silence in self._silences.items() if silence
        }
        if not self._trusts_old_silences:
            kind = ErrorKind.UNREACHABLE
            if all(silence.kind is ErrorKind.DENIED for silence in silences.values()):
                kind = ErrorKind.DENIED
            yield from self._retries.retry(Failed(self._error(silences), kind))
        self._trusts_old_silences = False
        self._silences = {}

    def _error(self, silences: dict[str, Silence]) -> ScheddUnavailable:
        reasons = {name: silence.reason for name, silence in silences.items()}
        lines = [f"{self._caller.what} found none that it could use."]
        lines += [f"{name}: {reason}" for name, reason in reasons.items()]
        if self._obstacle and not all(self._silences.get(each) for each in self._members):
            lines.append(self._obstacle)
        return ScheddUnavailable("\n".join(lines), reasons=reasons)

    # One round through the list

    def _round(self) -> Plan[Member | None]:
        key = self._key
        self._obstacle = None
        if not key.used:
            return (yield from self._first_that_answers(self._candidates))
        if key.schedd is not None and not key.own:
            return (yield from self._named_in_token())
        store = Stores.of(self._caller.client).named
        if key.own and store:
            home, elsewhere = yield from self._home_by_store(store)
        else:
            home, elsewhere = yield from self._home_by_asking()
        if home is None and self._obstacle:
            return None
        self.is_detour = home is not None and self._would_leave_doubt(home)
        if self.is_detour or (home is None and key.schedd is not None):
            home = yield from self._named_in_token()
        elif home is None:
            home = yield from self._first_that_answers(self._candidates)
        if home is not None:
            home.register.elsewhere = elsewhere
        return home

    def _would_leave_doubt(self, home: Member) -> bool:
        """A caller with another record can give a second home to a key that is in doubt."""
        return self._in_doubt_at is not None and not home.is_called(self._in_doubt_at)

    def _answers_now(self, member: Member) -> Plan[bool]:
        """Each member is probed once in a round."""
        if member not in self._silences:
            silence = None
            if self._trusts_old_silences:
                silence = yield from member.prober.recent_silence()
            if silence is None:
                silence = yield from member.prober.probe()
                if silence:
                    yield from self._warn_of(member, silence)
            self._silences[member] = silence
        if self._silences[member] is not None:
            return False
        assert member.prober.last_answer
        member.schedd = member.prober.last_answer.ref
        member.caller.retry_or_not(can_move_on=True)
        return True

    def _first_that_answers(self, members: list[Member]) -> Plan[Member | None]:
        for member in members:
            if (yield from self._answers_now(member)):
                return member
        return None

    def _named_in_token(self) -> Plan[Member | None]:
        """A submit in doubt is settled where it was made."""
        name = str(self._key.schedd)
        self._obstacle = (
            "The key is that of a submit in doubt, which only its own schedd can settle."
        )
        for member in self._that_may_be_called(name):
            if (yield from self._answers_now(member)) and member.is_called(name):
                return member
        return (yield from self._first_that_answers(self._unlisted_called(name)))

    def _unlisted_called(self, name: str) -> list[Member]:
        """A member for the schedd with this name, unless the list is known to have it."""
        if any(member.is_called(name) for member in self._members):
            return []
        if name not in self._unlisted:
            self._unlisted[name] = Member(self._caller.for_choice(name), self._key)
        return [self._unlisted[name]]

    def _that_may_be_called(self, name: str) -> list[Member]:
        """A schedd that has never answered may turn out to have any name."""
        named = [member for member in self._members if member.is_called(name)]
        return named or [member for member in self._members if not member.prober.last_answer]

    # Finding the key's home. If a schedd that may be its home is silent, these set `_obstacle`.

    def _home_by_asking(self) -> Plan[tuple[Member | None, Elsewhere]]:
        lock_version = yield from self._lock_version()
        elsewhere = Elsewhere(lock_version=lock_version)
        chosen = [member for member in self._members if member is self._chosen]
        others = [member for member in self._members if member is not self._chosen]
        for member in chosen + others:
            has_key = yield from self._has_key(member)
            if has_key:
                return member, elsewhere
            if has_key is None:
                self._obstacle = _TOKEN_WITHOUT_SCHEDD
                if self._key.own:
                    self._obstacle = _NEEDS_A_STORE
        if self._obstacle or not self._key.own:
            return None, elsewhere
        record = yield from Stores.of(self._caller.client).main(self._caller)
        try:
            _, uses = yield from ask(partial(record.uses_of, self._key.attribute))
        except KeyStoreError:
            return None, elsewhere  # The key's register does without the default record too.
        for use in uses:
            if not self._that_may_be_called(use.scope.schedd):
                if home := (yield from self._home_of(use, record)):
                    return home, elsewhere
        return None, elsewhere

    def _lock_version(self) -> Plan[bytes | None]:
        """The key's version in the account's lock files, which an attempt anywhere changes."""
        lock = Stores.of(self._caller.client).temporary.lock(self._key.attribute)
        return ask(lock.version_if_free)

    def _home_by_store(self, store: KeyStore) -> Plan[tuple[Member | None, Elsewhere]]:
        record_id, uses = yield from ask(partial(store.uses_of, self._key.attribute))
        elsewhere = Elsewhere(record_id=record_id, uses=uses)
        for use in uses:
            if home := (yield from self._home_of(use, store)):
                return home, elsewhere
        user_changes = self._user_changes()
        for member in self._members:  # The key may be from before the store.
            caught_up = member.caller.schedd_cache(_LastCatchUp)
            if (caught_up.record_id, caught_up.user_changes) != (record_id, user_changes):
                has_key = yield from self._has_key(member)
                if has_key:
                    return member, elsewhere
                if has_key is not None:
                    caught_up.record_id = record_id
                    caught_up.user_changes = user_changes
        return None, elsewhere

    def _home_of(self, use: Use, store: KeyStore) -> Plan[Member | None]:
        """`use` may be another person's, or an attempt that turns out to have queued nothing."""
        name = use.scope.schedd
        silent = None
        for member in self._possible_homes(use):
            has_key = yield from self._has_key(member)
            if has_key:
                return member
            if has_key is None:
                silent = member
        if silent is None:
            return None
        may_use_record = silent.is_called(name) and self._record_suffices
        if may_use_record and (yield from self._is_surely_ours(use)):
            if recorded := (yield from self._from_record(use, silent, store)):
                return recorded
        # Even a use under another name may be ours: two schedds can have two names for one person.
        self._obstacle = _HAS_THE_KEY
        return None

    def _possible_homes(self, use: Use) -> Iterator[Member]:
        """Only once those of the list have been asked are their names known."""
        yield from self._that_may_be_called(use.scope.schedd)
        if use.is_from_list:
            yield from self._unlisted_called(use.scope.schedd)

    def _is_surely_ours(self, use: Use) -> Plan[bool]:
        """Whether a schedd that answers takes the caller for the user of a use on a silent one."""
        other = yield from self._first_that_answers(self._members)
        if other is None:
            return False
        try:
            sighting = yield from other.caller.plan(scopes.current_scope(other.schedd))
        except Failed as failed:
            if not is_schedds_fault(failed):
                raise
            return False
        return sighting.scope.user == use.scope.user

    def _has_key(self, member: Member) -> Plan[bool | None]:
        """None if the schedd does not answer."""
        if not (yield from self._answers_now(member)):
            return None
        member.register.expect_no_attempt()
        try:
            known = yield from member.register.look(member.schedd, every=False)
        except EarlierDoubt as doubt:
            member.doubt = doubt
            return True
        except Failed as failed:
            if not is_schedds_fault(failed):
                raise
            yield from self.give_up_on(member, failed)
            return None
        if known.clusters:
            yield from member.register.note_from_list()
        return bool(known.clusters)

    def _from_record(self, use: Use, home: Member, store: KeyStore) -> Plan[Member | None]:
        """A stand-in for a silent home, if the store has all that it could say of the key."""
        entry = yield from ask(
            partial(store.read, use.scope, use.scope.schedd, self._key.attribute)
        )
        is_unfinished = entry.intent or any(each.awaits_files for each in entry.clusters)
        if is_unfinished or entry.is_adopted or not entry.clusters:
            return None
        if not use.is_from_list:
            with suppress(KeyStoreError):
                yield from ask(partial(store.note_from_list, use.scope_id, self._key.attribute))
        stand_in = Member(self._caller.for_choice(home.caller.where), self._key)
        stand_in.register = _RecordOnly(entry.clusters)
        stand_in.real = home
        stand_in.schedd = home.schedd
        if home.schedd.name is None:
            stand_in.schedd = home.schedd._replace(name=use.scope.schedd)
        return stand_in
