"""`WorkerPool.submit_dag`: queue the DAGMan job that runs a DAG.

The DAG's submit file is written within an attempt, by `worker/dags.py`. A call whose key has jobs
already makes no attempt, and so never touches the files of the DAG that is running.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial

from .._core.future import Future
from .._core.plans import Plan
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.selections import Selection
from .._jobs.ids import SubmitResult
from .._keys.exactly_once import Submitter
from .._keys.settling import insist
from .._keys.worker import formats
from . import quoting
from .description import text_of
from .single import start_cluster
from .withdrawal import Withdrawal
from .worker import dags
from .worker.dags import Dag, DagFiles, look_beside


def start_dag(
    caller: ScheddCaller,
    given: object,
    options: object,
    key: object,
    spool: bool,
    issues_credentials: bool,
) -> Future[SubmitResult]:
    """Check the arguments in the caller's thread, so that a mistake raises at once, and start."""
    if not isinstance(given, (str, os.PathLike)):
        raise TypeError(f"path must be the path of a DAG's file, not {type(given).__name__}")
    if options is None:
        options = {}
    if not isinstance(options, Mapping):
        raise TypeError(f"options must be a mapping, not {type(options).__name__}")
    path = _checked_path(text_of("path", given), spool)
    values = {str(name): _option_value(name, value) for name, value in options.items()}

    submitter = Submitter(caller, key)
    submitter.register.expect_look()
    # The label goes into the job's ad, so what is digested here is a stored format.
    label = formats.label(formats.digest(["dag", os.path.abspath(path), sorted(values.items())]))
    before = look_beside(path)
    # Submits of one DAG use the same files, so each waits until an earlier one is withdrawn.
    mutex = f"DAG {os.path.abspath(path)}"
    withdrawal = Withdrawal(submitter, mutex, partial(_clear_files, submitter, before))
    attempt = partial(dags.submit_dag, dag=Dag(before, values, spool, issues_credentials))
    return start_cluster(submitter, withdrawal, attempt, label, spool=spool)


def _checked_path(path: str, spool: bool) -> str:
    if spool:  # DAGMan will look for its file in the spool, so the path must be relative.
        path = os.path.relpath(path)
        if path.startswith(os.pardir + os.sep):
            raise ValueError(f"a spooled DAG must be within the working directory, unlike {path}")
        quoting.check_spoolable(path)
    if quoting.has_macro(path):  # The bindings copy the path into a submit file, unescaped.
        raise ValueError(f"a DAG's path cannot be {path!r}: HTCondor would expand its macro")
    return path


def _option_value(name: object, value: object) -> int | str:
    if isinstance(value, int):
        return value
    return text_of(name, value)


def _clear_files(submitter: Submitter, before: DagFiles, jobs: Selection) -> Plan[None]:
    """Wait until a withdrawn DAG has left the queue, and remove the files that bar a new submit."""
    clear = dags.clear_withdrawn(submitter.schedd, jobs, before)
    waits = 0
    while True:
        is_cleared = yield from insist(submitter.caller, clear)
        if is_cleared:
            return
        yield submitter.caller.policy.pause(waits)
        waits += 1
