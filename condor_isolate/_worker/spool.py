"""Transfer a cluster's input files, in any worker: the one that submitted it may be dead."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from . import bindings
from .daemons import Located, Target, with_schedd

_WAITING = "JobStatus == 5 && HoldReasonCode == 16"
_last: Any = None


def remember(result: Any) -> None:
    global _last
    _last = result


def transfer(target: Target, cluster: int) -> None:
    def send(found: Located) -> None:
        global _last
        result, _last = _last, None
        ads = found.schedd.query(f"ClusterId == {cluster} && {_WAITING}")
        if not ads:
            return _check_not_removed(found.schedd, cluster)
        for ad in ads:
            # At the commit the schedd points the paths at its spool, and keeps the originals.
            for name in [name for name in ad.keys() if name.upper().startswith("SUBMIT_")]:
                ad[name[len("SUBMIT_") :]] = ad[name]
        if bindings.v1:
            found.schedd.spool(ads)
        elif _made(result, ads):
            found.schedd.spool(result)
        else:
            _spool_ads(found.schedd, cluster, ads)

    with_schedd(target, send)


def _made(result: Any, ads: list[Any]) -> bool:
    """Whether `result` is that of these very jobs, and not of a namesake on another schedd."""
    key = "CondorIsolateKey"
    if result is None or result.cluster() != ads[0]["ClusterId"] or result.num_procs() != len(ads):
        return False
    return bool(result.clusterad().get(key) == ads[0].get(key))


def _check_not_removed(schedd: Any, cluster: int) -> None:
    constraint = f"ClusterId == {cluster}"
    wanted = ["JobStatus", "StageInFinish"]
    for ad in schedd.query(constraint, wanted, limit=1) or schedd.history(constraint, wanted, 1):
        if ad["JobStatus"] == 3 and not ad.get("StageInFinish"):
            raise RuntimeError(f"cluster {cluster} was removed before its files arrived")


def _spool_ads(schedd: Any, cluster: int, ads: list[Any]) -> None:
    """v2 spools only from a SubmitResult, which holds a C++ vector of ads that Python cannot make.

    So lay one out by hand: a handle is a pointer and a deleter after the object's header, and a
    vector is three pointers. If a release changes that, only this worker comes to harm.
    """
    import ctypes

    def pointer(handle: Any) -> Any:
        return ctypes.c_void_p.from_address(id(handle) + object.__basicsize__)

    array = (ctypes.c_void_p * len(ads))(*(pointer(ad._handle).value for ad in ads))
    end = ctypes.addressof(array) + ctypes.sizeof(array)
    vector = (ctypes.c_void_p * 3)(ctypes.addressof(array), end, end)
    holder = import_module("htcondor2._submit_result")._SpooledProcAdList()
    pointer(holder._handle).value = ctypes.addressof(vector)
    try:
        shared = bindings.classad.ClassAd({"ClusterId": cluster})
        schedd.spool(bindings.htcondor.SubmitResult(cluster, 0, len(ads), shared, holder))
    finally:
        pointer(holder._handle).value = None
