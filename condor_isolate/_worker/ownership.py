"""Know which jobs are the caller's, as other users may have chosen the same key."""

from __future__ import annotations

import logging
import re
from contextlib import suppress
from importlib import import_module

from .._wire.jobs import KEY, USER
from .._wire.messages import ScheddRef
from . import bindings
from .daemons import Located, with_schedd
from .state import state

# The first release asked for its identity without authenticating, and could stamp jobs with this.
_UNAUTHENTICATED = "unauthenticated@unmapped"


def identity(schedd: ScheddRef) -> str:
    return with_schedd(schedd, _identity)


def user_stamp(found: Located) -> str:
    return _stamp(_identity(found))


def own_jobs(found: Located) -> str:
    """A constraint for the jobs that the caller submitted, for itself or for another owner."""
    if found.name not in state.schedds.own_jobs:
        quote, user = bindings.classad.quote, _identity(found)
        name = user.rpartition("@")[0] or user
        stamped = f"{USER} =?= {quote(_stamp(user))}"
        unstamped = f"{USER} =?= undefined || {USER} =?= {quote(_stamp(_UNAUTHENTICATED))}"
        # A schedd may put its own domain in User, and Owner is the same for namesakes in two.
        terms = [
            f"User =?= {quote(user)}",
            f"Owner =?= {quote(name)} && ({stamped} || {unstamped})",
        ]
        # Anyone could copy a stamp. So it counts alone only if the caller can submit for others.
        if _may_name_other_owners(found, user, name):
            terms.append(stamped)
        state.schedds.own_jobs[found.name] = f"({' || '.join(terms)})"
    return state.schedds.own_jobs[found.name]


def warn_unless_recognised(found: Located, cluster: int) -> None:
    """See once for each schedd that a later search would find a cluster that was just queued."""
    if found.name in state.schedds.checked:
        return
    state.schedds.checked.add(found.name)
    with suppress(Exception):  # The jobs are queued, so this must not fail the submit.
        unknown = f"ClusterId == {cluster} && !({KEY} =!= undefined && {own_jobs(found)})"
        if found.schedd.query(unknown, ["ProcId"], limit=1):
            logging.getLogger("keys").warning(
                'schedd "%s" changed the owner or the key of cluster %s, so a repeated key will '
                "not find its jobs there, and will submit them again",
                found.name,
                cluster,
            )


def _identity(found: Located) -> str:
    """Who the schedd takes us for. We ask about a write, as a read may go unauthenticated."""
    if found.name not in state.schedds.identities:
        if hasattr(bindings.htcondor, "ping") and not bindings.v1:
            ping = bindings.htcondor.ping
        else:  # Releases whose v2 cannot ping still have v1.
            ping = import_module("htcondor").SecMan().ping
        state.schedds.identities[found.name] = str(
            ping(found.address, "QMGMT_WRITE_CMD")["MyRemoteUserName"]
        )
    return state.schedds.identities[found.name]


def _may_name_other_owners(found: Located, user: str, name: str) -> bool:
    """Whether the caller is a queue superuser, as a portal is. In doubt it is taken for one."""
    try:
        setting = found.settings().get
        if str(setting("QUEUE_ALL_USERS_TRUSTED") or "false").lower() != "false":
            return True
        # The account that runs the daemons is a superuser too.
        accounts = [setting(each) for each in ("QUEUE_SUPER_USERS", "USERNAME")]
        superusers = re.split(r"[\s,]+", f"condor {accounts[0]} {accounts[1]}".lower())
    except Exception:
        return True
    return user.lower() in superusers or name.lower() in superusers


def _stamp(user: str) -> str:
    from hashlib import sha256

    return f"1:{sha256(user.encode()).hexdigest()[:16]}"
