"""Make any call of the bindings."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import NamedTuple

from ..._ads.worker import AnswerNeeded, registered
from ..._core.wire.operations import Replay, operation
from ..._core.wire.protocol import AnyValue
from ..._core.wire.values import Tagged, encode, record
from ..._core.worker import codec
from ..._core.worker.bindings import bindings, resolve
from ..._daemons.worker import constraints
from ..._daemons.worker.calling import with_collector, with_schedd
from ..._daemons.worker.locating import Located, ScheddRef
from ..._daemons.worker.replays import change_jobs, rule_for
from . import locations
from .arguments import MethodCall, make_call, unpack, unpack_call
from .changes import Watch
from .remembered import remembered
from .returning import (
    Change,
    Constructed,
    Returned,
    plain_fields,
    portable,
    reporting,
    whole_fields,
)

#: The position of the constraint among the arguments of a Schedd's methods.
_CONSTRAINED = {"query": 0, "xquery": 0, "history": 0, "jobEpochHistory": 0, "edit": 0, "act": 1}


@record
class Repeated(NamedTuple):
    """An outcome that a repeated call had several times in a row."""

    result: AnyValue
    key_error: list[AnyValue] | None  #: If it raises `KeyError`, the arguments of that.
    times: int


@record
class Operands(NamedTuple):
    receiver: bytes
    call: bytes


@operation(Replay.ONCE)
def invoke(
    receiver: bytes, call: bytes, pinned: bool, watched: bool, answers: bytes
) -> Returned | AnswerNeeded:
    """Call a method or a function.

    A `pinned` worker keeps the result. The reply to a `watched` call says what it changed in the
    objects involved. `answers` is the packed list of what the program's registered functions have
    returned so far in this evaluation, or empty.
    """
    registered.answers, registered.answer_needed = unpack(answers) if answers else [], None
    try:
        returned = _call(lambda: unpack(receiver), call, pinned, watched)
    except Exception:
        if not registered.answer_needed:
            raise
    return registered.answer_needed or returned


def _call(receiver: Callable[[], object], packed: bytes, pinned: bool, watched: bool) -> Returned:
    changes: list[Change] = []

    def action() -> object:
        target, call = receiver(), unpack_call(packed)
        if isinstance(target, bindings.htcondor.Schedd):
            call = _with_shallow_constraint(call)
        watch = Watch(target, call) if watched else None
        result = portable(getattr(target, call.name)(*call.args, **call.kwargs), pinned)
        changes.extend(watch.changes() if watch else ())
        return result

    returned = reporting(action)
    return returned._replace(changes=changes) if changes else returned


def _with_shallow_constraint(call: MethodCall) -> MethodCall:
    if call.name not in _CONSTRAINED:
        return call
    args, kwargs, position = list(call.args), dict(call.kwargs), _CONSTRAINED[call.name]
    if position < len(args) and isinstance(args[position], str):
        args[position] = constraints.shallow(args[position])
    for name in kwargs.keys() & {"constraint", "job_spec"}:
        if isinstance(kwargs[name], str):
            kwargs[name] = constraints.shallow(kwargs[name])
    return MethodCall(call.name, args, kwargs)


@operation(Replay.READ)
def repeat_call(receiver: bytes, call: bytes, times: int) -> list[Repeated]:
    """The outcomes of making a call so many times. There are none if it fails or warns."""
    name, args, kwargs = unpack_call(call)
    method = getattr(unpack(receiver), name)

    def outcome(_: int) -> object:
        try:
            return method(*args, **kwargs)
        except KeyError as error:
            return error

    def counted(run: list[object]) -> Repeated:
        if isinstance(run[0], KeyError):
            return Repeated(None, list(run[0].args), len(run))
        return Repeated(portable(run[0]), None, len(run))

    with suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("error")
        registered.answers, registered.answer_needed = [], None
        runs = [counted(list(run)) for _, run in groupby(map(outcome, range(times)), repr)]
        return [] if registered.answer_needed else runs
    return []


@operation(Replay.ONCE)
def on_schedd(schedd: ScheddRef, call: bytes, pinned: bool) -> Returned:
    """Call a method of a Schedd. An error's kind says whether the network is to blame."""
    return with_schedd(schedd, lambda found: _call(lambda: found.schedd, call, pinned, True))


