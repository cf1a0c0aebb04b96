"""The smaller things that hold state: iterators, v1's `param` and `SecMan`, and a few functions."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from .._credentials import Grant
from .._wire.values import Tagged
from .proxy import Proxy, overrides

if TYPE_CHECKING:
    from .generation import Generation


@overrides
class Iterator(Proxy):
    """Any class named like one. Unless it is resident, a worker has read it to the end."""

    _items: list[Any] | None = None  # last first
    _ending: Exception
    _done = False

    def __iter__(self) -> Any:
        return self

    def __next__(self, *mode: Any, **keywords: Any) -> Any:
        if self._items is None:
            return self._call_real("__next__")
        try:
            return self._items.pop()
        except IndexError:
            ending, self._done = self._ending, True
        stop = isinstance(ending, StopIteration)
        self._ending = StopIteration(*ending.args if stop else ())
        raise ending

    def _wire(self) -> Tagged:
        if self._items is None:
            return Proxy._wire(self)
        return Tagged("iterator", list(iter(self.__next__, None)))


@overrides
class QueryIterator(Iterator):
    def nextAdsNonBlocking(self) -> list[Any]:
        return list(self)

    def done(self) -> bool:
        return self._done

    def watch(self) -> int:
        return -1 if self._done else _always_ready()


@cache
def _always_ready() -> int:
    """The end of a pipe, which `epoll` accepts where it does not a file."""
    readable, writable = os.pipe()
    os.write(writable, b"x")
    return readable


@overrides
class _Param(Proxy):
    def update(self, source: Any) -> None:
        for key, value in source.items() if hasattr(source, "items") else source:
            self._call_real("__setitem__", key, value)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key in self:  # type: ignore[operator]
            return self._call_real("__getitem__", key)
        self._call_real("__setitem__", key, default)
        return default


@overrides
class SecMan(Proxy):
    """Inside its block, a thread's calls go to workers that are inside one like it."""

    def __enter__(self) -> Any:
        self._generation.context.managers += (self,)
        return self

    def __exit__(self, kind: Any, *details: Any) -> bool:
        context = self._generation.context
        context.managers = tuple(each for each in context.managers if each is not self)
        self._proxy_steps = ()
        return kind is None

    def _grant(self) -> Grant:
        return Grant(
            repr(self._proxy_steps), {}, [("dropin.settings:enter_security", [self._proxy_steps])]
        )


@overrides
class htcondor:
    @staticmethod
    def send_alive(
        generation: Generation, ad: Any = None, pid: Any = None, timeout: Any = None
    ) -> Any:
        """The process that is alive is the caller's, not the worker's."""
        args = ad, os.getpid() if pid is None else pid, timeout
        return generation.call(Tagged("name", "htcondor"), "htcondor", "send_alive", args, {})

    @staticmethod
    def poll(generation: Generation, queries: Iterable[Any], timeout_ms: int = 20000) -> Any:
        """Each query is complete already."""
        polled = object.__new__(generation.find("htcondor.BulkQueryIterator"))
        polled._items = [query for query in queries if not query.done()][::-1]
        polled._ending = StopIteration("All ads are processed")
        return polled
