"""Pack jobs into clusters without changing any of them. No I/O.

A cluster is one description with a row of items for each job. But a job inherits what it lacks from
the cluster's first, some commands are read only once, and others add attributes or not depending on
their value. So only the commands listed here may vary, and only among values of one *form*, which
lead to the same attributes. Jobs have the same *shape* if they differ in nothing else. A cluster
that the schedd builds late has further limits, which `late.py` explains.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache

from . import late
from .description import NAME, Description, written
from .quoting import Quoted
from .worker.items import table_of
from .worker.language import queue_statements
from .worker.submitting import Jobs

_MAX_RUNS = 200  # Each job's ad lists its cluster's positions, so that list must stay short.

# For each command that may vary, a pattern of its safe values. A value's form is the number of the
# regex group that it matches. The patterns admit only values that HTCondor can surely parse,
# because a schedd that builds a job late would not report the error.
_WORD = r"""[^"'$\\]"""
_OLD_STYLE = r'[^"$\\]+'
_NEW_STYLE = rf'''"(?:{_WORD}|""|'(?:{_WORD}|""|'')+'(?!'))+"'''
_FILE = r"[\w.+=@#%~-]+"
_PATH = rf"({_FILE})|((?!/dev/)/?(?:{_FILE}/)*{_FILE})"
# A request for one unit or less is left out of Requirements.
_SIZE = r"((?!1$)[1-9][0-9]{0,8}|(?!1 ?M)[1-9][0-9]{0,5} ?[MG]B?)"
_LITERAL = r'(-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?|true|false|"[^"$\\]*")'
_SETTING = r"[A-Za-z_][A-Za-z0-9_]*=[^\s;\"'$\\]+"
_FORMS = {
    "arguments": rf'({_OLD_STYLE})|(?!"\s*"$)({_NEW_STYLE})',
    "environment": rf'(?P<merged>"{_SETTING}(?: {_SETTING})*")',
    "output": _PATH,
    "error": _PATH,
    "log": _PATH,
    "priority": r"(-?[0-9]{1,9})",
    "request_cpus": r"(1)|([1-9][0-9]{0,5})",
    "request_memory": _SIZE,
    "request_disk": _SIZE,
    "batch_name": r"""([^"'$\\]+)""",
    "description": r"""([^"'$\\]+)""",
}
# Custom attributes that hold for a whole cluster. Common input files are staged once for each
# cluster, or for each DAG, under an id that does not tell one job's list from another's.
_PER_CLUSTER = (
    r"my\.(owner|user|osuser|ntdomain|jobuniverse|jobset.*|projectname|x509.*|dagmanjobid"
    r"|common(input|transfer).*|_x_.*|.*catalog.*|editedclusterattrs|firstjobmatchdate)"
)
# Those, and others that HTCondor reads itself. They never vary within a cluster.
_RESERVED = re.compile(
    rf"{_PER_CLUSTER}|my\.(cmd|iwd|(initial)?jobstatus|a(cct|ccounting)group.*|request.*|require.*"
    r"|want.*|transfer.*|nice.*|m..hosts|.*image|.*size|container.*|(is)?ocu.*"
    # Requirements is derived from these, and a job that is built late gets the first job's.
    r"|cudaversion|docker.*|(dont)?encrypt.*(files|directory)|filesystemdomain|gpus(min|max).*"
    r"|output(destination|directory)|preserverelativepaths|shouldtransferfiles|whentotransferoutput"
    r"|deferral.*|jarfiles|runasowner|scheddinterval|tooldaemon.*)"
)
# The attributes that a command sets, where they are not its name without the underscores.
_ATTRIBUTES = {
    "arguments": "args|arguments",
    "environment": "env|environment",
    "output": "out",
    "error": "err",
    "log": "userlog",
    "priority": "jobprio",
    "batch_name": "jobbatchname",
    "description": "jobdescription",
}
# A job with one of these commands gets a cluster of its own.
_LONERS = re.compile(
    # These make one job of a whole cluster, or would apply to the cluster as a whole.
    r"machine_count|node_count|.*max_idle|max_materialize|(my\.)?jobmaterialize.*"
    # HTCondor derives attributes from these, but sees them only from a cluster's second job on.
    r"|my\.(cron.*|deferraltime|env|executablesize|jobstarterlog|niceuser|ocuwanted"
    r"|containeriscommon|successcheckpointexitcode|transfer(in|out|err))"
)
# Commands that let a job share a cluster only with these values. HTCondor corrects a short lease,
# and the transfer of a stream that has no file, in the first job alone. What holds for a whole
# cluster must be a literal, as an expression could refer to an attribute that varies.
_SHARABLE = {
    "universe": "vanilla|local|scheduler|docker|container|java",
    "job_?lease_?duration": "0|[2-9][0-9]|[1-9][0-9]{2,}",
    "transfer(_input|_output|_error|in|out|err)": "false",
    _PER_CLUSTER: _LITERAL,
}
_ID_MACROS = set("cluster clusterid process procid node item itemindex row step".split())
_IDS = re.compile(r"(?i)\b(ProcId|ClusterId|TotalSubmitProcs)\b")
_NAMES = re.compile(r'[" ](\w+)=')
_MACRO = re.compile(r"\$(\w*)\(([^)]*)")

Matcher = Callable[[str], "re.Match[str] | None"]


def as_commands(job: Description) -> Description:
    """Text that is only `name = value` lines, as commands. Raises unless it makes one job."""
    if job.source is None:
        return job
    start = min(queue_statements(job.source), default=len(job.source))
    statement = job.source[start:].partition("\n")[0].strip() or "queue"
    if statement.lower().split() not in (["queue"], ["queue", "1"]):
        raise ValueError(
            f"each description of submit_many is one job, but this says {statement!r}; use submit"
        )
    names, values = [], []
    for line in job.source[:start].split("\n"):
        name, equals, value = line.partition("=")
        if line.endswith("\\") or not line.replace("\t", "").isprintable():
            return job
        if line.strip() and not line.lstrip().startswith("#"):
            if not equals or not NAME.fullmatch(name.strip()):
                return job
            names.append(name.strip().replace("+", "MY."))
            values.append(value.strip())
    return Description(tuple(names), tuple(values))


def shape_of(job: Description) -> Hashable | None:
    """A value that is equal for jobs of the same shape, or None if this job must go alone."""
    matchers = _matchers(job.names)
    if matchers is None:
        return None
    forms: list[object] = list(job.values)
    for index, matcher in matchers:
        if type(value := job.values[index]) is Quoted:
            forms[index] = value.form
        elif found := matcher(value):
            # A job's environment is merged into the first job's, so it must set the same names.
            names = found.lastgroup and _NAMES.findall(found[0])
            forms[index] = tuple(names) if names else found.lastindex
    # HTCondor sets other attributes if output and error go to the same file.
    return job.names, tuple(forms), _same_streams(job)


@lru_cache(256)
def _matchers(names: tuple[str, ...]) -> list[tuple[int, Matcher]] | None:
    """The index and the pattern of each command that may vary, or None if the job goes alone."""
    lowered = [name.lower() for name in names]
    if not names or len(set(lowered)) < len(names) or any(map(_LONERS.fullmatch, lowered)):
        return None
    return [
        (index, re.compile(_FORMS.get(name, _LITERAL)).fullmatch)
        for index, name in enumerate(lowered)
        if name in _FORMS or (name.startswith("my.") and not _RESERVED.fullmatch(name))
    ]


@lru_cache(256)
def _streams(names: tuple[str, ...]) -> list[int]:
    return [index for index, name in enumerate(names) if name.lower() in ("output", "error")]


def _same_streams(job: Description) -> bool:
    streams = _streams(job.names)
    return len(streams) == 2 and job.values[streams[0]] == job.values[streams[1]]


def can_share(job: Description) -> bool:
    """Whether the job's other commands would mean the same at any position in any cluster."""
    commands = dict(zip(map(str.lower, job.names), job.values))
    for names, values in _SHARABLE.items():
        for name in filter(re.compile(names).fullmatch, commands):
            if not re.fullmatch(values, commands[name].lower()):
                return False
    varying = {job.names[index].lower() for index, _ in _matchers(job.names) or ()}
    fixed = commands.keys() - varying - _ID_MACROS | {"dollar"}
    text = "\n".join(value for value in job.values if type(value) is not Quoted) + "\n"
    if _IDS.search(text) or "\\\n" in text:
        return False
    return all(not macro[1] and macro[2].lower() in fixed for macro in _MACRO.finditer(text))


def groups(jobs: dict[int, Description]) -> list[list[int]]:
    """The positions of the jobs, by shape, in order of first appearance."""
    shapes: dict[Hashable, list[int]] = {}
    for position, job in jobs.items():
        shapes.setdefault(shape_of(job) or position, []).append(position)
    found = []
    for positions in shapes.values():
        if len(positions) > 1 and not can_share(jobs[positions[0]]):
            found += [[position] for position in positions]
        else:
            found.append(positions)
    return sorted(found)


def pinned(positions: list[int], jobs: dict[int, Description], text: str) -> list[list[int]]:
    """Split a group into parts that the schedd can build late.

    `text` has the schedd's own rules. No attribute that it mentions varies within a part.
    """
    first = jobs[positions[0]]
    names = [name.lower() for name in first.names]
    text = " ".join([text, *_needed_alike(names)])
    indices = []
    for index, name in enumerate(names):
        if re.search(rf"(?i)\b({_attribute_pattern(name)})\b", text):
            indices.append(index)
    if not indices:
        return [positions]
    parts: dict[tuple[str, ...], list[int]] = {}
    for position in positions:
        parts.setdefault(tuple(jobs[position].values[i] for i in indices), []).append(position)
    return list(parts.values())


def can_be_built_late(job: Description) -> bool:
    """A name that the job uses as a macro is taken for a variable of its own, and no command."""
    text = "\n".join(job.values)
    variables = {macro[2].lower() for macro in _MACRO.finditer(text)}
    commands = zip(map(str.lower, job.names), job.values)
    return all(late.is_safe(name, value) or name in variables for name, value in commands)


def _needed_alike(names: list[str]) -> Iterator[str]:
    """The attributes that must not vary among jobs with these commands, if they are built late."""
    set_by_commands = "|".join(_attribute_pattern(name) for name in names if name in _FORMS)
    for name in names:
        if name in late.DEPENDENT:
            yield late.DEPENDENT[name]
        elif name.startswith("my.") and re.fullmatch(set_by_commands, name[3:]):
            # A custom attribute overrides a command, but the schedd is not sent one that is fixed.
            yield name[3:]


def _attribute_pattern(command: str) -> str:
    """A pattern for the attributes that a command sets, in lower case."""
    if command.startswith("my."):
        return re.escape(command[3:])
    return _ATTRIBUTES.get(command) or re.escape(command.replace("_", ""))


def cut(positions: Sequence[int], size: int) -> Iterator[list[int]]:
    """Divide a group into clusters of at most `size` jobs, each with a short label."""
    part: list[int] = []
    runs = step = 0
    for position in positions:
        if part and position - part[-1] != step:
            runs, step = runs + 1, position - part[-1]
        if len(part) == size or runs > _MAX_RUNS:
            yield part
            part, runs = [], 0
        part.append(position)
    yield part


def _column(number: int) -> str:
    return f"condor_isolate_column{number}"


def cluster_of(jobs: Sequence[Description], more: Iterable[tuple[str, str]]) -> Jobs:
    """The one cluster that gives `jobs`, which must all have one shape."""
    values = list(jobs[0].values)
    columns: list[tuple[str, ...]] = []
    for index, cells in enumerate(zip(*(job.values for job in jobs))):
        if cells.count(cells[0]) < len(cells):
            values[index] = f"$({_column(len(columns))})"
            columns.append(cells)
    text = written([*zip(jobs[0].names, values), *more])
    if not columns:
        return Jobs(text, len(jobs))
    return Jobs(
        text, 1, table_of([_column(number) for number in range(len(columns))], zip(*columns))
    )
