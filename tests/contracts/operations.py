"""Mistakes that mypy must reject. `make lint` checks this file, and nothing runs it.

Each mistake has a `type: ignore` for the error that it must cause. Strict mypy reports an ignore
that silences nothing, so the check fails as soon as one of these mistakes is accepted.
"""

from condor_isolate._client.caller import Caller
from condor_isolate._supervisor.request import Plan
from condor_isolate._wire import operations as ops
from condor_isolate._wire.messages import ScheddRef, SubmitLimits


def wrong_arguments(schedd: ScheddRef) -> None:
    """An operation takes exactly the arguments that it declares."""
    ops.measure_history(schedd, "anchor")
    ops.measure_history(schedd, 12)  # type: ignore[arg-type]
    ops.measure_history(schedd)  # type: ignore[call-arg]
    ops.measure_history(schedd, "anchor", force=True)  # type: ignore[call-arg]


def wrong_fields(caller: Caller, schedd: ScheddRef) -> Plan[None]:
    """A reply has its declared type, in a plan and for a caller who waits."""
    limits = yield from caller.plan(ops.submit_limits(schedd))
    print(limits.max_jobs)
    print(limits.max_clusters)  # type: ignore[attr-defined]
    waited = caller.wait(caller.plan(ops.submit_limits(schedd)))
    print(waited.max_jobs.upper())  # type: ignore[attr-defined]


def wrong_handlers() -> None:
    """The function that serves an operation has the operation's arguments and result."""

    def right(schedd: ScheddRef) -> SubmitLimits:
        return SubmitLimits(1, False)

    def wrong_argument(schedd: str) -> SubmitLimits:
        return SubmitLimits(1, False)

    def wrong_result(schedd: ScheddRef) -> int:
        return 1

    ops.submit_limits.served_by(right)
    ops.submit_limits.served_by(wrong_argument)  # type: ignore[arg-type]
    ops.submit_limits.served_by(wrong_result)  # type: ignore[arg-type]
