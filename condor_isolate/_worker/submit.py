"""Submit jobs with their key, and tell which errors leave them in doubt."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from .._wire.jobs import USER
from .._wire.messages import ErrorKind, ScheddRef, Stamp
from . import bindings, key_locks, ownership, symptoms
from .daemons import Located, with_schedd
from .errors import ClassifiedError
from .state import state
from .symptoms import Stage


class _HasCluster(Protocol):
    @property
    def cluster(self) -> int: ...


Q = TypeVar("Q", bound=_HasCluster)


def with_stamp(schedd: ScheddRef, stamp: Stamp, queue: Callable[[Any, dict[str, str]], Q]) -> Q:
    """Make one attempt at a submit. Every way to queue a cluster comes through here.

    `queue` gets the bindings' Schedd, and the attributes that it must put on the jobs.
    """

    def attempt(found: Located) -> Q:
        attributes = stamp.attributes()
        if stamp.own:
            attributes[USER] = ownership.user_stamp(found)
        with key_locks.guarding(stamp.key, stamp.guard), judging_commit():
            queued = queue(found.schedd, attributes)
        if stamp.own:
            ownership.warn_unless_recognised(found, queued.cluster)
        return queued

    return with_schedd(schedd, attempt)


@contextmanager
def judging_commit() -> Iterator[None]:
    """An error leaves a commit in doubt, unless it arose before it or is the schedd's refusal."""
    try:
        yield
    except Exception as error:
        stage = symptoms.stage_of(error)
        if bindings.v1 and stage not in (None, Stage.CONNECTING) and not symptoms.is_refusal(error):
            state.must_retire = True  # v1 may believe that it is still connected.
        if symptoms.is_refusal(error):
            raise ClassifiedError(error, ErrorKind.REFUSED) from None
        # The bindings raise these wherever they lose track, which may be after the commit.
        if stage is Stage.COMMITTING or isinstance(error, (SystemError, MemoryError, Warning)):
            state.must_retire = True  # Only this worker's death surely closes the connection.
            raise ClassifiedError(error, ErrorKind.IN_DOUBT) from None
        raise
