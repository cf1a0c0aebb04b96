"""Take a call's result apart, so that the parent can make a proxy of it.

`portable` gives the result in a form that can be sent. `reporting` adds whatever else the program
would have noticed of the call. `_dropin/values.py` reads the tags that are written here.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence, ValuesView
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from ..._core.wire import exceptions
from ..._core.wire.values import Tagged, encode, record
from ..._core.worker import codec
from ..._core.worker.runtime import bindings, is_theirs, path_of
from .arguments import MethodCall
from .remembered import remembered

#: The classes of results that cannot be built again. Each has the methods and properties whose
#: answers are sent with the result, for the proxy to give.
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
    fields: dict[str, Any]
    location: dict[str, str] | None = None  #: of a Schedd
    #: If the settings chose the object's daemon, the argument that names that daemon outright.
    default_daemon: Any = None


@record
class Change(NamedTuple):
    """What a call changed in its receiver or in one of its arguments."""

    place: str  #: which object changed, as `MethodCall.participants` names it
    fields: dict[str, Any]  #: its instance attributes that have new values
    calls: list[tuple[str, list[Any]]]  #: the methods, with arguments, that repeat the change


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

    result: Any
    warnings: Sequence[CaughtWarning] = ()
    #: For each file among the arguments, its new position, or the unread rest of its copy.
    files: Sequence[Any] = ()
    changes: Sequence[Change] = ()


def reporting(action: Callable[[], object]) -> Returned:
    """The result of `action`, with its warnings and how far it read the program's files."""
    remembered.begin_request()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = action()
    described = list(map(_described, caught))
    progress = list(map(_progress, remembered.files))
    return Returned(result, described, progress, [])


def _described(warning: warnings.WarningMessage) -> CaughtWarning:
    category = warning.category.__name__
    file = warning.filename
    return CaughtWarning(category, str(warning.message), file, warning.lineno, _module_in(file))


@cache
def _module_in(file: str) -> str | None:
    """The module of the bindings that has this source file, if any."""
    for name, module in list(sys.modules.items()):
        if name.startswith(("htcondor", "classad")) and getattr(module, "__file__", None) == file:
            return name
    return None


def _progress(file: Any) -> object:
    """How far a file of the program's was read, or what is left of a copy."""
    if not isinstance(getattr(file, "name", None), str):
        return file.read()
    try:
        return file.tell()
    except OSError:  # A text file refuses to tell while it is being iterated over.
        return os.lseek(file.fileno(), 0, os.SEEK_CUR)


def portable(value: Any, leased: bool = False) -> object:
    """A call's result, in a form that can be sent. A `leased` worker keeps the real one."""
    name = type(value).__name__
    if type(value) is list:
        ad_class = bindings.classad.ClassAd
        if value and all(type(each) is ad_class for each in value):
            return codec.ads(value)
        return value
    if isinstance(value, ValuesView):
        return Tagged("values", list(value))
    if name == "ExprTree":
        text = repr(value)
        return Tagged("expression", [text, text])  # how it prints, and how it parses
    if isinstance(value, int) or name == "ClassAd":
        return value
    if name == "LockedContext":  # v1's wrapper around whatever can be used in `with`
        return portable(value.cm, leased)
    if hasattr(value, "__getinitargs__"):
        return _proxy(value, _constructor_call(value.__getinitargs__()))
    if leased and is_theirs(value):
        return _proxy(value, remembered.keep(value))
    if isinstance(value, Iterator):
        return _drained(value)
    if not is_theirs(value):
        return value
    if name == "Submit":
        return _proxy(value, _constructor_call([str(value)]))
    fields = whole_fields(value)
    if name in _QUESTIONS or fields is not None:
        return _proxy(value, b"", fields)
    return value


def whole_fields(value: object) -> dict[str, object] | None:
    """The attributes of an object that is nothing more than those, or else None."""
    if bindings.v1:  # Its objects keep their state in C++.
        return None
    fields = plain_fields(value)
    if len(fields) < len(vars(value)):
        return None
    return fields


def plain_fields(value: object) -> dict[str, object]:
    """The instance attributes that a proxy can hold. Only `__dict__` lists those of any class."""
    return {name: each for name, each in getattr(value, "__dict__", {}).items() if _is_plain(each)}


def _is_plain(value: object) -> bool:
    if type(value) is list:
        return all(type(each) is str for each in value)
    if type(value) is dict:
        return all(type(each) is str for each in value.values())
    return isinstance(value, (str, int, float, type(None), bindings.classad.ClassAd))


def _constructor_call(args: Iterable[object]) -> bytes:
    return encode(list(MethodCall("__call__", list(args), {})), codec.extend)


def _proxy(value: object, origin: bytes | int, fields: dict[str, object] | None = None) -> Tagged:
    answers = {}
    if origin == b"":
        answers = _answers(value)
    return Tagged("proxy", [path_of(type(value)), Constructed(origin, fields or {}), answers])


def _answers(value: object) -> dict[str, object]:
    answers = {}
    for question in _QUESTIONS.get(type(value).__name__, ()):
        with suppress(Exception):
            answer = getattr(value, question)
            if callable(answer):
                answer = answer()
            answers[question] = answer
    return answers


def _drained(iterator: Iterator[object]) -> Tagged:
    """Read to the end, so that the rest of a half-read iterator cannot die with this worker."""
    items = []
    try:
        while True:
            items.append(next(iterator))
    except Exception as error:  # The proxy ends with the same error, be it only StopIteration.
        ending = exceptions.describe(error)
    if is_theirs(iterator):
        path = path_of(type(iterator))
    else:
        path = type(iterator).__name__
    return Tagged("iterator", [path, portable(items), ending, _answers(iterator)])
