"""Tell whether a repeated key means the same jobs, where the call alone does not show them.

A description can take its items from a file, a pattern or a command, and can include other files.
Only a worker sees what these resolve to, so it stores a digest of that in the jobs that it queues.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._client import Caller
from .._supervisor.replay import READ
from .._supervisor.steps import Plan
from .._wire.jobs import RESOLVED
from .keys import as_token

#: Takes the ad of a job that was found by its key, and tells whether the call still gives that job.
Comparison = Callable[[Any], Plan[bool]]


def comparison(caller: Caller, key: str | None, operation: str, *arguments: object) -> Comparison:
    """`operation` gives the value that a submit would store now, or as much as it can resolve."""

    def is_same(ad: Any) -> Plan[bool]:
        stored = ad.get(RESOLVED)
        # The key of an OutcomeUnknown asks for that attempt's jobs, whatever has changed since.
        # Jobs that an earlier release queued lack the attribute.
        if key is None or as_token(key) or not isinstance(stored, str):
            return True
        return stored.startswith((yield from caller.plan(READ, operation, *arguments)))

    return is_same
