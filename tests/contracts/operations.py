"""Mistakes that mypy must reject. `make lint` checks this file, and nothing runs it.

Each mistake has a `type: ignore` for the error that it must cause. Strict mypy reports an ignore
that silences nothing, so the check fails as soon as one of these mistakes is accepted.
"""

from condor_isolate._core.client import Caller
from condor_isolate._core.plans import Plan
from condor_isolate._core.wire.protocol import Replay, operation
from condor_isolate._daemons.worker import history
from condor_isolate._daemons.worker.calling import ScheddRef
from condor_isolate._submit.worker import submitting
from condor_isolate._submit.worker.submitting import SubmitLimits


def wrong_arguments(schedd: ScheddRef) -> None:
    """An operation takes exactly the arguments that it declares."""
    history.measure_history(schedd, "anchor")
    history.measure_history(schedd, 12)  # type: ignore[arg-type]
    history.measure_history(schedd)  # type: ignore[call-arg]
    history.measure_history(schedd, "anchor", force=True)  # type: ignore[call-arg]


def wrong_fields(caller: Caller, schedd: ScheddRef) -> Plan[None]:
    """A reply has its declared type, in a plan and for a caller who waits."""
    limits = yield from caller.plan(submitting.submit_limits(schedd))
    print(limits.max_jobs)
    print(limits.max_clusters)  # type: ignore[attr-defined]
    waited = caller.wait(caller.plan(submitting.submit_limits(schedd)))
    print(waited.max_jobs.upper())  # type: ignore[attr-defined]


@operation(Replay.READ)
def wrong_result(schedd: ScheddRef) -> SubmitLimits:
    """An operation's own body is checked against what its callers are promised."""
    return 1  # type: ignore[return-value]


def call_within_a_worker(schedd: ScheddRef) -> SubmitLimits:
    """Calling an operation gives an `Invocation`, which must not be taken for its result."""
    return wrong_result(schedd)  # type: ignore[return-value]
