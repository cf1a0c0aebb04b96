"""Keep the callers of one key apart. A *register* is the record of one key that does this.

It works by compare-and-set. `look` notes the key's *version*. An attempt may begin only if the
version is still the same, and changes it before anything is sent. So whoever attempts has seen the
outcome of every earlier attempt.

`LocalRegister` is the default. Its versions are in a file on this machine, and its record of the
jobs is the schedd's queue and history. `stored.py` has the register in a key store.

Most keys are new. To learn that cheaply, submits that arrive together share one *survey*. It reads
the keys' versions, then the queue, then the history. The history is read whole only once. After
that an index says which keys it holds, and only the newer records are read.
"""

from __future__ import annotations

import os
from collections import defaultdict, deque
from typing import NamedTuple

from .._core.plans import Exclusive, Failed, Note, Plan, ReportKind, Sleep
from .._core.wire.protocol import ErrorKind
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.calling import ScheddRef
from .settling import Search, remember_anchor
from .worker import attempts, lookup
from .worker.attempts import Guard
from .worker.formats import key_digest
from .worker.lookup import Found, HistoryKeys, KeySearch

_MAX_KEYS = 500  # in one survey
_MAX_WAITING = 50_000  # keys. A submit that fails before its survey leaves its key waiting.
_MAX_NEWER_KEYS = 500_000  # that an index gains before the history is read anew; they take 4 MB
_DIGEST_BYTES = len(key_digest(""))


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
