"""Have a worker make a call of the bindings, in the way that this particular call needs.

The table in `_daemons/worker/replays.py` says whether a call may be replayed, and what it changes.
From that and from the call's receiver, this file chooses the worker's operation, the lane, and
whether a worker must be leased.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from .._core.client import Caller
from .._core.plans import Lane, crashed
from .._core.wire.protocol import Replay
from .._core.wire.values import Tagged, encode
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.replays import Effect, rule_for
from . import settings
from .dispatcher import Dispatcher, LeasedWorker, result_of
from .values import LentFile, extend
from .worker import invoking
from .worker.arguments import MethodCall
from .worker.returning import Constructed, Returned

#: Calls whose result holds a connection, a lock or a claim, and so gets a worker to itself.
_NEED_LEASE = {
    "Claim()",
    "LogReader()",
    "TokenRequest()",
    "Schedd.negotiate",
    "htcondor.lock",
    "htcondor.read_events",
}
#: The methods of those results that wait for the outside world, however long that takes.
_WAITING_METHODS = {"__next__", "poll", "result", "wait"}


class Receiver(NamedTuple):
    """What a call is made on."""

    value: object  #: a proxy, or a tagged value that a worker turns into the real object
    path: str  #: of its class, or of the module or class that has the function
    leased: LeasedWorker | None = None  #: the worker that holds the real object
    location: Mapping[str, str] | None = None  #: if it is a Schedd


class Outcome(NamedTuple):
    """A worker's reply, with what the caller needs to bring its proxies and files up to date."""

    returned: Returned
    effect: Effect
    packed_call: bytes
    files: list[LentFile]
    leased: LeasedWorker | None  #: the worker that holds the real result


def construct(
    dispatcher: Dispatcher, path: str, call: MethodCall
) -> tuple[Constructed, LeasedWorker | None]:
    """What a new proxy must keep, and the worker that holds the real object, if one must."""
    owner = path.rpartition(".")[2]
    label = _label(owner, call.name)
    leased = None
    if label in _NEED_LEASE:
        leased = LeasedWorker(dispatcher.client)
    invocation = invoking.construct(path, dispatcher.pack(call), bool(leased))
    caller = dispatcher.caller(label, leased, lane=_lane(path))
    plan = caller.plan(invocation.replayed_as(rule_for(owner, call.name).replay))
    made: Constructed = result_of(dispatcher.wait(caller, plan))
    if made.default_daemon:  # Name the daemon, so that later settings cannot choose another.
        others = {keyword: each for keyword, each in call.kwargs.items() if each}
        named = MethodCall(call.name, [made.default_daemon, *call.args[1:]], others)
        made = made._replace(origin=dispatcher.pack(named))
    return made, leased


def send(dispatcher: Dispatcher, receiver: Receiver, call: MethodCall) -> Outcome:
    """Have a worker call a method or a function."""
    owner = receiver.path.rpartition(".")[2]
    row = _row_name(call)
    rule = rule_for(owner, row)
    if rule.effect is Effect.SETTING:
        result = settings.change(dispatcher, receiver.value, call)
        return Outcome(Returned(result), rule.effect, b"", [], None)

    files: list[LentFile] = []
    packed = dispatcher.pack(call, files)
    label = _label(owner, call.name)
    leased = receiver.leased
    if leased and leased.lost:
        error = crashed(f"this {owner} was lost with its worker", leased.lost)
        raise dispatcher.catalogue.catchable(error)
    if label in _NEED_LEASE:
        leased = LeasedWorker(dispatcher.client)
    replay = rule.replay
    hang_timeout = None
    if leased:
        replay = Replay.ONCE  # No other worker has the real object.
        if call.name in _WAITING_METHODS:
            hang_timeout = math.inf
    makes_files = rule.effect is not Effect.NOTHING or owner == "Submit"

    if receiver.location:
        to_schedd = dispatcher.schedd_caller(
            label, receiver.location, leased, makes_files=makes_files
        )
        returned = _on_schedd(dispatcher, to_schedd, row, packed, replay)
        return Outcome(returned, rule.effect, packed, files, leased)

    lane = _lane(receiver.path, call.name)
    caller = dispatcher.caller(
        label, leased, lane=lane, hang_timeout=hang_timeout, makes_files=makes_files
    )
    packed_receiver = _packed_receiver(dispatcher, receiver)
    if owner == "Collector":
        invocation = invoking.on_collector(packed_receiver, packed)
        returned = dispatcher.wait(caller, caller.plan(invocation.replayed_as(replay)))
    else:
        # The worker need not watch for changes to an ad, which makes its own changes, nor for
        # those of a call that its proxy remembers whole.
        watched = receiver.path.startswith("htcondor") and rule.effect is not Effect.OWN_OBJECT
        returned = _invoke(dispatcher, caller, packed_receiver, packed, replay, watched)
    return Outcome(returned, rule.effect, packed, files, leased)


