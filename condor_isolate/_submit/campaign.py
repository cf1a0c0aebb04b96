"""`WorkerPool.submit_many`: one request that queues many jobs, and resolves a future for each.

A job is known by its *position* in the caller's input. The request takes these steps:

1. If an earlier call with the same key has queued some of the jobs, it adopts their clusters.
2. It divides the other jobs into *parts*, each of which is to become one cluster. `grouping.py`
   says which jobs may share one.
3. It submits the parts in turn. If one job may be to blame for the failure of its part, both halves
   of the part are submitted by themselves, until the error reaches only the jobs that cause it.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

from .._core.future import Batch, Future, begin, new_future, orphan, resolve
from .._core.future_list import FutureList
from .._core.plans import Expired, Failed, Note, Plan, ReportKind, Retries
from .._core.wire.protocol import ErrorKind, Invocation
from .._core.worker import boot
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.calling import ScheddRef
from .._jobs.ids import JobId, job_id
from .._jobs.worker.marks import Origin
from .._jobs.worker.trails import log_in
from .._keys.exactly_once import DIFFERENT_JOBS, Submitter, comparison
from .._keys.registers import Contended
from .._keys.worker import formats
from .._keys.worker.lookup import Found
from ..errors import CredentialsError, KeyStoreError, OutcomeUnknown, WorkerCrashed
from . import description, grouping, tables
from .description import Description
from .spooling import Spooler, send_files
from .withdrawal import Withdrawal, WithdrawnError
from .worker import submitting
from .worker.submitting import Jobs, SubmitLimits

T = TypeVar("T")

# The schedd answers nobody during a transaction. A part of either size takes about 0.25 s.
_GROUP_SIZE = 1000
_LATE_GROUP_SIZE = 10_000
# Without `max_idle`, the schedd is asked for its limits only if a group is larger than this.
_SMALL_GROUP = 100
# These failures would be the same for every other part, so they end the campaign.
_NO_JOB_TO_BLAME = (
    ErrorKind.UNREACHABLE,
    ErrorKind.MOVED,
    ErrorKind.UNCONNECTED,
    ErrorKind.DENIED,
    ErrorKind.UNSENT,
)


def start_campaign(
    caller: ScheddCaller,
    descriptions: Iterable[object],
    key: object,
    max_idle: int | None,
    spool: bool,
    issues_credentials: bool,
) -> FutureList[JobId]:
    """Read every description in the caller's thread, and then start the request."""
    if isinstance(descriptions, (str, bytes, Mapping, os.PathLike)):
        raise TypeError("submit_many takes an iterable of descriptions; for one, use submit")
    if spool and max_idle:
        raise ValueError("jobs that the schedd builds late, as with max_idle, cannot be spooled")
    campaign = Campaign(caller, key, max_idle, spool, issues_credentials)
    for given in tables.entries(descriptions, "descriptions"):
        campaign.add(given)
    futures = FutureList(campaign.futures)
    if futures:
        plan = campaign.plan(grouping.groups(campaign.jobs))
        mutex = campaign.submitter.key.id
        request = caller.request(plan, campaign, mutex, campaign.submitter.token)
        campaign.submitter.register.expect_look()
        caller.start(request)
    return futures


class _Part(NamedTuple):
    """Jobs that are to become one cluster."""

    positions: list[int]
    max_idle: int | None  #: the cluster's share of the campaign's `max_idle`

    def halves(self) -> tuple[_Part, _Part]:
        middle = len(self.positions) // 2
        max_idle = _share(self.max_idle, 2)
        return _Part(self.positions[:middle], max_idle), _Part(self.positions[middle:], max_idle)


