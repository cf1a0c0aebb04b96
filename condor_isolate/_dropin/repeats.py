"""Answer ahead a call that a program repeats, such as reading a setting.

A worker makes the call many times in a row, and each of its outcomes is given once. So a setting
that is chosen at random keeps its odds. They last no longer than the client's `Memory`.
"""

from __future__ import annotations

from .._core.wire.protocol import AnyValue
from .._core.wire.values import Tagged
from .calls import Receiver
from .gateway import Gateway
from .proxy import Proxy, call_real
from .worker import invoking
from .worker.arguments import MethodCall
from .worker.invoking import Repeated

_PLAIN = frozenset([str, type(None), int, bool])
# The batches grow, so that a program pays for only a few times as many calls as it makes.
_FIRST_BATCH, _GROWTH, _LARGEST_BATCH = 8, 4, 2048


class _Supply:
    """The outcomes of one call that have not been given yet."""

    __slots__ = ("next_batch", "outcomes")

    def __init__(self) -> None:
        self.outcomes: list[Repeated] = []  #: the last is given first
        self.next_batch = _FIRST_BATCH  #: 0 if the call fails or warns, and must be made singly

    def refill(self, gateway: Gateway, path: str, call: MethodCall) -> None:
        times = self.next_batch
        packed = gateway.pack(Tagged("name", path)), gateway.pack(call)
        runs = gateway.ask(invoking.repeat_call(*packed, times), path)
        self.next_batch = min(times * _GROWTH, _LARGEST_BATCH) if runs else 0
        for run in reversed(runs):
            self.outcomes += [run] * run.times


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
        supply: _Supply | None = entries.get(key)
        if supply is None:
            entries[key] = _Supply()
        else:
            if not supply.outcomes and supply.next_batch:
                supply.refill(gateway, path, MethodCall(name, args, {}))
            try:
                outcome = supply.outcomes.pop()
            except IndexError:  # There are none, or another thread took the last.
                pass
            else:
                if outcome.key_error is not None:
                    raise KeyError(*outcome.key_error)
                return outcome.result
    receiver = (
        instance._receiver() if instance is not None else Receiver(Tagged("name", path), path)
    )
    return call_real(gateway, receiver, MethodCall(name, args, kwargs))
