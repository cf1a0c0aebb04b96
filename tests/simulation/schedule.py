"""One seeded schedule: what the users do, what goes wrong, and what must hold in the end."""

from collections import Counter
from heapq import heappop

from condor_isolate import CallTimeout, OutcomeUnknown, PoolClosed, WorkerCrashed, WorkerStartError
from condor_isolate._client.caller import Caller
from condor_isolate._client.client import Client
from condor_isolate._client.context import Snapshot
from condor_isolate._submit.exactly_once import Submitter
from condor_isolate._submit.single import submit_once
from condor_isolate._supervisor.request import Call, Request
from condor_isolate._supervisor.retry import Policy
from condor_isolate._supervisor.scheduler import Limits, Scheduler
from condor_isolate._wire import operations as ops
from condor_isolate._wire.invocation import Invocation
from condor_isolate._wire.replay import Replay
from simulation.clock import Clock
from simulation.schedd import Schedd
from simulation.workers import MAX_KILL_LAG, DaemonError, Workers

_MAX_EVENTS = 20_000
_DEFINITE = (CallTimeout, PoolClosed, WorkerCrashed, WorkerStartError, DaemonError)


class ModelClient(Client):
    """What the requests of one process share."""

    def __init__(self, policy):
        self.policy, self._caches = policy, {}


class UserCall(Caller):
    """One call of the API. It is both the request's `Caller` and its sink."""

    what, where = "", None

    def __init__(self, schedule, kind, key=None, retry_of=None):
        self.schedule, self.kind, self.key = schedule, kind, key
        self.client = schedule.client
        self.number = len(schedule.calls) + 1
        self.first = retry_of.first if retry_of else self  # the call that a token came from
        self.refused = self.first.refused if retry_of else schedule.clock.random() < 0.04
        self.identity = "other" if schedule.clock.random() < 0.1 else ""
        self.snapshot = Snapshot(b"", self.identity, 0)
        self.request = self.attribute = self.outcome = None
        self.fate = "waiting"
        self.effects = 0

    def call(self, invocation):
        hang_timeout = self.schedule.hang_timeout
        frame = invocation.name, invocation.args, self
        return Call(frame, None, identity=self.identity, hang_timeout=hang_timeout)

    def begin(self):
        if self.fate == "waiting":
            self.fate = "running"
        return self.fate == "running"

    def finish(self, value, error):
        assert self.outcome is None, f"{self} was resolved twice"
        self.outcome = value, error
        self.schedule.finished(self, error)

    def __str__(self):
        return f"{self.kind} #{self.number}"


