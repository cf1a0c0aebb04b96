# The public names of htcondor2 25.14. The module itself has those of the workers' bindings.

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from os import PathLike
from typing import Any, overload

from typing_extensions import Self

from . import classad2
from .classad2 import ClassAd, ExprTree

_Constraint = str | bool | ExprTree
_Items = Iterator[str | Mapping[str, Any]]
_Jobs = list[str] | str | ExprTree | int
_Path = str | PathLike[str]
_Records = list[str] | list[ClassAd] | str | ExprTree
_Since = int | str | ExprTree | None

# `X | _MaybeNone` is a result that can be None, but that callers are not forced to check.
_MaybeNone = Any

classad = classad2

# Submodules, which have no stubs.
dags: Any
htchirp: Any
personal: Any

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
    @staticmethod
    def from_MyType(my_type: str) -> AdType | _MaybeNone: ...

class CommonFilesEventType(enum.IntEnum):
    TransferQueued = 1
    TransferStarted = 2
    TransferFinished = 3
    WaitStarted = 4
    WaitFinished = 5

class CompletionType(enum.IntEnum):
    Nothing = 0
    Resume = 1
    Exit = 2
    Restart = 3
    Reconfig = 4

class CredType(enum.IntEnum):
    Password = 36
    Kerberos = 32
    OAuth = 40

class DaemonCommand(enum.IntEnum):
    DaemonOn = 469
    DaemonOff = 467
    DaemonOffFast = 468
    DaemonOffPeaceful = 469
    DaemonsOn = 483
    DaemonsOff = 454
    DaemonsOffFast = 461
    DaemonsOffPeaceful = 484
    OffFast = 60006
    OffForce = 60042
    OffGraceful = 60005
    OffPeaceful = 60015
    Reconfig = 60004
    Restart = 453
    RestartPeaceful = 485
    SetForceShutdown = 60041
    SetPeacefulShutdown = 60016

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

class DrainType(enum.IntEnum):
    Graceful = 0
    Quick = 10
    Fast = 20

class FileTransferEventType(enum.IntEnum):
    IN_QUEUED = 1
    IN_STARTED = 2
    IN_FINISHED = 3
    OUT_QUEUED = 4
    OUT_STARTED = 5
    OUT_FINISHED = 6

class HistorySrc(enum.IntEnum):
    ScheddJob = 0
    StartdJob = 1
    JobEpoch = 2
    Daemon = 3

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

class LogLevel(enum.IntEnum):
    Always = 0
    Error = 1
    Status = 2
    Job = 4
    Machine = 5
    Config = 6
    Protocol = 7
    Priv = 8
    DaemonCore = 9
    Verbose = 10
    Security = 11
    Network = 14
    Hostname = 22
    Audit = 24
    Terse = 0
    FullDebug = 1024
    SubSecond = 67108864
    Timestamp = 134217728
    PID = 268435456
    NoHeader = 2147483648

class QueryOpt(enum.IntFlag):
    Default = 0
    AutoCluster = 1
    GroupBy = 2
    DefaultMyJobsOnly = 4
    SummaryOnly = 8
    IncludeClusterAd = 16
    IncludeJobsetAds = 32

class SubmitMethod(enum.IntEnum):
    CondorSubmit = 0
    DAGMan = 1
    PythonBindings = 2
    HTCondorJobSubmit = 3
    HTCondorDagSubmit = 4
    HTCondorJobSetSubmit = 5
    UserSet = 100
    MinReserved = 0
    MaxReserved = 100

class SubsystemType(enum.IntEnum):
    Master = 1
    Collector = 2
    Negotiator = 3
    Schedd = 4
    Shadow = 5
    Startd = 6
    Starter = 7
    GAHP = 8
    Dagman = 9
    SharedPort = 10
    Daemon = 11
    Tool = 12
    Submit = 13
    Job = 14
    Auto = 15

class TransactionFlag(enum.IntFlag):
    Default = 0
    NonDurable = 1
    SetDirty = 4
    ShouldLog = 8

class VacateType(enum.IntEnum):
    Graceful = 0
    Fast = 1

AdTypes = AdType
CredTypes = CredType
DaemonCommands = DaemonCommand
DaemonTypes = DaemonType
DrainTypes = DrainType
QueryOpts = QueryOpt
TransactionFlags = TransactionFlag

class HTCondorException(Exception): ...

class SecurityContext:
    preferred_token: str | None
    def __init__(self, token: str | None = None) -> None: ...

