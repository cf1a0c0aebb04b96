"""Take a call's result apart, so that the parent can make a proxy of it."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence, ValuesView
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from ..._core.wire import exceptions
from ..._core.wire.protocol import AnyValue
from ..._core.wire.values import Tagged, encode, record
from ..._core.worker import codec
from ..._core.worker.bindings import bindings, is_theirs, path_of
from .arguments import MethodCall
from .remembered import remembered

#: Results that cannot be built again, and the questions that they are asked at once instead.
_QUESTIONS = {
    "EditResult": ("__str__", "__int__"),
    "CredStatus": ("__str__",),
    "CredCheck": ("__str__", "__bool__", "__nonzero__", "present", "url", "error", "services"),
    "QueryIterator": ("tag",),
    "SubmitJobsIterator": ("clusterad",),
}


@record
class Constructed(NamedTuple):
    """What a new proxy must keep of the real object."""

    origin: bytes | int  #: as in `Recipe`; empty if the fields are the whole object
    fields: dict[str, AnyValue]
    location: dict[str, str] | None = None  #: of a Schedd
    #: If the settings chose the object's daemon, the argument that names that daemon outright.
    default_daemon: AnyValue = None


@record
class Change(NamedTuple):
    """What a call changed in its receiver or in one of its arguments."""

    place: str  #: which object changed, as `MethodCall.participants` names it
    fields: dict[str, AnyValue]  #: its instance attributes that have new values
    calls: list[tuple[str, list[AnyValue]]]  #: the methods, with arguments, that repeat the change


@record
class CaughtWarning(NamedTuple):
    category: str
    message: str
    file: str
    line: int
    module: str | None  #: of the bindings, or None for a warning that points at their caller


@record
class Returned(NamedTuple):
    """A call's result, with whatever else the caller would have noticed of the call."""

    result: AnyValue
    warnings: Sequence[CaughtWarning] = ()
    #: For each file among the arguments, its new position, or the unread rest of its copy.
    files: Sequence[AnyValue] = ()
    changes: Sequence[Change] = ()


def reporting(action: Callable[[], object]) -> Returned:
    """The result of `action`, with its warnings and how far it read the program's files."""
    remembered.begin_request()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = action()
    return Returned(
        result, list(map(_described, caught)), list(map(_progress, remembered.files)), []
    )


def _described(warning: warnings.WarningMessage) -> CaughtWarning:
    category, file = warning.category.__name__, warning.filename
    return CaughtWarning(category, str(warning.message), file, warning.lineno, _module_in(file))


@cache
def _module_in(file: str) -> str | None:
    """The module of the bindings that has this source file, if any."""
    theirs = (name for name in list(sys.modules) if name.startswith(("htcondor", "classad")))
    return next((n for n in theirs if getattr(sys.modules[n], "__file__", None) == file), None)


def _progress(file: AnyValue) -> object:
    """How far a file of the program's was read, or what is left of a copy."""
    if not isinstance(getattr(file, "name", None), str):
        return file.read()
    try:
        return file.tell()
    except OSError:
        return os.lseek(file.fileno(), 0, os.SEEK_CUR)


def portable(value: AnyValue, pinned: bool = False) -> object:
    """A call's result, in a form that can be sent. A `pinned` worker keeps the real one."""
    name = type(value).__name__
    if type(value) is list:
        ad = bindings.classad.ClassAd
        return codec.ads(value) if value and all(type(each) is ad for each in value) else value
    if isinstance(value, ValuesView):
        return Tagged("values", list(value))
    if name == "ExprTree":
        return Tagged("expression", [repr(value)] * 2)
    if isinstance(value, int) or name == "ClassAd":
        return value
    if name == "LockedContext":  # v1's wrapper around whatever can be used in `with`
        return portable(value.cm, pinned)
    if hasattr(value, "__getinitargs__"):
        return _proxy(value, _constructor_call(value.__getinitargs__()))
    if pinned and is_theirs(value):
        return _proxy(value, remembered.pin(value))
    if isinstance(value, Iterator):
        return _drained(value)
    if not is_theirs(value):
        return value
    if name == "Submit":
        return _proxy(value, _constructor_call([str(value)]))
    fields = whole_fields(value)
    return _proxy(value, b"", fields) if name in _QUESTIONS or fields is not None else value


def whole_fields(value: object) -> dict[str, object] | None:
    """The attributes of an object that is nothing more than those, or else None."""
    fields = plain_fields(value)
    return None if bindings.v1 or len(fields) < len(vars(value)) else fields


def plain_fields(value: object) -> dict[str, object]:
    """The instance attributes that a proxy can hold."""
    return {name: each for name, each in getattr(value, "__dict__", {}).items() if _is_plain(each)}


def _is_plain(value: AnyValue) -> bool:
    if type(value) in (list, dict):
        return all(type(each) is str for each in (value.values() if type(value) is dict else value))
    return isinstance(value, (str, int, float, type(None), bindings.classad.ClassAd))


def _constructor_call(args: Iterable[object]) -> bytes:
    return encode(list(MethodCall("__call__", list(args), {})), codec.extend)


def _proxy(value: object, origin: bytes | int, fields: dict[str, object] | None = None) -> Tagged:
    answers = _answers(value) if origin == b"" else {}
    return Tagged("proxy", [path_of(type(value)), Constructed(origin, fields or {}), answers])


def _answers(value: object) -> dict[str, object]:
    answers = {}
    for question in _QUESTIONS.get(type(value).__name__, ()):
        with suppress(Exception):
            answer = getattr(value, question)
            answers[question] = answer() if callable(answer) else answer
    return answers


def _drained(iterator: Iterator[object]) -> Tagged:
    """Read to the end, so that the rest of a half-read iterator cannot die with this worker."""
    items = []
    try:
        while True:
            items.append(next(iterator))
    except Exception as error:
        ending = exceptions.describe(error)
    path = path_of(type(iterator)) if is_theirs(iterator) else type(iterator).__name__
    return Tagged("iterator", [path, portable(items), ending, _answers(iterator)])
