"""The bindings' iterators, and v1's `poll`, which waits for several queries.

A connection that is half read would die with its worker. So a worker reads an iterator to its end,
and the proxy gives out the items. Only an iterator that has a leased worker is read item by item.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cache

from .._core.wire.values import Tagged
from .dispatcher import Dispatcher
from .proxy import Proxy


class Iterator(Proxy):
    """Serves every class whose name ends in "Iterator"."""

    #: The unread items, with the last one first. It is None if a leased worker has them.
    _items: list[object] | None = None
    _ending: Exception  #: what the real iterator raised after its last item
    _done = False

    def __iter__(self) -> Iterator:
        return self

    def __next__(self, *mode: object, **keywords: object) -> object:
        if self._items is None:
            return self._call_real("__next__")
        try:
            return self._items.pop()
        except IndexError:
            ending = self._ending
            self._done = True
        # An error is raised only once. From then on the iterator just ends.
        if isinstance(ending, StopIteration):
            self._ending = StopIteration(*ending.args)
        else:
            self._ending = StopIteration()
        raise ending

    def _wire(self) -> Tagged:
        if self._items is None:
            return Proxy._wire(self)
        return Tagged("iterator", list(iter(self.__next__, None)))


class QueryIterator(Iterator):
    def nextAdsNonBlocking(self) -> list[object]:
        return list(self)

    def done(self) -> bool:
        return self._done

    def watch(self) -> int:
        if self._done:
            return -1
        return _always_ready()


@cache
def _always_ready() -> int:
    """A descriptor that is always readable. It is a pipe, since `epoll` refuses a file."""
    readable, writable = os.pipe()
    os.write(writable, b"x")
    return readable


def poll(
    dispatcher: Dispatcher, queries: Iterable[QueryIterator], timeout_ms: int = 20000
) -> object:
    """There is nothing to wait for, since each query was read to its end when it was made."""
    unread = [query for query in queries if not query.done()]
    ending = StopIteration("All ads are processed")
    return dispatcher.catalogue.blank(
        "htcondor.BulkQueryIterator", _items=unread[::-1], _ending=ending
    )
