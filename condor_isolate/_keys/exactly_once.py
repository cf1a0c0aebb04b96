"""Submit under a key, exactly once. These are plans for the supervisor, so they do no I/O.

An *attempt* puts a *stamp* on its jobs, by which they can be found: the key, and a *label* that
says which jobs the cluster has. The attempt is *in doubt* after a crash, a hang, or an error at the
commit that is not the schedd's own refusal. It is then settled, as `settling.py` describes:

- If its jobs are found, they are the result.
- If they are proved absent, the attempt is made again.
- Otherwise the caller gets `OutcomeUnknown`.

Start reading at `Submitter.submit`, which is that loop. Before it, `submit_once` looks for jobs
that an earlier call queued under the key. If other callers may know the key, its *register* keeps
their attempts apart from ours: see `registers.py`. A request with a list of schedds chooses one
when it looks, and may choose again while it has no jobs: see `failover.py`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from .._core.plans import Call, Expired, Failed, Lost, Plan, Retries, SwitchLane, within_deadline
from .._core.wire.protocol import ErrorKind, Invocation
from .._daemons.probing import is_schedds_fault
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.calling import ScheddRef
from .._jobs.worker.marks import Origin, mark_of
from .._jobs.worker.trails import Trail
from ..errors import CredentialsError, IsolateError, OutcomeUnknown
from .failover import Failover, Member
from .registers import Contended, EarlierDoubt, Known, Register, register_for
from .settling import (
    EMPTY,
    Search,
    Unprovable,
    current_anchor,
    distrust_anchor,
    renew_anchor_if_due,
)
from .worker.attempts import Stamp
from .worker.formats import Key, as_token, key_for
from .worker.lookup import Found, KeySearch, ad_of_cluster, note_withdrawn
from .worker.scopes import Scope

T = TypeVar("T")
#: Gives the call that makes one attempt.
Attempt = Callable[[ScheddRef, Stamp], Invocation[T]]
#: Tells whether the call still gives the jobs of a cluster that was found by its key.
Comparison = Callable[[Found], Plan[bool]]

DIFFERENT_JOBS = "this key was already used for different jobs, in cluster {}; none were submitted"

_MAX_WITHDRAWN_KEYS = 10_000


class _Reply(Protocol):
    """What a submit that can be given a key tells of its cluster."""

    @property
    def cluster(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def resolved(self) -> object: ...
    @property
    def trail(self) -> Trail | None: ...


class _Absent(NamedTuple):
    """An attempt that surely queued nothing."""

    setback: Lost | Failed | Expired


class _Withdrawn:
    """The keys whose jobs this pool has taken back, each as it stands now.

    The token of a cancellation says that an attempt is in doubt, but this pool knows better. That
    matters, as the records of the removed jobs can push the token's anchor out of the history.
    """

    def __init__(self) -> None:
        self.keys: dict[str, Key] = {}


class Submitter:
    """Makes all the attempts of one request."""

    def __init__(self, caller: ScheddCaller, key: object, *, spools: bool = False) -> None:
        """`key` is as the user gave it: None, a text of their own, or that of an earlier error.

        If it `spools`, the jobs will wait for their files.
        """
        self.caller = caller
        self._spools = spools
        self.key = key_for(key)  #: From the first attempt on, it has what a later retry needs.
        self.schedd = caller.schedd._replace(name=self.key.schedd)
        self.seen: list[Found] = []  #: what the last search found, even if it then failed
        self._known = Known([])  # what the register last said
        # True once jobs may exist under this key. From then on its anchor must not advance.
        self._may_have_jobs = False
        self._is_retry = self.key.schedd is not None  # The key is that of an OutcomeUnknown.
        self._is_campaign = False
        self._attempt_id: str | None = None
        if self.key.own:  # Anyone may choose that key, so a random id marks the jobs as ours.
            self._attempt_id = f"1:{os.urandom(8).hex()}"
        self._retries: Retries | None = None  # They last until the cluster at hand is queued.
        self._given_key = self.key
        self._failover: Failover | None = None
        self._member: Member | None = None  # the schedd that is chosen
        self._has_jobs = False
        self._scope_of_jobs: Scope | None = None
        self._token_is_out = False
        self.register = Register()
        if caller.choices:
            self._failover = Failover(caller, self.key, spools=spools)
        else:
            self.register = register_for(caller, self.key)

    # Choosing among several schedds

    @property
    def may_move(self) -> bool:
        """Whether another schedd can be tried if this one fails."""
        return self._failover is not None and not (
            self._has_jobs or self._is_retry or self._is_bound
        )

    @property
    def _is_bound(self) -> bool:
        """A random key is recorded nowhere, so it must stay where its jobs or its token are."""
        if self.key.own or self._member is None:
            return False
        return self._has_jobs or self._token_is_out or self._is_retry

    def _choose_schedd(self) -> Plan[None]:
        if self._failover is None:
            return
        # Another thread may call `token` at any moment. So take the schedd's name out of the key
        # before asking whether it has, or a token could name a schedd that we then leave.
        key = self.key
        if not self._is_bound:
            self.key = self._given_key
        if self._is_bound:
            self.key = key
            self.register.elsewhere = None
            return
        member = yield from self.keeping_doubt(self._failover.choose())
        if member is self._member:
            self.key = key
        else:
            yield from self._turn_to(member)

    def _turn_to(self, member: Member) -> Plan[None]:
        self._member = member
        self.caller = member.caller
        self.register = member.register
        self.schedd = member.schedd
        self._known = Known([])
        self._may_have_jobs = False
        self._has_jobs = False
        if self.key.schedd is not None and not member.is_called(self.key.schedd):
            self.key = self.key._replace(schedd=None, anchor=None)  # Its home is elsewhere by now.
        self._is_retry = self.key.schedd is not None
        yield SwitchLane(member.caller.lane, str(member.caller.daemon))

    def _stay(self) -> None:
        """The key has jobs on this schedd, so from now on it is worth waiting for."""
        self._scope_of_jobs = self.register.scope
        if self._failover is not None:
            self._has_jobs = True
            self._failover.stay()
            self.caller.retry_or_not(can_move_on=False)

    def _moving_on(self, plan: Plan[T]) -> Plan[T]:
        """Run a plan that leaves nothing in doubt. Raise `Contended` if its schedd has failed."""
        if self._failover is not None:
            self.caller.retry_or_not(can_move_on=self.may_move)
        if not self.may_move:
            return (yield from plan)
        try:
            return (yield from plan)
        except Failed as failed:
            if not is_schedds_fault(failed):
                raise
            assert self._failover and self._member
            yield from self._failover.give_up_on(self._member, failed)
            raise Contended from None

    # Making attempts

    def submit(self, attempt: Attempt[T], label: str) -> Plan[T | Found]:
        """The reply of the attempt that succeeded, or the cluster of one that was in doubt.

        Raises `Contended` if another caller came between, or if the key's scope has changed. Then
        call `earlier`, and this again.
        """
        if self._failover is not None and self._failover.is_detour:
            raise OutcomeUnknown(
                f"{self.caller.what} found its key on two schedds, so these jobs may be queued on "
                "the other, and were not submitted now. See on both which of them are there, and "
                "submit the rest with a new key.",
                key=self.token(),
            )
        retries = self._retries or Retries(self.caller.policy, self.caller.what)
        self._retries = None
        try:
            return (yield from self._moving_on(self._attempt_until_known(attempt, label, retries)))
        except Contended:
            self._retries = retries
            raise
        except Expired as expired:
            error = retries.expired(expired)
            raise error from error.__cause__

    def _attempt_until_known(
        self, attempt: Attempt[T], label: str, retries: Retries
    ) -> Plan[T | Found]:
        retries.policy = self.caller.policy  # The schedd may be another than at the last try.
        hang_timeout = self.caller.hang_timeout
        while True:
            anchor = yield from self.prepare()
            call = yield from self._reserve(attempt, label, anchor)
            call.hang_timeout = hang_timeout
            try:
                outcome: T | Found | _Absent = yield from self._attempt(call, label, anchor)
            except Exception:
                yield from self.register.give_up()
                raise
            if not isinstance(outcome, _Absent):
                self._stay()
                yield from self._record(label, outcome)
                yield from renew_anchor_if_due(self.caller, self.schedd)
                return outcome
            # The attempt surely queued nothing, so it is safe to make another.
            yield from self.register.end(None)
            setback = outcome.setback
            if isinstance(setback, Expired):
                raise setback
            if isinstance(setback, Lost) or setback.kind is ErrorKind.IN_DOUBT:
                yield from retries.replay(setback, call)
                hang_timeout = call.hang_timeout
            elif setback.kind is ErrorKind.CONTENDED:
                raise Contended
            else:
                yield from retries.retry(setback, call)

    def _reserve(self, attempt: Attempt[T], label: str, anchor: str | None) -> Plan[Call]:
        """Reserve the key, and give the call that may then be made."""
        try:
            permit = yield from self.register.begin(label, self._attempt_id, anchor)
            stamp = self.stamp(label)._replace(guard=permit.guard)
            call = self.caller.call(attempt(self.schedd, stamp))
        except Contended:
            raise
        except Exception:
            yield from self.register.end(None)
            raise
        call.extension = permit.extension
        call.witness = partial(self.caller.witness, self.schedd)
        return call

    def _attempt(self, call: Call, label: str, anchor: str | None) -> Plan[Any]:
        """The worker's reply, the cluster that settling found, or `_Absent`."""
        setback: Lost | Failed
        try:
            return (yield call)
        except Expired as expired:
            if expired.begun:
                raise self.unknown("got no answer in time") from None
            return _Absent(expired)
        except Lost as lost:
            setback = lost
            story = f"lost its worker ({lost.crash})"
        except Failed as failed:
            if failed.kind is not ErrorKind.IN_DOUBT:
                return _Absent(failed)
            setback = failed
            story = f"failed at the commit ({failed.error})"
        found = yield from self.settle(label, anchor, story)
        return found or _Absent(setback)

    def _record(self, label: str, queued: object) -> Plan[None]:
        if self.key.used:  # A transaction's reply has no one cluster, but neither has it a key.
            yield from self.register.end(self.cluster_of(label, queued))

    def prepare(self) -> Plan[str | None]:
        """The anchor for the next attempt. The key keeps the one from before the first."""
        yield from self._name_schedd()
        anchor = yield from current_anchor(self.caller, self.schedd)
        if not self._may_have_jobs:
            self._may_have_jobs = True
            self.key = self.key._replace(schedd=self.schedd.name, anchor=anchor)
            if self.key.id in self._withdrawn_keys():
                self._withdrawn_keys()[self.key.id] = self.key
        return anchor

    def _name_schedd(self) -> Plan[None]:
        if self.schedd.name is None:
            self.schedd = yield from self.caller.named_schedd()

    # Settling an attempt in doubt

    def settle(self, label: str, anchor: str | None, story: str) -> Plan[Found | None]:
        """The cluster of an attempt in doubt, or None if there is proof that it failed."""
        # A record may have forgotten older jobs with this key on purpose, so only ours count.
        terms = self.terms(label)._replace(user=None)
        clusters = yield from self._settle(terms, anchor, story)
        return next(iter(clusters), None)

    def _settle(
        self, terms: KeySearch, anchor: str | None, story: str, known: Sequence[Found] = ()
    ) -> Plan[list[Found]]:
        """Search with proof, and raise `OutcomeUnknown` if there is none."""
        search = self._search(terms)
        search.found += known
        try:
            return (yield from search.settle(anchor))
        except Unprovable as reason:
            distrust_anchor(self.caller, self.schedd)
            raise self.unknown(f"{story}, and {reason}") from None

    def _search(self, terms: KeySearch) -> Search:
        search = Search(self.caller, self.schedd, terms, self.register.scope)
        self.seen = search.found
        return search

    def unknown(self, story: str) -> OutcomeUnknown:
        """The error for the user. `story` tells what happened, as in "lost its worker"."""
        advice = f"Submit them again with key={self.token()!r} to finish without duplicates."
        if self.key.anchor is None:
            advice += " Without a history, that can only find jobs that are still queued."
        return OutcomeUnknown(
            f"{self.caller.what} {story}, so its jobs may or may not be queued. {advice}",
            key=self.token(),
        )

    # Finding the jobs of earlier calls

    def earlier(self, *, every: bool) -> Plan[list[Found]]:
        """The first cluster that an earlier call left under this key, or `every` one."""
        while True:
            self.seen = []  # What an earlier look saw may be of another schedd or user.
            yield from self._choose_schedd()
            with suppress(Contended):
                look = self._moving_on(self._earlier_here(every))
                clusters = yield from self.keeping_doubt(look)
                if self._failover is None or self._failover.confirm_choice(clusters):
                    break
        self._check_user_is_the_same()
        if clusters:
            self._stay()
        elif self._known.other_home and self._failover is None:
            raise ValueError(
                f"{self.caller.what} has a key whose jobs went to schedd "
                f'"{self._known.other_home}", from a list of schedds. They may be another '
                "user's. Use a new key, or pass a list as schedd=, which need not name that schedd."
            )
        return clusters

    def _check_user_is_the_same(self) -> None:
        """Half a campaign under each of two users' keys would be doubled by a repeat as either."""
        before = self._scope_of_jobs
        now = self.register.scope
        if before and now and before.user != now.user:
            raise CredentialsError(
                f"{self.caller.what} began as {before.user}, but the schedd now takes the caller "
                f"for {now.user}, so the remaining jobs were not queued"
            )

    def _earlier_here(self, every: bool) -> Plan[list[Found]]:
        self._is_campaign = every
        if not self.key.used:
            return []
        if self._is_retry and not self._may_have_jobs:
            self.key = self._withdrawn_keys().get(self.key.id, self.key)
            self._is_retry = self.key.schedd is not None
        if self._is_retry:
            clusters = yield from self._finish_earlier_call(every)
        else:
            yield from self._name_schedd()
            look = self._look(every)
            clusters = yield from within_deadline(look, self.caller.policy, self.caller.what)
        if clusters and not self.key.own:  # Only a submit with a random key is ever withdrawn.
            lookup = note_withdrawn(self.schedd, self.key.attribute, clusters)
            clusters = yield from self.caller.plan(lookup, slow=True)
        return clusters

    def _look(self, every: bool) -> Plan[list[Found]]:
        """Ask the register for the clusters of earlier calls with this key."""
        try:
            # A second look could prove that attempt absent, while another schedd has the key.
            if self._member is not None and self._member.doubt is not None:
                raise self._member.doubt
            self._known = yield from self.register.look(self.schedd, every=every)
        except EarlierDoubt as doubt:
            self.seen = doubt.clusters
            raise OutcomeUnknown(
                f"{self.caller.what} {doubt}. So its jobs may or may not have run, and none were "
                "submitted now. If a repeat says the same, see from their output or event log "
                "whether they ran, and if not, submit them with a new key.",
                key=self.token(),
            ) from None
        self.seen = self._known.clusters
        return self.seen

    def _finish_earlier_call(self, every: bool) -> Plan[list[Found]]:
        """Look as usual, since a rival's jobs may be older than the anchor. Then get proof."""
        clusters = yield from self._look(every)
        # The earlier call may have had no key store, and then only its anchor can prove anything.
        if not self._known.has_every_attempt and (every or not clusters):
            terms = self.terms(every=every)
            clusters = yield from self._settle(terms, self.key.anchor, "was in doubt", clusters)
        if clusters:
            self._may_have_jobs = True
        return clusters

    def rest_of_campaign(self) -> Plan[list[Found]]:
        """Every cluster of a campaign that was found in part, with proof that there is no other.

        A cluster whose jobs have all ended is known only while the history has one of them. So the
        history must reach back to the anchor from before the campaign, which its jobs record.
        """
        start = min(self.seen).start
        needs_proof = not self._known.is_complete
        has_proof = self._is_retry and start in (None, self.key.anchor)
        if has_proof or not needs_proof:
            return self.seen
        self._may_have_jobs = True
        self.key = self.key._replace(schedd=self.schedd.name, anchor=start or EMPTY)
        search = self._search(self.terms(every=True))
        try:
            return (yield from search.with_proof(self.key.anchor))
        except Unprovable as reason:
            raise OutcomeUnknown(
                f"{self.caller.what} found part of this campaign, but cannot tell whether the "
                f"other jobs were submitted and have ended: {reason}. They were not submitted now. "
                "To go on, see from their output or event log which of them ran, and submit the "
                "rest with a new key.",
                key=self.token(),
            ) from None

    def keeping_doubt(self, lookup: Plan[T]) -> Plan[T]:
        """If the key is that of an `OutcomeUnknown`, no failure may look like a definite one."""
        try:
            return (yield from lookup)
        except (Failed, IsolateError, Expired) as setback:
            was_in_doubt = self._is_retry or (self.key.own and self._given_key.schedd is not None)
            if not was_in_doubt or isinstance(setback, OutcomeUnknown):
                raise
            if not self._is_retry:  # It has followed its key to another schedd.
                self.key = self._given_key
            reason: Exception = setback
            if isinstance(setback, Failed):
                reason = setback.error
            raise self.unknown(f"was in doubt, and could not be looked up ({reason!r})") from None

    def record_withdrawal(self) -> None:
        """Say that every job of this request is withdrawn, so that none of them is in doubt."""
        keys = self._withdrawn_keys()
        if len(keys) >= _MAX_WITHDRAWN_KEYS:
            del keys[next(iter(keys))]  # the oldest
        keys[self.key.id] = Key(self.key.id, used=True)

    def _withdrawn_keys(self) -> dict[str, Key]:
        return self.caller.client.cache(_Withdrawn).keys

    # Describing this request's jobs

    def token(self) -> str:
        """The `key=` with which a later call can finish this one."""
        self._token_is_out = True
        return self.key.token()

    def terms(self, label: str | None = None, *, every: bool = False) -> KeySearch:
        """What to search for: jobs with this key, and with `label` if one is given."""
        user = None
        if self.register.scope is not None:
            user = self.register.scope.user
        return KeySearch(self.key.attribute, label, user, every, self._attempt_id)

    def stamp(self, label: str) -> Stamp:
        """What an attempt puts on its jobs."""
        start = None
        if self._is_campaign and self.key.own:
            start = self.key.anchor
            if self._known.clusters:  # The campaign began with an earlier call.
                start = min(self._known.clusters).start
        return Stamp(self.key.attribute, label, self.register.scope, self._attempt_id, start)

    def cluster_of(self, label: str, queued: object) -> Found:
        """The cluster that `submit` has just returned for this label."""
        if isinstance(queued, Found):
            return queued
        reply = cast("_Reply", queued)
        stamp = self.stamp(label)
        mark = mark_of(stamp.attributes())
        found = Found(reply.cluster, label, reply.size, None, stamp.start, reply.resolved, mark)
        return found._replace(awaits_files=self._spools, trail=reply.trail)

    def origin(self, found: Found) -> Origin:
        """What the ids of this cluster remember."""
        return Origin(self.schedd, found.mark, found.trail)


