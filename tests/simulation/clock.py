"""Simulated time and chance."""

from heapq import heappush
from random import Random


class Clock:
    def __init__(self, seed, tally, trace):
        self.now = 0.0
        self.events = []
        self.random = Random(seed).random
        self._count = 0
        self._tally = tally
        self._trace = trace

    def after(self, seconds, action, *arguments):
        self.at(self.now + seconds, action, *arguments)

    def at(self, when, action, *arguments):
        self._count += 1
        heappush(self.events, (when, self._count, action, arguments))

    def pick(self, *choices):
        return choices[int(self.random() * len(choices))]

    def soon(self):
        """A delay of any size from a millisecond to three seconds."""
        return 0.001 * 3000 ** self.random()

    def note(self, what, *details):
        self._tally[what] += 1
        if self._trace:
            self._trace(f"{self.now:9.4f}  {what}", *details)
