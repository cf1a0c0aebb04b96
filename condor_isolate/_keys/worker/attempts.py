"""Make one attempt in a worker: stamp the jobs, and tell which errors leave them in doubt.

The workers of one account on this machine must not attempt one key at the same time, so they share
a small file. A worker locks one byte of it, chosen by the key, for the length of its attempt. The
kernel frees that lock when the worker dies, and no child inherits it. The file also has a table of
*versions*, of a fixed size: an attempt first writes a new version into its key's slot. Keys can
share a slot, which only makes a caller look again.
"""

from __future__ import annotations

import fcntl
import logging
import os
import signal
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeVar

from ..._core.wire.protocol import ErrorKind, Replay, operation
from ..._core.wire.values import record
from ..._core.worker.runtime import ClassifiedError, bindings, state
from ..._daemons.worker import symptoms
from ..._daemons.worker.calling import Located, ScheddRef, with_schedd
from ..._daemons.worker.selections import Selection
from ..._daemons.worker.symptoms import Stage
from ..._jobs.worker import changing
from ..._jobs.worker.marks import ATTEMPT, JOBS, KEY, START, USER, mark_of, user_value
from . import lookup
from .formats import key_digest

# The first is shared even by services that have a private /tmp. TMPDIR differs between programs.
_FOLDERS = ("/dev/shm", "/tmp")
_SLOTS = 65536
_SLOT_BYTES = 16


@record
class Guard(NamedTuple):
    """The conditions that a worker checks, to keep an attempt apart from those of other callers."""

    #: The version that the key must still have on this machine, unless `caller` wrote it last.
    version: bytes | None = None
    caller: bytes = b""
    #: With a key store, the time on CLOCK_BOOTTIME at which the worker must die if it is not done.
    deadline: float | None = None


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
        if stamp.user is not None and lookup.current_user(found) != stamp.user:
            raise _other_user()
        with guarding(stamp.key, stamp.guard), judging_commit():
            queued = queue(found.schedd, stamp.attributes())
        if stamp.user is not None:
            if lookup.went_to_another_user(found, queued.cluster, stamp.user):
                _take_back(found, queued.cluster, stamp)
                raise _other_user()
            lookup.warn_unless_recognised(found, queued.cluster, stamp.user)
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


# The lock and the version of a key on this machine


class _Files:
    """The account's lock files, open.

    Another account could take any name that we fix, so a name ends at random. If workers race to
    make the first file there are several, and each worker uses all that it sees.
    """

    def __init__(self, cleanup: ExitStack) -> None:
        self._files: dict[str, int] = {}
        prefix = f"condor-isolate-keys-{os.geteuid()}-"
        folder = next((each for each in _FOLDERS if os.access(each, os.W_OK | os.X_OK)), None)
        if folder is None:
            _warn_of_no_locks()
            return
        self._open_all(folder, prefix, cleanup)
        if not self._files:
            path = os.path.join(folder, prefix + os.urandom(8).hex())
            file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            os.fchmod(file, 0o600)  # The umask is the caller's.
            os.close(file)
            self._open_all(folder, prefix, cleanup)

    def _open_all(self, folder: str, prefix: str, cleanup: ExitStack) -> None:
        for name in sorted(name for name in os.listdir(folder) if name.startswith(prefix)):
            with suppress(PermissionError, FileNotFoundError):
                path = os.path.join(folder, name)
                status = os.lstat(path)
                if status.st_uid == os.geteuid() and stat.S_ISREG(status.st_mode):
                    self._files[name] = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
                    cleanup.callback(os.close, self._files[name])  # That also frees its locks.

    def lock(self, key: str, mode: int) -> bool:
        """False if `mode` does not wait, and another worker has the lock."""
        try:
            for file in self._files.values():
                fcntl.lockf(file, mode, 1, _number(key) >> 2)  # An offset cannot have all 64 bits.
        except (BlockingIOError, PermissionError):
            return False
        return True

    def slots(self, key: str) -> list[bytes]:
        offset = _number(key) % _SLOTS * _SLOT_BYTES
        slots = (os.pread(file, _SLOT_BYTES, offset) for file in self._files.values())
        return [slot.ljust(_SLOT_BYTES, b"\0") for slot in slots]

    def version(self, key: str) -> bytes:
        """The names count too, as a file may be deleted and made anew."""
        return b"".join(self.slots(key)) + "".join(self._files).encode()

    def change_version(self, key: str, caller: bytes) -> None:
        slot = caller + os.urandom(_SLOT_BYTES - len(caller))
        for file in self._files.values():
            os.pwrite(file, slot, _number(key) % _SLOTS * _SLOT_BYTES)


@operation(Replay.READ)
def key_versions(keys: list[str]) -> list[bytes | None]:
    """Each key's version on this machine, or None while an attempt is being made under it."""
    found: list[bytes | None] = []
    with ExitStack() as cleanup:
        files = _Files(cleanup)
        for key in keys:
            is_free = files.lock(key, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if is_free:
                found.append(files.version(key))
            else:
                found.append(None)
            files.lock(key, fcntl.LOCK_UN)
    return found


@contextmanager
def guarding(key: str, guard: Guard | None) -> Iterator[None]:
    """Let an attempt run only as far as its guard allows."""
    with ExitStack() as cleanup:
        if guard and guard.version is not None:
            _take(key, guard, _Files(cleanup))
        if guard and guard.deadline is not None:
            cleanup.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            _die_at(guard.deadline)
        yield


@contextmanager
def waiting_for(name: str) -> Iterator[None]:
    """Wait until no other worker is in a block of the same name."""
    with ExitStack() as cleanup:
        _Files(cleanup).lock(name, fcntl.LOCK_EX)
        yield


def _take(key: str, guard: Guard, files: _Files) -> None:
    """Lock the key and change its version, unless another caller has attempted since we looked."""
    if files.lock(key, fcntl.LOCK_EX | fcntl.LOCK_NB):
        ours = all(slot.startswith(guard.caller) for slot in files.slots(key))
        if ours or files.version(key) == guard.version:
            files.change_version(key, guard.caller)
            return
    raise ClassifiedError(RuntimeError("another caller is using the key"), ErrorKind.CONTENDED)


def _die_at(deadline: float) -> None:
    """Have the kernel kill this process then, even if the bindings have the GIL."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    while (left := deadline - time.clock_gettime(time.CLOCK_BOOTTIME)) > 0:
        signal.setitimer(signal.ITIMER_REAL, left)
        # If we were stopped between reading the clock and setting the timer, it is set too late.
        if time.clock_gettime(time.CLOCK_BOOTTIME) + left < deadline + 0.1:
            return
    raise ClassifiedError(RuntimeError("the attempt's time is up"), ErrorKind.CONTENDED)


def _number(key: str) -> int:
    return int.from_bytes(key_digest(key), "big")


@cache
def _warn_of_no_locks() -> None:
    logging.getLogger("keys").warning(
        "neither of %s can be written, so processes that use one key at once are not kept apart",
        " and ".join(_FOLDERS),
    )
