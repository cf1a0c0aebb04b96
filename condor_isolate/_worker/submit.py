"""Submit jobs with their key, and tell which errors leave them in doubt."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._wire.jobs import USER
from .._wire.messages import ErrorKind
from . import bindings, codec, operations, ownership, symptoms
from .daemons import Located, Target, with_schedd
from .symptoms import Stage


def run(target: Target, operation: str, payload: bytes, stamp: dict[str, str], own: bool) -> Any:
    """Call `operation(schedd, stamp, *arguments)`, which must add `stamp` to its jobs' ads."""
    submit, arguments = operations.find(operation), codec.decode(payload)

    def attempt(found: Located) -> Any:
        if own:
            stamp[USER] = ownership.user_stamp(found)
        with judging_commit():
            queued = submit(found.schedd, stamp, *arguments)
        if own:
            ownership.warn_unless_recognised(found, queued[0])
        return queued

    return with_schedd(target, attempt)


@contextmanager
def judging_commit() -> Iterator[None]:
    """An error leaves a commit in doubt, unless it arose before it or is the schedd's refusal."""
    try:
        yield
    except Exception as error:
        stage = symptoms.stage_of(error)
        if bindings.v1 and stage not in (None, Stage.CONNECTING) and not symptoms.is_refusal(error):
            operations.taint()  # It may believe that it is still connected.
        if symptoms.is_refusal(error):
            raise operations.Judged(error, ErrorKind.REFUSED) from None
        # The bindings raise these wherever they lose track, which may be after the commit.
        if stage is Stage.COMMITTING or isinstance(error, (SystemError, MemoryError, Warning)):
            operations.taint()  # Its death closes the connection for certain.
            raise operations.Judged(error, ErrorKind.IN_DOUBT) from None
        raise
