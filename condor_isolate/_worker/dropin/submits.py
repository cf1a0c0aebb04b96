"""Every way to queue jobs, each with the key on its jobs.

A call that queues jobs answers with `[cluster, first proc, count, cluster ad, job ads]`. The
fields that its own result lacks are None.
"""

from __future__ import annotations

from contextlib import suppress
from operator import length_hint
from typing import Any

from ..._wire.jobs import AD_RESULTS, COUNT, KEY, STEP
from .. import bindings, items, lookup, operations, spool
from ..daemons import Located, Target, with_schedd
from .calls import reporting
from .values import portable, unpack


def single(schedd: Any, stamp: dict[str, str], step: bytes) -> list[Any]:
    reply = reporting(lambda: queue(schedd, stamp, *unpack(step)))
    return [*reply["result"][:3], reply]


def queue(
    receiver: Any, stamp: dict[str, str], name: str, args: list[Any], kwargs: dict[str, Any]
) -> list[Any]:
    args = list(args)

    def argument(position: int, keyword: str, change: Any = lambda value: value) -> Any:
        place: Any = args if position < len(args) else kwargs
        key = position if place is args else keyword
        if place is kwargs and keyword not in kwargs:
            return None
        place[key] = change(place[key])
        return place[key]

    if name == "submitMany":
        argument(0, "cluster_ad", lambda ad: _stamped(ad, stamp))
        argument(1, "proc_ads", lambda pairs: [_proc(pair, stamp) for pair in pairs])
    elif name == "submit":
        if _is_late(given := argument(0, "description")):
            rows = argument(3 + bindings.v1, "itemdata")
            stamp = {**stamp, COUNT: str(_size(given, argument(1, "count"), rows))}
        argument(0, "description", lambda given: _stamped(given, stamp))
    else:
        _stamped(receiver, stamp)
    ads = None
    if bindings.v1 and name in AD_RESULTS:  # The parent adds them to what its list has.
        ads = argument(AD_RESULTS[name], "ad_results", lambda old: [] if type(old) is list else old)
    result = getattr(receiver, name)(*args, **kwargs)
    try:
        if isinstance(result, int):
            return [result, None, None, None, portable(ads)]
        if getattr(result, "_spooledProcAds", None) is not None:
            spool.remember(result)
        ids = [result.cluster(), result.first_proc(), result.num_procs()]
        return [*ids, portable([result.clusterad()]), portable(ads)]
    except Exception as error:  # The jobs may be queued, so no failure here is definite.
        raise operations.Judged(error, "doubt") from None


def _is_late(given: Any) -> bool:
    is_submit = isinstance(given, bindings.htcondor.Submit)
    return is_submit and any(given.get(command, "") for command in items.LATE)


def _size(submit: Any, count: Any, rows: Any) -> int:
    try:
        each = int(count or (1 if bindings.v1 else items.own_count(submit)))
        return each * (items.own_rows(submit) if rows is None else length_hint(rows))
    except Exception:  # The submit itself will say what is wrong.
        return 0


def _stamped(given: Any, stamp: dict[str, str]) -> Any:
    if bindings.v1 and isinstance(given, dict):  # v1's own conversion corrupts the heap.
        given = bindings.classad.ClassAd(given)
    if bindings.v1 and isinstance(given, bindings.classad.ClassAd):
        given.update(stamp)
    elif isinstance(given, bindings.htcondor.Submit):
        ours = [
            (f"MY.{name}", value if name == COUNT else f'"{value}"')
            for name, value in stamp.items()
        ]
        theirs = [pair for pair in given.items() if not _is_stamp(pair[0])]
        given.update(dict(ours))
        if not bindings.v1:
            # v2 writes the commands out unescaped, so any of them could swallow those after it.
            given.items = lambda: ours + theirs
    return given


def _is_stamp(command: str) -> bool:
    return command.lower().startswith(("my.condorisolate", "+condorisolate"))


def _proc(pair: Any, stamp: dict[str, str]) -> Any:
    """A proc ad copied from an earlier job would override the cluster's key with that job's."""
    if not (isinstance(pair, (list, tuple)) and pair):
        return pair
    ad = bindings.classad.ClassAd(pair[0]) if isinstance(pair[0], dict) else pair[0]
    if isinstance(ad, bindings.classad.ClassAd) and KEY in ad:
        ad.update(stamp)
    return (ad, *pair[1:])


def queued_under(target: Target, key: str) -> dict[int, list[Any]]:
    """What the calls with this key would have answered, by their step, had their worker lived."""

    def look(found: Located) -> dict[int, list[Any]]:
        constraint = f"{KEY} =?= {bindings.classad.quote(key)}"
        ads = lookup.queued(found, constraint, [], -1)
        with suppress(Exception):  # The history may be off.
            ads += found.schedd.history(constraint, [])
        jobs = {(ad["ClusterId"], ad.get("ProcId", -1)): ad for ad in reversed(ads)}
        steps: dict[int, list[Any]] = {}
        for _, ad in sorted(jobs.items()):
            spool.restore_paths(ad)
            steps.setdefault(int(ad.get(STEP, "1:0")[2:]), []).append(ad)
        return {step: _answer(ads) for step, ads in steps.items()}

    return with_schedd(target, look)


def _answer(ads: list[Any]) -> list[Any]:
    jobs = [ad for ad in ads if ad.get("ProcId", -1) >= 0]
    first, count = jobs[0]["ProcId"] if jobs else 0, ads[0].get(COUNT) or len(jobs)
    return [ads[0]["ClusterId"], first, count, portable(ads[:1]), portable(jobs)]
