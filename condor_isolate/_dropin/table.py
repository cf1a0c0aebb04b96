"""The calls that need more than a rule for their replay, which `_wire/replay.py` has.

`Schedd.spool` and `Submit.from_dag` have rules of their own, in `submits` and `dags`.
"""

from __future__ import annotations

from functools import cache

from .._wire.replay import rule_for

CHANGE = "change"  #: It changes only its own object, which then remembers the call.
SETTING = "setting"  #: It changes global state, so every worker must make it.
SUBMIT = "submit"  #: It queues jobs, and is settled.

# By owner, the names of its calls. "*" is any other, and "__call__" the constructor.
_TABLE = {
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
    for who, what in ((owner, name), ("*", name)):
        for kind, owners in _TABLE.items():
            if what in owners.get(who, "").split():
                return kind
    return rule_for(owner, name)
