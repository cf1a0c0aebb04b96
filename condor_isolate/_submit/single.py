"""`WorkerPool.submit`: queue the one cluster that a description gives."""

from __future__ import annotations

from functools import partial

from .._core.future import Future
from .._daemons.schedd_caller import ScheddCaller
from .._jobs.ids import SubmitResult
from .._keys.exactly_once import Submitter, comparison
from .._keys.worker import formats
from . import description
from .cluster import start_cluster
from .dag import start_dag as start_dag  # `_pool.py` imports it from here.
from .itemdata import rows_of, with_items
from .withdrawal import Withdrawal
from .worker import submitting
from .worker.submitting import Jobs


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

    submitter = Submitter(caller, key)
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
