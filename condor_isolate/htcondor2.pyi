# The common names, for editors and type checkers. The module has whatever the bindings have.

import enum
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from .classad2 import ClassAd, ExprTree

_Constraint = str | bool | ExprTree
_Jobs = list[str] | str | ExprTree | int
_Items = Iterator[str] | Iterator[dict[str, str]]

class AdType(enum.IntEnum):
    Startd = 0
    Schedd = 1
    Master = 2
    StartdPrivate = 5
    Submitter = 6
    Collector = 7
    License = 8
    Any = 10
    Negotiator = 13
    HAD = 14
    Generic = 15
    Credd = 16
    Grid = 19
    Placementd = 20
    Defrag = 22
    Accounting = 23
    Slot = 24
    StartDaemon = 25

class DaemonType(enum.IntEnum):
    none = 0
    Any = 1
    Master = 2
    Schedd = 3
    Startd = 4
    Collector = 5
    Negotiator = 6
    Credd = 13
    Placementd = 15
    HAD = 17
    Generic = 18

class JobAction(enum.IntEnum):
    Hold = 1
    Release = 2
    Remove = 3
    RemoveX = 4
    Vacate = 5
    VacateFast = 6
    Suspend = 8
    Continue = 9

class JobEventType(enum.IntEnum):
    SUBMIT = 0
    EXECUTE = 1
    EXECUTABLE_ERROR = 2
    CHECKPOINTED = 3
    JOB_EVICTED = 4
    JOB_TERMINATED = 5
    IMAGE_SIZE = 6
    SHADOW_EXCEPTION = 7
    GENERIC = 8
    JOB_ABORTED = 9
    JOB_SUSPENDED = 10
    JOB_UNSUSPENDED = 11
    JOB_HELD = 12
    JOB_RELEASED = 13
    NODE_EXECUTE = 14
    NODE_TERMINATED = 15
    POST_SCRIPT_TERMINATED = 16
    GLOBUS_SUBMIT = 17
    GLOBUS_SUBMIT_FAILED = 18
    GLOBUS_RESOURCE_UP = 19
    GLOBUS_RESOURCE_DOWN = 20
    REMOTE_ERROR = 21
    JOB_DISCONNECTED = 22
    JOB_RECONNECTED = 23
    JOB_RECONNECT_FAILED = 24
    GRID_RESOURCE_UP = 25
    GRID_RESOURCE_DOWN = 26
    GRID_SUBMIT = 27
    JOB_AD_INFORMATION = 28
    JOB_STATUS_UNKNOWN = 29
    JOB_STATUS_KNOWN = 30
    JOB_STAGE_IN = 31
    JOB_STAGE_OUT = 32
    ATTRIBUTE_UPDATE = 33
    PRESKIP = 34
    CLUSTER_SUBMIT = 35
    CLUSTER_REMOVE = 36
    FACTORY_PAUSED = 37
    FACTORY_RESUMED = 38
    NONE = 39
    FILE_TRANSFER = 40
    RESERVE_SPACE = 41
    RELEASE_SPACE = 42
    FILE_COMPLETE = 43
    FILE_USED = 44
    FILE_REMOVED = 45
    DATAFLOW_JOB_SKIPPED = 46
    COMMON_FILES = 47
    EP_STARTUP = 100
    EP_READY = 101
    EP_RECONFIG = 102
    EP_SHUTDOWN = 103
    EP_REQUEST_CLAIM = 104
    EP_RELEASE_CLAIM = 105
    EP_ACTIVATE_CLAIM = 106
    EP_DEACTIVATE_CLAIM = 107
    EP_VACATE_CLAIM = 108
    EP_DRAIN = 109
    EP_RESOURCE_BREAK = 110
    EP_RESOURCE_MEND = 111

class JobStatus(enum.IntEnum):
    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5
    TRANSFERRING_OUTPUT = 6
    SUSPENDED = 7

class QueryOpt(enum.IntFlag):
    Default = 0
    AutoCluster = 1
    GroupBy = 2
    DefaultMyJobsOnly = 4
    SummaryOnly = 8
    IncludeClusterAd = 16
    IncludeJobsetAds = 32

