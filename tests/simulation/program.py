"""One program, in place of its I/O loop: it carries out what the product's scheduler decides."""

import math
import signal
from collections import deque

from condor_isolate._core.plans import Crash, Failed, Reply, ReportKind
from condor_isolate._core.scheduler import Limits, Scheduler
from condor_isolate._core.wire.protocol import EXTENSION_SIGNAL, ErrorKind
from condor_isolate._core.worker.runtime import ClassifiedError
from simulation.calls import ModelClient
from simulation.operations import TURN, Operations

MAX_KILL_LAG = 2.0


class Process:
    """One worker."""

    def __init__(self, program, worker):
        self.program = program
        self.machine = program.machine
        self.worker = worker
        self.by_schedd = {each.name: Operations(program, each) for each in program.schedule.schedds}
        self.operations = self.by_schedd[program.schedule.schedd.name]  # those of its last call
        self.alive = True
        self.begun = False
        self.identity = None
        self.call = None  # the user's call that it serves
        self.task = None
        self.on_extension = "ignore"  # what `EXTENSION_SIGNAL` does to it
        self.alarm_at = None

    def close_task(self):
        if self.task:
            self.program.schedule.kernel.current = self
            self.task.close()

    def set_alarm(self, seconds):
        self.alarm_at = None
        if seconds:
            clock = self.program.clock
            self.alarm_at = clock.now + seconds
            clock.at(self.alarm_at, self.program.ring_alarm, self, self.alarm_at)


