"""A `Schedd`'s submits outside a transaction, and the spooling of their files."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace

from .._client.future import attach_key
from .._submit import description as descriptions
from .._submit import keys
from .._submit.exactly_once import Submitter
from .._submit.itemdata import rows_as_iterated
from .._submit.resolving import comparison
from .._submit.single import submit_once
from .._supervisor.observer import log
from .._wire import dropin_operations as ops
from .._wire import operations
from .._wire.dropin_messages import QueuedByCall
from .._wire.ids import Selection
from .._wire.messages import AnyValue, Found
from .._wire.method_calls import MethodCall
from .._wire.values import Tagged
from ..errors import OutcomeUnknown
from . import results, warning
from .gateway import Gateway, result_of
from .proxy import Proxy


def submit(gateway: Gateway, location: Mapping[str, str], call: MethodCall) -> object:
    caller = gateway.caller(call.name, schedd=location)
    key = call.kwargs.pop("key", None)
    submitter = Submitter(caller, key)
    bound = results.bound(gateway, call)
    rows = bound.given.get("itemdata")
    if rows is not None and hasattr(rows, "__next__"):  # The rows are both hashed and sent.
        rows = [row.copy() if type(row) is dict else row for row in rows]
        bound = bound.replacing("itemdata", Tagged("iterator", rows))
    packed = gateway.pack(bound.call)
    identity = results.has_submit(bound) and _identity(bound.given, rows, gateway.v1)
    label = keys.label(keys.digest(identity or _without_proxy_ids(gateway, bound.call)))
    same = comparison(caller, key, ops.resolve_call(packed))
    submitter.register.expect_look()
    plan = submit_once(submitter, partial(ops.submit_call, call=packed), label, same)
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
        job = descriptions.read(SimpleNamespace(_as_description=listed))
        count = int(given.get("count") or v1) or None  # v1 takes no number from the statement.
        items = None if rows is None else rows_as_iterated(rows)
        return descriptions.identity_of(job, count, items)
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
        caller, packed = gateway.caller("spool", schedd=location), gateway.pack(call)
        try:
            plan = caller.write(lambda to: ops.on_schedd(to, packed, False))
            return result_of(gateway.wait(caller, plan))
        except OutcomeUnknown:
            if not isinstance(given, list):
                raise
            clusters = {ad["ClusterId"] for ad in given}
    for cluster in sorted(clusters):
        caller = gateway.caller("spool", schedd=location)
        jobs = Selection({cluster: None}, {})
        gateway.wait(caller, caller.write(partial(operations.spool, jobs=jobs)))
    return None
