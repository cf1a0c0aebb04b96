"""`WorkerPool.submit_dag`: queue the DAGMan job that runs a DAG.

The DAG's submit file is written within an attempt, by `worker/dags.py`. A call whose key has jobs
already makes no attempt, and so never touches the files of the DAG that is running.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

from .._core.future import Future
from .._core.plans import Plan
from .._core.wire.protocol import Invocation
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.calling import ScheddRef
from .._daemons.worker.selections import Selection
from .._jobs.ids import SubmitResult
from .._keys.exactly_once import Submitter
from .._keys.settling import insist
from .._keys.worker import formats
from .._keys.worker.attempts import Stamp
from . import quoting
from .description import text_of
from .single import start_cluster
from .withdrawal import Withdrawal
from .worker import dags
from .worker.dags import Dag, DagFiles
from .worker.submitting import Queued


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

    submitter = Submitter(caller, key, spools=spool)
    submitter.register.expect_look()
    # The label goes into the job's ad, so what is digested here is a stored format.
    label = formats.label(formats.digest(["dag", os.path.abspath(path), sorted(values.items())]))
    files = _Files(submitter, path)
    # Submits of one DAG use the same files, so each waits until an earlier one is withdrawn.
    withdrawal = Withdrawal(submitter, f"DAG {os.path.abspath(path)}", files.clear)

    def attempt(schedd: ScheddRef, stamp: Stamp) -> Invocation[Queued]:
        return dags.submit_dag(schedd, stamp, Dag(files.before, values, spool, issues_credentials))

    return start_cluster(submitter, withdrawal, attempt, label, spool=spool, first=files.look())


class _Files:
    """Tells the files that this call adds beside a DAG from those that were there."""

    before: DagFiles

    def __init__(self, submitter: Submitter, path: str) -> None:
        self._submitter = submitter
        self._path = path

    def look(self) -> Plan[None]:
        """The request's first step. Any sooner, the files of a withdrawn submit could be there."""
        look = self._submitter.caller.plan(dags.files_beside(self._path))
        self.before = yield from self._submitter.keeping_doubt(look)

    def clear(self, jobs: Selection) -> Plan[None]:
        """Wait until a withdrawn DAG has left the queue, and remove the files that it added."""
        caller = self._submitter.caller
        clear = dags.clear_withdrawn(self._submitter.schedd, jobs, self.before)
        waits = 0
        while True:
            is_cleared = yield from insist(caller, clear)
            if is_cleared:
                return
            yield caller.policy.pause(waits)
            waits += 1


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
