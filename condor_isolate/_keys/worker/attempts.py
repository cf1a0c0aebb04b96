"""Make one attempt in a worker: stamp the jobs, and tell which errors leave them in doubt."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypeVar

from ..._core.wire.protocol import ErrorKind
from ..._core.wire.values import record
from ..._core.worker.bindings import bindings
from ..._core.worker.state import ClassifiedError, state
from ..._daemons.worker import symptoms
from ..._daemons.worker.calling import with_schedd
from ..._daemons.worker.locating import Located, ScheddRef
from ..._daemons.worker.selections import Selection
from ..._daemons.worker.symptoms import Stage
from ..._jobs.worker import changing
from ..._jobs.worker.marks import ATTEMPT, JOBS, KEY, START, USER, mark_of, user_value
from . import locks, ownership
from .locks import Guard


@record
class Stamp(NamedTuple):
    """What an attempt puts on its jobs, so that they can be found. See `formats.py`."""

    key: str
    label: str
    user: str | None = None  #: With a key that the caller chose, who the submit must be made as.
    attempt: str | None = None  #: the random id of the call, with a key that the caller chose
    start: str | None = None  #: the anchor from before a campaign
    guard: Guard | None = None

    def attributes(self) -> dict[str, str]:
        values = {KEY: self.key, JOBS: self.label, ATTEMPT: self.attempt, START: self.start}
        if self.user is not None:
            values[USER] = user_value(self.user)
        return {name: value for name, value in values.items() if value is not None}


class _HasCluster(Protocol):
    @property
    def cluster(self) -> int: ...


Q = TypeVar("Q", bound=_HasCluster)


def with_stamp(schedd: ScheddRef, stamp: Stamp, queue: Callable[[Any, dict[str, str]], Q]) -> Q:
    """Make one attempt at a submit. Every way to queue a cluster comes through here.

    `queue` gets the bindings' Schedd, and the attributes that it must put on the jobs.
    """

    def attempt(found: Located) -> Q:
        # The key was looked up for one user, so the submit must be made as that user.
        if stamp.user is not None and ownership.current_user(found) != stamp.user:
            raise _other_user()
        with locks.guarding(stamp.key, stamp.guard), judging_commit():
            queued = queue(found.schedd, stamp.attributes())
        if stamp.user is not None:
            if ownership.went_to_another_user(found, queued.cluster, stamp.user):
                _take_back(found, queued.cluster, stamp)
                raise _other_user()
            ownership.warn_unless_recognised(found, queued.cluster, stamp.user)
        return queued

    return with_schedd(schedd, attempt)


def _other_user() -> ClassifiedError:
    error = RuntimeError("the schedd now takes the caller for another user")
    return ClassifiedError(error, ErrorKind.OTHER_USER)


def _take_back(found: Located, cluster: int, stamp: Stamp) -> None:
    """Withdraw a cluster that was queued as another user than the key was looked up for."""
    jobs = Selection({cluster: None}, {cluster: mark_of(stamp.attributes())})
    try:
        changing.withdraw_from(found, [jobs])
    except Exception as error:
        raise ClassifiedError(error, ErrorKind.IN_DOUBT) from None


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
