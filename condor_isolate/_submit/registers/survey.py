"""Learn cheaply whether keys are new. Submits that arrive together share one *survey*.

A survey reads the keys' versions, then the queue, then the history. The history is read whole only
once. After that we remember which keys it holds, and read only the records that are newer.
"""

from __future__ import annotations

from collections import defaultdict, deque
from typing import NamedTuple

from ..._client.caller import Caller
from ..._supervisor.reports import ReportKind
from ..._supervisor.request import Exclusive, Failed, Note, Plan
from ..._wire import operations as ops
from ..._wire.jobs import key_digest
from ..._wire.messages import ErrorKind, HistoryKeys, ScheddRef
from ..anchors import remember_anchor

_MAX_KEYS = 500  # in one survey
_MAX_WAITING = 50_000  # keys. A submit that fails before its survey leaves its key waiting.
_MAX_NEWER_KEYS = 500_000  # that an index gains before the history is read anew; they take 4 MB
_DIGEST_BYTES = len(key_digest(""))


class Answer(NamedTuple):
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
            self._digests[newer.digests[start]] += newer.digests[start : start + _DIGEST_BYTES]
        if self.newest is not None:
            self.room -= len(newer.digests) // _DIGEST_BYTES
        self.newest = newer.newest

    def may_have(self, key: str) -> bool:
        """A false match is rare, and only costs a search of the history."""
        digest = key_digest(key)
        return digest in self._digests[digest[0]]


class _Indexes:
    def __init__(self) -> None:
        self.current = _HistoryIndex()


class Survey:
    """One key's part in a survey."""

    __slots__ = ("_answer", "_key", "_waiting")

    def __init__(self, caller: Caller, key: str) -> None:
        self._key = key
        self._answer: Answer | None = None
        self._waiting = caller.schedd_cache(_Waiting)
        self._waiting.surveys.append(self)

    def answer(self, caller: Caller, schedd: ScheddRef) -> Plan[Answer]:
        if self._answer is None:
            self._waiting.surveys.append(self)  # It may have lost its place to newer keys.
            yield Exclusive(self._waiting)  # The survey that is running may be covering this key.
            if self._answer is None:
                yield from self._lead(caller, schedd)
            yield Exclusive(None)
        assert self._answer
        return self._answer

    def _lead(self, caller: Caller, schedd: ScheddRef) -> Plan[None]:
        """Make a survey for this key and for others that wait. If it fails, each makes its own."""
        waiting, members = self._waiting.surveys, {self: None}
        while waiting and len(members) < _MAX_KEYS:
            if (other := waiting.popleft())._answer is None:
                members[other] = None
        keys = [member._key for member in members]
        versions = yield from caller.plan(ops.key_versions(keys))
        queued: set[str] = set()
        ended = None
        if any(version is not None for version in versions):
            queued.update((yield from caller.plan(ops.keys_in_queue(schedd, keys))))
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

    def _keys_in_history(self, caller: Caller, schedd: ScheddRef) -> Plan[_HistoryIndex | None]:
        """The result is None if the history is off."""
        indexes = caller.client.cache(_Indexes, schedd.where, schedd.name, caller.snapshot.settings)
        if indexes.current.room < 0:
            indexes.current = _HistoryIndex()  # Most of those keys have left the history by now.
        index = indexes.current
        try:
            newer = yield from caller.plan(ops.keys_in_history(schedd, index.newest), slow=True)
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
