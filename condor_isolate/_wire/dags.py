"""What parent and worker must agree on to finish a `Submit.from_dag` that was lost."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

SUBMIT_FILE = ".condor.sub"
#: The endings of the files that appear beside a DAG's file once it is submitted or runs.
_RUN_FILES = (".dagman.log", ".lib.out", ".lib.err", ".lock")


class DagFiles(NamedTuple):
    """What lay beside a DAG's file at one moment."""

    dag: str
    has_submit_file: bool
    run_files: dict[str, int]  #: by ending, the time of the last change


def look_beside(dag: str) -> DagFiles:
    times = {}
    for ending in _RUN_FILES:
        with suppress(OSError, ValueError):
            times[ending] = os.lstat(dag + ending).st_mtime_ns
    return DagFiles(dag, os.path.lexists(dag + SUBMIT_FILE), times)
