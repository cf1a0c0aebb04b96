"""The records that pass between parent and worker, and the kinds of error that a worker reports."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple, Union

from .dags import DagFiles
from .exceptions import ErrorDescription
from .ids import Selection
from .jobs import ATTEMPT, JOBS, KEY, START, USER, Table, user_value

#: An ad or an expression: one of the bindings in a worker, and one of ours in the parent.
Ad = Any
#: A list of ads. A worker gives it already encoded.
Ads = Any
#: A value of the user's or of the bindings', of any type that can be sent.
AnyValue = Any
#: The jobs that a call is about: a constraint, or the jobs of any of some selections.
JobSpec = Union[str, list[Selection]]


class ErrorKind(str, enum.Enum):
    """What a call's error means for the call. The worker decides this, where the error arose."""

    #: The call itself is at fault, and would fail again.
    FINAL = "final"
    #: The daemon does not answer.
    UNREACHABLE = "unreachable"
    #: The daemon answers at a new address.
    MOVED = "moved"
    #: It looked like a fault of the network, but the daemon answers now.
    SUSPECT = "suspect"
    #: The same, but while connecting, so the content of the call is not at fault.
    UNCONNECTED = "unconnected"
    #: The daemon will not serve this caller.
    DENIED = "denied"
    #: No worker could be started, so the call was never made.
    UNSENT = "unsent"
    #: The call failed at its last step, so it may have taken effect.
    IN_DOUBT = "doubt"
    #: The schedd refused the commit, and nothing took effect.
    REFUSED = "refused"
    #: Another caller has used the key since it was looked up, so nothing was sent.
    CONTENDED = "contended"
    #: The schedd now takes the caller for someone else, so nothing was queued.
    OTHER_USER = "other user"
    #: The cluster is in neither the queue nor the history.
    FORGOTTEN = "forgotten"
    #: An edit matched no job.
    UNMATCHED = "unmatched"
    #: The schedd keeps no history, or does not show it.
    HISTORY_OFF = "off"
    #: This transfer of files failed, and the schedd has removed the jobs.
    SPOOL_FAILED = "undone"
    #: An earlier transfer broke off, and the schedd has removed the jobs.
    EARLIER_SPOOL_FAILED = "void"
    #: The schedd has dropped an open transaction.
    TRANSACTION_DROPPED = "dropped"


class CallBody(NamedTuple):
    """An operation and its arguments, as a worker gets them."""

    operation: str
    args: list[object]
    kwargs: dict[str, object] | None


class Setting(NamedTuple):
    """A change to the bindings' global state, which each worker makes before it serves a call."""

    key: str  #: what it changes. A later setting with the same key replaces it.
    serial: int  #: It differs between settings with the same key.
    generation: str | None
    call: CallBody


class Setup(NamedTuple):
    """The caller's context, in which a worker runs the calls that follow."""

    cwd: str
    umask: int | None  #: None leaves the worker's as it is.
    env: dict[str, str]
    path: list[str]  #: for `sys.path`
    foreign: bool  #: whether the worker's Python is another than the parent's
    generation: str | None  #: "htcondor2" or "htcondor"; None for the pool's default
    settings: list[Setting]


class Location(NamedTuple):
    """A schedd as a location ad gives it."""

    name: str | None
    address: str
    version: str


class ScheddRef(NamedTuple):
    """The schedd that a call is for."""

    #: What the caller gave: a location, a name, or None for the local schedd.
    where: Location | str | None
    #: The name that it must turn out to have. It keeps a replay on the first attempt's schedd.
    name: str | None = None
    #: When the location's address was known to answer, in seconds since the epoch.
    answered_at: float | None = None
    #: Ping before the call. A network error after that leaves the call in doubt.
    ping_first: bool = False
    #: Where it was when its name was learnt, with the name that it gives itself.
    last_seen: Location | None = None

    @property
    def own_name(self) -> str:
        """The best name that is known. `name` may be a guess from the client's host name."""
        if self.last_seen and self.last_seen.name:
            return self.last_seen.name
        if isinstance(self.where, Location):
            return self.name or self.where.name or self.where.address
        return self.name or self.where or ""


class Origin(NamedTuple):
    """What an id knows beyond its numbers."""

    schedd: ScheddRef
    mark: str  #: of its cluster; see `ids.py`


class Versions(NamedTuple):
    """What a worker runs on, for the report of its crash."""

    bindings: str
    python: str


class Release(NamedTuple):
    module: str  #: "htcondor2" or "htcondor"
    version: str


class Expiry(NamedTuple):
    time: float  #: when a token expires, in seconds since the epoch
    message: str  #: what to say from then on


class Raised(NamedTuple):
    """The error of the caller's own function."""

    error: list[object]  #: the fields of an `ErrorDescription`
    attributes: dict[str, bytes]  #: each encoded apart
    traceback: str


class AdCall(NamedTuple):
    """A call of a method of an ad or an expression, with a gap for one ad."""

    method: str
    operands: list[AnyValue]  #: the receiver, and then the arguments
    keywords: list[str]  #: for the last of the arguments
    gap: int  #: the place among the operands that each ad takes in turn


#: In place of a result that must be asked for on its own. No method of an ad returns a tuple,
#: and Python has only one empty tuple, so `is` recognises it after its journey too.
NO_ANSWER = ()


class ParsedEvents(NamedTuple):
    """Events, with a list for each of their fields, as that is quickest to send."""

    ads: Ads
    timestamps: list[int]
    texts: list[str]  #: in the classic format
    problem: str | None = None  #: what is wrong with the next one


