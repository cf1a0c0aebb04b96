"""`Caller`: turn one call of the pool or the drop-in into a request for the supervisor."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from .._supervisor.request import Call, Failed, Lease, Now, Plan, Request, Sink
from .._supervisor.retry import Policy, replaying
from .._wire import operations as ops
from .._wire.invocation import Invocation
from .._wire.messages import Location, ScheddRef
from .._wire.protocol import MessageKind, message
from .._wire.replay import Replay
from ..errors import IsolateError
from .client import Client
from .context import Credentials
from .future import BlockingSink, Future, FutureSink, attach_key, handle_interrupt, new_future
from .options import number

T = TypeVar("T")

_NAME_LIFE = 10.0  # seconds after which a schedd's name is looked up again


class _ScheddName:
    """The result of the last lookup of a schedd's name."""

    ref: ScheddRef | None = None
    fresh_until = float("-inf")


class Caller:
    """Builds one request: first its calls, then a plan that makes them, and then a future.

    It is made on the caller's thread, and notes the caller's directory, environment and deadline.
    """

    def __init__(
        self,
        client: Client,
        label: str,
        *,
        schedd: object = None,
        lane: str | None = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
        lease: Lease | None = None,
        makes_files: bool = True,
    ) -> None:
        """`label` names the request in errors and logs.

        Requests that wait for the same daemon share a *lane*, so that a stalled daemon holds up
        only its own. `lane="schedd"` means the lane of the schedd that `schedd` names.
        """
        if timeout is not None:
            number("timeout", timeout, zero=True)
        if hang_timeout is not None:
            number("hang_timeout", hang_timeout)
        if credentials is not None and not hasattr(credentials, "_grant"):
            raise TypeError(f"credentials must be Credentials, not {type(credentials).__name__}")
        self.client = client
        self.label = label
        self.what = label  #: how errors name the request, as in 'submit to schedd "ap1"'
        self.lane = lane
        self.daemon = lane and lane.removesuffix(" None")  #: the lane, as operators are shown it
        self.where = None if schedd is None else where_of(schedd)
        self._of_ids: ScheddRef | None = None  # the schedd that the call's ids remember
        if lane == "schedd":
            self._aim_at(self.where)
        self.hang_timeout = hang_timeout or client.options.hang_timeout
        timeout = client.options.timeout if timeout is None else timeout
        self.deadline = None if timeout is None else time.monotonic() + timeout
        self.lease = lease
        self.snapshot = client.context.snapshot(client.generation, credentials, makes_files)

    def _aim_at(self, where: Location | str | None) -> None:
        self.where = where
        name, place = where[:2] if isinstance(where, Location) else (where, where)
        name = name or place
        self.lane = f"schedd {place or ''}"
        if name:
            self.daemon = f"schedd {name}"
            self.what = f'{self.label} to schedd "{name}"'
        else:
            self.daemon = "schedd"
            self.what = f"{self.label} to the local schedd"

    def to(self, schedd: ScheddRef) -> Caller:
        """A caller with the same context and deadline, for the schedd that some ids remember."""
        other = copy.copy(self)
        other._aim_at(schedd.where)
        other._of_ids = schedd if schedd.name else None
        return other

    @property
    def policy(self) -> Policy:
        return self.client.policy

    def call(self, invocation: Invocation[T]) -> Call:
        """Raises `TypeError` or `ValueError` for arguments that cannot be sent."""
        return Call(
            message(MessageKind.CALL, [*invocation.body()], self.client.extend),
            self.client.decoder,
            setup=self.snapshot.setup,
            identity=self.snapshot.identity,
            hang_timeout=self.hang_timeout,
            lease=self.lease,
            lane=self.lane,
        )

    def plan(self, invocation: Invocation[T], *, slow: bool = False) -> Plan[T]:
        """The plan that makes one call, and repeats it as far as its rule allows."""
        call = self.call(invocation)
        call.slow = slow
        return replaying(call, self.policy, self.what, invocation.replay)

    def schedd_cache(self, kind: Callable[[], T]) -> T:
        """The `kind()` shared by requests with the same `schedd=`, identity and settings."""
        return self.client.cache(kind, self.where, self.snapshot.identity, self.snapshot.settings)

    @property
    def schedd(self) -> ScheddRef:
        """The schedd for a read, which need not be the same one on a replay."""
        if self._of_ids:
            return self._of_ids
        known = isinstance(self.where, Location) and self.schedd_cache(_ScheddName).ref
        return known._replace(name=None) if known else ScheddRef(self.where)

    def named_schedd(self) -> Plan[ScheddRef]:
        """The schedd for a write. Its name keeps a replay on it, whatever the settings say then."""
        if self._of_ids:
            return self._of_ids
        known, now = self.schedd_cache(_ScheddName), (yield Now())
        if known.ref is None or now >= known.fresh_until:
            found = yield from self.plan(ops.name_schedd(self.schedd))
            # A restarting schedd cannot tell its name. Then keep the name that it gave before.
            silent = isinstance(found.where, Location) and found.name == found.where.address
            known.ref = known.ref if silent and known.ref else found
            known.fresh_until = now + _NAME_LIFE
        return known.ref

    def write(
        self,
        change: Callable[[ScheddRef], Invocation[T]],
        unmatched: object = None,
        may_replay: Callable[[ScheddRef, float], Invocation[bool]] | None = None,
    ) -> Plan[T]:
        """The plan for a change to the schedd. A replayed edit of no job gives `unmatched`.

        `may_replay` asks whether a change that was first sent at a given time is safe to repeat.
        """
        guess = self._of_ids or self.schedd_cache(_ScheddName).ref or ScheddRef(self.where)
        rule = change(guess).replay
        once = rule is Replay.ONCE
        call = self.call(change(guess._replace(ping_first=once)))  # It checks the arguments now.

        def confirm(question: Invocation[bool]) -> Plan[bool]:
            try:
                return (yield from self.plan(question))
            except (Failed, IsolateError):
                return False

        def plan() -> Plan[T]:
            schedd = yield from self.named_schedd()
            named = call if schedd == guess else self.call(change(schedd._replace(ping_first=once)))
            safe = Replay.UNTIL_SENT if once else rule
            check = may_replay and partial(confirm, may_replay(schedd, (yield Now())))
            result: T = yield from replaying(named, self.policy, self.what, safe, unmatched, check)
            return result

        return plan()

    def request(
        self,
        plan: Plan[object],
        sink: Sink,
        mutex: str | None = None,
        key: Callable[[], str] | None = None,
    ) -> Request:
        return Request(
            plan,
            sink,
            label=self.label,
            lane=self.lane,
            daemon=self.daemon,
            mutex=mutex,
            deadline=self.deadline,
            key=key,
            lease=self.lease,
        )

    def future(
        self, plan: Plan[T], mutex: str | None = None, key: Callable[[], str] | None = None
    ) -> Future[T]:
        supervisor = self.client.supervisor
        future = new_future(supervisor, key)
        future._request = request = self.request(plan, FutureSink(future), mutex, key)
        self.start(request)
        return future

    def wait(
        self,
        plan: Plan[T],
        mutex: str | None = None,
        key: Callable[[], str] | None = None,
        *,
        even_if_closed: bool = False,
    ) -> T:
        waiter = BlockingSink()
        request = self.request(plan, waiter, mutex, key)
        try:
            self.client.supervisor.start(request, even_if_closed=even_if_closed)
            waiter.wait()
        except BaseException as interrupt:
            handle_interrupt(self.client.supervisor, request, interrupt)
            raise
        try:
            result: T = waiter.result()
        except KeyboardInterrupt as interrupt:
            attach_key(interrupt, key)
            raise
        return result

    def start(self, request: Request, *, even_if_closed: bool = False) -> None:
        """Hand the request to the supervisor. If this raises without a key, nothing is queued."""
        try:
            self.client.supervisor.start(request, even_if_closed=even_if_closed)
        except BaseException as interrupt:
            handle_interrupt(self.client.supervisor, request, interrupt)
            raise


def ask(client: Client, invocation: Invocation[T]) -> T:
    """Wait for a read that needs no daemon. It works after shutdown, as ads outlive their pool."""
    caller = Caller(client, invocation.name)
    return caller.wait(caller.plan(invocation), even_if_closed=True)


def where_of(schedd: Any) -> Location | str:
    """The schedd that a caller names, by its name or by a location ad."""
    if isinstance(schedd, str) and schedd:
        return schedd
    if not hasattr(schedd, "keys"):  # v1's ads are no Mapping.
        raise TypeError(f"schedd must be a name or a location ad, not {schedd!r}")
    fields = {str(key).lower(): key for key in schedd.keys()}
    name, address, version = (
        str(schedd[fields[key]]) if key in fields else ""
        for key in ("name", "myaddress", "condorversion")
    )
    if not (name or address):
        raise ValueError("a schedd's location ad needs MyAddress or Name")
    if not address:
        return name
    return Location(name if name not in ("", address) else None, address, version)
