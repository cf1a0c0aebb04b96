"""What calls to daemons other than the schedd need beyond being sent to a worker.

A worker is not the program's process, so these supply what the bindings would take from that: the
default collector, the identity of a `with SecMan()` block, and the process id.
"""

from __future__ import annotations

import os

from .._core.client import Grant
from .._core.wire.values import Tagged
from .dispatcher import Dispatcher
from .proxy import Proxy, call_function, call_real
from .routing import Receiver
from .worker import configuring
from .worker.arguments import MethodCall, Recipe


class Collector(Proxy):
    _proxy_default = ""  #: the collectors that the settings named, if the caller named none

    def _call_real(self, name: str, /, *args: object, **kwargs: object) -> object:
        """Asked for no daemon by name, a default Collector finds the local daemon.

        Ours is built with the names of its collectors, and v1 has no way to mark such a Collector
        as the default. So v1 makes that call on a new `Collector()`.
        """
        dispatcher = self._proxy_dispatcher
        call = MethodCall(name, args, kwargs)
        locates_local = name in ("locate", "directQuery") and not call.argument(1, "name")
        if not (dispatcher.v1 and self._proxy_default and locates_local):
            return Proxy._call_real(self, name, *args, **kwargs)
        no_arguments = dispatcher.pack(MethodCall("__call__", [], {}))
        default = Recipe(self._proxy_path, b"", no_arguments, {}, [])
        return call_real(dispatcher, Receiver(Tagged("object", list(default)), default.path), call)


class SecMan(Proxy):
    """Inside its `with` block, a thread's calls go to workers that are inside one like it."""

    def __enter__(self) -> object:
        self._proxy_dispatcher.blocks.security_managers += (self,)
        return self

    def __exit__(self, exc_type: object, *details: object) -> bool:
        blocks = self._proxy_dispatcher.blocks
        others = [manager for manager in blocks.security_managers if manager is not self]
        blocks.security_managers = tuple(others)
        Proxy._proxy_changes.cell(self).update(lambda _: ())
        return exc_type is None

    def _grant(self) -> Grant:
        """The identity that this object's settings give now. It lets a SecMan be credentials."""
        changes = list(self._proxy_changes)
        return Grant(repr(changes), {}, [configuring.enter_security(changes)])


def send_alive(
    dispatcher: Dispatcher, ad: object = None, pid: object = None, timeout: object = None
) -> object:
    """The process that is alive is the caller's, not the worker's."""
    if pid is None:
        pid = os.getpid()
    return call_function(dispatcher, "htcondor", MethodCall("send_alive", (ad, pid, timeout), {}))