def submit_once(
    submitter: Submitter, attempt: Attempt[T], label: str, is_same: Comparison | None = None
) -> Plan[T | Found]:
    """The cluster that the key has already, or else the outcome of `attempt`.

    `label` says which jobs these are, and `is_same` compares what the label cannot show.
    """
    while True:
        clusters = yield from submitter.earlier(every=False)
        if clusters:
            reuse = _reuse(submitter, clusters[0], label, is_same)
            return (yield from submitter.keeping_doubt(reuse))
        with suppress(Contended):
            return (yield from submitter.submit(attempt, label))


def _reuse(
    submitter: Submitter, found: Found, label: str, is_same: Comparison | None
) -> Plan[Found]:
    """An earlier call's cluster. Raises `ValueError` unless it has the jobs of this call."""
    has_same_jobs = found.label == label
    if has_same_jobs and is_same is not None:
        has_same_jobs = yield from is_same(found)
    if not has_same_jobs:
        raise ValueError(DIFFERENT_JOBS.format(found.cluster))
    if found.withdrawn:
        raise ValueError(
            f"some jobs of cluster {found.cluster} ended before their submit was withdrawn, and "
            "the others were removed. None were submitted now; find() with this key gives the "
            "jobs that ran."
        )
    if found.ad is not None:
        return found
    lookup = ad_of_cluster(submitter.schedd, found.cluster, found.mark)  # A record keeps no ads.
    ad = yield from submitter.caller.plan(lookup)
    return found._replace(ad=ad)


def comparison(caller: ScheddCaller, key: object, resolve: Invocation[str]) -> Comparison:
    """Tells whether a repeated key means the same jobs, where the call alone does not show them.

    A description can take its items from a file, a pattern or a command, and can include other
    files. Only a worker sees what these resolve to, so it stores a digest of that in the jobs.
    `resolve` gives the value that a submit would store now, or as much as it can resolve.
    """

    def is_same(found: Found) -> Plan[bool]:
        if not isinstance(key, str) or as_token(key):
            return True  # The key of an OutcomeUnknown asks for that attempt's jobs, as they were.
        if not isinstance(found.resolved, str):
            return True  # Jobs that release 0.1.0 queued lack the attribute.
        resolved_now = yield from caller.plan(resolve)
        return found.resolved.startswith(resolved_now)

    return is_same
