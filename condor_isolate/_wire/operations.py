"""Each operation of a worker, declared once: its arguments, its result, and its rule for replays.

The parent calls a declaration to get an `Invocation`. `_worker/table.py` names the function that
serves it. The drop-in's operations are in `dropin_operations.py`.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from .ids import Ids, Selection
from .invocation import operation
from .messages import (
    Ad,
    AdCall,
    Ads,
    AnyValue,
    Dag,
    Expiry,
    FactoryState,
    Found,
    HistoryExtent,
    HistoryKeys,
    HistoryScan,
    JobReport,
    Jobs,
    JobSpec,
    KeyedCluster,
    KeySearch,
    ParsedEvents,
    Queued,
    Raised,
    Release,
    ScheddRef,
    Stamp,
    SubmitLimits,
    Versions,
)
from .replay import Replay, rule_for

# The worker itself


@operation(Replay.READ)
def boot(generation: str, path: list[str], foreign: bool) -> Versions:
    """Import the bindings. `foreign` says that the worker's Python is not the parent's."""


@operation(Replay.READ)
def bindings_release() -> Release:
    """Which bindings the worker has."""


@operation(Replay.READ)
def adopt_credentials(
    method: str | None,
    tokens: str,
    proxy: str | None,
    settings: dict[str, str],
    expiry: Expiry | None,
) -> None:
    """Make these credentials the only ones with which the worker can authenticate."""


@operation(Replay.ONCE)
def call_function(target: str, arguments: bytes | None) -> Raised | AnyValue:
    """Run the caller's "module:function". The caller says whether it may be replayed.

    `arguments` has a list and a dict. They and the result are encoded as `objects.py` says.
    """


# Ads and events


@operation(rule_for("ClassAd", "*"))
def call_ad_method(value: Ad, name: str, *arguments: AnyValue) -> AnyValue:
    """Call a method of an ad or an expression."""


@operation(rule_for("ClassAd", "*"))
def call_for_kept_ads(numbers: list[int], calls: list[AdCall]) -> list[list[AnyValue]] | None:
    """Like `call_for_each_ad`, for ads that this worker has just sent. None if it lacks any."""


@operation(Replay.READ)
def call_for_each_ad(ads: bytes, calls: list[AdCall]) -> list[list[AnyValue]]:
    """For each call, its result or `NO_ANSWER` for each ad.

    `ads` is a list in JSON, with a pair for each ad: whether the ad is given whole, and its
    attributes. One that is not whole has only those in which it differs from the ad before.
    """


@operation(rule_for("ClassAd", "__call__"))
def parse_ad(text: str) -> Ad:
    """The ad that `text` describes."""


@operation(rule_for("JobEventLog", "events"))
def parse_events(texts: list[bytes]) -> ParsedEvents:
    """Parse whole events of a log, up to the first that is damaged."""


# Reading from daemons


@operation(rule_for("Schedd", "query"))
def query(schedd: ScheddRef, jobs: JobSpec, projection: list[str], limit: int) -> Ads:
    """The queued jobs that match."""


@operation(rule_for("Schedd", "history"))
def history(
    schedd: ScheddRef, jobs: JobSpec, projection: list[str], match: int, since: AnyValue
) -> Ads:
    """The records of the history that match, newest first."""


@operation(Replay.READ)
def job_states(schedd: ScheddRef, jobs: Selection) -> list[JobReport]:
    """The state of each job, in no order."""


@operation(Replay.READ)
def ended_jobs(schedd: ScheddRef, jobs: Selection, through_holds: Ids) -> list[JobReport]:
    """Those of `jobs` that have ended, or that are held and are not among `through_holds`."""


@operation(rule_for("Collector", "locate"))
def locate(collector: str | None, daemon_type: str, name: str | None) -> Ad:
    """The location ad of a daemon."""


@operation(rule_for("Collector", "query"))
def collector_query(
    collector: str | None, ad_type: str, constraint: str, projection: list[str]
) -> Ads:
    """The collector's ads of one type that match."""


@operation(Replay.READ)
def name_schedd(schedd: ScheddRef) -> ScheddRef:
    """`schedd` with its name and place, and with the time if its given address answers."""


@operation(Replay.READ)
def own_address(schedd: ScheddRef) -> str:
    """The address that a schedd gives itself. It can be reached by others too."""


@operation(Replay.READ)
def ping(schedd: ScheddRef) -> None:
    """Raise unless the schedd answers."""


