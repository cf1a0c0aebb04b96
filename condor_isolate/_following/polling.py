"""All waits and watches on one schedd share one poll.

Each of them is a `Follower`, and is a request, so the supervisor enforces its deadline. The
followers of one schedd have the same mutex, so only the oldest of them runs. It polls for the jobs
of all, and tells each its news. When it ends, the next takes over. Between polls it holds no
worker.
"""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Iterable, Sequence

from .._core.plans import NETWORK_KINDS, Expired, Failed, Now, Plan, Sleep
from .._core.wire.protocol import ErrorKind
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.calling import ScheddRef
from .._jobs import selecting
from ..errors import CallTimeout, PoolClosed, WorkerCrashed
from .sources import Asked, Interest, LookOptions, news_of
from .state import JobState

# The pause between polls is a share of the time since a job last changed or a follower began.
_SHARE_OF_QUIET_TIME = 0.2
_SHORTEST_PAUSE = 0.5  # seconds
_LONGEST_PAUSE = 8.0
_OUT_OF_REACH = (*NETWORK_KINDS, ErrorKind.UNSENT)

_ACTIVE = frozenset(["idle", "running", "suspended"])
_ACTIVE_OR_HELD = _ACTIVE | {"held"}


def start_all(followers: Sequence[Follower]) -> None:
    """Start the followers of one call. If one is refused, nobody could cancel the others."""
    try:
        for follower in followers:
            follower.start()
    except BaseException:
        abort_all(followers)
        raise


def abort_all(followers: Iterable[Follower]) -> None:
    for follower in followers:
        follower.abort()


class Followers:
    """The unfinished waits and watches of one pool."""

    def __init__(self) -> None:
        self.unfinished: set[Follower] = set()

    def abort(self) -> None:
        """Fail them all. A job can take days, and a shutdown must not wait for that."""
        abort_all(self.unfinished.copy())


class _Poll:
    """What the followers of one schedd share."""

    def __init__(self) -> None:
        self.followers: set[Follower] = set()
        self.has_new_follower = False
        self.last_change = -math.inf  # when a job last changed, or a follower began
        self.finished_at = -math.inf
        self.took = 0.0

    def until_next(self, now: float) -> float:
        """A slow poll earns as long a pause, so that the schedd has time for other work."""
        if self.has_new_follower:
            self.has_new_follower = False
            self.last_change = now
        pause = (self.finished_at - self.last_change) * _SHARE_OF_QUIET_TIME
        pause = min(max(pause, self.took, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        return self.finished_at + pause - now


class Follower:
    """The jobs of one call that are on one schedd. It is also its request's `Sink`."""

    def __init__(
        self,
        pool: object,
        followers: Followers,
        caller: ScheddCaller,
        through_holds: bool,
        options: LookOptions,
    ) -> None:
        """It keeps `pool` alive, as a pool that is collected shuts down."""
        self._pool = pool
        self._followers = followers
        self._caller = caller
        self._options = options
        self._unended = _ACTIVE  # the states in which a job is followed further
        if through_holds:
            self._unended = _ACTIVE_OR_HELD
        self._schedd_has_answered = False
        who = caller.snapshot.source, caller.snapshot.settings
        route = selecting.route_key(caller.schedd)
        self._poll = caller.client.cache(_Poll, route, who, os.getpid())
        self._request = caller.request(self._plan(), self, f"poll {id(self._poll)}")
        self._request.open_ended = True

    # What a subclass provides, besides `cancel` and `orphan` of `Sink`

    @property
    def is_done(self) -> bool:
        raise NotImplementedError

    def interests(self) -> list[Interest]:
        """The jobs that are still followed."""
        raise NotImplementedError

    def take(self, states: dict[Asked, JobState]) -> Plan[bool]:
        """Pass on the states that are news to the caller. Returns whether any was."""
        raise NotImplementedError

    def fail(self, error: Exception) -> None:
        """End the following of all jobs that are left."""
        raise NotImplementedError

    def cancel(self) -> bool:
        raise NotImplementedError

    def orphan(self, error: Exception) -> None:
        raise NotImplementedError

    # Beginning and ending

    def start(self) -> None:
        self._followers.unfinished.add(self)
        self._poll.followers.add(self)
        self._poll.has_new_follower = True
        try:
            self._caller.start(self._request)
        except BaseException:
            self.forget()
            raise

    def abort(self) -> None:
        self._caller.client.supervisor.abort(self._request)

    def forget(self) -> None:
        self._followers.unfinished.discard(self)
        self._poll.followers.discard(self)
        self._pool = None

    def begin(self) -> bool:
        return True  # A future begins only as it is resolved, so it can be cancelled until then.

    def finish(self, value: object, error: Exception | None) -> None:
        self.forget()
        if error is None or self.is_done:
            return
        if isinstance(error, (Expired, CallTimeout, PoolClosed)):
            cause = error.__cause__
            if self._request.run.aborted:
                error = PoolClosed("the pool was shut down before the job ended; the job goes on")
            else:
                label = self._caller.label
                story = f"the job did not end within the {label}'s timeout; it goes on"
                if cause:
                    story += f". The last error in looking for it was: {cause}"
                error = CallTimeout(story)
            error.__cause__ = cause
        self.fail(error)

    # Polling, which only the oldest follower of a schedd does

    def _plan(self) -> Plan[None]:
        poll = self._poll
        schedd = None
        while not self.is_done:
            began = yield Now()
            pause = poll.until_next(began)
            if pause > 0:
                yield Sleep(min(pause, _SHORTEST_PAUSE))  # A new follower shortens the pause.
                continue
            followers = poll.followers.copy()  # Other threads add to that set.
            try:
                if schedd is None:
                    # The name keeps the poll on one schedd, and finds it again after a restart.
                    schedd = yield from self._caller.named_schedd()
                    followers = poll.followers.copy()
                has_news = yield from self._poll_for(followers, schedd)
                if has_news:
                    poll.last_change = yield Now()
            except WorkerCrashed:
                pass  # It has been reported, and the next poll starts afresh.
            except Failed as failed:
                if isinstance(failed.error, FileNotFoundError) and self._leave_directory():
                    continue
                if failed.kind not in _OUT_OF_REACH and not self._caller.policy.is_lapse(failed):
                    raise
                # A schedd that has answered is expected back. Any other may well not exist.
                for follower in followers:
                    if not follower._schedd_has_answered:
                        follower.fail(failed.error)
            for follower in followers:
                if follower is not self and follower.is_done:
                    follower.abort()
            poll.finished_at = yield Now()
            poll.took = poll.finished_at - began

    def _poll_for(self, followers: set[Follower], schedd: ScheddRef) -> Plan[bool]:
        """Returns whether there was news for any of them."""
        interests = [interest for each in followers for interest in each.interests()]
        caller = copy.copy(self._caller)  # The look is for them all, so the most patient counts.
        caller.hang_timeout = max(each._caller.hang_timeout or math.inf for each in followers)
        states = yield from news_of(caller, schedd, interests)
        # A removed DAG holds its lock while it winds up, and a rescue run would fail until then.
        states = {job: each for job, each in states.items() if not each._report.is_winding_up}
        has_news = False
        for follower in followers:
            if not follower._schedd_has_answered:
                follower._schedd_has_answered = True
                follower._caller.outlast_lapses()
            if states:
                has_news |= yield from follower.take(states)
        return has_news

    def _leave_directory(self) -> bool:
        """Go on without the caller's directory, which may be gone. False if that is no change."""
        old = self._caller.snapshot
        self._caller.snapshot = old.in_root()
        return self._caller.snapshot != old
