"""`WorkerPool`: the futures API."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Union, cast

from . import _arguments
from ._ads.classad import ClassAd, ExprTree, with_ads
from ._arguments import Constraint
from ._call.functions import Functions, function_call
from ._core.client import Caller, Client
from ._core.future import Future
from ._core.inspection import PendingRequest
from ._core.observer import PoolEvent
from ._core.options import DEFAULTS, Options, number, plain_number
from ._core.plans import Lane
from ._core.wire.naming import public
from ._credentials.credentials import Credentials
from ._daemons.schedd_caller import ScheddCaller
from ._daemons.worker import collectors
from ._events.stream import EventStream
from ._jobs import calls, selecting
from ._jobs.ids import JobId, SubmitResult
from ._jobs.selecting import Job, Jobs, JobSpec
from ._jobs.stalled import StalledCluster, stalled
from ._jobs.state import JobState, start_status
from ._jobs.waiting import Waits
from ._jobs.worker import changing
from ._keys.finding import start_find, start_forgetting
from ._keys.stored import store_of
from ._submit import spooling
from ._submit.campaign import start_campaign
from ._submit.description import expression_of
from ._submit.single import start_dag, start_submit

if TYPE_CHECKING:
    from datetime import timedelta

Description = Union[Mapping[str, Any], str, "os.PathLike[str]"]
Schedd = Union[str, Mapping[str, Any], None]


@public
class WorkerPool:
    """Makes HTCondor calls in supervised worker processes. Any thread may use it.

    Every call takes `timeout` and `hang_timeout`, which override the pool's (`math.inf` lifts one),
    and `credentials`. `schedd` is a name or a location ad, and by default the local schedd. The
    options are described in docs/reference.md.
    """

    def __init__(
        self,
        *,
        workers: int = DEFAULTS.workers,
        bindings: str = DEFAULTS.bindings,
        python: str | os.PathLike[str] | None = None,
        config: Mapping[str, object] | None = None,
        env: Mapping[str, str | os.PathLike[str] | None] | None = None,
        timeout: float | None = None,
        hang_timeout: float | None = DEFAULTS.hang_timeout,
        max_replays: int = DEFAULTS.max_replays,
        retry_for: float = DEFAULTS.retry_for,
        settle_for: float = DEFAULTS.settle_for,
        max_calls: int | None = DEFAULTS.max_calls,
        max_rss_mb: float | None = DEFAULTS.max_rss_mb,
        max_pending: int | None = DEFAULTS.max_pending,
        on_event: Callable[[PoolEvent], object] | None = None,
        key_store: str | os.PathLike[str] | None = None,
    ) -> None:
        given = locals()
        self._client = with_ads(Client(Options(*(given[name] for name in Options._fields))))
        self._supervisor = self._client.supervisor
        self._waits = Waits()
        self._functions = Functions(self._client)
        weakref.finalize(self, self._supervisor.close).atexit = False
        self._supervisor.warm_up()

    def __enter__(self) -> WorkerPool:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind and not issubclass(kind, Exception):  # Ctrl-C or exit: a stall must not hold it up.
            self._supervisor.closed = True
            self._supervisor.finish_before_exit()
        else:
            self.shutdown()

    async def __aenter__(self) -> WorkerPool:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        import asyncio

        await asyncio.to_thread(self.__exit__, kind)  # The event loop goes on meanwhile.

    def submit(
        self,
        description: Description,
        *,
        count: int | None = None,
        itemdata: Iterable[str | Mapping[str, Any]] | None = None,
        spool: bool = False,
        key: str | None = None,
        issue_credentials: bool = False,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[SubmitResult]:
        """Queue `count` jobs for each item, exactly once, as one cluster.

        With the `key` of an earlier submit of the same jobs, the result is that submit's.
        """
        caller = self._caller("submit", schedd, timeout, hang_timeout, credentials)
        if count is not None:
            count = plain_number(count)
            number("count", count, whole=True)
        return start_submit(
            caller, description, count, itemdata, bool(spool), key, bool(issue_credentials)
        )

    def submit_many(
        self,
        descriptions: Iterable[Description],
        *,
        key: str | None = None,
        max_idle: int | None = None,
        spool: bool = False,
        issue_credentials: bool = False,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> list[Future[JobId]]:
        """Queue one job for each description, exactly once, in few transactions.

        All descriptions are read first, so if the iterable raises, none is queued. With `max_idle`
        the schedd builds the jobs later, as earlier ones start.
        """
        caller = self._caller("submit_many", schedd, timeout, hang_timeout, credentials)
        if max_idle is not None:
            max_idle = plain_number(max_idle)
            number("max_idle", max_idle, whole=True)
        return start_campaign(
            caller, descriptions, key, max_idle, bool(spool), bool(issue_credentials)
        )

    def submit_dag(
        self,
        path: str | os.PathLike[str],
        *,
        options: Mapping[str, object] | None = None,
        key: str | None = None,
        spool: bool = False,
        issue_credentials: bool = False,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[SubmitResult]:
        """Queue the DAGMan job of a DAG, exactly once. `options` are those of `Submit.from_dag`."""
        caller = self._caller("submit_dag", schedd, timeout, hang_timeout, credentials)
        return start_dag(caller, path, options, key, bool(spool), bool(issue_credentials))

    def status(
        self,
        jobs: Jobs,
        *,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[list[JobState]]:
        """The state of each job, in order, whether it is in the queue or has left it."""
        caller = self._caller("status", schedd, timeout, hang_timeout, credentials)
        return start_status(caller, selecting.single_jobs(jobs))

    def wait(
        self,
        jobs: Jobs,
        *,
        through_holds: bool = False,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> list[Future[JobState]]:
        """For each job, in order, a future of the state in which it ends or is held.

        Cancelling one leaves its job alone. A shutdown fails those that are unfinished.
        """
        caller = self._caller("wait", schedd, timeout, hang_timeout, credentials)
        return self._waits.start(self, caller, selecting.single_jobs(jobs), bool(through_holds))

    def find(
        self,
        key: str,
        *,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[list[JobId]]:
        """The jobs that are known under `key`, in input order. Nothing is submitted."""
        return start_find(self._caller("find", schedd, timeout, hang_timeout, credentials), key)

    def forget_keys(self, older_than: timedelta, *, timeout: float | None = None) -> Future[int]:
        """Drop the key store's entries that were finished that long ago, and count them."""
        caller = self._other_caller("forget_keys", Lane("key store"), timeout, None, None)
        return start_forgetting(caller, older_than)

    def stalled_clusters(
        self,
        constraint: Constraint = "true",
        *,
        patience: float = 5,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[list[StalledCluster]]:
        """The clusters whose jobs the schedd has accepted, but has stopped building.

        One that gives no reason counts if it has room, yet builds nothing for `patience` seconds.
        """
        caller = self._caller("stalled_clusters", schedd, timeout, hang_timeout, credentials)
        number("patience", patience, zero=True)
        return caller.future(stalled(caller, _arguments.constraint(constraint), patience))

    def query(
        self,
        constraint: Constraint | JobSpec = "true",
        projection: Iterable[str] | None = None,
        *,
        limit: int = -1,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[list[ClassAd]]:
        """The queued jobs that match, with the attributes in `projection`, or with all."""
        caller = self._caller("query", schedd, timeout, hang_timeout, credentials)
        _arguments.check_limit("limit", limit)
        jobs = _arguments.jobs_to_read(constraint)
        ads = calls.query(caller, jobs, _arguments.projection(projection), limit)
        return cast("Future[list[ClassAd]]", ads)

    def history(
        self,
        constraint: Constraint | JobSpec = "true",
        projection: Iterable[str] | None = None,
        *,
        match: int = -1,
        since: int | str | ExprTree | None = None,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[list[ClassAd]]:
        """Up to `match` jobs that have left the queue, newest first."""
        caller = self._caller("history", schedd, timeout, hang_timeout, credentials)
        _arguments.check_limit("match", match)
        jobs = _arguments.jobs_to_read(constraint)
        ads = calls.history(caller, jobs, _arguments.projection(projection), match, since)
        return cast("Future[list[ClassAd]]", ads)

    def act(
        self,
        action: object,
        job_spec: JobSpec,
        *,
        reason: str | None = None,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[ClassAd]:
        """Apply a `JobAction`, or one by name such as "Hold". The ad counts what happened."""
        caller = self._caller("act", schedd, timeout, hang_timeout, credentials)
        name = _arguments.member("action", action)
        ad = calls.act(caller, name, _arguments.jobs_to_change(job_spec), reason)
        return cast("Future[ClassAd]", ad)

    def edit(
        self,
        job_spec: JobSpec,
        attr: str,
        value: str | float | ExprTree,
        *,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[int]:
        """Set an attribute. Text is an expression: quote a string. The count is the bindings'."""
        caller = self._caller("edit", schedd, timeout, hang_timeout, credentials)
        value = plain_number(value)
        if not isinstance(value, (str, int, float, ExprTree)):
            raise TypeError(f"value must be an expression or a number, not {type(value).__name__}")
        if not isinstance(attr, str):
            raise TypeError(f"attr must be the name of an attribute, not {attr!r}")
        jobs = _arguments.jobs_to_change(job_spec)
        return calls.edit(caller, jobs, attr, expression_of(attr, value))

    def spool(
        self,
        cluster: Job | Iterable[Job],
        *,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[None]:
        """Send the input files of those of the jobs that are still held for them."""
        caller = self._caller("spool", schedd, timeout, hang_timeout, credentials)
        return spooling.spool(caller, selecting.jobs_or_clusters(cluster))

    def retrieve(
        self,
        job_spec: JobSpec,
        *,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[None]:
        """Fetch the output files of spooled jobs."""
        caller = self._caller("retrieve", schedd, timeout, hang_timeout, credentials)
        return calls.retrieve(caller, _arguments.jobs_to_change(job_spec))

    def reschedule(
        self,
        *,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[None]:
        """Ask the schedd to negotiate for its idle jobs now."""
        caller = self._caller("reschedule", schedd, timeout, hang_timeout, credentials)
        return caller.future(caller.write(changing.reschedule))

    def locate(
        self,
        daemon_type: object = "Schedd",
        name: str | None = None,
        *,
        collector: str | None = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[ClassAd]:
        """The location ad of the named daemon, or of the local one."""
        lane = Lane("collector", collector)
        caller = self._other_caller("locate", lane, timeout, hang_timeout, credentials)
        kind = _arguments.member("daemon_type", daemon_type)
        ad = caller.future(caller.plan(collectors.locate(collector, kind, name)))
        return cast("Future[ClassAd]", ad)

    def collector_query(
        self,
        ad_type: object = "Any",
        constraint: Constraint = "true",
        projection: Iterable[str] | None = None,
        *,
        collector: str | None = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[list[ClassAd]]:
        """The collector's ads of one type, such as "Startd", that match."""
        lane = Lane("collector", collector)
        caller = self._other_caller("collector_query", lane, timeout, hang_timeout, credentials)
        kind = _arguments.member("ad_type", ad_type)
        arguments = kind, _arguments.constraint(constraint), _arguments.projection(projection)
        ads = caller.future(caller.plan(collectors.collector_query(collector, *arguments)))
        return cast("Future[list[ClassAd]]", ads)

    def call(
        self,
        target: str | Callable[..., object],
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        replay: bool = False,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[Any]:
        """Run a function that can be imported, or "module:function", in a worker.

        Say `replay` only if running it twice does no harm.
        """
        call = function_call(target, args, kwargs)
        caller = self._other_caller(f"call {call.target}", None, timeout, hang_timeout, credentials)
        return caller.future(self._functions.plan(caller, call, replay))

    def events(
        self,
        path: str | os.PathLike[str],
        *,
        cursor: str | None = None,
        follow: bool = True,
        timeout: float | None = None,
    ) -> EventStream:
        """Each event of a job event log once and in order, from the start or after `cursor`.

        With `follow` it waits for more, and raises `CallTimeout` if none comes for `timeout` s.
        """
        return EventStream(self, self._client, path, cursor, follow, timeout)

    def requests(self) -> list[PendingRequest]:
        """The requests that are unfinished, oldest first; see docs/operating.md."""
        return self._supervisor.requests()

    def stats(self) -> dict[str, Any]:
        """Counts since the pool began, and its state now; see docs/operating.md."""
        return self._supervisor.stats()

    def worker_pids(self) -> list[int]:
        """The process ids of the workers, the spare and those still starting included."""
        return self._supervisor.worker_pids()

    def shutdown(self, wait: bool = True, cancel_futures: bool = False) -> None:
        """Take no more requests, and end the workers once those accepted are done.

        It does not wait for jobs: the unfinished futures of `wait` fail with `PoolClosed`.
        """
        self._supervisor.close(cancel=cancel_futures)
        self._waits.end()
        self._supervisor.close(wait=wait)
        if store := store_of(self._client):
            store.database.release()

    def _caller(
        self,
        label: str,
        schedd: Schedd,
        timeout: float | None,
        hang_timeout: float | None,
        credentials: Credentials | None,
    ) -> ScheddCaller:
        return ScheddCaller(
            self._client,
            label,
            schedd,
            timeout=timeout,
            hang_timeout=hang_timeout,
            credentials=credentials,
        )

    def _other_caller(
        self,
        label: str,
        lane: Lane | None,
        timeout: float | None,
        hang_timeout: float | None,
        credentials: Credentials | None,
    ) -> Caller:
        """For a call that needs no schedd."""
        return Caller(
            self._client,
            label,
            lane=lane,
            timeout=timeout,
            hang_timeout=hang_timeout,
            credentials=credentials,
        )
