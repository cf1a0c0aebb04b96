"""The smaller things that hold state: iterators, settings, `Collector`, `SecMan` and functions."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cache

from .._core.context import Grant
from .._core.wire.protocol import AnyValue
from .._core.wire.values import Tagged
from . import repeats
from .calls import Receiver
from .changing import Changing
from .gateway import Gateway
from .proxy import Proxy, call_function, call_real
from .worker import configuring
from .worker.arguments import MethodCall, Recipe


class Iterator(Proxy):
    """Every class whose name ends so. A worker has read it to the end, unless it is pinned."""

    _items: list[object] | None = None  # last first
    _ending: Exception
    _done = False

    def __iter__(self) -> Iterator:
        return self

    def __next__(self, *mode: object, **keywords: object) -> object:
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


class QueryIterator(Iterator):
    def nextAdsNonBlocking(self) -> list[object]:
        return list(self)

    def done(self) -> bool:
        return self._done

    def watch(self) -> int:
        return -1 if self._done else _always_ready()


@cache
def _always_ready() -> int:
    """A descriptor that is always readable. It is a pipe, since `epoll` refuses a file."""
    readable, writable = os.pipe()
    os.write(writable, b"x")
    return readable


class _Param(Proxy):
    def _call_real(self, name: str, /, *args: object, **kwargs: object) -> AnyValue:
        if name in ("__getitem__", "get", "__contains__"):
            return repeats.call(self._gateway, "htcondor.param", name, args, kwargs, self)
        return Proxy._call_real(self, name, *args, **kwargs)

    def update(self, source: AnyValue) -> None:
        for key, value in source.items() if hasattr(source, "items") else source:
            self._call_real("__setitem__", key, value)

    def setdefault(self, key: object, default: object = None) -> object:
        """It is logged as a default, so that it cannot overwrite a write that overlaps it."""
        before = self._gateway.client.context.settings
        if key in self:  # type: ignore[operator]
            return self._call_real("__getitem__", key)
        self._call_real("setdefault", key, default)
        if self._gateway.client.context.settings[:-1] == before:
            return default
        return self._call_real("get", key, default)  # Another write may have come first.


class RemoteParam(Proxy):
    """The bindings read back what was written, although the daemon shows it only once reconfigured.

    v2 remembers that in its fields. v1 remembers it out of a worker's sight, so we do it here.
    """

    _proxy_written: Changing[dict[str, object]] = Changing({})

    def update(self, /, *args: AnyValue, **kwargs: object) -> None:
        for key, value in dict(*args, **kwargs).items():
            self._call_real("__setitem__", key, value)

    def _call_real(self, name: str, /, *args: AnyValue, **kwargs: object) -> object:
        written = self._proxy_written
        if args and isinstance(args[0], str) and args[0] in written:
            if name in ("__getitem__", "get", "setdefault", "__contains__"):
                return name == "__contains__" or written[args[0]]
        if written and name in ("keys", "__iter__", "__len__"):
            keys = list(dict.fromkeys([*Proxy._call_real(self, "keys"), *written]))
            return {"keys": keys, "__iter__": iter(keys), "__len__": len(keys)}[name]
        missing = name == "setdefault" and args and not self._call_real("__contains__", args[0])
        result = Proxy._call_real(self, name, *args, **kwargs)
        cell = RemoteParam._proxy_written.cell(self)
        if self._gateway.v1 and name == "__setitem__":
            cell.update(lambda latest: {**latest, args[0]: args[1]})
        elif self._gateway.v1 and missing:
            cell.update(lambda latest: {**latest, args[0]: result})
        elif name == "refresh":
            cell.update(lambda _: {})
        return list({**dict(result), **written}.items()) if written and name == "items" else result


class Collector(Proxy):
    _proxy_default = ""  #: the collectors that the settings named, if the caller named none

    def _call_real(self, name: str, /, *args: object, **kwargs: object) -> object:
        """Asked for no daemon by name, a default Collector finds the local one.

        Ours is built with the names of its collectors, and v1 has no way to mark that as default.
        """
        gateway, call = self._gateway, MethodCall(name, args, kwargs)
        locates_local = name in ("locate", "directQuery") and not call.argument(1, "name")
        if not (gateway.v1 and self._proxy_default and locates_local):
            return Proxy._call_real(self, name, *args, **kwargs)
        default = Recipe(
            self._proxy_path, b"", gateway.pack(MethodCall("__call__", [], {})), {}, []
        )
        return call_real(gateway, Receiver(Tagged("object", list(default)), default.path), call)


class SecMan(Proxy):
    """Inside its `with` block, a thread's calls go to workers that are inside one like it."""

    def __enter__(self) -> object:
        self._gateway.blocks.security_managers += (self,)
        return self

    def __exit__(self, kind: object, *details: object) -> bool:
        blocks = self._gateway.blocks
        blocks.security_managers = tuple(m for m in blocks.security_managers if m is not self)
        Proxy._proxy_changes.cell(self).update(lambda _: ())
        return kind is None

    def _grant(self) -> Grant:
        changes = list(self._proxy_changes)
        return Grant(repr(changes), {}, [configuring.enter_security(changes)])


def send_alive(
    gateway: Gateway, ad: object = None, pid: object = None, timeout: object = None
) -> object:
    """The process that is alive is the caller's, not the worker's."""
    args = ad, os.getpid() if pid is None else pid, timeout
    return call_function(gateway, "htcondor", MethodCall("send_alive", args, {}))


def poll(gateway: Gateway, queries: Iterable[QueryIterator], timeout_ms: int = 20000) -> object:
    """There is nothing to wait for, since each query was read to its end when it was made."""
    unread = [query for query in queries if not query.done()]
    ending = StopIteration("All ads are processed")
    return gateway.catalogue.blank(
        "htcondor.BulkQueryIterator", _items=unread[::-1], _ending=ending
    )
