"""Tell which clusters the schedd has stopped building. It reports no error when it does."""

from __future__ import annotations

from typing import NamedTuple

from .._core.plans import Plan, Sleep
from .._core.wire.naming import public
from .._daemons.schedd_caller import ScheddCaller
from .worker import factories
from .worker.factories import FactoryState


@public
class StalledCluster(NamedTuple):
    cluster: int
    built: int
    total: int | None  #: None if neither we nor the schedd counted its jobs
    reason: str | None  #: the schedd's, which has none when a job fails a submit requirement


def stalled(caller: ScheddCaller, constraint: str, patience: float) -> Plan[list[StalledCluster]]:
    def behind() -> Plan[list[FactoryState]]:
        """The clusters that are paused, or that could build another job and have not."""
        states = yield from caller.plan(factories.factory_states(caller.schedd, constraint))
        return sorted(s for s in states if not s.finished and (s.paused or s.has_room))

    found = first = yield from behind()
    if not all(state.paused for state in first):
        yield Sleep(patience)  # A healthy factory also lags a moment behind.
        found = [state for state in (yield from behind()) if state.paused or state in first]
    return [StalledCluster(each.cluster, each.built, each.total, each.reason) for each in found]
