"""The default record of a key: the schedd's queue and history, with a lock on this machine."""

from __future__ import annotations

import os

from ..._client.caller import Caller
from ..._supervisor.request import Failed, Plan, Sleep
from ..._wire.messages import ErrorKind, Found, Guard, KeySearch, ScheddRef
from ..settling import Search
from .register import Register
from .survey import Survey


class LocalRegister(Register):
    """The key's version is in a file that workers read and lock: see `_worker/key_locks.py`."""

    def __init__(self, caller: Caller, terms: KeySearch) -> None:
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
            survey, self._survey = self._survey or Survey(self._caller, self._terms.key), None
            answer = yield from survey.answer(self._caller, schedd)
            if answer.version is not None:
                break
            yield pause_for_rival(waits)
            waits += 1
        self._version, self.may_be_incomplete = answer.version, answer.has_history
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
