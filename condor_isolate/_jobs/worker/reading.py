"""Read jobs from the queue and the history."""

from __future__ import annotations

from typing import Any

from ..._core.wire.protocol import Ad, Replay, operation
from ..._core.worker import codec
from ..._core.worker.runtime import bindings
from ..._daemons.worker import constraints
from ..._daemons.worker.calling import Located, ScheddRef, with_schedd
from ..._daemons.worker.history import scan, stop_at
from ..._daemons.worker.selections import JobSpec, Selection, constraint_for_any
from .marks import MARK_ATTRIBUTES

_LONGEST_CONSTRAINT = 60_000  # It passes through a command line, which may have 100,000 bytes.


@operation(Replay.READ)
def query(schedd: ScheddRef, jobs: JobSpec, projection: list[str], limit: int) -> list[Ad]:
    """The queued jobs that match."""
    constraint = constraints.of_jobs(jobs)
    return with_schedd(
        schedd, lambda found: codec.ads(found.schedd.query(constraint, projection, limit=limit))
    )


@operation(Replay.READ)
def history(
    schedd: ScheddRef, jobs: JobSpec, projection: list[str], match: int, since: Any
) -> list[Ad]:
    """The records of the history that match, newest first."""
    if isinstance(since, str):
        since = stop_at(constraints.checked(since))
    if not isinstance(jobs, str):
        return with_schedd(
            schedd, lambda found: codec.ads(records_of(found, jobs, projection, match, since))
        )
    constraint = constraints.checked(jobs)
    return with_schedd(
        schedd, lambda found: codec.ads(found.schedd.history(constraint, projection, match, since))
    )


def records_of(
    found: Located,
    jobs: list[Selection],
    projection: list[str],
    limit: int,
    since: object = None,
    *,
    whole_if: str | None = None,
) -> list[Any]:
    """Up to `limit` records of these jobs, newest first.

    A record that matches `whole_if` comes for any job of its cluster.
    """
    constraint = constraint_for_any(jobs)
    if whole_if:
        whole = [each.whole_clusters() for each in jobs]
        constraint = f"({whole_if} ? {constraint_for_any(whole)} : {constraint})"
    if len(constraint) <= _LONGEST_CONSTRAINT:
        return scan(found, constraint, projection, limit, since)
    # Ask for all that lie between the first and the last, and choose among them here.
    clusters = [cluster for selection in jobs for cluster in selection.procs]
    between = f"ClusterId >= {min(clusters)} && ClusterId <= {max(clusters)}"
    if projection:  # An empty one stands for all attributes.
        projection = [*projection, "ClusterId", "ProcId", *MARK_ATTRIBUTES]
    sought = bindings.classad.ExprTree(constraint)
    ads = [ad for ad in scan(found, between, projection, -1, since) if sought.eval(ad) is True]
    if limit < 0:
        return ads
    return ads[:limit]


def id_of(ad: Any) -> tuple[int, int]:
    return ad["ClusterId"], ad["ProcId"]
