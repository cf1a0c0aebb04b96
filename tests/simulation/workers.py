"""One program's model workers, in place of its I/O loop: they carry out what its scheduler decides.

An operation is a generator. Wherever it yields, time passes, and its worker may crash or hang.
"""

import signal
from itertools import takewhile

from condor_isolate import KeyStoreError
from condor_isolate._core.plans import Crash, Failed, Reply, ReportKind
from condor_isolate._core.wire.protocol import ErrorKind
from condor_isolate._daemons.worker.history import HistoryExtent
from condor_isolate._keys.worker.formats import key_digest
from condor_isolate._keys.worker.lookup import Found, HistoryKeys, HistoryScan, KeyedCluster
from condor_isolate._submit.worker.submitting import Queued
from simulation.schedd import IDLE_LIMIT

MAX_KILL_LAG = 2.0
TURN = object()  # yielded to wait until the schedd answers, or is found to be down


class DaemonError(Exception):
    """An error of the bindings."""


class Process:
    def __init__(self, worker):
        self.worker = worker
        self.alive = True
        self.begun = False
        self.identity = None
        self.task = None
        self.attempt = None
        self.is_submitting = False
        self.schedd_starts = None  # which of the schedd's addresses it knows


class Attempt:
    """One connection's transaction."""

    job = None
    sent = committed = False


