"""Make any call of the bindings."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby

from ..._wire.dropin_messages import AnswerNeeded, Change, Constructed, Operands, Repeated, Returned
from ..._wire.messages import ScheddRef
from ..._wire.method_calls import MethodCall
from ..._wire.values import Tagged, encode
from .. import bindings, codec, constraints
from .. import changes as pool_changes
from ..daemons import with_collector, with_schedd
from ..paths import resolve
from ..state import state
from . import locations
from .arguments import make_call, unpack, unpack_call
from .changes import Watch
from .results import plain_fields, portable, reporting, whole_fields

#: The position of the constraint among the arguments of a Schedd's methods.
_CONSTRAINED = {"query": 0, "xquery": 0, "history": 0, "jobEpochHistory": 0, "edit": 0, "act": 1}


def invoke(
    receiver: bytes, call: bytes, pinned: bool, watched: bool, answers: bytes
) -> Returned | AnswerNeeded:
    state.dropin.answers, state.dropin.answer_needed = unpack(answers) if answers else [], None
    try:
        returned = _call(lambda: unpack(receiver), call, pinned, watched)
    except Exception:
        if not state.dropin.answer_needed:
            raise
    return state.dropin.answer_needed or returned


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


def repeat_call(receiver: bytes, call: bytes, times: int) -> list[Repeated]:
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
        state.dropin.answers, state.dropin.answer_needed = [], None
        runs = [counted(list(run)) for _, run in groupby(map(outcome, range(times)), repr)]
        return [] if state.dropin.answer_needed else runs
    return []


def on_schedd(schedd: ScheddRef, call: bytes, pinned: bool) -> Returned:
    return with_schedd(schedd, lambda found: _call(lambda: found.schedd, call, pinned, True))


def edit(schedd: ScheddRef, call: bytes) -> Returned:
    return with_schedd(
        schedd,
        lambda found: _call(lambda: found.schedd, call, False, True),
        edited=_edited_jobs(call),
    )


def _edited_jobs(packed: bytes) -> str | list[str] | None:
    """The jobs that a call of `edit` names, as a constraint or as ids."""
    call = unpack_call(packed)
    return _job_spec(call.argument(0, "job_spec")) if call.name == "edit" else None


def may_release_again(schedd: ScheddRef, since: float, call: bytes) -> bool:
    jobs = _job_spec(unpack_call(call).argument(1, "job_spec"))
    if isinstance(jobs, list):
        jobs = constraints.of_ids(jobs)
    return pool_changes.may_release_again(schedd, since, jobs)


def _job_spec(jobs: object) -> str | list[str]:
    if isinstance(jobs, list):
        return [str(each) for each in jobs]
    text = "true" if jobs is None else str(jobs) or "true"
    return [text] if re.fullmatch(r"\d+(\.\d+)?", text) else text


def on_collector(receiver: bytes, call: bytes) -> Returned:
    return with_collector(None, lambda _: _call(lambda: unpack(receiver), call, False, True))


def construct(path: str, call: bytes, pinned: bool) -> Returned:
    def action() -> Constructed:
        built = make_call(resolve(path), call)
        if pinned:
            return Constructed(state.dropin.pin(built), {})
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


def change_ad(call: bytes) -> Returned:
    ad = bindings.classad.ClassAd()
    return reporting(lambda: [make_call(ad, call), ad])


def combine(printed: Operands, enclosed: Operands) -> Returned:
    def action() -> object:
        shown, exact = (make_call(unpack(each.receiver), each.call) for each in (printed, enclosed))
        if type(shown).__name__ != "ExprTree":
            return exact
        return Tagged("expression", [repr(shown), repr(exact)])

    return reporting(action)


def check_pickle(receiver: bytes) -> None:
    import pickle  # It is slow to import, and few workers need it.

    pickle.dumps(unpack(receiver))


def register(name: str, wants_state: bool) -> None:
    def answer(args: object, kwargs: dict[str, object]) -> object:
        if state.dropin.answers:
            return state.dropin.answers.pop(0)
        if not state.dropin.answer_needed:  # The arguments are packed now, while they are alive.
            state.dropin.answer_needed = AnswerNeeded(name, encode([args, kwargs], codec.extend))
        return None

    def plain(*args: object) -> object:
        return answer(args, {})

    def with_state(*args: object, **keywords: object) -> object:
        return answer(args, keywords)

    bindings.classad.register(with_state if wants_state else plain, name)