@operation(Replay.ONCE)
def change_on_schedd(schedd: ScheddRef, call: bytes, name: str) -> Returned | None:
    """Like `on_schedd`, for the change that has this name in the table of replays.

    The result is None if the call is a replayed edit that found no job.
    """
    jobs = None
    if name == "edit":
        jobs = partial(_constraint_in, call, 0)
    elif name.startswith("act:"):
        jobs = partial(_constraint_in, call, 1)

    def change(found: Located) -> Returned:
        return _call(lambda: found.schedd, call, False, True)

    return change_jobs(schedd, rule_for("Schedd", name), jobs, change)


def _constraint_in(call: bytes, position: int) -> str:
    """A constraint for the jobs that a call names, by ids or by a constraint."""
    jobs = unpack_call(call).argument(position, "job_spec")
    if isinstance(jobs, list):
        return constraints.of_ids([str(each) for each in jobs])
    if jobs is None or not str(jobs):
        return "true"
    if re.fullmatch(r"\d+(\.\d+)?", str(jobs)):
        return constraints.of_ids([str(jobs)])
    return constraints.shallow(str(jobs))


@operation(Replay.ONCE)
def on_collector(receiver: bytes, call: bytes) -> Returned:
    """Call a method of a Collector. An error's kind says whether the network is to blame."""
    return with_collector(None, lambda _: _call(lambda: unpack(receiver), call, False, True))


@operation(Replay.ONCE)
def construct(path: str, call: bytes, pinned: bool) -> Returned:
    """Call a constructor. The result is a `Constructed`. A `pinned` worker keeps the object."""

    def action() -> Constructed:
        built = make_call(resolve(path), call)
        if pinned:
            return Constructed(remembered.pin(built), {})
        if (fields := whole_fields(built)) is not None:
            made = Constructed(b"", fields)
        else:
            public = {k: v for k, v in plain_fields(built).items() if not k.startswith("_")}
            made = Constructed(call, public)
        if path == "htcondor.Schedd":
            return made._replace(location=locations.of_schedd(built, unpack_call(call)))
        if path in locations.DAEMONS:
            return made._replace(default_daemon=locations.default(built, unpack_call(call)))
        return made

    return reporting(action)


@operation(Replay.READ)
def change_ad(call: bytes) -> Returned:
    """Call a method of an empty ad. The result is a list of the method's result and that ad."""
    ad = bindings.classad.ClassAd()
    return reporting(lambda: [make_call(ad, call), ad])


@operation(Replay.READ)
def combine(printed: Operands, enclosed: Operands) -> Returned:
    """Apply an operator of v1 to expressions, given as they print and in parentheses.

    v1 prints `(a + 1) * 2` without the parentheses. So the first form gives the text that the
    result prints as, and the second gives a text that parses to the right tree.
    """

    def action() -> object:
        shown, exact = (make_call(unpack(each.receiver), each.call) for each in (printed, enclosed))
        if type(shown).__name__ != "ExprTree":
            return exact
        return Tagged("expression", [repr(shown), repr(exact)])

    return reporting(action)


@operation(Replay.READ)
def check_pickle(receiver: bytes) -> None:
    """Raise what pickling the real object raises, if anything."""
    import pickle  # It is slow to import, and few workers need it.

    pickle.dumps(unpack(receiver))


@operation(Replay.READ)
def register(name: str, wants_state: bool) -> None:
    """Register a stand-in for a ClassAd function of the program's. See `AnswerNeeded`."""

    def answer(args: object, kwargs: dict[str, object]) -> object:
        if registered.answers:
            return registered.answers.pop(0)
        if not registered.answer_needed:  # The arguments are packed now, while they are alive.
            registered.answer_needed = AnswerNeeded(name, encode([args, kwargs], codec.extend))
        return None

    def plain(*args: object) -> object:
        return answer(args, {})

    def with_state(*args: object, **keywords: object) -> object:
        return answer(args, keywords)

    bindings.classad.register(with_state if wants_state else plain, name)