def _on_schedd(
    dispatcher: Dispatcher, caller: ScheddCaller, row: str, call: bytes, replay: Replay
) -> Returned:
    if replay is Replay.READ or caller.lease:
        invocation = invoking.on_schedd(caller.schedd, call, bool(caller.lease))
        return dispatcher.wait(caller, caller.plan(invocation.replayed_as(replay)))
    plan = caller.write(lambda to: invoking.change_on_schedd(to, call, row).replayed_as(replay))
    returned = dispatcher.wait(caller, plan)
    if returned is None:  # The call is a replayed edit that found no job.
        return Returned(_nothing_edited(dispatcher))
    return returned


def _nothing_edited(dispatcher: Dispatcher) -> object:
    """What `edit` would return for a count of 0."""
    if not dispatcher.v1:
        return 0
    answers = {"__int__": 0, "__str__": "edited 0 jobs"}
    return dispatcher.catalogue.blank("htcondor.EditResult", _answers=answers)


def _invoke(
    dispatcher: Dispatcher,
    caller: Caller,
    receiver: bytes,
    call: bytes,
    replay: Replay,
    watched: bool,
) -> Returned:
    """A worker cannot call back, so an evaluation starts again after each registered function."""
    answers: list[object] = []
    packed_answers = b""
    while True:
        invocation = invoking.invoke(receiver, call, bool(caller.lease), watched, packed_answers)
        reply = dispatcher.wait(caller, caller.plan(invocation.replayed_as(replay)))
        if isinstance(reply, Returned):
            return reply
        if replay not in (Replay.READ, Replay.HARMLESS):
            raise dispatcher.catalogue.exception()(
                f"{caller.what} needs the registered function {reply.function!r}, which a worker "
                "cannot call, and it is not safe to repeat with that function's result"
            )
        args, kwargs = caller.client.decoder.decode(reply.arguments)
        answers.append(dispatcher.functions[reply.function](*args, **kwargs))
        packed_answers = dispatcher.pack(answers)


def _packed_receiver(dispatcher: Dispatcher, receiver: Receiver) -> bytes:
    if type(receiver.value) is Tagged and receiver.value.tag == "name":
        return _packed_name(receiver.path)
    return dispatcher.pack(receiver.value)


@cache
def _packed_name(path: str) -> bytes:
    return encode(Tagged("name", path), extend)


def _row_name(call: MethodCall) -> str:
    """The call's name in the table of replays, where `act` has a row for each action."""
    if call.name == "act":
        action = getattr(call.argument(0, "action"), "name", "")
        if action:
            return f"act:{action}"
    return call.name


def _label(owner: str, name: str) -> str:
    """The call's name in errors and logs."""
    if name == "__call__":
        return f"{owner}()"
    return f"{owner}.{name}"


def _lane(path: str, name: str = "") -> Lane | None:
    """The daemon that a call may wait for. A call with none is not held up by a stalled daemon."""
    package, _, owner = path.partition(".")
    if package == "classad" or owner in ("Submit", "_Param") or name in ("log", "version"):
        return None
    return Lane(path)
