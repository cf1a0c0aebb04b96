"""What the calls that queue jobs return, whether their worker answered or they were settled.

A `SubmitResult` has the private attributes of v2's, since a worker builds the real one from them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from .._core.wire.protocol import Invocation
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.selections import NO_MARK
from .._jobs.ids import StoredOrigin, to_stored
from .._jobs.worker.marks import Origin
from ..errors import OutcomeUnknown
from .dispatcher import Dispatcher
from .proxy import Proxy
from .worker import queueing
from .worker.arguments import MethodCall, SubmitCall
from .worker.queueing import QueuedByCall

if TYPE_CHECKING:
    from .._keys.exactly_once import Submitter

T = TypeVar("T")

RESULT_FIELDS = ("_cluster", "_first_proc", "_num_procs", "_clusterad")


class SubmitResult(Proxy):
    """It shares only its stored origin with the pool's `SubmitResult`.

    The pool's keeps its numbers in one tuple. This one must keep each under v2's name, which real
    pickles hold, and in a deferred transaction each is a `Pending` of its own.
    """

    _cluster: int
    _first_proc: int
    _num_procs: int
    _clusterad: Any
    _proxy_schedd: StoredOrigin | None = None  #: where the jobs are, for a pool that is given this

    def cluster(self) -> int:
        return self._cluster

    def first_proc(self) -> int:
        return self._first_proc

    def num_procs(self) -> int:
        return self._num_procs

    def clusterad(self) -> object:
        return self._clusterad

    def __int__(self) -> int:
        return int(self._cluster)

    def __str__(self) -> str:
        if not self._proxy_dispatcher.v1:
            return str(self._call_real("__str__"))
        ids = f"{self._num_procs} jobs into cluster {self._cluster},{self._first_proc}"
        return f"Submitted {ids} :\n{self._clusterad.printOld()}"


def bound(dispatcher: Dispatcher, call: MethodCall) -> SubmitCall:
    """`call` with the names of its parameters, if it queues jobs."""
    return SubmitCall(call, dispatcher.catalogue.surface.submit_parameters.get(call.name, ()))


def has_submit(call: SubmitCall) -> bool:
    """Whether the call is `Schedd.submit` with a Submit, as opposed to a raw ad."""
    return hasattr(call.given.get("description"), "_as_description")


def gives_submit_result(call: SubmitCall) -> bool:
    """The other calls that queue jobs return only the cluster's id."""
    return call.call.name == "queue_with_itemdata" or has_submit(call)


def cluster_to_spool(result: Any) -> int | None:
    """The cluster of a v2 `SubmitResult` whose jobs wait for their files."""
    if getattr(result, "_spooledProcAds", None) is True:
        cluster: int = result._cluster
        return cluster
    return None


def queued_result(
    dispatcher: Dispatcher,
    caller: ScheddCaller,
    submitter: Submitter,
    call: SubmitCall,
    queued: QueuedByCall,
) -> object:
    """What the bindings return for a call that queued jobs. It fills the caller's list of ads."""
    given = call.given
    # Given a Submit, `Schedd.submit` leaves the list as it is.
    if dispatcher.v1 and isinstance(given.get("ad_results"), list) and not has_submit(call):
        ads = queued.job_ads
        if ads is None:  # They were lost with the worker.
            size = queued.size or 0
            lookup = queueing.job_ads(submitter.schedd, submitter.terms(), queued.cluster, size)
            ads = read_back(dispatcher, caller, submitter, lookup)
        given["ad_results"] += ads
    if not gives_submit_result(call):
        return queued.cluster
    values = queued.cluster, queued.first_proc, queued.size, queued.cluster_ad
    fields = dict(zip(RESULT_FIELDS, values))
    fields["_spooledProcAds"] = None
    if given.get("spool") and not dispatcher.v1:
        fields["_spooledProcAds"] = True  # The real result holds the ads. We spool by cluster.
    origin = to_stored(Origin(submitter.schedd, NO_MARK))
    return dispatcher.catalogue.blank(
        "htcondor.SubmitResult", **fields, _proxy_fields=tuple(fields), _proxy_schedd=origin
    )


def read_back(
    dispatcher: Dispatcher, caller: ScheddCaller, submitter: Submitter, lookup: Invocation[T]
) -> T:
    """Ask the schedd for the results that were lost with a worker."""
    plan = caller.plan(lookup)
    try:
        return dispatcher.wait(caller, plan)
    except Exception as error:  # The jobs are queued. On a plain error a daemon would submit again.
        raise OutcomeUnknown(
            f"{caller.what} queued its jobs, but they could not be read back ({error})",
            key=submitter.token(),
        ) from error
