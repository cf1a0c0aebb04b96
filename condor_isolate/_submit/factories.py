"""Tell which clusters the schedd has stopped building. It reports no error when it does."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._client.caller import Caller
from .._supervisor.request import Plan, Sleep
from .._supervisor.retry import READ
from .._wire.jobs import COUNT

_DONE = 2  # the value of JobMaterializePaused when no items are left


class StalledCluster(NamedTuple):
    cluster: int
    built: int
    total: int | None  #: None if neither we nor the schedd counted its jobs
    reason: str | None  #: the schedd's, which has none when a job fails a submit requirement


def stalled(caller: Caller, constraint: str, patience: float) -> Plan[list[StalledCluster]]:
    def look() -> Plan[list[tuple[StalledCluster, bool]]]:
        states = yield from caller.plan(READ, "factories:states", [caller.where, None], constraint)
        return sorted(filter(None, map(_suspect, states)), key=lambda each: each[0].cluster)

    first = yield from look()
    if all(paused for _, paused in first):
        return [cluster for cluster, _ in first]
    yield Sleep(patience)  # A healthy factory also lags a moment behind.
    return [each[0] for each in (yield from look()) if each[1] or each in first]


def _suspect(state: dict[str, Any]) -> tuple[StalledCluster, bool] | None:
    """The cluster, if it could build a job and has not, and whether it says that it is paused."""

    def count(name: str, default: Any = 0) -> Any:
        return state[name] if type(state.get(name)) is int else default

    built, paused = count("JobMaterializeNextProcId"), count("JobMaterializePaused")
    total = count(COUNT, count("TotalSubmitProcs", None))
    if paused == _DONE or (total is not None and built >= total):
        return None
    full = count("JobsIdle") + count("JobsHeld") >= count("JobMaterializeMaxIdle", 2**63)
    if not paused and (full or count("JobsPresent") >= count("JobMaterializeLimit", 2**63)):
        return None
    reason = state.get("JobMaterializePauseReason") if paused else None
    return StalledCluster(count("ClusterId"), built, total, reason and str(reason)), bool(paused)
