"""Make any call of the bindings. A call is a receiver and a *step*: name, args and kwargs."""

from __future__ import annotations

import os
import pickle
import re
import sys
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

from ..._wire.changes import Change
from ..._wire.jobs import SEPARATOR
from ..._wire.messages import ScheddRef
from ..._wire.values import Tagged, encode
from .. import bindings, codec
from ..daemons import with_collector, with_schedd
from . import locations, values
from .changes import Watch
from .values import portable, take, unpack

#: What the caller's functions have returned so far, in the evaluation at hand.
_answers: list[Any] = []
#: The calls of them that it made beyond those. Only the parent can run them.
_wanted: list[list[Any]] = []


def reporting(action: Callable[[], Any]) -> dict[str, Any]:
    """The result of `action`, with whatever else the caller would have noticed of it."""
    values.begin_request()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        reply = {"result": action()}
    if caught:
        reply["warnings"] = [
            [w.category.__name__, str(w.message), w.filename, w.lineno, _module_in(w.filename)]
            for w in caught
        ]
    if values.files:
        reply["files"] = [_progress(file) for file in values.files]
    return reply


@cache
def _module_in(file: str) -> str | None:
    """The module of the bindings with this source. Any other warning is meant for their caller."""
    theirs = (name for name in list(sys.modules) if name.startswith(("htcondor", "classad")))
    return next((n for n in theirs if getattr(sys.modules[n], "__file__", None) == file), None)


def _progress(file: Any) -> Any:
    """How far a file of the caller's was read, or what is left of a copy."""
    if not isinstance(getattr(file, "name", None), str):
        return file.read()
    try:
        return file.tell()
    except OSError:
        return os.lseek(file.fileno(), 0, os.SEEK_CUR)


def invoke(
    receiver: bytes, step: bytes, resident: bool, watched: bool, answers: bytes
) -> dict[str, Any]:
    _answers[:] = unpack(answers) if answers else []
    _wanted.clear()
    try:
        reply = _calling(lambda: unpack(receiver), step, resident, watched)
    except Exception:
        if not _wanted:
            raise
    return {"wanted": _wanted[0]} if _wanted else reply


def _calling(
    receiver: Callable[[], Any], step: bytes, resident: bool, watched: bool
) -> dict[str, Any]:
    """Make a call. If it is `watched`, the reply says what it changed in the objects involved."""
    changes: list[Change] = []

    def call() -> Any:
        target, (name, args, kwargs) = receiver(), unpack(step)
        watch = Watch(target, args, kwargs) if watched else None
        result = portable(getattr(target, name)(*args, **kwargs), resident)
        changes.extend(watch.changes() if watch else ())
        return result

    reply = reporting(call)
    return {**reply, "changes": changes} if changes else reply


def on_schedd(schedd: ScheddRef, step: bytes, resident: bool) -> dict[str, Any]:
    return with_schedd(schedd, lambda found: _calling(lambda: found.schedd, step, resident, True))


def edit(schedd: ScheddRef, step: bytes) -> dict[str, Any]:
    """Like `on_schedd`, but an error that means "no job matches" is judged as that."""
    return with_schedd(
        schedd,
        lambda found: _calling(lambda: found.schedd, step, False, True),
        edited=edited_jobs(step),
    )


def edited_jobs(step: bytes) -> str | list[str] | None:
    """The jobs that a call of `edit` names, as a constraint or as ids."""
    name, args, kwargs = unpack(step)
    if name != "edit":
        return None
    jobs = args[0] if args else kwargs.get("job_spec")
    if isinstance(jobs, list):
        return [str(each) for each in jobs]
    text = "true" if jobs is None else str(jobs) or "true"
    return [text] if re.fullmatch(r"\d+(\.\d+)?", text) else text


def on_collector(receiver: bytes, step: bytes) -> dict[str, Any]:
    return with_collector(None, lambda _: invoke(receiver, step, False, True, b""))


def construct(path: str, step: bytes, resident: bool) -> dict[str, Any]:
    """Have the bindings check the arguments. The result is what a proxy must keep beyond them."""

    def build() -> Any:
        built = take(values.resolve(path), step)
        if resident:
            return {"_proxy_origin": values.keep(built)}
        if (fields := values.fields_of(built)) is not None:
            state = {**fields, "_proxy_fields": tuple(fields)}
        else:
            public = {k: v for k, v in values.plain_fields(built).items() if not k.startswith("_")}
            state = {**public, "_proxy_fields": tuple(public), "_proxy_origin": step}
        _, args, kwargs = unpack(step) if path in locations.DAEMONS else ("", [], {})
        if path == "htcondor.Schedd":
            state["_proxy_location"] = locations.of_schedd(built, args, kwargs)
        elif path in locations.DAEMONS and (found := locations.default(built, args, kwargs)):
            state["_proxy_default"] = found
        return state

    return reporting(build)


def change_ad(receiver: bytes, step: bytes) -> dict[str, Any]:
    def change() -> list[Any]:
        ad = unpack(receiver)
        return [take(ad, step), ad]

    return reporting(change)


def combine(*forms: list[bytes]) -> dict[str, Any]:
    """Apply a v1 operator, for its result's text and for a source that parses to the same tree.

    v1 prints `(a + 1) * 2` without the parentheses. So the operands come twice: as they print, and
    as their sources, enclosed.
    """

    def apply() -> Any:
        printed, enclosed = (take(unpack(receiver), step) for receiver, step in forms)
        if type(printed).__name__ != "ExprTree":
            return enclosed
        return Tagged("expression", [repr(printed), repr(enclosed)])

    return reporting(apply)


def check_pickle(receiver: bytes) -> None:
    pickle.dumps(unpack(receiver))


def register(name: str, wants_state: bool) -> None:
    """Stand in for a function of the caller's. The evaluation starts again with each answer."""

    def answer(args: Any, kwargs: dict[str, Any]) -> Any:
        if _answers:
            return _answers.pop(0)
        _wanted.append([name, encode([args, kwargs], codec.extend)])  # while they are alive
        return None

    def plain(*args: Any) -> Any:
        return answer(args, {})

    def with_state(*args: Any, **keywords: Any) -> Any:
        return answer(args, keywords)

    bindings.classad.register(with_state if wants_state else plain, name)


def description(receiver: bytes, with_statement: bool) -> list[Any]:
    """A Submit's commands, and what follows `queue`, with any items that stand below that."""
    submit = unpack(receiver)
    statement = submit.getQArgs() if with_statement else ""
    if statement.rstrip().endswith("("):
        items = submit.itemdata() or ()
        rows = [item if isinstance(item, str) else SEPARATOR.join(item.values()) for item in items]
        statement = "\n".join([statement, *rows, ")"])
    return [dict(iter(submit.items())), statement]  # 24.0's len() recurses
