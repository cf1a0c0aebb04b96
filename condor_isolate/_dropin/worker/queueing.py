"""Every way to queue jobs through the drop-in, each with the stamp on its jobs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from operator import length_hint
from typing import NamedTuple, cast

from ..._core.wire.operations import Replay, operation
from ..._core.wire.protocol import Ad, AnyValue, ErrorKind
from ..._core.wire.values import record
from ..._core.worker import codec
from ..._core.worker.bindings import bindings
from ..._core.worker.internals import awaits_spooling
from ..._core.worker.state import ClassifiedError
from ..._daemons.worker.calling import with_schedd
from ..._daemons.worker.locating import Located, ScheddRef
from ..._jobs.worker.marks import COUNT, KEY, RESOLVED, STEP
from ..._keys.worker import lookup
from ..._keys.worker.attempts import Stamp, with_stamp
from ..._keys.worker.formats import resolved_value
from ..._keys.worker.lookup import KeySearch
from ..._submit.worker import items, spooling, statements
from ..._submit.worker.statements import Statement
from .arguments import MethodCall, SubmitCall, unpack_call
from .returning import CaughtWarning, portable, reporting
from .surface import submit_parameters

# Submits and transactions


@record
class QueuedByCall(NamedTuple):
    """The jobs that a call queued. Where its real result is a cluster id, there is no ad."""

    cluster: int
    first_proc: int | None = None
    size: int | None = None
    cluster_ad: Ad | None = None
    job_ads: list[Ad] | None = None  #: for v1's `ad_results`
    warnings: Sequence[CaughtWarning] = ()
    resolved: str | None = None  #: as in `Found`


def bound(packed: bytes) -> SubmitCall:
    call = unpack_call(packed)
    return SubmitCall(call, submit_parameters(bindings.htcondor)[call.name])


@operation(Replay.ONCE)
def submit_call(schedd: ScheddRef, stamp: Stamp, call: bytes) -> QueuedByCall:
    """Call `Schedd.submit` or `submitMany`, with the stamp on the jobs."""

    def attempt(receiver: object, attributes: dict[str, str]) -> QueuedByCall:
        returned = reporting(
            lambda: queue(receiver, attributes, bound(call), keyed=stamp.user is not None)
        )
        queued: QueuedByCall = returned.result
        return queued._replace(warnings=returned.warnings)

    return with_stamp(schedd, stamp, attempt)


@operation(Replay.READ)
def resolve_call(call: bytes) -> str:
    """What `submit_call` would store in `RESOLVED`, or only its beginning if the items are gone."""
    given = bound(call).given
    return _resolved_value(given, _statement(given)) if _has_submit(given) else ""


def _has_submit(given: dict[str, AnyValue]) -> bool:
    """Whether the call is `Schedd.submit` with a Submit, as opposed to a raw ad."""
    return isinstance(given.get("description"), bindings.htcondor.Submit)


def _statement(given: dict[str, AnyValue]) -> Statement:
    """It has no columns if `itemdata` gives the items, and no jobs if it cannot be resolved."""
    submit, text = given["description"], None
    try:
        # v1 ignores a Submit's own statement, and so does v2 once `itemdata` is passed.
        written = "" if bindings.v1 or "itemdata" in given else submit.getQArgs()
        if given.get("queue") is not None:
            text = "queue " + re.sub(r"(?i)^queue ", "", given["queue"]) + "\n"
            written = bindings.htcondor.Submit(text).getQArgs()
        return statements.resolve(submit, written, text, int(given.get("count") or 0))
    except Exception:  # The submit itself will say what is wrong.
        return Statement(0)


def _resolved_value(given: dict[str, AnyValue], statement: Statement) -> str:
    return resolved_value(given.get("queue"), statement.digest() if statement.jobs else "")


def queue(
    receiver: object, stamp: dict[str, str], call: SubmitCall, *, keyed: bool = False
) -> QueuedByCall:
    """With a caller's key, the jobs are `keyed`: they record what their statement resolved to."""
    given = call.given
    if not _has_submit(given):
        return _queue_stamped(receiver, stamp, call)
    submit, spooled = given["description"], bool(given.get("spool"))
    late_by_default = items.late_by_default()
    late = late_by_default or items.is_late(submit)
    statement = _statement(given) if keyed or late else Statement(0)
    if keyed:
        stamp = {**stamp, RESOLVED: _resolved_value(given, statement)}
    if late:
        rows = 1 if given.get("itemdata") is None else length_hint(given["itemdata"])
        stamp = {**stamp, COUNT: str(statement.jobs * rows)}
    with ExitStack() as cleanup:
        is_command = str(given.get("queue") or submit.getQArgs()).rstrip().endswith("|")
        if statement.rows and is_command and given.get("itemdata") is None:
            # The command that prints the items has run, and must not run twice.
            items.attach(submit, statement.table(), cleanup)
            arguments = {"description": submit, "count": statement.count_each, "spool": spooled}
            call = call._replace(call=MethodCall("submit", [], arguments))
        if late_by_default and spooled:  # Jobs that are not built yet cannot get their files.
            cleanup.enter_context(items.building_at_once())
        return _queue_stamped(receiver, stamp, call)._replace(resolved=stamp.get(RESOLVED))


