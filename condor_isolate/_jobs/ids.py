"""What submits return: ids that remember which job they are."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._ads.classad import ClassAd
from .._core.client import Client
from .._core.wire.naming import public
from .._daemons.schedd_caller import where_of
from .._daemons.worker.locating import Location, ScheddRef
from .._daemons.worker.selections import NO_MARK
from .worker.marks import Origin, SubmittedJobs

_ORIGIN_FORMAT = 1
#: An `Origin` as pickles hold it. It begins with the format's version, and has plain values only.
StoredOrigin = tuple[Any, ...]


class _Numbers(NamedTuple):
    cluster: int
    proc: int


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
    """

    _origin: Origin | None = None

    def __new__(
        cls, cluster: int, proc: int, schedd: str | Mapping[str, Any] | None = None
    ) -> JobId:
        job = tuple.__new__(cls, (cluster, proc))
        if schedd is not None:
            job._origin = Origin(ScheddRef(where_of(schedd)), NO_MARK)
        return job

    @property
    def schedd(self) -> str | None:
        """The name of the job's schedd, or None for a bare id."""
        return _name_in(self._origin)

    def __str__(self) -> str:
        return f"{self.cluster}.{self.proc}"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, JobId) and self._origin and other._origin:
            if str(self.schedd).lower() != str(other.schedd).lower():
                return False
        return tuple.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def _replace(self, /, **numbers: int) -> JobId:
        cluster, proc = _Numbers(*self)._replace(**numbers)
        if self._origin and cluster != self.cluster:
            return job_id(cluster, proc, self._origin._replace(mark=NO_MARK))
        return job_id(cluster, proc, self._origin)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(self), to_stored(self._origin)

    def __setstate__(self, stored: StoredOrigin) -> None:
        self._origin = from_stored(stored)


def job_id(cluster: int, proc: int, origin: Origin | None) -> JobId:
    job = tuple.__new__(JobId, (cluster, proc))
    job._origin = origin
    return job


@public
class SubmitResult(SubmittedJobs):
    """The jobs of one submit. Like a `JobId`, it remembers which jobs they are."""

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
        """The name of the jobs' schedd. It is None in what releases before 0.3.0 pickled."""
        return _name_in(self._origin)

    def clusterad(self) -> ClassAd:
        """The attributes that the jobs share. For jobs found by their key, those of one of them."""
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
    return None if origin is None else origin.schedd.own_name


def to_stored(origin: Origin | None) -> StoredOrigin | None:
    if origin is None:
        return None
    schedd = origin.schedd
    where = tuple(schedd.where) if isinstance(schedd.where, Location) else schedd.where
    last_seen = schedd.last_seen and tuple(schedd.last_seen)
    return _ORIGIN_FORMAT, where, schedd.name, schedd.answered_at, last_seen, origin.mark


def from_stored(stored: StoredOrigin) -> Origin:
    if stored[0] != _ORIGIN_FORMAT:
        raise ValueError(f"this id is in format {stored[0]}, from a later condor_isolate")
    _, where, name, answered_at, last_seen, mark = stored
    if isinstance(where, tuple):
        where = Location(*where)
    if last_seen is not None:
        last_seen = Location(*last_seen)
    return Origin(ScheddRef(where, name, answered_at, last_seen=last_seen), mark)
