"""Submit a DAG: have the bindings write the submit file of its DAGMan job, and queue that.

Of the DAG language, this file reads only the words of each line and a node's `DIR`, and only to
find the files that a spooled DAG must take along. The bindings cannot list those files:
`Submit.from_dag` describes only DAGMan's own job, and DAGMan reads the nodes once it runs.

The bindings refuse a DAG whose submit file exists. So this file also clears away what a lost or a
withdrawn attempt has left beside the DAG's file, and takes care to remove nothing else.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..._core.wire.protocol import Replay, operation
from ..._core.wire.values import record
from ..._core.worker.runtime import bindings
from ..._core.worker.scratch import captured
from ..._daemons.worker.calling import Located, ScheddRef, with_schedd
from ..._daemons.worker.selections import Selection, constraint_for
from ..._jobs.worker.marks import KEY
from ..._keys.worker.attempts import Stamp, with_stamp
from . import issuing, submitting
from .submitting import Jobs, Queued

_SUBMIT_ENDING = ".condor.sub"
#: The endings of the files that appear beside a DAG's file once it is submitted or runs.
_RUN_ENDINGS = (".dagman.log", ".lib.out", ".lib.err", ".lock")


@record
class DagFiles(NamedTuple):
    """What lay beside a DAG's file at one moment."""

    dag: str
    has_submit_file: bool
    run_files: dict[str, int]  #: by ending, the time of the last change


def look_beside(dag: str) -> DagFiles:
    times = {}
    for ending in _RUN_ENDINGS:
        with suppress(OSError, ValueError):
            times[ending] = os.lstat(dag + ending).st_mtime_ns
    return DagFiles(dag, os.path.lexists(dag + _SUBMIT_ENDING), times)


@operation(Replay.READ)
def files_beside(dag: str) -> DagFiles:
    return look_beside(dag)


@record
class Dag(NamedTuple):
    """A DAG to submit."""

    before: DagFiles  #: its file, and what lay beside that when the request began
    options: dict[str, int | str]  #: those of `Submit.from_dag`
    spool: bool
    issues_credentials: bool


def clear_lost_attempt(before: DagFiles) -> bool:
    """Remove the submit file that a lost attempt left, as the bindings would refuse it.

    Returns False, and touches no file, if the DAG has been submitted or has run since `before`.
    """
    for ending, changed_at in look_beside(before.dag).run_files.items():
        if before.run_files.get(ending) != changed_at:
            return False
    if not before.has_submit_file:
        with suppress(FileNotFoundError):
            os.remove(before.dag + _SUBMIT_ENDING)
    return True


@operation(Replay.HARMLESS)
def clear_withdrawn(schedd: ScheddRef, jobs: Selection, before: DagFiles) -> bool:
    """Remove the files that a withdrawn DAG has added. A rescue file stays, as its nodes have run.

    Returns False, and touches no file, while DAGMan's job is queued and may still write them.
    """
    constraint = constraint_for(jobs)
    if with_schedd(schedd, lambda found: found.schedd.query(constraint, ["ProcId"], limit=1)):
        return False
    added = [ending for ending in _RUN_ENDINGS if ending not in before.run_files]
    if not before.has_submit_file:
        added.append(_SUBMIT_ENDING)
    for ending in added:
        Path(before.dag + ending).unlink(missing_ok=True)
    return True


@operation(Replay.ONCE)
def submit_dag(schedd: ScheddRef, stamp: Stamp, dag: Dag) -> Queued:
    """Write a DAG's submit file, and queue its DAGMan job with the stamp.

    The key is known to have no jobs, so no file here belongs to a DAG that runs under it.
    """
    path = dag.before.dag
    file = Path(path + _SUBMIT_ENDING)
    commands: dict[str, str] = {}

    def issue_credentials() -> None:
        if dag.issues_credentials:
            commands.update(issuing.issue(schedd, ""))

    def queue(found: Located, attributes: dict[str, str]) -> Queued:
        # This comment tells a file that a killed program left, with this key, from the user's own.
        comment = f"# {KEY} {attributes[KEY]}\n"
        is_users = dag.before.has_submit_file and file.exists() and comment not in _text_of(file)
        before = dag.before._replace(has_submit_file=is_users)
        if not clear_lost_attempt(before):
            raise RuntimeError(
                f"{path} was submitted by someone else meanwhile, and not by this call"
            )
        try:
            description = _write_submit_file(dag)
            text = _text_of(file)
            with file.open("a") as appending:
                appending.write(comment)
            if dag.spool:
                commands.update(_for_spooling(path, description))
            return submitting.queue(Jobs(text, spool=dag.spool), commands, found, attributes)
        except Exception:
            clear_lost_attempt(before)
            raise

    return with_stamp(schedd, stamp, queue, first=issue_credentials)


def _write_submit_file(dag: Dag) -> Any:
    """Return the bindings' `Submit`. They print why they refuse a DAG, so errors quote that."""
    import shutil  # It is slow to import, and few workers need it.

    options = dict(dag.options)
    installed = shutil.which("condor_dagman", path=str(bindings.htcondor.param.get("BIN")))
    if installed and not shutil.which("condor_dagman"):  # The bindings look only in PATH.
        if not any(name.lower() in ("dagman", "dagmanpath") for name in options):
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
    """The commands that send the DAG's file, and the files that it names, to the spool."""
    base = ""
    if "-usedagdir" in description["arguments"].lower().split():
        base = os.path.dirname(path)
    paths = {os.path.normpath(each) for each in (path, *_possible_paths(path, base))}
    files = [each for each in paths if not each.startswith(("/", "../")) and os.path.isfile(each)]
    files.sort()
    if already_listed := description.get("transfer_input_files", ""):
        files.append(already_listed)
    return {
        "transfer_input_files": ",".join(files),
        "preserve_relative_paths": "true",
        "transfer_executable": "false",
    }


def _possible_paths(dag: str, base: str) -> Iterator[str]:
    """Each word of the DAG as a path from `base`, and from the DIR of the node on its line.

    Trying every word needs no list of the DAG commands that name files.
    """
    lines = [line.split() for line in _text_of(Path(dag)).splitlines()]
    directories = _node_directories(lines)
    for words in lines:
        if words and words[0].upper() != "PARENT":  # Such a line names many nodes, and no file.
            for directory in {directories.get(word, "") for word in words}:
                for word in words:
                    yield os.path.join(base, directory, word)


def _node_directories(lines: list[list[str]]) -> dict[str, str]:
    """The DIR of each node that has one, as in "JOB name file DIR directory"."""
    directories = {}
    for words in lines:
        for position in range(2, len(words) - 1):
            if words[position].upper() == "DIR":
                node = words[1]
                if words[0].upper() == "SUBDAG":  # "SUBDAG EXTERNAL name file"
                    node = words[2]
                directories[node] = words[position + 1]
    return directories


def _text_of(file: Path) -> str:
    return file.read_text("utf-8", "surrogateescape")
