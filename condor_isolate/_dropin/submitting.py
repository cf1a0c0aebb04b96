"""`Schedd.submit` and `spool` outside a transaction: each is settled, and outlives a worker."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

from .._core.future import attach_key
from .._core.observer import log
from .._core.plans import Plan
from .._core.wire.values import Tagged
from .._daemons.worker.selections import Selection
from .._keys.exactly_once import Submitter, comparison, submit_once
from .._keys.registers import Register
from .._keys.worker import formats
from .._keys.worker.lookup import Found
from .._submit import description
from .._submit.itemdata import rows_as_iterated
from .._submit.spooling import recording_transfer
from .._submit.worker import spooling
from ..errors import OutcomeUnknown
from . import results
from .dispatcher import Dispatcher, repeat_warning, result_of
from .proxy import Proxy
from .values import copied_items
from .worker import invoking, queueing
from .worker.arguments import MethodCall
from .worker.queueing import QueuedByCall

T = TypeVar("T")

_MAX_UNSENT = 1000  # clusters


# Submitting


def submit(dispatcher: Dispatcher, location: Mapping[str, str], call: MethodCall) -> object:
    """Queue a call's jobs exactly once."""
    caller = dispatcher.schedd_caller(call.name, location)
    key = call.kwargs.pop("key", None)
    bound = results.bound(dispatcher, call)
    spools = bool(bound.given.get("spool"))
    submitter = Submitter(caller, key, spools=spools)
    rows = bound.given.get("itemdata")
    if rows is not None and hasattr(rows, "__next__"):  # The rows are both hashed and sent.
        rows = copied_items(rows)
        bound = bound.replacing("itemdata", Tagged("iterator", rows))
    packed = dispatcher.pack(bound.call)

    identity = None
    if results.has_submit(bound):
        identity = _identity_in_pool(bound.given, rows, dispatcher.v1)
    if not identity:
        identity = _without_proxy_ids(dispatcher, bound.call)
    label = formats.label(formats.digest(identity))
    is_same = comparison(caller, key, queueing.resolve_call(packed))

    submitter.register.expect_look()
    plan = submit_once(submitter, partial(queueing.submit_call, call=packed), label, is_same)
    queued = dispatcher.wait(caller, plan, submitter.key.id, submitter.token)
    try:
        if spools:
            unsent = _Unsent(submitter.register, submitter.cluster_of(label, queued))
            dispatcher.client.cache(_UnsentClusters).add(location, unsent)
        if isinstance(queued, Found):
            queued = QueuedByCall(queued.cluster, 0, queued.size, queued.ad)
        _repeat_warnings(queued)
        return results.queued_result(dispatcher, caller, submitter, bound, queued)
    except KeyboardInterrupt as interrupt:
        attach_key(interrupt, submitter.token)
        raise


def _identity_in_pool(given: dict[str, Any], rows: object, v1: bool) -> object:
    """What `WorkerPool.submit` would hash for the same jobs, so that either can finish the other's.

    The result is None for a call that the pool would refuse, as the bindings are less strict.
    """
    # Stored keys were hashed from the items as the bindings list them.
    listed = partial(given["description"]._as_description, exact_items=False)
    try:
        job = description.read(SimpleNamespace(_as_description=listed))
        items = None
        if rows is not None:
            items = rows_as_iterated(rows)
        return description.identity_of(job, _job_count(given.get("count"), v1), items)
    except (TypeError, ValueError):
        return None


def _job_count(count: Any, v1: bool) -> int | None:
    """The count as the pool takes it, where None leaves the number to the queue statement."""
    if count:
        return int(count) or None
    if v1:  # v1 takes no number from the statement.
        return 1
    return None


def _without_proxy_ids(dispatcher: Dispatcher, call: MethodCall) -> str:
    """A call as text that is the same in any process."""
    # Asking for its recipe also gives a Submit the form that stored keys were hashed from.
    proxies = [each for each in (*call.args, *call.kwargs.values()) if isinstance(each, Proxy)]
    ids = [each._recipe().proxy_id for each in proxies]
    packed = dispatcher.pack(call)
    for proxy_id in filter(None, ids):
        packed = packed.replace(proxy_id, b"")
    return packed.decode("latin-1")


def _repeat_warnings(queued: QueuedByCall) -> None:
    """A warning must not become an error once the jobs are queued, as a daemon would resubmit."""
    for warning in queued.warnings:
        try:
            repeat_warning(warning)
        except Warning as error:
            log.warning("%r", error)


# Spooling


class _Unsent(NamedTuple):
    """A cluster that a submit for spooling has given."""

    register: Register
    cluster: Found


class _UnsentClusters:
    """Links a call of `Schedd.spool`, which has no key, to the submit that came before it."""

    def __init__(self) -> None:
        self._by_number: dict[tuple[str, int], _Unsent] = {}

    def add(self, location: Mapping[str, str], unsent: _Unsent) -> None:
        self._by_number[location["MyAddress"], unsent.cluster.cluster] = unsent
        for oldest in list(self._by_number)[:-_MAX_UNSENT]:
            self._by_number.pop(oldest, None)

    def have_arrived(self, location: Mapping[str, str], clusters: list[int]) -> bool:
        """Whether a repeated key has given all these clusters, and they have had their files."""
        known = [self._by_number.get((location["MyAddress"], cluster)) for cluster in clusters]
        return bool(known) and all(each and not each.cluster.awaits_files for each in known)

    def recording(
        self, location: Mapping[str, str], cluster: int, transfer: Plan[T]
    ) -> Plan[T | None]:
        """The transfer, whose end is recorded if the cluster has a key."""
        unsent = self._by_number.pop((location["MyAddress"], cluster), None)
        if unsent is None:
            return transfer
        return recording_transfer(unsent.register, unsent.cluster, transfer)


def spool(dispatcher: Dispatcher, location: Mapping[str, str], call: MethodCall) -> object:
    """The worker that made the jobs may be gone, so they are spooled by their cluster."""
    given = next(iter([*call.args, *call.kwargs.values()]), None)
    cluster = results.cluster_to_spool(given)
    if cluster:
        _spool_cluster(dispatcher, location, cluster)
        return None
    caller = dispatcher.schedd_caller("spool", location)
    packed = dispatcher.pack(call)
    clusters = _clusters_in(given)
    unsent = dispatcher.client.cache(_UnsentClusters)
    if unsent.have_arrived(location, clusters):
        return None
    try:
        plan: Plan[Any] = caller.write(lambda to: invoking.on_schedd(to, packed, False))
        for cluster in clusters:
            plan = unsent.recording(location, cluster, plan)
        return result_of(dispatcher.wait(caller, plan))
    except OutcomeUnknown:
        if not clusters:
            raise
    for cluster in clusters:
        _spool_cluster(dispatcher, location, cluster)
    return None


def _clusters_in(given: object) -> list[int]:
    """The clusters of a list of ads. If it is no such list, the bindings will say what is wrong."""
    with suppress(TypeError, KeyError):
        if isinstance(given, list):
            return sorted({ad["ClusterId"] for ad in given})
    return []


def _spool_cluster(dispatcher: Dispatcher, location: Mapping[str, str], cluster: int) -> None:
    caller = dispatcher.schedd_caller("spool", location)
    jobs = Selection({cluster: None}, {})
    transfer = caller.write(partial(spooling.spool, jobs=jobs))
    unsent = dispatcher.client.cache(_UnsentClusters)
    dispatcher.wait(caller, unsent.recording(location, cluster, transfer))
