"""Read the schedd's history: its records, its newest record, and its extent."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

from ..._core.wire.protocol import ErrorKind, Replay, operation
from ..._core.wire.values import record
from ..._core.worker.runtime import ClassifiedError, bindings
from . import constraints
from .calling import Located, ScheddRef, with_schedd

#: With no more rotated files than this, a file is overwritten only after all older ones are gone.
SAFE_OLD_FILES = 2

_PAGE = 5000  # whole records that are held in memory at once
_MAX_SCANS = 3
_NO_LIMIT = 2**31 - 1
_SMALLEST_RECORD = 300  # bytes
_BANNER = 120  # bytes of the line that follows each record in the file
_DEFAULT_FILE_SIZE = 20 * 1024 * 1024
_RECORDS_IN_A_FILE = 8000  # of the default size
_OFF = r"undefined in remote configuration|history has been disabled|No history file"
_BUSY = r"Cowardly refusing|Failed to launch history helper"


@record
class HistoryExtent(NamedTuple):
    """How much of the history is newer than an anchor, and the schedd's limits on its history."""

    records: int
    size: int  #: in bytes
    max_records: int  #: that one scan reads
    max_size: float  #: of one file
    old_files: int  #: how many rotated files are kept
    rotates_by_clock: bool

    @property
    def is_within_one_file(self) -> bool:
        """Whether it was counted in full, and is too small to include a full file.

        The margin is for attributes that the schedd writes but does not show.
        """
        return self.records < self.max_records and self.size < 0.85 * self.max_size

    @property
    def share_of_default(self) -> float:
        """How far a proof can reach back, as a share of how far it can by default. At most 1."""
        return min(self.max_size / _DEFAULT_FILE_SIZE, self.max_records / _RECORDS_IN_A_FILE, 1.0)


def records(
    found: Located, constraint: str, projection: list[str], limit: int, after: str | None = None
) -> list[Any]:
    """Up to `limit` records that match, newest first. The scan stops before the record `after`."""
    since = None
    if after:
        since = is_record(after)
    return scan(found, constraint, projection, limit, since)


def scan(
    found: Located, constraint: str, projection: list[str], limit: int, since: object
) -> list[Any]:
    """The bindings' `history`, whose error says whether the history is off or only busy."""
    try:
        return list(found.schedd.history(constraint, projection, limit, stop_at(since)))
    except Exception as error:
        for words, kind in ((_OFF, ErrorKind.HISTORY_OFF), (_BUSY, ErrorKind.UNREACHABLE)):
            if re.search(words, str(error)):
                raise ClassifiedError(error, kind) from None
        raise


def stop_at(since: object) -> object:
    """`since` in a form that all releases read alike. As text, v2 misreads or refuses much."""
    if not isinstance(since, str):
        return since
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", since):
        since = constraints.of_ids([since])
    return bindings.classad.ExprTree(since)


def is_record(anchor: str) -> str:
    """Matches the one record that has this id."""
    return f"GlobalJobId =?= {bindings.classad.quote(anchor)}"


@operation(Replay.READ)
def newest_record(schedd: ScheddRef) -> str:
    """The id of the history's newest record, to serve as an anchor, or "" if it has none."""
    return with_schedd(schedd, newest)


def newest(found: Located) -> str:
    """The id of the newest record in the history, or "" if there is none.

    A schedd that dies between writing a record and dropping its job writes it again later, perhaps
    after the jobs that we will look for. So the record of a job that is still queued will not do.
    """
    usable = "GlobalJobId =!= undefined"
    while ads := records(found, usable, ["GlobalJobId", "ClusterId", "ProcId"], 1):
        ad = ads[0]
        its_job = f"ClusterId == {ad['ClusterId']} && ProcId == {ad['ProcId']}"
        if not found.schedd.query(its_job, ["ProcId"]):
            return str(ad["GlobalJobId"])
        usable += f" && !({is_record(ad['GlobalJobId'])})"
    return ""


