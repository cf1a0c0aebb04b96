"""The program that wants its jobs submitted. It may die, so it reports each step as it goes."""

import concurrent.futures
import json
import os
import sys
import time

from support import crashes
from survival.contenders import CONTENDERS
from survival.scenarios import Scenario


class Host:
    def __init__(self, contender, scenario, journal, schedd_pid):
        self.contender = CONTENDERS[contender](scenario)
        self.scenario = scenario
        self.journal = journal
        self.schedd_pid = schedd_pid
        self.pending = {}  # From a request's last future to what to do when it is done.

    def report(self, kind, **details):
        print(json.dumps({"kind": kind, "time": time.monotonic(), **details}), file=self.journal)

    def run(self):
        scenario = self.scenario
        gap = scenario.requests // (len(scenario.crashes) + 1)
        crash_before = {gap * (n + 1): name for n, name in enumerate(scenario.crashes)}
        # Start-up is not what is measured.
        warm_up = [self.contender.submit([-1])[0] for _ in range(2 * scenario.workers)]
        concurrent.futures.wait(warm_up)
        self.report("start")
        for request in range(scenario.requests):
            if request in crash_before:
                self.crash(crash_before[request])
            self.report("begin", request=request)
            self.send(request, self.contender.retries)
            # Enough to keep the workers busy, and no more for a broken pool to drop.
            self.collect(leave=2 * scenario.workers - 1)
        self.collect(leave=0)
        self.report("finish", stats=self.contender.stats())

    def collect(self, leave):
        while True:
            timeout = None if len(self.pending) > leave else 0
            done, _ = concurrent.futures.wait(self.pending, timeout, "FIRST_COMPLETED")
            for future in done:
                self.pending.pop(future)()
            if len(self.pending) <= leave:
                return

    def send(self, request, retries):
        batch = self.scenario.batch
        futures = self.contender.submit(list(range(request * batch, (request + 1) * batch)))

        def answered():
            error = next((f.exception() for f in futures if f.exception() is not None), None)
            if error is None:
                ids = [job for f in futures for job in self.contender.ids(f.result())]
                return self.report("end", request=request, ids=ids, error=None)
            name = type(error).__name__
            self.report("error", request=request, error=name, message=str(error)[:500])
            if retries:
                return self.send(request, retries - 1)
            self.report("end", request=request, ids=[], error=name)

        self.pending[futures[-1]] = answered

    def crash(self, name):
        function = getattr(crashes, name)
        kills_schedd = function is crashes.rebind_schedd_in_dropped_transaction
        self.report("fault", name=name)
        future = self.contender.call(function, (self.schedd_pid,) if kills_schedd else ())
        self.pending[future] = lambda: future.exception() or self.report("dud", name=name)


def main(contender, scenario, journal, schedd_pid):
    with open(int(journal), "w", buffering=1) as file:
        Host(contender, Scenario(**json.loads(scenario)), file, int(schedd_pid)).run()
    os._exit(0)  # A damaged pool can hang at exit, which is not held against it.


if __name__ == "__main__":
    main(*sys.argv[1:])