class Schedule:
    scheduler_class, submitter_class = Scheduler, Submitter

    def __init__(self, seed, tally=None, trace=None):
        self.clock = clock = Clock(seed, Counter() if tally is None else tally, trace)
        pick = clock.pick
        self.policy = Policy(pick(0, 1, 3, 3), pick(0, 1, 5), pick(0.05, 3, 30, 30), clock.random)
        self.hang_timeout = pick(1, 1, 10)
        self.schedd = Schedd(clock, self._check_commit)
        self.workers = Workers(clock, self.schedd, self.hang_timeout)
        limits = Limits(pick(1, 1, 2), pick(None, None, None, 3), None, pick(None, None, 1.0))
        self.scheduler = self.workers.scheduler = self.scheduler_class(limits, self.workers)
        self.calls, self.jobs = [], []
        self.client = ModelClient(self.policy)
        self._open = pick(1, 1, 1, 2, 2, 3)  # calls that are to come, or unresolved
        shared_key = clock.random() < 0.2
        for _ in range(self._open):
            kind = "submit" if clock.random() < 0.85 else pick("query", "write")
            clock.after(pick(0, 0, clock.soon()), self._start, kind, "key" if shared_key else None)
        self._calm = not self.workers.risk and not self.workers.broken_until
        for chance, fault in (
            (0.12, self.schedd.restart),
            (0.08, self.schedd.stall),
            (0.1, self.workers.crash_any),
            (0.08, self._cancel),
            (0.05, self._shut_down),
            (0.04, self._exit),
        ):
            if clock.random() < chance:
                self._calm = False
                clock.after(0.05 + clock.soon(), fault)

    def run(self):
        """Raises `AssertionError` if a guarantee is broken."""
        clock, scheduler, workers, events = (
            self.clock,
            self.scheduler,
            self.workers,
            self.clock.events,
        )
        wake = None
        for _ in range(_MAX_EVENTS):
            if events and (wake is None or events[0][0] < wake):
                clock.now, _, action, arguments = heappop(events)
                action(*arguments)
                if not workers.news:
                    continue
            elif wake is not None:
                clock.now = max(clock.now, wake)
            else:
                return self._check_end()
            workers.news = False
            wake = scheduler.advance(clock.now)
        raise AssertionError("the schedule does not end")

    # What users do

    def _start(self, kind, key, retry_of=None):
        clock = self.clock
        call = UserCall(self, kind, key, retry_of)
        self.calls.append(call)
        clock.note("retry with a token" if retry_of else "call", call)
        mutex, lane = None, "schedd"
        if kind == "submit":
            if retry_of and clock.random() < 0.5:
                call.client = ModelClient(self.policy)  # The retry comes from another process.
            submitter = self.submitter_class(call, key)
            plan = submit_once(submitter, lambda to, stamp: ops.submit(to, stamp, None), "label")
            mutex, call.attribute = submitter.key.id, submitter.key.attribute
        elif kind == "query":
            plan = call.plan(Invocation("query", Replay.READ, (None,), {}))
            lane = clock.pick("schedd", "collector")
        else:
            plan, lane = call.plan(Invocation("write", Replay.ONCE, (), {})), None
        deadline = clock.now + 0.05 + clock.soon() if clock.random() < 0.15 else None
        call.request = Request(plan, call, lane=lane, mutex=mutex, deadline=deadline)
        self.scheduler.accept(call.request, clock.now)
        self.workers.news = True

    def finished(self, call, error):
        clock, deadline = self.clock, call.request.deadline
        outcome = "success" if error is None else type(error).__name__
        clock.note("cancelled" if call.fate == "cancelled" else outcome, call, error or "")
        assert deadline is None or clock.now <= deadline + MAX_KILL_LAG + 1e-6, f"{call} was late"
        if isinstance(error, WorkerStartError):
            self._check_patience(call)
        if call.kind == "submit" and isinstance(error, OutcomeUnknown) and len(self.calls) < 5:
            return clock.after(clock.soon(), self._start, "submit", error.key, call)
        self._open -= 1
        if not self._open:
            clock.after(0, self._shut_down)

    def _cancel(self):
        for call in self.calls:
            if call.fate == "waiting" and call.outcome is None:
                call.fate = "cancelled"
                self.clock.after(self.clock.pick(0, 0.1), self._withdraw, call)

    def _withdraw(self, call):
        self.scheduler.withdraw(call.request, self.clock.now)
        self.workers.news = True

    def _shut_down(self):
        self.scheduler.close()
        self.workers.news = True

    def _exit(self):
        self.clock.note("exit")
        for call in self.calls:
            self.scheduler.abort(call.request, self.clock.now)
        self._shut_down()

    # What must hold

    def _check_patience(self, call):
        """A pool that has had a worker waits a minute for the next, and any other only seconds."""
        waited = self.clock.now - max(call.request.accepted, self.workers.broken_from)
        if self.workers.ever_started:
            self.clock.note("outage outlasts a request")
            assert waited >= 59.9, f"{call} was given up after {waited:.1f} s of an outage"
        else:
            assert waited < 15, f"{call} waited {waited:.1f} s for a pool that never worked"

    def _check_commit(self, job):
        for earlier in self.jobs:
            # Separate calls with a caller's key are protected while the schedd remembers the job.
            same = earlier.call.first is job.call.first
            if same or (earlier.key == job.key and self.schedd.remembers(earlier)):
                raise AssertionError(f"{job.call} doubled cluster {earlier.cluster}")
        self.jobs.append(job)

    def _check_end(self):
        for call in self.calls:
            assert call.outcome is not None, f"{call} was never resolved"
            value, error = call.outcome
            made = [job for job in self.jobs if job.call.first is call.first]
            assert call.effects <= 1, f"{call} took effect twice"
            if call.fate == "cancelled":
                assert not call.effects, f"{call} was cancelled, but took effect"
                assert all(job.call is not call for job in made), f"{call} was not cancelled"
            elif error is None and call.kind == "submit":
                ours = [job.cluster for job in self.jobs if job.key == call.attribute]
                assert value.cluster in ours, f"{call} succeeded without its job"
            elif error is None:
                assert call.effects == (call.kind == "write"), f"{call} did nothing"
            elif not isinstance(error, OutcomeUnknown):
                assert isinstance(error, _DEFINITE), f"{call} raised {error!r}"
                assert not made and not call.effects, f"{call} failed, but took effect"
            else:
                assert call.kind != "query", f"{call} is a read, and cannot be in doubt"
            if error and self._calm and self.schedd.starts == 0 and len(self.calls) == 1:
                assert call.refused or call.request.deadline, f"{call} failed with no fault"
        assert self.scheduler.finished and not self.workers.processes, "a worker was left behind"