class Collector:
    def __init__(
        self,
        pool: str | list[str] | tuple[str, ...] | ClassAd | None = None,
        security: SecurityContext | None = None,
    ) -> None: ...
    def query(
        self,
        ad_type: AdType = ...,
        constraint: _Constraint | None = None,
        projection: list[str] | None = None,
        statistics: str | None = None,
    ) -> list[ClassAd]: ...
    def directQuery(
        self,
        daemon_type: DaemonType,
        name: str | None = None,
        projection: list[str] | None = None,
        statistics: str | None = None,
    ) -> ClassAd: ...
    def locate(self, daemon_type: DaemonType, name: str | None = None) -> ClassAd | _MaybeNone: ...
    def locateAll(self, daemon_type: DaemonType) -> list[ClassAd]: ...
    def advertise(
        self, ad_list: list[ClassAd], command: str = ..., use_tcp: bool = True
    ) -> None: ...

class Submit(MutableMapping[str, str]):
    def __init__(
        self, input: dict[str, Any] | str | None = None, queue: str | None = None, **kwargs: Any
    ) -> None: ...
    def __getitem__(self, key: str) -> str: ...
    def __setitem__(self, key: str, value: str) -> None: ...
    def __delitem__(self, key: str) -> None: ...
    def __iter__(self) -> Iterator[str]: ...
    def __len__(self) -> int: ...
    def expand(self, attr: str) -> str: ...
    def itemdata(self, qargs: str | None = None) -> Iterator[Any] | _MaybeNone: ...
    def getQArgs(self) -> str: ...
    def setQArgs(self, args: str) -> None: ...
    def getSubmitMethod(self) -> int: ...
    def setSubmitMethod(
        self, method_value: int = -1, allow_reserved_values: bool = False
    ) -> None: ...
    def issue_credentials(self) -> str | None: ...
    def jobs(
        self,
        count: int = 0,
        itemdata: _Items | None = None,
        clusterid: int = 1,
        procid: int = 0,
        qdate: int = 0,
        owner: str = "",
    ) -> Any: ...
    def procs(
        self,
        count: int = 0,
        itemdata: _Items | None = None,
        clusterid: int = 1,
        procid: int = 0,
        qdate: int = 0,
        owner: str = "",
    ) -> Any: ...
    @staticmethod
    def from_dag(filename: str, options: dict[str, Any] = ...) -> Submit: ...
    @staticmethod
    def from_dag_options() -> None: ...

class SubmitResult:
    def __init__(
        self, clusterID: int, procID: int, num_procs: int, clusterAd: ClassAd, spooled_proc_ads: Any
    ) -> None: ...
    def __int__(self) -> int: ...
    def cluster(self) -> int: ...
    def clusterad(self) -> ClassAd: ...
    def first_proc(self) -> int: ...
    def num_procs(self) -> int: ...

