"""Bring the pool's arguments into the one form that both generations of the bindings read alike."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, Union

from ._ads.classad import ExprTree
from ._submit.results import JobId, SubmitResult

Constraint = Union[str, bool, ExprTree, None]
Job = Union[str, int, JobId, SubmitResult]
JobSpec = Union[Job, ExprTree, Iterable[Job]]

_ID = re.compile(r"(\d+)(?:\.(\d+))?")


def constraint(given: Constraint) -> str:
    if not isinstance(given, (str, bool, ExprTree, type(None))):
        raise TypeError(f"a constraint is text or an ExprTree, not {type(given).__name__}")
    return "true" if given is None else str(given).strip() or "true"


def projection(given: Iterable[str] | None) -> list[str]:
    names = [] if isinstance(given, str) else list(given or ())
    if isinstance(given, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"a projection is a list of attribute names, not {given!r:.80}")
    return names


def check_limit(name: str, given: object) -> None:
    if isinstance(given, bool) or not isinstance(given, int):
        raise TypeError(f"{name} must be a whole number, or -1 for no limit, not {given!r}")


def member(kind: str, given: object) -> str:
    """The name of an enum's member, given as such or as text."""
    name = getattr(given, "name", given)
    if not isinstance(name, str):
        raise TypeError(f"{kind} must be a name or a member of the bindings' enum, not {given!r}")
    return name


def jobs(given: JobSpec, *, as_constraint: bool = False) -> str | list[str]:
    """A list of "cluster.proc", or a constraint. Nothing empty passes: it could mean every job."""
    if isinstance(given, (str, ExprTree)) and not _ID.fullmatch(str(given).strip()):
        if not str(given).strip():
            raise ValueError("job_spec is empty; to mean every job, pass 'true'")
        return str(given)
    if type(given) is tuple and [type(each) for each in given] == [int, int]:
        raise ValueError(f"{given} could be one job or two clusters; pass a JobId or a list")
    several = isinstance(given, Iterable) and not isinstance(given, (str, bytes, JobId))
    ids = []
    for job in given if several else [given]:  # type: ignore[union-attr]
        found = _ID.fullmatch(str(_cluster_of(job)).strip())
        if not found or isinstance(job, float):
            raise ValueError(f"{job!r} is not a job's id, such as 12 or '12.0'")
        ids.append(found)
    if not ids:
        raise ValueError("job_spec is an empty list")
    if all(found[2] for found in ids) and not as_constraint:
        return [found[0] for found in ids]
    terms = (f"ClusterId == {f[1]}" + (f" && ProcId == {f[2]}" if f[2] else "") for f in ids)
    return " || ".join(f"({term})" for term in terms)


def _cluster_of(job: Any) -> object:
    return job.cluster() if hasattr(job, "num_procs") else job


def check_call(target: object, args: object, kwargs: object) -> None:
    if not isinstance(target, str):
        raise TypeError(f"target must be text such as 'module:function', not {target!r}")
    module, _, function = target.partition(":")
    if not module or not function:
        raise ValueError(f"target must be 'module:function', not {target!r}")
    if module == "__main__":
        raise ValueError(f"a worker cannot import the main script; move {function} to a module")
    if isinstance(args, (str, bytes, dict)):
        raise TypeError(f"args must be a tuple or a list, not {type(args).__name__}")
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise TypeError(f"kwargs must be a mapping, not {type(kwargs).__name__}")
