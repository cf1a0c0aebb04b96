"""The calls that need more than a rule for their replay, which `_wire/replay.py` has.

`Schedd.spool` and `Submit.from_dag` have rules of their own, in `submits` and `dags`.
"""

from __future__ import annotations

import enum
from functools import cache

from .._core.wire.operations import Replay
from .._daemons.worker.replays import rule_for


class Treatment(str, enum.Enum):
    """How the drop-in makes a call: by one of the rules of `Replay`, or in one of three ways."""

    READ = Replay.READ.value
    HARMLESS = Replay.HARMLESS.value
    REFUSABLE = Replay.REFUSABLE.value
    ONCE = Replay.ONCE.value
    #: It changes only its own object, whose proxy then remembers the call.
    CHANGE = "change"
    #: It changes global state, so every worker must make it.
    SETTING = "setting"
    #: It queues jobs, and is settled.
    SUBMIT = "submit"

    @property
    def replay(self) -> Replay:
        return _REPLAY[self]


_REPLAY: dict[str, Replay] = {
    **{rule.value: rule for rule in Replay},
    Treatment.CHANGE: Replay.READ,  # The real object is built anew for each call.
    Treatment.SETTING: Replay.READ,
    Treatment.SUBMIT: Replay.ONCE,
}

# For each class or module, the names of its calls. "*" is any class.
_TABLE = {
    Treatment.CHANGE: {
        "SecMan": "setTag setPoolPassword setGSICredential setToken setConfig",
        "Submit": "__setitem__ __delitem__ update setdefault setQArgs setSubmitMethod",
        "*": "__setattr__ __delattr__",
    },
    Treatment.SETTING: {
        "classad": "registerLibrary",
        "htcondor": "reload_config reload_config_usermaps load_a_config_usermap_file set_subsystem "
        "enable_debug disable_debug enable_log enable_classad_extensions",
        "SecMan": "invalidateAllSessions",
        "_Param": "__setitem__ __delitem__ setdefault",
    },
    Treatment.SUBMIT: {"Schedd": "submit submitMany", "Submit": "queue queue_with_itemdata"},
}

#: Calls whose result holds a connection, a lock or a claim. It gets a worker to itself.
PINNING = {
    *("Claim()", "TokenRequest()", "LogReader()"),
    *("Schedd.negotiate", "htcondor.lock", "htcondor.read_events"),
}
#: The methods of those results that wait for the outside world, however long that takes.
WAITING = {"__next__", "poll", "result", "wait"}


@cache
def treatment(owner: str, name: str) -> Treatment:
    """For a method of the class `owner`, or a function of the module `owner`."""
    for who in (owner, "*"):
        for kind, owners in _TABLE.items():
            if name in owners.get(who, "").split():
                return kind
    return Treatment(rule_for(owner, name).value)
