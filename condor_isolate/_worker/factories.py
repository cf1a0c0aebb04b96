"""Ask about late materialisation, in which a *factory* in the schedd builds a cluster's jobs."""

from __future__ import annotations

from typing import Any

from . import bindings
from .daemons import Located, Target, with_schedd
from .lookup import COUNT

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


def requirements(target: Target) -> str:
    """The text of the schedd's submit requirements."""

    def ask(found: Located) -> str:
        setting = bindings.htcondor.RemoteParam(found.ad).get
        names = (setting("SUBMIT_REQUIREMENT_NAMES") or "").replace(",", " ").split()
        return " ".join(setting(f"SUBMIT_REQUIREMENT_{name}") or "" for name in names)

    return with_schedd(target, ask)


def states(target: Target, constraint: str) -> list[dict[str, Any]]:
    """Those fields of each factory's cluster ad that say how it is doing."""
    bindings.classad.ExprTree(constraint)
    wanted = f"ProcId is undefined && JobMaterializeDigestFile isnt undefined && ({constraint})"
    options = bindings.enum("QueryOpt", "IncludeClusterAd")
    ads = with_schedd(target, lambda found: found.schedd.query(wanted, _FIELDS, opts=options))
    return [{name: ad.eval(name) for name in _FIELDS if name in ad} for ad in ads]
