"""Which record a pool uses, and how a plan calls on it."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from .._core.client import Caller, Client
from .._core.plans import Blocking, Expired, Failed, Limit, Note, Now, Plan, ReportKind
from ..errors import KeyStoreError
from .store import KeyStore, default_record, named_store, temporary_record
from .worker import scopes

T = TypeVar("T")

_TIMEOUT = 30.0  # seconds for which we wait for one answer of the record


class _StateHome:
    """The folder that a worker gave under the present settings."""

    path: str | None = None


class Stores:
    """The records of one client, so that all its requests share one connection to each."""

    def __init__(self) -> None:
        self.named: KeyStore | None = None
        self.temporary = temporary_record()
        self._defaults: dict[str, KeyStore] = {}
        #: How often a schedd has been seen to take the caller for another user than before
        self.user_changes = 0
        self._has_warned = False
        self._is_released = False

    @staticmethod
    def of(client: Client) -> Stores:
        """Nothing is opened until it is used."""
        stores = client.cache(Stores)
        place = client.options.key_store
        if place is not None and stores.named is None:
            stores.named = named_store(os.fsdecode(place))
        return stores

    def main(self, caller: Caller) -> Plan[KeyStore]:
        """The store that the options name, or else the default record."""
        if self.named:
            return self.named
        home = caller.client.cache(_StateHome, caller.snapshot.settings)
        if home.path is None:
            home.path = yield from caller.plan(scopes.state_home())
        if home.path not in self._defaults:
            record = yield from ask(partial(default_record, home.path))
            self._defaults.setdefault(home.path, record)
            if self._is_released:
                self.release()
        return self._defaults[home.path]

    def warn_of(self, failure: KeyStoreError) -> Plan[None]:
        """Say once that the default record has failed."""
        if not self._has_warned:
            self._has_warned = True
            yield Note(
                ReportKind.WARNING,
                f"{failure}. Until that is mended, a key lasts only while the schedd's queue or "
                "history has one of its jobs. XDG_STATE_HOME or key_store= can name another place.",
            )

    def release(self) -> None:
        """Keep no idle connection from here on. The temporary record ends with its connection."""
        self._is_released = True
        for store in (self.named, *self._defaults.values()):
            if store:
                store.release()


def ask(work: Callable[[], T]) -> Plan[T]:
    """Have a method of a record or a lock called, within a time limit. Raises `KeyStoreError`."""
    started = yield Now()
    yield Limit(started + _TIMEOUT)
    error: Exception
    try:
        answer: T = yield Blocking(work)
    except Failed as failed:
        error = failed.error
    except Expired as expired:
        error = expired
        now = yield Now()
        if now >= started + _TIMEOUT:
            error = KeyStoreError(f"the key store gave no answer in {_TIMEOUT:g} s")
    else:
        yield Limit(None)
        return answer
    yield Limit(None)  # A `finally` would also yield when the plan is closed, which is an error.
    raise error
