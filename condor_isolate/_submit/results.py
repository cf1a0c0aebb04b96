"""What submits return."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._ads.classad import ClassAd
from .._client.client import Client
from .._wire.jobs import SubmittedJobs


class JobId(NamedTuple):
    """One job. `str()` gives HTCondor's "cluster.proc"."""

    cluster: int
    proc: int

    def __str__(self) -> str:
        return f"{self.cluster}.{self.proc}"


class SubmitResult(SubmittedJobs):
    """The jobs of one submit."""

    def __init__(
        self, cluster: int, first: int, count: int, ad: Any, client: Client | None
    ) -> None:
        self._ids = cluster, first, count
        self._ad = ad  # Few callers want it, so it stays JSON until one does.
        self._client = client

    def clusterad(self) -> ClassAd:
        """The attributes that the jobs share. For jobs found by their key, those of one of them."""
        if isinstance(self._ad, bytes) and self._client:
            self._ad = self._client.readers["ad"](self._ad)
        ad: ClassAd = self._ad
        return ad

    def __reduce__(self) -> tuple[Any, ...]:
        return SubmitResult, (*self._ids, self.clusterad(), None)

    def __repr__(self) -> str:
        return "SubmitResult(cluster={}, first_proc={}, num_procs={})".format(*self._ids)