def _share(max_idle: int | None, clusters: int) -> int | None:
    """Divide `max_idle` evenly among so many clusters. Each gets at least 1."""
    if not max_idle or not clusters:
        return max_idle
    return max(1, max_idle // clusters)


def _with_log_of(job: Description, origin: Origin) -> Origin:
    """Jobs with different logs may share a cluster, whose trail has only one of those."""
    trail = origin.trail
    if trail is None or trail.log is None:
        return origin
    for name, value in zip(job.names, job.values):
        if name.lower() == "log" and "$" not in value:
            trail = trail._replace(log=log_in(trail.folder, value))
    if trail == origin.trail:
        return origin  # Jobs that share an origin take less memory.
    return origin._replace(trail=trail)


class Campaign:
    """The jobs of one `submit_many`, with their futures. It is also the `Sink` of its request."""

    def __init__(
        self,
        caller: ScheddCaller,
        key: object,
        max_idle: int | None,
        spool: bool,
        issues_credentials: bool,
    ) -> None:
        self.submitter = Submitter(caller, key, spools=spool)
        self.futures: list[Future[JobId]] = []
        #: The jobs whose futures are not resolved yet, by position, in the form for grouping.
        self.jobs: dict[int, Description] = {}
        # Every valid job, as the caller gave it. Digests are taken of these.
        self._given: dict[int, Description] = {}
        # The `Found.identity` of each cluster that is known to be of this campaign.
        self._clusters: set[tuple[int, str]] = set()
        # Those that the schedd removed for a broken transfer, each with how many looks gave it.
        self._removed: Counter[tuple[int, str]] = Counter()
        self._given_key = key
        self._max_idle = max_idle
        self._series: tuple[int, ...] = ()  # that of the bindings, once a worker has said it
        self._spool = spool
        self._issues_credentials = issues_credentials
        self._spooler = Spooler(self.submitter)
        self._withdrawal = Withdrawal(self.submitter, self.submitter.key.id)
        self._batch = Batch(caller.client.supervisor)
        # All the futures share these two bound methods, which spares the garbage collector.
        self._token = self.submitter.token
        self._withdraw = self._withdrawal.withdraw

    @property
    def _caller(self) -> ScheddCaller:
        return self.submitter.caller

    def add(self, given: object) -> None:
        """Add the next job. A mistake in its description fails only its own future."""
        position = len(self.futures)
        future = new_future(self._caller.client.supervisor, self._token)
        self.futures.append(future)
        if not self.submitter.key.used:
            future._withdraw = self._withdraw
            future._position = position
            future._batch = self._batch
        try:
            job = description.read(given)
            if self._spool:
                description.check_spoolable(given)
            self.jobs[position] = grouping.as_commands(job)
            self._given[position] = job
        except (TypeError, ValueError, OSError) as error:
            resolve(future, None, error)

    def plan(self, groups: list[list[int]]) -> Plan[None]:
        every_job = self.jobs.copy()
        yield from self._adopt_earlier(is_first_look=True)
        if not self.jobs:
            return
        parts = yield from self._remaining_parts(groups, every_job)
        stack = sorted(parts, reverse=True)  # The part with the first job is on top.
        while stack:
            part = self._begin_part(stack.pop())
            if not part.positions:
                continue
            try:
                is_resolved = yield from self._submit(part)
            except Contended:  # Another caller is running the same campaign.
                stack.append(part)
                yield from self._adopt_earlier(is_first_look=False)
                continue
            if not is_resolved:
                stack.extend(reversed(part.halves()))

    # Step 1: adopting the clusters of other calls with the same key

    def _adopt_earlier(self, *, is_first_look: bool) -> Plan[None]:
        # A record that has failed to drop a removed cluster refuses its jobs, and gives it again.
        self._clusters.difference_update(self._removed)
        try:
            clusters = yield from self.submitter.earlier(every=True)
            yield from self._adopt(clusters)
            if is_first_look and clusters and self.jobs:
                clusters = yield from self.submitter.rest_of_campaign()
                yield from self._adopt(clusters)
        except OutcomeUnknown:
            yield from self._adopt(self.submitter.seen)  # These, at least, are not in doubt.
            raise
        for (cluster, _), looks in self._removed.items():
            if looks > 1 + self._caller.policy.max_replays:
                raise KeyStoreError(
                    f"the key's record has failed to drop cluster {cluster}, which the schedd "
                    "removed before it could run. Its jobs were not submitted again; repeat the "
                    "call with the same key."
                )

    def _adopt(self, clusters: list[Found]) -> Plan[None]:
        """Resolve the jobs of these clusters, provided that every cluster is of this campaign."""
        clusters = [found for found in clusters if found.identity not in self._clusters]
        self._clusters.update(found.identity for found in clusters)
        checked = []
        for found in clusters:
            positions = yield from self._positions_of(found)
            checked.append((found, positions))
        for found, positions in checked:
            if self._spool:
                try:
                    yield from send_files(self.submitter, found)
                except Failed:  # The schedd has removed the jobs, so they are submitted anew.
                    self._removed[found.identity] += 1
                    continue
            self._succeed(found, positions)

    def _positions_of(self, found: Found) -> Plan[list[int]]:
        """Which of our jobs a cluster has. Raises `ValueError` if it has any others."""
        label = formats.read_label(found.label, len(self.futures))
        if label is None:
            raise ValueError(DIFFERENT_JOBS.format(found.cluster))
        digest, positions = label
        are_known = bool(positions) and all(position in self._given for position in positions)
        if not are_known or digest != self._digest(positions):
            raise ValueError(DIFFERENT_JOBS.format(found.cluster))
        if found.resolved:  # The job includes files, which may have changed.
            resolve_now = submitting.resolve_jobs(Jobs(self._given[positions[0]].text, 1))
            compare = comparison(self._caller, self._given_key, resolve_now)
            is_same = yield from compare(found)
            if not is_same:
                raise ValueError(DIFFERENT_JOBS.format(found.cluster))
        return positions

    # Step 2: dividing the jobs into parts

    def _remaining_parts(
        self, groups: list[list[int]], every_job: dict[int, Description]
    ) -> Plan[list[_Part]]:
        # Adopted clusters have their shares of `max_idle` too, so the whole campaign is divided.
        clusters = yield from self._divide(groups, every_job)
        late = [positions for positions in clusters if self._is_built_late(positions, every_job)]
        max_idle = _share(self._max_idle, len(late))
        parts = []
        for positions in clusters:
            remaining = [position for position in positions if position in self.jobs]
            # The gaps that adopted jobs leave can make a label too long.
            for piece in grouping.cut(remaining, len(positions)):
                parts.append(_Part(piece, max_idle))
        return parts

    def _divide(
        self, groups: list[list[int]], jobs: dict[int, Description]
    ) -> Plan[list[list[int]]]:
        """The positions in each cluster, if all the jobs were submitted now."""
        size = yield from self._largest_cluster(groups)
        rules = ""
        if self._max_idle:
            rules = yield from self._setting(submitting.submit_rules, "")
            release = yield from self._caller.plan(boot.bindings_release())
            self._series = release.series
        clusters: list[list[int]] = []
        for group in groups:
            if self._is_built_late(group, jobs):
                for alike in grouping.split_for_late_building(group, jobs, rules):
                    clusters += grouping.cut(alike, size)
            else:
                clusters += grouping.cut(group, min(size, _GROUP_SIZE))
        return clusters

    def _largest_cluster(self, groups: list[list[int]]) -> Plan[int]:
        """How many jobs a cluster may have. Raises if the schedd does not allow `max_idle`."""
        if self._max_idle:
            size = _LATE_GROUP_SIZE
        elif any(len(group) > _SMALL_GROUP for group in groups):
            size = _GROUP_SIZE
        else:
            return _GROUP_SIZE
        limits = yield from self._setting(submitting.submit_limits, SubmitLimits(size, True))
        if self._max_idle and not limits.builds_late:
            raise ValueError(
                "max_idle needs late materialisation, which this schedd does not allow; "
                "no job was submitted"
            )
        return max(1, min(size, limits.max_jobs))

    def _is_built_late(self, positions: list[int], jobs: dict[int, Description]) -> bool:
        """Whether a cluster of these jobs is left to the schedd to build."""
        if not self._max_idle or len(positions) < 2:
            return False
        return grouping.can_be_built_late(jobs[positions[0]], self._series)

    def _setting(self, read: Callable[[ScheddRef], Invocation[T]], default: T) -> Plan[T]:
        try:
            return (yield from self._caller.plan(read(self.submitter.schedd)))
        except Failed as failed:
            is_out_of_reach = failed.kind in (ErrorKind.UNREACHABLE, ErrorKind.UNSENT)
            if is_out_of_reach and not self.submitter.may_move:
                raise
            return default  # A schedd need not show its settings.

    # Step 3: submitting a part

    def _begin_part(self, part: _Part) -> _Part:
        """Leave out the jobs that are resolved or cancelled. The rest cannot be cancelled now."""
        wanted = [
            position
            for position in part.positions
            if position in self.jobs and begin(self.futures[position])
        ]
        return _Part(wanted, part.max_idle)

    def _submit(self, part: _Part) -> Plan[bool]:
        """Queue a part, resolve its futures with their ids or the error, and return True.

        Returns False instead if none of the jobs is queued, and just one of them may be to blame.
        """
        error: Exception
        try:
            yield from self._queue(part)
            return True
        except (WithdrawnError, OutcomeUnknown) as ending:
            error = ending
            may_be_one_job = False
        except WorkerCrashed as crashed:
            error = crashed
            may_be_one_job = crashed.cause != "hang"
        except Failed as failed:
            # Halving fills what room there is. Once one job does not fit, no later one will.
            is_full = failed.kind is ErrorKind.FULL and len(part.positions) == 1
            if is_full or failed.kind in _NO_JOB_TO_BLAME:
                raise
            error = failed.error
            may_be_one_job = not isinstance(error, CredentialsError)

        if may_be_one_job and len(part.positions) > 1:
            return False
        if isinstance(error, OutcomeUnknown):
            yield Note(ReportKind.UNKNOWN, str(error))
        for position in part.positions:  # The future of a withdrawn job stays cancelled.
            del self.jobs[position]
            resolve(self.futures[position], None, error)
        return True

    def _queue(self, part: _Part) -> Plan[None]:
        jobs = self._cluster_of(part)
        jobs = jobs._replace(spool=self._spool, issues_credentials=self._issues_credentials)
        label = formats.label(self._digest(part.positions), part.positions)
        attempt = partial(submitting.submit, jobs=jobs)
        unless_withdrawn = self._withdrawal.unless_withdrawn(attempt, part.positions)
        submit = partial(self.submitter.submit, unless_withdrawn, label)
        queued = yield from submit()
        if self._spool:
            queued = yield from self._spooler.send(queued, label, submit)
        self._clusters.add((queued.cluster, label))
        self._succeed(self.submitter.cluster_of(label, queued), part.positions)

    def _cluster_of(self, part: _Part) -> Jobs:
        if len(part.positions) == 1:
            job = self._given[part.positions[0]]
            return Jobs(job.text, 1, records_inputs=self.submitter.key.own and job.depends_on_files)
        more_commands = []
        if self._is_built_late(part.positions, self.jobs):
            more_commands.append(("max_idle", str(part.max_idle)))
        grouped = [self.jobs[position] for position in part.positions]
        return grouping.cluster_of(grouped, more_commands)

    def _digest(self, positions: list[int]) -> str:
        return formats.digest([self._given[position].identity() for position in positions])

    def _succeed(self, found: Found, positions: list[int]) -> None:
        """Give the jobs of a cluster their ids, except for those that were withdrawn."""
        origin = self.submitter.origin(found)
        withdrawn = set(found.withdrawn)
        self._caller.outlast_lapses()  # Its credentials were good, so a refusal is not a mistake.
        for proc, position in enumerate(positions):
            if proc not in withdrawn and position in self.jobs:
                origin = _with_log_of(self.jobs.pop(position), origin)
                resolve(self.futures[position], job_id(found.cluster, proc, origin), None)

    # The methods of `Sink`, by which the supervisor tells of the request as a whole

    def begin(self) -> bool:
        return True  # Each future begins with its part, and can be cancelled until then.

    def finish(self, value: object, error: Exception | None) -> None:
        """An error that ends the request fails all the jobs that are left."""
        if isinstance(error, Expired):
            error = Retries(self._caller.client.policy, self._caller.what).expired(error)
        if error:
            for position in self.jobs:
                resolve(self.futures[position], None, error)
        resolve(self._batch.ended, None, None)

    def cancel(self) -> bool:
        cancelled = [future.cancel() for future in self.futures]  # `all` alone would stop early.
        return all(cancelled)

    def orphan(self, error: Exception) -> None:
        for position in self.jobs:
            orphan(self.futures[position], error)
        orphan(self._batch.ended, error)
