"""Ask about late materialisation, in which a *factory* in the schedd builds a cluster's jobs."""

from __future__ import annotations

from typing import Any

from .._wire.jobs import COUNT
from .._wire.messages import FactoryState, ScheddRef
from . import bindings, constraints
from .daemons import Located, with_schedd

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


def rules(schedd: ScheddRef) -> str:
    def ask(found: Located) -> str:
        settings = found.settings()
        kinds = ("SUBMIT_REQUIREMENT_", "JOB_TRANSFORM_")
        names = [name for name in settings.keys() if name.upper().startswith(kinds)]
        # A factory does not apply the attributes that the submitter's own settings add.
        added = str(bindings.htcondor.param.get("SUBMIT_ATTRS", ""))
        return "\n".join([added, *(settings.get(name) or "" for name in names)])

    return with_schedd(schedd, ask)


def states(schedd: ScheddRef, constraint: str) -> list[FactoryState]:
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
