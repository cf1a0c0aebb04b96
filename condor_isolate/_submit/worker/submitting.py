"""Queue one cluster for `submit`, `submit_many` or `submit_dag`. Start with `queue`.

The other operations here only read: what a description resolves to, and what the schedd allows.
"""

from __future__ import annotations

import logging
import re
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from ..._core.wire.protocol import ErrorKind, Replay, operation
from ..._core.wire.values import record
from ..._core.worker import codec
from ..._core.worker.runtime import ClassifiedError, attribute, bindings
from ..._daemons.worker.calling import Located, ScheddRef, with_schedd
from ..._jobs.worker.marks import COUNT, RESOLVED
from ..._jobs.worker.trails import Trail, trail_of
from ..._keys.worker.attempts import Stamp, with_stamp
from ..._keys.worker.formats import resolved_value
from . import issuing, items, limits
from .items import NOTHING, Statement, Table
from .language import INCLUDE, SUBMIT_FILE
from .spooling import NO_TRANSFER_YET, unsent_result

# When the schedd builds jobs late, one bad job stalls its cluster and nobody is told. So a site's
# default of late building applies only to clusters that would keep the schedd busy for long.
# No group of `submit_many` is larger than this, unless it has `max_idle`.
_BUILT_AT_ONCE = 1000
_SITES_WARNING = re.compile(r"(?s)(?:Submit succeeded with warning: )?(?:\w+:0:)+(.*\S)")
_SUCCESS_COMMANDS = ("success_exit_code", "MY.JobSuccessExitCode")
_NO_LIMIT = 2**31  # more jobs than a cluster can number


@record
class Jobs(NamedTuple):
    """The jobs of one cluster, as the parent describes them."""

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
    trail: Trail | None = None


@record
class SubmitLimits(NamedTuple):
    max_jobs: int
    builds_late: bool  #: whether late materialisation is allowed


@operation(Replay.ONCE)
def submit(schedd: ScheddRef, stamp: Stamp, jobs: Jobs) -> Queued:
    """Queue one cluster, with the stamp on its jobs."""
    commands: dict[str, str] = {}

    def issue_credentials() -> None:
        if jobs.issues_credentials:
            _parsed(jobs.text)  # Report a mistake in the text as such, before `issue` meets it.
            commands.update(issuing.issue(schedd, jobs.text))

    return with_stamp(schedd, stamp, partial(queue, jobs, commands), first=issue_credentials)


def queue(jobs: Jobs, commands: dict[str, str], found: Located, stamp: dict[str, str]) -> Queued:
    """Submit the jobs, with these further commands, and with the attributes of the stamp."""
    submit = _parsed(jobs.text)
    statement = _statement(submit, jobs)
    if not statement.jobs:
        raise ValueError(f"'queue {submit.getQArgs()}' has no items, so there is no job to submit")
    if jobs.records_inputs:
        stamp = {**stamp, RESOLVED: resolved_value(None, _digest(submit, jobs.text, statement))}
    if jobs.spool:
        commands = dict([*commands.items(), NO_TRANSFER_YET])
    for name, value in commands.items():
        submit[name] = value
    for name, value in stamp.items():
        submit[f"MY.{name}"] = f'"{value}"'

    table = jobs.table
    if statement.columns:
        table = statement.table()
    count = statement.count_each
    total = count
    if table:
        total *= table.size

    with ExitStack() as cleanup:
        is_late = _choose_when_to_build(submit, total, jobs.spool, cleanup)
        late_total = None
        if is_late:  # The bindings will not know how many jobs such a cluster has.
            late_total = total
            submit[f"MY.{COUNT}"] = str(total)
        elif count > 1 and items.is_early_v2():
            table = items.with_steps(submit, table, count)
            count = 1
        rows = None
        if table:
            rows = items.attach(submit, table, cleanup)
        if bindings.v1:
            if is_late and rows is None:  # Without a row, 23.0 ignores the count.
                rows = iter([{"condor_isolate_first": b"x"}])
            with limits.named(found, total), _logging_sites_warnings(found):
                result = found.schedd.submit(submit, count, jobs.spool, None, rows)
        else:
            if not table:
                submit.setQArgs("01")  # 24.0 fails on anything shorter, and `count` overrides it.
            if "\\" in jobs.text or "@=" in jobs.text or INCLUDE.search(jobs.text):
                _escape_for_v2(submit)
            with limits.named(found, total), _logging_sites_warnings(found):
                result = found.schedd.submit(submit, count, jobs.spool)

    shares_success = total == 1 or not _success_may_vary(submit)
    reply = _outcome(result, late_total, stamp.get(RESOLVED), shares_success)
    if jobs.spool:
        unsent_result[:] = [result]
    return reply


