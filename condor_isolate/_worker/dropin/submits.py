"""Every way to queue jobs, each with the key on its jobs, and v1's transactions.

A call that queues jobs answers with `[cluster, first proc, count, cluster ad, job ads]`. The
fields that its own result lacks are None.
"""

from __future__ import annotations

import os
import select
from contextlib import suppress
from operator import length_hint
from typing import Any

from .. import bindings, context, operations, spool
from ..daemons import Located, Target, with_schedd
from ..lookup import COUNT, KEY
from ..submit import _LATE, _count_in, _own_items, judging_commit
from . import values
from .calls import reporting
from .values import portable, take, unpack

_STEP = "CondorIsolateStep"  # "1:<n>": which call of a deferred transaction queued a job
_AD_RESULTS = {"submit": 3, "submitMany": 3, "queue": 2}  # where that argument stands
_TRANSACTION = "txn"


def single(schedd: Any, stamp: dict[str, str], step: bytes) -> list[Any]:
    values.begin_request()
    queued = _queue(schedd, stamp, *unpack(step))
    return [*queued[:3], queued]


def _queue(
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
            # The schedd does not record how many jobs it has yet to build.
            items = argument(3 + bindings.v1, "itemdata")
            stamp = {**stamp, COUNT: str(_size(given, argument(1, "count"), items))}
        argument(0, "description", lambda given: _stamped(given, stamp))
    else:
        _stamped(receiver, stamp)
    ads = None
    if bindings.v1 and name in _AD_RESULTS:  # The parent adds them to what its list has.
        ads = argument(
            _AD_RESULTS[name], "ad_results", lambda old: [] if type(old) is list else old
        )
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
    return is_submit and any(given.get(command, "") for command in _LATE)


def _size(submit: Any, count: Any, items: Any) -> int:
    try:
        rows = length_hint(items) if items is not None else len(list(_own_items(submit) or [0]))
        return int(count or (1 if bindings.v1 else _count_in(submit, submit.getQArgs()))) * rows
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
        options = bindings.enum("QueryOpt", "IncludeClusterAd")
        late = (
            "ProcId >= 0 || JobMaterializeDigestFile =!= undefined"  # Its jobs may not exist yet.
        )
        ads = found.schedd.query(f"{constraint} && ({late})", opts=options)
        with suppress(Exception):  # The history may be off.
            ads += found.schedd.history(constraint, [])
        jobs = {(ad["ClusterId"], ad.get("ProcId", -1)): ad for ad in reversed(ads)}
        steps: dict[int, list[Any]] = {}
        for _, ad in sorted(jobs.items()):
            # At the commit the schedd points the paths at its spool, and keeps the originals.
            for name in [name for name in ad.keys() if name.upper().startswith("SUBMIT_")]:
                ad[name[len("SUBMIT_") :]] = ad.lookup(name)
            steps.setdefault(int(ad.get(_STEP, "1:0")[2:]), []).append(ad)
        return {step: _answer(ads) for step, ads in steps.items()}

    return with_schedd(target, look)


def _answer(ads: list[Any]) -> list[Any]:
    jobs = [ad for ad in ads if ad.get("ProcId", -1) >= 0]
    first, count = jobs[0]["ProcId"] if jobs else 0, ads[0].get(COUNT) or len(jobs)
    return [ads[0]["ClusterId"], first, count, portable(ads[:1]), portable(jobs)]


class _Transaction:
    def __init__(self, schedd: Any, stamp: dict[str, str], step: bytes) -> None:
        before = _sockets()
        self._schedd, self.stamp = schedd, stamp
        self._manager = take(schedd, step)
        self._transaction = self._manager.__enter__()
        self._connections = _sockets() - before
        self._submits: dict[bytes, tuple[Any, list[bytes]]] = {}

    def take(self, recipe: list[Any] | None, step: bytes, queues: bool) -> Any:
        """Call a method of the Submit that `recipe` describes, or else of the schedd."""
        if not queues:
            return portable(take(self._schedd, step))
        name, args, kwargs = unpack(step)
        if recipe is None:
            return _queue(self._schedd, self.stamp, name, args, kwargs)
        if args:
            args = [self._transaction, *args[1:]]
        else:
            kwargs[_TRANSACTION] = self._transaction
        return _queue(self._submit(*recipe), self.stamp, name, args, kwargs)

    def _submit(self, token: bytes, origin: bytes, steps: list[bytes]) -> Any:
        """A Submit that is queued again adds to its cluster, so it must be the same object."""
        submit, taken = self._submits.get(token) or (take(bindings.htcondor.Submit, origin), [])
        for step in steps[len(taken) :] if steps[: len(taken)] == taken else steps:
            take(submit, step)
        self._submits[token] = submit, steps
        return submit

    def dropped(self) -> bool:
        poll = select.poll()
        for number in self._connections:
            poll.register(number, select.POLLRDHUP)
        return bool(poll.poll(0))

    def hang_up(self) -> None:
        """Have the schedd abort it now. This worker is of no use afterwards."""
        import socket

        operations.taint()
        for number in self._connections:
            with suppress(OSError), socket.socket(fileno=os.dup(number)) as connection:
                connection.shutdown(socket.SHUT_RDWR)

    def commit(self) -> None:
        with judging_commit():
            self._manager.__exit__(None, None, None)


def _sockets() -> set[int]:
    found = set()
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                found.add(int(name))
    return found


# A transaction that went wrong stays here until the worker is killed. Letting go of it would commit
# what it holds, or abort the process.
_open: list[_Transaction] = []


def begin(target: Target, stamp: dict[str, str], step: bytes) -> dict[str, Any]:
    def start(found: Located) -> dict[str, Any]:
        return reporting(lambda: _open.append(_Transaction(found.schedd, stamp, step)))

    return with_schedd(target, start)


def within(recipe: list[Any] | None, step: bytes, queues: bool) -> dict[str, Any]:
    try:
        return reporting(lambda: _open[-1].take(recipe, step, queues))
    except Exception as error:
        if _open[-1].dropped():
            raise operations.Judged(error, "dropped") from None
        raise


def commit() -> bool:
    """False if the schedd had dropped the transaction."""
    if _open[-1].dropped():
        return False
    _open[-1].commit()
    _open.pop()
    return True


def whole(schedd: Any, stamp: dict[str, str], opening: bytes, calls: list[Any]) -> list[Any]:
    """A deferred transaction from start to end. Each call has its own directory and environment."""
    results = []
    values.begin_request()
    _open.append(_Transaction(schedd, stamp, opening))
    variables: dict[str, str] = {}
    try:
        for number, (folder, changed, *call) in enumerate(calls):
            variables = changed or variables
            os.chdir(folder)
            _open[-1].stamp = {**stamp, _STEP: f"1:{number}"}
            with context.environment(variables):
                results.append(_open[-1].take(*call))
        _open[-1].commit()
    except BaseException:
        _open[-1].hang_up()
        raise
    _open.pop()
    return [0, 0, 0, results]


def edits(target: Target, opening: bytes, calls: list[Any]) -> Any:
    """A deferred transaction that queues no jobs."""
    return with_schedd(target, lambda found: whole(found.schedd, {}, opening, calls)[-1])
