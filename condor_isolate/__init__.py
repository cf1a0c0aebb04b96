"""Call HTCondor from Python without letting its bindings crash or hang your process."""

from ._ads import classad as _classad
from ._ads.classad import ClassAd, ExprTree, Value
from ._credentials import Credentials
from ._dropin.install import install
from ._events.event import JobEvent, JobEventType
from ._events.stream import EventStream
from ._future import Future
from ._pool import WorkerPool
from ._shared import configure
from ._shared import shared_client as _shared_client
from ._submit.factories import StalledCluster
from ._submit.results import JobId, SubmitResult
from ._supervisor.observer import PoolEvent
from .errors import (
    CallTimeout,
    CredentialsError,
    EventGap,
    EventLogError,
    IsolateError,
    OutcomeUnknown,
    PoolClosed,
    PoolFull,
    WorkerCrashed,
    WorkerStartError,
)

__version__ = "0.1.0"
__all__ = [
    "CallTimeout",
    "ClassAd",
    "Credentials",
    "CredentialsError",
    "EventGap",
    "EventLogError",
    "EventStream",
    "ExprTree",
    "Future",
    "IsolateError",
    "JobEvent",
    "JobEventType",
    "JobId",
    "OutcomeUnknown",
    "PoolClosed",
    "PoolEvent",
    "PoolFull",
    "StalledCluster",
    "SubmitResult",
    "Value",
    "WorkerCrashed",
    "WorkerPool",
    "WorkerStartError",
    "configure",
    "install",
]

_classad.default_home = _shared_client
