"""Which calls may be made again when their worker dies. A call that is not here never is.

`Schedd.spool` and `Submit.from_dag` have rules of their own, in `submits` and `dags`.
"""

from __future__ import annotations

from functools import cache

from .._supervisor.retry import HARMLESS, ONCE, READ, REFUSABLE

CHANGE = "change"  #: It changes only its own object, which then remembers the call.
SETTING = "setting"  #: It changes global state, so every worker must make it.
SUBMIT = "submit"  #: It queues jobs, and is settled.

_MAPPING = "__getitem__ __contains__ __iter__ __len__ get keys values items"

# By owner, the names of its calls. "*" is any other, and "__call__" the constructor.
_TABLE = {
    READ: {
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
    HARMLESS: {
        "htcondor": "log send_alive set_ready_state",
        "Collector": "advertise",
        "Negotiator": "setPriority setFactor setCeiling setBeginUsage setLastUsage",
        "RemoteParam": "__setitem__ update setdefault refresh",
        # Release is missing: a replay could free a job that has been held again.
        "Schedd": "edit edit_multiple reschedule act:Hold act:Remove act:RemoveX",
    },
    REFUSABLE: {"Schedd": "retrieve refreshGSIProxy"},  # The job may leave between two attempts.
    CHANGE: {
        "SecMan": "setTag setPoolPassword setGSICredential setToken setConfig",
        "Submit": "__setitem__ __delitem__ update setdefault setQArgs setSubmitMethod",
        "*": "__setattr__ __delattr__",
    },
    SETTING: {
        "classad": "registerLibrary",
        "htcondor": "reload_config reload_config_usermaps load_a_config_usermap_file set_subsystem "
        "enable_debug disable_debug enable_log enable_classad_extensions",
        "SecMan": "invalidateAllSessions",
        "_Param": "__setitem__ __delitem__",
    },
    SUBMIT: {"Schedd": "submit submitMany", "Submit": "queue queue_with_itemdata"},
}

#: Calls whose result holds a connection, a lock or a claim. It gets a worker to itself.
RESIDENT = {
    *("Claim()", "TokenRequest()", "LogReader()"),
    *("Schedd.negotiate", "htcondor.lock", "htcondor.read_events"),
}
#: Their methods that wait for the outside world, however long that takes.
WAITING = {"__next__", "poll", "result", "wait"}


@cache
def treatment(owner: str, name: str) -> str:
    for who, what in ((owner, name), ("*", name), (owner, "*")):
        for kind, owners in _TABLE.items():
            if what in owners.get(who, "").split():
                return kind
    return ONCE
