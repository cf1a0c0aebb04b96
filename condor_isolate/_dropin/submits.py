"""A `Schedd`'s submits outside a transaction, and the spooling of their files."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace

from .._core.future import attach_key
from .._core.observer import log
from .._core.wire.protocol import AnyValue
from .._core.wire.values import Tagged
from .._daemons.worker.selections import Selection
from .._keys.exactly_once import Submitter, comparison, submit_once
from .._keys.worker import formats
from .._keys.worker.lookup import Found
from .._submit import description
from .._submit.itemdata import rows_as_iterated
from .._submit.worker import spooling
from ..errors import OutcomeUnknown
from . import results, warning
from .gateway import Gateway, result_of
from .proxy import Proxy
from .worker import invoking, queueing
from .worker.arguments import MethodCall
from .worker.queueing import QueuedByCall


def submit(gateway: Gateway, location: Mapping[str, str], call: MethodCall) -> object:
    caller = gateway.schedd_caller(call.name, location)
    key = call.kwargs.pop("key", None)
    submitter = Submitter(caller, key)
    bound = results.bound(gateway, call)
    rows = bound.given.get("itemdata")
    if rows is not None and hasattr(rows, "__next__"):  # The rows are both hashed and sent.
        rows = [row.copy() if type(row) is dict else row for row in rows]
        bound = bound.replacing("itemdata", Tagged("iterator", rows))
    packed = gateway.pack(bound.call)
    identity = results.has_submit(bound) and _identity(bound.given, rows, gateway.v1)
    label = formats.label(formats.digest(identity or _without_proxy_ids(gateway, bound.call)))
    same = comparison(caller, key, queueing.resolve_call(packed))
    submitter.register.expect_look()
    plan = submit_once(submitter, partial(queueing.submit_call, call=packed), label, same)
    queued = gateway.wait(caller, plan, submitter.key.id, submitter.token)
    try:
        if isinstance(queued, Found):
            queued = QueuedByCall(queued.cluster, 0, queued.size, queued.ad)
        _repeat_warnings(queued)
        return results.queued_result(gateway, caller, submitter, bound, queued)
    except KeyboardInterrupt as interrupt:
        attach_key(interrupt, submitter.token)
        raise


def _repeat_warnings(queued: QueuedByCall) -> None:
    for each in queued.warnings:
        try:
            warning.repeat(each)
        except Warning as error:  # The jobs are queued. On an error a daemon would submit again.
            log.warning("%r", error)


def _identity(given: dict[str, AnyValue], rows: object, v1: bool) -> object:
    """What `WorkerPool.submit` would hash for the same jobs, so that either can finish the other's.

    The result is None for a call that the pool would refuse, as the bindings are less strict.
    """
    # Stored keys were hashed from the items as the bindings list them.
    listed = partial(given["description"]._as_description, exact_items=False)
    try:
        job = description.read(SimpleNamespace(_as_description=listed))
        count = int(given.get("count") or v1) or None  # v1 takes no number from the statement.
        items = None if rows is None else rows_as_iterated(rows)
        return description.identity_of(job, count, items)
    except (TypeError, ValueError):
        return None


def _without_proxy_ids(gateway: Gateway, call: MethodCall) -> str:
    """A call as text that is the same in any process."""
    # Asking for its recipe also gives a Submit the form that stored keys were hashed from.
    proxies = [each for each in (*call.args, *call.kwargs.values()) if isinstance(each, Proxy)]
    ids = [each._recipe().proxy_id for each in proxies]
    packed = gateway.pack(call)
    for proxy_id in filter(None, ids):
        packed = packed.replace(proxy_id, b"")
    return packed.decode("latin-1")


def spool(gateway: Gateway, location: Mapping[str, str], call: MethodCall) -> object:
    """The worker that made the jobs may be gone, so they are spooled by their cluster."""
    given = next(iter([*call.args, *call.kwargs.values()]), None)
    if cluster := results.cluster_to_spool(given):
        clusters = {cluster}
    else:
        caller, packed = gateway.schedd_caller("spool", location), gateway.pack(call)
        try:
            plan = caller.write(lambda to: invoking.on_schedd(to, packed, False))
            return result_of(gateway.wait(caller, plan))
        except OutcomeUnknown:
            if not isinstance(given, list):
                raise
            clusters = {ad["ClusterId"] for ad in given}
    for cluster in sorted(clusters):
        caller = gateway.schedd_caller("spool", location)
        jobs = Selection({cluster: None}, {})
        gateway.wait(caller, caller.write(partial(spooling.spool, jobs=jobs)))
    return None