class SubmitLimits(NamedTuple):
    max_jobs: int
    builds_late: bool  #: whether late materialisation is allowed


class FactoryState(NamedTuple):
    """A cluster whose jobs the schedd builds late."""

    cluster: int
    built: int
    total: int | None  #: None if nobody has counted its jobs
    finished: bool
    has_room: bool  #: whether its limits allow another job now
    paused: int  #: the schedd's code for why it builds no jobs, or 0
    reason: str | None  #: for the pause

    def unbuilt(self, procs: list[int]) -> list[int]:
        """Those of `procs` that are jobs of this cluster, and that the schedd has not built."""
        if self.finished:
            return []
        return [proc for proc in procs if self.built <= proc < (self.total or proc + 1)]


class JobReport(NamedTuple):
    """The state of one job. `JobState` shows it to the user."""

    cluster: int
    proc: int
    state: str  #: a value of `JobStatus`
    exit_code: int | None = None
    signal: int | None = None
    reason: str | None = None
    ad: bytes | None = None  #: as JSON, since few callers read it
    mark: str = ""  #: of its cluster, if the job was asked for without one


class Jobs(NamedTuple):
    """The jobs of one cluster, as the futures API describes them."""

    text: str  #: in the submit language
    count_each: int | None = None  #: It overrides the number in the queue statement.
    table: Table | None = None  #: It replaces the queue statement.
    spool: bool = False
    #: Whether the jobs record what the text resolved to, for a later call with the same key.
    records_inputs: bool = False
    issues_credentials: bool = False


class Dag(NamedTuple):
    """A DAG to submit."""

    before: DagFiles  #: its file, and what lay beside that when the call was made
    options: dict[str, int | str]  #: those of `Submit.from_dag`
    spool: bool
    issues_credentials: bool


class Guard(NamedTuple):
    """What keeps an attempt apart from those of other callers with the same key."""

    #: The version that the key must still have on this machine, unless `caller` wrote it last.
    version: bytes | None = None
    caller: bytes = b""
    #: With a key store, the time on CLOCK_BOOTTIME at which the worker must die if it is not done.
    deadline: float | None = None


class Stamp(NamedTuple):
    """What an attempt puts on its jobs, so that they can be found. See `_submit/keys.py`."""

    key: str
    label: str
    user: str | None = None  #: With a key that the caller chose, who the submit must be made as.
    attempt: str | None = None
    start: str | None = None
    guard: Guard | None = None

    def attributes(self) -> dict[str, str]:
        values = {KEY: self.key, JOBS: self.label, ATTEMPT: self.attempt, START: self.start}
        if self.user is not None:
            values[USER] = user_value(self.user)
        return {name: value for name, value in values.items() if value is not None}


class Queued(NamedTuple):
    """The cluster that a submit queued."""

    cluster: int
    first_proc: int
    size: int
    ad: bytes  #: the cluster's ad, as JSON, since few callers read it
    resolved: str | None = None  #: as in `Found`


class KeySearch(NamedTuple):
    """Which jobs to look for."""

    key: str  #: the value of their key attribute
    label: str | None  #: the value of their jobs attribute, or None for any
    user: str | None  #: If it is given, only this user's jobs count, as others may use the key.
    every: bool  #: whether to find every cluster, or stop at the first
    attempt: str | None = None  #: Its jobs count whoever owns them, and alone without a `user`.


class Found(NamedTuple):
    """A cluster that a search found."""

    cluster: int
    label: object
    size: int
    ad: Ad  #: one of its jobs; None in a search for every cluster
    start: str | None = None  #: the anchor from before its campaign began, if it records one
    resolved: object = None  #: what its description resolved to, if it records that
    mark: str = ""  #: see `ids.py`
    withdrawn: tuple[int, ...] = ()  #: the procs that do not count under the key

    @property
    def identity(self) -> tuple[int, str]:
        """Tells it from the key's other clusters, even from one that was given the same number."""
        return self.cluster, str(self.label)


class KeyedCluster(NamedTuple):
    key: str
    found: Found


class HistoryKeys(NamedTuple):
    newest: str  #: the history's newest record when the scan began
    digests: bytes  #: the `key_digest` of each key, one after the other


class HistoryScan(NamedTuple):
    clusters: list[Found]
    reached_anchor: bool


class HistoryExtent(NamedTuple):
    """How much of the history is newer than an anchor, and the schedd's limits on its history."""

    records: int
    size: int  #: in bytes
    max_records: int  #: that one scan reads
    max_size: float  #: of one file
    old_files: int  #: how many rotated files are kept
    rotates_by_clock: bool

    @property
    def is_within_one_file(self) -> bool:
        """Whether it was counted in full, and is too small to include a full file.

        The margin is for attributes that the schedd writes but does not show.
        """
        return self.records < self.max_records and self.size < 0.85 * self.max_size


#: With no more rotated files than this, a file is overwritten only after all older ones are gone.
SAFE_OLD_FILES = 2

#: The records that keep their class on the way. Any other arrives as a plain tuple.
RECORDS = {
    record.__name__: record
    for record in (
        *(CallBody, Setting, Setup, ErrorDescription),
        *(Location, ScheddRef, Release, Expiry, AdCall, ParsedEvents, SubmitLimits),
        *(Versions, FactoryState, Table, Jobs, Stamp, Queued),
        *(Selection, Origin, JobReport, Raised, Dag, DagFiles),
        *(Guard, KeySearch, Found, KeyedCluster, HistoryKeys, HistoryScan, HistoryExtent),
    )
}
