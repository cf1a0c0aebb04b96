"""Tell whether the submit event in a log is that of the job that was meant.

Jobs with the same numbers, of other schedds or of other days, can be in any log. All that tells
them apart is when the event was written, and the address of the schedd that wrote it. A schedd's
port or socket changes when it restarts, so an earlier *run* of it is known only by its machine.
"""

from __future__ import annotations

import re
import time
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from ..._daemons.worker.calling import Located, ask_for_own_ad
from ..._jobs.worker.trails import Trail

_ADDRESS = re.compile(r"<\[?(?P<host>[^?>\]]+?)\]?:(?P<port>\d+)")
# An event has its schedd's local time. Any two time zones differ by whole quarters of an hour.
_QUARTER_HOUR = 900
_LARGEST_SHIFT = 26 * 3600


class Submission(NamedTuple):
    """What the submit event of a job or a cluster says."""

    time: int
    address: str


class Author(NamedTuple):
    """The schedd that must have written the event."""

    address: str
    started_at: int
    queue_made_at: int
    margin: int  #: seconds by which its clock and ours may differ

    def wrote(self, event: Submission, trail: Trail | None, log: str) -> bool:
        """Whether the event, which is in `log`, can be that of the cluster with this trail.

        Without a trail, any cluster of the schedd's present queue will do.
        """
        if not _is_on_machine(event.address, self.address):
            return False
        written = _endpoint(event.address)
        own = _endpoint(self.address)
        is_earlier_run = event.time < self.started_at and written.service == own.service
        if trail is None:
            return event.time >= self.queue_made_at and (written == own or is_earlier_run)
        if written == own and trail.latest >= self.started_at:
            return self._fits(_in_nearest_zone(event.time, trail), trail)
        # A cluster's own log has its event, so there a neighbour's can only be a second that fits.
        is_in_own_log = event.time < self.started_at and log == trail.log
        return (is_earlier_run or is_in_own_log) and self._fits(event.time, trail)

    def _fits(self, event_time: int, trail: Trail) -> bool:
        return trail.earliest - self.margin <= event_time <= trail.latest + self.margin


def author_of(found: Located) -> Author:
    ad = ask_for_own_ad(found.address)
    skew = int(abs(ad["MyCurrentTime"] - time.time()))
    born = ad.get("JobQueueBirthdate", ad["DaemonStartTime"])
    return Author(str(ad["MyAddress"]), ad["DaemonStartTime"], born, margin=1 + skew)


def _in_nearest_zone(event_time: int, trail: Trail) -> int:
    shift = round((event_time - trail.latest) / _QUARTER_HOUR) * _QUARTER_HOUR
    if abs(shift) > _LARGEST_SHIFT:
        return event_time
    return event_time - shift


class _Endpoint(NamedTuple):
    """Where on its machine a schedd listens."""

    port: str | None
    socket: str | None  #: behind a shared port, such as "schedd_1234_a1b2"

    @property
    def service(self) -> tuple[str | None, str]:
        """What stays the same across a restart, if the port is a fixed one."""
        return self.port, re.sub(r"_\d+_.*", "", self.socket or "")


@lru_cache
def _endpoint(address: str) -> _Endpoint:
    port = None
    if found := _ADDRESS.match(address):
        port = found["port"]
    return _Endpoint(port, _parameter(address, "sock"))


@lru_cache
def _is_on_machine(written: str, own: str) -> bool:
    """A schedd writes its private address if it has one, which its own address then includes."""
    alias = _parameter(written, "alias")
    if alias is not None and alias == _parameter(own, "alias"):
        return True
    found = _ADDRESS.match(written)
    return found is not None and found["host"] in dict(_ADDRESS.findall(unquote(own)))


def _parameter(address: str, name: str) -> str | None:
    found = re.search(rf"[?&]{name}=([^&>]+)", address)
    if found is None:
        return None
    return found[1]
