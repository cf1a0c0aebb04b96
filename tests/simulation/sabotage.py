"""Schedules in which the product lacks one of its protections."""

from condor_isolate._core.plans import Crash
from condor_isolate._core.scheduler import Scheduler, WorkerState
from condor_isolate._keys.exactly_once import Submitter
from condor_isolate._keys.settling import Search
from condor_isolate._keys.worker import lookup
from simulation.keys import Machine, Store
from simulation.schedule import Schedule
from simulation.workers import Workers


class NoLookup(Submitter):
    def settle(self, label, anchor, story):
        yield from ()


class HistoryFirst(Search):
    def _prove(self, anchor):
        self.postponed = True
        yield from super()._prove(anchor)
        self.postponed = False
        self._add((yield from self._insist(lookup.find_in_queue(self._schedd, self._terms))))

    def _insist(self, lookup):
        if lookup.name == "find_in_queue" and self.postponed:
            return []
        return (yield from super()._insist(lookup))


class NoAnchor(Search):
    """Takes a reply without the key for proof."""

    def _prove(self, anchor):
        return super()._prove(anchor and "any")

    def _insist(self, lookup):
        reply = yield from super()._insist(lookup)
        return reply._replace(reached_anchor=True) if lookup.name == "find_in_history" else reply


class AnchorIsEnough(Search):
    """Takes a scan that reached the anchor for proof, however many old files the schedd keeps."""

    def _insist(self, lookup):
        reply = yield from super()._insist(lookup)
        return reply._replace(old_files=2) if lookup.name == "measure_history" else reply


class OneScan(Search):
    """Takes the first scan's answer for that of the second."""

    scanned = None

    def _insist(self, lookup):
        if lookup.name != "find_in_history":
            return (yield from super()._insist(lookup))
        self.scanned = self.scanned or (yield from super()._insist(lookup))
        return self.scanned


def _searching(kind, **parts):
    class Sabotaged(Submitter):
        def _search(self, terms):
            search = super()._search(terms)
            search.__class__ = kind
            return search

    return _schedule(submitter_class=Sabotaged, **parts)


class Impatient(Scheduler):
    """Takes a worker for dead as soon as it has been told to die."""

    def advance(self, now):
        wake = super().advance(now)
        for worker in [w for w in self.workers if w.state is WorkerState.DYING and w.request]:
            self.died(worker, Crash("hang"), True, now)
            wake = now
        return wake

    def died(self, worker, *details):
        if worker in self.workers:
            super().died(worker, *details)


class NoLock(Machine):
    def take(self, process, guard):
        super().take(process, guard)
        self.holder = None


class NoVersion(Machine):
    def is_current(self, guard):
        return True


class NoComparison(Store):
    """Writes an intent whatever has happened since its caller looked."""

    def begin(self, scope, key, seen, *intent):
        return super().begin(scope, key, self.read(scope, key).version, *intent)


class NoWaitForRival(Store):
    def read(self, scope, key):
        return super().read(scope, key)._replace(is_overdue=True)


class NoSettlingOfRival(Store):
    """Takes an intent whose deadline has passed for one that failed."""

    def read(self, scope, key):
        entry = super().read(scope, key)
        return entry._replace(intent=None) if entry.is_overdue else entry


class NoOutcome(Store):
    """Leaves it to the schedd to remember the cluster."""

    def end(self, scope, key, version, outcome):
        super().end(scope, key, version, None)


class NoAdoption(Store):
    def adopt(self, scope, clusters):
        pass


class NoDeadline(Workers):
    def guard(self, process, guard):
        pass


def _schedule(mode="one", **parts):
    return type("Sabotaged", (Schedule,), {"modes": (mode,), **parts})


def _run_with_small_files(schedule):
    """A scan skips the very file that matters so seldom that chance needs this help."""
    schedd = schedule.schedd
    schedd.file_size, schedd.cap, schedd.rotations = 8, 50, 2
    schedule.programs[0].risk, schedule._calm = 0.12, False
    Schedule.run(schedule)


WITHOUT = {
    "lookup": _schedule(submitter_class=NoLookup),
    "queue-first": _searching(HistoryFirst),
    "waiting": _schedule(scheduler_class=Impatient),
    "anchor": _searching(NoAnchor),
    "lost-file": _searching(AnchorIsEnough),
    "second-scan": _searching(OneScan, run=_run_with_small_files),
    "lock": _schedule("machine", machine_class=NoLock),
    "version": _schedule("machine", machine_class=NoVersion),
    "comparison": _schedule("store", store_class=NoComparison),
    "waiting-for-rival": _schedule("store", store_class=NoWaitForRival),
    "settling-of-rival": _schedule("store", store_class=NoSettlingOfRival),
    "deadline": _schedule("store", workers_class=NoDeadline),
    "outcome": _schedule("store", store_class=NoOutcome),
    "adoption": _schedule("store", store_class=NoAdoption),
}
