"""Queue jobs through the drop-in, and find them again if the answer was lost.

The program's own call is made, with the *stamp* added to its jobs: the attributes that carry the
key. `given` is always the arguments of that call, by their names.
"""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from operator import length_hint
from typing import Any, NamedTuple, cast

from ..._core.wire.protocol import Ad, ErrorKind, Replay, operation
from ..._core.wire.values import record
from ..._core.worker import codec
from ..._core.worker.internals import awaits_spooling
from ..._core.worker.runtime import ClassifiedError, attribute, bindings
from ..._daemons.worker.calling import Located, ScheddRef, with_schedd
from ..._jobs.worker.marks import COUNT, KEY, RESOLVED, STEP
from ..._jobs.worker.trails import Trail, trail_of
from ..._keys.worker import lookup
from ..._keys.worker.attempts import Stamp, with_stamp
from ..._keys.worker.formats import resolved_value
from ..._keys.worker.lookup import KeySearch
from ..._submit.worker import items, spooling
from ..._submit.worker.items import Statement
from .arguments import MethodCall, SubmitCall, unpack_call
from .returning import CaughtWarning, portable, reporting
from .surface import submit_parameters

_STEP_PREFIX = "1:"  # Jobs in queues and histories hold this, so it must not change.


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
    trail: Trail | None = None


def bound(packed: bytes) -> SubmitCall:
    """Unpack a call that queues jobs, and bind its arguments to the method's parameters."""
    call = unpack_call(packed)
    return SubmitCall(call, submit_parameters(bindings.htcondor)[call.name])


@operation(Replay.ONCE)
def submit_call(schedd: ScheddRef, stamp: Stamp, call: bytes) -> QueuedByCall:
    """Call `Schedd.submit` or `submitMany`, with the stamp on the jobs."""

    def attempt(found: Located, attributes: dict[str, str]) -> QueuedByCall:
        keyed = stamp.scope is not None
        returned = reporting(lambda: queue(found.schedd, attributes, bound(call), keyed=keyed))
        queued: QueuedByCall = returned.result
        return queued._replace(warnings=returned.warnings)

    return with_stamp(schedd, stamp, attempt)


@operation(Replay.READ)
def resolve_call(call: bytes) -> str:
    """What `submit_call` would store in `RESOLVED`, or only its beginning if the items are gone."""
    given = bound(call).given
    if not _has_submit(given):
        return ""
    return _resolved_value(given, _statement(given))


def _has_submit(given: dict[str, Any]) -> bool:
    """Whether the call is `Schedd.submit` with a Submit, as opposed to a raw ad."""
    return isinstance(given.get("description"), bindings.htcondor.Submit)


def _statement(given: dict[str, Any]) -> Statement:
    """The queue statement that a call will run.

    It has no columns if `itemdata` gives the items, and no jobs if it cannot be resolved.
    """
    submit = given["description"]
    written = ""
    text = None
    try:
        # v1 ignores a Submit's own statement, and so does v2 once `itemdata` is passed.
        if not bindings.v1 and "itemdata" not in given:
            written = submit.getQArgs()
        if given.get("queue") is not None:
            text = "queue " + re.sub(r"(?i)^queue ", "", given["queue"]) + "\n"
            written = bindings.htcondor.Submit(text).getQArgs()
        return items.resolve(submit, written, text, int(given.get("count") or 0))
    except Exception:  # The submit itself will say what is wrong.
        return Statement(0)


def _resolved_value(given: dict[str, Any], statement: Statement) -> str:
    digest = ""
    if statement.jobs:
        digest = statement.digest()
    return resolved_value(given.get("queue"), digest)


def queue(
    receiver: object, stamp: dict[str, str], call: SubmitCall, *, keyed: bool = False
) -> QueuedByCall:
    """Make a call that queues jobs.

    Jobs with a caller's own key are `keyed`, and also record what their statement resolved to.
    """
    given = call.given
    if not _has_submit(given):
        return _queue_stamped(receiver, stamp, call)
    submit = given["description"]
    spooled = bool(given.get("spool"))
    if spooled:
        submit.update(dict([spooling.NO_TRANSFER_YET]))
    late_by_default = items.late_by_default()
    late = late_by_default or items.is_late(submit)
    statement = Statement(0)
    if keyed or late:
        statement = _statement(given)
    if keyed:
        stamp = {**stamp, RESOLVED: _resolved_value(given, statement)}
    if late:
        jobs = statement.jobs
        if given.get("itemdata") is not None:
            jobs *= length_hint(given["itemdata"])
        stamp = {**stamp, COUNT: str(jobs)}
    with ExitStack() as cleanup:
        is_command = str(given.get("queue") or submit.getQArgs()).rstrip().endswith("|")
        if statement.rows and is_command and given.get("itemdata") is None:
            # The command that prints the items has run, and must not run twice.
            items.attach(submit, statement.table(), cleanup)
            arguments = {"description": submit, "count": statement.count_each, "spool": spooled}
            call = call._replace(call=MethodCall("submit", [], arguments))
        if late_by_default and spooled:  # Jobs that are not built yet cannot get their files.
            cleanup.enter_context(items.building_at_once())
        queued = _queue_stamped(receiver, stamp, call)
        return queued._replace(resolved=stamp.get(RESOLVED))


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
        job_ads = []
        call = call.replacing("ad_results", job_ads)
    method, args, kwargs = call.call
    result = getattr(receiver, method)(*args, **kwargs)
    try:
        if isinstance(result, int):
            return QueuedByCall(result, size=_size_of_raw(given), job_ads=_portable_ads(job_ads))
        if awaits_spooling(result):
            spooling.unsent_result[:] = [result]
        ids = result.cluster(), result.first_proc(), result.num_procs()
        cluster_ad = cast("Ad", codec.extend(result.clusterad()))  # It is read while it is alive.
        trail = trail_of(partial(attribute, result.clusterad()), queued_by=int(time.time()))
        return QueuedByCall(*ids, cluster_ad, _portable_ads(job_ads), trail=trail)
    except Exception as error:  # The jobs may be queued, so no failure here is definite.
        raise ClassifiedError(error, ErrorKind.IN_DOUBT) from None


