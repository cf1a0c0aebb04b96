# The common names, for editors and type checkers. The module has whatever the bindings have.

import enum
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, ClassVar, overload

from .classad import ClassAd, ExprTree

_Constraint = str | bool | ExprTree
_Jobs = list[str] | str | ExprTree
_Items = Iterator[str] | Iterator[dict[str, str]]

class AdTypes(int):
    @property
    def name(self) -> str: ...
    Any: ClassVar[AdTypes]
    Generic: ClassVar[AdTypes]
    Slot: ClassVar[AdTypes]
    StartDaemon: ClassVar[AdTypes]
    Startd: ClassVar[AdTypes]
    StartdPrivate: ClassVar[AdTypes]
    Schedd: ClassVar[AdTypes]
    Master: ClassVar[AdTypes]
    Collector: ClassVar[AdTypes]
    Negotiator: ClassVar[AdTypes]
    Submitter: ClassVar[AdTypes]
    Grid: ClassVar[AdTypes]
    HAD: ClassVar[AdTypes]
    License: ClassVar[AdTypes]
    Credd: ClassVar[AdTypes]
    Defrag: ClassVar[AdTypes]
    Accounting: ClassVar[AdTypes]

class DaemonTypes(int):
    @property
    def name(self) -> str: ...
    Any: ClassVar[DaemonTypes]
    Master: ClassVar[DaemonTypes]
    Schedd: ClassVar[DaemonTypes]
    Startd: ClassVar[DaemonTypes]
    Collector: ClassVar[DaemonTypes]
    Negotiator: ClassVar[DaemonTypes]
    HAD: ClassVar[DaemonTypes]
    Generic: ClassVar[DaemonTypes]
    Credd: ClassVar[DaemonTypes]

class JobAction(int):
    @property
    def name(self) -> str: ...
    Hold: ClassVar[JobAction]
    Release: ClassVar[JobAction]
    Remove: ClassVar[JobAction]
    RemoveX: ClassVar[JobAction]
    Vacate: ClassVar[JobAction]
    VacateFast: ClassVar[JobAction]
    Suspend: ClassVar[JobAction]
    Continue: ClassVar[JobAction]

class JobEventType(int):
    @property
    def name(self) -> str: ...
    SUBMIT: ClassVar[JobEventType]
    EXECUTE: ClassVar[JobEventType]
    EXECUTABLE_ERROR: ClassVar[JobEventType]
    CHECKPOINTED: ClassVar[JobEventType]
    JOB_EVICTED: ClassVar[JobEventType]
    JOB_TERMINATED: ClassVar[JobEventType]
    IMAGE_SIZE: ClassVar[JobEventType]
    SHADOW_EXCEPTION: ClassVar[JobEventType]
    GENERIC: ClassVar[JobEventType]
    JOB_ABORTED: ClassVar[JobEventType]
    JOB_SUSPENDED: ClassVar[JobEventType]
    JOB_UNSUSPENDED: ClassVar[JobEventType]
    JOB_HELD: ClassVar[JobEventType]
    JOB_RELEASED: ClassVar[JobEventType]
    NODE_EXECUTE: ClassVar[JobEventType]
    NODE_TERMINATED: ClassVar[JobEventType]
    POST_SCRIPT_TERMINATED: ClassVar[JobEventType]
    GLOBUS_SUBMIT: ClassVar[JobEventType]
    GLOBUS_SUBMIT_FAILED: ClassVar[JobEventType]
    GLOBUS_RESOURCE_UP: ClassVar[JobEventType]
    GLOBUS_RESOURCE_DOWN: ClassVar[JobEventType]
    REMOTE_ERROR: ClassVar[JobEventType]
    JOB_DISCONNECTED: ClassVar[JobEventType]
    JOB_RECONNECTED: ClassVar[JobEventType]
    JOB_RECONNECT_FAILED: ClassVar[JobEventType]
    GRID_RESOURCE_UP: ClassVar[JobEventType]
    GRID_RESOURCE_DOWN: ClassVar[JobEventType]
    GRID_SUBMIT: ClassVar[JobEventType]
    JOB_AD_INFORMATION: ClassVar[JobEventType]
    JOB_STATUS_UNKNOWN: ClassVar[JobEventType]
    JOB_STATUS_KNOWN: ClassVar[JobEventType]
    JOB_STAGE_IN: ClassVar[JobEventType]
    JOB_STAGE_OUT: ClassVar[JobEventType]
    ATTRIBUTE_UPDATE: ClassVar[JobEventType]
    PRESKIP: ClassVar[JobEventType]
    CLUSTER_SUBMIT: ClassVar[JobEventType]
    CLUSTER_REMOVE: ClassVar[JobEventType]
    FACTORY_PAUSED: ClassVar[JobEventType]
    FACTORY_RESUMED: ClassVar[JobEventType]
    NONE: ClassVar[JobEventType]
    FILE_TRANSFER: ClassVar[JobEventType]
    RESERVE_SPACE: ClassVar[JobEventType]
    RELEASE_SPACE: ClassVar[JobEventType]
    FILE_COMPLETE: ClassVar[JobEventType]
    FILE_USED: ClassVar[JobEventType]
    FILE_REMOVED: ClassVar[JobEventType]

