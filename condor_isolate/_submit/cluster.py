"""The request of `submit` and `submit_dag`: queue one cluster under a key, and send its files."""

from __future__ import annotations

from functools import partial

from .._core.future import Future
from .._core.plans import Plan
from .._jobs.ids import SubmitResult
from .._keys.exactly_once import Attempt, Comparison, Submitter, submit_once
from .spooling import Spooler
from .withdrawal import ONLY_POSITION, Withdrawal
from .worker.submitting import Queued


def start_cluster(
    submitter: Submitter,
    withdrawal: Withdrawal,
    attempt: Attempt[Queued],
    label: str,
    *,
    spool: bool,
    is_same: Comparison | None = None,
) -> Future[SubmitResult]:
    """Start the request. `attempt`, `label` and `is_same` are those of `submit_once`."""
    attempt = withdrawal.unless_withdrawn(attempt, [ONLY_POSITION])
    plan = _queue_and_spool(submitter, attempt, label, spool, is_same)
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
) -> Plan[SubmitResult]:
    queued = yield from submit_once(submitter, attempt, label, is_same)
    if spool:
        submit_again = partial(submit_once, submitter, attempt, label)
        queued = yield from Spooler(submitter).send(queued, label, submit_again)

    first_proc = 0
    if isinstance(queued, Queued):
        first_proc = queued.first_proc
    origin = submitter.origin(submitter.mark_for(label, queued))
    client = submitter.caller.client
    return SubmitResult(queued.cluster, first_proc, queued.size, queued.ad, origin, client)
