"""`ScheddCaller`: build a request that stays with one schedd through all its replays."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from .._core.client import Caller, Client, Credentials
from .._core.future import BlockingSink
from .._core.plans import (
    Call,
    Expired,
    Failed,
    Lane,
    Lease,
    Lost,
    Now,
    Plan,
    Request,
    Sleep,
    replaying,
)
from .._core.wire.protocol import Invocation, Replay
from .worker import calling
from .worker.calling import Location, ScheddRef

T = TypeVar("T")

_NAME_LIFE = 10.0  # seconds after which a schedd's name is looked up again
_PAUSE_BETWEEN_PINGS = 2.0


class _ScheddName:
    """The result of the last lookup of a schedd's name."""

    ref: ScheddRef | None = None
    fresh_until = float("-inf")


class ScheddCaller(Caller):
    """Builds a request to one schedd. The other arguments are those of `Caller`."""

    lane: Lane
    #: The schedds of a call that was given a list. Its request chooses one: see `failover.py`.
    choices: Sequence[Location | str | None] = ()

    def __init__(
        self,
        client: Client,
        label: str,
        schedd: object,
        *,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
        lease: Lease | None = None,
        makes_files: bool = True,
    ) -> None:
        """`schedd` is a name or a location ad, or None for the local schedd."""
        super().__init__(
            client,
            label,
            timeout=timeout,
            hang_timeout=hang_timeout,
            credentials=credentials,
            lease=lease,
            makes_files=makes_files,
        )
        self._of_ids: ScheddRef | None = None  # the schedd that the call's ids remember
        if schedd is None:
            self._aim_at(None)
        else:
            self._aim_at(where_of(schedd))

    def choose_among(self, schedds: Sequence[object]) -> None:
        """Make this the caller of a request that has yet to choose its schedd."""
        if not schedds:
            raise ValueError("schedd is an empty list; name at least one schedd")
        self.choices = [each if each is None else where_of(each) for each in schedds]
        names = ", ".join(self.for_choice(where).name for where in self.choices)
        self.lane = Lane("schedds", names)
        self.daemon = str(self.lane)
        self.what = f"{self.label} to one of the schedds {names}"

    def for_choice(self, where: Location | str | None) -> ScheddCaller:
        """A caller with the same context and deadline, for one of the `choices`."""
        other = copy.copy(self)
        other.choices = ()
        other._aim_at(where)
        return other

    def retry_or_not(self, *, can_move_on: bool) -> None:
        """A request that can go to another schedd does not wait for this one."""
        retry_for = self.client.policy.retry_for
        if can_move_on:
            retry_for = 0
        self.policy = self.policy._replace(retry_for=retry_for)

    @property
    def name(self) -> str:
        """The schedd's name as the caller gave it, to show to people."""
        if isinstance(self.where, Location):
            return self.where.name or self.where.address
        return self.where or "(local)"

    def _aim_at(self, where: Location | str | None) -> None:
        """Set the schedd, with its lane and the names under which errors and operators see it."""
        self.where = where
        if where is None:
            self.lane = Lane("schedd")
            self.daemon = "schedd"
            self.what = f"{self.label} to the local schedd"
            return
        if isinstance(where, Location):
            self.lane = Lane("schedd", where.address)
        else:
            self.lane = Lane("schedd", where)
        self.daemon = f"schedd {self.name}"
        self.what = f'{self.label} to schedd "{self.name}"'

    def to(self, schedd: ScheddRef) -> ScheddCaller:
        """A caller with the same context and deadline, for the schedd that some ids remember."""
        other = copy.copy(self)
        other._aim_at(schedd.where)
        other._of_ids = None
        if schedd.name:
            other._of_ids = schedd
        return other

    def schedd_cache(self, kind: Callable[[], T]) -> T:
        """The `kind()` shared by requests with the same `schedd=`, identity and settings."""
        return self.client.cache(kind, self.where, self.snapshot.identity, self.snapshot.settings)

    @property
    def schedd(self) -> ScheddRef:
        """The schedd for a read, which need not be the same one on a replay."""
        if self._of_ids:
            return self._of_ids
        if isinstance(self.where, Location):
            # The last lookup knows when the address answered, which helps to find a successor.
            known = self.schedd_cache(_ScheddName).ref
            if known:
                return known._replace(name=None)
        return ScheddRef(self.where)

    def named_schedd(self) -> Plan[ScheddRef]:
        """The schedd for a write. Its name keeps a replay on it, whatever the settings say then."""
        if self._of_ids:
            return self._of_ids
        known = self.schedd_cache(_ScheddName)
        now = yield Now()
        if known.ref is None or now >= known.fresh_until:
            found = yield from self.plan(calling.name_schedd(self.schedd))
            # A restarting schedd cannot tell its name. Then keep the name that it gave before.
            is_silent = isinstance(found.where, Location) and found.name == found.where.address
            if known.ref is None or not is_silent:
                known.ref = found
            known.fresh_until = now + _NAME_LIFE
        return known.ref

    def note_name(self, schedd: ScheddRef, now: float) -> None:
        """Spare `named_schedd` its lookup, as the schedd has just introduced itself."""
        known = self.schedd_cache(_ScheddName)
        known.ref = schedd
        known.fresh_until = now + _NAME_LIFE

    def witness(self, schedd: ScheddRef) -> Request:
        """A request that ends once the schedd has answered it, as `Call.witness` needs."""
        other = copy.copy(self)
        other.label = "ping"
        other.lane = self.lane._replace(is_probe=True)
        other.deadline = None
        return other.request(other._ping_until_answered(schedd), BlockingSink())

    def _ping_until_answered(self, schedd: ScheddRef) -> Plan[None]:
        with suppress(Expired):
            while True:
                try:
                    yield self.call(calling.ping(schedd._replace(ping_first=False)))
                    return
                except (Failed, Lost):
                    yield Sleep(_PAUSE_BETWEEN_PINGS)

    def write(
        self, change: Callable[[ScheddRef], Invocation[T]], *, is_transaction: bool = False
    ) -> Plan[T]:
        """The plan for a change to the schedd. `change` gives its call for the schedd in question.

        Raises at once if the call's arguments cannot be sent.
        """
        guess = self._of_ids or self.schedd_cache(_ScheddName).ref or ScheddRef(self.where)
        rule = change(guess).replay
        if rule is Replay.ONCE:
            rule = Replay.UNTIL_SENT  # A ping before the call shows whether it can have been sent.
        ping_first = rule in (Replay.UNTIL_SENT, Replay.CHECKED)

        def call_to(schedd: ScheddRef, first_sent: float | None = None) -> Call:
            call = self.call(change(schedd._replace(ping_first=ping_first, first_sent=first_sent)))
            if is_transaction:
                call.witness = partial(self.witness, schedd)
            return call

        def plan(call: Call) -> Plan[T]:
            schedd = yield from self.named_schedd()
            if schedd != guess:
                call = call_to(schedd)
            now = yield Now()
            as_replay = partial(call_to, schedd, first_sent=now)
            result: T = yield from replaying(call, self.policy, self.what, rule, as_replay)
            return result

        return plan(call_to(guess))


def where_of(schedd: Any) -> Location | str:
    """The schedd that a caller names, by its name or by a location ad."""
    if isinstance(schedd, str) and schedd:
        return schedd
    if isinstance(schedd, (list, tuple)):
        raise TypeError(
            "only submit, submit_many, submit_dag and find take a list of schedds, and a flat one"
        )
    if not hasattr(schedd, "keys"):  # v1's ads are no Mapping.
        raise TypeError(f"schedd must be a name or a location ad, not {schedd!r}")
    # A plain dict may spell the names of attributes in any case.
    spellings = {str(key).lower(): key for key in schedd.keys()}

    def text(attribute: str) -> str:
        if attribute not in spellings:
            return ""
        return str(schedd[spellings[attribute]])

    name = text("name")
    address = text("myaddress")
    if not (name or address):
        raise ValueError("a schedd's location ad needs MyAddress or Name")
    if not address:
        return name
    if name in ("", address):
        return Location(None, address, text("condorversion"))
    return Location(name, address, text("condorversion"))