class JobStatus(enum.IntEnum):
    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5
    TRANSFERRING_OUTPUT = 6
    SUSPENDED = 7

class QueryOpts(int):
    @property
    def name(self) -> str: ...
    Default: ClassVar[QueryOpts]
    AutoCluster: ClassVar[QueryOpts]
    GroupBy: ClassVar[QueryOpts]
    DefaultMyJobsOnly: ClassVar[QueryOpts]
    SummaryOnly: ClassVar[QueryOpts]
    IncludeClusterAd: ClassVar[QueryOpts]
    IncludeJobsetAds: ClassVar[QueryOpts]
    ClusterAds: ClassVar[QueryOpts]
    JobsetAds: ClassVar[QueryOpts]

class HTCondorException(Exception): ...
class HTCondorIOError(HTCondorException, OSError, RuntimeError, ValueError): ...
class HTCondorLocateError(HTCondorException, OSError, RuntimeError, ValueError): ...
class HTCondorValueError(HTCondorException, ValueError, RuntimeError): ...

class Transaction:
    def __enter__(self) -> Transaction: ...
    def __exit__(self, *details: object) -> None: ...

class Collector:
    def __init__(self, pool: str | list[str] | ClassAd | None = None) -> None: ...
    def query(
        self,
        ad_type: AdTypes = ...,
        constraint: _Constraint = ...,
        projection: list[str] = ...,
        statistics: str = ...,
    ) -> list[ClassAd]: ...
    def directQuery(
        self,
        daemon_type: DaemonTypes,
        name: str = ...,
        projection: list[str] = ...,
        statistics: str = ...,
    ) -> ClassAd: ...
    def locate(self, daemon_type: DaemonTypes, name: str = ...) -> ClassAd: ...
    def locateAll(self, daemon_type: DaemonTypes) -> list[ClassAd]: ...
    def advertise(
        self, ad_list: list[ClassAd], command: str = ..., use_tcp: bool = True
    ) -> None: ...

class Submit:
    def __init__(self, input: dict[str, Any] | str = ..., **commands: Any) -> None: ...
    def __getitem__(self, key: str) -> str: ...
    def __setitem__(self, key: str, value: str) -> None: ...
    def __delitem__(self, key: str) -> None: ...
    def __iter__(self) -> Iterator[str]: ...
    def __len__(self) -> int: ...
    def expand(self, attr: str) -> str: ...
    def itemdata(self, qargs: str = ...) -> _Items: ...
    def getQArgs(self) -> str: ...
    def setQArgs(self, args: str) -> None: ...
    def getSubmitMethod(self) -> int: ...
    def setSubmitMethod(
        self, method_value: int = -1, allow_reserved_values: bool = False
    ) -> None: ...
    @staticmethod
    def from_dag(filename: str, options: dict[str, Any] = ...) -> Submit: ...
    def get(self, key: str, default: str) -> str: ...
    def setdefault(self, key: str, default: Any) -> str: ...
    def update(self, source: Any) -> None: ...
    def keys(self) -> list[str]: ...
    def values(self) -> list[str]: ...
    def items(self) -> list[tuple[str, str]]: ...
    def jobs(
        self,
        count: int = 0,
        itemdata: _Items | None = None,
        clusterid: int = 1,
        procid: int = 0,
        qdate: int = 0,
        owner: str = "",
    ) -> Iterator[ClassAd]: ...
    def queue(
        self, txn: Transaction, count: int = 0, ad_results: list[ClassAd] | None = None
    ) -> int: ...
    def queue_with_itemdata(
        self, txn: Transaction, count: int = 1, itemdata: _Items | None = None, spool: bool = False
    ) -> SubmitResult: ...

