"""Remember the outcome of a call that a program repeats, such as reading a setting."""

from __future__ import annotations

from .._wire import dropin_operations as ops
from .._wire.dropin_messages import Steady
from .._wire.messages import AnyValue
from .._wire.method_calls import MethodCall
from .._wire.values import Tagged
from .calls import Receiver
from .gateway import Gateway
from .proxy import Proxy, call_real

_PLAIN = frozenset([str, type(None), int, bool])
_SEEN_ONCE = object()


def call(
    gateway: Gateway,
    path: str,
    name: str,
    args: tuple[object, ...],
    kwargs: dict[str, object],
    instance: Proxy | None = None,
) -> AnyValue:
    """Call a method of what `path` names, which is a class or else `instance`.

    The call must change nothing, and its caller must not change the result.
    """
    if not kwargs and _PLAIN.issuperset(kinds := tuple(map(type, args))):
        entries, key = gateway.client.memory.entries(), (path, name, args, kinds)
        known = entries.get(key)
        if known is _SEEN_ONCE:
            packed = gateway.pack(Tagged("name", path)), gateway.pack(MethodCall(name, args, {}))
            known = entries[key] = gateway.ask(ops.try_steady(*packed), path) or False
        if type(known) is Steady:
            if known.key_error is not None:
                raise KeyError(*known.key_error)
            return known.result
        entries.setdefault(key, _SEEN_ONCE)
    receiver = (
        instance._receiver() if instance is not None else Receiver(Tagged("name", path), path)
    )
    return call_real(gateway, receiver, MethodCall(name, args, kwargs))
