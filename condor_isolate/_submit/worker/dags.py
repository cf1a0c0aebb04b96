"""What parent and worker must agree on to finish a `Submit.from_dag` that was lost.

Submit a DAG: have the bindings write the submit file of its DAGMan job, and queue that.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..._core.wire.operations import Replay, operation
from ..._core.wire.values import record
from ..._core.worker.bindings import bindings
from ..._core.worker.scratch import captured
from ..._daemons.worker.calling import with_schedd
from ..._daemons.worker.locating import ScheddRef
from ..._daemons.worker.selections import Selection, constraint_for
from ..._jobs.worker.marks import KEY
from ..._keys.worker.attempts import Stamp, with_stamp
from . import issuing, submitting
from .submitting import Jobs, Queued

SUBMIT_FILE = ".condor.sub"
#: The endings of the files that appear beside a DAG's file once it is submitted or runs.
_RUN_FILES = (".dagman.log", ".lib.out", ".lib.err", ".lock")


@record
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


@record
class Dag(NamedTuple):
    """A DAG to submit."""

    before: DagFiles  #: its file, and what lay beside that when the call was made
    options: dict[str, int | str]  #: those of `Submit.from_dag`
    spool: bool
    issues_credentials: bool


def clear_lost_attempt(before: DagFiles) -> bool:
    """Remove the submit file that a lost attempt left, as the bindings would refuse it.

    Returns False, and touches no file, if the DAG has been submitted or has run since `before`.
    """
    if not look_beside(before.dag).run_files.items() <= before.run_files.items():
        return False
    if not before.has_submit_file:
        with suppress(FileNotFoundError):
            os.remove(before.dag + SUBMIT_FILE)
    return True


@operation(Replay.HARMLESS)
def clear_withdrawn(schedd: ScheddRef, jobs: Selection, before: DagFiles) -> bool:
    """Remove the files that a withdrawn DAG has added. A rescue file stays, as its nodes have run.

    Returns False, and touches no file, while DAGMan's job is queued and may still write them.
    """
    constraint = constraint_for(jobs)
    if with_schedd(schedd, lambda found: found.schedd.query(constraint, ["ProcId"], limit=1)):
        return False
    added = [ending for ending in _RUN_FILES if ending not in before.run_files]
    if not before.has_submit_file:
        added.append(SUBMIT_FILE)
    for ending in added:
        Path(before.dag + ending).unlink(missing_ok=True)
    return True


@operation(Replay.ONCE)
def submit_dag(schedd: ScheddRef, stamp: Stamp, dag: Dag) -> Queued:
    """Write a DAG's submit file, and queue its DAGMan job with the stamp.

    The key is known to have no jobs, so no file here belongs to a DAG that runs under it.
    """
    path = dag.before.dag
    file = Path(path + SUBMIT_FILE)
    commands = issuing.issue(schedd, "") if dag.issues_credentials else {}

    def queue(bound_schedd: Any, attributes: dict[str, str]) -> Queued:
        # The mark tells a file that a killed program left, with this key, from the user's own.
        mark = f"# {KEY} {attributes[KEY]}\n"
        was_there = dag.before.has_submit_file and file.exists() and mark not in _text_of(file)
        if not clear_lost_attempt(dag.before._replace(has_submit_file=was_there)):
            raise RuntimeError(
                f"{path} was submitted by someone else meanwhile, and not by this call"
            )
        try:
            description = _write_submit_file(dag)
            text = _text_of(file)
            with file.open("a") as appending:
                appending.write(mark)
            if dag.spool:
                commands.update(_for_spooling(path, description))
            return submitting.queue(Jobs(text, spool=dag.spool), commands, bound_schedd, attributes)
        except Exception:
            clear_lost_attempt(dag.before._replace(has_submit_file=was_there))
            raise

    return with_stamp(schedd, stamp, queue)


def _write_submit_file(dag: Dag) -> Any:
    """DAGMan prints its reasons for a refusal, so they are added to the error."""
    options = dict(dag.options)
    import shutil  # It is slow to import, and few workers need it.

    installed = shutil.which("condor_dagman", path=str(bindings.htcondor.param.get("BIN")))
    if installed and not shutil.which("condor_dagman"):  # The bindings look only in PATH.
        if not {"dagman", "dagmanpath"} & set(map(str.lower, options)):
            options["dagman"] = installed
    with captured(1) as stdout, captured(2) as stderr:
        try:
            return bindings.htcondor.Submit.from_dag(dag.before.dag, options)
        except (KeyError, TypeError):  # These name a bad option.
            raise
        except Exception as error:
            printed = (stdout() + stderr()).decode(errors="replace")
            error.args = (f"{dag.before.dag} was not submitted: {error}\n{printed}".strip(),)
            raise


def _for_spooling(path: str, description: Any) -> dict[str, str]:
    """DAGMan will run in the spool, so it needs its file there, and the files that this names."""
    base = os.path.dirname(path) if "-usedagdir" in description["arguments"].lower().split() else ""
    paths = {os.path.normpath(each) for each in (path, *_possible_paths(path, base))}
    files = [each for each in paths if not each.startswith(("/", "../")) and os.path.isfile(each)]
    listed = [*sorted(files), *filter(None, [description.get("transfer_input_files", "")])]
    return {
        "transfer_input_files": ",".join(listed),
        "preserve_relative_paths": "true",
        "transfer_executable": "false",
    }


def _possible_paths(dag: str, base: str) -> Iterator[str]:
    """Each word of the DAG as a path from `base`, and from the DIR of the node on its line."""
    lines = [line.split() for line in _text_of(Path(dag)).splitlines()]
    directories = {}
    for words in lines:
        for position in range(2, len(words) - 1):
            if words[position].upper() == "DIR":
                node = words[2] if words[0].upper() == "SUBDAG" else words[1]
                directories[node] = words[position + 1]
    for words in lines:
        if words and words[0].upper() != "PARENT":  # Such a line names many nodes, and no file.
            for directory in {directories.get(word, "") for word in words}:
                yield from (os.path.join(base, directory, word) for word in words)


def _text_of(file: Path) -> str:
    return file.read_text("utf-8", "surrogateescape")
