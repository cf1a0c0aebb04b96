"""The public names."""

from ._ads.classad import ClassAd, ExprTree, Value
from ._client.future import Future
from ._credentials import Credentials
from ._dropin.install import install
from ._events.event import JobEvent, JobEventType
from ._events.stream import EventStream
from ._jobs.state import JobState, JobStatus
from ._pool import WorkerPool
from ._shared import configure, dropin_requests
from ._submit.factories import StalledCluster
from ._submit.results import JobId, SubmitResult
from ._supervisor.inspection import PendingRequest
from ._supervisor.observer import PoolEvent
from .errors import (
    CallTimeout,
    CredentialsError,
    EventGap,
    EventLogError,
    IsolateError,
    KeyStoreError,
    OutcomeUnknown,
    PoolClosed,
    PoolFull,
    WorkerCrashed,
    WorkerStartError,
)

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
    "JobState",
    "JobStatus",
    "KeyStoreError",
    "OutcomeUnknown",
    "PendingRequest",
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
    "dropin_requests",
    "install",
]
