"""Which calls of the bindings may be made again after their worker has died.

The futures API and the drop-in both go by this table. A call that is not in it is never replayed.
"""

from __future__ import annotations

from functools import cache

from ..._core.wire.operations import Replay

_MAPPING = "__getitem__ __contains__ __iter__ __len__ get keys values items"

# For each class or module, the names of its calls. "__call__" is the constructor, and "*" any name.
_RULES = {
    Replay.READ: {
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
    Replay.HARMLESS: {
        "htcondor": "log send_alive set_ready_state",
        "Collector": "advertise",
        "Negotiator": "setPriority setFactor setCeiling setBeginUsage setLastUsage",
        "RemoteParam": "__setitem__ update setdefault refresh",
        # A second release could free a job that has run and was held again, and a second vacate
        # could evict one that has started again. So neither is here. A release is replayed if
        # the operation `may_release_again` allows it.
        "Schedd": "edit edit_multiple reschedule act:Hold act:Remove act:RemoveX",
    },
    Replay.REFUSABLE: {
        "Schedd": "retrieve refreshGSIProxy"
    },  # The job may leave between two attempts.
}


@cache
def rule_for(owner: str, name: str) -> Replay:
    """The rule for a method of the class `owner`, or for a function of the module `owner`."""
    for who, what in ((owner, name), ("*", name), (owner, "*")):
        for rule, owners in _RULES.items():
            if what.lower() in owners.get(who, "").lower().split():
                return rule
    return Replay.ONCE
