"""`JobId` and `SubmitResult`: ids that remember which jobs they stand for.

Numbers alone do not identify a job, as every schedd uses them, and uses them again. So an id from a
pool also has an `Origin`: its schedd, its cluster's *mark*, which `_daemons/worker/selections.py`
explains, and its *trail* in an event log. Pickles keep the origin, so its form there is a stored
format.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from .._ads.classad import ClassAd
from .._core.client import Client
from .._core.wire.naming import public
from .._daemons.schedd_caller import where_of
from .._daemons.worker.calling import Location, ScheddRef
from .._daemons.worker.selections import NO_MARK
from .worker.marks import Origin, SubmittedJobs
from .worker.trails import Trail

_ORIGIN_FORMAT = 1
#: An `Origin` as pickles hold it. It begins with the format's version, and has plain values only.
StoredOrigin = tuple[Any, ...]


class _Numbers(NamedTuple):
    cluster: int
    proc: int


class _Proc(int):
    """The second number within an id. Each schedd has a subclass, whose numbers equal no other's.

    An id's own `__eq__` would not do: pandas compares any tuple by its items, as in `isin` and
    `merge`. `JobId` gives out plain numbers, so users never meet this class.
    """

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, _Proc) and type(other) is not type(self):
            return False
        return int.__eq__(self, other)

    __hash__ = int.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


@cache
def _proc_type(schedd_name: str) -> type[_Proc]:
    return type("_Proc", (_Proc,), {"__slots__": ()})


@public
class JobId(_Numbers):
    """One job. It unpacks and compares as `(cluster, proc)`, and `str()` gives "cluster.proc".

    An id that a pool returns remembers its schedd, and enough to tell its job from a later one with
    the same number. Pickles keep that. Ids of two different schedds are not equal.

    Args:
        cluster: The cluster's number.
        proc: The job's number within its cluster.
        schedd: The name or the location ad of its schedd. Without it the id is *bare*, and stands
            for whichever job has that number on the schedd of the call that it is passed to.

    Raises:
        TypeError: `schedd` is neither a name nor an ad.
        ValueError: `schedd` is an ad with neither `Name` nor `MyAddress`.

    Example:
        To store an id as text, keep its schedd too::

            row = job.cluster, job.proc, job.schedd
            pool.status(JobId(*row))
    """

    _origin: Origin | None = None

    def __new__(
        cls, cluster: int, proc: int, schedd: str | Mapping[str, Any] | None = None
    ) -> JobId:
        if schedd is None:
            return tuple.__new__(cls, (cluster, proc))
        return job_id(cluster, proc, Origin(ScheddRef(where_of(schedd)), NO_MARK))

    @property
    def proc(self) -> int:
        """The job's number within its cluster."""
        return _plain_number(tuple.__getitem__(self, 1))

    def __iter__(self) -> Iterator[int]:
        return iter((self.cluster, self.proc))

    def __getitem__(self, index: Any) -> Any:
        return (self.cluster, self.proc)[index]

    @property
    def schedd(self) -> str | None:
        """The name of the job's schedd, or None for a bare id."""
        return _name_in(self._origin)

    def __str__(self) -> str:
        return f"{self.cluster}.{self.proc}"

    def _replace(self, /, **numbers: int) -> JobId:
        """A copy with another `cluster` or `proc`, on the same schedd."""
        cluster, proc = _Numbers(*self)._replace(**numbers)
        if self._origin and cluster != self.cluster:  # The mark is that of the old cluster.
            return job_id(cluster, proc, Origin(self._origin.schedd, NO_MARK))
        return job_id(cluster, proc, self._origin)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (*self, self.schedd), to_stored(self._origin)

    def __setstate__(self, stored: StoredOrigin) -> None:
        self._origin = from_stored(stored)


def job_id(cluster: int, proc: int, origin: Origin | None) -> JobId:
    """An id that remembers its origin, which the public constructor cannot be given."""
    if origin is not None and hasattr(proc, "__index__"):
        proc = _proc_type(origin.schedd.own_name.lower())(proc)
    job = tuple.__new__(JobId, (cluster, proc))
    job._origin = origin
    return job


def _plain_number(proc: int) -> int:
    if isinstance(proc, _Proc):
        return int(proc)
    return proc


@public
class SubmitResult(SubmittedJobs):
    """The jobs of one `submit` or `submit_dag`, which are all in one cluster.

    It has the methods of the bindings' `SubmitResult`: `cluster()`, `first_proc()`, `num_procs()`
    and `clusterad()`. `int(result)` is the cluster's number.

    Like a `JobId`, it remembers its schedd and which jobs it stands for, and pickles keep that.
    Pass it to `status`, `wait`, `query`, `act` and the like to mean all its jobs. Only a pool makes
    one: the constructor is private.

    Example:
        Submit three jobs, and wait for them::

            result = pool.submit({"executable": "/bin/true"}, count=3).result()
            states = [future.result() for future in pool.wait(result)]
    """

    _origin: Origin | None

    def __init__(
        self,
        cluster: int,
        first: int,
        count: int,
        ad: Any,
        origin: Origin | None,
        client: Client | None = None,
    ) -> None:
        self._ids = cluster, first, count
        self._ad = ad  # Few callers want it, so it stays JSON until one does.
        self._origin = origin
        self._client = client

    @property
    def schedd(self) -> str | None:
        """The name of the jobs' schedd. It is None in a result that 0.1.0 or 0.2.0 pickled."""
        return _name_in(self._origin)

    def clusterad(self) -> ClassAd:
        """Return the attributes that the jobs share, as a `ClassAd`.

        As in the bindings, the ad may lack what the schedd fills in, such as `Owner`. If the jobs
        were found by their key and not queued by this call, it has the attributes of one of them.
        """
        if isinstance(self._ad, bytes) and self._client:
            self._ad = self._client.readers["ad"](self._ad)
        ad: ClassAd = self._ad
        return ad

    def __reduce__(self) -> tuple[Any, ...]:
        return SubmitResult, (*self._ids, self.clusterad(), None), to_stored(self._origin)

    def __setstate__(self, stored: StoredOrigin) -> None:
        self._origin = from_stored(stored)

    def __repr__(self) -> str:
        return "SubmitResult(cluster={}, first_proc={}, num_procs={})".format(*self._ids)


def _name_in(origin: Origin | None) -> str | None:
    if origin is None:
        return None
    return origin.schedd.own_name


def to_stored(origin: Origin | None) -> StoredOrigin | None:
    if origin is None:
        return None
    schedd = origin.schedd
    where = _plain(schedd.where)
    last_seen = _plain(schedd.last_seen)
    trail = _plain(origin.trail)
    return _ORIGIN_FORMAT, where, schedd.name, schedd.answered_at, last_seen, origin.mark, trail


def _plain(value: object) -> object:
    """A record as a plain tuple, so that a pickle does not name its private class."""
    if isinstance(value, tuple):
        return tuple(value)
    return value


def from_stored(stored: StoredOrigin) -> Origin:
    if stored[0] != _ORIGIN_FORMAT:
        raise ValueError(f"this id is in format {stored[0]}, from a later condor_isolate")
    _, where, name, answered_at, last_seen, mark, trail = stored
    if isinstance(where, tuple):
        where = Location(*where)
    if last_seen is not None:
        last_seen = Location(*last_seen)
    if trail is not None:
        trail = Trail(*trail)
    return Origin(ScheddRef(where, name, answered_at, last_seen=last_seen), mark, trail)
