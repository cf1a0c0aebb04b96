"""Faults, aimed from outside the host at seeded points of its progress."""

import collections
import contextlib
import os
import random
import signal
import threading
import time

import psutil

from support import alive, stopped

# An injector that a busy machine has held up is owed many kills. Fired in one run, they would end
# each new worker as it connects, and a host that does nothing wrong would look hung.
LONGEST_RUN = 4  # Faults with no request answered between them.


class Injector(threading.Thread):
    """Fires a scenario's faults. `times` has the moment of each, and `kills` counts the signals."""

    def __init__(self, scenario, seed, condor, host_pid):
        super().__init__(daemon=True)
        self.times = []
        self.kills = 0
        self._scenario = scenario
        self._condor = condor
        self._host = psutil.Process(host_pid)
        self._random = random.Random(seed)
        self._signalled = set()
        self._changed = threading.Condition()
        self._answered = 0
        self._over = False

    def progress(self):
        """Note that one more request was answered."""
        with self._changed:
            self._answered += 1
            self._changed.notify()

    def stop(self):
        with self._changed:
            self._over = True
            self._changed.notify()
        self.join()

    def run(self):
        scenario = self._scenario
        faults = (
            [self._kill_caller] * scenario.kills
            + [self._kill_schedd] * scenario.schedd_kills
            + [self._stop_schedd] * scenario.schedd_stops
        )
        # Counting in requests, not seconds, gives a slow contender no more faults than a fast one.
        points = self._random.sample(range(1, int(scenario.requests * 0.9)), len(faults))
        recent = collections.deque([0] * LONGEST_RUN, LONGEST_RUN)  # The progress at each fault.
        for point, fault in sorted(zip(points, faults)):
            if not self._reach(max(point, recent[0] + 1)):
                return
            recent.append(self._answered)
            fault()

    def _reach(self, point):
        with self._changed:
            self._changed.wait_for(lambda: self._over or self._answered >= point)
            return not self._over

    def _hesitate(self):
        """Wait up to a submit's length, so that faults land before, at and after the commit."""
        time.sleep(self._random.uniform(0, 0.003 + 0.0003 * self._scenario.batch))

    def _kill_caller(self):
        """Signal a process that is talking to HTCondor: a worker, or the host if it has none."""
        number = getattr(signal, self._random.choice(self._scenario.signals))
        self._hesitate()
        while not self._over:
            with contextlib.suppress(psutil.NoSuchProcess):
                if victim := self._find_caller():
                    self._hesitate()
                    if alive(victim.pid):
                        now = time.monotonic()
                        victim.send_signal(number)
                        self._signalled.add(victim)
                        self.times.append(now)
                        self.kills += 1
                        return

    def _find_caller(self):
        family = [self._host, *self._host.children(recursive=True)]
        candidates = [process for process in family if process not in self._signalled]
        for _ in range(20):  # Listing the family is slow, so look at each list for a while.
            if callers := [process for process in candidates if _has_tcp_socket(process.pid)]:
                return random.choice(callers)
            time.sleep(0.001)
        return None

    def _kill_schedd(self):
        self._hesitate()
        os.kill(self._condor.pid(), signal.SIGKILL)
        self.times.append(time.monotonic())
        self._condor.wait_ready()

    def _stop_schedd(self):
        self._hesitate()
        with stopped(self._condor.pid()):
            self.times.append(time.monotonic())
            time.sleep(self._scenario.stop_seconds)


def _has_tcp_socket(pid):
    # psutil would read the machine's whole socket table, which is long after many submits.
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                protocol = os.getxattr(f"/proc/{pid}/fd/{descriptor}", "system.sockprotoname")
                if protocol.startswith(b"TCP"):
                    return True
    return False
