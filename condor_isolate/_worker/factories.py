"""Ask about late materialisation, in which a *factory* in the schedd builds a cluster's jobs."""

from __future__ import annotations

from typing import Any

from .._wire.jobs import COUNT
from . import bindings, constraints
from .daemons import Located, Target, with_schedd

_FIELDS = [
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


def rules(target: Target) -> str:
    """The text of the schedd's submit requirements and job transforms."""

    def ask(found: Located) -> str:
        settings = found.settings()
        kinds = ("SUBMIT_REQUIREMENT_", "JOB_TRANSFORM_")
        names = [name for name in settings.keys() if name.upper().startswith(kinds)]
        return "\n".join(settings.get(name) or "" for name in names)

    return with_schedd(target, ask)


def states(target: Target, constraint: str) -> list[dict[str, Any]]:
    """Those fields of each factory's cluster ad that say how it is doing."""
    constraint = constraints.checked(constraint)
    wanted = f"ProcId is undefined && JobMaterializeDigestFile isnt undefined && ({constraint})"
    options = bindings.enum("QueryOpt", "IncludeClusterAd")
    ads = with_schedd(target, lambda found: found.schedd.query(wanted, _FIELDS, opts=options))
    return [{name: ad.eval(name) for name in _FIELDS if name in ad} for ad in ads]
