"""What the calls that queue jobs return, whether their worker answered or they were settled."""

from __future__ import annotations

from typing import Any

from .._client.caller import Caller
from .._submit.exactly_once import Submitter
from .._wire import dropin_operations as ops
from .._wire.jobs import AD_RESULTS
from ..errors import OutcomeUnknown
from .generation import Generation


def queued_result(
    generation: Generation,
    caller: Caller,
    submitter: Submitter,
    name: str,
    args: Any,
    kwargs: dict[str, Any],
    queued: list[Any],
) -> Any:
    """What the bindings return for a call that queued jobs. It fills the caller's list of ads."""
    cluster, first, count, shared, ads = queued
    position = AD_RESULTS.get(name, len(args))
    wanted = args[position] if position < len(args) else kwargs.get("ad_results")
    if generation.v1 and isinstance(wanted, list):
        if ads is None:
            ads = found_by_key(generation, caller, submitter).get(0, [[]])[-1]
        wanted += ads
    described = args[0] if args else kwargs.get("description")
    if name != "queue_with_itemdata" and not hasattr(described, "_as_description"):
        return cluster
    result = object.__new__(generation.find("htcondor.SubmitResult"))
    spooled = args[2] if len(args) > 2 else kwargs.get("spool")
    fields = {
        "_cluster": cluster,
        "_first_proc": first,
        "_num_procs": count,
        "_clusterad": shared[0],
        "_spooledProcAds": True if spooled and not generation.v1 else None,
    }
    vars(result).update(fields, _proxy_fields=tuple(fields))
    return result


def found_by_key(
    generation: Generation, caller: Caller, submitter: Submitter
) -> dict[int, list[Any]]:
    """The jobs are queued by now, so an error that a daemon would submit again on will not do."""
    plan = caller.plan(ops.queued_under(submitter.schedd, submitter.terms(every=True)))
    try:
        found: dict[int, list[Any]] = generation.wait(caller, plan)
    except Exception as error:
        raise OutcomeUnknown(
            f"{caller.what} queued its jobs, but they could not be read back ({error})",
            key=submitter.token(),
        ) from error
    return found
