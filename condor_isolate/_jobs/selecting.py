"""Work out which jobs a caller means. Every call that takes ids goes through here.

An id that a pool returned remembers its schedd and its cluster's mark (see `ids.py`). A
*bare* id has only its numbers, and belongs to the schedd of the call. So the ids of one call are
divided into *parts*, one for each schedd, and each part goes to a worker as selections.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple, Union

from .._ads.classad import ExprTree
from .._core.options import plain_number
from .._core.plans import Plan
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker import calling
from .._daemons.worker.locating import Location, ScheddRef
from .._daemons.worker.selections import NO_MARK, Selection, by_cluster
from .ids import JobId, SubmitResult, from_stored
from .worker.marks import MARK_ATTRIBUTES, Origin, mark_of

Job = Union[str, int, JobId, SubmitResult]
JobSpec = Union[Job, ExprTree, Iterable[Job]]
Jobs = Union[str, JobId, SubmitResult, Iterable[Union[str, JobId, SubmitResult]]]

_ID = re.compile(r"(\d+)(?:\.(\d+))?")
_LARGEST_ID = 2**31 - 1  # HTCondor would wrap a larger number round to another job's.


class Chosen(NamedTuple):
    """One job that the caller means, or all the jobs of a cluster."""

    cluster: int
    proc: int | None  #: None for the whole cluster
    origin: Origin | None  #: None for a bare id

    @property
    def mark(self) -> str:
        return NO_MARK if self.origin is None else self.origin.mark


class Part(NamedTuple):
    """Those of a call's jobs that are on one schedd."""

    caller: ScheddCaller  #: for that schedd
    jobs: list[Chosen]
    positions: list[int]  #: of each job among all those of the call


# Reading the caller's argument


def is_constraint(given: object) -> bool:
    return isinstance(given, (str, ExprTree)) and not _ID.fullmatch(str(given).strip())


def can_hold_ids(given: object) -> bool:
    given = plain_number(given)
    if isinstance(given, (bytes, float, Mapping)):
        return False
    return isinstance(given, (int, Iterable)) or _is_submit_result(given)


def jobs_or_clusters(given: object) -> list[Chosen]:
    """Each id that is given. A `SubmitResult` stands for its whole cluster."""
    return [_chosen(job) for job in _listed(given)]


def single_jobs(given: Jobs) -> list[Chosen]:
    """Each job that is meant, in order. A cluster's number will not do, as it has no size."""
    jobs: list[Chosen] = []
    for job in _listed(given):
        chosen = _chosen(job)
        if chosen.proc is not None:
            jobs.append(chosen)
        elif _is_submit_result(job):
            procs = range(job.first_proc(), job.first_proc() + job.num_procs())
            jobs += (Chosen(chosen.cluster, proc, chosen.origin) for proc in procs)
        else:
            raise ValueError(
                f"{job!r} is a cluster; pass a job's id, such as '{chosen.cluster}.0', or a "
                "SubmitResult"
            )
    return jobs


def _listed(given: object) -> Iterable[Any]:
    if not isinstance(given, Iterable) or isinstance(given, (str, bytes, JobId, Future)):
        return [given]
    if hasattr(given, "columns"):
        raise ValueError("a table does not say which jobs are meant; pass a list of JobIds")
    if _may_be_a_row(given):
        numbers = tuple(map(plain_number, given))
        raise ValueError(f"{numbers} could be one job or two clusters; pass a JobId or a list")
    return given


def _may_be_a_row(given: Any) -> bool:
    """Whether this could be the numbers of one job, as a row of a table or a database has them."""
    is_array = hasattr(given, "dtype")
    if not (is_array or isinstance(given, tuple)):
        return False
    labels = given.keys() if hasattr(given, "keys") else getattr(given, "_fields", ())
    if len(given) != 2 and not any(isinstance(label, str) for label in labels):
        return False
    return all(type(plain_number(each)) is int for each in given)


def _chosen(job: Any) -> Chosen:
    if type(job) is JobId and job._origin and job._origin.mark:  # A schedd gave these numbers.
        if type(job.proc) is int and 0 <= job.proc <= _LARGEST_ID:
            return Chosen(job.cluster, job.proc, job._origin)
    text = str(job.cluster() if _is_submit_result(job) else job)
    found = _ID.fullmatch(text.strip())
    if not found or isinstance(job, float) or max(map(int, found.groups("0"))) > _LARGEST_ID:
        advice = "; pass the future's result" if isinstance(job, Future) else ""
        raise ValueError(f"{job!r:.80} is not a job's id, such as '12.0'{advice}")
    proc = int(found[2]) if found[2] else None
    return Chosen(int(found[1]), proc, _origin_of(job))


