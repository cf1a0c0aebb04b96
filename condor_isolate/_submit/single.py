"""One submit from start to end: look for its key, queue its cluster, and send its files."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from .._client.caller import Caller
from .._client.future import Future
from .._supervisor.reports import ReportKind
from .._supervisor.request import Failed, Note, Plan
from .._wire import operations as ops
from .._wire.ids import Selection
from .._wire.messages import ErrorKind, Found, Jobs, Queued
from .._wire.replay import Replay
from ..errors import IsolateError, OutcomeUnknown
from . import description, keys
from .exactly_once import Attempt, Submitter, T
from .itemdata import rows_of, with_items
from .registers.register import Contended
from .resolving import Comparison, comparison
from .results import SubmitResult
from .withdrawal import Withdrawal

DIFFERENT_JOBS = "this key was already used for different jobs, in cluster {}; none were submitted"


def start_submit(
    caller: Caller,
    given: object,
    count: int | None,
    itemdata: object,
    spool: bool,
    key: object,
    issues: bool,
) -> Future[SubmitResult]:
    """`WorkerPool.submit`."""
    job = description.read(given)
    if spool:
        description.check_spoolable(given)
    rows = None if itemdata is None else rows_of(itemdata)
    text, table = with_items(job, rows) if rows else (job.text, None)
    submitter = Submitter(caller, key)
    submitter.register.expect_look()
    jobs = Jobs(
        text, count, table, spool, records_inputs=submitter.key.own, issues_credentials=issues
    )
    label = keys.label(keys.digest(description.identity_of(job, count, rows)))
    is_same = comparison(caller, key, ops.resolve_jobs(jobs))
    return start_cluster(submitter, partial(ops.submit, jobs=jobs), label, spool, is_same)


def start_cluster(
    submitter: Submitter,
    attempt: Attempt[Queued],
    label: str,
    spool: bool,
    is_same: Comparison | None = None,
) -> Future[SubmitResult]:
    """Start the request that queues one cluster."""
    withdrawal = Withdrawal(submitter)
    plan = _submit_and_spool(submitter, withdrawal.guarded(attempt, [0]), label, spool, is_same)
    future = submitter.caller.future(plan, submitter.key.id, submitter.token)
    if not submitter.key.used:
        future._withdraw = withdrawal.withdraw
    return future


def submit_once(
    submitter: Submitter, attempt: Attempt[T], label: str, is_same: Comparison | None = None
) -> Plan[T | Found]:
    """The cluster that the key has already, or else the outcome of `attempt`.

    `label` says which jobs these are, and `is_same` compares what the label cannot show.
    """
    while True:
        for found in (yield from submitter.earlier(every=False)):
            return (yield from submitter.keeping_doubt(_reused(submitter, found, label, is_same)))
        with suppress(Contended):
            return (yield from submitter.submit(attempt, label))


def _reused(
    submitter: Submitter, found: Found, label: str, is_same: Comparison | None
) -> Plan[Found]:
    """An earlier call's cluster, if it has the same jobs."""
    if found.label != label or (is_same and not (yield from is_same(found))):
        raise ValueError(DIFFERENT_JOBS.format(found.cluster))
    if found.ad is not None:  # A key store keeps no ads.
        return found
    lookup = ops.ad_of_cluster(submitter.schedd, found.cluster, found.mark)
    return found._replace(ad=(yield from submitter.caller.plan(lookup)))


def _submit_and_spool(
    submitter: Submitter,
    attempt: Attempt[Queued],
    label: str,
    spool: bool,
    is_same: Comparison | None,
) -> Plan[SubmitResult]:
    """`submit_once`, and then with `spool` the transfer of the cluster's files."""
    queued = yield from submit_once(submitter, attempt, label, is_same)
    replays = submitter.caller.policy.max_replays
    while spool:
        try:
            yield from send_files(submitter, queued.cluster, submitter.mark_for(label, queued))
            break
        except Failed as failed:
            if failed.kind is not ErrorKind.EARLIER_SPOOL_FAILED or not replays:
                raise
        replays -= 1
        yield Note(ReportKind.REPLAY, "spool")
        queued = yield from submit_once(submitter, attempt, label)
    first_proc = queued.first_proc if isinstance(queued, Queued) else 0
    origin = submitter.origin(submitter.mark_for(label, queued))
    client = submitter.caller.client
    return SubmitResult(queued.cluster, first_proc, queued.size, queued.ad, origin, client)


def send_files(submitter: Submitter, cluster: int, mark: str) -> Plan[None]:
    """Raises `Failed` only if the schedd has removed the jobs, and else `OutcomeUnknown`."""
    caller = submitter.caller
    jobs = Selection({cluster: None}, {cluster: mark})
    try:
        # Every failure is dealt with below, so the transfer needs no more care than a read.
        yield from caller.plan(ops.spool(submitter.schedd, jobs).replayed_as(Replay.READ))
    except (Failed, IsolateError) as setback:
        removed = ErrorKind.SPOOL_FAILED, ErrorKind.EARLIER_SPOOL_FAILED
        if isinstance(setback, Failed) and setback.kind in removed:
            yield from submitter.register.discard(cluster)
            raise  # The schedd has removed the jobs, and none of them ran.
        is_gone = isinstance(setback, Failed) and setback.kind is ErrorKind.FORGOTTEN
        if is_gone and submitter.register.is_lasting:
            return  # The store knows the jobs, and they have ended long ago.
        # The jobs are queued. On a definite error a daemon would submit them again.
        error = setback.error if isinstance(setback, Failed) else setback
        raise OutcomeUnknown(
            f"{caller.what} queued cluster {cluster}, but its files may not have arrived: {error}\n"
            f"Submit again with key={submitter.token()!r} to finish it without duplicates.",
            key=submitter.token(),
        ) from error
