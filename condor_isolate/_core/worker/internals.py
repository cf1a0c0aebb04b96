"""Work around what the bindings' public interface cannot do.

This file uses private names of the bindings, so check it against each new release of them.
"""

from __future__ import annotations

import re
from importlib import import_module
from typing import Any

from ..wire.protocol import Ad
from .runtime import bindings


def ad_of_event(event: object) -> Ad | None:
    """The ad that a v2 event holds. A v1 event has none."""
    return getattr(event, "_data", None)


def raw_items(submit: Any) -> list[str]:
    """The items of a queue statement in early v2, whose `itemdata()` keeps one letter of each."""
    _, values = import_module("htcondor2._submit")._submit_itemdata(submit, submit._handle)
    if not values:
        return []
    return str(values).split("\n")


def spool_ads(schedd: Any, cluster: int, ads: list[Any]) -> None:
    """Send the input files of jobs that another worker submitted, with v2.

    v2 spools only from a SubmitResult, which holds a C++ vector of ads that Python cannot make.
    So this function lays one out in memory. A handle is a pointer and a deleter after the object's
    header. A vector is three pointers: its start, its end and the end of its capacity. If a release
    changes that layout, only this worker comes to harm.
    """
    import ctypes

    def pointer(handle: object) -> ctypes.c_void_p:
        return ctypes.c_void_p.from_address(id(handle) + object.__basicsize__)

    array = (ctypes.c_void_p * len(ads))(*(pointer(ad._handle).value for ad in ads))
    end = ctypes.addressof(array) + ctypes.sizeof(array)
    vector = (ctypes.c_void_p * 3)(ctypes.addressof(array), end, end)
    holder = import_module("htcondor2._submit_result")._SpooledProcAdList()
    pointer(holder._handle).value = ctypes.addressof(vector)
    try:
        cluster_ad = bindings.classad.ClassAd({"ClusterId": cluster})
        schedd.spool(bindings.htcondor.SubmitResult(cluster, 0, len(ads), cluster_ad, holder))
    finally:
        pointer(holder._handle).value = None  # The bindings must not free what Python owns.


def address_and_version(schedd: Any) -> tuple[str, str]:
    if bindings.v1:
        _, address, version = schedd.location
        return address, version
    return schedd._addr, schedd._version


def release_of(schedd: Any) -> tuple[int, ...]:
    """The first two numbers of a schedd's release, or none if it does not say."""
    _, version = address_and_version(schedd)
    numbers = re.search(r"(\d+)\.(\d+)\.", version)
    if numbers is None:
        return ()
    return int(numbers[1]), int(numbers[2])


def awaits_spooling(result: object) -> bool:
    """Whether a `SubmitResult` holds the ads that `Schedd.spool` needs."""
    return getattr(result, "_spooledProcAds", None) is not None
