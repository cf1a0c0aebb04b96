"""Submit a description that came through the futures API."""

from __future__ import annotations

import re
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from ..._core.wire.operations import Replay, operation
from ..._core.wire.protocol import ErrorKind
from ..._core.wire.values import record
from ..._core.worker import codec
from ..._core.worker.bindings import bindings
from ..._core.worker.state import ClassifiedError
from ..._daemons.worker.calling import with_schedd
from ..._daemons.worker.locating import Located, ScheddRef
from ..._jobs.worker.marks import COUNT, RESOLVED
from ..._keys.worker.attempts import Stamp, with_stamp
from ..._keys.worker.formats import resolved_value
from . import issuing, items, statements
from .items import NOTHING, Table
from .language import INCLUDE, SUBMIT_FILE
from .spooling import unsent_result
from .statements import Statement

# When the schedd builds jobs late, one bad job stalls its cluster and nobody is told. So a site's
# default of late building applies only to clusters that would keep the schedd busy for long.
# No group of `submit_many` is larger than this, unless it has `max_idle`.
_BUILT_AT_ONCE = 1000


@record
class Jobs(NamedTuple):
    """The jobs of one cluster, as the futures API describes them."""

    text: str  #: in the submit language
    count_each: int | None = None  #: It overrides the number in the queue statement.
    table: Table | None = None  #: It replaces the queue statement.
    spool: bool = False
    #: Whether the jobs record what the text resolved to, for a later call with the same key.
    records_inputs: bool = False
    issues_credentials: bool = False


@record
class Queued(NamedTuple):
    """The cluster that a submit queued."""

    cluster: int
    first_proc: int
    size: int
    ad: bytes  #: the cluster's ad, as JSON, since few callers read it
    resolved: str | None = None  #: as in `Found`


@record
class SubmitLimits(NamedTuple):
    max_jobs: int
    builds_late: bool  #: whether late materialisation is allowed


def _outcome(result: Any, count: int | None, resolved: str | None) -> Queued:
    """Describe the new cluster. It is queued, so an error here leaves the submit in doubt."""
    try:
        ad = codec.ad_json(result.clusterad()).encode()
        return Queued(
            result.cluster(), result.first_proc(), count or result.num_procs(), ad, resolved
        )
    except Exception as error:
        raise ClassifiedError(error, ErrorKind.IN_DOUBT) from None


@operation(Replay.ONCE)
def submit(schedd: ScheddRef, stamp: Stamp, jobs: Jobs) -> Queued:
    """Queue one cluster, with the stamp on its jobs."""
    commands = {}
    if jobs.issues_credentials:
        _parsed(jobs.text)  # It explains a mistake in the text.
        commands = issuing.issue(schedd, jobs.text)
    return with_stamp(schedd, stamp, partial(queue, jobs, commands))


def queue(jobs: Jobs, commands: dict[str, str], schedd: Any, stamp: dict[str, str]) -> Queued:
    """Submit the jobs, with these further commands."""
    text, table, spooled = jobs.text, jobs.table, jobs.spool
    submit = _parsed(text)
    statement = _statement(submit, jobs)
    if not statement.jobs:
        raise ValueError(f"'queue {submit.getQArgs()}' has no items, so there is no job to submit")
    if jobs.records_inputs:
        stamp = {**stamp, RESOLVED: resolved_value(None, _digest(submit, text, statement))}
    for name, value in commands.items():
        submit[name] = value
    for name, value in stamp.items():
        submit[f"MY.{name}"] = f'"{value}"'
    if statement.columns:
        table = statement.table()
    count = statement.count_each
    total = count * (table.size if table else 1)
    late = items.is_late(submit)
    # A held job that is not built yet cannot be released, and from 25.13 on it is not even held.
    must_be_built_now = _is_held(submit)
    if late and spooled:
        raise ValueError("jobs that the schedd builds late, as with max_idle, cannot be spooled")
    if late and must_be_built_now:
        items.build_at_once(submit)
        late = False
    with ExitStack() as cleanup:
        if not late and total > 1 and items.late_by_default():
            late = total > _BUILT_AT_ONCE and not (spooled or must_be_built_now)
            if not late:
                cleanup.enter_context(items.building_at_once())
        if late:
            submit[f"MY.{COUNT}"] = str(total)
        elif count > 1 and items.is_early_v2():
            table, count = items.with_steps(submit, table, count), 1
        rows = items.attach(submit, table, cleanup) if table else None
        if bindings.v1:
            if late and rows is None:
                rows = iter([{"condor_isolate_first": b"x"}])  # Without, 23.0 ignores the count.
            result = schedd.submit(submit, count, spooled, None, rows)
        else:
            if not table:
                submit.setQArgs("01")  # 24.0 fails on anything shorter, and `count` overrides it.
            if "\\" in text or "@=" in text or INCLUDE.search(text):
                _protect(submit)
            result = schedd.submit(submit, count, spooled)
    reply = _outcome(result, total if late else None, stamp.get(RESOLVED))
    if spooled:
        unsent_result[:] = [result]
    return reply


