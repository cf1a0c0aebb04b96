"""What parent and worker must agree on to queue jobs: our attributes, and a table of items."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from typing import NamedTuple

# These stay in job ads, so they are stored formats. `_submit/keys.py` gives their values.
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

#: An undefined macro expands to nothing, but keeps the parser away from what is next to it.
NOTHING = "$(condor_isolate_empty)"
#: Between the cells of a row of items. With it, HTCondor splits at no comma or space.
SEPARATOR = "\x1f"


def digest(jobs: object) -> str:
    """Identifies jobs, from any value that JSON can hold."""
    return sha256(json.dumps(jobs, separators=(",", ":")).encode()).hexdigest()[:16]


def key_digest(key: str) -> bytes:
    """A short form of a value of `KEY`, whose bytes are evenly spread."""
    return sha256(key.encode("utf-8", "surrogatepass")).digest()[:8]


def user_value(user: str) -> str:
    """The value of `USER` for the caller whom the schedd knows by this name."""
    return f"1:{sha256(user.encode()).hexdigest()[:16]}"


def mark_of(attributes: Mapping[str, object]) -> str:
    """The mark of the cluster that has these attributes; see `ids.py`.

    Our own clusters carry a random value. Any other is known by the second of its submit.
    """
    ours = {
        name: f'{name}=?="{value}"'
        for name, value in attributes.items()
        if isinstance(value, str) and _PLAIN_VALUE.fullmatch(value)
    }
    if KEY not in ours or JOBS not in ours:
        queued_at = attributes.get("QDate")
        terms = [f"QDate=?={queued_at}"] if type(queued_at) is int else []
        if KEY not in attributes:
            terms.append(f"{KEY}=?=undefined")
        return "&&".join(terms)
    # The label tells apart the clusters of one campaign, which share the other values.
    if ATTEMPT in ours:
        return f"{ours[ATTEMPT]}&&{ours[JOBS]}"
    if USER in ours:  # The key is the caller's own, which other users may have chosen too.
        users = f'({ours[USER]}||{USER}=?="{user_value(UNAUTHENTICATED)}")'
        return f"{ours[KEY]}&&{ours[JOBS]}&&{users}"
    return f"{ours[KEY]}&&{ours[JOBS]}"


def resolved_value(queue_argument: str | None, jobs_digest: str) -> str:
    """The value of `RESOLVED`. Without a digest of the jobs, the beginning of that value."""
    return f"1:{digest(queue_argument)}:{jobs_digest}"


class Table(NamedTuple):
    """Items: a row for each, as one line of `text`."""

    columns: list[str]
    text: str
    size: int

    def rows(self) -> Iterator[list[str]]:
        return (line.split(SEPARATOR) for line in self.text.split("\n"))


def table(columns: list[str], rows: Iterable[Iterable[str]]) -> Table:
    """Each row gets a dummy cell at both ends, so that none looks blank or like a comment."""
    lines = [SEPARATOR.join(["x", *row, "x"]) for row in rows]
    names = ["condor_isolate_first", *columns, "condor_isolate_last"]
    return Table(names, "\n".join(lines), len(lines))


class SubmittedJobs:
    """What the `SubmitResult`s of parent and worker share: the ids of one submit's jobs."""

    _ids: tuple[int, int, int]
    _origin: object = None

    def cluster(self) -> int:
        return self._ids[0]

    def first_proc(self) -> int:
        return self._ids[1]

    def num_procs(self) -> int:
        return self._ids[2]

    def __int__(self) -> int:
        return self.cluster()