class Workers:
    has_rivals, on_killed = False, None

    def __init__(self, clock, schedd, machine, hang_timeout):
        self.clock, self.schedd, self.machine = clock, schedd, machine
        self.scheduler = self.client = None
        self.wake = None  # when the scheduler wants to advance
        self.is_killed = False
        self.stopped_until = 0.0
        self.processes = {}
        self.news = False  # whether the scheduler has heard something since it last advanced
        self.risk = clock.pick(0.0, 0.03, 0.06, 0.12)  # of each kind of fault, at each step
        # No worker can start between these times. Some outages are longer than a request waits.
        self.broken_from = self.broken_until = 0.0
        if (luck := clock.random()) < 0.03:
            self.broken_until = clock.soon()
        elif luck < 0.07:
            self.broken_from = clock.pick(0.0, 0.06, 0.06)
            self.broken_until = self.broken_from + clock.pick(10, 50, 200)
            clock.after(self.broken_from, self._begin_outage)
        self.ever_started = False
        self._hang_timeout = hang_timeout
        self._may_skip = {}  # A rotation disturbs at most one scan of each lookup.

    # The scheduler's effects

    def spawn(self, worker):
        self.processes[worker] = process = Process(worker)
        self.clock.after(0.05, self._boot, process)

    def send(self, worker, call):
        if not (process := self.processes.get(worker)):
            return
        assert process.task is None, "a worker got two calls at once"
        assert process.identity in (None, call.identity), "a worker served two identities"
        operation, arguments, origin = call.frame
        self.clock.note(operation, origin)
        process.identity, process.begun = call.identity, False
        process.task = OPERATIONS[operation](self, process, origin, *arguments)
        if self.clock.random() < self.risk / 4:
            self.clock.after(0, self.crash, process)
        else:
            self.clock.after(0.001, self._step, process)

    def kill(self, worker, reason):
        lag = self.clock.pick(0.001, 0.1, MAX_KILL_LAG) if worker.request else 0
        if worker in self.processes:  # News of its death may be on its way.
            self.clock.after(lag, self._die, self.processes[worker], reason.value)

    def run_blocking(self, request, step):
        self.clock.after(self.clock.pick(0.001, 0.01), self._ask_store, request, step)

    def finish(self, request, value, error):
        request.sink.finish(value, error)

    def report(self, kind, cause, worker, request):
        text = f"{kind.value} {cause}" if kind is ReportKind.SETTLED else kind.value
        self.clock.note(text, request and request.sink)

    # The store

    def _ask_store(self, request, step):
        """The connection may break before or after the store has acted."""
        clock, luck = self.clock, self.clock.random()
        if self.is_killed:
            return
        value = step.function() if luck >= self.risk / 2 else None
        clock.note(f"store: {step.function.func.__name__}", request.sink, value)
        reply = Reply(value)
        if luck < self.risk:
            clock.note("connection to the store lost")
            reply = Reply(failure=Failed(KeyStoreError("connection lost")))
        self._maybe_interrupt_program()
        clock.after(0.001, self.tell, self.scheduler.returned, request, step, reply)

    # The whole program

    def _maybe_interrupt_program(self):
        """Only programs with a rival are interrupted, as no other would notice."""
        if self.has_rivals and (luck := self.clock.random()) < self.risk / 3:
            self.kill_program() if luck < self.risk / 9 else self.stop_program()

    def kill_program(self):
        self.clock.note("program killed")
        self.is_killed, self.wake = True, None
        for process in list(self.processes.values()):
            self.clock.after(self.clock.pick(0, 0.01), self.crash, process)
        self.on_killed(self)

    def stop_program(self):
        """It stops with its workers, as under SIGSTOP, often for longer than an attempt has."""
        self.clock.note("program stopped")
        self.stopped_until = self.clock.now + self.clock.pick(0.5, 14.99, 17, 17, 40)

    def _is_stopped(self, action, *arguments):
        """If the program is stopped, the action is repeated when it goes on."""
        if self.clock.now < self.stopped_until:
            self.clock.at(self.stopped_until, action, *arguments)
        return self.clock.now < self.stopped_until

    def tell(self, hear, *news):
        if not self.is_killed and not self._is_stopped(self.tell, hear, *news):
            hear(*news, self.clock.now)
            self.news = True

    # Life and death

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
        if process.alive:
            process.alive = False
            if process.attempt and not process.attempt.sent:
                self.schedd.end_transaction(process.attempt)
            del self.processes[process.worker]
            self.machine.free(process)
            crash = Crash(cause, signal=number)
            self.tell(self.scheduler.died, process.worker, crash, process.begun)

    def _step(self, process):
        if not process.alive or self._is_stopped(self._step, process):
            return
        clock = self.clock
        process.begun = True
        try:
            while (wait := next(process.task)) is TURN:
                if self.schedd.blocked:
                    return self.schedd.when_free(self._turn, process)
        except StopIteration as stop:
            return self._reply(process, stop.value, None)
        except Failed as failed:
            return self._reply(process, None, failed)
        if process.is_submitting:
            self._maybe_interrupt_program()
        luck = clock.random()
        if luck < self.risk:
            return self.crash(process)
        if luck < 1.5 * self.risk:
            clock.note("worker stuck")  # often until just after it is given up
            wait = self._hang_timeout + clock.pick(-0.1, 0.05, 0.5, 1.5, 30)
        clock.after(wait, self._step, process)

    def _turn(self, process):
        if self.schedd.blocked:
            self.schedd.when_free(self._turn, process)
        else:
            self._step(process)

    def _reply(self, process, value, failure):
        process.task = process.attempt = None
        process.is_submitting = False
        self.machine.free(process)
        must_retire = failure is not None and failure.kind == ErrorKind.IN_DOUBT
        reply = Reply(value, failure, must_retire=must_retire)
        self.tell(self.scheduler.replied, process.worker, reply)

    # Operations

    def _connect(self, process):
        """Call in the schedd's turn."""
        known, process.schedd_starts = process.schedd_starts, self.schedd.starts
        if not self.schedd.up:
            raise Failed(DaemonError("no connection"), ErrorKind.UNREACHABLE)
        if known not in (None, self.schedd.starts):
            raise Failed(DaemonError("old address"), ErrorKind.MOVED)
        if self.clock.random() < self.risk / 4:
            raise Failed(DaemonError("connection cut"), ErrorKind.SUSPECT)

    def _scan(self, process, key=None):
        self._connect(process)
        if not self.schedd.keeps_history:
            raise Failed(DaemonError("no history"), ErrorKind.HISTORY_OFF)
        rotating = self.clock.random() < 0.4 and self._may_skip.pop(key, key is None)
        return self.schedd.scan(rotating)

    def name(self, process, origin, target):
        return target._replace(name="schedd")
        yield

    def query(self, process, origin, target):
        yield TURN
        self._connect(process)
        yield 0.003

    def write(self, process, origin):
        yield 0.003
        origin.effects += 1
        yield 0.003

    def anchor(self, process, origin, target):
        yield TURN
        newest = self._newest(self._scan(process))
        yield 0.015
        return newest

    def _newest(self, scan):
        return next((str(job.cluster) for job in scan if job not in self.schedd.queue), "")

    def in_queue(self, process, origin, target, search):
        yield TURN
        self._connect(process)
        self._may_skip[search.key] = True
        found = [_found(job) for job in self.schedd.queue if _matches(job, search)]
        yield 0.003
        return found[:1]

    def in_history(self, process, origin, target, search, anchor):
        yield TURN
        reply = HistoryScan([], False)
        for job in self._scan(process, search.key):
            if _matches(job, search) or str(job.cluster) == anchor:
                found = [_found(job)] if _matches(job, search) else []
                reply = HistoryScan(found, str(job.cluster) == anchor)
                break
        yield 0.015
        return reply

    def extent(self, process, origin, target, anchor):
        yield TURN
        schedd, scan = self.schedd, self._scan(process, origin.attribute)
        newer = len(list(takewhile(lambda job: str(job.cluster) != anchor, scan)))
        yield 0.015
        return HistoryExtent(newer, newer, schedd.cap, schedd.file_size, schedd.rotations, False)

    def identity(self, process, origin, target):
        yield from self.query(process, origin, target)
        return "user"

    def versions(self, process, origin, keys):
        yield 0.001
        return [self.machine.read_version() for _ in keys]

    def keys_in_queue(self, process, origin, target, keys):
        yield TURN
        self._connect(process)
        found = [job.key for job in self.schedd.queue if job.key in keys]
        yield 0.003
        return found

    def keys_in_history(self, process, origin, target, after):
        yield TURN
        scan = self._scan(process, "no rotation, as the worker would scan again")
        newer = takewhile(lambda job: str(job.cluster) != after, scan)
        digests = b"".join(key_digest(job.key) for job in newer if job.key)
        newest = self._newest(scan)
        yield 0.015
        return HistoryKeys(newest, digests)

    def keyed_clusters(self, process, origin, target, user):
        yield TURN
        self._connect(process)
        jobs = self.schedd.queue + self.schedd.scan()
        yield 0.015
        return [KeyedCluster(job.key, _found(job)) for job in jobs if job.key]

    def ad(self, process, origin, target, cluster, mark):
        return {}
        yield

    def none_withdrawn(self, process, origin, target, key, clusters):
        return clusters
        yield

    def guard(self, process, guard):
        if guard.version is not None:
            self.machine.take(process, guard)
        elif self.clock.now >= guard.deadline:
            raise Failed(RuntimeError("too late"), ErrorKind.CONTENDED)
        else:
            self.clock.at(guard.deadline, self._run_out_of_time, process, process.task)

    def _run_out_of_time(self, process, task):
        if process.alive and process.task is task:
            self.clock.note("attempt out of time")
            self._die(process, "signal", signal.SIGALRM)

    def submit(self, process, origin, target, stamp, jobs):
        clock, schedd = self.clock, self.schedd
        process.is_submitting = True
        if stamp.guard:
            self.guard(process, stamp.guard)
        yield 0.001
        yield TURN
        self._connect(process)
        schedd.transaction = process.attempt = attempt = Attempt()
        clock.after(IDLE_LIMIT, schedd.end_transaction, attempt)
        yield 0.002
        if schedd.transaction is not attempt and clock.random() < 0.5:  # or else at the commit
            raise Failed(
                DaemonError("dropped"), ErrorKind.SUSPECT if schedd.up else ErrorKind.UNREACHABLE
            )
        attempt.sent, delay = True, 0.001
        if clock.random() < 2 * self.risk:
            clock.note("late commit")
            delay = clock.pick(0.1, 1.5, 5, 26)
        clock.after(delay, schedd.commit, attempt, stamp, origin)
        yield 0.002
        lost = clock.random() < 3 * self.risk
        if not lost:
            yield TURN
        if lost or not attempt.committed:
            clock.note("reply lost")
            raise Failed(DaemonError("cannot commit"), ErrorKind.IN_DOUBT)
        if origin.refused:
            raise Failed(DaemonError("requirement not met"), ErrorKind.REFUSED)
        yield 0.001
        return Queued(attempt.job.cluster, 0, 1, None)


def _matches(job, search):
    if search.attempt and not search.user and job.attempt != search.attempt:
        return False
    return job.key == search.key and search.label in (None, job.label)


def _found(job):
    return Found(job.cluster, job.label, 1, None)


OPERATIONS = {
    "name_schedd": Workers.name,
    "ping": Workers.query,
    "newest_record": Workers.anchor,
    "find_in_queue": Workers.in_queue,
    "find_in_history": Workers.in_history,
    "measure_history": Workers.extent,
    "identity": Workers.identity,
    "key_versions": Workers.versions,
    "keys_in_queue": Workers.keys_in_queue,
    "keys_in_history": Workers.keys_in_history,
    "keyed_clusters": Workers.keyed_clusters,
    "ad_of_cluster": Workers.ad,
    "note_withdrawn": Workers.none_withdrawn,
    "submit": Workers.submit,
    "query": Workers.query,
    "write": Workers.write,
}
