"""Every decision of the supervisor: which worker runs which call, and when workers start and end.

The scheduler does no I/O and has no clock. Its owner tells it what has happened, and then calls
`advance(now)`. It acts through `Effects`. So a test can drive it with a fake clock.

A *lane* names the remote party that a request waits for. A call is *stalled* once it has waited
for that party for `STALL_AFTER` seconds.

1. A worker runs one call at a time, and serves one identity for its whole life.
2. At most `Limits.workers` calls run at once, the oldest request first. A stalled call counts only
   against calls in its own lane, so one party that does not answer cannot take every worker.
   A lane has room for one more call while one of its connections may be dead.
   Room for one call is kept while a `Blocking` step has not stalled, or later calls would overtake
   its request at each such step.
3. A plan is told that its call was lost or has expired only once the worker is dead.
4. If a worker dies before it has read a call, the call is sent again and the plan is not told.
5. One spare worker is kept, beyond `Limits.workers`. Workers retire only between calls.
6. When workers fail to start, the pause between starts grows. `starts.py` says when the waiting
   requests fail too.
7. Leases that take turns are held one at a time in each lane. Other leases are refused once
   there are `MAX_LEASES` of them.
8. Requests get a mutex in the order in which they asked for it. A request asks for its own `mutex`
   when it is accepted, and for another with an `Exclusive` step.
9. A call to a daemon hangs only by making no progress: see `progress.py`.
10. Every request is finished exactly once.
"""

from __future__ import annotations

import enum
import heapq
from collections import Counter, OrderedDict
from collections.abc import Hashable
from typing import NamedTuple, Protocol

from ..errors import PoolFull
from .plans import (
    Aside,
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
    Room,
    Setback,
    Sleep,
    SwitchLane,
)
from .progress import Progress
from .starts import StartHistory
from .wire.protocol import ErrorKind

STALL_AFTER = 0.2  # seconds without a reply after which a call counts as stalled
MAX_EXTRA_WORKERS = 16  # beyond the usual number, for stalled calls and for further identities
EXTRA_WORKER_IDLE_TIMEOUT = 30.0  # seconds
START_TIMEOUT = 60.0  # seconds
MAX_FALSE_STARTS = 20  # workers that may die before reading a call, until the call counts as lost
MAX_LEASES = 32  # of leases that take turns, and again of leases that do not
# A lease that is unused for so many seconds loses its turn. Its holder may be waiting for a lease
# that is behind it in the queue, and by then the remote party has given up on the idle one.
TURN_IDLE_TIMEOUT = 25.0


class _Turn(NamedTuple):
    """Names the queue of the leases that wait for their turn in a lane."""

    lane: Lane | None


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
    UNANSWERED = "unanswered"  #: Its call was a probe, and got no answer in time.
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
        self.extend_at: float | None = None  #: when to ask for its call's next `Extension`
        self.extending: Blocking | None = None  #: the step that is asking for it
        self.progress: Progress | None = None  #: that of its call, if that is to a daemon
        self.request: Request | None = None
        self.identity: str | None = None  #: None until its first call
        self.lease: Lease | None = None
        self.calls = 0
        self.was_ready = False
        self.stalled = False
        self.last_lane: Lane | None = None  #: the lane of its current call, or else of its last
        self.must_retire = False
        self.kill_reason: KillReason | None = None  #: None unless it is DYING

    def become_idle(self, now: float) -> None:
        self.state = WorkerState.IDLE
        self.since = now
        self.hang_deadline = None
        self.extend_at = None
        self.extending = None
        self.progress = None
        self.request = None
        self.stalled = False

    def has_turn(self, now: float) -> bool:
        """Whether its lease keeps others that take turns in its lane waiting."""
        if self.lease is None or not self.lease.takes_turns:
            return False
        return self.request is not None or now < self.since + TURN_IDLE_TIMEOUT


