"""`submit_many`: one request that submits its groups in turn, and resolves each job's future."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

from .._core.future import Batch, Future, begin, new_future, orphan, resolve
from .._core.plans import Expired, Failed, Note, Plan, ReportKind
from .._core.retry import Retries
from .._core.wire.operations import Invocation
from .._core.wire.protocol import ErrorKind
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.locating import ScheddRef
from .._jobs.ids import JobId, job_id
from .._keys.exactly_once import DIFFERENT_JOBS, Submitter, comparison
from .._keys.registers import Contended
from .._keys.worker import formats
from .._keys.worker.lookup import Found
from ..errors import CredentialsError, OutcomeUnknown, WorkerCrashed
from . import description, grouping, tables
from .description import Description
from .spooling import send_files
from .withdrawal import Withdrawal, WithdrawnError
from .worker import submitting
from .worker.submitting import Jobs, SubmitLimits

T = TypeVar("T")

# The schedd answers nobody during a transaction. Either of these takes it about a quarter second.
_GROUP_SIZE = 1000
_LATE_GROUP_SIZE = 10_000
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
    issues: bool,
) -> list[Future[JobId]]:
    if isinstance(descriptions, (str, bytes, Mapping, os.PathLike)):
        raise TypeError("submit_many takes an iterable of descriptions; for one, use submit")
    if spool and max_idle:
        raise ValueError("jobs that the schedd builds late, as with max_idle, cannot be spooled")
    campaign = Campaign(caller, key, max_idle, spool, issues)
    for given in tables.entries(descriptions, "descriptions"):
        campaign.add(given)
    futures = campaign.futures.copy()
    if futures:
        plan = campaign.plan(grouping.groups(campaign.jobs))
        mutex = campaign.submitter.key.id
        request = caller.request(plan, campaign, mutex, campaign.submitter.token)
        campaign.submitter.register.expect_look()
        caller.start(request)
    return futures


def _share(max_idle: int | None, clusters: int) -> int | None:
    """The `max_idle` of each of so many clusters."""
    return max_idle and max(1, max_idle // max(clusters, 1))


class Campaign:
    """Also the request's sink: what ends the request fails the jobs that are left."""

    def __init__(
        self, caller: ScheddCaller, key: object, max_idle: int | None, spool: bool, issues: bool
    ) -> None:
        self.submitter = Submitter(caller, key)
        self._given_key = key
        self.futures: list[Future[JobId]] = []
        self.jobs: dict[int, Description] = {}  #: those still to be resolved, by position
        self._given: dict[int, Description] = {}  # every valid job, as the caller gave it
        # The `Found.identity` of each cluster that is known to be of this campaign.
        self._clusters: set[tuple[int, str]] = set()
        self._withdrawal = Withdrawal(self.submitter, self.submitter.key.id)
        self._batch = Batch(caller.client.supervisor)
        self._caller = caller
        self._max_idle = max_idle
        self._spool = spool
        self._issues_credentials = issues
        self._broken_transfers = 0
        self._token = self.submitter.token

    def add(self, given: object) -> None:
        position = len(self.futures)
        future = new_future(self._caller.client.supervisor, self._token)
        self.futures.append(future)
        if not self.submitter.key.used:
            future._withdraw = partial(self._withdrawal.withdraw, position)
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
        yield from self._resume(first=True)
        if not self.jobs:
            return
        # The clusters that an earlier call queued have their shares of `max_idle` too.
        whole = yield from self._parts(groups, every_job)
        late = [part for part in whole if self._is_built_late([every_job[p] for p in part[:2]])]
        share = _share(self._max_idle, len(late))
        parts = [
            (rest, share)
            for part in whole
            for rest in grouping.cut([each for each in part if each in self.jobs], len(part))
        ]
        parts.sort(reverse=True)
        while parts:
            part, share = parts.pop()
            # From here on it is too late to cancel these.
            part = [each for each in part if each in self.jobs and begin(self.futures[each])]
            try:
                if part and not (yield from self._submit(part, share)):
                    middle, half = len(part) // 2, _share(share, 2)
                    parts += (part[middle:], half), (part[:middle], half)
            except Contended:  # Another caller is running the same campaign.
                parts.append((part, share))
                yield from self._resume(first=False)

    def _resume(self, *, first: bool) -> Plan[None]:
        try:
            yield from self._adopt((yield from self.submitter.earlier(every=True)))
            if first and self._clusters and self.jobs:
                yield from self._adopt((yield from self.submitter.rest_of_campaign()))
        except OutcomeUnknown:
            yield from self._adopt(self.submitter.seen)  # These, at least, are not in doubt.
            raise

    def _adopt(self, clusters: list[Found]) -> Plan[None]:
        """Resolve the jobs that an earlier call queued, provided that all of them are ours."""
        clusters = [found for found in clusters if found.identity not in self._clusters]
        self._clusters.update(found.identity for found in clusters)
        queued = []
        for found in clusters:
            digest, positions = formats.read_label(found.label, len(self.futures)) or ("", [])
            known = positions and all(position in self._given for position in positions)
            if not known or digest != self._digest(positions):
                raise ValueError(DIFFERENT_JOBS.format(found.cluster))
            if found.resolved:
                text = self._given[positions[0]].text
                same = comparison(
                    self._caller, self._given_key, submitting.resolve_jobs(Jobs(text, 1))
                )
                if not (yield from same(found)):
                    raise ValueError(DIFFERENT_JOBS.format(found.cluster))
            queued.append((found, positions))
        for found, positions in queued:
            with suppress(Failed):  # The schedd has removed the jobs, so they are submitted anew.
                if self._spool:
                    yield from send_files(self.submitter, found.cluster, found.mark)
                self._succeed(found.cluster, found.mark, positions, set(found.withdrawn))

    def _parts(
        self, groups: list[list[int]], jobs: dict[int, Description]
    ) -> Plan[list[list[int]]]:
        size = _LATE_GROUP_SIZE if self._max_idle else _GROUP_SIZE
        if self._max_idle or any(len(group) > 100 for group in groups):
            limits = yield from self._setting(submitting.submit_limits, SubmitLimits(size, True))
            size = max(1, min(size, limits.max_jobs))
            if self._max_idle and not limits.builds_late:
                raise ValueError(
                    "max_idle needs late materialisation, which this schedd does not allow; "
                    "no job was submitted"
                )
        rules = ""
        if self._max_idle:
            rules = yield from self._setting(submitting.submit_rules, "")
        parts: list[list[int]] = []
        for group in groups:
            if self._is_built_late([jobs[position] for position in group[:2]]):
                # The schedd applies its rules to the first job only. A later one would miss its
                # transforms, and one that fails a requirement would stall the rest without a word.
                for alike in grouping.pinned(group, jobs, rules):
                    parts += grouping.cut(alike, size)
            else:
                parts += grouping.cut(group, min(size, _GROUP_SIZE))
        return parts

    def _is_built_late(self, jobs: list[Description]) -> bool:
        """Whether a cluster that begins with these jobs is left to the schedd to build."""
        return bool(self._max_idle) and len(jobs) > 1 and grouping.can_be_built_late(jobs[0])

    def _setting(self, read: Callable[[ScheddRef], Invocation[T]], default: T) -> Plan[T]:
        try:
            return (yield from self._caller.plan(read(self.submitter.schedd)))
        except Failed as failed:
            if failed.kind in (ErrorKind.UNREACHABLE, ErrorKind.UNSENT):
                raise
            return default  # A schedd need not show its settings.

    def _submit(self, part: list[int], max_idle: int | None) -> Plan[bool]:
        """False if the jobs are known not to be queued, and some one of them may be to blame."""
        if len(part) == 1:
            job = self._given[part[0]]
            jobs = Jobs(job.text, 1, records_inputs=self.submitter.key.own and job.depends_on_files)
        else:
            grouped = [self.jobs[position] for position in part]
            more = [("max_idle", str(max_idle))] if self._is_built_late(grouped) else []
            jobs = grouping.cluster_of(grouped, more)
        jobs = jobs._replace(spool=self._spool, issues_credentials=self._issues_credentials)
        label = formats.label(self._digest(part), part)
        error: Exception
        attempt = self._withdrawal.guarded(partial(submitting.submit, jobs=jobs), part)
        try:
            queued = yield from self.submitter.submit(attempt, label)
            mark = self.submitter.mark_for(label, queued)
            if self._spool:
                yield from send_files(self.submitter, queued.cluster, mark)
        except WithdrawnError as withdrawn:  # The futures are cancelled already.
            error, divisible = withdrawn, False
        except OutcomeUnknown as unknown:
            error, divisible = unknown, False
        except WorkerCrashed as crashed:
            error, divisible = crashed, crashed.cause != "hang"
        except Failed as failed:
            if failed.kind in _NO_JOB_TO_BLAME:
                raise  # It would be the same for all the rest.
            if failed.kind is ErrorKind.EARLIER_SPOOL_FAILED and (yield from self._may_replay()):
                return (yield from self._submit(part, max_idle))
            error, divisible = failed.error, not isinstance(failed.error, CredentialsError)
        else:
            self._broken_transfers = 0
            self._clusters.add((queued.cluster, label))
            self._succeed(queued.cluster, mark, part, set())
            return True
        if divisible and len(part) > 1:
            return False
        if isinstance(error, OutcomeUnknown):
            yield Note(ReportKind.UNKNOWN, str(error))
        for position in part:
            del self.jobs[position]
            resolve(self.futures[position], None, error)
        return True

    def _may_replay(self) -> Plan[bool]:
        """Count a transfer that broke off with its worker. Each success starts the count afresh."""
        self._broken_transfers += 1
        if self._broken_transfers > self._caller.policy.max_replays:
            return False
        yield Note(ReportKind.REPLAY, "spool")
        return True

    def _digest(self, positions: list[int]) -> str:
        return formats.digest([self._given[p].identity() for p in positions])

    def _succeed(self, cluster: int, mark: str, positions: list[int], withdrawn: set[int]) -> None:
        origin = self.submitter.origin(mark)
        for proc, position in enumerate(positions):
            if proc not in withdrawn and position in self.jobs:
                del self.jobs[position]
                resolve(self.futures[position], job_id(cluster, proc, origin), None)

    def begin(self) -> bool:
        return True

    def finish(self, value: object, error: Exception | None) -> None:
        if isinstance(error, Expired):
            error = Retries(self._caller.client.policy, self._caller.what).expired(error)
        for position in self.jobs if error else ():
            resolve(self.futures[position], None, error)
        resolve(self._batch.ended, None, None)

    def cancel(self) -> bool:
        return sum(future.cancel() for future in self.futures) == len(self.futures)

    def orphan(self, error: Exception) -> None:
        for position in self.jobs:
            orphan(self.futures[position], error)
        orphan(self._batch.ended, error)