class Schedd:
    def __init__(self, location: ClassAd | None = None) -> None: ...
    @overload
    def query(
        self,
        constraint: _Constraint = ...,
        projection: list[str] = ...,
        callback: None = None,
        limit: int = -1,
        opts: QueryOpt | int = ...,
    ) -> list[ClassAd]: ...
    @overload
    def query(
        self,
        constraint: _Constraint = ...,
        projection: list[str] = ...,
        callback: Callable[[ClassAd], Any] | None = None,
        limit: int = -1,
        opts: QueryOpt | int = ...,
    ) -> list[Any]: ...
    @overload
    def queryUserAds(
        self,
        constraint: _Constraint = ...,
        projection: list[str] = ...,
        callback: None = None,
        limit: int = -1,
    ) -> list[ClassAd]: ...
    @overload
    def queryUserAds(
        self,
        constraint: _Constraint = ...,
        projection: list[str] = ...,
        callback: Callable[[ClassAd], Any] | None = None,
        limit: int = -1,
    ) -> list[Any]: ...
    @overload
    def queryProjectAds(
        self,
        constraint: _Constraint = ...,
        projection: list[str] = ...,
        callback: None = None,
        limit: int = -1,
    ) -> list[ClassAd]: ...
    @overload
    def queryProjectAds(
        self,
        constraint: _Constraint = ...,
        projection: list[str] = ...,
        callback: Callable[[ClassAd], Any] | None = None,
        limit: int = -1,
    ) -> list[Any]: ...
    def history(
        self,
        constraint: _Constraint | None = None,
        projection: Iterable[str] = ...,
        match: int = -1,
        since: _Since = None,
    ) -> list[ClassAd]: ...
    def jobEpochHistory(
        self,
        constraint: _Constraint | None = None,
        projection: Iterable[str] = ...,
        match: int = -1,
        since: _Since = None,
        *,
        ad_type: list[str] | str | None = None,
        **kwargs: Any,
    ) -> list[ClassAd]: ...
    def daemonHistory(
        self,
        constraint: _Constraint | None = None,
        projection: Iterable[str] = ...,
        match: int = -1,
        since: ExprTree | None = None,
    ) -> list[ClassAd]: ...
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
    def retrieve(self, job_spec: _Jobs) -> None: ...
    def act(
        self, action: JobAction, job_spec: _Jobs, reason: str | tuple[str, Any] | None = None
    ) -> ClassAd: ...
    def edit(
        self, job_spec: _Jobs, attr: str, value: object, flags: TransactionFlag = ...
    ) -> int: ...
    def reschedule(self) -> None: ...
    def refreshGSIProxy(
        self, cluster: int, proc: int, proxy_filename: _Path, lifetime: int = -1
    ) -> int: ...
    def export_jobs(self, job_spec: _Jobs, export_dir: _Path, new_spool_dir: _Path) -> ClassAd: ...
    def import_exported_job_results(self, import_dir: str) -> ClassAd: ...
    def unexport_jobs(self, job_spec: _Jobs) -> ClassAd: ...
    def addUserRec(self, user_spec: _Records) -> ClassAd: ...
    def enableUserRec(self, user_spec: _Records) -> ClassAd: ...
    def disableUserRec(self, user_spec: _Records, reason: str | None = None) -> ClassAd: ...
    def removeUserRec(self, user_spec: _Records, reason: str | None = None) -> ClassAd: ...
    def updateUserRec(self, user_attributes: list[ClassAd]) -> ClassAd: ...
    def addProjectRec(self, project_spec: _Records) -> ClassAd: ...
    def enableProjectRec(self, project_spec: _Records) -> ClassAd: ...
    def disableProjectRec(self, project_spec: _Records, reason: str | None = None) -> ClassAd: ...
    def removeProjectRec(self, user_spec: _Records, reason: str | None = None) -> ClassAd: ...
    def updateProjectRec(self, project_attributes: list[ClassAd]) -> ClassAd: ...
    def get_claims(
        self, constraint: _Constraint | None = None, projection: Iterable[str] = ...
    ) -> list[ClassAd]: ...
    def create_ocu(self, request: ClassAd) -> ClassAd: ...
    def remove_ocu(self, request: ClassAd) -> ClassAd: ...
    def query_ocu(self, request: ClassAd) -> Any: ...

class Startd:
    def __init__(self, location: ClassAd | None = None) -> None: ...
    def drainJobs(
        self,
        drain_type: DrainType = ...,
        on_completion: CompletionType = ...,
        check_expr: str | ExprTree | None = None,
        start_expr: str | ExprTree | None = None,
        reason: str | None = None,
    ) -> str: ...
    def cancelDrainJobs(self, request_id: str | None = None) -> None: ...
    def vacate(self, vacate_fast: VacateType | int = ...) -> None: ...
    def vacateSlot(
        self, slot_name: str | None = None, vacate_fast: VacateType | int = ...
    ) -> None: ...
    def rehome(
        self,
        schedd_name: str | None = None,
        schedd_pool: str | None = None,
        timeout: int = 0,
        cancel: bool = False,
        reboot: bool = False,
    ) -> None: ...
    def history(
        self,
        constraint: _Constraint | None = None,
        projection: Iterable[str] = ...,
        match: int = -1,
        since: _Since = None,
    ) -> list[ClassAd]: ...

class Negotiator:
    def __init__(self, location: ClassAd | None = None) -> None: ...
    def deleteUser(self, user: str) -> None: ...
    def getPriorities(self, rollup: bool = False) -> list[ClassAd]: ...
    def getResourceUsage(self, user: str) -> list[ClassAd]: ...
    def resetAllUsage(self) -> None: ...
    def resetUsage(self, user: str) -> None: ...
    def setBeginUsage(self, user: str, when: int) -> None: ...
    def setCeiling(self, user: str, ceiling: int) -> None: ...
    def setFactor(self, user: str, factor: float) -> None: ...
    def setLastUsage(self, user: str, when: int) -> None: ...
    def setPriority(self, user: str, priority: float) -> None: ...
    def setUsage(self, user: str, usage: float) -> None: ...

class CredCheck:
    def __init__(self, services: str, url_or_error: str | None) -> None: ...
    def __bool__(self) -> bool: ...
    @property
    def present(self) -> bool: ...
    @property
    def url(self) -> str | _MaybeNone: ...
    @property
    def error(self) -> str | _MaybeNone: ...
    @property
    def services(self) -> str: ...

