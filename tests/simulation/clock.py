"""Simulated time and chance."""

from heapq import heappush
from random import Random

EPOCH = 1_800_000_000  # what a true wall clock shows when a schedule begins


class Clock:
    def __init__(self, seed, tally, trace):
        self.now = 0.0  # on every steady clock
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

    def chance(self, probability):
        return self.random() < probability

    def soon(self):
        """A delay of any size from a millisecond to three seconds."""
        return 0.001 * 3000 ** self.random()

    def step(self, whose):
        """The seconds by which a wall clock is set."""
        seconds = self.pick(20, 20, 3600, 86400)
        if self.chance(0.5):
            self.note(f"{whose} clock steps forward", seconds)
            return seconds
        self.note(f"{whose} clock steps back", seconds)
        return -seconds

    def note(self, what, *details):
        self._tally[what] += 1
        if self._trace:
            self._trace(f"{self.now:9.4f}  {what}", *details)
