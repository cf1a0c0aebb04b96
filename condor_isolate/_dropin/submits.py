"""A `Schedd`'s submits outside a transaction, and the spooling of their files."""

from __future__ import annotations

from functools import partial
from typing import Any

from .._client.future import attach_key
from .._submit import description as descriptions
from .._submit import keys
from .._submit.exactly_once import Submitter
from .._submit.itemdata import rows_of
from .._submit.resolving import comparison
from .._submit.single import submit_once
from .._wire import dropin_operations as ops
from .._wire import operations
from .._wire.messages import Found
from .._wire.values import Tagged
from ..errors import OutcomeUnknown
from .generation import Generation
from .proxy import Proxy
from .results import queued_result


def submit(schedd: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    generation = schedd._generation
    caller = generation.caller(name, schedd=schedd._schedd_location(), lane="schedd")
    key = kwargs.pop("key", None)
    submitter = Submitter(caller, key)
    names = ["description", "count", "spool", *["ad_results"] * generation.v1, "itemdata"]
    given = {**dict(zip(names, args)), **kwargs} if name == "submit" else {}
    rows = given.get("itemdata")
    if hasattr(rows, "__next__"):  # It is needed twice.
        given["itemdata"] = [row.copy() if type(row) is dict else row for row in rows]  # type: ignore[union-attr]
        wired = Tagged("iterator", given["itemdata"])
        args = [wired if each is rows else each for each in args]
        kwargs = {keyword: wired if each is rows else each for keyword, each in kwargs.items()}
    step = generation.pack([name, args, kwargs])
    identity = _identity(given, generation.v1) or _without_tokens(generation, [name, args, kwargs])
    same = comparison(caller, key, ops.resolve_call(step))
    label = keys.label(keys.digest(identity))
    plan = submit_once(submitter, partial(ops.submit_call, step=step), label, same)
    result = generation.wait(caller, plan, submitter.key.id, submitter.token)
    try:
        if isinstance(result, Found):
            queued = [result.cluster, 0, result.size, [result.ad], None]
        else:
            queued = generation.result(result.reply, queued=True)
        return queued_result(generation, caller, submitter, name, args, kwargs, queued)
    except KeyboardInterrupt as interrupt:
        attach_key(interrupt, submitter.token)
        raise


def _identity(given: dict[str, Any], v1: bool) -> Any:
    """That which `WorkerPool.submit` gives the same jobs, so that either can finish the other's."""
    if not hasattr(given.get("description"), "_as_description"):
        return None
    try:
        job = descriptions.read(given["description"])
        rows = given.get("itemdata")
        rows = None if rows is None else rows_of(rows)
        # v1 takes no number from the queue statement.
        count = int(given.get("count") or v1) or None
        return descriptions.identity_of(job, count, rows)
    except (TypeError, ValueError):  # The bindings are less strict.
        return None


def _without_tokens(generation: Generation, call: Any) -> str:
    """A call as text that is the same in any process."""
    packed = generation.pack(call)
    for each in (*call[1], *call[2].values()):
        if isinstance(each, Proxy) and each._proxy_token:
            packed = packed.replace(each._proxy_token, b"")
    return packed.decode("latin-1")


def spool(schedd: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The worker that made the jobs may be gone, so they are spooled by their cluster."""
    generation, given = schedd._generation, next(iter([*args, *kwargs.values()]), None)
    if getattr(given, "_spooledProcAds", None) is True:
        clusters = {given._cluster}  # type: ignore[union-attr]
    else:
        caller = generation.caller("spool", schedd=schedd._schedd_location(), lane="schedd")
        step = generation.pack(["spool", args, kwargs])
        try:
            plan = caller.write(lambda to: ops.on_schedd(to, step, False))
            return generation.result(generation.wait(caller, plan))
        except OutcomeUnknown:
            if not isinstance(given, list):
                raise
            clusters = {ad["ClusterId"] for ad in given}
    for cluster in sorted(clusters):
        caller = generation.caller("spool", schedd=schedd._schedd_location(), lane="schedd")
        generation.wait(caller, caller.write(partial(operations.spool, cluster=cluster)))
    return None
