"""Rebuild the caller's arguments as real objects, and take results apart for the way back."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator, ValuesView
from contextlib import suppress
from functools import reduce
from typing import Any

from ..._wire import exceptions
from ..._wire.frames import Garbage
from ..._wire.values import Decoder, Readers, Tagged, encode
from .. import bindings, codec
from ..scratch import nameless_file

#: Results that cannot be built again, and the questions that they are asked at once instead.
_QUESTIONS = {
    "EditResult": ("__str__", "__int__"),
    "CredStatus": ("__str__",),
    "CredCheck": ("__str__", "__bool__", "__nonzero__", "present", "url", "error", "services"),
    "QueryIterator": ("tag",),
    "SubmitJobsIterator": ("clusterad",),
}
_SCOPED = "CondorIsolateExpression"

#: What the request at hand must keep alive, and the files among its arguments.
_borrowed: list[Any] = []
files: list[Any] = []
#: Objects that hold a connection or a lock, and so stay in a worker of their own.
_residents: dict[int, Any] = {}
_numbers = itertools.count()
_remote_params: dict[bytes, Any] = {}


def resolve(path: str) -> Any:
    return reduce(getattr, path.split("."), bindings)


def path_of(kind: type) -> str:
    package = "classad" if kind.__module__.startswith("classad") else "htcondor"
    return f"{package}.{kind.__qualname__}"


def is_foreign(value: Any) -> bool:
    """Whether a name in the bindings is a stray import, such as `Optional`."""
    return getattr(value, "__module__", None) == "typing"


def is_theirs(value: Any) -> bool:
    return type(value).__module__.startswith(("htcondor", "classad"))


def begin_request() -> None:
    _borrowed.clear()
    files.clear()


def unpack(payload: bytes) -> Any:
    try:
        return Decoder(_READERS).decode(payload)
    except Garbage as garbage:  # Building an argument raised, and the caller should see that.
        raise garbage.__context__ or garbage from None


def take(receiver: Any, step: bytes) -> Any:
    """Make the call that `step` holds."""
    name, args, kwargs = unpack(step)
    return getattr(receiver, name)(*args, **kwargs)


def _object(content: list[Any]) -> Any:
    path, token, origin, fields, steps = content
    if token in _remote_params:
        return _remote_params[token]
    kind = resolve(path)
    if isinstance(origin, int):
        return _residents[origin]
    built = take(kind, origin) if origin else kind.__new__(kind)
    if fields:
        vars(built).update(fields)
    for step in steps:
        take(built, step)
    if origin and kind.__name__ == "RemoteParam":  # Building one asks its daemon for every name.
        if len(_remote_params) > 16:
            _remote_params.clear()
        _remote_params[token] = built
    return built


def _member(content: list[Any]) -> Any:
    kind, number = resolve(content[0]), content[1]
    return kind.values.get(number, kind(number)) if hasattr(kind, "names") else kind(number)


def _expression(content: list[Any]) -> Any:
    """v1 lets an expression keep the scope of the ad that it came from."""
    source, scope = content
    tree = bindings.classad.ExprTree(source)
    if scope is None:
        return tree
    _borrowed.append(scope)
    scope[_SCOPED] = tree
    return scope.lookup(_SCOPED)


def _location(fields: list[Any]) -> Any:
    return bindings.classad.ClassAd({"MyAddress": fields[1], "CondorVersion": fields[2]})


def _file(content: list[Any]) -> Any:
    path, mode, encoding, position, text = content
    file: Any
    if path == "":  # It has no descriptor, which the bindings may object to.
        file = io.StringIO(text) if encoding else io.BytesIO(text)
    else:
        file = open(path or nameless_file("input"), mode, encoding=encoding)
        if path is None:
            file.write(text)
        file.seek(position)
    files.append(file)
    return file


def _opaque(content: list[Any]) -> Any:
    """An object that the bindings will refuse, or only convert to text or a number."""
    name, answers = content
    methods = {key: lambda self, answer=answer: answer for key, answer in answers.items()}
    return type(name, (), methods)()


def _printing(content: list[Any]) -> Any:
    plain, text = content
    return type(type(plain).__name__, (type(plain),), {"__str__": lambda self: text})(plain)


_READERS: Readers = {
    "ad": codec.real_ad,
    "attribute": codec.real_value,
    "expression": _expression,
    "file": _file,
    "iterable": lambda items: dict(enumerate(items)).values(),
    "iterator": iter,
    "location": _location,
    "member": _member,
    "name": resolve,
    "object": _object,
    "opaque": _opaque,
    "printing": _printing,
}


def portable(value: Any, resident: bool = False) -> Any:
    """A call's result, in a form that can be sent."""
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
        return portable(value.cm, resident)
    if hasattr(value, "__getinitargs__"):
        return _recipe(value, value.__getinitargs__())
    if resident and is_theirs(value):
        return Tagged("proxy", [path_of(type(value)), {"_proxy_origin": keep(value)}])
    if isinstance(value, Iterator):
        return _drained(value)
    if not is_theirs(value):
        return value
    if name == "Submit":
        return _recipe(value, [str(value)])
    fields = fields_of(value)
    if name in _QUESTIONS or fields is not None:
        state = {
            "_answers": _answers(value),
            **(fields or {}),
            "_proxy_fields": tuple(fields or ()),
        }
        return Tagged("proxy", [path_of(type(value)), state])
    return value


def keep(value: Any) -> int:
    number = next(_numbers)
    _residents[number] = value
    _residents[next(_numbers)] = files.copy()
    return number


def fields_of(value: Any) -> dict[str, Any] | None:
    """The attributes of an object that is nothing more than those."""
    fields = plain_fields(value)
    return None if bindings.v1 or len(fields) < len(vars(value)) else fields


def plain_fields(value: Any) -> dict[str, Any]:
    """The instance attributes that a proxy can hold."""
    return {name: each for name, each in getattr(value, "__dict__", {}).items() if _is_plain(each)}


def _is_plain(value: Any) -> bool:
    if type(value) in (list, dict):
        return all(type(each) is str for each in (value.values() if type(value) is dict else value))
    return isinstance(value, (str, int, float, type(None), bindings.classad.ClassAd))


def _recipe(value: Any, args: Any) -> Tagged:
    origin = encode(["__call__", list(args), {}], codec.extend)
    return Tagged("proxy", [path_of(type(value)), {"_proxy_origin": origin}])


def _answers(value: Any) -> dict[str, Any]:
    answers = {}
    for question in _QUESTIONS.get(type(value).__name__, ()):
        with suppress(Exception):
            answer = getattr(value, question)
            answers[question] = answer() if callable(answer) else answer
    return answers


def _drained(iterator: Iterator[Any]) -> Tagged:
    """Read to the end, so that the rest of a half-read iterator cannot die with this worker."""
    items = []
    try:
        while True:
            items.append(next(iterator))
    except Exception as error:
        ending = exceptions.describe(error)
    path = path_of(type(iterator)) if is_theirs(iterator) else type(iterator).__name__
    return Tagged("iterator", [path, portable(items), ending, _answers(iterator)])


def _write(value: Any) -> Tagged | None:
    if value is NotImplemented or value is ...:
        return Tagged("constant", repr(value))
    if isinstance(value, int) and is_theirs(value):
        return Tagged("member", [path_of(type(value)), value.real])
    if type(value).__name__ == "DaemonLocation":
        return Tagged("location", list(value))
    return None


codec.WRITERS.append(_write)