AdTypes = AdType
DaemonTypes = DaemonType
QueryOpts = QueryOpt

class HTCondorException(Exception): ...

class Collector:
    def __init__(
        self, pool: str | list[str] | ClassAd | None = None, security: Any = None
    ) -> None: ...
    def query(
        self,
        ad_type: AdType = ...,
        constraint: _Constraint = ...,
        projection: list[str] = ...,
        statistics: str = ...,
    ) -> list[ClassAd]: ...
    def directQuery(
        self,
        daemon_type: DaemonType,
        name: str = ...,
        projection: list[str] = ...,
        statistics: str = ...,
    ) -> ClassAd: ...
    def locate(self, daemon_type: DaemonType, name: str = ...) -> ClassAd | None: ...
    def locateAll(self, daemon_type: DaemonType) -> list[ClassAd]: ...
    def advertise(
        self, ad_list: list[ClassAd], command: str = ..., use_tcp: bool = True
    ) -> None: ...

class Submit(MutableMapping[str, str]):
    def __init__(self, input: dict[str, Any] | str = ..., **commands: Any) -> None: ...
    def __getitem__(self, key: str) -> str: ...
    def __setitem__(self, key: str, value: str) -> None: ...
    def __delitem__(self, key: str) -> None: ...
    def __iter__(self) -> Iterator[str]: ...
    def __len__(self) -> int: ...
    def expand(self, attr: str) -> str: ...
    def itemdata(self, qargs: str = ...) -> _Items | None: ...
    def getQArgs(self) -> str: ...
    def setQArgs(self, args: str) -> None: ...
    def getSubmitMethod(self) -> int: ...
    def setSubmitMethod(
        self, method_value: int = -1, allow_reserved_values: bool = False
    ) -> None: ...
    @staticmethod
    def from_dag(filename: str, options: dict[str, Any] = ...) -> Submit: ...

class SubmitResult:
    def cluster(self) -> int: ...
    def clusterad(self) -> ClassAd: ...
    def first_proc(self) -> int: ...
    def num_procs(self) -> int: ...
    def __int__(self) -> int: ...

class Schedd:
    def __init__(self, location: ClassAd | None = None) -> None: ...
    def query(
        self,
        constraint: _Constraint = ...,
        projection: list[str] = ...,
        callback: Callable[[ClassAd], Any] | None = None,
        limit: int = -1,
        opts: QueryOpt = ...,
    ) -> list[ClassAd]: ...
    def history(
        self,
        constraint: _Constraint | None = None,
        projection: list[str] = ...,
        match: int = -1,
        since: int | str | ExprTree | None = None,
    ) -> list[ClassAd]: ...
    def act(
        self, action: JobAction, job_spec: _Jobs, reason: str | tuple[str, int] | None = None
    ) -> ClassAd: ...
    def edit(self, job_spec: _Jobs, attr: str, value: str | ExprTree, flags: Any = ...) -> int: ...
    def retrieve(self, job_spec: _Jobs) -> None: ...
    def reschedule(self) -> None: ...
    def refreshGSIProxy(
        self, cluster: int, proc: int, proxy_filename: str, lifetime: int = -1
    ) -> int: ...
    def submit(
        self,
        description: Submit,
        count: int = 0,
        spool: bool = False,
        itemdata: _Items | None = ...,
        queue: str | None = None,
        *,
        key: str | None = None,
    ) -> SubmitResult: ...
    def spool(self, result: SubmitResult) -> None: ...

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
    def events(self, stop_after: int | None = None) -> JobEventLog: ...
    def close(self) -> None: ...
    def __iter__(self) -> JobEventLog: ...
    def __next__(self) -> JobEvent: ...
    def __enter__(self) -> JobEventLog: ...
    def __exit__(self, *details: object) -> None: ...

param: MutableMapping[str, Any]

def version() -> str: ...
def platform() -> str: ...
def reload_config(root_config_file: str | None = None) -> None: ...
def enable_debug(flags: str | None = None) -> None: ...
def enable_log() -> None: ...
def __getattr__(name: str) -> Any: ...
