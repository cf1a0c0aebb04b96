"""A value that any code may change at any moment, without a lock and without losing a change.

A lock would not do. A signal handler or a finaliser can run while its own thread holds the lock,
and a forked child inherits the lock but not the thread that would release it.

Instead, the values form a chain of versions. A version is a list of its value and then of the
versions that were proposed to follow it. The first proposal wins, and since `list.append` is atomic
everybody agrees on which that is. Each loser tries again, from the winner's value. A change that
is interrupted has therefore been made either wholly or not at all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_Version = list[Any]  # a value of any type, and then the proposed versions


class Cell(Generic[T]):
    """Holds a value that is replaced, and never changed in place."""

    __slots__ = ("_recent",)

    def __init__(self, value: T) -> None:
        self._recent: _Version = [value]  # It may be a few versions behind the latest.

    def get(self) -> T:
        value: T = self._latest()[0]
        return value

    def replace(self, old: T, new: T) -> bool:
        """Make `new` the value, if that is still `old`. Returns whether it was."""
        version = self._latest()
        if version[0] is not old:
            return False
        proposal = [new]
        version.append(proposal)
        if version[1] is not proposal:
            return False
        self._recent = proposal
        return True

    def update(self, change: Callable[[T], T]) -> T:
        """Apply `change` to the value, and return the result. It may be called more than once."""
        while True:
            old = self.get()
            new = change(old)
            if self.replace(old, new):
                return new

    def _latest(self) -> _Version:
        version = self._recent
        while len(version) > 1:
            version = version[1]
        return version