class _Mutexes:
    """Lets requests take turns by name, in the order in which they ask."""

    def __init__(self) -> None:
        #: For each name, the request that holds the mutex, and then the requests that wait for it.
        self._lines: dict[Hashable, OrderedDict[Request, None]] = {}

    def join(self, name: Hashable, request: Request) -> bool:
        """Put the request in line. Returns whether it holds the mutex at once."""
        line = self._lines.setdefault(name, OrderedDict())
        line[request] = None
        return len(line) == 1

    def leave(self, name: Hashable, request: Request) -> Request | None:
        """Take the request out of line. Returns the request that gets the mutex from it, if any."""
        line = self._lines[name]
        was_holder = next(iter(line)) is request
        del line[request]
        if not line:
            del self._lines[name]
        elif was_holder:
            return next(iter(line))
        return None


class Effects(Protocol):
    """What the scheduler can do. None of these methods may call back into the scheduler."""

    def spawn(self, worker: Worker) -> None:
        """Start the worker. Later, `Scheduler.ready` or `Scheduler.died` must be called."""

    def send(self, worker: Worker, call: Call) -> None:
        """Send the call. Later, `Scheduler.replied` or `Scheduler.died` must be called."""

    def kill(self, worker: Worker, reason: KillReason) -> None:
        """Kill the worker. Later, `Scheduler.died` must be called."""

    def extend(self, worker: Worker) -> None:
        """Send the worker `EXTENSION_SIGNAL`."""

    def wakeups(self, worker: Worker) -> int:
        """How often the worker has woken from a wait in its life."""

    def is_connected(self, worker: Worker) -> bool:
        """Whether the worker has a connection to a daemon."""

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
        self._max_workers = limits.workers + 1 + MAX_EXTRA_WORKERS  # not counting leased ones
        self._last_number = 0
        # Heaps of the requests that want a worker. An entry counts only while its request is
        # `queued` under that name.
        self._queues: dict[Hashable, list[Request]] = {}
        self._slow_lanes: set[Lane | None] = set()  # Their next call will probably stall too.
        self._blocked_in_lane: Counter[Lane | None] = Counter()  # requests in a `Blocking` step
        self._keep_room_until = 0.0  # for these requests
        self._mutexes = _Mutexes()
        self._witnesses: set[Request] = set()
        self._timers: list[tuple[float, Request]] = []  # a heap, whose entries may be out of date
        # True once a worker has started. After a failed start, true only if another is still up.
        self._workers_can_start = False
        self._starts = StartHistory()

    @property
    def finished(self) -> bool:
        """Whether the scheduler is closed, and has neither a request nor a worker left."""
        return self.closed and not self.requests and not self.workers

    # What the pool's users do

    def accept(self, request: Request, now: float) -> None:
        """Take on a request. It waits behind any others that have the same mutex."""
        self._last_number += 1
        request.run.number = self._last_number
        self.requests.add(request)
        if request.deadline is not None:
            self._set_timer(request.deadline, request)
        if request.mutex is None or self._mutexes.join(request.mutex, request):
            self._enqueue(request)

    def withdraw(self, request: Request, now: float) -> None:
        """Drop a request that its caller has cancelled."""
        if request in self.requests and not request.run.started:
            self._begin_plan(request, now)  # The sink refuses to begin, which finishes the request.

    def abort(self, request: Request, now: float) -> None:
        """End a request as if its time were up."""
        request.run.aborted = True
        self._check_timers(request, now)

    def hand_back(self, request: Request) -> None:
        """Let another scheduler accept a request that has not begun. This one must not go on."""
        self.requests.remove(request)
        request.run.queued = False

    def release(self, lease: Lease, keep_worker: bool) -> None:
        """End a lease. Its worker serves other requests again, or is killed."""
        if lease.lost is None:
            lease.lost = Crash("released")
        for worker in self.workers:
            if worker.lease is lease:
                worker.lease = None
                if not keep_worker or self._reason_to_retire(worker, rss=0):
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
            worker.become_idle(now)
            worker.was_ready = True
            self._workers_can_start = True
            self._starts.succeeded()

    def will_reply(self, worker: Worker) -> None:
        """The worker has answered, so it has not hung. Its reply is still being decoded."""
        worker.hang_deadline = None
        worker.progress = None

    def replied(self, worker: Worker, reply: Reply, now: float) -> None:
        """The worker has answered its call."""
        request = worker.request
        if worker.state is not WorkerState.BUSY or request is None:
            return  # Ignore the reply: the worker is being killed, and `died` resolves the request.
        if reply.failure is None:
            request.run.successes += 1
            if now - worker.since < STALL_AFTER:
                self._slow_lanes.discard(request.run.lane)
        worker.become_idle(now)
        worker.calls += 1
        if reply.must_retire:
            worker.must_retire = True
        reason = self._reason_to_retire(worker, reply.rss)
        if reason and worker.lease is None:
            self._effects.report(ReportKind.RETIRE, reason, worker, None)
            self._kill(worker, KillReason.RETIRED)
        self._resume_plan(request, now, reply.value, reply.failure)

    def died(self, worker: Worker, crash: Crash, begun: bool, now: float) -> None:
        """The worker is dead. `begun` is False only if it surely had not read its call."""
        self.workers.remove(worker)
        request = worker.request
        if worker.kill_reason is None:
            self._effects.report(ReportKind.CRASH, crash, worker, request)
        elif worker.kill_reason is KillReason.HANG:
            self._effects.report(ReportKind.HANG, crash, worker, request)
        if not worker.was_ready and worker.kill_reason in (None, KillReason.HANG):
            self._start_failed(worker, crash, now)
        if worker.lease:
            worker.lease.lost = crash
        if request is None:
            return
        run = request.run
        if not begun:
            run.false_starts += 1
        if request.expired(now):
            self._resume_plan(request, now, setback=Expired(begun=begun, closing=run.aborted))
        elif begun or worker.lease or run.false_starts > MAX_FALSE_STARTS:
            self._resume_plan(request, now, setback=Lost(crash))
        else:
            self._enqueue(request)

    def returned(self, request: Request, step: Blocking, reply: Reply, now: float) -> None:
        """A blocking function has ended. Its plan may have stopped waiting for it."""
        if request.run.blocking is step and request in self.requests:
            if reply.failure is None:
                request.run.successes += 1
            self._resume_plan(request, now, reply.value, reply.failure)
        for worker in self.workers:
            if worker.extending is step:
                worker.extending = None
                if worker.state is WorkerState.BUSY and reply.value:
                    self._effects.extend(worker)
                    if worker.progress:
                        worker.progress.expect_signal()

    # What follows from all that

    def advance(self, now: float) -> float | None:
        """Do all that is due. Returns the time at which to call again, if nothing else happens."""
        while self._timers and self._timers[0][0] <= now:
            _, request = heapq.heappop(self._timers)
            self._check_timers(request, now)
        self._look_for_progress(now)
        self._notice_hangs_and_stalls(now)
        if self._witnesses:
            self._dismiss_witnesses(now)
        self._ask_for_extensions(now)
        unserved = self._dispatch(now)
        if not self.requests:
            self._timers.clear()
        due_times = self._adjust_worker_count(unserved, now)
        due_times += self._worker_deadlines(now)
        if self._blocked_in_lane and now < self._keep_room_until:
            due_times.append(self._keep_room_until)
        if self._timers:
            due_times.append(self._timers[0][0])
        if not due_times:
            return None
        return min(due_times)

    def _look_for_progress(self, now: float) -> None:
        for worker in self.workers:
            progress = worker.progress
            if progress is None or now < progress.look_at:
                continue
            progress.look(self._effects.wakeups(worker), now)
            worker.hang_deadline = progress.hang_deadline()
            # A worker with no connection is waiting for something else, such as a program.
            if progress.needs_witness(now) and self._effects.is_connected(worker):
                assert worker.request and worker.request.run.call
                assert worker.request.run.call.witness
                progress.witness = worker.request.run.call.witness()
                self._witnesses.add(progress.witness)
                self.accept(progress.witness, now)

    def _dismiss_witnesses(self, now: float) -> None:
        """End those whose call has ended or has made progress."""
        needed = {worker.progress.witness for worker in self.workers if worker.progress}
        for witness in sorted(self._witnesses - needed):
            self._witnesses.remove(witness)
            self.abort(witness, now)

    def _notice_hangs_and_stalls(self, now: float) -> None:
        for worker in self.workers:
            if worker.hang_deadline is not None and now >= worker.hang_deadline:
                self._kill(worker, _reason_for_silence(worker))
            if worker.request and worker.last_lane and now >= worker.since + STALL_AFTER:
                worker.stalled = True
                self._slow_lanes.add(worker.last_lane)

    def _ask_for_extensions(self, now: float) -> None:
        for worker in self.workers:
            if worker.extend_at is not None and now >= worker.extend_at:
                assert worker.request and worker.request.run.call
                extension = worker.request.run.call.extension
                assert extension
                worker.extend_at = now + extension.every
                if worker.extending is None:
                    worker.extending = Blocking(extension.is_granted, is_urgent=True)
                    self._effects.run_blocking(worker.request, worker.extending)

    def _worker_deadlines(self, now: float) -> list[float]:
        """When each worker will count as hung or stalled, need more time, or lose its turn."""
        times = []
        for worker in self.workers:
            if worker.progress is not None:
                times.append(worker.progress.look_at)
            if worker.extend_at is not None:
                times.append(worker.extend_at)
            if worker.hang_deadline is not None:
                times.append(worker.hang_deadline)
            if worker.request and worker.last_lane and not worker.stalled:
                times.append(worker.since + STALL_AFTER)
            if worker.lease and not worker.request and worker.has_turn(now):
                times.append(worker.since + TURN_IDLE_TIMEOUT)
        return times

    # Giving calls to workers

    def _enqueue(self, request: Request) -> None:
        """Have the request wait for a worker, usually in the queue of its lane."""
        run = request.run
        lease = request.lease
        if run.call:
            lease = run.call.lease
        if lease and lease.held:
            # The calls that fill the lane may be waiting for the lease's work to end.
            run.queue_name = lease
        elif lease and lease.takes_turns:
            # In the lane's queue, a lease that waits for its turn would hold up other calls.
            run.queue_name = _Turn(run.lane)
        else:
            run.queue_name = run.lane
        run.queued = True
        queue = self._queues.setdefault(run.queue_name, [])
        # The entry from the request's last call may still be at the top. It then counts again.
        if not queue or queue[0] is not request:
            heapq.heappush(queue, request)

    def _dispatch(self, now: float) -> int:
        """Give waiting calls to workers. Returns how many lanes lack nothing but a worker."""
        unserved = 0
        blocked: set[Hashable] = set()  # the queues whose oldest request must wait
        while self._queues and (request := self._oldest_waiting(blocked)):
            run = request.run
            queue = run.queue_name
            if run.call and run.call.lease and run.call.lease.lost:
                self._resume_plan(request, now, setback=Lost(run.call.lease.lost))
            elif isinstance(queue, Lease):
                if not self._serve_on_lease(request, queue, now):
                    blocked.add(queue)
            elif not self._has_room(run.lane, now):
                blocked.add(queue)
            elif isinstance(queue, _Turn) and not self._is_turn_free(queue.lane, now):
                blocked.add(queue)
            elif not self._serve(request, now):
                blocked.add(queue)
                unserved += 1
        return unserved

    def _oldest_waiting(self, blocked: set[Hashable]) -> Request | None:
        """The oldest request in any queue that is not `blocked`."""
        oldest = None
        for name, queue in list(self._queues.items()):
            while queue and not (queue[0].run.queued and queue[0].run.queue_name == name):
                heapq.heappop(queue)
            if not queue:
                del self._queues[name]
            elif name not in blocked and (oldest is None or queue[0] < oldest):
                oldest = queue[0]
        return oldest

    def _serve(self, request: Request, now: float) -> bool:
        """Run the request's plan or send its call. Returns False if it must wait for a worker."""
        call = request.run.call
        if call is None and request.run.started:  # It has waited for `Room`.
            self._resume_plan(request, now)
        elif call is None:
            # A plan that has begun cannot be cancelled, so it waits until a worker is likely.
            if not self._workers_can_start:
                return False
            self._begin_plan(request, now)
        elif call.lease and self._is_beyond_limit(call.lease):
            self._resume_plan(request, now, setback=_too_many_leases(request))
        else:
            reserved = self._reserved_worker(request.run.queue_name)
            worker = self._idle_worker(call, reserved)
            if worker is None:
                return False
            self._send(worker, request, call, now)
        return True

    def _serve_on_lease(self, request: Request, lease: Lease, now: float) -> bool:
        """Like `_serve`, for a request whose lease is held."""
        call = request.run.call
        if call is None:
            self._begin_plan(request, now)
        elif self._worker_with(lease) is None:  # After a fork, the leased worker is the parent's.
            self._resume_plan(request, now, setback=Lost(Crash("released")))
        else:
            return self._serve(request, now)
        return True

    def _has_room(self, lane: Lane | None, now: float) -> bool:
        """Whether one more call may run in `lane`. Calls stalled in other lanes do not count."""
        # A plan that waits for a function counts too, so that no more begin than can be served.
        counted = self._blocked_in_lane.get(lane, 0)
        if not counted and self._blocked_in_lane and now < self._keep_room_until:
            counted = 1
        ignored = 0
        has_dead_call = False
        for worker in self.workers:
            if worker.request:
                if worker.last_lane == lane and worker.progress:
                    has_dead_call |= worker.progress.may_be_dead(now)
                if worker.stalled and worker.last_lane != lane and ignored < MAX_EXTRA_WORKERS:
                    ignored += 1
                else:
                    counted += 1
        return counted < self.limits.workers + has_dead_call

    def _is_turn_free(self, lane: Lane | None, now: float) -> bool:
        """Whether a lease that takes turns may begin in `lane`."""
        holders = self._leased_workers(takes_turns=True)
        is_taken = any(worker.last_lane == lane and worker.has_turn(now) for worker in holders)
        return not is_taken and len(holders) < MAX_LEASES

    def _is_beyond_limit(self, lease: Lease) -> bool:
        """Whether `lease` must be refused. Waiting would not do, as the others may never end."""
        is_new = not lease.held and not lease.takes_turns
        return is_new and len(self._leased_workers(takes_turns=False)) >= MAX_LEASES

    def _worker_with(self, lease: Lease) -> Worker | None:
        return next((worker for worker in self.workers if worker.lease is lease), None)

    def _leased_workers(self, *, takes_turns: bool) -> list[Worker]:
        return [w for w in self.workers if w.lease and w.lease.takes_turns == takes_turns]

    def _reserved_worker(self, queue: Hashable) -> Worker | None:
        """The worker that a slow lane may not take, because healthy lanes are using it.

        A call in a slow lane often costs its worker's life, so it waits for a new one. Nothing is
        reserved if no new worker can be had.
        """
        slow = self._slow_lanes
        if queue not in slow or self._starts.failing or len(self.workers) > MAX_EXTRA_WORKERS:
            return None
        healthy = (w for w in self.workers if w.last_lane and w.last_lane not in slow)
        free = (w for w in healthy if w.state is not WorkerState.DYING and not w.lease)
        return max(free, key=lambda worker: worker.since, default=None)

    def _idle_worker(self, call: Call, reserved: Worker | None) -> Worker | None:
        """The best of the idle workers that may serve the call.

        That is the one with the call's identity that was used last, as its caches are warm.
        Failing that, it is one that has no identity yet.
        """
        if call.lease and call.lease.held:
            leased = self._worker_with(call.lease)
            if leased and leased.state is WorkerState.IDLE:
                return leased
            return None
        warmest = None
        unused = None
        for worker in self.workers:
            if worker.state is not WorkerState.IDLE or worker.lease or worker is reserved:
                continue
            if worker.identity == call.identity:
                if warmest is None or worker.since > warmest.since:
                    warmest = worker
            elif worker.identity is None and unused is None:
                unused = worker
        return warmest or unused

    def _send(self, worker: Worker, request: Request, call: Call, now: float) -> None:
        request.run.queued = False
        if call.lease:
            call.lease.held = True
        worker.state = WorkerState.BUSY
        worker.since = now
        worker.request = request
        worker.identity = call.identity
        worker.lease = call.lease
        worker.last_lane = request.run.lane
        worker.stalled = request.run.lane in self._slow_lanes
        if call.hang_timeout is not None:
            worker.hang_deadline = now + call.hang_timeout
        if request.run.lane is not None and call.may_outlast_timeout:
            worker.progress = Progress(call, now)
        if call.extension:
            worker.extend_at = now + call.extension.every
        self._effects.send(worker, call)

    # Starting and ending workers

    def _adjust_worker_count(self, unserved: int, now: float) -> list[float]:
        """Start and end workers. Returns the times at which more of that may be due.

        `unserved` is the number of lanes that wait for a worker. Leased workers are not counted.
        """
        if self.closed and not self.requests:
            for worker in self.workers:
                self._kill(worker, KillReason.CLOSED)
            return []
        wanted = self._wanted_workers()
        if not unserved and len(self._unleased_workers()) == wanted:
            return []
        times = [self._end_surplus(wanted, unserved, now), self._start_more(wanted, unserved, now)]
        return [time for time in times if time is not None]

    def _unleased_workers(self) -> list[Worker]:
        """The workers that any request may get, now or later."""
        return [w for w in self.workers if w.kill_reason is None and w.lease is None]

    def _wanted_workers(self) -> int:
        """How many unleased workers to keep, even if no request is waiting for one."""
        if self.limits.idle_timeout is not None:
            return 0
        wanted = self.limits.workers + 1
        for worker in self.workers:
            if worker.stalled and worker.kill_reason is None and worker.lease is None:
                wanted += 1
        return min(wanted, self._max_workers)

    def _end_surplus(self, wanted: int, unserved: int, now: float) -> float | None:
        """End a worker that has been idle for too long, or return the time at which one will be."""
        living = self._unleased_workers()
        idle = _in_state(living, WorkerState.IDLE)
        if not idle or len(living) <= wanted:
            return None
        longest_idle = min(idle, key=lambda worker: worker.since)
        due = longest_idle.since + (self.limits.idle_timeout or EXTRA_WORKER_IDLE_TIMEOUT)
        # At the maximum, an idle worker makes way for one that can serve a waiting identity.
        starting = len(_in_state(living, WorkerState.STARTING))
        must_make_way = len(living) >= self._max_workers and unserved > starting
        if now < due and not must_make_way:
            return due
        self._kill(longest_idle, KillReason.SURPLUS)
        return None

    def _start_more(self, wanted: int, unserved: int, now: float) -> float | None:
        """Start the workers that are lacking, or return the time until which that must wait."""
        if self._starts.broken or self.closed:
            wanted = 0  # Start a worker only for a request that is waiting.
        living = self._unleased_workers()
        starting = len(_in_state(living, WorkerState.STARTING))
        lacking = max(unserved - starting, wanted - len(living))
        count = min(lacking, self._max_workers - len(living))
        is_urgent = self._starts.last_was_killed or (unserved and self._workers_can_start)
        if not is_urgent:
            # Start one at a time. Several would compete with running calls for the processor, and
            # if one cannot start, then neither can the others.
            count = min(count, 1 - starting)
        if count > 0 and now < self._starts.next_start:
            return self._starts.next_start
        for _ in range(count):
            worker = Worker(now)
            self.workers.append(worker)
            self._effects.spawn(worker)
        return None

    def _start_failed(self, failed: Worker, crash: Crash, now: float) -> None:
        """Put off the next start. Fail what has waited too long, and no living worker can serve."""
        self._starts.failed(crash, failed.since, now)
        identities = {worker.identity for worker in self._unleased_workers() if worker.was_ready}
        self._workers_can_start = bool(identities)
        out_of_patience = [
            request
            for request in self.requests
            if request.run.queued and self._starts.gives_up_on(request.made_at, now)
        ]
        for request in sorted(out_of_patience):
            if _has_a_worker(request.run.call, identities):
                continue
            if not request.run.started:
                self._begin_plan(request, now)
            if request.run.queued and (error := self._starts.error()):
                self._resume_plan(request, now, setback=Failed(error, ErrorKind.UNSENT))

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
            worker.state = WorkerState.DYING
            worker.kill_reason = reason
            worker.hang_deadline = None
            worker.extend_at = None
            worker.progress = None
            self._effects.kill(worker, reason)

    # Running plans

    def _begin_plan(self, request: Request, now: float) -> None:
        """Run the plan for the first time, or finish the request if it was cancelled."""
        request.run.started = True
        request.run.queued = False
        if request.sink.begin():
            self._resume_plan(request, now)
        else:
            self._finish(request, None, None, now)

    def _resume_plan(
        self, request: Request, now: float, value: object = None, setback: Setback | None = None
    ) -> None:
        """Send `value` or throw `setback` into the plan, and run it until it has to wait."""
        self._stop_waiting(request)
        while True:
            try:
                if setback is None:
                    step = request.plan.send(value)
                else:
                    step = request.plan.throw(setback)
            except StopIteration as stop:
                return self._finish(request, stop.value, None, now)
            except Failed as failed:
                return self._finish(request, None, failed.error, now)
            except Exception as error:
                return self._finish(request, None, error, now)
            value = None
            setback = None
            if isinstance(step, (Call, Sleep, Room)) and request.expired(now):
                setback = self._expired_waiting(request)
            elif isinstance(step, (Call, Sleep, Room, Blocking)):
                return self._wait_for(step, request, now)
            elif isinstance(step, Exclusive):
                if not self._change_mutex(request, step.mutex, now):
                    return self._cut_short_if_expired(request, now)
            elif isinstance(step, Now):
                value = now
            elif isinstance(step, Aside):
                if not self.closed:
                    self.accept(step.request, now)
            else:
                self._take_note(step, request)

    def _wait_for(self, step: Call | Sleep | Room | Blocking, request: Request, now: float) -> None:
        """Set a step going. Its end will resume the plan."""
        run = request.run
        if isinstance(step, Call):
            run.call = step
            run.false_starts = 0
            run.lane = step.lane or request.lane
            self._enqueue(request)
        elif isinstance(step, Room):
            run.lane = step.lane or request.lane
            self._enqueue(request)
        elif isinstance(step, Sleep):
            self._wake_at(now + step.seconds, request)
        else:
            run.blocking = step
            self._blocked_in_lane[request.lane] += 1
            self._keep_room_until = now + STALL_AFTER
            self._effects.run_blocking(request, step)
            self._cut_short_if_expired(request, now)

    def _stop_waiting(self, request: Request) -> None:
        run = request.run
        run.call = None
        run.lane = request.lane
        run.queued = False
        run.wake_at = None
        if run.blocking:
            run.blocking = None
            self._blocked_in_lane -= Counter([request.lane])

    def _take_note(self, step: Limit | Phase | SwitchLane | Note, request: Request) -> None:
        """Carry out a step that only tells the scheduler something."""
        if isinstance(step, Limit):
            request.run.limit = step.until
            if step.until is not None:
                self._set_timer(step.until, request)
        elif isinstance(step, Phase):
            request.run.phase = step.name
        elif isinstance(step, SwitchLane):
            request.lane = request.run.lane = step.lane
            request.daemon = step.daemon
        else:
            if step.kind in (ReportKind.REPLAY, ReportKind.RETRY):
                request.run.attempt += 1
            self._effects.report(step.kind, step.cause, None, request)

    def _finish(self, request: Request, value: object, error: Exception | None, now: float) -> None:
        """Release the request's mutexes, and deliver its outcome."""
        self.requests.remove(request)
        for name in (request.run.exclusive, request.mutex):
            if name is not None:
                self._release_mutex(request, name, now)
        self._effects.finish(request, value, error)

    # Mutexes

    def _change_mutex(self, request: Request, name: Hashable | None, now: float) -> bool:
        """Carry out an `Exclusive` step. Returns False if the plan must wait for the mutex."""
        if request.run.exclusive is not None:
            self._release_mutex(request, request.run.exclusive, now)
        request.run.exclusive = name
        return name is None or self._mutexes.join(name, request)

    def _release_mutex(self, request: Request, name: Hashable, now: float) -> None:
        """Stop holding or waiting for a mutex, and let its next holder go on."""
        successor = self._mutexes.leave(name, request)
        if successor is None:
            return
        if successor.run.started:
            # If the plan were resumed from here, a long line would recurse as deep as it is long.
            self._wake_at(now, successor)
        else:
            self._enqueue(successor)

    # Timers

    def _wake_at(self, when: float, request: Request) -> None:
        request.run.wake_at = when
        self._set_timer(when, request)

    def _cut_short_if_expired(self, request: Request, now: float) -> None:
        """The timer of a request whose time is up has fired already, so its wait needs another."""
        if request.expired(now):
            self._set_timer(now, request)

    def _set_timer(self, when: float, request: Request) -> None:
        """Have `_check_timers` look at the request at that time."""
        # A finished request leaves its timers in the heap, and with long timeouts they pile up.
        if len(self._timers) > 4 * len(self.requests) + 64:
            self._timers = sorted(
                (due, each)
                for each in self.requests
                for due in (each.deadline, each.run.limit, each.run.wake_at)
                if due is not None
            )
        heapq.heappush(self._timers, (when, request))

    def _check_timers(self, request: Request, now: float) -> None:
        """Wake the request if its sleep is over, or end its wait if its time is up."""
        if request not in self.requests:
            return
        if request.expired(now):
            self._expire(request, now)
        elif request.run.wake_at is not None and now >= request.run.wake_at:
            self._resume_plan(request, now)

    def _expire(self, request: Request, now: float) -> None:
        for worker in self.workers:
            if worker.request is request:
                return self._kill(worker, KillReason.EXPIRED)  # `died` will tell the plan.
        if request.run.started:
            self._resume_plan(request, now, setback=self._expired_waiting(request))
        else:
            self._begin_plan(request, now)  # Its first wait ends in `Expired`.

    def _expired_waiting(self, request: Request) -> Expired:
        """What to tell a plan whose time ran out while no worker had its call."""
        start_error = None
        if not self._workers_can_start:
            start_error = self._starts.error()
        return Expired(begun=False, closing=request.run.aborted, start_error=start_error)


def _reason_for_silence(worker: Worker) -> KillReason:
    call = worker.request and worker.request.run.call
    if call and call.is_probe:
        return KillReason.UNANSWERED
    return KillReason.HANG


def _in_state(workers: list[Worker], state: WorkerState) -> list[Worker]:
    return [worker for worker in workers if worker.state is state]


def _has_a_worker(call: Call | None, identities: set[str | None]) -> bool:
    """Whether a call can do without a new worker, given the identities of the unleased ones."""
    if call is None:  # The plan has not begun, so any worker may turn out to suit it.
        return bool(identities)
    if call.lease and call.lease.held:
        return True
    return call.identity in identities or None in identities


def _too_many_leases(request: Request) -> Failed:
    message = (
        f"{MAX_LEASES} objects already keep a worker each, which is the limit, so {request.label} "
        "was not called. Delete those that you no longer need."
    )
    return Failed(PoolFull(message), ErrorKind.UNSENT)
