"""Schedules in which the product lacks one of its protections."""

from condor_isolate._submit.exactly_once import Submitter
from condor_isolate._submit.settling import Search
from condor_isolate._supervisor.request import Crash
from condor_isolate._supervisor.scheduler import Scheduler, WorkerState
from condor_isolate._wire import operations as ops
from simulation.schedule import Schedule


class NoLookup(Submitter):
    def settle(self, label, anchor, story):
        yield from ()


class HistoryFirst(Search):
    def _prove(self, anchor):
        self.postponed = True
        yield from super()._prove(anchor)
        self.postponed = False
        self._add((yield from self._insist(ops.find_in_queue(self._schedd, self._terms))))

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


def _schedule(**parts):
    return type("Sabotaged", (Schedule,), parts)


def _run_with_small_files(schedule):
    """A scan skips the very file that matters so seldom that chance needs this help."""
    schedd = schedule.schedd
    schedd.file_size, schedd.cap, schedd.rotations = 8, 50, 2
    schedule.workers.risk, schedule._calm = 0.12, False
    Schedule.run(schedule)


WITHOUT = {
    "lookup": _schedule(submitter_class=NoLookup),
    "queue-first": _searching(HistoryFirst),
    "waiting": _schedule(scheduler_class=Impatient),
    "anchor": _searching(NoAnchor),
    "lost-file": _searching(AnchorIsEnough),
    "second-scan": _searching(OneScan, run=_run_with_small_files),
}
