"""Every way to queue jobs, each with the key on its jobs.

A call that queues jobs answers with `[cluster, first proc, count, cluster ad, job ads]`. The
fields that its own result lacks are None.
"""

from __future__ import annotations

import re
from contextlib import ExitStack, suppress
from operator import length_hint
from typing import Any, NamedTuple

from ..._wire.jobs import AD_RESULTS, COUNT, KEY, RESOLVED, STEP, resolved_value
from ..._wire.messages import ErrorKind, KeySearch, QueuedByCall, ScheddRef, Stamp
from .. import bindings, items, lookup, spool, statements
from ..daemons import Located, with_schedd
from ..errors import ClassifiedError
from ..state import state
from ..statements import Statement
from ..submit import with_stamp
from .calls import reporting
from .values import portable, unpack


class _SubmitCall(NamedTuple):
    """Those arguments of `Schedd.submit` that say which jobs a Submit gives."""

    description: Any
    count_each: Any
    spooled: bool
    rows: Any
    #: Whether a queue statement applies. v1 ignores it, and so does v2 once `itemdata` is passed.
    has_statement: bool
    queue: str | None

    @classmethod
    def of(cls, name: str, args: list[Any], kwargs: dict[str, Any]) -> _SubmitCall | None:
        names = ["description", "count", "spool", *["ad_results"] * bindings.v1, "itemdata"]
        given = {**dict(zip([*names, "queue"], args)), **kwargs}
        if name != "submit" or not isinstance(given.get("description"), bindings.htcondor.Submit):
            return None
        return cls(
            given["description"],
            given.get("count"),
            bool(given.get("spool")),
            given.get("itemdata"),
            not bindings.v1 and "itemdata" not in given,
            given.get("queue"),
        )

    def statement(self) -> Statement:
        """Without columns if `rows` are the items. It gives no jobs if it cannot be resolved."""
        try:
            written, text = self.description.getQArgs() if self.has_statement else "", None
            if self.queue is not None:
                text = "queue " + re.sub(r"(?i)^queue ", "", self.queue) + "\n"
                written = bindings.htcondor.Submit(text).getQArgs()
            return statements.resolve(self.description, written, text, int(self.count_each or 0))
        except Exception:  # The submit itself will say what is wrong.
            return Statement(0)

    def runs_command(self) -> bool:
        return str(self.queue or self.description.getQArgs()).rstrip().endswith("|")

    def resolved(self, statement: Statement) -> str:
        return resolved_value(self.queue, statement.digest() if statement.jobs else "")


def single(schedd: ScheddRef, stamp: Stamp, step: bytes) -> QueuedByCall:
    def call(receiver: Any, attributes: dict[str, str]) -> QueuedByCall:
        reply = reporting(lambda: queue(receiver, attributes, *unpack(step), keyed=stamp.own))
        return QueuedByCall(reply["result"][0], reply)

    return with_stamp(schedd, stamp, call)


def resolved(step: bytes) -> str:
    """What `single` would store in `RESOLVED`, or only its beginning if the items are gone."""
    call = _SubmitCall.of(*unpack(step))
    return call.resolved(call.statement()) if call else ""


def queue(
    receiver: Any,
    stamp: dict[str, str],
    name: str,
    args: list[Any],
    kwargs: dict[str, Any],
    *,
    keyed: bool = False,
) -> list[Any]:
    """With a caller's key, the jobs are `keyed`: they record what their statement resolved to."""
    call = _SubmitCall.of(name, args, kwargs)
    with ExitStack() as cleanup:
        if call:
            by_default = items.late_by_default()
            late = by_default or items.is_late(call.description)
            statement = call.statement() if keyed or late else Statement(0)
            if keyed:
                stamp = {**stamp, RESOLVED: call.resolved(statement)}
            if late:
                rows = 1 if call.rows is None else length_hint(call.rows)
                stamp = {**stamp, COUNT: str(statement.jobs * rows)}
            if statement.rows and call.runs_command():  # It has run, and must not run twice.
                items.attach(call.description, statement.table(), cleanup)
                args, kwargs = [call.description, statement.count_each, call.spooled], {}
            if by_default and call.spooled:  # Jobs that are not built yet cannot get their files.
                cleanup.enter_context(items.building_at_once())
        return _queue(receiver, stamp, name, args, kwargs)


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
            state.spooled_result = result
        ids = [result.cluster(), result.first_proc(), result.num_procs()]
        return [*ids, portable([result.clusterad()]), portable(ads)]
    except Exception as error:  # The jobs may be queued, so no failure here is definite.
        raise ClassifiedError(error, ErrorKind.IN_DOUBT) from None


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


def queued_under(schedd: ScheddRef, search: KeySearch) -> dict[int, list[Any]]:
    """What the calls with this key would have answered, by their step, had their worker lived."""

    def look(found: Located) -> dict[int, list[Any]]:
        constraint = lookup.constraint_of(found, search)
        ads = lookup.queued(found, constraint, [], -1)
        with suppress(Exception):  # The history may be off.
            ads += found.schedd.history(constraint, [])
        jobs = {(ad["ClusterId"], ad.get("ProcId", -1)): ad for ad in reversed(ads)}
        steps: dict[int, list[Any]] = {}
        for _, ad in sorted(jobs.items()):
            spool.restore_paths(ad)
            steps.setdefault(int(ad.get(STEP, "1:0")[2:]), []).append(ad)
        return {step: _answer(ads) for step, ads in steps.items()}

    return with_schedd(schedd, look)


def _answer(ads: list[Any]) -> list[Any]:
    jobs = [ad for ad in ads if ad.get("ProcId", -1) >= 0]
    first, count = jobs[0]["ProcId"] if jobs else 0, ads[0].get(COUNT) or len(jobs)
    return [ads[0]["ClusterId"], first, count, portable(ads[:1]), portable(jobs)]