@operation(Replay.READ)
def identity(schedd: ScheddRef) -> str:
    """Who the schedd takes the caller for in a submit."""


@operation(Replay.READ)
def submit_limits(schedd: ScheddRef) -> SubmitLimits:
    """What the schedd allows in one submit."""


@operation(Replay.READ)
def submit_rules(schedd: ScheddRef) -> str:
    """The text of the schedd's submit requirements and job transforms."""


@operation(Replay.READ)
def factory_states(schedd: ScheddRef, constraint: str) -> list[FactoryState]:
    """How far the schedd is with each matching cluster whose jobs it builds late."""


# Changing jobs


@operation(Replay.READ)
def may_release_again(schedd: ScheddRef, since: float, jobs: JobSpec) -> bool:
    """Whether none of the jobs was released and held again `since` that monotonic time."""


@operation(Replay.ONCE)
def act(schedd: ScheddRef, action: str, jobs: JobSpec, reason: str | None) -> Ad:
    """Hold, remove or otherwise act on jobs. The rule for replays depends on the action."""


@operation(rule_for("Schedd", "edit"))
def edit(schedd: ScheddRef, jobs: JobSpec, attribute: str, value: str) -> int:
    """Set an attribute to an expression."""


@operation(rule_for("Schedd", "retrieve"))
def retrieve(schedd: ScheddRef, jobs: JobSpec) -> None:
    """Fetch the output of spooled jobs."""


@operation(rule_for("Schedd", "reschedule"))
def reschedule(schedd: ScheddRef) -> None:
    """Ask the schedd to negotiate now."""


@operation(Replay.HARMLESS)
def spool(schedd: ScheddRef, jobs: Selection) -> None:
    """Send the input files of those of these jobs that still wait for them."""


@operation(Replay.HARMLESS)
def withdraw(schedd: ScheddRef, jobs: list[Selection]) -> None:
    """Remove jobs in such a way that they do not count under their key."""


# Submitting, and settling a submit


@operation(Replay.ONCE)
def submit(schedd: ScheddRef, stamp: Stamp, jobs: Jobs) -> Queued:
    """Queue one cluster, with the stamp on its jobs."""


@operation(Replay.ONCE)
def submit_dag(schedd: ScheddRef, stamp: Stamp, dag: Dag) -> Queued:
    """Write a DAG's submit file, and queue its DAGMan job with the stamp."""


@operation(Replay.READ)
def credential_settings() -> list[str]:
    """The settings by which the site asks submitters to store credentials."""


@operation(Replay.READ)
def resolve_jobs(jobs: Jobs) -> str:
    """What `submit` would store in `RESOLVED`, or only its beginning if the inputs are gone."""


@operation(Replay.READ)
def find_in_queue(schedd: ScheddRef, search: KeySearch) -> list[Found]:
    """The queued clusters that have a key."""


@operation(Replay.READ)
def find_in_history(schedd: ScheddRef, search: KeySearch, anchor: str | None) -> HistoryScan:
    """The clusters in the history that have a key, and whether the scan came to `anchor`."""


@operation(Replay.READ)
def withdrawn_procs(schedd: ScheddRef, cluster: Selection) -> list[int]:
    """Those jobs of a cluster, in the queue or the history, that were withdrawn."""


@operation(Replay.READ)
def key_versions(keys: list[str]) -> list[bytes | None]:
    """Each key's version on this machine, or None while an attempt is being made under it."""


@operation(Replay.READ)
def keys_in_queue(schedd: ScheddRef, keys: list[str]) -> list[str]:
    """Those of `keys` that a queued job has, whoever owns it."""


@operation(Replay.READ)
def keys_in_history(schedd: ScheddRef, after: str | None) -> HistoryKeys:
    """The keys of the records that are newer than the record `after`, or of all."""


@operation(Replay.READ)
def keyed_clusters(schedd: ScheddRef, user: str) -> list[KeyedCluster]:
    """Every cluster in the queue and the history that this user gave a key of their own."""


@operation(Replay.READ)
def ad_of_cluster(schedd: ScheddRef, cluster: int, mark: str) -> Ad:
    """One of its jobs if any is queued, or else an ad with only its id."""


@operation(Replay.READ)
def newest_record(schedd: ScheddRef) -> str:
    """The id of the history's newest record, to serve as an anchor, or "" if it has none."""


@operation(Replay.READ)
def measure_history(schedd: ScheddRef, anchor: str) -> HistoryExtent:
    """Measure the records that are newer than `anchor`, as far as a proof of absence needs."""
