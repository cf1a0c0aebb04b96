"""Look for a submit's jobs in the schedd. The parent decides what the answers prove."""

from __future__ import annotations

import re
from hashlib import sha256
from typing import Any

from .._wire.jobs import COUNT, JOBS, KEY, USER
from . import bindings, context
from .daemons import Located, Target, with_schedd
from .operations import Judged

BROKEN_TRANSFER = "Staging of job files failed"  # the RemoveReason of jobs that never got to run
_CENSUS_RECORDS = 5000
_DEFAULT_HISTORY_BYTES = 20 * 1024 * 1024
_OFF = re.compile(r"undefined in remote configuration|history has been disabled|No history file")
_BUSY = re.compile(r"Cowardly refusing|Failed to launch history helper")

_owners: dict[str, str] = {}
context.on_change.append(_owners.clear)


def anchor(target: Target) -> str:
    """The id of the newest record in the history, or "" if there is none.

    A schedd that dies between writing a record and dropping its job writes it again later, perhaps
    after the jobs that we will look for. So the record of a job that is still queued will not do.
    """

    def newest(found: Located) -> str:
        usable = "GlobalJobId =!= undefined"
        while ads := _history(found, usable, ["GlobalJobId", "ClusterId", "ProcId"], 1):
            record, cluster, proc = (ads[0][key] for key in ("GlobalJobId", "ClusterId", "ProcId"))
            if not found.schedd.query(f"ClusterId == {cluster} && ProcId == {proc}", ["ProcId"]):
                return str(record)
            usable += f" && GlobalJobId =!= {bindings.classad.quote(record)}"
        return ""

    return with_schedd(target, newest)


def ping(target: Target) -> None:
    with_schedd(target, Located.ping)


def in_queue(target: Target, search: list[Any]) -> list[Any]:
    def look(found: Located) -> list[Any]:
        constraint, projection, limit = _terms(found, *search)
        return _clusters(queued(found, constraint, projection, limit), whole=not projection)

    return with_schedd(target, look)


def queued(found: Located, constraint: str, projection: list[str], limit: int) -> list[Any]:
    """The jobs that match, and the clusters that are built late, whose jobs may not exist yet."""
    options = bindings.enum("QueryOpt", "IncludeClusterAd")
    constraint += " && (ProcId >= 0 || JobMaterializeDigestFile =!= undefined)"
    return list(found.schedd.query(constraint, projection, limit=limit, opts=options))


def in_history(target: Target, search: list[Any], anchor: str | None) -> list[Any]:
    """The clusters found, and whether the scan came as far as `anchor`."""

    def look(found: Located) -> list[Any]:
        constraint, projection, limit = _terms(found, *search)
        if anchor:
            # An anchor may be one of the jobs sought, so ask about each ad which of the two it is.
            either = f"({constraint}) || GlobalJobId =?= {bindings.classad.quote(anchor)}"
        else:
            either = constraint
        ads = _history(found, either, projection, limit)
        sought = bindings.classad.ExprTree(constraint)
        reached = any(ad.get("GlobalJobId") == anchor for ad in ads) if anchor else False
        ads = [ad for ad in ads if ad.get("GlobalJobId") != anchor or sought.eval(ad) is True]
        return [_clusters(ads, whole=not projection), reached]

    return with_schedd(target, look)


def census(target: Target) -> list[Any]:
    """The history's records and bytes, the limits to both, and whether it rotates by the clock."""

    def count(found: Located) -> list[Any]:
        sizes = [len(_old_form(ad)) for ad in _history(found, "true", [], _CENSUS_RECORDS)]
        if not sizes:
            return [0, 0, 1, 1, False]
        setting = found.settings().get
        cap = int(setting("HISTORY_HELPER_MAX_HISTORY") or 0)
        cap = cap if 0 < cap < _CENSUS_RECORDS else _CENSUS_RECORDS
        size = int(setting("MAX_HISTORY_LOG") or _DEFAULT_HISTORY_BYTES)
        periods = [setting(f"ROTATE_HISTORY_{period}") for period in ("DAILY", "MONTHLY")]
        by_clock = any(str(on or "false").lower() != "false" for on in periods)
        return [len(sizes), sum(sizes), cap, size, by_clock]

    return with_schedd(target, count)


def limits(target: Target) -> list[Any]:
    """The most jobs that the schedd takes in one submit, and whether it builds jobs late."""

    def ask(found: Located) -> list[Any]:
        setting = found.settings().get
        late = str(setting("SCHEDD_ALLOW_LATE_MATERIALIZE")).lower() != "false"
        return [int(setting("MAX_JOBS_PER_SUBMISSION") or 2**31), late]

    return with_schedd(target, ask)


def identity(target: Target) -> str:
    return with_schedd(target, _identity)


def _history(found: Located, constraint: str, projection: list[str], limit: int) -> list[Any]:
    try:
        return list(found.schedd.history(constraint, projection, limit))
    except Exception as error:
        for words, verdict in ((_OFF, "off"), (_BUSY, "unreachable")):
            if words.search(str(error)):
                raise Judged(error, verdict) from None
        raise


def _identity(found: Located) -> str:
    """Who the schedd takes us for, which need not be the local user."""
    if found.name not in _owners:
        if hasattr(bindings.htcondor, "ping") and not bindings.v1:
            reply = bindings.htcondor.ping(found.ad, "WRITE")
        else:  # Releases whose v2 cannot ping still have v1.
            from importlib import import_module

            reply = import_module("htcondor").SecMan().ping(found.ad["MyAddress"], "WRITE")
        _owners[found.name] = str(reply["MyRemoteUserName"])
    return _owners[found.name]


def user_stamp(found: Located) -> str:
    return f"1:{sha256(_identity(found).encode()).hexdigest()[:16]}"


def _terms(
    found: Located, key: str, jobs: str | None, own: bool, every: bool
) -> tuple[str, list[str], int]:
    quote = bindings.classad.quote
    constraint = f"{KEY} =?= {quote(key)} && RemoveReason =!= {quote(BROKEN_TRANSFER)}"
    if jobs is not None:
        constraint += f" && {JOBS} =?= {quote(jobs)}"
    if own:
        user = _identity(found)
        name = quote(user.rpartition("@")[0] or user)
        # A schedd may put its own domain in User, and Owner is the same for namesakes in two.
        ours = f"({USER} =?= undefined || {USER} =?= {quote(user_stamp(found))})"
        constraint += f" && ((Owner =?= {name} && {ours}) || User =?= {quote(user)})"
    if every:
        return constraint, ["ClusterId", "GlobalJobId", "Owner", "User", KEY, JOBS], -1
    return constraint, [], 1


def _clusters(ads: list[Any], *, whole: bool) -> list[Any]:
    """For each cluster: its id, what it was stamped with, its size and an ad."""
    clusters = {}
    for ad in ads:
        cluster = ad["ClusterId"]
        if cluster not in clusters:
            count = ad.get(COUNT) or ad.get("TotalSubmitProcs") or 1
            clusters[cluster] = [cluster, ad.get(JOBS), count, ad if whole else None]
    return list(clusters.values())


def _old_form(ad: Any) -> str:
    try:
        return str(ad.printOld())
    except UnicodeDecodeError:
        return repr(ad)