def _size_of_raw(given: dict[str, AnyValue]) -> int:
    """How many jobs v1 has made of plain ads. It returns only their cluster."""
    if "proc_ads" in given:
        return int(sum(pair[1] for pair in given["proc_ads"]))
    return int(given.get("count", 1))


def _queue_stamped(receiver: object, stamp: dict[str, str], call: SubmitCall) -> QueuedByCall:
    given = call.given
    for name in given.keys() & {"description", "cluster_ad"}:
        call = call.replacing(name, _stamped(given[name], stamp))
    if "proc_ads" in given:
        call = call.replacing("proc_ads", [_restamped(pair, stamp) for pair in given["proc_ads"]])
    if isinstance(receiver, bindings.htcondor.Submit):
        _stamped(receiver, stamp)
    job_ads = given.get("ad_results")
    if type(job_ads) is list:  # The parent adds the new ads to those that its list has.
        call = call.replacing("ad_results", job_ads := [])
    result = getattr(receiver, call.call.name)(*call.call.args, **call.call.kwargs)
    try:
        if isinstance(result, int):
            return QueuedByCall(result, size=_size_of_raw(given), job_ads=_portable_ads(job_ads))
        if awaits_spooling(result):
            spooling.unsent_result[:] = [result]
        ids = result.cluster(), result.first_proc(), result.num_procs()
        cluster_ad = cast("Ad", codec.extend(result.clusterad()))  # It is read while it is alive.
        return QueuedByCall(*ids, cluster_ad, _portable_ads(job_ads))
    except Exception as error:  # The jobs may be queued, so no failure here is definite.
        raise ClassifiedError(error, ErrorKind.IN_DOUBT) from None


def _stamped(given: AnyValue, stamp: dict[str, str]) -> object:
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


def _restamped(pair: object, stamp: dict[str, str]) -> object:
    """A proc ad copied from an earlier job would override the cluster's key with that job's."""
    if not (isinstance(pair, (list, tuple)) and pair):
        return pair
    ad = bindings.classad.ClassAd(pair[0]) if isinstance(pair[0], dict) else pair[0]
    if isinstance(ad, bindings.classad.ClassAd) and KEY in ad:
        ad.update(stamp)
    return (ad, *pair[1:])


@operation(Replay.READ)
def queued_under(schedd: ScheddRef, search: KeySearch) -> dict[int, QueuedByCall]:
    """What the calls of a transaction would have answered, had their worker lived.

    The dict's keys are the calls' positions in their deferred transaction.
    """

    def look(found: Located) -> dict[int, QueuedByCall]:
        by_position: dict[int, list[Ad]] = {}
        for _, ad in sorted(_ads_by_id(found, lookup.constraint_of(found, search)).items()):
            by_position.setdefault(int(ad.get(STEP, "1:0")[2:]), []).append(ad)
        return {position: _read_back(ads) for position, ads in by_position.items()}

    return with_schedd(schedd, look)


@operation(Replay.READ)
def job_ads(schedd: ScheddRef, search: KeySearch, cluster: int, size: int) -> list[Ad]:
    """An ad for each of a cluster's jobs. That of a job which the history has lost has only ids."""

    def look(found: Located) -> list[Ad]:
        # A key that a store has forgotten can also be on an older cluster.
        ads = _ads_by_id(found, f"ClusterId == {cluster} && {lookup.constraint_of(found, search)}")
        return [
            ads.get((cluster, proc))
            or bindings.classad.ClassAd({"ClusterId": cluster, "ProcId": proc})
            for proc in range(size)
        ]

    return _portable_ads(with_schedd(schedd, look))


def _ads_by_id(found: Located, constraint: str) -> dict[tuple[int, int], Ad]:
    """The ads that match in the queue or the history, with their paths as they were submitted."""
    ads = lookup.queued(found, constraint, [], -1)
    with suppress(Exception):  # The history may be off.
        ads += found.schedd.history(constraint, [])
    for ad in ads:
        spooling.restore_paths(ad)
    return {(ad["ClusterId"], ad.get("ProcId", -1)): ad for ad in reversed(ads)}


def _portable_ads(ads: object) -> list[Ad]:
    return cast("list[Ad]", portable(ads))


def _read_back(ads: list[Ad]) -> QueuedByCall:
    jobs = [ad for ad in ads if ad.get("ProcId", -1) >= 0]
    first, size = jobs[0]["ProcId"] if jobs else 0, ads[0].get(COUNT) or len(jobs)
    return QueuedByCall(ads[0]["ClusterId"], first, size, ads[0], _portable_ads(jobs))
