"""Pack jobs into clusters without changing any of them. No I/O.

A cluster is one description with a row of items for each job. Not every set of jobs can be written
that way: a job inherits what it lacks from the cluster's first job, some commands are read only
once, and others add attributes or not depending on their value.

So only the commands in `_FORMS`, and custom attributes, may vary within a cluster. Each may vary
only among values of one *form*, which means values that give a job the same set of attributes. Jobs
have the same *shape* if they differ in nothing else, and the jobs of one shape are a *group*.

Start with `groups`. `cut` then divides a group into clusters, and `cluster_of` writes each. A
cluster that the schedd builds late has further limits, which `late.py` explains.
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

# A label lists its cluster's positions, as runs of equal steps. It is in each job's ad, so it must
# stay short.
_MAX_RUNS = 200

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
# The attributes above, and others that HTCondor reads itself. None varies within a cluster.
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
_NEVER_SHARED = re.compile(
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
# A job's numbers depend on its cluster, so a job that refers to them goes alone.
_ID_MACROS = set("cluster clusterid process procid node item itemindex row step".split())
_ID_ATTRIBUTES = re.compile(r"(?i)\b(ProcId|ClusterId|TotalSubmitProcs)\b")
_VARIABLE_NAMES = re.compile(r'[" ](\w+)=')
_MACRO = re.compile(r"\$(?P<function>\w*)\((?P<name>[^)]*)")  # as in $(name) or $INT(name)

Matcher = Callable[[str], "re.Match[str] | None"]


# Finding the groups


def as_commands(job: Description) -> Description:
    """Turn text that has only `name = value` lines into commands, so that it can be grouped.

    Any other job is returned as it is. Raises `ValueError` if the text queues more than one job.
    """
    if job.source is None:
        return job
    start = min(queue_statements(job.source), default=len(job.source))
    statement = job.source[start:].partition("\n")[0].strip()
    if statement.lower().split() not in ([], ["queue"], ["queue", "1"]):
        raise ValueError(
            f"each description of submit_many is one job, but this says {statement!r}; use submit"
        )
    names = []
    values = []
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


def groups(jobs: dict[int, Description]) -> list[list[int]]:
    """The positions of the jobs, by shape, in order of first appearance."""
    shapes: dict[Hashable, list[int]] = {}
    for position, job in jobs.items():
        shape = shape_of(job)
        if shape is None:
            shape = position  # No other job has this one.
        shapes.setdefault(shape, []).append(position)
    found = []
    for positions in shapes.values():
        if len(positions) > 1 and not can_share(jobs[positions[0]]):
            found += [[position] for position in positions]
        else:
            found.append(positions)
    return sorted(found)


def shape_of(job: Description) -> Hashable | None:
    """A value that is equal for jobs of the same shape, or None if this job must go alone."""
    matchers = _matchers(job.names)
    if matchers is None:
        return None
    forms: list[object] = list(job.values)  # A value that has no form must be equal in all jobs.
    for index, matcher in matchers:
        value = job.values[index]
        if type(value) is Quoted:
            forms[index] = value.form
        elif found := matcher(value):
            if found.lastgroup == "merged":
                # A job's environment is merged into the first job's, so it must set the same names.
                forms[index] = tuple(_VARIABLE_NAMES.findall(value))
            else:
                forms[index] = found.lastindex
    # HTCondor sets other attributes if output and error go to the same file.
    return job.names, tuple(forms), _same_streams(job)


@lru_cache(256)
def _matchers(names: tuple[str, ...]) -> list[tuple[int, Matcher]] | None:
    """The index and the pattern of each command that may vary, or None if the job goes alone."""
    lowered = [name.lower() for name in names]
    if not names or len(set(lowered)) < len(names) or any(map(_NEVER_SHARED.fullmatch, lowered)):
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
    fixed = (commands.keys() - varying - _ID_MACROS) | {"dollar"}
    text = "\n".join(value for value in job.values if type(value) is not Quoted) + "\n"
    if _ID_ATTRIBUTES.search(text) or "\\\n" in text:
        return False
    for macro in _MACRO.finditer(text):
        if macro["function"] or macro["name"].lower() not in fixed:
            return False
    return True


# Groups that the schedd builds late


def can_be_built_late(job: Description, series: tuple[int, ...]) -> bool:
    """Whether bindings of this series can leave all the job's commands to the schedd.

    A name that the job uses as a macro is taken for a variable of the job's own, and not a command.
    """
    if any(late.is_too_new(name.lower(), series) for name in job.names):
        return False
    text = "\n".join(job.values)
    variables = {macro["name"].lower() for macro in _MACRO.finditer(text)}
    commands = zip(map(str.lower, job.names), job.values)
    return all(late.is_safe(name, value) or name in variables for name, value in commands)


def split_for_late_building(
    positions: list[int], jobs: dict[int, Description], rules: str
) -> list[list[int]]:
    """Split a group so that no attribute that the schedd's `rules` mention varies within a part.

    The schedd applies its transforms and requirements only to the first job of a cluster that it
    builds late. A later job would miss its transforms, and one that fails a requirement would stall
    the rest without an error. The attributes of `_needed_alike` may not vary either.
    """
    names = [name.lower() for name in jobs[positions[0]].names]
    mentioned = " ".join([rules, *_needed_alike(names)])
    indices = []
    for index, name in enumerate(names):
        if re.search(rf"(?i)\b({_attribute_pattern(name)})\b", mentioned):
            indices.append(index)
    if not indices:
        return [positions]
    parts: dict[tuple[str, ...], list[int]] = {}
    for position in positions:
        values = tuple(jobs[position].values[index] for index in indices)
        parts.setdefault(values, []).append(position)
    return list(parts.values())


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
    if command in _ATTRIBUTES:
        return _ATTRIBUTES[command]
    return re.escape(command.replace("_", ""))


# Turning a group into clusters


def cut(positions: Sequence[int], size: int) -> Iterator[list[int]]:
    """Divide a group into clusters of at most `size` jobs, each with a short label."""
    part: list[int] = []
    runs = 0
    step = 0
    for position in positions:
        if part and position - part[-1] != step:
            runs += 1
            step = position - part[-1]
        if len(part) == size or runs > _MAX_RUNS:
            yield part
            part = []
            runs = 0
        part.append(position)
    yield part


def cluster_of(jobs: Sequence[Description], more_commands: Iterable[tuple[str, str]]) -> Jobs:
    """The cluster that gives `jobs`, which have one shape. Each value that varies is a column."""
    values = list(jobs[0].values)
    columns: dict[str, tuple[str, ...]] = {}
    for index, cells in enumerate(zip(*(job.values for job in jobs))):
        if cells.count(cells[0]) < len(cells):
            name = f"condor_isolate_column{len(columns)}"
            values[index] = f"$({name})"
            columns[name] = cells
    text = written([*zip(jobs[0].names, values), *more_commands])
    if not columns:
        return Jobs(text, len(jobs))
    rows = zip(*columns.values())
    return Jobs(text, 1, table_of(list(columns), rows))
