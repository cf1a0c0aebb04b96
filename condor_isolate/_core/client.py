"""Turn a call of the pool or the drop-in into a request for the supervisor.

A `Client` is one set of workers, with all that the requests made to them share. A `Caller` builds
one of those requests.
"""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

from .context import AnswerCache, Context, Credentials
from .future import BlockingSink, Future, FutureSink, attach_key, handle_interrupt, new_future
from .options import Options, key_store_place, number
from .plans import Call, Lane, Lease, Plan, Request, Sink
from .retry import Policy, replaying
from .scheduler import Limits
from .supervisor import Supervisor
from .wire.operations import Invocation
from .wire.values import Decoder, Extend, Readers

T = TypeVar("T")

_MAX_CACHES = 10_000


class Client:
    """A `WorkerPool` has one of these, and the drop-in modules share another.

    A new client sends and receives only Python's own types. `speaking` gives one that knows more.
    """

    def __init__(self, options: Options) -> None:
        options.check()
        self.options = options._replace(key_store=key_store_place(options.key_store))
        self.policy = Policy(options.max_replays, options.retry_for, options.settle_for)
        self.context = Context(options)
        max_rss = None
        if options.max_rss_mb is not None:
            max_rss = options.max_rss_mb * 2**20
        limits = Limits(options.workers, options.max_calls, max_rss)
        self.supervisor = Supervisor(
            limits, self.context.launch(), options.max_pending, options.on_event
        )
        self._caches: dict[Hashable, object] = {}
        self.generation: str | None = None  #: of the bindings; None for the workers' default
        self.extend: Extend = lambda value: None  #: encodes further types for a worker
        self.readers: Readers = {}  #: decode further types from a worker.
        self.decoder = Decoder(self.readers)
        self.memory = AnswerCache(self.context)

    def speaking(
        self, generation: str | None, extend: Extend, readers: Callable[[Client], Readers]
    ) -> Client:
        """A client of the same workers, for one generation of the bindings and further types."""
        other = copy.copy(self)
        other.generation = generation
        other.extend = extend
        other.readers = readers(other)
        other.decoder = Decoder(other.readers)
        other.memory = AnswerCache(self.context)
        return other

    def cache(self, kind: Callable[[], T], *key: Hashable) -> T:
        """The one result of `kind()` that is kept for `key`. It may be forgotten at any time."""
        if len(self._caches) > _MAX_CACHES:
            self._caches.clear()
        found = self._caches.get((kind, key))
        if found is None:  # `setdefault` is atomic, so threads that race agree on the result.
            found = self._caches.setdefault((kind, key), kind())
        return cast("T", found)


class Caller:
    """Builds one request: first its calls, then a plan that makes them, and then a future.

    It is made on the caller's thread, and notes the caller's directory, environment and deadline.
    """

    def __init__(
        self,
        client: Client,
        label: str,
        *,
        lane: Lane | None = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
        lease: Lease | None = None,
        makes_files: bool = True,
    ) -> None:
        """`label` names the request in errors and logs.

        Requests that wait for the same daemon share a *lane*, so that a stalled daemon holds up
        only its own.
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
        self.daemon: str | None = None  #: the lane, as operators are shown it
        if lane is not None:
            self.daemon = str(lane)
        if hang_timeout is None:
            hang_timeout = client.options.hang_timeout
        self.hang_timeout = hang_timeout
        if timeout is None:
            timeout = client.options.timeout
        self.deadline: float | None = None
        if timeout is not None:
            self.deadline = time.monotonic() + timeout
        self.lease = lease
        self.snapshot = client.context.snapshot(client.generation, credentials, makes_files)

    @property
    def policy(self) -> Policy:
        return self.client.policy

    def call(self, invocation: Invocation[T]) -> Call:
        """Raises `TypeError` or `ValueError` for arguments that cannot be sent."""
        return Call(
            invocation.message(self.client.extend),
            self.client.decoder,
            setup=self.snapshot.setup,
            identity=self.snapshot.identity,
            hang_timeout=self.hang_timeout,
            lease=self.lease,
            lane=self.lane,
        )

    def plan(self, invocation: Invocation[T], *, slow: bool = False) -> Plan[T]:
        """The plan that makes one call, and repeats it as far as its rule allows.

        A `slow` call is known to take long, so it gets a lane in which it holds up no quick ones.
        """
        call = self.call(invocation)
        if slow and self.lane:
            call.lane = self.lane._replace(is_slow=True)
        return replaying(call, self.policy, self.what, invocation.replay)

    def request(
        self,
        plan: Plan[object],
        sink: Sink,
        mutex: str | None = None,
        key: Callable[[], str] | None = None,
    ) -> Request:
        """A request to pass to `start`. `Request` explains the arguments."""
        return Request(
            plan,
            sink,
            label=self.label,
            lane=self.lane,
            daemon=self.daemon,
            mutex=mutex,
            made_at=time.monotonic(),
            deadline=self.deadline,
            key=key,
            lease=self.lease,
        )

    def future(
        self, plan: Plan[T], mutex: str | None = None, key: Callable[[], str] | None = None
    ) -> Future[T]:
        """Start the plan, and return the future of its result."""
        future = new_future(self.client.supervisor, key)
        request = self.request(plan, FutureSink(future), mutex, key)
        future._request = request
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
        """Run the plan, and return its result."""
        waiter = BlockingSink()
        request = self.request(plan, waiter, mutex, key)
        try:  # With `self.start`, Ctrl-C could come between its `try` and this one.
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
