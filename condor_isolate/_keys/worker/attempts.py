"""Make one attempt in a worker: stamp the jobs, and tell which errors leave them in doubt.

A rival must be able to tell that an attempt can no longer commit, whatever has become of the parent
that ordered it. So the worker makes it under a `Guard`, which only the kernel enforces.
"""

from __future__ import annotations

import fcntl
import logging
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, Protocol, TypeVar

from ..._core.wire.protocol import EXTENSION_SIGNAL, ErrorKind
from ..._core.wire.values import record
from ..._core.worker.runtime import ClassifiedError, bindings, state
from ..._daemons.worker import symptoms
from ..._daemons.worker.calling import Located, ScheddRef, with_schedd
from ..._daemons.worker.selections import Selection
from ..._daemons.worker.symptoms import Stage
from ..._jobs.worker import changing
from ..._jobs.worker.marks import ATTEMPT, JOBS, KEY, START, USER, mark_of, user_value
from . import locking, scopes
from .locking import Share
from .scopes import Scope


@record
class Deadline(NamedTuple):
    """Times on CLOCK_BOOTTIME."""

    begin_by: float  #: Any later, the first extension might not come in time.
    die_at: float  #: unless the parent extends it


@record
class Guard(NamedTuple):
    """What keeps an attempt apart from those of other callers."""

    share: Share  #: the worker's share in the key's lock on this machine
    deadline: Deadline | None = None  #: for a store that other machines use


@record
class Stamp(NamedTuple):
    """What an attempt puts on its jobs, so that they can be found. See `formats.py`."""

    key: str
    label: str
    scope: Scope | None = None  #: With a key that the caller chose, where it was looked up.
    attempt: str | None = None  #: the random id of the call, with a key that the caller chose
    start: str | None = None  #: the anchor from before a campaign
    guard: Guard | None = None

    def attributes(self) -> dict[str, str]:
        values = {KEY: self.key, JOBS: self.label, ATTEMPT: self.attempt}
        if self.start is not None:
            values[START] = f"1:{self.start}"
        if self.scope is not None:
            values[USER] = user_value(self.scope.user)
        return {name: value for name, value in values.items() if value is not None}


class _HasCluster(Protocol):
    @property
    def cluster(self) -> int: ...


Q = TypeVar("Q", bound=_HasCluster)


def with_stamp(
    schedd: ScheddRef,
    stamp: Stamp,
    queue: Callable[[Located, dict[str, str]], Q],
    first: Callable[[], None] = lambda: None,
) -> Q:
    """Make one attempt at a submit. Every way to queue a cluster comes through here.

    `queue` gets the schedd, and the attributes that it must put on the jobs. Whatever
    may take long before that belongs in `first`, for which the guard's deadline can be extended.
    """

    def attempt(found: Located) -> Q:
        if stamp.scope is not None:
            scopes.check_scope(found, stamp.scope)
        with judging_commit():
            queued = queue(found, stamp.attributes())
        if stamp.scope is not None:
            _check_owner(found, queued.cluster, stamp, stamp.scope.user)
        return queued

    with _guarding(stamp.guard):
        first()
        return with_schedd(schedd, attempt)


@contextmanager
def judging_commit() -> Iterator[None]:
    """An error of the commit leaves it in doubt, unless that error is the schedd's refusal.

    Most errors are a user's mistakes, which arise earlier. Only an error's text tells the two
    apart, so each new release of the bindings must pass the tests that cut a commit's connection.
    """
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


# Whose jobs the attempt has made


class _Checked:
    def __init__(self) -> None:
        #: The names of the schedds on which a submit has been checked for a changed key or owner.
        self.schedds: set[str] = set()


def _check_owner(found: Located, cluster: int, stamp: Stamp, user: str) -> None:
    """A new session may have begun just before the submit, and have made it as someone else."""
    checked = state.learnt(_Checked).schedds
    try:
        has_changed = scopes.scope_of(found).user != user
        if found.name in checked and not has_changed:
            return
        checked.add(found.name)
        if _is_recognised(found, cluster, user):
            return
    except Exception:
        return  # The jobs are queued, so this must not fail the submit.
    if has_changed:
        _take_back(found, cluster, stamp)
        raise scopes.scope_has_changed()
    logging.getLogger("keys").warning(
        'schedd "%s" changed the owner or the key of cluster %s, so a submit in doubt, or a key '
        "that is repeated on another machine, may not find its jobs there and submit them again",
        found.name,
        cluster,
    )


def _is_recognised(found: Located, cluster: int, user: str) -> bool:
    """Whether a later search would find a cluster that was just queued."""
    is_ours = f"{KEY} =!= undefined && {scopes.jobs_of(found, user)}"
    options = bindings.enum("QueryOpt", "IncludeClusterAd")
    constraint = f"ClusterId == {cluster} && !({is_ours})"
    return not found.schedd.query(constraint, ["ProcId"], limit=1, opts=options)


def _take_back(found: Located, cluster: int, stamp: Stamp) -> None:
    """Withdraw a cluster that was queued as another user than the key was looked up for."""
    jobs = Selection({cluster: None}, {cluster: mark_of(stamp.attributes())})
    try:
        changing.withdraw_from(found, [jobs])
    except Exception as error:
        raise ClassifiedError(error, ErrorKind.IN_DOUBT) from None


# The guard


@contextmanager
def _guarding(guard: Guard | None) -> Iterator[None]:
    """Let an attempt run only as far as its guard allows."""
    with ExitStack() as cleanup:
        if guard is not None:
            _join_lock(guard.share, cleanup)
            if guard.deadline is not None:
                _die_at(guard.deadline, cleanup)
        yield


def _join_lock(share: Share, cleanup: ExitStack) -> None:
    """Keep the key locked until the attempt ends, even if the parent dies a moment before us."""
    for path, inode in share.inodes.items():
        try:
            file = os.open(path, os.O_RDONLY)
        except OSError:
            continue  # A worker in a container of its own may not see the parent's files.
        cleanup.callback(os.close, file)  # That also frees its lock.
        if os.fstat(file).st_ino != inode:
            continue
        locking.lock(file, fcntl.F_RDLCK, share.offset)
        if not locking.is_locked_by_another(file, share.offset, 1):
            raise _too_late()


def _die_at(deadline: Deadline, cleanup: ExitStack) -> None:
    """Have the kernel kill this process at the deadline, even if the bindings have the GIL."""
    cleanup.callback(signal.setitimer, signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    _allow_extensions(cleanup)
    while (now := time.clock_gettime(time.CLOCK_BOOTTIME)) < deadline.begin_by:
        signal.setitimer(signal.ITIMER_REAL, deadline.die_at - now)
        # If we were stopped between reading the clock and setting the timer, it is set too late.
        if time.clock_gettime(time.CLOCK_BOOTTIME) < now + 0.1:
            return
    raise _too_late()


def _allow_extensions(cleanup: ExitStack) -> None:
    """Let the parent put the deadline off, by a signal.

    No handler in Python runs while the bindings have the GIL. So the handler is C's `alarm`, which
    takes the signal's number for its seconds. A signal that comes after the deadline revives
    nobody, so each puts the deadline off by no more than that number, however late it is.
    """
    cleanup.callback(signal.signal, EXTENSION_SIGNAL, signal.getsignal(EXTENSION_SIGNAL))
    with suppress(ImportError):
        import ctypes

        c_library = ctypes.CDLL(None)
        c_library.signal(int(EXTENSION_SIGNAL), c_library.alarm)


def _too_late() -> ClassifiedError:
    return ClassifiedError(RuntimeError("the key is no longer reserved"), ErrorKind.CONTENDED)
