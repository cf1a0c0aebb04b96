"""Send a cluster's input files to the schedd, as part of a submit or for `WorkerPool.spool`.

If a transfer breaks off, as when its worker dies, the schedd removes the jobs before any has run.
Submitting them again is then safe, and `Spooler` does that.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar, Union

from .._core.future import Future
from .._core.plans import Expired, Failed, Note, Plan, ReportKind
from .._core.wire.protocol import ErrorKind, Replay
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.selections import Selection
from .._jobs.calls import OnOneSchedd, on_each_schedd
from .._jobs.selecting import Chosen
from .._keys.exactly_once import Submitter
from .._keys.registers import Register
from .._keys.worker.lookup import Found
from ..errors import IsolateError, KeyStoreError, OutcomeUnknown
from .worker import spooling
from .worker.submitting import Queued

T = TypeVar("T")
#: A cluster that was queued just now, or that was found by its key.
_Cluster = Union[Queued, Found]

_JOBS_WERE_REMOVED = (ErrorKind.SPOOL_FAILED, ErrorKind.EARLIER_SPOOL_FAILED)


class Spooler:
    """Sends the files of one request's clusters, and replays those whose transfer broke off.

    It makes at most `max_replays` replays in a row. Each success starts that count afresh.
    """

    def __init__(self, submitter: Submitter) -> None:
        self._submitter = submitter
        self._replays = 0

    def send(
        self, queued: _Cluster, label: str, submit_again: Callable[[], Plan[_Cluster]]
    ) -> Plan[_Cluster]:
        """Return the cluster that got the files: `queued`, or one from `submit_again`."""
        submitter = self._submitter
        while True:
            try:
                yield from send_files(submitter, submitter.cluster_of(label, queued))
            except Failed as failed:
                broke_off = failed.kind is ErrorKind.EARLIER_SPOOL_FAILED
                if not broke_off or self._replays >= submitter.caller.policy.max_replays:
                    raise
            else:
                self._replays = 0
                return queued
            self._replays += 1
            yield Note(ReportKind.REPLAY, "spool")
            queued = yield from submit_again()


def send_files(submitter: Submitter, cluster: Found) -> Plan[None]:
    """Send the files of a cluster that is queued.

    Raises `Failed` if the schedd has removed the jobs, so that none of them ran. Any other failure
    is an `OutcomeUnknown`: after a definite error, the caller would submit the queued jobs again.
    """
    jobs = Selection({cluster.cluster: None}, {cluster.cluster: cluster.mark})
    # Every failure is dealt with below, so the transfer needs no more care than a read.
    transfer = spooling.spool(submitter.schedd, jobs).replayed_as(Replay.READ)
    try:
        yield from recording_transfer(submitter.register, cluster, submitter.caller.plan(transfer))
    except Failed as failed:
        if failed.kind in _JOBS_WERE_REMOVED:
            raise
        raise _files_in_doubt(submitter, cluster.cluster, failed.error) from failed.error
    except IsolateError as error:
        raise _files_in_doubt(submitter, cluster.cluster, error) from error


def recording_transfer(register: Register, cluster: Found, transfer: Plan[T]) -> Plan[T | None]:
    """Make a cluster's transfer, and tell its key's register how that ended."""
    try:
        result = yield from transfer
    except Failed as failed:
        if failed.kind is ErrorKind.FORGOTTEN and not cluster.awaits_files:
            return None  # The jobs got their files, and ended long ago.
        if failed.kind in _JOBS_WERE_REMOVED:
            with suppress(KeyStoreError, Expired):  # The key's next caller then asks the schedd.
                yield from register.discard(cluster)
        raise
    if cluster.awaits_files:
        yield from register.note_files_arrived(cluster)
    return result


def _files_in_doubt(submitter: Submitter, cluster: int, error: Exception) -> OutcomeUnknown:
    what = submitter.caller.what
    return OutcomeUnknown(
        f"{what} queued cluster {cluster}, but its files may not have arrived: {error}\n"
        f"Submit again with key={submitter.token()!r} to finish it without duplicates. If its jobs "
        "were removed by hand, they need a new key.",
        key=submitter.token(),
    )


def spool(caller: ScheddCaller, jobs: list[Chosen]) -> Future[None]:
    """`WorkerPool.spool`: send the files of jobs that some earlier call queued."""

    def send(on: OnOneSchedd) -> Plan[None]:
        assert not isinstance(on.jobs, str)
        for selection in on.jobs:
            yield from on.caller.write(partial(spooling.spool, jobs=selection))

    return on_each_schedd(caller, jobs, send, lambda results: None, changes_jobs=True)
