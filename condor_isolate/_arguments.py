"""Bring the pool's arguments into the one form that both generations of the bindings read alike."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any, Union

from ._ads.classad import ExprTree
from ._submit.results import JobId, SubmitResult
from ._wire.ids import Ids, by_cluster, constraint_for

Constraint = Union[str, bool, ExprTree, None]
Job = Union[str, int, JobId, SubmitResult]
JobSpec = Union[Job, ExprTree, Iterable[Job]]
Jobs = Union[str, JobId, SubmitResult, Iterable[Union[str, JobId, SubmitResult]]]

_ID = re.compile(r"(\d+)(?:\.(\d+))?")
_LARGEST_ID = 2**31 - 1  # HTCondor would wrap a larger number round to another job's.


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
    if _is_expression(given):
        if not str(given).strip():
            raise ValueError("job_spec is empty; to mean every job, pass 'true'")
        return str(given)
    ids = [_id_of(job) for job in _listed(given)]
    if not ids:
        raise ValueError("job_spec is an empty list")
    if as_constraint or any(proc is None for _, proc in ids):
        return constraint_for(by_cluster(ids))
    return [f"{cluster}.{proc}" for cluster, proc in ids]


def constraint_or_ids(given: Constraint | JobSpec) -> str | Ids:
    """The jobs that a read is about. An empty list of ids matches none."""
    if isinstance(given, (bool, ExprTree, type(None))) or _is_expression(given):
        return constraint(given)  # type: ignore[arg-type]
    if isinstance(given, (bytes, float, Mapping)) or not (
        isinstance(given, (int, Iterable)) or _is_submit_result(given)
    ):
        kind = type(given).__name__
        raise TypeError(f"a constraint is text, an ExprTree or the ids of jobs, not {kind}")
    return by_cluster(map(_id_of, _listed(given)))


def single_jobs(given: Jobs) -> list[JobId]:
    """Each job that is meant, in order. A cluster's number will not do, as it has no size."""
    ids: list[JobId] = []
    for job in _listed(given):
        cluster, proc = _id_of(job)
        if _is_submit_result(job):
            first = job.first_proc()
            ids += (JobId(cluster, proc) for proc in range(first, first + job.num_procs()))
        elif proc is None:
            raise ValueError(
                f"{job!r} is a cluster; pass a job's id, such as '{cluster}.0', or a SubmitResult"
            )
        else:
            ids.append(JobId(cluster, proc))
    return ids


def _is_expression(given: object) -> bool:
    return isinstance(given, (str, ExprTree)) and not _ID.fullmatch(str(given).strip())


def _is_submit_result(job: object) -> bool:
    return hasattr(job, "num_procs")  # The drop-in has a class of its own.


def _listed(given: object) -> Iterable[Any]:
    if type(given) is tuple and [type(each) for each in given] == [int, int]:
        raise ValueError(f"{given} could be one job or two clusters; pass a JobId or a list")
    if isinstance(given, Iterable) and not isinstance(given, (str, bytes, JobId, Future)):
        return given
    return [given]


def _id_of(job: Any) -> tuple[int, int | None]:
    """The cluster and the proc, which is None for a whole cluster."""
    found = _ID.fullmatch(str(job.cluster() if _is_submit_result(job) else job).strip())
    if not found or isinstance(job, float) or max(map(int, found.groups("0"))) > _LARGEST_ID:
        advice = "; pass the future's result" if isinstance(job, Future) else ""
        raise ValueError(f"{job!r:.80} is not a job's id, such as '12.0'{advice}")
    return int(found[1]), int(found[2]) if found[2] else None
