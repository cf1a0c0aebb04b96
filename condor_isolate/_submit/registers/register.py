"""What a submit needs from the record of its key.

Callers that meet on one key are kept apart by compare-and-set. `look` notes the key's *version*. An
attempt may begin only if the version is still the same, and changes it before anything is sent. So
whoever attempts has seen the outcome of every earlier attempt.
"""

from __future__ import annotations

from ..._supervisor.request import Plan
from ..._wire.messages import Found, Guard, KeySearch, ScheddRef


class Contended(Exception):
    """Another caller has made an attempt under the key since we looked. Look again."""


class Register:
    """The record of one key. This base serves a random key, which nobody else can know."""

    #: True if `look` may have missed clusters that the schedd's history has forgotten.
    may_be_incomplete = False
    #: True if the key's record outlives the schedd's memory of its jobs.
    is_lasting = False
    #: True if `look` has settled every attempt that was ever made under the key.
    knows_every_attempt = False

    def __init__(self) -> None:
        #: What `look` had found, if it then could not settle an attempt.
        self.surely_queued: list[Found] = []

    def expect_look(self) -> None:
        """Say, on the caller's thread, that `look` will be called soon."""

    def look(self, schedd: ScheddRef, terms: KeySearch) -> Plan[list[Found]]:
        """The key's clusters that `terms` asks for. It waits while another caller is attempting.

        Raises `Unprovable` if an earlier attempt cannot be settled.
        """
        yield from ()
        return []

    def begin(self, label: str, anchor: str | None, seconds: float) -> Plan[Guard | None]:
        """Announce an attempt of at most so many seconds. Raises `Contended`.

        The result is what the worker must check before it sends anything.
        """
        yield from ()
        return None

    def end(self, outcome: Found | None) -> Plan[None]:
        """Record the attempt's cluster, or that it surely made none. This never raises."""
        yield from ()

    def discard(self, cluster: int) -> Plan[None]:
        """Forget a cluster that the schedd has removed before it could run."""
        yield from ()
