"""Have a worker make a call, with the rule for replays and the operation that the call needs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from .._core.client import Caller
from .._core.plans import Lane
from .._core.retry import crashed
from .._core.wire.operations import Replay
from .._core.wire.values import Tagged, encode
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.replays import Effect, rule_for
from . import settings
from .gateway import Gateway, PinnedWorker, result_of
from .values import Borrowed, extend
from .worker import invoking
from .worker.arguments import MethodCall
from .worker.returning import Constructed, Returned

#: Calls whose result holds a connection, a lock or a claim. It gets a worker to itself.
_PINNING = {
    *("Claim()", "TokenRequest()", "LogReader()"),
    *("Schedd.negotiate", "htcondor.lock", "htcondor.read_events"),
}
#: The methods of those results that wait for the outside world, however long that takes.
_WAITING = {"__next__", "poll", "result", "wait"}


class Receiver(NamedTuple):
    """What a call is made on."""

    value: object  #: a proxy, or a tagged value that a worker turns into the real object
    path: str  #: of its class, or of the module or class that has the function
    pinned: PinnedWorker | None = None  #: the worker that holds the real object
    location: Mapping[str, str] | None = None  #: if it is a Schedd


class Outcome(NamedTuple):
    returned: Returned
    effect: Effect
    packed_call: bytes
    files: list[Borrowed]
    pinned: PinnedWorker | None  #: the worker that holds the real result


def construct(
    gateway: Gateway, path: str, call: MethodCall
) -> tuple[Constructed, PinnedWorker | None]:
    """What a new proxy must keep, and the worker that holds the real object, if one must."""
    owner = path.rpartition(".")[2]
    label = _label(owner, call.name)
    pinned = PinnedWorker(gateway.client) if label in _PINNING else None
    invocation = invoking.construct(path, gateway.pack(call), bool(pinned))
    caller = gateway.caller(label, pinned, lane=_lane(path))
    plan = caller.plan(invocation.replayed_as(rule_for(owner, call.name).replay))
    made: Constructed = result_of(gateway.wait(caller, plan))
    if made.default_daemon:  # Later settings must not choose another daemon.
        others = {keyword: each for keyword, each in call.kwargs.items() if each}
        named = MethodCall(call.name, [made.default_daemon, *call.args[1:]], others)
        made = made._replace(origin=gateway.pack(named))
    return made, pinned


def send(gateway: Gateway, receiver: Receiver, call: MethodCall) -> Outcome:
    owner, name = receiver.path.rpartition(".")[2], call.name
    action = getattr(call.argument(0, "action"), "name", "") if name == "act" else ""
    row = f"{name}:{action}" if action else name
    replay, effect, *_ = rule_for(owner, row)
    if effect is Effect.SETTING:
        result = settings.change(gateway, receiver.value, call)
        return Outcome(Returned(result), effect, b"", [], None)
    files: list[Borrowed] = []
    packed, label, pinned = gateway.pack(call, files), _label(owner, name), receiver.pinned
    if pinned and pinned.lost:
        error = crashed(f"this {owner} was lost with its worker", pinned.lost)
        raise gateway.catalogue.catchable(error)
    if label in _PINNING:
        pinned = PinnedWorker(gateway.client)
    rule = Replay.ONCE if pinned else replay
    makes_files = effect is not Effect.NOTHING or owner == "Submit"
    if receiver.location:
        to_schedd = gateway.schedd_caller(label, receiver.location, pinned, makes_files=makes_files)
        returned = _on_schedd(gateway, to_schedd, row, packed, rule)
        return Outcome(returned, effect, packed, files, pinned)
    patience = math.inf if pinned and name in _WAITING else None
    lane = _lane(receiver.path, name)
    caller = gateway.caller(
        label, pinned, lane=lane, hang_timeout=patience, makes_files=makes_files
    )
    if owner == "Collector":
        invocation = invoking.on_collector(_packed(gateway, receiver), packed)
        returned = gateway.wait(caller, caller.plan(invocation.replayed_as(rule)))
    else:
        # Ads make their own changes, and a proxy remembers the calls that change only itself.
        watched = receiver.path.startswith("htcondor") and effect is not Effect.OWN_OBJECT
        returned = _invoke(gateway, caller, _packed(gateway, receiver), packed, rule, watched)
    return Outcome(returned, effect, packed, files, pinned)


def _packed(gateway: Gateway, receiver: Receiver) -> bytes:
    is_named = type(receiver.value) is Tagged and receiver.value.tag == "name"
    return _packed_name(receiver.path) if is_named else gateway.pack(receiver.value)


@cache
def _packed_name(path: str) -> bytes:
    return encode(Tagged("name", path), extend)


def _on_schedd(
    gateway: Gateway, caller: ScheddCaller, name: str, call: bytes, rule: Replay
) -> Returned:
    if rule is Replay.READ or caller.lease:
        plan = caller.plan(
            invoking.on_schedd(caller.schedd, call, bool(caller.lease)).replayed_as(rule)
        )
        return gateway.wait(caller, plan)
    change = caller.write(lambda to: invoking.change_on_schedd(to, call, name).replayed_as(rule))
    return gateway.wait(caller, change) or Returned(_nothing_edited(gateway))


def _nothing_edited(gateway: Gateway) -> object:
    """What `edit` would return for a count of 0."""
    answers = {"__int__": 0, "__str__": "edited 0 jobs"}
    return gateway.catalogue.blank("htcondor.EditResult", _answers=answers) if gateway.v1 else 0


def _invoke(
    gateway: Gateway, caller: Caller, receiver: bytes, call: bytes, rule: Replay, watched: bool
) -> Returned:
    """A worker cannot call back, so an evaluation starts again after each registered function."""
    answers: list[object] = []
    while True:
        packed = gateway.pack(answers) if answers else b""
        invocation = invoking.invoke(receiver, call, bool(caller.lease), watched, packed)
        reply = gateway.wait(caller, caller.plan(invocation.replayed_as(rule)))
        if isinstance(reply, Returned):
            return reply
        if rule not in (Replay.READ, Replay.HARMLESS):
            raise gateway.catalogue.exception()(
                f"{caller.what} needs the registered function {reply.function!r}, which a worker "
                "cannot call, and it is not safe to repeat with that function's result"
            )
        args, kwargs = caller.client.decoder.decode(reply.arguments)
        answers.append(gateway.functions[reply.function](*args, **kwargs))


def _label(owner: str, name: str) -> str:
    return f"{owner}()" if name == "__call__" else f"{owner}.{name}"


def _lane(path: str, name: str = "") -> Lane | None:
    """The daemon that a call may wait for. A call with none is not held up by a stalled daemon."""
    package, _, owner = path.partition(".")
    if package == "classad" or owner in ("Submit", "_Param") or name in ("log", "version"):
        return None
    return Lane(path)
