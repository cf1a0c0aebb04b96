"""Send a cluster's input files to the schedd."""

from __future__ import annotations

from functools import partial

from .._core.future import Future
from .._core.plans import Failed, Plan
from .._core.wire.operations import Replay
from .._core.wire.protocol import ErrorKind
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.selections import Selection
from .._jobs.calls import OnOneSchedd, on_each_schedd
from .._jobs.selecting import Chosen
from .._keys.exactly_once import Submitter
from ..errors import IsolateError, OutcomeUnknown
from .worker import spooling


def send_files(submitter: Submitter, cluster: int, mark: str) -> Plan[None]:
    """Raises `Failed` only if the schedd has removed the jobs, and else `OutcomeUnknown`."""
    caller = submitter.caller
    jobs = Selection({cluster: None}, {cluster: mark})
    try:
        # Every failure is dealt with below, so the transfer needs no more care than a read.
        yield from caller.plan(spooling.spool(submitter.schedd, jobs).replayed_as(Replay.READ))
    except (Failed, IsolateError) as setback:
        removed = ErrorKind.SPOOL_FAILED, ErrorKind.EARLIER_SPOOL_FAILED
        if isinstance(setback, Failed) and setback.kind in removed:
            yield from submitter.register.discard(cluster)
            raise  # The schedd has removed the jobs, and none of them ran.
        is_gone = isinstance(setback, Failed) and setback.kind is ErrorKind.FORGOTTEN
        if is_gone and submitter.register.is_lasting:
            return  # The store knows the jobs, and they have ended long ago.
        # The jobs are queued. On a definite error a daemon would submit them again.
        error = setback.error if isinstance(setback, Failed) else setback
        raise OutcomeUnknown(
            f"{caller.what} queued cluster {cluster}, but its files may not have arrived: {error}\n"
            f"Submit again with key={submitter.token()!r} to finish it without duplicates.",
            key=submitter.token(),
        ) from error


def spool(caller: ScheddCaller, jobs: list[Chosen]) -> Future[None]:
    def send(on: OnOneSchedd) -> Plan[None]:
        assert not isinstance(on.jobs, str)
        for selection in on.jobs:
            yield from on.caller.write(partial(spooling.spool, jobs=selection))

    return on_each_schedd(caller, jobs, send, lambda results: None, changes_jobs=True)