def _is_submit_result(job: object) -> bool:
    return hasattr(job, "num_procs")  # The drop-in has a class of its own.


def _origin_of(job: Any) -> Origin | None:
    if isinstance(job, (JobId, SubmitResult)):
        return job._origin
    if stored := getattr(job, "_proxy_schedd", None):  # The drop-in's result has its ad for a mark.
        ad = job.clusterad()
        attributes = {name: ad[name] for name in MARK_ATTRIBUTES if name in ad}
        return from_stored(stored)._replace(mark=mark_of(attributes) if attributes else NO_MARK)
    return None


# Dividing the jobs among their schedds


def by_schedd(caller: ScheddCaller, jobs: list[Chosen]) -> list[Part]:
    """Raises `ValueError` if the caller has named a schedd, and an id is of another.

    Two parts can still turn out to be of one schedd, as `merged` finds out.
    """
    parts: dict[Hashable, Part] = {}
    of_schedd: dict[ScheddRef | None, Part] = {}
    for position, job in enumerate(jobs):
        remembered = None if job.origin is None else job.origin.schedd
        part = of_schedd.get(remembered)
        if part is None:
            route = _route(caller, job)
            key = route_key(route or ScheddRef(caller.where))
            if key not in parts:
                parts[key] = Part(caller.to(route) if route else caller, [], [])
            part = of_schedd[remembered] = parts[key]
        part.jobs.append(job)
        part.positions.append(position)
    return list(parts.values()) or [Part(caller, [], [])]


def route_key(schedd: ScheddRef) -> Hashable:
    """Equal for references that surely lead to one schedd."""
    if isinstance(schedd.where, Location) and schedd.where.name:
        return schedd.where
    return schedd.where, schedd.name, schedd.last_seen


def _route(caller: ScheddCaller, job: Chosen) -> ScheddRef | None:
    """The way to a job's schedd, or None if that is the caller's own way."""
    if job.origin is None:
        return None
    remembered, given = job.origin.schedd, caller.where
    if given is None or given == remembered.where:
        return remembered
    name = given.name if isinstance(given, Location) else given
    if name is None:  # Only an address is given, so the worker must ask who answers there.
        return ScheddRef(given, remembered.own_name)
    if not _is_called(remembered, name):
        raise ValueError(
            f"job {job.cluster}.{job.proc or 0} is on schedd {remembered.own_name!r}, not on "
            f"{name!r}; leave out schedd=, as the id knows its own"
        )
    if isinstance(given, str) and given.lower() != remembered.own_name.lower():
        return remembered  # Here, a name without its domain may stand for another schedd.
    return None


def _is_called(schedd: ScheddRef, name: str) -> bool:
    """HTCondor completes a host's name with its domain, so a name may lack that."""
    given = f"{name.lower()}."
    known = (f"{each.lower()}." for each in (schedd.own_name, schedd.name) if each)
    return any(each.startswith(given) or given.startswith(each) for each in known)


def merged(parts: list[Part]) -> Plan[list[Part]]:
    """Join the parts that reach one schedd by different ways, so that no job is met twice."""
    if len(parts) == 1:
        return parts
    by_address: dict[str, Part] = {}
    for part in parts:
        address = yield from part.caller.plan(calling.own_address(part.caller.schedd))
        joined = by_address.setdefault(address, Part(part.caller, [], []))
        joined.jobs.extend(part.jobs)
        joined.positions.extend(part.positions)
    return list(by_address.values())


def selections(jobs: Iterable[Chosen]) -> list[Selection]:
    """The jobs of one schedd, in as few selections as their marks allow."""
    clusters: dict[tuple[int, str], list[tuple[int, int | None]]] = {}
    for job in jobs:
        clusters.setdefault((job.cluster, job.mark), []).append((job.cluster, job.proc))
    found: list[Selection] = []
    uses: dict[int, int] = {}  # how many selections have each number so far
    for (cluster, mark), ids in clusters.items():
        index = uses.get(cluster, 0)
        uses[cluster] = index + 1
        if index == len(found):
            found.append(Selection({}, {}))
        found[index].procs.update(by_cluster(ids))
        if mark:
            found[index].marks[cluster] = mark
    return found