class Program:
    def __init__(self, schedule, machine, home):
        """`home` is the folder of its default record."""
        clock = schedule.clock
        pick = clock.pick
        self.schedule = schedule
        self.clock = clock
        self.machine = machine
        self.home = home
        limits = Limits(pick(1, 1, 2), pick(None, None, None, 3), None, pick(None, None, 1.0))
        self.scheduler = Scheduler(limits, self)
        self.client = ModelClient(schedule)
        self.wake = None  # when the scheduler wants to advance
        self.news = False  # whether the scheduler has heard something since it last advanced
        self.processes = {}
        self.unmeasured = {}  # by key: whether its search has yet to measure the history

        self.is_killed = False
        self.stopped_until = 0.0
        self.troubled_until = -math.inf  # when it or its store was last unwell
        self.risk = pick(*schedule.risks)  # of each kind of fault, at each step
        self.store_risk = pick(0.0, 0.0, self.risk / 2)
        self.is_record_unwritable = schedule.key_store is None and clock.chance(0.04)
        self.asker = None  # the user's call for which a blocking function is running
        self._blocking = deque()
        self._kernel = schedule.kernel

        # No worker can start between these times. Some outages are longer than a request waits.
        self.broken_from = 0.0
        self.broken_until = 0.0
        self.ever_started = False
        luck = clock.random()
        if luck < 0.03:
            self.broken_until = clock.soon()
        elif luck < 0.07:
            self.broken_from = pick(0.0, 0.06, 0.06)
            self.broken_until = self.broken_from + pick(10, 50, 200)
            clock.after(self.broken_from, self._begin_outage)

    # The scheduler's effects

    def spawn(self, worker):
        self.processes[worker] = Process(self, worker)
        self.clock.after(0.05, self._boot, self.processes[worker])

    def send(self, worker, call):
        process = self.processes.get(worker)
        if process is None:
            return
        assert process.task is None, "a worker got two calls at once"
        assert process.identity in (None, call.identity), "a worker served two identities"
        invocation, process.call = call.frame
        self.clock.note(invocation.name, process.call)
        process.identity = call.identity
        process.begun = False
        target = next(iter(invocation.args), None)
        process.operations = process.by_schedd.get(
            getattr(target, "where", None), process.operations
        )
        operation = getattr(process.operations, invocation.name)
        process.task = operation(process.call, *invocation.args, **invocation.kwargs)
        if self.clock.chance(self.risk / 4):
            self.clock.after(0, self.crash, process)
        else:
            self.clock.after(0.001, self._step, process)

    def kill(self, worker, reason):
        lag = 0
        if worker.request:
            lag = self.clock.pick(0.001, 0.1, MAX_KILL_LAG)
        if worker in self.processes:  # News of its death may be on its way.
            self.clock.after(lag, self._die, self.processes[worker], reason.value)

    def extend(self, worker):
        process = self.processes.get(worker)
        if process is None:
            return
        delay = 0
        if self.clock.chance(self.risk):
            self.clock.note("extension comes late")
            delay = self.clock.pick(3, 8, 11.9, 20)
            self.note_trouble(delay)
        self.clock.after(delay, self._deliver_extension, process, process.task)

    def wakeups(self, worker):
        return 0

    def is_connected(self, worker):
        return worker in self.processes and bool(self.processes[worker].operations.transaction)

    def run_blocking(self, request, step):
        self._blocking.append((request, step))
        if len(self._blocking) == 1:
            self._start_blocking()

    def finish(self, request, value, error):
        request.sink.finish(value, error)

    def report(self, kind, cause, worker, request):
        text = kind.value
        if kind is ReportKind.PASSED_OVER:
            request.sink.passed_over.add(cause)
        if kind is ReportKind.SETTLED:
            text += f" {cause}"
        self.clock.note(text, request and request.label)

    # The thread for blocking functions, which runs them one at a time

    def _start_blocking(self):
        delay = self.clock.pick(0.001, 0.001, 0.01)
        if self.clock.chance(self.store_risk / 3):
            self.clock.note("store is slow")
            delay = self.clock.pick(1, 8, 20, 35)
            self.note_trouble(delay)
        self.clock.after(delay, self._run_blocking)

    def _run_blocking(self):
        if self.is_killed or self._is_stopped(self._run_blocking):
            return
        request, step = self._blocking.popleft()
        self._kernel.current = self
        self.asker = request.sink
        try:
            reply = Reply(step.function())
        except AssertionError:
            raise
        except Exception as error:
            reply = Reply(failure=Failed(error))
        self.clock.note("blocking", self.asker, _name_of(step.function))
        self._maybe_interrupt()
        self.schedule.maybe_strike()
        self.clock.after(0.001, self.tell, self.scheduler.returned, request, step, reply)
        if self._blocking:
            self._start_blocking()

    # The whole program

    def note_trouble(self, seconds=0.0):
        self.troubled_until = max(self.troubled_until, self.clock.now + seconds)

    def _maybe_interrupt(self, weight=1 / 3):
        """Only programs with a rival are interrupted, as no other would notice."""
        chance = self.risk * weight * self.schedule.interruptions
        if not self.schedule.has_rivals or not self.clock.chance(chance):
            return
        if self.clock.chance(1 / 3):
            self._kill_program()
        else:
            self._stop_program()

    def _kill_program(self):
        """Its workers outlive it, some of them for long enough to commit."""
        if self.is_killed:
            return
        self.clock.note("program killed")
        self.is_killed = True
        self.wake = None
        self.note_trouble(math.inf)
        self._kernel.bury(self)
        for process in list(self.processes.values()):
            self.clock.after(self.clock.pick(0, 0.01, 8), self.crash, process)
        self.schedule.replace(self)

    def _stop_program(self):
        """It stops with its workers, as under SIGSTOP, often for longer than an attempt has."""
        self.clock.note("program stopped")
        seconds = self.clock.pick(0.5, 14.99, 17, 17, 40)
        self.stopped_until = max(self.stopped_until, self.clock.now + seconds)
        self.note_trouble(seconds)

    def _is_stopped(self, action, *arguments):
        """If the program is stopped, the action is repeated when it goes on."""
        if self.clock.now < self.stopped_until:
            self.clock.at(self.stopped_until, action, *arguments)
        return self.clock.now < self.stopped_until

    def tell(self, hear, *news):
        if not self.is_killed and not self._is_stopped(self.tell, hear, *news):
            hear(*news, self.clock.now)
            self.news = True

    # The deadline of an attempt

    def _deliver_extension(self, process, task):
        """A worker takes a signal before it goes on, so none reaches it during a later call."""
        if not process.alive or process.task is not task:
            return
        if self._is_stopped(self._deliver_extension, process, task):
            return
        if process.on_extension == "alarm":
            self.clock.note("deadline extended")
            process.set_alarm(int(EXTENSION_SIGNAL))

    def ring_alarm(self, process, set_for):
        if process.alive and process.alarm_at == set_for:
            self.clock.note("attempt out of time", process.call)
            self.schedule.contract.check_deadline(process.call)
            self._die(process, "signal", signal.SIGALRM)

    # The life and death of workers

    def _boot(self, process):
        if self.broken_from <= self.clock.now < self.broken_until:
            self._die(process, self.clock.pick("exit", "exit", "killed"))
        elif process.alive:
            self.ever_started = True
            self.tell(self.scheduler.ready, process.worker)

    def _begin_outage(self):
        if self.ever_started:
            self.clock.note("outage")
            for process in list(self.processes.values()):
                self.crash(process)

    def crash(self, process):
        self._die(process, "killed")

    def crash_any(self):
        if self.processes:
            self.crash(self.clock.pick(*self.processes.values()))

    def _die(self, process, cause, number=None):
        if not process.alive:
            return
        process.alive = False
        transaction = process.operations.transaction
        if transaction and not transaction.sent:
            process.operations.schedd.end_transaction(transaction)
        process.close_task()
        self._kernel.bury(process)
        del self.processes[process.worker]
        self.tell(self.scheduler.died, process.worker, Crash(cause, signal=number), process.begun)

    def _step(self, process):
        if not process.alive or self._is_stopped(self._step, process):
            return
        clock = self.clock
        process.begun = True
        self._kernel.current = process
        try:
            while (wait := next(process.task)) is TURN:
                if process.operations.schedd.blocked:
                    return process.operations.schedd.when_free(self._turn, process)
        except StopIteration as stop:
            return self._reply(process, stop.value, None)
        except Failed as failed:
            if failed.kind is not ErrorKind.HISTORY_OFF:
                process.operations.end_session()
            return self._reply(process, None, failed)
        except ClassifiedError as classified:
            clock.note("contended in the worker", process.call)
            return self._reply(process, None, Failed(classified.error, classified.kind))
        if process.operations.is_submitting:
            self._maybe_interrupt(weight=1)
        self.schedule.maybe_strike()
        luck = clock.random()
        if luck < self.risk:
            return self.crash(process)
        if luck < 1.5 * self.risk:
            clock.note("worker stuck")  # often until just after it is given up
            wait = process.call.hang_timeout + clock.pick(-0.1, 0.05, 0.5, 1.5, 30)
        clock.after(wait, self._step, process)

    def _turn(self, process):
        if process.operations.schedd.blocked:
            process.operations.schedd.when_free(self._turn, process)
        elif self.clock.now < self.stopped_until:
            self.clock.at(self.stopped_until, self._turn, process)
        else:
            self._step(process)

    def _reply(self, process, value, failure):
        process.task = None
        process.operations.transaction = None
        process.operations.is_submitting = False
        must_retire = failure is not None and failure.kind == ErrorKind.IN_DOUBT
        reply = Reply(value, failure, must_retire=must_retire)
        self.tell(self.scheduler.replied, process.worker, reply)


def _name_of(function):
    return getattr(function, "func", function).__name__
