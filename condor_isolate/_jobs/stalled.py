"""`WorkerPool.stalled_clusters`: tell which clusters the schedd has stopped building.

The schedd reports no error when it stops. It pauses some such clusters, but others merely make no
progress, and it takes two looks to tell those.
"""

from __future__ import annotations

from typing import NamedTuple

from .._core.plans import Plan, Sleep
from .._core.wire.naming import public
from .._daemons.schedd_caller import ScheddCaller
from .worker import factories
from .worker.factories import FactoryState


@public
class StalledCluster(NamedTuple):
    """A cluster whose jobs the schedd has accepted, but has stopped building.

    `WorkerPool.stalled_clusters` gives these. Only a cluster whose jobs are built late, as with
    `max_idle`, can stall.

    Attributes:
        cluster: The cluster's number.
        built: How many of its jobs the schedd has built.
        total: How many jobs it should have, or None if nobody has counted them.
        reason: Why it has stopped, or None. The schedd gives no reason when a job fails a submit
            requirement.
    """

    cluster: int
    built: int
    total: int | None
    reason: str | None


def stalled(caller: ScheddCaller, constraint: str, patience: float) -> Plan[list[StalledCluster]]:
    found = yield from _behind(caller, constraint)
    if not all(state.paused for state in found):
        earlier = found
        yield Sleep(patience)  # A healthy factory also lags a moment behind.
        later = yield from _behind(caller, constraint)
        found = [state for state in later if state.paused or state in earlier]
    return [StalledCluster(each.cluster, each.built, each.total, _reason(each)) for each in found]


def _reason(state: FactoryState) -> str | None:
    if state.is_blocked and not state.paused:
        return "its held or completed jobs use up its limit, until they are released or removed"
    return state.reason


def _behind(caller: ScheddCaller, constraint: str) -> Plan[list[FactoryState]]:
    """The clusters that are paused or blocked, or that could build another job and have not."""
    states = yield from caller.plan(factories.factory_states(caller.schedd, constraint))
    unfinished = [state for state in states if not state.finished]
    return sorted(
        state for state in unfinished if state.paused or state.is_blocked or state.has_room
    )