@contextmanager
def _logging_sites_warnings(found: Located) -> Iterator[None]:
    """Log what the schedd says of a submit that it accepts, as `condor_submit` would print it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    for warning in caught:
        from_site = _SITES_WARNING.match(str(warning.message))
        if from_site:
            logging.getLogger("submit").warning('schedd "%s" warns: %s', found.name, from_site[1])
        else:
            print(warning.message, file=sys.stderr)


def _choose_when_to_build(submit: Any, total: int, spool: bool, cleanup: ExitStack) -> bool:
    """Return whether the schedd is to build the jobs late. If not, see to it that it does not."""
    asks_for_late = items.is_late(submit)
    # A held job that is not built yet cannot be released, and from 25.13 on it is not even held.
    is_held = _is_held(submit)
    if asks_for_late:
        if spool:
            raise ValueError(
                "jobs that the schedd builds late, as with max_idle, cannot be spooled"
            )
        if not is_held:
            return True
        items.build_at_once(submit)
    if total > 1 and items.late_by_default():
        if total > _BUILT_AT_ONCE and not spool and not is_held:
            return True
        cleanup.enter_context(items.building_at_once())
    return False


def _outcome(result: Any, size: int | None, resolved: str | None, shares_success: bool) -> Queued:
    """Describe the new cluster. It is queued, so an error here leaves the submit in doubt."""
    try:
        ad = result.clusterad()
        trail = trail_of(partial(attribute, ad), int(time.time()), shares_success=shares_success)
        encoded = codec.ad_json(ad).encode()
        if size is None:
            size = result.num_procs()
        return Queued(result.cluster(), result.first_proc(), size, encoded, resolved, trail)
    except Exception as error:
        raise ClassifiedError(error, ErrorKind.IN_DOUBT) from None


def _success_may_vary(submit: Any) -> bool:
    """Whether a macro can give each job another exit code for success."""
    return any("$" in submit.get(name, "") for name in _SUCCESS_COMMANDS)


def _is_held(submit: Any) -> bool:
    """Whether any of its jobs may be held. A macro can give each another value."""
    return not re.fullmatch(r"(?i)|f(alse)?|no?|0", submit.get("hold", "").strip())


def _parsed(text: str) -> Any:
    try:
        return bindings.htcondor.Submit(text)
    except Exception as error:  # The bindings' message is empty, or names a C++ function.
        error.args = (f"the description is not valid submit language. {error}".strip(),)
        raise


def _statement(submit: Any, jobs: Jobs) -> Statement:
    """The caller's items replace the whole statement, its number included."""
    written = ""
    if not jobs.table:
        written = submit.getQArgs()
    return items.resolve(submit, written, jobs.text, jobs.count_each)


def _digest(submit: Any, text: str, statement: Statement) -> str:
    """Covers what the text does not show: its items, what it includes, and its file's name."""
    if not (text.startswith(SUBMIT_FILE) or INCLUDE.search(text)):
        return statement.digest()
    commands = {name.lower(): value for name, value in items.commands_of(submit).items()}
    if not any(SUBMIT_FILE in value.upper() for value in commands.values()):
        commands.pop(SUBMIT_FILE.lower(), None)
    return statement.digest(sorted(commands.items()))


def _escape_for_v2(submit: Any) -> None:
    """Keep values intact that end in a backslash, or that have several lines.

    v2 writes each of `submit.items()` out again as "name = value", unescaped, and parses that.
    """
    pairs = []
    for name, value in items.commands_of(submit).items():
        value = re.sub(r"(?m)(?<=\\)$", NOTHING, value)
        if "\n" in value:  # The " = " that v2 adds lands in a comment.
            tag = "condor_isolate_end"
            name = f"{name} @={tag}\n{value}\n@{tag}\n#"
            value = ""
        pairs.append((name, value))
    submit.items = lambda: pairs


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
    if not statement.jobs:
        return resolved_value(None, "")
    return resolved_value(None, _digest(submit, text, statement))


@operation(Replay.READ)
def submit_limits(schedd: ScheddRef) -> SubmitLimits:
    """What the schedd allows in one submit."""

    def ask(found: Located) -> SubmitLimits:
        setting = found.settings().get
        late = str(setting("SCHEDD_ALLOW_LATE_MATERIALIZE")).lower() != "false"
        max_jobs = int(setting("MAX_JOBS_PER_SUBMISSION") or _NO_LIMIT)
        return SubmitLimits(max_jobs, late)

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
