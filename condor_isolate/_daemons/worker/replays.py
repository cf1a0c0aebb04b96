"""The one table of what each call of the bindings changes, and whether it may be made again.

The futures API and the drop-in both go by it. A call that is not in it is never replayed. A row can
carry a check, which `change_jobs` applies when it replays the call.
"""

from __future__ import annotations

import enum
import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeVar

from ..._core.wire.protocol import ErrorKind, Replay
from ..._core.worker.runtime import ClassifiedError
from .calling import Located, ScheddRef, with_schedd

T = TypeVar("T")

_PROMPT_ANSWER = 3.0  # seconds


class Effect(enum.Enum):
    """What a call changes."""

    NOTHING = enum.auto()
    #: A daemon, a file or anything else outside the worker.
    OUTSIDE = enum.auto()
    #: Only the object on which it is called. Workers build that anew for each call.
    OWN_OBJECT = enum.auto()
    #: The bindings' global state, so every worker must make the call.
    SETTING = enum.auto()
    #: It queues jobs, so it is made under a key, and settled if it is in doubt.
    SUBMIT = enum.auto()


class Rule(NamedTuple):
    """One row of the table."""

    replay: Replay
    effect: Effect = Effect.OUTSIDE
    #: For `Replay.CHECKED`. It gets the schedd, a constraint for the jobs, and the time when the
    #: call was first sent. It raises if the call must not be made again.
    check: Callable[[Located, str, float], None] | None = None
    #: True if the call can make its own constraint false, so that its replay finds no job.
    may_match_nothing: bool = False


def _check_not_held_again(found: Located, jobs: str, first_sent: float) -> None:
    """A second release would free a job that has run and was held again since the first."""
    # The schedd's clock need not be ours, so the hold is dated by its age.
    age = time.monotonic() - first_sent + _PROMPT_ANSWER
    held_again = (
        f"({jobs}\n) && JobStatus == 5 && time() - EnteredCurrentStatus <= {age + 1} "
        "&& (LastHoldReason =!= undefined || LastReleaseReason =!= undefined)"
    )
    is_held_again = bool(found.schedd.query(held_again, ["ProcId"], limit=1))
    came_too_late = time.monotonic() - first_sent >= age
    if is_held_again or came_too_late:
        error = RuntimeError("it was not repeated after a crash, as a job may be held again by now")
        raise ClassifiedError(error, ErrorKind.IN_DOUBT)


_MAPPING = "__getitem__ __contains__ __iter__ __len__ get keys values items"

# For each class or module, the names of its calls. "__call__" is the constructor, and "*" any name.
_RULES = {
    Rule(Replay.READ, Effect.NOTHING): {
        "classad": "*",
        "ClassAd": "*",
        "ExprTree": "*",
        "Value": "*",
        "htcondor": "version platform ping",
        "AdType": "from_MyType",
        "Collector": "__call__ query directQuery locate locateAll",
        "Credd": "__call__ query_password query_user_cred query_user_service_cred "
        "check_user_service_creds get_oauth2_credential",
        "DAGMan": "__call__",
        "JobEvent": "*",
        "JobEventLog": "__call__ events",
        "Negotiator": "__call__ getPriorities getResourceUsage",
        "Placementd": "__call__ queryUsers queryTokens queryAuthorizations",
        "RemoteParam": f"__call__ {_MAPPING}",
        "Schedd": "__call__ query xquery history jobEpochHistory daemonHistory query_users "
        "queryUserAds queryProjectAds get_claims query_ocu _get_dag_contact_info",
        "SecMan": "__call__ ping getCommandString",
        "SecurityContext": "__call__",
        "Startd": "__call__ history",
        "Submit": f"__call__ {_MAPPING} __str__ __repr__ expand jobs procs itemdata getQArgs "
        "getSubmitMethod",
        "SubmitResult": "*",
        "Token": "__call__",
        "_Param": _MAPPING,
        "*": "__getattribute__",
    },
    Rule(Replay.READ, Effect.OWN_OBJECT): {
        "SecMan": "setTag setPoolPassword setGSICredential setToken setConfig",
        "Submit": "__setitem__ __delitem__ update setdefault setQArgs setSubmitMethod",
        "*": "__setattr__ __delattr__",
    },
    Rule(Replay.READ, Effect.SETTING): {
        "classad": "registerLibrary",
        "htcondor": "reload_config reload_config_usermaps load_a_config_usermap_file set_subsystem "
        "enable_debug disable_debug enable_log enable_classad_extensions",
        "SecMan": "invalidateAllSessions",
        "_Param": "__setitem__ __delitem__ setdefault",
    },
    Rule(Replay.HARMLESS): {
        "htcondor": "log send_alive set_ready_state",
        "Collector": "advertise",
        "Negotiator": "setPriority setFactor setCeiling setBeginUsage setLastUsage",
        "RemoteParam": "__setitem__ update setdefault refresh",
        # A vacate is not here, as a second one could evict a job that has started again.
        "Schedd": "reschedule act:Hold act:Remove act:RemoveX",
    },
    Rule(Replay.HARMLESS, may_match_nothing=True): {"Schedd": "edit edit_multiple"},
    Rule(Replay.CHECKED, check=_check_not_held_again): {"Schedd": "act:Release"},
    # The job may leave the queue between two attempts.
    Rule(Replay.REFUSABLE): {"Schedd": "retrieve refreshGSIProxy"},
    Rule(Replay.ONCE, Effect.SUBMIT): {
        "Schedd": "submit submitMany",
        "Submit": "queue queue_with_itemdata",
    },
}


@cache
def rule_for(owner: str, name: str) -> Rule:
    """The rule for a method of the class `owner`, or for a function of the module `owner`."""
    for who, what in ((owner, name), ("*", name), (owner, "*")):
        for rule, owners in _RULES.items():
            if what.lower() in owners.get(who, "").lower().split():
                return rule
    return Rule(Replay.ONCE)


def change_jobs(
    schedd: ScheddRef, rule: Rule, jobs: Callable[[], str] | None, change: Callable[[Located], T]
) -> T | None:
    """Run `change` on the schedd, with what its rule asks of a replay.

    `jobs` gives a constraint for the jobs that it changes, if the call has one. The result is None
    if a replay found no job, and the rule allows that.
    """
    first_sent = schedd.first_sent

    def checked_change(found: Located) -> T:
        if first_sent is not None and rule.check and jobs:
            rule.check(found, jobs(), first_sent)
        return change(found)

    try:
        return with_schedd(schedd, checked_change, edited=jobs)
    except ClassifiedError as failure:
        is_replay = first_sent is not None
        if is_replay and rule.may_match_nothing and failure.kind is ErrorKind.UNMATCHED:
            return None
        raise
