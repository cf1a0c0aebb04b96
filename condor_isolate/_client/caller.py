"""Turn operations into requests for a supervisor. The pool and the drop-in are built on this."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable
from typing import Any

from .._ads import codec
from .._supervisor.request import Call, Lease, Plan, Request, Sink
from .._supervisor.retry import READ, Policy, replaying
from .._supervisor.scheduler import Limits
from .._supervisor.supervisor import Supervisor
from .._wire.frames import frame
from .._wire.messages import Location
from .._wire.values import Decoder, Extend, Readers, encode
from .context import Context, Credentials
from .future import BlockingSink, Future, FutureSink, new_future
from .options import Options, number


class Client:
    def __init__(self, options: Options) -> None:
        options.check()
        self.options = options
        self.policy = Policy(options.max_replays, options.retry_for, options.settle_for)
        self.context = Context(options)
        max_rss = options.max_rss_mb and options.max_rss_mb * 2**20
        limits = Limits(options.workers, options.max_calls, max_rss)
        self.supervisor = Supervisor(
            limits, self.context.launch(), options.max_pending, options.on_event
        )
        self.schedds: dict[object, Any] = {}  #: what submits have learnt of each
        self.generation: str | None = None
        self.extend: Extend = codec.extend
        self.readers = codec.readers(self)
        self.decoder = Decoder(self.readers)

    def speaking(
        self, generation: str, extend: Extend, readers: Callable[[Client], Readers]
    ) -> Client:
        """A client of the same workers, for one generation of the bindings and its own values."""
        other = copy.copy(self)
        other.generation, other.extend = generation, extend
        other.readers = readers(other)
        other.decoder = Decoder(other.readers)
        return other

    def ask(self, operation: str, *arguments: object) -> Any:
        """Wait for a read that needs no daemon. It works after shutdown too, for ads' sake."""
        caller = Caller(self, operation.partition(":")[2])
        return caller.wait(caller.plan(READ, operation, *arguments), even_if_closed=True)


class Caller:
    """One request in the making. It keeps the caller's context from the moment it is made."""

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
    ) -> None:
        """`lane` names the daemon that the request waits for; "schedd" takes it from `schedd`."""
        if timeout is not None:
            number("timeout", timeout, zero=True)
        if hang_timeout is not None:
            number("hang_timeout", hang_timeout)
        if credentials is not None and not hasattr(credentials, "_grant"):
            raise TypeError(f"credentials must be Credentials, not {type(credentials).__name__}")
        self.client = client
        self.label = self.what = label
        self.lane = lane
        self.where = None if schedd is None else _where(schedd)
        if lane == "schedd":
            where = self.where
            name, place = where[:2] if isinstance(where, Location) else (where, where)
            name = name or place
            self.lane = f"schedd {place or ''}"
            self.what = f'{label} to schedd "{name}"' if name else f"{label} to the local schedd"
        self.hang_timeout = hang_timeout or client.options.hang_timeout
        timeout = client.options.timeout if timeout is None else timeout
        self.deadline = None if timeout is None else time.monotonic() + timeout
        self.lease = lease
        self.snapshot = client.context.snapshot(client.generation, credentials)

    def call(self, operation: str, *arguments: object) -> Call:
        """Raises `TypeError` or `ValueError` for arguments that cannot be sent."""
        return Call(
            frame(encode([list(arguments), operation], self.client.extend)),
            self.client.decoder,
            setup=self.snapshot.setup,
            identity=self.snapshot.identity,
            hang_timeout=self.hang_timeout,
            lease=self.lease,
        )

    def plan(self, safety: str, operation: str, *arguments: object) -> Plan[Any]:
        return replaying(self.call(operation, *arguments), self.client.policy, self.what, safety)

    def request(
        self,
        plan: Plan[Any],
        sink: Sink,
        mutex: str | None = None,
        key: Callable[[], str] | None = None,
    ) -> Request:
        return Request(
            plan,
            sink,
            label=self.label,
            lane=self.lane,
            mutex=mutex,
            deadline=self.deadline,
            key=key,
            lease=self.lease,
        )

    def future(
        self, plan: Plan[Any], mutex: str | None = None, key: Callable[[], str] | None = None
    ) -> Future[Any]:
        supervisor = self.client.supervisor
        future = new_future(supervisor, key)
        future._request = request = self.request(plan, FutureSink(future), mutex, key)
        supervisor.start(request)
        return future

    def wait(
        self,
        plan: Plan[Any],
        mutex: str | None = None,
        key: Callable[[], str] | None = None,
        *,
        even_if_closed: bool = False,
    ) -> Any:
        waiter = BlockingSink()
        request = self.request(plan, waiter, mutex, key)
        self.client.supervisor.start(request, even_if_closed=even_if_closed)
        return waiter.wait(self.client.supervisor, request)


def _where(schedd: Any) -> Location | str:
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
