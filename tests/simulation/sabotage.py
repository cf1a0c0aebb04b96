"""Schedules in which the product lacks one of its protections."""

from condor_isolate._submit.exactly_once import Submitter
from condor_isolate._supervisor.request import Crash
from condor_isolate._supervisor.scheduler import Scheduler, WorkerState
from simulation.schedule import Schedule


class NoLookup(Submitter):
    def settle(self, label, anchor, story):
        yield from ()


class HistoryFirst(Submitter):
    def _search(self, search, anchor):
        self.postponed = True
        yield from super()._search(search, anchor)
        self.postponed = False
        self._note((yield from self._insist("lookup:in_queue", search)), search)

    def _insist(self, operation, *arguments):
        if operation == "lookup:in_queue" and self.postponed:
            return []
        return (yield from super()._insist(operation, *arguments))


class NoAnchor(Submitter):
    """Takes a reply without the key for proof."""

    def _search(self, search, anchor):
        return super()._search(search, anchor and "any")

    def _insist(self, operation, *arguments):
        reply = yield from super()._insist(operation, *arguments)
        return reply._replace(reached_anchor=True) if operation == "lookup:in_history" else reply


class AnchorIsEnough(Submitter):
    """Takes a scan that reached the anchor for proof, however many old files the schedd keeps."""

    def _insist(self, operation, *arguments):
        reply = yield from super()._insist(operation, *arguments)
        return reply._replace(old_files=2) if operation == "history:extent" else reply


class OneScan(Submitter):
    def _insist(self, operation, *arguments):
        if operation != "lookup:in_history" or self.scanned is None:
            reply = yield from super()._insist(operation, *arguments)
            self.scanned = reply if operation == "lookup:in_history" else None
            return reply
        return self.scanned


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


WITHOUT = {
    "lookup": _schedule(submitter_class=NoLookup),
    "queue-first": _schedule(submitter_class=HistoryFirst),
    "waiting": _schedule(scheduler_class=Impatient),
    "anchor": _schedule(submitter_class=NoAnchor),
    "lost-file": _schedule(submitter_class=AnchorIsEnough),
    "second-scan": _schedule(submitter_class=OneScan),
}
