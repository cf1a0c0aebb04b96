"""The smaller things that hold state: iterators, settings, `Collector`, `SecMan` and functions."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from .._client.context import Grant
from .._wire import dropin_operations as ops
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
class RemoteParam(Proxy):
    """The bindings read back what was written, although the daemon shows it only once reconfigured.

    v2 remembers that in its fields. v1 remembers it out of a worker's sight, so we do it here.
    """

    _proxy_written: dict[str, Any] = {}  # noqa: RUF012 (it is replaced, and never changed)

    def update(self, /, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self._call_real("__setitem__", key, value)

    def _call_real(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        written = self._proxy_written
        if args and isinstance(args[0], str) and args[0] in written:
            if name in ("__getitem__", "get", "setdefault", "__contains__"):
                return name == "__contains__" or written[args[0]]
        if written and name in ("keys", "__iter__", "__len__"):
            keys = list(dict.fromkeys([*Proxy._call_real(self, "keys"), *written]))
            return {"keys": keys, "__iter__": iter(keys), "__len__": len(keys)}[name]
        missing = name == "setdefault" and args and not self._call_real("__contains__", args[0])
        result = Proxy._call_real(self, name, *args, **kwargs)
        if self._generation.v1 and (name == "__setitem__" or missing):
            self._proxy_written = {**written, args[0]: result if missing else args[1]}
        elif name == "refresh":
            self._proxy_written = {}
        return list({**dict(result), **written}.items()) if written and name == "items" else result


@overrides
class Collector(Proxy):
    _proxy_default = ""  #: the collectors that the settings named, if the caller named none

    def _call_real(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Asked for no daemon by name, a default Collector finds the local one.

        Ours is built with the names of its collectors, and v1 has no way to mark that as default.
        """
        generation = self._generation
        nameless = not (args[1] if len(args) > 1 else kwargs.get("name"))
        if generation.v1 and self._proxy_default and name in ("locate", "directQuery") and nameless:
            origin = generation.pack(["__call__", [], {}])
            default = Tagged("object", [self._proxy_path, b"", origin, {}, []])
            return generation.call(default, self._proxy_path, name, args, kwargs)
        return Proxy._call_real(self, name, *args, **kwargs)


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
        return Grant(repr(self._proxy_steps), {}, [ops.enter_security(list(self._proxy_steps))])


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
