"""What tells a cluster from others with its number: our attributes, and the mark that they give.

`_daemons/worker/selections.py` says what a *mark* is. Ids are pickled with their marks, so a mark
that an earlier release wrote must go on matching its cluster.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from hashlib import sha256
from typing import NamedTuple

from ..._core.wire.protocol import Ad
from ..._core.wire.values import record
from ..._core.worker.runtime import attribute
from ..._daemons.worker.calling import ScheddRef
from .trails import Trail

# These stay in job ads, so they are stored formats. `_keys/worker/formats.py` gives their values.
KEY = "CondorIsolateKey"
JOBS = "CondorIsolateJobs"
USER = "CondorIsolateUser"
ATTEMPT = "CondorIsolateAttempt"
START = "CondorIsolateStart"
STEP = "CondorIsolateStep"
COUNT = "CondorIsolateCount"
RESOLVED = "CondorIsolateResolved"

#: The attributes that `mark_of` reads.
MARK_ATTRIBUTES = (KEY, JOBS, USER, ATTEMPT, "QDate")
#: Release 0.1.0 asked for its identity without authenticating, and could stamp jobs with this.
UNAUTHENTICATED = "unauthenticated@unmapped"
#: The beginning of the RemoveReason of jobs that do not count under their key. A stored format.
WITHDRAWN = "condor_isolate withdrew the submit"
_PLAIN_VALUE = re.compile(r"[\w:.]+", re.ASCII)


@record
class Origin(NamedTuple):
    """What an id knows beyond its numbers."""

    schedd: ScheddRef
    mark: str  #: of its cluster
    trail: Trail | None = None


def user_value(user: str) -> str:
    """The value of `USER` for the caller whom the schedd knows by this name."""
    return f"1:{sha256(user.encode()).hexdigest()[:16]}"


def mark_of(attributes: Mapping[str, object]) -> str:
    """The mark of the cluster that has these attributes.

    Our own clusters carry a key and a label. Any other is known by the second of its submit.
    """
    ours = {
        name: f'{name}=?="{value}"'
        for name, value in attributes.items()
        if isinstance(value, str) and _PLAIN_VALUE.fullmatch(value)
    }
    if KEY not in ours or JOBS not in ours:
        return _mark_by_date(attributes)
    # The label tells apart the clusters of one campaign, which share the other values.
    if ATTEMPT in ours:
        return f"{ours[ATTEMPT]}&&{ours[JOBS]}"
    if USER in ours:  # The key is the caller's own, which other users may have chosen too.
        users = f'({ours[USER]}||{USER}=?="{user_value(UNAUTHENTICATED)}")'
        return f"{ours[KEY]}&&{ours[JOBS]}&&{users}"
    return f"{ours[KEY]}&&{ours[JOBS]}"


def has_own_key(mark: str) -> bool:
    """Whether the cluster was submitted with a key that its caller chose."""
    return ATTEMPT in mark or USER in mark


def _mark_by_date(attributes: Mapping[str, object]) -> str:
    terms = []
    queued_at = attributes.get("QDate")
    if type(queued_at) is int:
        terms.append(f"QDate=?={queued_at}")
    if KEY not in attributes:
        terms.append(f"{KEY}=?=undefined")
    return "&&".join(terms)


def of_ad(ad: Ad) -> str:
    values = {name: attribute(ad, name) for name in MARK_ATTRIBUTES}
    return mark_of({name: value for name, value in values.items() if value is not None})


class SubmittedJobs:
    """What the `SubmitResult`s of parent and worker share: the ids of one submit's jobs."""

    _ids: tuple[int, int, int]
    _origin: object = None

    def cluster(self) -> int:
        """Return the number of the jobs' cluster."""
        return self._ids[0]

    def first_proc(self) -> int:
        """Return the number of the first job within its cluster."""
        return self._ids[1]

    def num_procs(self) -> int:
        """Return how many jobs were submitted, including any that the schedd has yet to build."""
        return self._ids[2]

    def __int__(self) -> int:
        return self.cluster()
