"""`WorkerPool`: the package's main public class.

Each method checks its arguments, makes a `Caller` that carries the arguments which all calls share,
and hands over to the folder of its feature. The docstrings here are what `help()` shows, so they
must be complete without the pages in `docs/`, which are not installed.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Union, cast

from . import _arguments
from ._ads.classad import ClassAd, ExprTree, with_ads
from ._arguments import Constraint
from ._call.functions import Functions, function_call
from ._core.client import Caller, Client
from ._core.future import Future
from ._core.future_list import FutureList
from ._core.inspection import PendingRequest
from ._core.observer import PoolEvent
from ._core.options import DEFAULTS, Options, number, plain_number
from ._core.plans import Lane
from ._core.wire.naming import public
from ._credentials.credentials import Credentials
from ._daemons.schedd_caller import ScheddCaller
from ._daemons.worker import collectors
from ._events.stream import EventStream
from ._following.polling import Followers
from ._following.sources import start_status
from ._following.state import JobState
from ._following.waiting import start_wait
from ._following.watching import JobWatch
from ._jobs import calls, selecting
from ._jobs.ids import JobId, SubmitResult
from ._jobs.selecting import GivenJobs, Job, Jobs
from ._jobs.stalled import StalledCluster, stalled
from ._jobs.worker import changing
from ._keys.finding import start_find, start_forgetting
from ._keys.stores import Stores
from ._submit import spooling
from ._submit.campaign import start_campaign
from ._submit.dag import start_dag
from ._submit.description import expression_of
from ._submit.single import start_submit

if TYPE_CHECKING:
    from datetime import timedelta

Description = Union[Mapping[str, Any], str, "os.PathLike[str]"]
Schedd = Union[str, Mapping[str, Any], None]
Schedds = Union[Schedd, Sequence[Schedd]]


@public
class WorkerPool:
    """Makes HTCondor calls in supervised worker processes, so that they cannot crash this one.

        with WorkerPool(timeout=120) as pool:
            result = pool.submit({"executable": "/bin/echo", "arguments": ["hello"]}).result()
            for future in pool.wait(result):
                print(future.result().exit_code)

    Calls return at once with a `Future`, which can also be awaited. If a worker crashes or hangs,
    the pool replaces it and *replays* the call, that is, makes it again, where that does no harm.
    A submit that lost its answer is first *settled*: the pool finds out from the schedd whether the
    jobs were queued. Any thread may use a pool. Leaving its `with` or `async with` block calls
    `shutdown`.

    Args:
        workers: How many requests run at once. One spare worker comes on top, and so do up to 16
            that wait for a stalled daemon or serve further credentials.
        bindings: The bindings that workers load: "htcondor2", "htcondor", or "auto" for the
            newest that they have.
        python: The workers' interpreter, 3.9 or later. It needs the bindings, but not this
            package. The default is this process's interpreter.
        config: HTCondor settings for the workers, such as {"COLLECTOR_HOST": "cm.example.org"}.
        env: Environment variables for the workers. A value of None unsets one.
        timeout: Seconds for a whole call, waiting and replays included. None means no limit. It
            does not apply to `wait` and `watch`.
        hang_timeout: Seconds for which an attempt may make no progress, after which its worker is
            killed and the call is replayed. The time doubles with each replay. None means no limit.
        max_replays: How often one request is replayed after its worker died or hung.
        retry_for: Seconds to keep trying while a daemon cannot be reached.
        settle_for: Seconds to find out what became of a submit that lost its answer.
        max_calls: Calls after which a worker is replaced, as the bindings leak. None means never.
        max_rss_mb: MiB of memory above which a worker is replaced, between two calls. None means
            no limit.
        max_pending: Unfinished requests beyond which a call raises `PoolFull`. One `submit_many`
            counts as one request. None means no limit.
        on_event: Called with a `PoolEvent` for each crash, hang, replay and retired worker. It
            runs on a thread of its own.
        key_store: Where to record the `key` of each submit, for all who share that place: the path
            of an SQLite file, or a "postgresql://" URL. The default is the variable
            CONDOR_ISOLATE_KEY_STORE, or else a file of this account under XDG_STATE_HOME.
        publish_status: Whether `condor-isolate status` shows this pool. By default it does under
            `condor-isolate run`, or if the variable CONDOR_ISOLATE_PUBLISH_STATUS is 1.

    Raises:
        TypeError, ValueError: An option is wrong.

    Arguments that the calls share:
        schedd: The schedd to call: its name in the collector, or its location ad, as from
            `locate`. The default is the local schedd. An id that came from a pool remembers its
            own schedd, and naming another one with it is a `ValueError`. The submits and `find`
            also take a list, and use the first schedd that answers, unless another has the call's
            key.
        timeout: Overrides the pool's `timeout` for this call. `math.inf` lifts the limit.
        hang_timeout: Overrides the pool's `hang_timeout` in the same way.
        credentials: The `Credentials` to authenticate with. The call then acts as that identity
            or fails, and never falls back on this process's own.

    Errors that the calls share:
        A wrong argument raises `TypeError` or `ValueError`. A pool that is shut down or full
        raises `PoolClosed` or `PoolFull`. The future raises these:

        CallTimeout: The `timeout` passed, and nothing is in doubt.
        OutcomeUnknown: A change may or may not have taken effect. `submit` says what to do.
        WorkerCrashed: The call crashed or hung each worker that tried it.
        WorkerStartError: Workers cannot start, as when the bindings are not installed.
        CredentialsError: A token has expired. If it had before the call, the call itself raises.
        ScheddUnavailable: No schedd of a list could be used.
        PoolClosed: The pool was shut down before the call took effect.

        An error of the bindings keeps its class name, bases and text. To catch it, use the
        classes in `condor_isolate.htcondor2`, such as `HTCondorException`.

    Workers read HTCondor's configuration with the environment that the pool was made in. Each
    request then runs with the working directory, environment and `sys.path` that its caller had.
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
        publish_status: bool | None = None,
    ) -> None:
        options = Options(
            workers=workers,
            bindings=bindings,
            python=python,
            config=config,
            env=env,
            timeout=timeout,
            hang_timeout=hang_timeout,
            max_replays=max_replays,
            retry_for=retry_for,
            settle_for=settle_for,
            max_calls=max_calls,
            max_rss_mb=max_rss_mb,
            max_pending=max_pending,
            on_event=on_event,
            key_store=key_store,
            publish_status=publish_status,
        )
        self._client = with_ads(Client(options))
        self._supervisor = self._client.supervisor
        self._followers = Followers()
        self._functions = Functions(self._client)
        finalizer = weakref.finalize(self, self._supervisor.close)
        finalizer.atexit = False  # The supervisor has its own exit hook, which finishes submits.
        self._supervisor.warm_up()

    def __enter__(self) -> WorkerPool:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None or issubclass(kind, Exception):
            self.shutdown()
        else:  # This is Ctrl-C or an exit, which a stalled daemon must not hold up.
            self._supervisor.closed = True
            self._supervisor.finish_before_exit()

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
        schedd: Schedds = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[SubmitResult]:
        """Queue jobs as one cluster, exactly once, even if a worker crashes on the way.

            job = {"executable": "/bin/echo", "arguments": "$(word)"}
            items = [{"word": "one"}, {"word": "two"}]
            try:
                result = pool.submit(job, itemdata=items, timeout=60).result()
            except OutcomeUnknown as unknown:
                result = pool.submit(job, itemdata=items, key=unknown.key).result()

        Cancelling a task that awaits a submit with no `key` withdraws the submit, and removes any
        jobs that it queued. A submit with a `key` goes on, and so does any submit after Ctrl-C.

        Args:
            description: A mapping of submit commands, text in the submit language, the `Path` of
                a submit file, or a `Submit`. In a mapping, `arguments` and lists of files may be
                lists, and `environment` may be a mapping. Their elements need no quoting.
            count: How many jobs to queue for each item. The default is the number in the
                description's queue statement, or else 1.
            itemdata: The items, which replace the queue statement. Each is a text, which becomes
                `$(Item)`, or a mapping of variables. A pandas `DataFrame` gives one for each row.
            spool: Whether to send the input files to the schedd, for one that cannot read them
                here. The future resolves once they have arrived. `retrieve` fetches the output.
            key: Any text that names this submit, such as the number of an order. Repeating the
                submit with the same key, even after a restart of your program, queues nothing and
                gives the first result. By default a key lasts 400 days, for this account on this
                machine. With a `key_store` it lasts until `forget_keys`, for all who use that.
            issue_credentials: Whether to first store the Kerberos or OAuth credentials that the
                jobs need, as `condor_submit` does.
            schedd: A name or a location ad, or a list of those. The default is the local schedd.
            timeout: Seconds for the whole call, in place of the pool's.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A future of the `SubmitResult`, which `wait`, `status`, `act` and others accept.

        Raises:
            OutcomeUnknown: The pool could not find out whether the jobs were queued. Do not
                simply submit again, as that could double them. Repeat the call with the same jobs
                and with the error's `key`, from any process. That gives the jobs if they were
                queued, submits them if they surely were not, and otherwise raises this again.
                Every other error means that this call left no job that can run.
            ValueError: The description or the items are wrong, or `key` was used for other jobs.
            KeyStoreError: The key store cannot be used.
            CredentialsError: `issue_credentials` failed. If the user must first visit a URL, the
                message ends with that URL.

            `WorkerPool` lists the errors that all calls share.
        """
        caller = self._choosing_caller("submit", schedd, timeout, hang_timeout, credentials)
        count = _arguments.optional_count("count", count)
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
        schedd: Schedds = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> FutureList[JobId]:
        """Queue one job for each description, exactly once, in few transactions.

            jobs = [{"executable": "/bin/echo", "arguments": [n]} for n in range(500)]
            ids = [future.result() for future in pool.submit_many(jobs, key="samples")]

        This is much faster than one `submit` for each job, because similar jobs are put into one
        cluster. Removing such a cluster removes all of its jobs. Cancelling an await withdraws its
        job, as with `submit`.

        Args:
            descriptions: One description for each job, as for `submit`, or a pandas `DataFrame`
                with a row for each. All are read first, so if the iterable raises, none is queued.
            key: Any text that names these jobs, as for `submit`. Repeating the call with the same
                key gives the same ids for the jobs that were queued, and submits only the rest.
                The list may grow at its end.
            max_idle: Have the schedd build the jobs late, so that about this many are idle at a
                time. An id then means only that the job was accepted, and `stalled_clusters`
                reports if the schedd fails to build it. Jobs that cannot safely be built late,
                such as held ones or those with uncommon commands, are built at once.
            spool: Whether to send the input files to the schedd. It excludes `max_idle`.
            issue_credentials: Whether to first store the Kerberos or OAuth credentials that the
                jobs need, as `condor_submit` does.
            schedd: A name or a location ad, or a list of those. The default is the local schedd.
            timeout: Seconds for the whole call, in place of the pool's.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A `FutureList` with a future of a `JobId` for each description, in input order. A bad
            description fails only its own future, and the other jobs are queued.

        Raises:
            OutcomeUnknown: The pool could not find out whether this future's job was queued. Do
                not simply submit it again, as that could double it. Repeat the call with the
                whole list and with the error's `key`, which queues only the jobs that are missing.
            ValueError: A description is wrong, or `key` was used for other jobs.

            The other errors are those of `submit`.
        """
        caller = self._choosing_caller("submit_many", schedd, timeout, hang_timeout, credentials)
        max_idle = _arguments.optional_count("max_idle", max_idle)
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
        schedd: Schedds = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[SubmitResult]:
        """Queue the DAGMan job of a DAG, exactly once.

        `condor_dagman` must be on PATH, or in HTCondor's BIN.

        Args:
            path: The DAG's file.
            options: The options of the bindings' `Submit.from_dag`, such as {"maxidle": 10}.
            key: Any text that names this submit, as for `submit`. Repeating the call with the
                same key gives the first result, and touches no file.
            spool: Whether to send the DAG's file, and the files that it names, to the schedd. The
                DAG must then lie within the working directory.
            issue_credentials: Whether to first store the Kerberos or OAuth credentials that the
                jobs need, as `condor_submit` does.
            schedd: A name or a location ad, or a list of those. The default is the local schedd.
            timeout: Seconds for the whole call, in place of the pool's.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A future of the `SubmitResult` of the DAGMan job. That job's exit code is 0 if the DAG
            succeeded. If DAGMan refuses the DAG, the future's error has the explanation.

        Raises:
            OutcomeUnknown: The pool could not find out whether the DAG was queued. Do not simply
                submit it again, as it could run twice. Repeat the call with the same `path` and
                `options`, and with the error's `key`.
            ValueError: The path has a macro in it, or `key` was used with another path or other
                options.

            The other errors are those of `submit`.
        """
        caller = self._choosing_caller("submit_dag", schedd, timeout, hang_timeout, credentials)
        return start_dag(caller, path, options, key, bool(spool), bool(issue_credentials))

    def status(
        self,
        jobs: Jobs,
        *,
        log: str | os.PathLike[str] | None = None,
        projection: Iterable[str] | None = None,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[list[JobState]]:
        """Get the state of jobs now, whether they are in the queue or have left it.

        Args:
            jobs: A `JobId`, a `SubmitResult` (all its jobs) or text such as "12.0", or a list of
                those. A cluster's number alone is a `ValueError`.
            log: An event log in which to look for jobs that the queue and the history no longer
                show. An id from a submit or a key knows the log that its whole cluster shares.
            projection: The attributes that `JobState.ad` needs. The default is all, which is
                slower.
            schedd: A name or a location ad. The default is the ids' schedd, or the local one.
            timeout: Seconds for the whole call, in place of the pool's.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A future of a list with a `JobState` for each job, in input order. A job that has left
            the queue is "unknown" if neither the history, its key's record nor a log has its end.

        Raises:
            OSError, EventLogError: `log` is missing, or is no file.
        """
        caller = self._caller("status", schedd, timeout, hang_timeout, credentials)
        options = _arguments.look_options(log, projection)
        return start_status(caller, selecting.single_jobs(jobs), options)

    def wait(
        self,
        jobs: Jobs,
        *,
        through_holds: bool = False,
        log: str | os.PathLike[str] | None = None,
        projection: Iterable[str] | None = None,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> FutureList[JobState]:
        """Wait for jobs to end or be held. This needs no event log, and holds no worker.

            for future in concurrent.futures.as_completed(pool.wait(ids)):
                state = future.result()
                print(state.id, state.ok, state.reason)

        A wait outlasts worker crashes and, once the schedd has answered, any outage of the schedd.
        Cancelling a future leaves its job alone.

        Args:
            jobs: A `JobId`, a `SubmitResult` (all its jobs) or text such as "12.0", or a list of
                those. A cluster's number alone is a `ValueError`.
            through_holds: Whether to go on waiting while a job is held.
            log: An event log in which to look for jobs that the queue and the history no longer
                show. An id from a submit or a key knows the log that its whole cluster shares.
            projection: The attributes that `JobState.ad` needs. The default is all, which is
                slower.
            schedd: A name or a location ad. The default is the ids' schedd, or the local one.
            timeout: The most seconds to wait. The pool's `timeout` does not limit a wait.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A `FutureList` with a future for each job, in input order, of the `JobState` in which
            the job completed, was removed, was held, or turned out to be unknown.

        Raises:
            OSError, EventLogError: `log` is missing, or is no file.
            CallTimeout: The job had not ended within `timeout`. The job is left alone.
            PoolClosed: The pool was shut down first. A shutdown does not wait for jobs, so take
                the results inside the pool's `with` block.
        """
        caller = self._caller("wait", schedd, timeout, hang_timeout, credentials)
        if timeout is None:
            caller.deadline = None
        options = _arguments.look_options(log, projection)
        chosen = selecting.single_jobs(jobs)
        return start_wait(self, self._followers, caller, chosen, bool(through_holds), options)

    def watch(
        self,
        jobs: Jobs,
        *,
        through_holds: bool = False,
        log: str | os.PathLike[str] | None = None,
        projection: Iterable[str] | None = None,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> JobWatch:
        """Follow jobs through their states, until each has ended or is held.

            for state in pool.watch(ids):
                print(state.id, state.state)

        This shares the poll of `wait`, and outlasts the same faults. A state that begins and ends
        between two polls is not seen.

        Args:
            jobs: A `JobId`, a `SubmitResult` (all its jobs) or text such as "12.0", or a list of
                those. A cluster's number alone is a `ValueError`.
            through_holds: Whether to go on watching a job that is held.
            log: An event log in which to look for jobs that the queue and the history no longer
                show. An id from a submit or a key knows the log that its whole cluster shares.
            projection: The attributes that `JobState.ad` needs. The default is all, which is
                slower.
            schedd: A name or a location ad. The default is the ids' schedd, or the local one.
            timeout: The most seconds to watch. The pool's `timeout` does not limit a watch.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A `JobWatch`, for `for` and `async for`. It yields each job's present `JobState`, and
            then one for each change. That class lists the errors that iterating can raise.

        Raises:
            OSError, EventLogError: `log` is missing, or is no file.
        """
        caller = self._caller("watch", schedd, timeout, hang_timeout, credentials)
        if timeout is None:
            caller.deadline = None
        options = _arguments.look_options(log, projection)
        chosen = selecting.single_jobs(jobs)
        return JobWatch(self, self._followers, caller, chosen, bool(through_holds), options)

    def find(
        self,
        key: str,
        *,
        schedd: Schedds = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[list[JobId]]:
        """Look up the jobs that were submitted with a key. Nothing is submitted.

        Args:
            key: The `key` of an earlier `submit`, `submit_many` or `submit_dag`. Keys are
                separate for each schedd, and for each identity that the schedd gives its callers.
            schedd: A name or a location ad, or a list of those. The default is the local schedd.
            timeout: Seconds for the whole call, in place of the pool's.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A future of the jobs' `JobId`s in input order, which is empty for an unknown key. Jobs
            that were refused or are forgotten are left out, so an index in this list need not be
            a position in the input.

        Raises:
            OutcomeUnknown: An earlier submit with the key is in doubt and cannot be settled, or
                was made before the schedd was reinstalled.
            ValueError: `schedd` is no list, but a list has led someone's key of this text to
                another schedd.
            KeyStoreError: The key store cannot be used.
        """
        caller = self._choosing_caller("find", schedd, timeout, hang_timeout, credentials)
        return start_find(caller, key)

    def forget_keys(self, older_than: timedelta, *, timeout: float | None = None) -> Future[int]:
        """Drop old entries from the record of keys. A `key_store` otherwise only grows.

        In a `key_store`, a forgotten key is new again, even if its jobs are still queued. By
        default it still counts while the schedd shows its jobs. The key of a submit whose outcome
        is still unknown is kept.

        Args:
            older_than: Drop the finished entries, of all schedds and identities, that last
                changed longer ago than this `timedelta`.
            timeout: Seconds for the whole call, in place of the pool's.

        Returns:
            A future of the number of entries that were dropped.

        Raises:
            ValueError: `older_than` is negative.
            KeyStoreError: The key store cannot be used.
        """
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
        """Find the clusters whose jobs the schedd has accepted, but has stopped building.

        With `max_idle` the schedd builds jobs late, and tells nobody if it fails to build one.

        Args:
            constraint: A ClassAd expression that selects the clusters to check.
            patience: Seconds to watch a cluster for which the schedd gives no reason. It counts
                as stalled if it builds no job in that time, and either has room for one, or is
                full of held or completed jobs.
            schedd: A name or a location ad. The default is the local schedd.
            timeout: Seconds for the whole call, in place of the pool's.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A future of a list of `StalledCluster`s.
        """
        caller = self._caller("stalled_clusters", schedd, timeout, hang_timeout, credentials)
        number("patience", patience, zero=True)
        return caller.future(stalled(caller, _arguments.constraint(constraint), patience))

    def query(
        self,
        constraint: Constraint | GivenJobs = "true",
        projection: Iterable[str] | None = None,
        *,
        limit: int = -1,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[list[ClassAd]]:
        """Get the ads of jobs that are in the queue.

            ads = pool.query("JobStatus == 5", ["ClusterId", "ProcId", "HoldReason"]).result()

        Args:
            constraint: A ClassAd expression, as text or an `ExprTree`. Or else ids: a cluster's
                number, text such as "12.0", a `JobId`, a `SubmitResult`, or a list of those.
            projection: The names of the attributes to fetch. The default is all of them.
            limit: The most ads to return, or -1 for no limit.
            schedd: A name or a location ad. The default is the ids' schedd, or the local one.
            timeout: Seconds for the whole call, in place of the pool's.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A future of a list with a `ClassAd` for each job that matches.
        """
        caller = self._caller("query", schedd, timeout, hang_timeout, credentials)
        _arguments.check_limit("limit", limit)
        jobs = _arguments.jobs_to_read(constraint)
        ads = calls.query(caller, jobs, _arguments.projection(projection), limit)
        return cast("Future[list[ClassAd]]", ads)

    def history(
        self,
        constraint: Constraint | GivenJobs = "true",
        projection: Iterable[str] | None = None,
        *,
        match: int = -1,
        since: int | str | ExprTree | None = None,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[list[ClassAd]]:
        """Get the ads of jobs that have left the queue.

        Args:
            constraint: A ClassAd expression, as text or an `ExprTree`. Or else ids: a cluster's
                number, text such as "12.0", a `JobId`, a `SubmitResult`, or a list of those.
            projection: The names of the attributes to fetch. The default is all of them.
            match: The most ads to return, or -1 for no limit.
            since: Stop before the first record that fits this cluster's number, id such as
                "12.0", or expression. The history is read from its newest record on.
            schedd: A name or a location ad. The default is the ids' schedd, or the local one.
            timeout: Seconds for the whole call, in place of the pool's.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A future of a list with a `ClassAd` for each job that matches, newest first.
        """
        caller = self._caller("history", schedd, timeout, hang_timeout, credentials)
        _arguments.check_limit("match", match)
        jobs = _arguments.jobs_to_read(constraint)
        ads = calls.history(caller, jobs, _arguments.projection(projection), match, since)
        return cast("Future[list[ClassAd]]", ads)

    def act(
        self,
        action: object,
        job_spec: GivenJobs,
        *,
        reason: str | None = None,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[ClassAd]:
        """Hold, release, remove or otherwise act on jobs.

            pool.act("Remove", result, reason="no longer needed").result()

        Args:
            action: A member of the bindings' `JobAction`, or its name, such as "Hold".
            job_spec: A ClassAd expression, as text or an `ExprTree`. Or else ids: a cluster's
                number, text such as "12.0", a `JobId`, a `SubmitResult`, or a list of those.
            reason: Why, for the schedd to record in the jobs.
            schedd: A name or a location ad. The default is the ids' schedd, or the local one.
            timeout: Seconds for the whole call, in place of the pool's.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A future of the schedd's `ClassAd` of counts, such as "TotalSuccess". After a replay
            the counts may be too low. The unbuilt jobs of a cluster count as one.

        Raises:
            ValueError: `job_spec` is empty, or its ids cover only some of a cluster's unbuilt
                jobs, which HTCondor can change only all together.
            OutcomeUnknown: The action may have taken effect, and repeating it could do harm, as
                with "Vacate". Or it took effect on only some of several schedds. Look at the jobs
                with `status` before you repeat it.
        """
        caller = self._caller("act", schedd, timeout, hang_timeout, credentials)
        name = _arguments.member("action", action)
        ad = calls.act(caller, name, _arguments.jobs_to_change(job_spec), reason)
        return cast("Future[ClassAd]", ad)

    def edit(
        self,
        job_spec: GivenJobs,
        attr: str,
        value: str | float | ExprTree,
        *,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[int]:
        """Set an attribute of jobs that are in the queue.

            pool.edit(result, "Colour", '"red"').result()

        Args:
            job_spec: A ClassAd expression, as text or an `ExprTree`. Or else ids: a cluster's
                number, text such as "12.0", a `JobId`, a `SubmitResult`, or a list of those.
            attr: The attribute's name.
            value: A number, an `ExprTree`, or the text of an expression. So a string needs quotes
                of its own, as in the example.
            schedd: A name or a location ad. The default is the ids' schedd, or the local one.
            timeout: Seconds for the whole call, in place of the pool's.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A future of the number of jobs that the bindings report. For ids, htcondor2 also counts
            jobs that it could not edit. If nothing matches an expression, the bindings raise.

        Raises:
            ValueError: `job_spec` is empty, or its ids name an unbuilt job but not the whole of
                that job's cluster.
            OutcomeUnknown: The edit took effect on only some of several schedds, or may have
                taken effect. It is safe to repeat.
        """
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
        """Send the input files of jobs that are still held for them.

        `submit(spool=True)` does this itself. Call it for jobs that stayed held all the same, as
        when the schedd died just after the transfer.

        Args:
            cluster: A cluster's number, text such as "12.0", a `JobId`, a `SubmitResult`, or a
                list of those. Jobs that are not held for their input are passed over.
            schedd: A name or a location ad. The default is the ids' schedd, or the local one.
            timeout: Seconds for the whole call, in place of the pool's.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A future of None, which resolves once the files have arrived.
        """
        caller = self._caller("spool", schedd, timeout, hang_timeout, credentials)
        return spooling.spool(caller, selecting.jobs_or_clusters(cluster))

    def retrieve(
        self,
        job_spec: GivenJobs,
        *,
        schedd: Schedd = None,
        timeout: float | None = None,
        hang_timeout: float | None = None,
        credentials: Credentials | None = None,
    ) -> Future[int]:
        """Fetch the output files of jobs that were submitted with `spool=True`.

        Such a job stays in the queue after it has completed, until you remove it with `act`.

        Args:
            job_spec: A ClassAd expression, as text or an `ExprTree`. Or else ids: a cluster's
                number, text such as "12.0", a `JobId`, a `SubmitResult`, or a list of those.
            schedd: A name or a location ad. The default is the ids' schedd, or the local one.
            timeout: Seconds for the whole call, in place of the pool's.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A future of the number of spooled jobs whose files have arrived. If there was nothing
            to fetch, that is 0, and the log has a warning.
        """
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
        """Ask the schedd to negotiate for its idle jobs now.

        Args:
            schedd: A name or a location ad. The default is the local schedd.
            timeout: Seconds for the whole call, in place of the pool's.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A future of None.
        """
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
        """Find out where a daemon is.

        Args:
            daemon_type: A member of the bindings' `DaemonType`, or its name.
            name: The daemon's name. The default is the local daemon of that type.
            collector: The collector to ask, as "host" or "host:port". The default is the one in
                HTCondor's configuration.
            timeout: Seconds for the whole call, in place of the pool's.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A future of the daemon's location ad. A schedd's can be passed to other calls as
            `schedd`. If there is no such daemon, htcondor2 gives None, and htcondor raises.
        """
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
        """Get ads from the collector, such as those of the machines.

            slots = pool.collector_query("Startd", "Cpus >= 8", ["Name"]).result()

        Args:
            ad_type: A member of the bindings' `AdType` or `AdTypes`, or its name.
            constraint: A ClassAd expression, as text or an `ExprTree`.
            projection: The names of the attributes to fetch. The default is all of them.
            collector: The collector to ask, as "host" or "host:port". The default is the one in
                HTCondor's configuration.
            timeout: Seconds for the whole call, in place of the pool's.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A future of a list of the `ClassAd`s that match.
        """
        lane = Lane("collector", collector)
        caller = self._other_caller("collector_query", lane, timeout, hang_timeout, credentials)
        kind = _arguments.member("ad_type", ad_type)
        query = collectors.collector_query(
            collector, kind, _arguments.constraint(constraint), _arguments.projection(projection)
        )
        ads = caller.future(caller.plan(query))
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
        """Run a function of your own in a worker, where it may use the bindings freely.

            version = pool.call("htcondor2:version", replay=True).result()

        Nothing is pickled. Arguments and results may be None, numbers, text, bytes, paths, dates,
        times, timedeltas, UUIDs, ads, `SubmitResult`s and enums, and dataclasses, named tuples,
        lists, tuples, sets and dicts of those. A submit that the function makes is not protected
        against duplicates, as those of `submit` are.

        Args:
            target: A function at the top level of a module other than the main script. Or else
                "module:function", which only the worker imports.
            args: The function's positional arguments.
            kwargs: The function's keyword arguments.
            replay: Whether to run the function again if its worker crashes or hangs. Say so only
                if running it twice does no harm.
            timeout: Seconds for the whole call, in place of the pool's.
            hang_timeout: Seconds without progress, in place of the pool's.
            credentials: Whom to act as, in place of this process.

        Returns:
            A future of the function's result. If the function raises, so does the future, and the
            error's last `__cause__` has the worker's traceback.

        Raises:
            OutcomeUnknown: Without `replay`, the worker was lost while the function ran.
            TypeError: An argument or the result cannot be sent. If the function did run, the
                message says so.
            ValueError: A worker could not import `target`, as it is a lambda, is nested in a
                function, or is in the main script.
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
        """Read a job event log, giving each event once and in order.

            for event in pool.events("job.log", timeout=120):
                if event.type == JobEventType.JOB_TERMINATED:
                    print(event.cluster, event.proc, event.get("ReturnValue"))
                    break

        The log may be in the classic, XML or JSON format, and is followed when it is rotated by
        renaming. If you need only how jobs ended, `wait` is simpler.

        Args:
            path: The log's file, which must exist.
            cursor: The `cursor` of an event or a stream, from any process, after which to begin.
                The default is the start of the file.
            follow: Whether to wait for more events at the end of the log, or to stop there.
            timeout: Seconds to wait for the next event, after which iterating raises
                `CallTimeout`. None means no limit, whatever the pool's `timeout` is.

        Returns:
            An `EventStream` of `JobEvent`s, for `for` and `async for`. That class lists the errors
            that iterating can raise.

        Raises:
            OSError: The log is missing or cannot be read.
            EventLogError: `path` is no regular file.
            ValueError: `cursor` is malformed.
        """
        return EventStream(self, self._client, path, cursor, follow, timeout)

    def requests(self) -> list[PendingRequest]:
        """List the unfinished requests, to see what is stuck. This never waits for a worker.

        Returns:
            A `PendingRequest` for each, oldest first.
        """
        return self._supervisor.requests()

    def stats(self) -> dict[str, Any]:
        """Get the pool's state now, and its counts since it began or this process was forked.

        `condor_isolate.prometheus` exports these as metrics.

        Returns:
            A dict with these keys:

            completed, failed: Requests that ended.
            by_daemon: For each daemon, such as "schedd ap1", its "completed" and "failed" requests,
                and how often it was "passed_over" for another in a list.
            queued, running: Requests that wait, and requests that are in a worker.
            oldest_request_age: Seconds that the oldest unfinished request has waited, or 0.
            latency: A dict of seconds, waiting included: "p50", "p99" and "max" of the last
                1,024 requests, and the "sum" of all.
            crashes, crashes_by_cause, hangs: Workers that died or hung.
            replays: Attempts that were repeated after a crash or a hang.
            retries: Attempts that were repeated because a daemon was out of reach.
            settled: Submits that lost their answer, and whose outcome was found out.
            unknown: `OutcomeUnknown` errors. This is the count to alert on.
            workers, retired: Workers now, and workers that were replaced between requests.
            worker_rss: Each worker's resident memory in bytes, by its process id.
            dropped_logs, dropped_events: What logging and `on_event` were too slow for.
        """
        return self._supervisor.stats()

    def worker_pids(self) -> list[int]:
        """The process ids of the workers, the spare and those still starting included."""
        return self._supervisor.worker_pids()

    def shutdown(self, wait: bool = True, cancel_futures: bool = False) -> None:
        """Refuse new requests, and end the workers once the accepted requests are done.

        This does not wait for jobs: the unfinished futures of `WorkerPool.wait` fail with
        `PoolClosed`. Ads stay usable afterwards. Calling it again does no harm.

        Args:
            wait: Whether to return only when the requests are done and the workers have ended.
            cancel_futures: Whether to cancel the requests that have not begun.
        """
        self._supervisor.close(cancel=cancel_futures)
        self._followers.abort()  # These must end first, or the next line would wait for their jobs.
        self._supervisor.close(wait=wait)
        Stores.of(self._client).release()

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

    def _choosing_caller(
        self,
        label: str,
        schedd: Schedds,
        timeout: float | None,
        hang_timeout: float | None,
        credentials: Credentials | None,
    ) -> ScheddCaller:
        """The caller for a request that may be given a list of schedds."""
        if not isinstance(schedd, (list, tuple)):
            return self._caller(label, cast("Schedd", schedd), timeout, hang_timeout, credentials)
        caller = self._caller(label, None, timeout, hang_timeout, credentials)
        caller.choose_among(schedd)
        return caller

    def _other_caller(
        self,
        label: str,
        lane: Lane | None,
        timeout: float | None,
        hang_timeout: float | None,
        credentials: Credentials | None,
    ) -> Caller:
        """The caller for a request that needs no schedd."""
        return Caller(
            self._client,
            label,
            lane=lane,
            timeout=timeout,
            hang_timeout=hang_timeout,
            credentials=credentials,
        )
