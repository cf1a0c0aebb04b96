"""Every decision of the supervisor, with no I/O and no clock of its own.

The owner reports what happened, then calls `advance(now)`. The machine acts through `Effects`.

1. A worker runs one call at a time, and serves one identity for life.
2. At most `workers` calls run at once, oldest request first. A call that has stalled on a remote
   party counts only against others for the same party, so one sick party cannot take every worker.
3. A plan hears of a lost or expired call only once its worker is dead.
4. A call that its worker never began is sent again, and the plan does not hear of it.
5. One idle worker more than `workers` is kept. Workers retire only between calls.
6. Starts that fail are spaced out. When they keep failing, so do the waiting calls.
7. Every request is finished exactly once.
"""

from __future__ import annotations

import heapq
from collections import deque
from typing import Any, NamedTuple, Protocol

from ..errors import WorkerStartError
from .steps import Call, Crash, Expired, Failed, Lease, Limit, Lost, Note, Now, Request, Setback

STALL_AFTER = 0.2  # seconds without a reply after which a call counts as stalled
MAX_EXTRA = 16  # workers beyond the usual, for stalled calls and further identities
EXTRA_IDLE = 30.0  # seconds for which an idle extra worker is kept
START_TIMEOUT = 60.0
MAX_FALSE_STARTS = 20
# A worker that fails by itself at start will do so again. One killed from outside tells us little.
_STRIKES = {"killed": 1, "unknown": 2, "abort": 3, "segfault": 3, "hang": 30}
_USUAL_STRIKES, _MAX_STRIKES = 10, 30

STARTING, IDLE, BUSY, DYING = "starting", "idle", "busy", "dying"


class Limits(NamedTuple):
    workers: int = 2
    max_calls: int | None = None
    max_rss: float | None = None
    # With this, workers start on demand only, and end when idle for so many seconds.
    linger: float | None = None


class Worker:
    def __init__(self, now: float) -> None:
        self.state = STARTING
        self.since = now
        self.hang_at: float | None = now + START_TIMEOUT
        self.request: Request | None = None
        self.identity: str | None = None
        self.lease: Lease | None = None
        self.calls = 0
        self.booted = False
        self.stalled = False
        self.lane: str | None = None  # of its last call
        self.tainted = False
        self.kill_reason: str | None = None


class Effects(Protocol):
    """What the machine can do. None of these may call back into it."""

    def spawn(self, worker: Worker) -> None:
        """Answered by `ready` or `died`."""

    def send(self, worker: Worker, call: Call) -> None:
        """Answered by `replied` or `died`."""

    def kill(self, worker: Worker, reason: str) -> None:
        """Answered by `died`."""

    def finish(self, request: Request, value: Any, error: Exception | None) -> None: ...

    def report(
        self, kind: str, cause: Crash | str | None, worker: Worker | None, request: Request | None
    ) -> None: ...


