"""Every decision about whether a submit took effect. No I/O: these are plans for the supervisor.

1. Before an attempt, know the schedd's name and an *anchor*: the record of a job that has left it.
2. An attempt is in doubt after a crash, a hang, or an error at the commit that is not the schedd's
   own refusal. A plan hears of a crash or a hang only once the worker is dead. The schedd answers
   nobody during a transaction, so any answer after that shows the attempt's final outcome.
3. Look in the queue first: a job is written to the history before it leaves the queue.
4. A scan of the history runs from the newest record, and may stop or skip without a word. Absence
   is proved by two scans running that come to the anchor without meeting the key. Where the history
   was empty, the scan is complete if the history is still too small to be cut short or rotated.
5. Found: that is the result. Proved absent: submit again, as a replay. Else: `OutcomeUnknown`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .._supervisor.replay import Policy, Tries, replaying
from .._supervisor.steps import Call, Expired, Failed, Limit, Lost, Note, Now, Plan
from .._wire.jobs import JOBS, KEY
from ..errors import OutcomeUnknown
from .keys import Key

EMPTY = ""  # the anchor of a history with no records; None is that of no history at all
_ANCHOR_LIFE = 10.0  # Any earlier record will do, but a recent one needs a short scan.
_EMPTY_LIFE = 2.0
_NAME_LIFE = 10.0
_ANCHOR_HANG = 30.0
_SCANS = 5
_FINAL = ("final", "off")  # "off" is the verdict on a history that the schedd does not keep or show


class Found(NamedTuple):
    cluster: int
    label: object
    size: int
    ad: Any


class _Anchor:
    record: str | None = None
    fresh_until = float("-inf")


class Knowledge:
    """What requests to one schedd share."""

    def __init__(self) -> None:
        self.name: str | None = None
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
        where: Any,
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
        self.target = [where, key.schedd]

    def token(self) -> str:
        return self.key.token()

    def stamp(self, label: str) -> dict[str, str]:
        """The attributes by which an attempt's jobs are found."""
        return {KEY: self.key.attribute, JOBS: label}

    def earlier(self, *, every: bool) -> Plan[list[Found]]:
        """The first cluster that an earlier call left under this key, or `every` one."""
        if not self.key.used:
            return []
        search = [self.key.attribute, None, self.key.own, every]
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
                    older, _ = yield from self._read("lookup:in_history", search, None)
                    done = self._note(older, search)
        except Failed as failed:
            if failed.verdict != "off":  # A history that is only out of order may hold the jobs.
                raise
            if not self._known.warned:
                self._known.warned = True
                yield Note(
                    "warning",
                    f'schedd "{self.target[1]}" shows no history, so a key protects jobs only '
                    "while they are in the queue",
                )
        return self.seen

    def submit(self, operation: str, payload: bytes, label: str) -> Plan[list[Any] | Found]:
        """The reply of the attempt that succeeded, or the cluster of one that was in doubt."""
        tries = Tries(self._policy, self._what)
        stamp = self.stamp(label)
        yield from self.name_schedd()
        call = self._ask("submit:run", self.target, operation, payload, stamp, self.key.own)
        try:
            while True:
                anchor = yield from self.prepare()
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
            self.key = self.key._replace(schedd=self.target[1], anchor=anchor)
        return anchor

    def settle(self, label: str, anchor: str | None, story: str) -> Plan[Found | None]:
        """The cluster of an attempt in doubt, or None if there is proof that it failed."""
        search = [self.key.attribute, label, self.key.own, False]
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
        if self.target[1] is None:
            self.target = [self.target[0], (yield from schedd_name(self._known, self._read))]

    def _settle(self, search: list[Any], anchor: str | None, story: str) -> Plan[list[Found]]:
        self.seen = []
        yield Limit((yield Now()) + self._policy.settle_for)
        try:
            yield from self._search(search, anchor)
        except Expired:
            reason = "the schedd did not answer in time"
        except Unprovable as unprovable:
            reason = str(unprovable)
        else:
            yield Limit(None)
            yield Note("settled", "found" if self.seen else "absent")
            return self.seen
        yield Limit(None)
        raise self.unknown(f"{story}, and {reason}")

    def _search(self, search: list[Any], anchor: str | None) -> Plan[None]:
        """Return once all that `search` matches has been seen."""
        if self._note((yield from self._insist("lookup:in_queue", search)), search):
            return
        complete = 0
        for _ in range(_SCANS):
            older, reached = yield from self._insist("lookup:in_history", search, anchor)
            if self._note(older, search):
                return
            if anchor is None:
                raise Unprovable("no record of the history is known from before it")
            if anchor == EMPTY:
                reached = never_cut(*(yield from self._insist("lookup:census")))
            complete = complete + 1 if reached else 0
            if complete == 2:
                return
        raise Unprovable("the history no longer reaches back to it")

    def _note(self, clusters: list[Any], search: list[Any]) -> bool:
        """Add to `seen`, and tell whether that ends the search."""
        known = {found.cluster for found in self.seen}
        self.seen += [Found(*each) for each in clusters if each[0] not in known]
        return bool(self.seen) and not search[-1]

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
                suspects = suspects + 1 if failed.verdict == "suspect" else 0
                if failed.verdict in _FINAL or suspects > 3:
                    raise Unprovable(f"the lookup failed ({failed.error})") from None
            failures += 1
            if failures > 2:
                yield self._policy.pause(failures - 3)

    def _read(self, operation: str, *arguments: object) -> Plan[Any]:
        """A call made while nothing is in doubt."""
        call = self._ask(operation, self.target, *arguments)
        return replaying(call, self._policy, self._what)

    def _anchor(self) -> Plan[str | None]:
        anchors, name = self._known.anchors, str(self.target[1])
        known = anchors.get(name) or anchors.setdefault(name, _Anchor())
        now = yield Now()
        if now < known.fresh_until:
            return known.record
        if known.record:
            known.fresh_until = now + _ANCHOR_LIFE  # Others can use the old one meanwhile.
        life, strikes = _ANCHOR_LIFE, 0
        while strikes < 20:
            call = self._ask("lookup:anchor", self.target)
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


def schedd_name(known: Knowledge, read: Callable[[str], Plan[Any]]) -> Plan[str]:
    """A write must reach the same schedd on a replay, whatever the configuration says by then."""
    now = yield Now()
    if known.name is None or now >= known.named_until:
        known.name = str((yield from read("daemons:schedd_name")))
        known.named_until = now + _NAME_LIFE
    return known.name


def never_cut(records: int, size: int, max_records: int, max_size: int, by_clock: bool) -> bool:
    """Whether a history of this extent has all its records, and a scan reads them all.

    Rotation by size keeps at least one full file, so half of one shows that it has not happened.
    """
    return records < max_records and size * 2 < max_size and not by_clock
