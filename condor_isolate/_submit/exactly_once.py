"""Every decision about whether a submit took effect. No I/O: these are plans for the supervisor.

1. Before an attempt, know the schedd's name and an *anchor*: the record of a job that has left it.
2. An attempt is in doubt after a crash, a hang, or an error at the commit that is not the schedd's
   own refusal. A plan hears of a crash or a hang only once the worker is dead. The schedd answers
   nobody during a transaction, so any answer after that shows the attempt's final outcome.
3. Look in the queue first: a job is written to the history before it leaves the queue.
4. A scan of the history runs from the newest record, and may stop or skip without a word. Absence
   is proved by two scans in a row that come to the anchor without meeting the key.
5. Reaching the anchor is not always enough, as a file between can be lost: see `nothing_is_lost`.
6. Found: that is the result. Proved absent: submit again, as a replay. Else: `OutcomeUnknown`.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from .._supervisor.request import Call, Expired, Failed, Limit, Lost, Note, Now, Plan
from .._supervisor.retry import SUSPECT_KINDS, Policy, Tries, replaying
from .._wire.jobs import ATTEMPT, JOBS, KEY, START
from .._wire.messages import (
    SAFE_OLD_FILES,
    ErrorKind,
    Found,
    HistoryExtent,
    HistoryScan,
    KeySearch,
    Location,
    ScheddRef,
)
from ..errors import OutcomeUnknown
from .keys import Key

EMPTY = ""  # the anchor of a history with no records; None is that of no history at all
_ANCHOR_LIFE = 10.0  # Any earlier record will do, but a recent one needs a short scan.
_EMPTY_LIFE = 2.0
_NAME_LIFE = 10.0
_ANCHOR_HANG = 30.0
_SCANS = 5
_FINAL = (ErrorKind.FINAL, ErrorKind.DENIED, ErrorKind.HISTORY_OFF)


class _Anchor:
    record: str | None = None
    fresh_until = float("-inf")


class Knowledge:
    """What requests to one schedd share."""

    def __init__(self, where: Location | str | None = None) -> None:
        self.target = ScheddRef(where)
        self.named_until = float("-inf")
        self.anchors: dict[str, _Anchor] = {}  # A token, or a change of name, brings in another.
        self.warned = False


class Unprovable(Exception):
    """Says why."""


class Submitter:
    """Submits under one key. `ask(operation, *arguments)` makes the calls."""

    def __init__(
        self,
        ask: Callable[..., Call],
        policy: Policy,
        what: str,
        key: Key,
        known: Knowledge,
    ) -> None:
        self.key = key  #: from the first attempt on, with what a later retry needs
        self.seen: list[Found] = []  #: what the last lookup found, even if it then failed
        self._spent = False  # whether there may be jobs that only the key's anchor predates
        self._ask = ask
        self._policy = policy
        self._what = what
        self._known = known
        self._history_off = False
        # A caller's key may be anyone's, and only the schedd knows whom it took the caller for.
        self._attempt = f"1:{os.urandom(8).hex()}" if key.own else None
        self._is_campaign = False
        self.target = known.target._replace(name=key.schedd)

    def token(self) -> str:
        return self.key.token()

    def stamp(self, label: str) -> dict[str, str]:
        """The attributes by which an attempt's jobs are found."""
        stamp = {KEY: self.key.attribute, JOBS: label}
        if self._attempt:
            stamp[ATTEMPT] = self._attempt
        if self._is_campaign and self.key.own and self.key.anchor is not None:
            stamp[START] = f"1:{self.key.anchor}"
        return stamp

    def earlier(self, *, every: bool) -> Plan[list[Found]]:
        """The first cluster that an earlier call left under this key, or `every` one."""
        self._is_campaign = every
        if not self.key.used:
            return []
        search = KeySearch(self.key.attribute, None, self.key.own, every)
        if self.key.schedd is not None:
            found = yield from self._settle(search, self.key.anchor, "was in doubt")
            self._spent = bool(found)
            return found
        yield from self.name_schedd()
        self.seen = []
        try:
            done = self._note((yield from self._read("lookup:in_queue", search)), search)
            for _ in range(2):  # A rotation can make one scan skip a file.
                if not done:
                    scan = yield from self._read("lookup:in_history", search, None)
                    done = self._note(scan.clusters, search)
        except Failed as failed:
            if failed.verdict != "off":  # A history that is only out of order may hold the jobs.
                raise
            self._history_off = True
            if not self._known.warned:
                self._known.warned = True
                yield Note(
                    "warning",
                    f'schedd "{self.target.name}" shows no history, so a key protects jobs only '
                    "while they are in the queue",
                )
        return self.seen

    def rest_of_campaign(self) -> Plan[list[Found]]:
        """Every cluster of a campaign that was found in part, with proof that there is no other.

        A cluster whose jobs have all ended is known only while the history has one of them. So the
        history must reach back to the anchor from before the campaign, which its jobs record.
        """
        seen, from_token = self.seen, self.key.schedd is not None
        start = min(seen).start
        if (
            not self.key.own
            or self._history_off
            or (from_token and start in (None, self.key.anchor))
        ):
            return seen
        self._spent = True
        self.key = self.key._replace(schedd=self.target.name, anchor=start or EMPTY)
        search = KeySearch(self.key.attribute, None, True, True)
        reason = yield from self._search_in_time(search, self.key.anchor)
        if reason:
            raise OutcomeUnknown(
                f"{self._what} found part of this campaign, but cannot tell whether the other jobs "
                f"were submitted and have ended: {reason}. They were not submitted now. To go on, "
                "see from their output or event log which of them ran, and submit the rest with a "
                "new key.",
                key=self.token(),
            )
        return self.seen

    def submit(self, operation: str, payload: bytes, label: str) -> Plan[list[Any] | Found]:
        """The reply of the attempt that succeeded, or the cluster of one that was in doubt."""
        tries = Tries(self._policy, self._what)
        call = None
        try:
            while True:
                anchor = yield from self.prepare()
                call = call or self._ask(
                    "submit:run", self.target, operation, payload, self.stamp(label), self.key.own
                )
                setback: Lost | Failed
                try:
                    reply: list[Any] = yield call
                    return reply
                except Expired as expired:
                    if expired.begun:
                        raise self.unknown("got no answer in time") from None
                    raise
                except Failed as failed:
                    if failed.verdict != "doubt":
                        yield from tries.retry(failed)
                        continue
                    setback, story = failed, f"failed at the commit ({failed.error})"
                except Lost as lost:
                    setback, story = lost, f"lost its worker ({lost.crash})"
                found = yield from self.settle(label, anchor, story)
                if found:
                    return found
                yield from tries.replay(setback, call)
        except Expired as expired:
            error = tries.expired(expired)
            raise error from error.__cause__

    def prepare(self) -> Plan[str | None]:
        """The anchor for the next attempt. The key keeps one from before every attempt."""
        yield from self.name_schedd()
        anchor = yield from self._anchor()
        if not self._spent:
            self._spent = True
            self.key = self.key._replace(schedd=self.target.name, anchor=anchor)
        return anchor

    def settle(self, label: str, anchor: str | None, story: str) -> Plan[Found | None]:
        """The cluster of an attempt in doubt, or None if there is proof that it failed."""
        search = KeySearch(self.key.attribute, label, self.key.own, False, self._attempt)
        found = yield from self._settle(search, anchor, story)
        return found[0] if found else None

    def unknown(self, story: str) -> OutcomeUnknown:
        advice = f"Submit them again with key={self.token()!r} to finish without duplicates."
        if self.key.anchor is None:
            advice += " Without a history, that can only find jobs that are still queued."
        return OutcomeUnknown(
            f"{self._what} {story}, so its jobs may or may not be queued. {advice}",
            key=self.token(),
        )

    def name_schedd(self) -> Plan[None]:
        if self.target.name is None:
            self.target = yield from named(self._known, self._call_safely)

    def _settle(self, search: KeySearch, anchor: str | None, story: str) -> Plan[list[Found]]:
        self.seen = []
        reason = yield from self._search_in_time(search, anchor)
        if reason:
            raise self.unknown(f"{story}, and {reason}")
        yield Note("settled", "found" if self.seen else "absent")
        return self.seen

    def _search_in_time(self, search: KeySearch, anchor: str | None) -> Plan[str | None]:
        """Search for up to `settle_for`. If that proves nothing, return the reason."""
        reason = None
        yield Limit((yield Now()) + self._policy.settle_for)
        try:
            yield from self._search(search, anchor)
        except Expired:
            reason = "the schedd did not answer in time"
        except Unprovable as unprovable:
            reason = str(unprovable)
        yield Limit(None)
        return reason

    def _search(self, search: KeySearch, anchor: str | None) -> Plan[None]:
        """Return once all that `search` matches has been seen."""
        if self._note((yield from self._insist("lookup:in_queue", search)), search):
            return
        complete = 0
        for _ in range(_SCANS):
            scan: HistoryScan = yield from self._insist("lookup:in_history", search, anchor)
            if self._note(scan.clusters, search):
                return
            if anchor is None:
                raise Unprovable("no record of the history is known from before it")
            if not (scan.reached_anchor or anchor == EMPTY):
                complete = 0
                continue
            if not nothing_is_lost(anchor, (yield from self._insist("history:extent", anchor))):
                if anchor == EMPTY:
                    break
                raise Unprovable("the history has rotated since, and may have lost a file")
            complete += 1
            if complete == 2:
                return
        raise Unprovable("the history no longer reaches back to it")

    def _note(self, clusters: list[Found], search: KeySearch) -> bool:
        """Add to `seen`, and tell whether that ends the search."""
        known = {found.cluster for found in self.seen}
        self.seen = [*self.seen, *(each for each in clusters if each.cluster not in known)]
        return bool(self.seen) and not search.every

    def _insist(self, operation: str, *arguments: object) -> Plan[Any]:
        """A lookup, for as long as `settle_for` lasts."""
        call = self._ask(operation, self.target, *arguments)
        failures = suspects = 0
        while True:
            try:
                return (yield call)
            except Lost as lost:
                if lost.crash.cause == "hang" and call.hang_timeout:
                    call.hang_timeout *= 2
            except Failed as failed:
                suspects = suspects + 1 if failed.verdict in SUSPECT_KINDS else 0
                if failed.verdict in _FINAL or suspects > 3:
                    raise Unprovable(f"the lookup failed ({failed.error})") from None
            failures += 1
            if failures > 2:
                yield self._policy.pause(failures - 3)

    def _read(self, operation: str, *arguments: object) -> Plan[Any]:
        """A call made while nothing is in doubt."""
        return self._call_safely(operation, self.target, *arguments)

    def _call_safely(self, operation: str, *arguments: object) -> Plan[Any]:
        return replaying(self._ask(operation, *arguments), self._policy, self._what)

    def _anchor(self) -> Plan[str | None]:
        anchors, name = self._known.anchors, str(self.target.name)
        known = anchors.get(name) or anchors.setdefault(name, _Anchor())
        now = yield Now()
        if now < known.fresh_until:
            return known.record
        if known.record:
            known.fresh_until = now + _ANCHOR_LIFE  # Others can use the old one meanwhile.
        life, strikes = _ANCHOR_LIFE, 0
        while strikes < 20:
            call = self._ask("history:anchor", self.target)
            call.hang_timeout = min(call.hang_timeout or _ANCHOR_HANG, _ANCHOR_HANG)
            try:
                known.record = yield call
                life = _EMPTY_LIFE if known.record == EMPTY else _ANCHOR_LIFE
                break
            except Failed as failed:
                if failed.verdict == "off":
                    known.record = None  # Jobs that end now may leave no record.
                if failed.verdict in _FINAL:
                    break
                strikes += 7
            except Lost as lost:
                strikes += 10 if lost.crash.cause == "hang" else 1
            if known.record:
                break
            # It is worth waiting for the schedd, as the submit must. Its history alone is not.
            yield from self._read("lookup:ping")
        else:
            life *= 6
        known.fresh_until = (yield Now()) + life
        return known.record


def named(known: Knowledge, read: Callable[[str, ScheddRef], Plan[Any]]) -> Plan[ScheddRef]:
    """A write must reach the same schedd on a replay, whatever the configuration says by then."""
    now = yield Now()
    if known.target.name is None or now >= known.named_until:
        before = known.target
        after: ScheddRef = yield from read("daemons:schedd_name", before._replace(name=None))
        # A location without a name learns it from the schedd, which may be restarting just now.
        silent = isinstance(after.where, Location) and after.name == after.where.address
        known.target = before if silent and before.name else after
        known.named_until = now + _NAME_LIFE
    return known.target


def nothing_is_lost(anchor: str, newer: HistoryExtent) -> bool:
    """Whether the history still has every record that was written after `anchor`.

    Rotation deletes the oldest file. It also names files by the second, so a second rotation within
    a second overwrites a newer one. Either way a full file is left that is newer than the lost one.
    So nothing is lost while the newer records fill less than a file. If few old files are kept, the
    anchor is deleted before any is overwritten, so having reached it is proof enough.
    """
    if anchor == EMPTY:
        return newer.is_within_one_file and not newer.rotates_by_clock
    return newer.old_files <= SAFE_OLD_FILES or newer.is_within_one_file