def all_records(
    found: Located,
    constraint: str,
    projection: list[str],
    after: str | None,
    last: str | None = None,
) -> list[Any]:
    """Every record that matches, from after `after` up to `last`. Newer ones and repeats may come.

    `last` is by default the newest record. `projection` must be enough to evaluate `constraint`.

    A rotation makes a scan skip the file that was being written. If that file has any record up to
    `last`, it has `last` too. So ask for that record as well, and scan again if it does not come.
    """
    if last is None:
        last = newest(found)
    either = f"({constraint}) || {is_record(last)}"
    ads: list[Any] = []
    for _ in range(_MAX_SCANS):
        ads += records(found, either, [*projection, "GlobalJobId"], -1, after)
        if not last or any(ad.get("GlobalJobId") == last for ad in ads):
            break
    return without_record(ads, last, constraint)


def without_record(ads: list[Any], record: str, constraint: str) -> list[Any]:
    """Leave out a record that a scan asked for as a landmark, unless it is also one sought."""
    sought = bindings.classad.ExprTree(constraint)
    return [ad for ad in ads if ad.get("GlobalJobId") != record or sought.eval(ad) is True]


@operation(Replay.READ)
def measure_history(schedd: ScheddRef, anchor: str) -> HistoryExtent:
    """Measure the records that are newer than `anchor`, as far as a proof of absence needs."""

    def measure(found: Located) -> HistoryExtent:
        if not records(found, "true", ["ClusterId"], 1, anchor):
            return HistoryExtent(0, 0, 1, 1, 0, False)  # Nothing is lost, whatever the limits.
        limits = limits_of(found)
        if anchor and limits.old_files <= SAFE_OLD_FILES:
            return limits
        most = int(min(limits.max_records, limits.max_size / _SMALLEST_RECORD + 1))
        count = len(records(found, "true", ["ClusterId"], most, anchor))
        measured = limits._replace(records=count, max_records=most)
        pages = count // _PAGE + 1
        for page in range(pages):
            if measured.is_within_one_file:
                share = f"((ClusterId ?: 0) + (ProcId ?: 0)) % {pages} == {page}"
                size = sum(map(_size, records(found, share, [], -1, anchor)))
                measured = measured._replace(size=measured.size + size)
        return measured

    return with_schedd(schedd, measure)


@operation(Replay.READ)
def history_limits(schedd: ScheddRef) -> HistoryExtent:
    """The limits that the schedd's settings put on its history. This reads no record."""
    return with_schedd(schedd, limits_of)


def limits_of(found: Located) -> HistoryExtent:
    """The extent of no records, with the limits that the schedd's settings give."""
    settings = found.settings()

    def setting(name: str, default: float) -> float:
        text = settings.get(name)
        if not text:
            return default
        return float(bindings.classad.ExprTree(str(text)).eval())

    max_records = int(setting("HISTORY_HELPER_MAX_HISTORY", 0)) or _NO_LIMIT
    if not setting("ENABLE_HISTORY_ROTATION", True):
        return HistoryExtent(0, 0, max_records, math.inf, old_files=0, rotates_by_clock=False)
    by_clock = any(setting(f"ROTATE_HISTORY_{period}", False) for period in ("DAILY", "MONTHLY"))
    return HistoryExtent(
        records=0,
        size=0,
        max_records=max_records,
        max_size=setting("MAX_HISTORY_LOG", _DEFAULT_FILE_SIZE),
        old_files=int(setting("MAX_HISTORY_ROTATIONS", 2)),
        rotates_by_clock=by_clock,
    )


def _size(ad: Any) -> int:
    """The bytes that a record takes in the file. Only `repr` prints text that is not UTF-8."""
    try:
        return len(ad.printOld()) + _BANNER
    except UnicodeDecodeError:
        return len(repr(ad)) + _BANNER
