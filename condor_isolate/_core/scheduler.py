"""Every decision of the supervisor: which worker runs which call, and when workers start and end.

The scheduler does no I/O and has no clock. Its owner tells it what has happened, and then calls
`advance(now)`. It acts through `Effects`. So a test can drive it with a fake clock.

A *lane* names the remote party that a request waits for. A call is *stalled* once it has waited
for that party for `STALL_AFTER` seconds.

1. A worker runs one call at a time, and serves one identity for its whole life.
2. At most `Limits.workers` calls run at once, the oldest request first. A stalled call counts only
   against calls in its own lane, so one party that does not answer cannot take every worker.
3. A plan is told that its call was lost or has expired only once the worker is dead.
4. If a worker dies before it has read a call, the call is sent again and the plan is not told.
5. One spare worker is kept, beyond `Limits.workers`. Workers retire only between calls.
6. When workers fail to start, the pause between starts grows. `starts.py` says when the waiting
   requests fail too.
7. Leases that take turns are granted one at a time in each lane. Other leases are refused once
   there are `MAX_LEASES` of them.
8. Every request is finished exactly once.
"""

from __future__ import annotations

import enum
import heapq
from collections import Counter, deque
from typing import NamedTuple, Protocol, Union

from ..errors import PoolFull
from .plans import (
    Blocking,
    Call,
    Crash,
    Exclusive,
    Expired,
    Failed,
    Lane,
    Lease,
    Limit,
    Lost,
    Note,
    Now,
    Phase,
    Reply,
    ReportKind,
    Request,
    Setback,
)
from .sections import Sections
from .starts import StartHistory
from .wire.protocol import ErrorKind

STALL_AFTER = 0.2  # seconds without a reply after which a call counts as stalled
MAX_EXTRA_WORKERS = 16  # beyond the usual number, for stalled calls and for further identities
EXTRA_WORKER_IDLE_TIMEOUT = 30.0  # seconds
START_TIMEOUT = 60.0  # seconds
MAX_FALSE_STARTS = 20  # workers that may die before reading a call, until the call counts as lost
MAX_LEASES = 32  # of those that take turns, and again of those that do not
# A lease that is unused for so many seconds loses its turn. Its holder may be waiting for one of
# those behind it, and by then the remote party has given up on it.
TURN_IDLE_TIMEOUT = 25.0


class _Turn(NamedTuple):
    """Names the queue of the leases that wait for their turn in a lane."""

    lane: Lane | None


#: A request waits in the queue of its lane. If it holds a lease, it waits in a queue for that lease
#: instead, because the calls that fill the lane may be waiting for the lease's work to end. Leases
#: that wait for their turn have a queue of their own too, so that they hold up no other call.
_QueueName = Union[Lane, Lease, _Turn, None]


class Limits(NamedTuple):
    """How many workers there are, and when each is replaced."""

    workers: int = 2
    max_calls: int | None = None
    max_rss: float | None = None  #: bytes
    #: If this is set, workers start only on demand, and end when idle for so many seconds.
    idle_timeout: float | None = None


class WorkerState(enum.Enum):
    STARTING = enum.auto()
    IDLE = enum.auto()
    BUSY = enum.auto()
    DYING = enum.auto()  #: It has been told to die, and is not yet known to be dead.


class KillReason(enum.Enum):
    HANG = "hang"  #: It did not answer within the call's `hang_timeout`, or did not start in time.
    EXPIRED = "expired"  #: Its request ran out of time, or was aborted.
    RETIRED = "retired"  #: It is to be replaced by a fresh worker.
    RELEASED = "released"  #: Its lease has ended.
    SURPLUS = "surplus"  #: It is an extra worker that is no longer needed.
    CLOSED = "closed"  #: The pool is closed, and no request is left.


class Worker:
    """What the scheduler knows of one worker process."""

    def __init__(self, now: float) -> None:
        self.state = WorkerState.STARTING
        self.since = now  #: when it last started, became idle or became busy
        self.hang_deadline: float | None = now + START_TIMEOUT
        self.request: Request | None = None
        self.identity: str | None = None  #: None until its first call
        self.lease: Lease | None = None
        self.calls = 0
        self.was_ready = False
        self.stalled = False
        self.last_lane: Lane | None = None
        self.must_retire = False
        self.kill_reason: KillReason | None = None

    def has_turn(self, now: float) -> bool:
        """Whether its lease keeps others that take turns in its lane waiting."""
        in_use = self.request is not None or now < self.since + TURN_IDLE_TIMEOUT
        return bool(self.lease and self.lease.takes_turns and in_use)


