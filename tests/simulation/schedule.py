"""One seeded schedule: what the users do, what goes wrong, and what must hold in the end."""

from collections import Counter
from heapq import heappop

from condor_isolate import (
    CallTimeout,
    KeyStoreError,
    OutcomeUnknown,
    PoolClosed,
    WorkerCrashed,
    WorkerStartError,
)
from condor_isolate._core.client import Snapshot
from condor_isolate._core.options import Options
from condor_isolate._core.plans import Call, Lane, Policy, Request
from condor_isolate._core.scheduler import Limits, Scheduler
from condor_isolate._core.wire.protocol import Invocation, Replay
from condor_isolate._daemons.schedd_caller import Client, ScheddCaller
from condor_isolate._keys.exactly_once import Submitter, submit_once
from condor_isolate._keys.registers import _Opened
from condor_isolate._keys.worker.formats import key_for
from condor_isolate._submit.worker import submitting
from simulation.clock import Clock
from simulation.keys import Machine, Store
from simulation.schedd import Schedd
from simulation.workers import MAX_KILL_LAG, DaemonError, Workers

_MAX_EVENTS = 20_000
_DEFINITE = (CallTimeout, PoolClosed, WorkerCrashed, WorkerStartError, KeyStoreError, DaemonError)


class ModelClient(Client):
    """What the requests of one process share."""

    def __init__(self, policy, store):
        self.policy, self._caches = policy, {}
        self.options = Options(key_store=store and "model")
        self.cache(_Opened).store = store


