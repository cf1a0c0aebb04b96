"""Submit under a key, exactly once. No I/O: these are plans for the supervisor.

An *attempt* puts a stamp on its jobs, by which they can be found. It is *in doubt* after a crash, a
hang, or an error at the commit that is not the schedd's own refusal. Then it is settled, as
`settling.py` describes. If its jobs are found, they are the result. If they are proved absent, the
attempt is made again. Otherwise the caller gets `OutcomeUnknown`.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TypeVar

from .._client.caller import Caller
from .._supervisor.reports import ReportKind
from .._supervisor.request import Expired, Failed, Lost, Note, Plan
from .._supervisor.retry import Retries
from .._wire.invocation import Invocation
from .._wire.messages import ErrorKind, Found, KeySearch, ScheddRef, Stamp
from ..errors import OutcomeUnknown
from .anchors import current_anchor
from .keys import key_for
from .settling import EMPTY, Search, Unprovable

T = TypeVar("T")
#: Gives the call that makes one attempt.
Attempt = Callable[[ScheddRef, Stamp], Invocation[T]]


class _Warned:
    """Whether the user has been told that a schedd has no history."""

    already = False


class Submitter:
    """Makes all the attempts of one request."""

    def __init__(self, caller: Caller, key: object) -> None:
        self.caller = caller
        self.key = key_for(key)  #: From the first attempt on, it has what a later retry needs.
        self.schedd = caller.schedd._replace(name=self.key.schedd)
        self.seen: list[Found] = []  #: what the last search found, even if it then failed
        # True once jobs may exist under this key. From then on its anchor must not advance.
        self._may_have_jobs = False
        self._history_is_off = False
        self._is_campaign = False
        # Anyone may choose the same key, so a random id marks the jobs that are surely ours.
        self._attempt_id = f"1:{os.urandom(8).hex()}" if self.key.own else None

    def token(self) -> str:
        """The `key=` with which a later call can finish this one."""
        return self.key.token()

    def terms(self, label: str | None = None, *, every: bool = False) -> KeySearch:
        return KeySearch(self.key.attribute, label, self.key.own, every, self._attempt_id)

    def stamp(self, label: str) -> Stamp:
        key = self.key
        marks_start = self._is_campaign and key.own and key.anchor is not None
        start = f"1:{key.anchor}" if marks_start else None
        return Stamp(key.attribute, label, key.own, self._attempt_id, start)

    def earlier(self, *, every: bool) -> Plan[list[Found]]:
        """The first cluster that an earlier call left under this key, or `every` one."""
        self._is_campaign = every
        if not self.key.used:
            return []
        if self.key.schedd is not None:  # The key is that of an OutcomeUnknown.
            found = yield from self._settle(
                self.terms(every=every), self.key.anchor, "was in doubt"
            )
            self._may_have_jobs = bool(found)
            return found
        yield from self._name_schedd()
        try:
            yield from self._search(self.terms(every=every)).without_proof()
        except Failed as failed:
            if failed.kind is not ErrorKind.HISTORY_OFF:  # A history that fails may hold the jobs.
                raise
            yield from self._warn_of_no_history()
        return self.seen

    def rest_of_campaign(self) -> Plan[list[Found]]:
        """Every cluster of a campaign that was found in part, with proof that there is no other.

        A cluster whose jobs have all ended is known only while the history has one of them. So the
        history must reach back to the anchor from before the campaign, which its jobs record.
        """
        start = min(self.seen).start
        already_proved = self.key.schedd is not None and start in (None, self.key.anchor)
        if not self.key.own or self._history_is_off or already_proved:
            return self.seen
        self._may_have_jobs = True
        self.key = self.key._replace(schedd=self.schedd.name, anchor=start or EMPTY)
        try:
            return (yield from self._search(self.terms(every=True)).with_proof(self.key.anchor))
        except Unprovable as reason:
            raise OutcomeUnknown(
                f"{self.caller.what} found part of this campaign, but cannot tell whether the "
                f"other jobs were submitted and have ended: {reason}. They were not submitted now. "
                "To go on, see from their output or event log which of them ran, and submit the "
                "rest with a new key.",
                key=self.token(),
            ) from None

    def submit(self, attempt: Attempt[T], label: str) -> Plan[T | Found]:
        """The reply of the attempt that succeeded, or the cluster of one that was in doubt."""
        retries, call = Retries(self.caller.policy, self.caller.what), None
        try:
            while True:
                anchor = yield from self.prepare()
                call = call or self.caller.call(attempt(self.schedd, self.stamp(label)))
                setback: Lost | Failed
                try:
                    reply: T = yield call
                    return reply
                except Expired as expired:
                    if expired.begun:
                        raise self.unknown("got no answer in time") from None
                    raise
                except Failed as failed:
                    if failed.kind is not ErrorKind.IN_DOUBT:
                        yield from retries.retry(failed)
                        continue
                    setback, story = failed, f"failed at the commit ({failed.error})"
                except Lost as lost:
                    setback, story = lost, f"lost its worker ({lost.crash})"
                found = yield from self.settle(label, anchor, story)
                if found:
                    return found
                yield from retries.replay(setback, call)
        except Expired as expired:
            error = retries.expired(expired)
            raise error from error.__cause__

    def prepare(self) -> Plan[str | None]:
        """The anchor for the next attempt. The key keeps the one from before the first."""
        yield from self._name_schedd()
        anchor = yield from current_anchor(self.caller, self.schedd)
        if not self._may_have_jobs:
            self._may_have_jobs = True
            self.key = self.key._replace(schedd=self.schedd.name, anchor=anchor)
        return anchor

    def settle(self, label: str, anchor: str | None, story: str) -> Plan[Found | None]:
        """The cluster of an attempt in doubt, or None if there is proof that it failed."""
        found = yield from self._settle(self.terms(label), anchor, story)
        return found[0] if found else None

    def unknown(self, story: str) -> OutcomeUnknown:
        """`story` tells what happened to the submit, as in "lost its worker"."""
        advice = f"Submit them again with key={self.token()!r} to finish without duplicates."
        if self.key.anchor is None:
            advice += " Without a history, that can only find jobs that are still queued."
        return OutcomeUnknown(
            f"{self.caller.what} {story}, so its jobs may or may not be queued. {advice}",
            key=self.token(),
        )

    def _name_schedd(self) -> Plan[None]:
        if self.schedd.name is None:
            self.schedd = yield from self.caller.named_schedd()

    def _search(self, terms: KeySearch) -> Search:
        search = Search(self.caller, self.schedd, terms)
        self.seen = search.found
        return search

    def _settle(self, terms: KeySearch, anchor: str | None, story: str) -> Plan[list[Found]]:
        try:
            found = yield from self._search(terms).with_proof(anchor)
        except Unprovable as reason:
            raise self.unknown(f"{story}, and {reason}") from None
        yield Note(ReportKind.SETTLED, "found" if found else "absent")
        return found

    def _warn_of_no_history(self) -> Plan[None]:
        self._history_is_off = True
        warned = self.caller.schedd_cache(_Warned)
        if not warned.already:
            warned.already = True
            yield Note(
                ReportKind.WARNING,
                f'schedd "{self.schedd.name}" shows no history, so a key protects jobs only while '
                "they are in the queue",
            )
