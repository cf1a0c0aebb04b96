"""The public names of `condor_isolate`.

They are listed here, and not in `__init__.py`, so that the package can import them on first use.
"""

from ._ads.classad import ClassAd, ExprTree, Value
from ._core.future import Future
from ._core.future_list import FutureList
from ._core.inspection import PendingRequest
from ._core.observer import PoolEvent
from ._core.shared import configure, dropin_requests
from ._credentials.credentials import Credentials
from ._dropin.install import install
from ._events.event import JobEvent, JobEventType
from ._events.stream import EventStream
from ._following.state import JobState, JobStatus
from ._following.watching import JobWatch
from ._jobs.ids import JobId, SubmitResult
from ._jobs.stalled import StalledCluster
from ._pool import WorkerPool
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
    ScheddUnavailable,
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
    "FutureList",
    "IsolateError",
    "JobEvent",
    "JobEventType",
    "JobId",
    "JobState",
    "JobStatus",
    "JobWatch",
    "KeyStoreError",
    "OutcomeUnknown",
    "PendingRequest",
    "PoolClosed",
    "PoolEvent",
    "PoolFull",
    "ScheddUnavailable",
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