def _size_of_raw(given: dict[str, Any]) -> int:
    """How many jobs v1 has made of plain ads. It returns only their cluster."""
    if "proc_ads" in given:
        return int(sum(pair[1] for pair in given["proc_ads"]))
    return int(given.get("count", 1))


def _stamped(jobs: Any, stamp: dict[str, str]) -> object:
    """Put the stamp on a Submit or a raw ad, in place if possible. Anything else is left alone."""
    if bindings.v1 and isinstance(jobs, dict):  # v1's own conversion corrupts the heap.
        jobs = bindings.classad.ClassAd(jobs)
    if bindings.v1 and isinstance(jobs, bindings.classad.ClassAd):
        jobs.update(stamp)
    elif isinstance(jobs, bindings.htcondor.Submit):
        ours = [_stamp_command(name, value) for name, value in stamp.items()]
        theirs = [pair for pair in jobs.items() if not _is_stamp(pair[0])]
        jobs.update(dict(ours))
        if not bindings.v1:
            # v2 writes the commands out unescaped, so any of them could swallow those after it.
            # The stamp therefore goes first.
            jobs.items = lambda: ours + theirs
    return jobs


def _stamp_command(name: str, value: str) -> tuple[str, str]:
    if name == COUNT:  # This one is a number, and the others are strings.
        return f"MY.{name}", value
    return f"MY.{name}", f'"{value}"'


def _is_stamp(command: str) -> bool:
    return command.lower().startswith(("my.condorisolate", "+condorisolate"))


def _restamped(pair: object, stamp: dict[str, str]) -> object:
    """Renew the stamp in a pair of `submitMany`, which is a proc ad and a count.

    A proc ad that was copied from an earlier job would override the cluster's key with that job's.
    """
    if not (isinstance(pair, (list, tuple)) and pair):
        return pair
    ad = pair[0]
    if isinstance(ad, dict):
        ad = bindings.classad.ClassAd(ad)
    if isinstance(ad, bindings.classad.ClassAd) and KEY in ad:
        ad.update(stamp)
    return (ad, *pair[1:])


def step_of(position: int) -> str:
    """The value of `STEP` for the jobs of the call at this position in a deferred transaction."""
    return f"{_STEP_PREFIX}{position}"


@operation(Replay.READ)
def queued_under(schedd: ScheddRef, search: KeySearch) -> dict[int, QueuedByCall]:
    """What the calls of a transaction would have answered, had their worker lived.

    The dict's keys are the calls' positions in their deferred transaction.
    """

    def look(found: Located) -> dict[int, QueuedByCall]:
        by_position: dict[int, list[Ad]] = {}
        ads_by_id = _ads_by_id(found, lookup.constraint_of(found, search))
        for _, ad in sorted(ads_by_id.items()):
            step = ad.get(STEP, step_of(0))
            by_position.setdefault(int(step[len(_STEP_PREFIX) :]), []).append(ad)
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
    # Where a job has several ads, the first counts. A cluster's own ad has no ProcId.
    return {(ad["ClusterId"], ad.get("ProcId", -1)): ad for ad in reversed(ads)}


def _portable_ads(ads: object) -> list[Ad]:
    return cast("list[Ad]", portable(ads))


def _read_back(ads: list[Ad]) -> QueuedByCall:
    """What one call would have answered, from the sorted ads of what it queued."""
    jobs = [ad for ad in ads if ad.get("ProcId", -1) >= 0]
    first_proc = 0
    if jobs:
        first_proc = jobs[0]["ProcId"]
    size = ads[0].get(COUNT) or len(jobs)  # Jobs that are built late may not all exist yet.
    return QueuedByCall(ads[0]["ClusterId"], first_proc, size, ads[0], _portable_ads(jobs))
