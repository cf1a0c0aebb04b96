"""What parent and worker must agree on to queue jobs: our attributes, and a table of items."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any

# These stay in job ads, so they are stored formats. `_submit/keys.py` gives their values.
KEY = "CondorIsolateKey"
JOBS = "CondorIsolateJobs"
USER = "CondorIsolateUser"
ATTEMPT = "CondorIsolateAttempt"
START = "CondorIsolateStart"
STEP = "CondorIsolateStep"
COUNT = "CondorIsolateCount"
RESOLVED = "CondorIsolateResolved"

#: An undefined macro expands to nothing, but keeps the parser away from what is next to it.
NOTHING = "$(condor_isolate_empty)"
#: Between the cells of a row of items. With it, HTCondor splits at no comma or space.
SEPARATOR = "\x1f"
#: v1's calls that fill a list of the caller's with job ads, and the position of that argument.
AD_RESULTS = {"submit": 3, "submitMany": 3, "queue": 2}


def digest(jobs: object) -> str:
    """Identifies jobs, from any value that JSON can hold."""
    return sha256(json.dumps(jobs, separators=(",", ":")).encode()).hexdigest()[:16]


def resolved_value(queue_argument: str | None, jobs_digest: str) -> str:
    """The value of `RESOLVED`. Without a digest of the jobs, the beginning of that value."""
    return f"1:{digest(queue_argument)}:{jobs_digest}"


def table(columns: list[str], rows: Iterable[Iterable[str]]) -> list[Any]:
    """Column names, text and number of rows. With dummy ends, no row looks blank or a comment."""
    lines = [SEPARATOR.join(["x", *row, "x"]) for row in rows]
    return [["condor_isolate_first", *columns, "condor_isolate_last"], "\n".join(lines), len(lines)]


def rows_in(columns: list[str], text: str) -> Iterator[dict[str, str]]:
    return (dict(zip(columns, line.split(SEPARATOR))) for line in text.split("\n"))
