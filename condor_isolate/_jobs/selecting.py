"""Work out which jobs a caller means. Every call that takes ids goes through here.

An id that a pool returned remembers its schedd and its cluster's mark (see `ids.py`). A *bare* id
has only its numbers, and belongs to the schedd of the call. So the ids of one call are divided into
*parts*, one for each schedd, and each part goes to a worker as selections.

A call may have 100,000 ids, so what is done for each id is kept short.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol, Union

from .._ads.classad import ExprTree
from .._core.options import plain_number
from .._core.plans import Plan
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker import calling
from .._daemons.worker.calling import Location, ScheddRef
from .._daemons.worker.selections import NO_MARK, Selection, by_cluster
from .ids import JobId, SubmitResult, from_stored
from .worker.marks import MARK_ATTRIBUTES, Origin, mark_of
from .worker.trails import trail_of


class _Result(Protocol):
    """A `SubmitResult` of a pool or of the drop-in."""

    def cluster(self) -> int: ...
    def first_proc(self) -> int: ...
    def num_procs(self) -> int: ...


Job = Union[str, int, JobId, _Result]
GivenJobs = Union[Job, ExprTree, Iterable[Job]]
Jobs = Union[str, JobId, _Result, Iterable[Union[str, JobId, _Result]]]

_ID = re.compile(r"(\d+)(?:\.(\d+))?")
_LARGEST_ID = 2**31 - 1  # HTCondor would wrap a larger number round to another job's.


class Chosen(NamedTuple):
    """One job that the caller means, or all the jobs of a cluster."""

    cluster: int
    proc: int | None  #: None for the whole cluster
    origin: Origin | None  #: None for a bare id

    @property
    def mark(self) -> str:
        if self.origin is None:
            return NO_MARK
        return self.origin.mark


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
    if hasattr(given, "keys"):
        labels = given.keys()
    else:
        labels = getattr(given, "_fields", ())
    if len(given) != 2 and not any(isinstance(label, str) for label in labels):
        return False
    return all(type(plain_number(each)) is int for each in given)


def _chosen(job: Any) -> Chosen:
    # An id with a mark got its cluster's number from a schedd, so it need not be parsed as text.
    if type(job) is JobId and job._origin and job._origin.mark:
        if type(job.proc) is int and 0 <= job.proc <= _LARGEST_ID:
            return Chosen(job.cluster, job.proc, job._origin)
    if _is_submit_result(job):
        text = str(job.cluster())
    else:
        text = str(job)
    found = _ID.fullmatch(text.strip())
    if not found or isinstance(job, float):
        raise _not_an_id(job)
    cluster = int(found[1])
    proc = None
    if found[2]:
        proc = int(found[2])
    if cluster > _LARGEST_ID or (proc is not None and proc > _LARGEST_ID):
        raise _not_an_id(job)
    return Chosen(cluster, proc, _origin_of(job))


def _not_an_id(job: object) -> ValueError:
    message = f"{job!r:.80} is not a job's id, such as '12.0'"
    if isinstance(job, Future):
        message += "; pass the future's result"
    return ValueError(message)


def _is_submit_result(job: object) -> bool:
    return hasattr(job, "num_procs")  # The drop-in has a class of its own.


def _origin_of(job: Any) -> Origin | None:
    if isinstance(job, (JobId, SubmitResult)):
        return job._origin
    stored = getattr(job, "_proxy_schedd", None)
    if not stored:
        return None
    # The drop-in's `SubmitResult` remembers only its schedd, but its ad gives the rest.
    ad = job.clusterad()
    attributes = {name: ad[name] for name in MARK_ATTRIBUTES if name in ad}
    mark = NO_MARK
    if attributes:
        mark = mark_of(attributes)
    return from_stored(stored)._replace(mark=mark, trail=trail_of(ad.get))


# Dividing the jobs among their schedds


def by_schedd(caller: ScheddCaller, jobs: list[Chosen]) -> list[Part]:
    """Divide the jobs into parts. There is at least one part, even if there are no jobs.

    Two parts can still turn out to be of one schedd, as `merged` finds out. Raises `ValueError` if
    the caller has named a schedd, and an id is of another.
    """
    if not jobs:
        return [Part(caller, [], [])]
    by_route: dict[Hashable, Part] = {}
    by_remembered: dict[ScheddRef | None, Part] = {}  # It spares most jobs the call of `_route`.
    for position, job in enumerate(jobs):
        remembered = None
        if job.origin is not None:
            remembered = job.origin.schedd
        part = by_remembered.get(remembered)
        if part is None:
            part = _part_for(caller, _route(caller, job), by_route)
            by_remembered[remembered] = part
        part.jobs.append(job)
        part.positions.append(position)
    return list(by_route.values())


def _part_for(caller: ScheddCaller, route: ScheddRef | None, parts: dict[Hashable, Part]) -> Part:
    """The part for the jobs that are reached by `route`. A new one is added to `parts`."""
    key = route_key(route or ScheddRef(caller.where))
    if key not in parts:
        if route is not None:
            caller = caller.to(route)
        parts[key] = Part(caller, [], [])
    return parts[key]


def route_key(schedd: ScheddRef) -> Hashable:
    """Equal for references that surely lead to one schedd."""
    if isinstance(schedd.where, Location) and schedd.where.name:
        return schedd.where
    return schedd.where, schedd.name, schedd.last_seen


def _route(caller: ScheddCaller, job: Chosen) -> ScheddRef | None:
    """The way to a job's schedd, or None if that is the caller's own way."""
    if job.origin is None:
        return None
    remembered = job.origin.schedd
    given = caller.where
    if given is None or given == remembered.where:
        return remembered
    if isinstance(given, Location):
        name = given.name
    else:
        name = given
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
    """The jobs of one schedd, in as few selections as their marks allow.

    That is one selection, unless two clusters have the same number and different marks.
    """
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