class SubmitResult:
    def cluster(self) -> int: ...
    def clusterad(self) -> ClassAd: ...
    def first_proc(self) -> int: ...
    def num_procs(self) -> int: ...
    def __int__(self) -> int: ...

class Schedd:
    def __init__(self, location_ad: Any = None) -> None: ...
    def query(
        self,
        constraint: _Constraint = ...,
        projection: list[str] = ...,
        callback: Callable[[ClassAd], Any] | None = None,
        limit: int = -1,
        opts: QueryOpts = ...,
    ) -> list[ClassAd]: ...
    def history(
        self,
        constraint: _Constraint,
        projection: list[str],
        match: int = -1,
        since: int | str | ExprTree | None = None,
    ) -> Iterator[ClassAd]: ...
    def act(
        self, action: JobAction, job_spec: _Jobs, reason: str | tuple[str, int] | None = None
    ) -> ClassAd: ...
    def edit(self, job_spec: _Jobs, attr: str, value: str | ExprTree, flags: Any = ...) -> Any: ...
    def retrieve(self, job_spec: _Jobs) -> None: ...
    def reschedule(self) -> None: ...
    def refreshGSIProxy(
        self, cluster: int, proc: int, proxy_filename: str, lifetime: int
    ) -> int: ...
    @overload
    def submit(
        self,
        description: Submit,
        count: int = 1,
        spool: bool = False,
        ad_results: None = None,
        itemdata: _Items | None = None,
        *,
        key: str | None = None,
    ) -> SubmitResult: ...
    @overload
    def submit(
        self,
        description: ClassAd,
        count: int = 1,
        spool: bool = False,
        ad_results: list[ClassAd] | None = None,
        *,
        key: str | None = None,
    ) -> int: ...
    def submitMany(
        self,
        cluster_ad: ClassAd | dict[str, Any],
        proc_ads: Sequence[tuple[ClassAd | dict[str, Any], int]],
        spool: bool = False,
        ad_results: list[ClassAd] | None = None,
        *,
        key: str | None = None,
    ) -> int: ...
    def spool(self, ad_list: list[ClassAd]) -> None: ...
    def transaction(self, flags: int = 0, continue_txn: bool = False) -> Transaction: ...
    def xquery(
        self,
        constraint: _Constraint = ...,
        projection: list[str] = ...,
        limit: int = -1,
        opts: QueryOpts = ...,
        name: str | None = None,
    ) -> Iterator[ClassAd]: ...

class JobEvent(Mapping[str, Any]):
    @property
    def type(self) -> JobEventType: ...
    @property
    def cluster(self) -> int: ...
    @property
    def proc(self) -> int: ...
    @property
    def timestamp(self) -> int: ...
    def __getitem__(self, key: str) -> Any: ...
    def __iter__(self) -> Iterator[str]: ...
    def __len__(self) -> int: ...

class JobEventLog:
    def __init__(self, filename: str) -> None: ...
    def events(self, stop_after: int | None) -> JobEventLog: ...
    def close(self) -> None: ...
    def __iter__(self) -> JobEventLog: ...
    def __next__(self) -> JobEvent: ...
    def __enter__(self) -> JobEventLog: ...
    def __exit__(self, *details: object) -> None: ...

param: MutableMapping[str, Any]

def version() -> str: ...
def platform() -> str: ...
def reload_config() -> None: ...
def enable_debug() -> None: ...
def enable_log() -> None: ...
def __getattr__(name: str) -> Any: ...