class Credd:
    def __init__(self, location: ClassAd | None = None) -> None: ...
    def add_password(self, password: str, user: str | None = None) -> None: ...
    def delete_password(self, user: str | None = None) -> bool: ...
    def query_password(self, user: str | None = None) -> bool: ...
    def add_user_cred(
        self, credtype: CredType, credential: bytes | str | None, user: str | None = None
    ) -> None: ...
    def delete_user_cred(self, credtype: CredType, user: str | None = None) -> None: ...
    def query_user_cred(self, credtype: CredType, user: str | None = None) -> Any: ...
    def add_user_service_cred(
        self,
        credtype: CredType,
        credential: bytes | str | None,
        service: str,
        handle: str | None = None,
        user: str | None = None,
        refresh: bool | None = None,
    ) -> None: ...
    def delete_user_service_cred(
        self, credtype: CredType, service: str, handle: str | None = None, user: str | None = None
    ) -> None: ...
    def query_user_service_cred(
        self,
        credtype: CredType,
        service: str | None,
        handle: str | None = None,
        user: str | None = None,
    ) -> Any: ...
    def check_user_service_creds(
        self, credtype: CredType, serviceAds: list[ClassAd], user: str | None = None
    ) -> CredCheck: ...
    def get_oauth2_credential(
        self, service: str, handle: str | None, user: str | None = None
    ) -> str: ...

class Placementd:
    def __init__(self, location: ClassAd | None = None) -> None: ...
    def userLogin(
        self,
        username: str,
        authorizations: str | None,
        project: str | None = None,
        requester: str | None = None,
    ) -> ClassAd: ...
    def queryUsers(self, username: str | None = None) -> list[ClassAd]: ...
    def queryTokens(
        self, username: str | None = None, valid_only: bool = False, token_id: str | None = None
    ) -> list[ClassAd]: ...
    def queryAuthorizations(self, username: str | None = None) -> list[ClassAd]: ...

class DAGMan:
    class Command(enum.IntEnum):
        HALT = 1
        RESUME = 2
        SET_THROTTLES = 3

    class Failure(enum.IntEnum):
        OPEN_SOCKET = 1
        SEND_PAYLOAD = 2
        GET_RESULT = 3
        NO_ID = 4
        CONNECT_SCHEDD = 5
        GET_CONTACT = 6
        DENIED = 7

    class ContactInfo:
        addr: str
        secret: str
        def __init__(self, addr: str, secret: str) -> None: ...

    def __init__(self, dag_id: int) -> None: ...
    @property
    def dag_id(self) -> int: ...
    def halt(self, reason: str | None = None, pause: bool | None = None) -> tuple[bool, str]: ...
    def resume(self) -> tuple[bool, str]: ...
    def throttle(self, **kwargs: int | None) -> ClassAd | str: ...

class JobEvent(Mapping[str, Any]):
    def __init__(self, data: ClassAd, event_text: str) -> None: ...
    def __getitem__(self, key: str) -> Any: ...
    def __iter__(self) -> Iterator[str]: ...
    def __len__(self) -> int: ...
    @property
    def type(self) -> JobEventType: ...
    @property
    def cluster(self) -> int: ...
    @property
    def proc(self) -> int: ...
    @property
    def timestamp(self) -> int: ...

class JobEventLog:
    def __init__(self, filename: str) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> JobEvent: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *details: object) -> None: ...
    def events(self, stop_after: int | None = None) -> Self: ...
    def close(self) -> None: ...

class RemoteParam(MutableMapping[str, Any]):
    def __init__(self, location: ClassAd) -> None: ...
    def __getitem__(self, key: str) -> Any: ...
    def __setitem__(self, key: str, value: str) -> None: ...
    def __delitem__(self, key: str) -> None: ...
    def __iter__(self) -> Iterator[str]: ...
    def __len__(self) -> int: ...
    def refresh(self) -> None: ...

param: MutableMapping[str, Any]

def disable_debug() -> None: ...
def enable_debug(flags: str | None = None) -> None: ...
def enable_log() -> None: ...
def load_a_config_usermap_file(name: str, filepath: str, /) -> Any: ...
def log(level: LogLevel | int, message: str) -> None: ...
def ping(
    location: str | ClassAd, authz: str | None = None, security: SecurityContext | None = None
) -> ClassAd: ...
def platform() -> str: ...
def reload_config(root_config_file: str | None = None) -> None: ...
def reload_config_usermaps() -> None: ...
def send_alive(
    ad: ClassAd | None = None, pid: int | None = None, timeout: int | None = None
) -> None: ...
def send_command(ad: ClassAd, dc: DaemonCommand, target: str | None = None) -> None: ...
def set_ready_state(state: str = "Ready") -> None: ...
def set_subsystem(name: str, daemon_type: SubsystemType = ..., /) -> None: ...
def version() -> str: ...