class Machine:
    def __init__(self, limits: Limits, effects: Effects) -> None:
        self.limits = limits
        self.workers: list[Worker] = []
        self.requests: set[Request] = set()
        self.closed = False
        self._effects = effects
        self._numbers = 0
        # Heaps of those that want a worker. A held lease is a lane of its own: the calls that fill
        # the others may be waiting for its transaction to end.
        self._lanes: dict[str | Lease | None, list[Request]] = {}
        self._slow: set[str | None] = set()  # lanes whose next call will probably stall too
        self._mutexes: dict[str, deque[Request]] = {}  # the holder, then those who wait
        self._timers: list[tuple[float, Request]] = []  # a heap; entries may be out of date
        self._proven = False  # whether the last start succeeded
        self._hunted = False  # whether it failed in a way that may have come from outside
        self._strikes = 0
        self._next_start = 0.0

    # What the pool's users do

    def submit(self, request: Request, now: float) -> None:
        self._numbers += 1
        request.number, request.accepted = self._numbers, now
        self.requests.add(request)
        self._set_timer(request.deadline, request)
        if request.mutex is not None:
            line = self._mutexes.setdefault(request.mutex, deque())
            line.append(request)
            if len(line) > 1:
                return
        self._enqueue(request)

    def withdraw(self, request: Request, now: float) -> None:
        """Forget a request whose sink was cancelled."""
        if request in self.requests and not request.started:
            self._start(request, now)

    def abort(self, request: Request, now: float) -> None:
        """End a request as if its time were up."""
        request.closing = True
        self._check_time(request, now)

    def release(self, lease: Lease, keep_worker: bool) -> None:
        lease.lost = lease.lost or Crash("released")
        for worker in self.workers:
            if worker.lease is lease:
                worker.lease = None
                if not keep_worker or self._worn_out(worker, 0):
                    self._kill(worker, "released")

    def renew(self) -> None:
        """Replace every worker as soon as it is free."""
        for worker in self.workers:
            worker.tainted = True
            if worker.request is None and worker.lease is None:
                self._kill(worker, "retired")

    def close(self) -> None:
        """End the workers once no request is left."""
        self.closed = True

    # What workers do

    def ready(self, worker: Worker, now: float) -> None:
        if worker.state == STARTING:
            worker.state, worker.since, worker.hang_at, worker.booted = IDLE, now, None, True
            self._proven, self._hunted, self._strikes, self._next_start = True, False, 0, 0.0

    def replied(
        self,
        worker: Worker,
        value: Any,
        failure: Failed | None,
        now: float,
        *,
        rss: int = 0,
        tainted: bool = False,
    ) -> None:
        request = worker.request
        if worker.state != BUSY or request is None:
            return  # It is being killed, and its death will speak for it.
        if failure is None and now - worker.since < STALL_AFTER:
            self._slow.discard(request.lane)
        worker.state, worker.since, worker.hang_at = IDLE, now, None
        worker.request, worker.stalled = None, False
        worker.calls += 1
        request.progress += failure is None
        worker.tainted |= tainted
        reason = self._worn_out(worker, rss)
        if reason and worker.lease is None:
            self._effects.report("retire", reason, worker, None)
            self._kill(worker, "retired")
        self._resume(request, now, value, failure)

    def died(self, worker: Worker, crash: Crash, begun: bool, now: float) -> None:
        self.workers.remove(worker)
        request = worker.request
        if worker.kill_reason in (None, "hang"):
            self._effects.report("hang" if worker.kill_reason else "crash", crash, worker, request)
            if not worker.booted:
                self._start_failed(crash, now)
        if worker.lease:
            worker.lease.lost = crash
        if request is None:
            return
        request.false_starts += not begun
        if request.expired(now):
            self._resume(request, now, None, Expired(begun=begun, closing=request.closing))
        elif begun or worker.lease or request.false_starts > MAX_FALSE_STARTS:
            self._resume(request, now, None, Lost(crash))
        else:
            self._enqueue(request)

    # What follows from it

    def advance(self, now: float) -> float | None:
        """Do all that is due. Returns when to be called again if nothing happens."""
        while self._timers and self._timers[0][0] <= now:
            self._check_time(heapq.heappop(self._timers)[1], now)
        for worker in self.workers:
            if worker.hang_at is not None and now >= worker.hang_at:
                self._kill(worker, "hang")
            request = worker.request
            if request and request.lane is not None and now >= worker.since + STALL_AFTER:
                worker.stalled = True
                self._slow.add(request.lane)
        unserved = self._dispatch(now) if self._lanes else 0
        times = self._staff(unserved, now)
        for worker in self.workers:
            if worker.hang_at is not None:
                times.append(worker.hang_at)
            if worker.request and worker.request.lane is not None and not worker.stalled:
                times.append(worker.since + STALL_AFTER)
        if not self.requests:
            self._timers.clear()
        elif self._timers:
            times.append(self._timers[0][0])
        return min(times, default=None)

    @property
    def finished(self) -> bool:
        return self.closed and not self.requests and not self.workers

    def _dispatch(self, now: float) -> int:
        """Give waiting calls to workers. Returns how many lanes lack only a worker."""
        unserved = 0
        passed: set[str | Lease | None] = set()
        while oldest := self._oldest(passed):
            request, lane = oldest
            call = request.call
            if call and call.lease and call.lease.lost:
                self._resume(request, now, None, Lost(call.lease.lost))
            elif call is None and isinstance(lane, Lease):
                self._start(request, now)
            elif isinstance(lane, Lease) and all(w.lease is not lane for w in self.workers):
                self._resume(request, now, None, Lost(Crash("released")))  # as after a fork
            elif not isinstance(lane, Lease) and not self._has_room(lane):
                passed.add(lane)
            elif call is None and self._proven:  # Until then it stays cancellable.
                self._start(request, now)
            elif call and (worker := self._idle_worker(call, self._spared(lane))):
                self._send(worker, request, call, now)
            else:
                passed.add(lane)
                unserved += not isinstance(lane, Lease)
        return unserved

    def _oldest(self, passed: set[str | Lease | None]) -> tuple[Request, str | Lease | None] | None:
        oldest = None
        for lane, queue in list(self._lanes.items()):
            while queue and not queue[0].queued:
                heapq.heappop(queue)
            if not queue:
                del self._lanes[lane]
            elif lane not in passed and (oldest is None or queue[0] < oldest[0]):
                oldest = queue[0], lane
        return oldest

    def _has_room(self, lane: str | None) -> bool:
        counted = excused = 0
        for worker in self.workers:
            if worker.request:
                if worker.stalled and worker.request.lane != lane and excused < MAX_EXTRA:
                    excused += 1
                else:
                    counted += 1
        return counted < self.limits.workers

    def _spared(self, lane: str | Lease | None) -> Worker | None:
        """The worker that a stalled lane leaves to the others, as long as it can get a new one."""
        if lane not in self._slow or self._strikes or len(self.workers) > MAX_EXTRA:
            return None
        useful = (w for w in self.workers if w.lane and w.lane not in self._slow and not w.lease)
        return max((w for w in useful if w.state != DYING), key=lambda w: w.since, default=None)

    def _idle_worker(self, call: Call, spared: Worker | None) -> Worker | None:
        """Of those that may serve `call`, the one used last: its caches and sessions are warm."""
        lease = call.lease if call.lease and call.lease.held else None
        best = None
        for worker in self.workers:
            if worker.state != IDLE or worker.lease is not lease or worker is spared:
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
        worker.state, worker.since, worker.request = BUSY, now, request
        worker.identity, worker.lease = call.identity, call.lease
        worker.stalled, worker.lane = request.lane in self._slow, request.lane
        worker.hang_at = None if call.hang_timeout is None else now + call.hang_timeout
        self._effects.send(worker, call)

    def _staff(self, unserved: int, now: float) -> list[float]:
        """Start and end workers. Returns the times at which that may be due again."""
        if self.closed and not self.requests:
            for worker in self.workers:
                self._kill(worker, "closed")
            return []
        times: list[float] = []
        idle = []
        have = starting = stalled = 0
        for worker in self.workers:
            if worker.state != DYING and worker.lease is None:
                have += 1
                starting += worker.state == STARTING
                stalled += worker.stalled
                if worker.state == IDLE:
                    idle.append(worker)
        on_demand = self.limits.linger is not None
        usual = 0 if on_demand else self.limits.workers + 1
        if have == usual and not (unserved or stalled):
            return times
        most = self.limits.workers + 1 + MAX_EXTRA
        wanted = min(usual + (stalled if usual else 0), most)

        if idle and have > wanted:
            oldest = min(idle, key=lambda worker: worker.since)
            due = oldest.since + (self.limits.linger or EXTRA_IDLE)
            if now >= due or (have >= most and unserved > starting):
                self._kill(oldest, "surplus")
                have -= 1
            else:
                times.append(due)

        if self._strikes >= _MAX_STRIKES or self.closed:
            wanted = 0
        if self._hunted or (unserved and self._proven):
            count = min(max(unserved - starting, wanted - have), most - have)
        else:  # One at a time: they would compete with calls for the processor, or all fail alike.
            count = int(not starting and have < most and (unserved > 0 or have < wanted))
        if count > 0 and now < self._next_start:
            return [*times, self._next_start]
        for _ in range(count):
            self.workers.append(Worker(now))
            self._effects.spawn(self.workers[-1])
        return times

    def _start_failed(self, crash: Crash, now: float) -> None:
        strikes = _STRIKES.get(crash.cause, _USUAL_STRIKES)
        self._strikes, self._hunted = min(self._strikes + strikes, 60), strikes < _USUAL_STRIKES
        self._next_start = now + min(2.0, 0.05 * (2 ** (self._strikes / 10) - 1))
        self._proven = any(w.booted and w.state != DYING and not w.lease for w in self.workers)
        if self._strikes < _MAX_STRIKES:
            return
        message = f"workers cannot start ({crash}):\n{crash.stderr.strip() or '(no output)'}"
        usable = {w.identity for w in self.workers if w.booted and w.state != DYING and not w.lease}
        for request in sorted(r for r in self.requests if r.queued):
            call = request.call
            if call and call.lease and call.lease.held:
                continue
            if usable and (call is None or {None, call.identity} & usable):
                continue
            if not request.started:
                self._start(request, now)
            if request.queued:
                error = WorkerStartError(message, stderr=crash.stderr)
                self._resume(request, now, None, Failed(error, "unsent"))

    def _worn_out(self, worker: Worker, rss: int) -> str | None:
        if worker.tainted:
            return "tainted"
        if self.limits.max_calls is not None and worker.calls >= self.limits.max_calls:
            return "max_calls"
        if self.limits.max_rss is not None and rss > self.limits.max_rss:
            return "max_rss_mb"
        return None

    def _kill(self, worker: Worker, reason: str) -> None:
        if worker.state != DYING:
            worker.state, worker.kill_reason, worker.hang_at = DYING, reason, None
            self._effects.kill(worker, reason)

    # Running plans

    def _start(self, request: Request, now: float) -> None:
        request.started, request.queued = True, False
        if request.sink.begin():
            self._resume(request, now, None, None)
        else:
            self._finish(request, None, None)

    def _resume(self, request: Request, now: float, value: Any, setback: Setback | None) -> None:
        """Run the plan until it has to wait."""
        request.call, request.wake, request.queued = None, None, False
        while True:
            try:
                step = request.plan.throw(setback) if setback else request.plan.send(value)
            except StopIteration as stop:
                return self._finish(request, stop.value, None)
            except Failed as failed:
                return self._finish(request, None, failed.error)
            except Exception as error:
                return self._finish(request, None, error)
            value = setback = None
            if isinstance(step, Limit):
                request.limit = step.until
                self._set_timer(step.until, request)
            elif isinstance(step, Now):
                value = now
            elif isinstance(step, Note):
                self._effects.report(step.kind, step.cause, None, request)
            elif request.expired(now):
                setback = Expired(begun=False, closing=request.closing)
            elif isinstance(step, Call):
                request.call, request.false_starts = step, 0
                return self._enqueue(request)
            else:
                request.wake = now + step.seconds
                return self._set_timer(request.wake, request)

    def _finish(self, request: Request, value: Any, error: Exception | None) -> None:
        self.requests.remove(request)
        if request.mutex is not None:
            line = self._mutexes[request.mutex]
            held = line[0] is request
            line.remove(request)
            if not line:
                del self._mutexes[request.mutex]
            elif held:
                self._enqueue(line[0])
        self._effects.finish(request, value, error)

    def _check_time(self, request: Request, now: float) -> None:
        if request not in self.requests:
            return
        if not request.expired(now):
            if request.wake is not None and now >= request.wake:
                self._resume(request, now, None, None)
            return
        for worker in self.workers:
            if worker.request is request:
                return self._kill(worker, "expired")
        if request.started:
            self._resume(request, now, None, Expired(begun=False, closing=request.closing))
        else:
            self._start(request, now)

    def _enqueue(self, request: Request) -> None:
        request.queued = True
        lease = request.call.lease if request.call else request.lease
        queue = self._lanes.setdefault(lease if lease and lease.held else request.lane, [])
        if not queue or queue[0] is not request:  # Entries are removed only when they are met.
            heapq.heappush(queue, request)

    def _set_timer(self, when: float | None, request: Request) -> None:
        if when is not None:
            if len(self._timers) > 4 * len(self.requests) + 64:  # Long timeouts would pile up.
                self._timers = sorted(
                    (due, request)
                    for request in self.requests
                    for due in (request.deadline, request.limit, request.wake)
                    if due is not None
                )
            heapq.heappush(self._timers, (when, request))
