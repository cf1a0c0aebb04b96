"""Ask about late materialisation, in which a *factory* in the schedd builds a cluster's jobs."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._core.wire.operations import Replay, operation
from ..._core.wire.values import record
from ..._core.worker.bindings import bindings
from ..._daemons.worker import constraints
from ..._daemons.worker.calling import with_schedd
from ..._daemons.worker.locating import ScheddRef
from .marks import COUNT

HELD, _NO_MORE_ITEMS, REMOVED = 1, 2, 3  # values of JobMaterializePaused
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
    paused: int  #: the schedd's code for why it builds no jobs, or 0
    reason: str | None  #: for the pause

    def unbuilt(self, procs: list[int]) -> list[int]:
        """Those of `procs` that are jobs of this cluster, and that the schedd has not built."""
        if self.finished:
            return []
        return [proc for proc in procs if self.built <= proc < (self.total or proc + 1)]


@operation(Replay.READ)
def factory_states(schedd: ScheddRef, constraint: str) -> list[FactoryState]:
    """How far the schedd is with each matching cluster whose jobs it builds late."""
    constraint = constraints.checked(constraint)
    wanted = f"{IS_FACTORY} && !{IS_REMOVED} && ({constraint})"
    options = bindings.enum("QueryOpt", "IncludeClusterAd")
    ads = with_schedd(schedd, lambda found: found.schedd.query(wanted, FIELDS, opts=options))
    return [state_of(ad) for ad in ads]


def state_of(ad: Any) -> FactoryState:
    fields = {name: ad.eval(name) for name in FIELDS if name in ad}
    numbers = {name: value for name, value in fields.items() if type(value) is int}
    count, unlimited = numbers.get, 2**63
    built, paused = count("JobMaterializeNextProcId", 0), count("JobMaterializePaused", 0)
    total = count(COUNT, count("TotalSubmitProcs"))
    idle = count("JobsIdle", 0) + count("JobsHeld", 0)
    reason = fields.get("JobMaterializePauseReason") if paused else None
    return FactoryState(
        cluster=count("ClusterId", 0),
        built=built,
        total=total,
        finished=paused == _NO_MORE_ITEMS or (total is not None and built >= total),
        has_room=idle < count("JobMaterializeMaxIdle", unlimited)
        and count("JobsPresent", 0) < count("JobMaterializeLimit", unlimited),
        paused=paused,
        reason=str(reason) if reason else None,
    )
