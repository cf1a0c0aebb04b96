"""Make the program's calls of the bindings, other than those that queue jobs or change settings.

`invoke` makes any call, and `construct` makes an object. The operations for a Schedd or a Collector
also say what an error means, so that the parent can retry. Those at the end serve ClassAds.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from ..._ads.worker import AnswerNeeded, registered
from ..._core.wire.protocol import Replay, operation
from ..._core.wire.values import Tagged, encode, record
from ..._core.worker import codec
from ..._core.worker.runtime import bindings, resolve
from ..._daemons.worker import constraints
from ..._daemons.worker.calling import (
    Located,
    ScheddRef,
    forget_sessions,
    locating,
    with_collector,
    with_schedd,
)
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

    result: Any
    key_error: list[Any] | None  #: If it raises `KeyError`, the arguments of that.
    times: int


@record
class Operands(NamedTuple):
    """An operator's left side, and the call of the operator's method with the right side."""

    receiver: bytes
    call: bytes


@operation(Replay.ONCE)
def invoke(
    receiver: bytes, call: bytes, leased: bool, watched: bool, answers: bytes
) -> Returned | AnswerNeeded:
    """Call a method or a function.

    A `leased` worker keeps the result. The reply to a `watched` call says what it changed in the
    objects involved. `answers` is the packed list of what the program's registered functions have
    returned so far in this evaluation, or empty.
    """
    if answers:
        _expect_answers(unpack(answers))
    else:
        _expect_answers([])
    try:
        returned = _call(lambda: unpack(receiver), call, leased=leased, watched=watched)
    except Exception:
        if not registered.answer_needed:
            raise
    return registered.answer_needed or returned


def _expect_answers(answers: list[object]) -> None:
    """Start an evaluation, in which the program's registered functions give these answers."""
    registered.answers = answers
    registered.answer_needed = None


def _call(
    receiver: Callable[[], object], packed: bytes, *, leased: bool = False, watched: bool = True
) -> Returned:
    """Make a call. `receiver` builds the object late, so that its warnings are reported too."""
    changes: list[Change] = []

    def action() -> object:
        target = receiver()
        call = unpack_call(packed)
        if isinstance(target, bindings.htcondor.Schedd):
            call = _with_shallow_constraint(call)
        if call.name == "ping":
            forget_sessions()
        watch = None
        if watched:
            watch = Watch(target, call)
        method = getattr(target, call.name)
        result = portable(method(*call.args, **call.kwargs), leased)
        if watch is not None:
            changes.extend(watch.changes())
        return result

    returned = reporting(action)
    if changes:
        return returned._replace(changes=changes)
    return returned


def _with_shallow_constraint(call: MethodCall) -> MethodCall:
    """A Schedd's call, with its constraint passed through `constraints.shallow`."""
    if call.name not in _CONSTRAINED:
        return call
    args = list(call.args)
    kwargs = dict(call.kwargs)
    position = _CONSTRAINED[call.name]
    if position < len(args) and isinstance(args[position], str):
        args[position] = constraints.shallow(args[position])
    for name in kwargs.keys() & {"constraint", "job_spec"}:
        if isinstance(kwargs[name], str):
            kwargs[name] = constraints.shallow(kwargs[name])
    return MethodCall(call.name, args, kwargs)


@operation(Replay.ONCE)
def on_schedd(schedd: ScheddRef, call: bytes, leased: bool) -> Returned:
    """Call a method of a Schedd. An error's kind says whether the network is to blame."""
    return with_schedd(schedd, lambda found: _call(lambda: found.schedd, call, leased=leased))


@operation(Replay.ONCE)
def change_on_schedd(schedd: ScheddRef, call: bytes, name: str) -> Returned | None:
    """Like `on_schedd`, for the change that has this name in the table of replays.

    The result is None if the call is a replayed edit that found no job.
    """
    jobs = None
    if name == "edit":
        jobs = partial(_constraint_in, call, _CONSTRAINED["edit"])
    elif name.startswith("act:"):
        jobs = partial(_constraint_in, call, _CONSTRAINED["act"])

    def change(found: Located) -> Returned:
        return _call(lambda: found.schedd, call)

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
    return with_collector(lambda: unpack(receiver), lambda found: _call(lambda: found, call))


@operation(Replay.ONCE)
def construct(path: str, call: bytes, leased: bool) -> Returned:
    """Call a constructor. The result is a `Constructed`. A `leased` worker keeps the object."""

    def action() -> Constructed:
        built = make_call(resolve(path), call)
        if leased:
            return Constructed(remembered.keep(built), {})
        fields = whole_fields(built)
        if fields is not None:
            made = Constructed(b"", fields)
        else:
            fields = plain_fields(built)
            public = {name: value for name, value in fields.items() if not name.startswith("_")}
            made = Constructed(call, public)
        if path == "htcondor.Schedd":
            return made._replace(location=locations.of_schedd(built, unpack_call(call)))
        if path in locations.DAEMONS:
            return made._replace(default_daemon=locations.default(built, unpack_call(call)))
        return made

    if path == "htcondor.Schedd" and locations.is_default(unpack_call(call)):
        return locating(None, lambda: reporting(action))
    return reporting(action)


@operation(Replay.READ)
def check_pickle(receiver: bytes) -> None:
    """Raise what pickling the real object raises, if anything."""
    import pickle  # It is slow to import, and few workers need it.

    pickle.dumps(unpack(receiver))


@operation(Replay.READ)
def repeat_call(receiver: bytes, call: bytes, times: int) -> list[Repeated]:
    """The outcomes of making a call so many times. There are none if it fails or warns."""
    name, args, kwargs = unpack_call(call)
    method = getattr(unpack(receiver), name)

    def outcome() -> object:
        try:
            return method(*args, **kwargs)
        except KeyError as error:
            return error

    with suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("error")
        _expect_answers([])
        outcomes = (outcome() for _ in range(times))
        runs = [_counted(list(run)) for _, run in groupby(outcomes, key=repr)]
        if not registered.answer_needed:
            return runs
    return []


def _counted(run: list[object]) -> Repeated:
    """One record for a run of equal outcomes."""
    outcome = run[0]
    if isinstance(outcome, KeyError):
        return Repeated(None, list(outcome.args), len(run))
    return Repeated(portable(outcome), None, len(run))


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
        shown = make_call(unpack(printed.receiver), printed.call)
        exact = make_call(unpack(enclosed.receiver), enclosed.call)
        if type(shown).__name__ != "ExprTree":
            return exact
        return Tagged("expression", [repr(shown), repr(exact)])

    return reporting(action)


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

    # The bindings pass `state` only to a function whose signature can take it.
    if wants_state:
        bindings.classad.register(with_state, name)
    else:
        bindings.classad.register(plain, name)
