"""Know who the caller is and which jobs are theirs, as other users may choose the same key.

A worker does not stay one user. Its security session ends, by default after a minute, and the next
one authenticates with whatever the ticket cache, the token file or the proxy then holds. So the
answer to "who am I" is never kept here: each search and each attempt is told whom it is for.
"""

from __future__ import annotations

import logging
import re
from contextlib import suppress
from importlib import import_module

from ..._core.wire.operations import Replay, operation
from ..._core.worker.bindings import bindings
from ..._core.worker.state import state
from ..._daemons.worker.calling import with_schedd
from ..._daemons.worker.locating import Located, ScheddRef
from ..._jobs.worker.marks import KEY, UNAUTHENTICATED, USER, user_value


class Owners:
    """What has been learnt of who owns which jobs."""

    def __init__(self) -> None:
        #: By a schedd's address and a user's name: the constraint that matches that user's jobs.
        self.own_jobs: dict[tuple[str, str], str] = {}
        #: The names of the schedds on which a submit has been checked for a changed key or owner.
        self.checked: set[str] = set()


@operation(Replay.READ)
def identity(schedd: ScheddRef) -> str:
    """Who the schedd takes the caller for in a submit."""
    return with_schedd(schedd, current_user)


def current_user(found: Located) -> str:
    """Who the schedd takes us for now. We ask about a write, as a read may go unauthenticated."""
    if hasattr(bindings.htcondor, "ping") and not bindings.v1:
        ping = bindings.htcondor.ping
    else:  # Releases whose v2 cannot ping still have v1.
        ping = import_module("htcondor").SecMan().ping
    return str(ping(found.address, "QMGMT_WRITE_CMD")["MyRemoteUserName"])


def jobs_of(found: Located, user: str) -> str:
    """A constraint for the jobs that `user` submitted, for themselves or for another owner."""
    known = state.learnt(Owners).own_jobs
    if (found.address, user) not in known:
        quote = bindings.classad.quote
        name = user.rpartition("@")[0] or user
        stamped = f"{USER} =?= {quote(user_value(user))}"
        unstamped = f"{USER} =?= undefined || {USER} =?= {quote(user_value(UNAUTHENTICATED))}"
        # A schedd may put its own domain in User, and Owner is the same for namesakes in two.
        terms = [
            f"User =?= {quote(user)}",
            f"Owner =?= {quote(name)} && ({stamped} || {unstamped})",
        ]
        # Anyone could copy a stamp. So it counts alone only if the caller can submit for others.
        if _may_name_other_owners(found, user, name):
            terms.append(stamped)
        known[found.address, user] = f"({' || '.join(terms)})"
    return known[found.address, user]


def went_to_another_user(found: Located, cluster: int, user: str) -> bool:
    """Whether a new session began just before this submit, and made it as someone else."""
    with suppress(Exception):  # The jobs are queued, so this must not fail the submit.
        return current_user(found) != user and _is_unrecognised(found, cluster, user)
    return False


def warn_unless_recognised(found: Located, cluster: int, user: str) -> None:
    """See once for each schedd that a later search would find a cluster that was just queued."""
    checked = state.learnt(Owners).checked
    if found.name in checked:
        return
    checked.add(found.name)
    with suppress(Exception):  # The jobs are queued, so this must not fail the submit.
        if _is_unrecognised(found, cluster, user):
            logging.getLogger("keys").warning(
                'schedd "%s" changed the owner or the key of cluster %s, so a repeated key will '
                "not find its jobs there, and will submit them again",
                found.name,
                cluster,
            )


def _is_unrecognised(found: Located, cluster: int, user: str) -> bool:
    constraint = f"ClusterId == {cluster} && !({KEY} =!= undefined && {jobs_of(found, user)})"
    options = bindings.enum("QueryOpt", "IncludeClusterAd")
    return bool(found.schedd.query(constraint, ["ProcId"], limit=1, opts=options))


def _may_name_other_owners(found: Located, user: str, name: str) -> bool:
    """Whether the caller is a queue superuser, as a portal is. In doubt it is taken for one."""
    try:
        settings = found.settings()
        if str(settings.get("QUEUE_ALL_USERS_TRUSTED") or "false").lower() != "false":
            return True
        # The account that runs the daemons is a superuser too.
        accounts = f"condor {settings.get('QUEUE_SUPER_USERS')} {settings.get('USERNAME')}"
        superusers = re.split(r"[\s,]+", accounts.lower())
    except Exception:
        return True
    return user.lower() in superusers or name.lower() in superusers