class Effects(Protocol):
    """What the scheduler can do. None of these methods may call back into the scheduler."""

    def spawn(self, worker: Worker) -> None:
        """Start the worker. Later, `Scheduler.ready` or `Scheduler.died` must be called."""

    def send(self, worker: Worker, call: Call) -> None:
        """Send the call. Later, `Scheduler.replied` or `Scheduler.died` must be called."""

    def kill(self, worker: Worker, reason: KillReason) -> None:
        """Kill the worker. Later, `Scheduler.died` must be called."""

    def run_blocking(self, request: Request, step: Blocking) -> None:
        """Call the function on another thread. Later, `Scheduler.returned` must be called."""

    def finish(self, request: Request, value: object, error: Exception | None) -> None:
        """Deliver the request's outcome."""

    def report(
        self,
        kind: ReportKind,
        cause: Crash | str | None,
        worker: Worker | None,
        request: Request | None,
    ) -> None:
        """Count and log something that has happened."""


class Scheduler:
    """Holds the workers and the unfinished requests. Only one thread may use it."""

    def __init__(self, limits: Limits, effects: Effects) -> None:
        self.limits = limits
        self.workers: list[Worker] = []
        self.requests: set[Request] = set()
        self.closed = False
        self._effects = effects
        self._last_number = 0
        # Heaps of the requests that want a worker. An entry counts only while its request is
        # `queued` under that name.
        self._queues: dict[_QueueName, list[Request]] = {}
        self.slow_lanes: set[Lane | None] = set()  # Their next call will probably stall too.
        self._mutexes: dict[str, deque[Request]] = {}  # the holder, then those who wait
        self._timers: list[tuple[float, Request]] = []  # a heap, whose entries may be out of date
        # True once a worker has started. After a failed start, true only if another is still up.
        self._workers_can_start = False
        self._starts = StartHistory()
        self._sections = Sections()
        self._blocked_in_lane: Counter[Lane | None] = Counter()  # requests in a `Blocking` step

    # What the pool's users do

    def accept(self, request: Request, now: float) -> None:
        """Take on a request. It waits behind any others that have the same mutex."""
        self._last_number += 1
        request.number, request.accepted = self._last_number, request.accepted or now
        self.requests.add(request)
        self._set_timer(request.deadline, request)
        if request.mutex is not None:
            contenders = self._mutexes.setdefault(request.mutex, deque())
            contenders.append(request)
            if len(contenders) > 1:
                return
        self._enqueue(request)

    def withdraw(self, request: Request, now: float) -> None:
        """Drop a request that its caller has cancelled."""
        if request in self.requests and not request.started:
            self._begin_plan(request, now)  # The sink refuses to begin, which finishes the request.

    def abort(self, request: Request, now: float) -> None:
        """End a request as if its time were up."""
        request.closing = True
        self._check_timers(request, now)

    def release(self, lease: Lease, keep_worker: bool) -> None:
        """End a lease. Its worker serves other requests again, or is killed."""
        lease.lost = lease.lost or Crash("released")
        for worker in self.workers:
            if worker.lease is lease:
                worker.lease = None
                if not keep_worker or self._reason_to_retire(worker, 0):
                    self._kill(worker, KillReason.RELEASED)

    def replace_workers(self) -> None:
        """Replace every worker as soon as it is free."""
        for worker in self.workers:
            worker.must_retire = True
            if worker.request is None and worker.lease is None:
                self._kill(worker, KillReason.RETIRED)

    def close(self) -> None:
        """End the workers once no request is left."""
        self.closed = True

    # What workers do

    def ready(self, worker: Worker, now: float) -> None:
        """The worker has started, and can take a call."""
        if worker.state is WorkerState.STARTING:
            worker.state, worker.since = WorkerState.IDLE, now
            worker.hang_deadline, worker.was_ready = None, True
            self._workers_can_start = True
            self._starts.succeeded()

    def replied(self, worker: Worker, reply: Reply, now: float) -> None:
        """The worker has answered its call."""
        request = worker.request
        if worker.state is not WorkerState.BUSY or request is None:
            return  # Ignore the reply: the worker is being killed, and `died` resolves the request.
        if reply.failure is None and now - worker.since < STALL_AFTER:
            self.slow_lanes.discard(request.lane)
        worker.state, worker.since, worker.hang_deadline = WorkerState.IDLE, now, None
        worker.request, worker.stalled = None, False
        worker.calls += 1
        worker.must_retire |= reply.must_retire
        request.progress += reply.failure is None
        reason = self._reason_to_retire(worker, reply.rss)
        if reason and worker.lease is None:
            self._effects.report(ReportKind.RETIRE, reason, worker, None)
            self._kill(worker, KillReason.RETIRED)
        self._resume_plan(request, now, reply.value, reply.failure)

    def died(self, worker: Worker, crash: Crash, begun: bool, now: float) -> None:
        """The worker is dead. `begun` is False only if it surely had not read its call."""
        self.workers.remove(worker)
        request = worker.request
        if worker.kill_reason in (None, KillReason.HANG):
            kind = ReportKind.HANG if worker.kill_reason else ReportKind.CRASH
            self._effects.report(kind, crash, worker, request)
            if not worker.was_ready:
                self._start_failed(worker, crash, now)
        if worker.lease:
            worker.lease.lost = crash
        if request is None:
            return
        request.false_starts += not begun
        if request.expired(now):
            self._resume_plan(request, now, None, Expired(begun=begun, closing=request.closing))
        elif begun or worker.lease or request.false_starts > MAX_FALSE_STARTS:
            self._resume_plan(request, now, None, Lost(crash))
        else:
            self._enqueue(request)

    def returned(self, request: Request, step: Blocking, reply: Reply, now: float) -> None:
        """A blocking function has ended. Its plan may have stopped waiting for it."""
        if request.blocking is step and request in self.requests:
            request.progress += reply.failure is None
            self._resume_plan(request, now, reply.value, reply.failure)

    # What follows from all that

    def advance(self, now: float) -> float | None:
        """Do all that is due. Returns the time at which to call again, if nothing else happens."""
        while self._timers and self._timers[0][0] <= now:
            self._check_timers(heapq.heappop(self._timers)[1], now)
        for worker in self.workers:
            if worker.hang_deadline is not None and now >= worker.hang_deadline:
                self._kill(worker, KillReason.HANG)
            request = worker.request
            if request and request.lane is not None and now >= worker.since + STALL_AFTER:
                worker.stalled = True
                self.slow_lanes.add(request.lane)
        unserved = self._dispatch(now) if self._queues else 0
        times = self._adjust_worker_count(unserved, now)
        for worker in self.workers:
            if worker.hang_deadline is not None:
                times.append(worker.hang_deadline)
            if worker.request and worker.request.lane is not None and not worker.stalled:
                times.append(worker.since + STALL_AFTER)
            if worker.lease and not worker.request and worker.has_turn(now):
                times.append(worker.since + TURN_IDLE_TIMEOUT)
        if not self.requests:
            self._timers.clear()
        elif self._timers:
            times.append(self._timers[0][0])
        return min(times, default=None)

    @property
    def finished(self) -> bool:
        """Whether the scheduler is closed, and has neither a request nor a worker left."""
        return self.closed and not self.requests and not self.workers

    # Giving calls to workers

    def _dispatch(self, now: float) -> int:
        """Give waiting calls to workers. Returns how many lanes lack nothing but a worker."""
        unserved = 0
        blocked: set[_QueueName] = set()
        while oldest := self._oldest_waiting(blocked):
            request, queue = oldest
            call = request.call  # None until the request's plan has begun
            if call and call.lease and call.lease.lost:
                self._resume_plan(request, now, None, Lost(call.lease.lost))
            elif call is None and isinstance(queue, Lease):
                self._begin_plan(request, now)
            elif isinstance(queue, Lease) and all(w.lease is not queue for w in self.workers):
                # The leased worker is not ours. After a fork, for one, it is the parent's.
                self._resume_plan(request, now, None, Lost(Crash("released")))
            elif not isinstance(queue, Lease) and not self._has_room(request.lane):
                blocked.add(queue)
            elif isinstance(queue, _Turn) and not self._is_turn_free(queue.lane, now):
                blocked.add(queue)
            elif call and call.lease and self._is_beyond_limit(call.lease):
                self._resume_plan(request, now, None, _too_many_leases(request))
            elif call is None and self._workers_can_start:
                # A plan that has begun cannot be cancelled, so it waits until a worker is likely.
                self._begin_plan(request, now)
            elif call and (worker := self._idle_worker(call, self._reserved_worker(queue))):
                self._send(worker, request, call, now)
            else:
                blocked.add(queue)
                unserved += not isinstance(queue, Lease)
        return unserved

    def _oldest_waiting(self, blocked: set[_QueueName]) -> tuple[Request, _QueueName] | None:
        """The oldest request in any queue that is not `blocked`, and the name of its queue."""
        oldest = None
        for name, queue in list(self._queues.items()):
            while queue and not (queue[0].queued and queue[0].queue_name == name):
                heapq.heappop(queue)
            if not queue:
                del self._queues[name]
            elif name not in blocked and (oldest is None or queue[0] < oldest[0]):
                oldest = queue[0], name
        return oldest

    def _has_room(self, lane: Lane | None) -> bool:
        """Whether one more call may run in `lane`. Calls stalled in other lanes do not count."""
        # A plan that waits for a function counts too, so that no more begin than can be served.
        counted, ignored = self._blocked_in_lane.get(lane, 0), 0
        for worker in self.workers:
            if worker.request:
                if worker.stalled and worker.request.lane != lane and ignored < MAX_EXTRA_WORKERS:
                    ignored += 1
                else:
                    counted += 1
        return counted < self.limits.workers

    def _is_turn_free(self, lane: Lane | None, now: float) -> bool:
        """Whether a lease that takes turns may begin in `lane`."""
        holders = self._leased_workers(takes_turns=True)
        is_taken = any(worker.last_lane == lane and worker.has_turn(now) for worker in holders)
        return not is_taken and len(holders) < MAX_LEASES

    def _is_beyond_limit(self, lease: Lease) -> bool:
        """Whether `lease` must be refused. Waiting would not do, as the others may never end."""
        is_new = not lease.held and not lease.takes_turns
        return is_new and len(self._leased_workers(takes_turns=False)) >= MAX_LEASES

    def _leased_workers(self, *, takes_turns: bool) -> list[Worker]:
        return [w for w in self.workers if w.lease and w.lease.takes_turns == takes_turns]

    def _reserved_worker(self, queue: _QueueName) -> Worker | None:
        """The worker that a slow lane may not take, because healthy lanes are using it.

        A call in a slow lane often costs its worker's life, so it waits for a new one. Nothing is
        reserved if no new worker can be had.
        """
        slow = self.slow_lanes
        if queue not in slow or self._starts.failing or len(self.workers) > MAX_EXTRA_WORKERS:
            return None
        healthy = (w for w in self.workers if w.last_lane and w.last_lane not in slow)
        free = (w for w in healthy if w.state is not WorkerState.DYING and not w.lease)
        return max(free, key=lambda worker: worker.since, default=None)

    def _idle_worker(self, call: Call, reserved: Worker | None) -> Worker | None:
        """Of the workers that may serve `call`, the one used last, whose caches are warm."""
        lease = call.lease if call.lease and call.lease.held else None
        best = None
        for worker in self.workers:
            if worker.state is not WorkerState.IDLE or worker is reserved:
                continue
            if worker.lease is not lease:
                continue
            if lease or worker.identity == call.identity:
                if best is None or best.identity is None or worker.since > best.since:
                    best = worker
            elif worker.identity is None and best is None:
                best = worker
        return best

    def _send(self, worker: Worker, request: Request, call: Call, now: float) -> None:
        request.queued = False
        if call.lease:
            call.lease.held = True
        worker.state, worker.since, worker.request = WorkerState.BUSY, now, request
        worker.identity, worker.lease = call.identity, call.lease
        worker.stalled, worker.last_lane = request.lane in self.slow_lanes, request.lane
        worker.hang_deadline = None if call.hang_timeout is None else now + call.hang_timeout
        self._effects.send(worker, call)

    def _enqueue(self, request: Request) -> None:
        request.queued = True
        lease = request.call.lease if request.call else request.lease
        name: _QueueName = request.lane
        if lease and lease.held:
            name = lease
        elif lease and lease.takes_turns:
            name = _Turn(request.lane)
        request.queue_name = name
        queue = self._queues.setdefault(name, [])
        # The entry from the request's last call may still be at the top. It then counts again.
        if not queue or queue[0] is not request:
            heapq.heappush(queue, request)

    # Starting and ending workers

    def _adjust_worker_count(self, unserved: int, now: float) -> list[float]:
        """Start and end workers. Returns the times at which more of that may be due.

        `unserved` is the number of lanes that wait for a worker. Leased workers are not counted.
        """
        if self.closed and not self.requests:
            for worker in self.workers:
                self._kill(worker, KillReason.CLOSED)
            return []
        times: list[float] = []
        idle = []
        living = starting = stalled = 0
        for worker in self.workers:
            if worker.state is not WorkerState.DYING and worker.lease is None:
                living += 1
                stalled += worker.stalled
                if worker.state is WorkerState.IDLE:
                    idle.append(worker)
                elif worker.state is WorkerState.STARTING:
                    starting += 1
        on_demand = self.limits.idle_timeout is not None
        usual = 0 if on_demand else self.limits.workers + 1
        if living == usual and not (unserved or stalled):
            return times
        maximum = self.limits.workers + 1 + MAX_EXTRA_WORKERS
        wanted = 0 if on_demand else min(usual + stalled, maximum)

        if idle and living > wanted:
            longest_idle = min(idle, key=lambda worker: worker.since)
            due = longest_idle.since + (self.limits.idle_timeout or EXTRA_WORKER_IDLE_TIMEOUT)
            # At the maximum, an idle worker makes way for one that can serve a waiting identity.
            if now >= due or (living >= maximum and unserved > starting):
                self._kill(longest_idle, KillReason.SURPLUS)
                living -= 1
            else:
                times.append(due)

        if self._starts.broken or self.closed:
            wanted = 0  # Start a worker only for a request that is waiting.
        if self._starts.last_was_killed or (unserved and self._workers_can_start):
            count = min(max(unserved - starting, wanted - living), maximum - living)
        else:
            # Start one at a time. Several would compete with running calls for the processor, and
            # if one cannot start, then neither can the others.
            count = int(not starting and living < maximum and (unserved > 0 or living < wanted))
        if count > 0 and now < self._starts.next_start:
            return [*times, self._starts.next_start]
        for _ in range(count):
            self.workers.append(Worker(now))
            self._effects.spawn(self.workers[-1])
        return times

    def _start_failed(self, failed: Worker, crash: Crash, now: float) -> None:
        """Put off the next start. Fail what has waited too long, and no living worker can serve."""
        self._starts.failed(crash, failed.since, now)
        identities = {
            worker.identity
            for worker in self.workers
            if worker.was_ready and worker.state is not WorkerState.DYING and not worker.lease
        }
        self._workers_can_start = bool(identities)
        for request in sorted(
            each
            for each in self.requests
            if each.queued and self._starts.gives_up_on(each.accepted, now)
        ):
            call = request.call
            if call and call.lease and call.lease.held:
                continue
            if identities and (call is None or {None, call.identity} & identities):
                continue
            if not request.started:
                self._begin_plan(request, now)
            if request.queued and (error := self._starts.error()):
                self._resume_plan(request, now, None, Failed(error, ErrorKind.UNSENT))

    def _reason_to_retire(self, worker: Worker, rss: int) -> str | None:
        """Why the worker should be replaced, in the words of `PoolEvent.cause`, or None."""
        if worker.must_retire:
            return "tainted"
        if self.limits.max_calls is not None and worker.calls >= self.limits.max_calls:
            return "max_calls"
        if self.limits.max_rss is not None and rss > self.limits.max_rss:
            return "max_rss_mb"
        return None

    def _kill(self, worker: Worker, reason: KillReason) -> None:
        if worker.state is not WorkerState.DYING:
            worker.state, worker.kill_reason, worker.hang_deadline = WorkerState.DYING, reason, None
            self._effects.kill(worker, reason)

    # Running plans

    def _begin_plan(self, request: Request, now: float) -> None:
        """Run the plan for the first time, or finish the request if it was cancelled."""
        request.started, request.queued = True, False
        if request.sink.begin():
            self._resume_plan(request, now, None, None)
        else:
            self._finish(request, None, None, now)

    def _resume_plan(
        self, request: Request, now: float, value: object, setback: Setback | None
    ) -> None:
        """Send `value` or throw `setback` into the plan, and run it until it has to wait."""
        request.call, request.wake, request.queued = None, None, False
        request.lane = request.home_lane
        if request.blocking:
            request.blocking = None
            self._blocked_in_lane[request.lane] -= 1
        while True:
            try:
                step = request.plan.throw(setback) if setback else request.plan.send(value)
            except StopIteration as stop:
                return self._finish(request, stop.value, None, now)
            except Failed as failed:
                return self._finish(request, None, failed.error, now)
            except Exception as error:
                return self._finish(request, None, error, now)
            value = setback = None
            if isinstance(step, Limit):
                request.limit = step.until
                self._set_timer(step.until, request)
            elif isinstance(step, Phase):
                request.phase = step.name
            elif isinstance(step, Now):
                value = now
            elif isinstance(step, Note):
                request.attempt += step.kind in (ReportKind.REPLAY, ReportKind.RETRY)
                self._effects.report(step.kind, step.cause, None, request)
            elif isinstance(step, Exclusive):
                self._leave_section(request, now)
                if step.section is not None and not self._sections.enter(request, step.section):
                    # If its time is up already, no other timer would end its wait.
                    return self._set_timer(now if request.expired(now) else None, request)
            elif isinstance(step, Blocking):
                request.blocking = step
                self._blocked_in_lane[request.lane] += 1
                self._effects.run_blocking(request, step)
                return self._set_timer(now if request.expired(now) else None, request)
            elif request.expired(now):
                setback = self._expired_waiting(request)
            elif isinstance(step, Call):
                request.call, request.false_starts = step, 0
                request.lane = step.lane or request.lane
                return self._enqueue(request)
            else:
                request.wake = now + step.seconds
                return self._set_timer(request.wake, request)

    def _leave_section(self, request: Request, now: float) -> None:
        if following := self._sections.leave(request):
            following.wake = now  # A timer resumes it, or a long line would nest as deep.
            self._set_timer(now, following)

    def _finish(self, request: Request, value: object, error: Exception | None, now: float) -> None:
        """Deliver the outcome, and pass the request's mutex to the next that waits for it."""
        self.requests.remove(request)
        self._leave_section(request, now)
        if request.mutex is not None:
            contenders = self._mutexes[request.mutex]
            was_holder = contenders[0] is request
            contenders.remove(request)
            if not contenders:
                del self._mutexes[request.mutex]
            elif was_holder:
                self._enqueue(contenders[0])
        self._effects.finish(request, value, error)

    def _check_timers(self, request: Request, now: float) -> None:
        """Wake the request if its sleep is over, or end its wait if its time is up."""
        if request not in self.requests:
            return
        if not request.expired(now):
            if request.wake is not None and now >= request.wake:
                self._resume_plan(request, now, None, None)
            return
        for worker in self.workers:
            if worker.request is request:
                return self._kill(worker, KillReason.EXPIRED)  # `died` will tell the plan.
        if request.started:
            self._resume_plan(request, now, None, self._expired_waiting(request))
        else:
            self._begin_plan(request, now)  # Its first wait ends in `Expired`.

    def _expired_waiting(self, request: Request) -> Expired:
        """What to tell a plan whose time ran out while no worker had its call."""
        error = None if self._workers_can_start else self._starts.error()
        return Expired(begun=False, closing=request.closing, start_error=error)

    def _set_timer(self, when: float | None, request: Request) -> None:
        if when is None:
            return
        # A finished request leaves its timers in the heap, and with long timeouts they pile up.
        if len(self._timers) > 4 * len(self.requests) + 64:
            self._timers = sorted(
                (due, request)
                for request in self.requests
                for due in (request.deadline, request.limit, request.wake)
                if due is not None
            )
        heapq.heappush(self._timers, (when, request))


def _too_many_leases(request: Request) -> Failed:
    message = (
        f"{MAX_LEASES} objects already keep a worker each, which is the limit, so {request.label} "
        "was not called. Delete those that you no longer need."
    )
    return Failed(PoolFull(message), ErrorKind.UNSENT)