def _is_held(submit: Any) -> bool:
    """Whether any of its jobs may be held. A macro can give each another value."""
    return not re.fullmatch(r"(?i)|f(alse)?|no?|0", submit.get("hold", "").strip())


@operation(Replay.READ)
def resolve_jobs(jobs: Jobs) -> str:
    """What `submit` would store in `RESOLVED`, or only its beginning if the inputs are gone."""
    text = jobs.text
    try:
        submit = _parsed(text)
    except Exception:  # This very text was once submitted, so what it includes is to blame.
        return resolved_value(None, "")
    try:
        statement = _statement(submit, jobs)
    except FileNotFoundError:
        return resolved_value(None, "")
    return resolved_value(None, _digest(submit, text, statement) if statement.jobs else "")


def _parsed(text: str) -> Any:
    try:
        return bindings.htcondor.Submit(text)
    except Exception as error:  # The bindings' message is empty, or names a C++ function.
        error.args = (f"the description is not valid submit language. {error}".strip(),)
        raise


def _statement(submit: Any, jobs: Jobs) -> Statement:
    """The caller's items replace the whole statement, its number included."""
    return statements.resolve(
        submit, "" if jobs.table else submit.getQArgs(), jobs.text, jobs.count_each
    )


def _digest(submit: Any, text: str, statement: Statement) -> str:
    """Covers what the text does not show: its items, what it includes, and its file's name."""
    if not (text.startswith(SUBMIT_FILE) or INCLUDE.search(text)):
        return statement.digest()
    commands = {name.lower(): value for name, value in items.commands_of(submit).items()}
    if not any(SUBMIT_FILE in value.upper() for value in commands.values()):
        commands.pop(SUBMIT_FILE.lower(), None)
    return statement.digest(sorted(commands.items()))


def _protect(submit: Any) -> None:
    """v2 writes each command out again as "name = value", unescaped, and parses that."""
    pairs = []
    for name, value in items.commands_of(submit).items():
        value = re.sub(r"(?m)(?<=\\)$", NOTHING, value)
        if "\n" in value:  # The " = " that v2 adds lands in a comment.
            tag = "condor_isolate_end"
            name, value = f"{name} @={tag}\n{value}\n@{tag}\n#", ""
        pairs.append((name, value))
    submit.items = lambda: pairs


@operation(Replay.READ)
def submit_limits(schedd: ScheddRef) -> SubmitLimits:
    """What the schedd allows in one submit."""

    def ask(found: Located) -> SubmitLimits:
        setting = found.settings().get
        late = str(setting("SCHEDD_ALLOW_LATE_MATERIALIZE")).lower() != "false"
        return SubmitLimits(int(setting("MAX_JOBS_PER_SUBMISSION") or 2**31), late)

    return with_schedd(schedd, ask)


@operation(Replay.READ)
def submit_rules(schedd: ScheddRef) -> str:
    """The text of the schedd's submit requirements and job transforms."""

    def ask(found: Located) -> str:
        settings = found.settings()
        kinds = ("SUBMIT_REQUIREMENT_", "JOB_TRANSFORM_")
        names = [name for name in settings.keys() if name.upper().startswith(kinds)]
        # A factory does not apply the attributes that the submitter's own settings add.
        added = str(bindings.htcondor.param.get("SUBMIT_ATTRS", ""))
        return "\n".join([added, *(settings.get(name) or "" for name in names)])

    return with_schedd(schedd, ask)
