"""One submit from start to end: look for its key, queue its cluster, and send its files.

`WorkerPool.submit_dag`. Its files are written within an attempt, so never for a key in use.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial

from .._core.future import Future
from .._core.plans import Failed, Note, Plan, ReportKind
from .._core.wire.protocol import ErrorKind
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.selections import Selection
from .._jobs.ids import SubmitResult
from .._keys.exactly_once import Attempt, Comparison, Submitter, comparison, submit_once
from .._keys.settling import insist
from .._keys.worker import formats
from . import description, quoting
from .description import text_of
from .itemdata import rows_of, with_items
from .spooling import send_files
from .withdrawal import Withdrawal
from .worker import dags, submitting
from .worker.dags import Dag, DagFiles, look_beside
from .worker.submitting import Jobs, Queued


def start_submit(
    caller: ScheddCaller,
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
    label = formats.label(formats.digest(description.identity_of(job, count, rows)))
    is_same = comparison(caller, key, submitting.resolve_jobs(jobs))
    withdrawal = Withdrawal(submitter, submitter.key.id)
    attempt = withdrawal.guarded(partial(submitting.submit, jobs=jobs), [0])
    return _start(
        submitter, _submit_and_spool(submitter, attempt, label, spool, is_same), withdrawal
    )


def _start(
    submitter: Submitter, plan: Plan[SubmitResult], withdrawal: Withdrawal
) -> Future[SubmitResult]:
    future = submitter.caller.future(plan, withdrawal.mutex, submitter.token)
    if not submitter.key.used:
        future._withdraw = withdrawal.withdraw
    return future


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


def start_dag(
    caller: ScheddCaller, given: object, options: object, key: object, spool: bool, issues: bool
) -> Future[SubmitResult]:
    if not isinstance(given, (str, os.PathLike)):
        raise TypeError(f"path must be the path of a DAG's file, not {type(given).__name__}")
    if not isinstance(options, (Mapping, type(None))):
        raise TypeError(f"options must be a mapping, not {type(options).__name__}")
    path = text_of("path", given)
    if spool:  # DAGMan will look for its file in the spool.
        path = os.path.relpath(path)
        if path.startswith(os.pardir + os.sep):
            raise ValueError(f"a spooled DAG must be within the working directory, unlike {path}")
        quoting.check_spoolable(path)
    if quoting.has_macro(path):  # The bindings copy the path into a submit file, unescaped.
        raise ValueError(f"a DAG's path cannot be {path!r}: HTCondor would expand its macro")
    values = {
        str(name): value if isinstance(value, int) else text_of(name, value)
        for name, value in (options or {}).items()
    }
    submitter = Submitter(caller, key)
    submitter.register.expect_look()
    # This goes into the jobs, so it is a stored format.
    label = formats.label(formats.digest(["dag", os.path.abspath(path), sorted(values.items())]))
    before = look_beside(path)
    # The files of a DAG are its own, so a call waits until the one before it has cleared them away.
    mutex = f"DAG {os.path.abspath(path)}"
    withdrawal = Withdrawal(submitter, mutex, partial(_clear_dag_files, submitter, before))
    dag = Dag(before, values, spool, issues)
    attempt = withdrawal.guarded(partial(dags.submit_dag, dag=dag), [0])
    return _start(submitter, _submit_and_spool(submitter, attempt, label, spool, None), withdrawal)


def _clear_dag_files(submitter: Submitter, before: DagFiles, jobs: Selection) -> Plan[None]:
    """Wait until a withdrawn DAG has left the queue, and remove the files that bar a new submit."""
    clear = dags.clear_withdrawn(submitter.schedd, jobs, before)
    waits = 0
    while not (yield from insist(submitter.caller, clear)):
        yield submitter.caller.policy.pause(waits)
        waits += 1
