"""Tell whether a repeated key means the same jobs, where the call alone does not show them.

A description can take its items from a file, a pattern or a command, and can include other files.
Only a worker sees what these resolve to, so it stores a digest of that in the jobs that it queues.
"""

from __future__ import annotations

from collections.abc import Callable

from .._client.caller import Caller
from .._supervisor.request import Plan
from .._wire.invocation import Invocation
from .._wire.messages import Found
from .keys import as_token

#: Tells whether the call still gives the jobs of a cluster that was found by its key.
Comparison = Callable[[Found], Plan[bool]]


def comparison(caller: Caller, key: object, resolve: Invocation[str]) -> Comparison:
    """`resolve` gives the value that a submit would store now, or as much as it can resolve."""

    def is_same(found: Found) -> Plan[bool]:
        stored = found.resolved
        # The key of an OutcomeUnknown asks for that attempt's jobs, whatever has changed since.
        # Jobs that an earlier release queued lack the attribute.
        if not isinstance(key, str) or as_token(key) or not isinstance(stored, str):
            return True
        return stored.startswith((yield from caller.plan(resolve)))

    return is_same
