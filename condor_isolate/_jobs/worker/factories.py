"""Read how far the schedd is with the clusters that it builds late.

A *factory* in the schedd builds such a cluster's jobs a few at a time. Its state is in the
cluster's own ad, which has no ProcId, and which a query returns only with `IncludeClusterAd`.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ..._core.wire.protocol import Replay, operation
from ..._core.wire.values import record
from ..._core.worker.runtime import UNREADABLE, attribute, bindings
from ..._daemons.worker import constraints
from ..._daemons.worker.calling import ScheddRef, with_schedd
from .marks import COUNT

# Values of JobMaterializePaused
HELD = 1
_NO_MORE_ITEMS = 2
REMOVED = 3

IS_FACTORY = "(ProcId =?= undefined && JobMaterializeDigestFile =!= undefined)"
IS_REMOVED = f"(JobMaterializePaused =?= {REMOVED})"
FIELDS = [
    COUNT,
    "ClusterId",
    "JobMaterializeLimit",
    "JobMaterializeMaxIdle",
    "JobMaterializeNextProcId",
    "JobMaterializePaused",
    "JobMaterializePauseReason",
    "JobsHeld",
    "JobsIdle",
    "JobsPresent",
    "JobsRunning",
    "TotalSubmitProcs",
]


@record
class FactoryState(NamedTuple):
    """A cluster whose jobs the schedd builds late."""

    cluster: int
    built: int
    total: int | None  #: None if nobody has counted its jobs
    finished: bool
    has_room: bool  #: whether its limits allow another job now
    is_blocked: bool  #: whether jobs that are neither idle nor running use up one of those limits
    paused: int  #: the schedd's code for why it builds no jobs, or 0
    reason: str | None  #: for the pause

    def unbuilt(self, procs: list[int]) -> list[int]:
        """Those of `procs` that are jobs of this cluster, and that the schedd has not built."""
        if self.finished:
            return []
        end = self.total or math.inf
        return [proc for proc in procs if self.built <= proc < end]


@operation(Replay.READ)
def factory_states(schedd: ScheddRef, constraint: str) -> list[FactoryState]:
    """How far the schedd is with each matching cluster whose jobs it builds late."""
    constraint = constraints.checked(constraint)
    wanted = f"{IS_FACTORY} && !{IS_REMOVED} && ({constraint})"
    options = bindings.enum("QueryOpt", "IncludeClusterAd")
    ads = with_schedd(schedd, lambda found: found.schedd.query(wanted, FIELDS, opts=options))
    return [state_of(ad) for ad in ads]


def state_of(ad: Any) -> FactoryState:
    """Read a cluster's own ad, which has at least `FIELDS`."""
    fields = {name: _evaluated(ad, name) for name in FIELDS}
    numbers = {name: value for name, value in fields.items() if type(value) is int}
    built = numbers.get("JobMaterializeNextProcId", 0)
    total = numbers.get(COUNT, numbers.get("TotalSubmitProcs"))
    paused = numbers.get("JobMaterializePaused", 0)
    idle = numbers.get("JobsIdle", 0)
    held = numbers.get("JobsHeld", 0)
    present = numbers.get("JobsPresent", 0)
    inactive = present - idle - numbers.get("JobsRunning", 0)  # These stay until someone acts.
    reason = None
    if paused and fields.get("JobMaterializePauseReason"):
        reason = str(fields["JobMaterializePauseReason"])
    return FactoryState(
        cluster=numbers.get("ClusterId", 0),
        built=built,
        total=total,
        finished=paused == _NO_MORE_ITEMS or (total is not None and built >= total),
        has_room=_has_room(numbers, idle=idle + held, present=present),
        is_blocked=inactive > 0 and not _has_room(numbers, idle=held, present=inactive),
        paused=paused,
        reason=reason,
    )


def _evaluated(ad: Any, name: str) -> object:
    try:
        return ad.eval(name)
    except (KeyError, *UNREADABLE):
        return attribute(ad, name)


def _has_room(numbers: dict[str, int], *, idle: int, present: int) -> bool:
    """Whether the limits allow one more job than these. The schedd counts a held job as idle."""
    if idle >= numbers.get("JobMaterializeMaxIdle", math.inf):
        return False
    return present < numbers.get("JobMaterializeLimit", math.inf)