class UserCall(ScheddCaller):
    """One call of the API. It is both the request's `Caller` and its sink."""

    what, where, _of_ids = "", None, None

    def __init__(self, schedule, program, kind, key, retry_of):
        self.schedule, self.program, self.kind, self.key = schedule, program, kind, key
        self.client, self.hang_timeout = program.client, schedule.hang_timeout
        self.lane = Lane("schedd")
        self.number = len(schedule.calls) + 1
        self.first = retry_of.first if retry_of else self  # the call that a token came from
        self.refused = self.first.refused if retry_of else schedule.clock.random() < 0.04
        self.identity = "other" if schedule.clock.random() < 0.1 else ""
        self.snapshot = Snapshot(b"", self.identity, 0)
        self.request = self.attribute = self.outcome = None
        self.fate = "waiting"
        self.effects = 0

    def call(self, invocation):
        frame = invocation.name, invocation.args, self
        return Call(frame, None, identity=self.identity, hang_timeout=self.hang_timeout)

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
    scheduler_class, submitter_class, workers_class = Scheduler, Submitter, Workers
    machine_class, store_class = Machine, Store
    #: What the programs share. "one" is a single program, whose calls seldom have a key.
    modes = ("one", "one", "one", "machine", "store")

    def __init__(self, seed, tally=None, trace=None):
        self.clock = clock = Clock(seed, Counter() if tally is None else tally, trace)
        pick = clock.pick
        self.policy = Policy(pick(0, 1, 3, 3), pick(0, 1, 5), pick(0.05, 3, 30, 30), clock.random)
        self.hang_timeout = pick(1, 1, 10)
        self.schedd = Schedd(clock, self._check_commit)
        mode = pick(*self.modes)
        self.machine = self.machine_class(clock)
        self.store = self.store_class(clock) if mode == "store" else None
        self.programs = [self._new_program() for _ in range(1 if mode == "one" else pick(2, 3))]
        self.calls, self.jobs = [], []
        key = "key" if mode != "one" or clock.random() < 0.2 else None
        if mode != "one" and clock.random() < 0.05:
            self.jobs.append(self.schedd.add_job(key_for(key).attribute, "label"))
        callers = (
            self.programs * pick(1, 1, 2)
            if mode != "one"
            else self.programs * pick(1, 1, 1, 2, 2, 3)
        )
        self._open = len(callers)  # calls that are to come, or unresolved
        for program in callers:
            program.has_rivals = mode != "one"
            kind = "submit" if clock.random() < 0.85 else pick("query", "write")
            clock.after(pick(0, 0, clock.soon()), self._start, program, kind, key)
        first = self.programs[0]
        self._calm = mode == "one" and not first.risk and not first.broken_until
        for chance, fault in (
            (0.12, self.schedd.restart),
            (0.08, self.schedd.stall),
            (0.1, first.crash_any),
            (0.08, self._cancel),
            (0.05, self._shut_down),
            (0.04, self._exit),
        ):
            if clock.random() < chance:
                self._calm = False
                clock.after(0.05 + clock.soon(), fault)

    def _new_program(self):
        clock, pick = self.clock, self.clock.pick
        program = self.workers_class(clock, self.schedd, self.machine, self.hang_timeout)
        limits = Limits(pick(1, 1, 2), pick(None, None, None, 3), None, pick(None, None, 1.0))
        program.scheduler = self.scheduler_class(limits, program)
        program.client, program.on_killed = ModelClient(self.policy, self.store), self._killed
        return program

    def run(self):
        """Raises `AssertionError` if a guarantee is broken."""
        clock, events = self.clock, self.clock.events
        for _ in range(_MAX_EVENTS):
            living = [program for program in self.programs if not program.is_killed]
            wakes = [max(p.wake, p.stopped_until) for p in living if p.wake is not None]
            if events and (not wakes or events[0][0] < min(wakes)):
                clock.now, _, action, arguments = heappop(events)
                action(*arguments)
            elif wakes:
                clock.now = max(clock.now, min(wakes))
            else:
                return self._check_end()
            for program in living:
                if program.news:
                    program.news, program.wake = False, clock.now
                if program.wake is not None and not program.is_killed:
                    if max(program.wake, program.stopped_until) <= clock.now:
                        program.wake = program.scheduler.advance(clock.now)
        raise AssertionError("the schedule does not end")

    # What users do

    def _start(self, program, kind, key, retry_of=None):
        clock = self.clock
        if program.is_killed:
            return self._one_less()
        if clock.now < program.stopped_until:
            return clock.at(program.stopped_until, self._start, program, kind, key, retry_of)
        call = UserCall(self, program, kind, key, retry_of)
        self.calls.append(call)
        clock.note("retry with a token" if retry_of else "call", call)
        mutex, lane = None, Lane("schedd")
        if kind == "submit":
            if retry_of and clock.random() < 0.5:
                call.client = ModelClient(self.policy, self.store)  # as after a restart
            submitter = self.submitter_class(call, key)
            plan = submit_once(
                submitter, lambda to, stamp: submitting.submit(to, stamp, None), "label"
            )
            mutex, call.attribute = submitter.key.id, submitter.key.attribute
        elif kind == "query":
            plan = call.plan(Invocation("", "query", Replay.READ, (None,), {}))
            lane = Lane(clock.pick("schedd", "collector"))
        else:
            plan, lane = call.plan(Invocation("", "write", Replay.ONCE, (), {})), None
        deadline = clock.now + 0.05 + clock.soon() if clock.random() < 0.15 else None
        call.request = Request(
            plan, call, lane=lane, mutex=mutex, made_at=clock.now, deadline=deadline
        )
        program.scheduler.accept(call.request, clock.now)
        program.news = True

    def finished(self, call, error):
        clock, deadline = self.clock, call.request.deadline
        outcome = "success" if error is None else type(error).__name__
        clock.note("cancelled" if call.fate == "cancelled" else outcome, call, error or "")
        deadline = deadline and max(deadline, call.program.stopped_until)
        assert deadline is None or clock.now <= deadline + MAX_KILL_LAG + 1e-6, f"{call} was late"
        if isinstance(error, WorkerStartError):
            self._check_patience(call)
        if call.kind == "submit" and isinstance(error, OutcomeUnknown) and len(self.calls) < 5:
            return clock.after(clock.soon(), self._start, call.program, "submit", error.key, call)
        self._one_less()

    def _one_less(self):
        self._open -= 1
        if not self._open:
            self.clock.after(0, self._shut_down)

    def _killed(self, program):
        """A service restarts, and sends its unanswered submits again."""
        self.programs.append(successor := self._new_program())
        if program.scheduler.closed:
            successor.scheduler.close()
        for call in self.calls:
            if call.program is program and call.outcome is None:
                self.clock.after(self.clock.soon(), self._start, successor, "submit", "key")

    def _cancel(self):
        for call in self.calls:
            if call.fate == "waiting" and call.outcome is None:
                call.fate = "cancelled"
                self.clock.after(self.clock.pick(0, 0.1), self._withdraw, call)

    def _withdraw(self, call):
        call.program.tell(call.program.scheduler.withdraw, call.request)

    def _shut_down(self):
        for program in self.programs:
            program.scheduler.close()
            program.news = True

    def _exit(self):
        self.clock.note("exit")
        for call in self.calls:
            call.program.tell(call.program.scheduler.abort, call.request)
        self._shut_down()

    # What must hold

    def _check_patience(self, call):
        """A pool that has had a worker waits a minute for the next, and any other only seconds."""
        waited = self.clock.now - max(call.request.made_at, call.program.broken_from)
        if call.program.ever_started:
            self.clock.note("outage outlasts a request")
            assert waited >= 59.9, f"{call} was given up after {waited:.1f} s of an outage"
        else:
            assert waited < 15 or call.program.stopped_until, (
                f"{call} waited {waited:.1f} s for a pool that never worked"
            )

    def _check_commit(self, job):
        for earlier in self.jobs:
            # Without a store, separate calls are protected while the schedd remembers the job.
            same = earlier.call and earlier.call.first is job.call.first
            if same or (earlier.key == job.key and (self.store or self.schedd.remembers(earlier))):
                raise AssertionError(f"{job.call} doubled cluster {earlier.cluster}")
        self.jobs.append(job)

    def _check_end(self):
        for call in self.calls:
            if call.program.is_killed and call.outcome is None:
                continue
            assert call.outcome is not None, f"{call} was never resolved"
            value, error = call.outcome
            made = [job for job in self.jobs if job.call and job.call.first is call.first]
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
        for program in self.programs:
            assert program.is_killed or program.scheduler.finished, "a pool did not end"
            assert not program.processes, "a worker was left behind"
