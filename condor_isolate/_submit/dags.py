"""`WorkerPool.submit_dag`. Its files are written within an attempt, so never for a key in use."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial

from .._client.caller import Caller
from .._client.future import Future
from .._wire import operations as ops
from .._wire.dags import look_beside
from .._wire.messages import Dag
from . import keys, quoting
from .description import text_of
from .exactly_once import Submitter
from .results import SubmitResult
from .single import start_cluster


def start_dag(
    caller: Caller, given: object, options: object, key: object, spool: bool, issues: bool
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
    label = keys.label(keys.digest(["dag", os.path.abspath(path), sorted(values.items())]))
    attempt = partial(ops.submit_dag, dag=Dag(look_beside(path), values, spool, issues))
    return start_cluster(submitter, attempt, label, spool)
