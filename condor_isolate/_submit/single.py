"""`WorkerPool.submit`: queue one cluster under a key, and send its files.

`start_submit` reads the description. `start_cluster` makes the request, for `submit_dag` too.
"""

from __future__ import annotations

from functools import partial

from .._core.future import Future
from .._core.plans import Plan
from .._daemons.schedd_caller import ScheddCaller
from .._jobs.ids import SubmitResult
from .._keys.exactly_once import Attempt, Comparison, Submitter, comparison, submit_once
from .._keys.worker import formats
from . import description
from .itemdata import rows_of, with_items
from .spooling import Spooler
from .withdrawal import ONLY_POSITION, Withdrawal
from .worker import submitting
from .worker.submitting import Jobs, Queued


def start_submit(
    caller: ScheddCaller,
    given: object,
    count: int | None,
    itemdata: object,
    spool: bool,
    key: object,
    issues_credentials: bool,
) -> Future[SubmitResult]:
    """Check the arguments in the caller's thread, so that a mistake raises at once, and start."""
    job = description.read(given)
    if spool:
        description.check_spoolable(given)
    if itemdata is None:
        rows = None
        text = job.text
        table = None
    else:
        rows = rows_of(itemdata)
        text, table = with_items(job, rows)

    submitter = Submitter(caller, key, spools=spool)
    submitter.register.expect_look()
    jobs = Jobs(
        text,
        count,
        table,
        spool,
        records_inputs=submitter.key.own,
        issues_credentials=issues_credentials,
    )
    label = formats.label(formats.digest(description.identity_of(job, count, rows)))
    is_same = comparison(caller, key, submitting.resolve_jobs(jobs))
    withdrawal = Withdrawal(submitter, submitter.key.id)
    attempt = partial(submitting.submit, jobs=jobs)
    return start_cluster(submitter, withdrawal, attempt, label, spool=spool, is_same=is_same)


def start_cluster(
    submitter: Submitter,
    withdrawal: Withdrawal,
    attempt: Attempt[Queued],
    label: str,
    *,
    spool: bool,
    is_same: Comparison | None = None,
    first: Plan[None] | None = None,
) -> Future[SubmitResult]:
    """Start the request, which begins with the plan `first` if one is given.

    `attempt`, `label` and `is_same` are those of `submit_once`.
    """
    attempt = withdrawal.unless_withdrawn(attempt, [ONLY_POSITION])
    plan = _queue_and_spool(submitter, attempt, label, spool, is_same, first)
    future = submitter.caller.future(plan, withdrawal.mutex, submitter.token)
    if not submitter.key.used:  # A caller who gave a key can safely repeat the submit instead.
        future._withdraw = withdrawal.withdraw
    return future


def _queue_and_spool(
    submitter: Submitter,
    attempt: Attempt[Queued],
    label: str,
    spool: bool,
    is_same: Comparison | None,
    first: Plan[None] | None,
) -> Plan[SubmitResult]:
    if first is not None:
        yield from first
    queued = yield from submit_once(submitter, attempt, label, is_same)
    if spool:
        submit_again = partial(submit_once, submitter, attempt, label)
        queued = yield from Spooler(submitter).send(queued, label, submit_again)

    first_proc = 0
    if isinstance(queued, Queued):
        first_proc = queued.first_proc
    origin = submitter.origin(submitter.cluster_of(label, queued))
    client = submitter.caller.client
    return SubmitResult(queued.cluster, first_proc, queued.size, queued.ad, origin, client)
