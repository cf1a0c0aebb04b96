"""Carry an exception across with its class name, bases and text, importing nothing.

A class travels as a `Spec`: its module, its name and the specs of its bases. The receiver uses its
own class of that name if it has one loaded, and otherwise makes a stand-in.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from .naming import pickled_as
from .values import record

Spec = tuple[str, str, tuple["Spec", ...]]

_BINDINGS = {"htcondor", "htcondor2", "htcondor2_impl", "classad", "classad2", "classad2_impl"}
_MAX_STAND_INS = 1000
_MAX_CAUSES = 5
_MAX_CLASSES = 200  # in one spec
_MAX_NAME = 1000
_stand_ins: dict[Spec, type[Exception]] = {}


@record
class ErrorDescription(NamedTuple):
    """An exception as plain values. Stored pickles hold these fields as a list, in this order."""

    spec: Spec
    args: list[object]
    text: str
    cause: ErrorDescription | None

    def as_list(self) -> list[object]:
        return [self.spec, self.args, self.text, self.cause and self.cause.as_list()]


def spec_of(kind: type) -> Spec:
    if kind.__module__ == "builtins" and hasattr(sys.modules["builtins"], kind.__name__):
        return ("builtins", kind.__name__, ())
    bases = tuple(spec_of(base) for base in kind.__bases__ if issubclass(base, Exception))
    return (kind.__module__, kind.__name__, bases)


def describe(error: BaseException, causes: int = _MAX_CAUSES) -> ErrorDescription:
    """`error` as plain values, for `rebuild`."""
    try:
        text = str(error)
    except Exception:
        text = "<str() failed>"
    args = list(error.args)
    if isinstance(error, OSError) and error.filename is not None:
        args = [*args, error.filename]
    if not all(isinstance(arg, (str, bytes, int, float, type(None))) for arg in args):
        args = [text]
    cause = error.__cause__ if causes else None
    described_cause = describe(cause, causes - 1) if cause else None
    return ErrorDescription(spec_of(type(error)), args, text, described_cause)


class _StandIn:
    """The methods of a stand-in. They are copied, since inheriting would add a false base."""

    def __str__(self: Any) -> str:
        text = self.__dict__.get("_text")
        return BaseException.__str__(self) if text is None else str(text)

    def __reduce__(self: Any) -> tuple[object, ...]:
        # By default a pickle names the class's module, and loading it would import the bindings.
        return rebuild, (describe(self).as_list(),), self.__dict__


def _stand_in(module: str, name: str, bases: tuple[type, ...]) -> type[Exception]:
    methods = {"__str__": _StandIn.__str__, "__reduce__": _StandIn.__reduce__}
    return type(name, bases, {"__module__": module, **methods})


def class_for(spec: Spec) -> type[Exception]:
    """The class that stands for `spec` here: the same one each time."""
    module, name, bases = spec
    loaded = loaded_class(module, name)
    if loaded and issubclass(loaded, Exception):
        return loaded
    if spec not in _stand_ins:
        kind = _stand_in(module, name, tuple(map(class_for, bases)) or (Exception,))
        if len(_stand_ins) >= _MAX_STAND_INS:
            return kind
        _stand_ins.setdefault(spec, kind)
    return _stand_ins[spec]


def loaded_class(module: str, name: str) -> type | None:
    """The class with this qualified name, if it has been imported and is not the bindings'.

    It uses neither `getattr` nor `vars` on a module, which would make a lazy one import itself.
    """
    if module.partition(".")[0] in _BINDINGS:
        return None
    try:
        namespace = object.__getattribute__(sys.modules[module], "__dict__")
        for part in name.split("."):
            found = namespace[part]
            if not issubclass(type(found), type):
                return None
            namespace = vars(found)
    except (KeyError, AttributeError):
        return None
    return cast(type, found)


def _check(spec: Spec) -> None:
    """Refuse a huge spec, since classes are slow to make and stand-ins stay in memory."""
    specs = [spec]
    for module, name, bases in specs:
        specs += bases
        if len(specs) > _MAX_CLASSES or len(module + name) > _MAX_NAME:
            raise ValueError("an exception's class has too many bases, or too long a name")


@pickled_as("_restore_bindings_error")
def rebuild(
    description: Sequence[Any],
    causes: int = _MAX_CAUSES,
    attributes: Mapping[str, Any] | None = None,
) -> Exception:
    """The exception for an `ErrorDescription`, or for a list of its fields. Pickles call this."""
    spec, args, text, cause = ErrorDescription(*description)
    _check(spec)
    if not isinstance(text, str):
        raise TypeError("an exception's text is not text")
    kind = class_for(spec)
    error = _with(_instance(kind, args), attributes)
    error.__dict__.update({"_text": text} if kind.__str__ is _StandIn.__str__ else {})
    if not _reads(error, text):
        error = _instance(_stand_in(kind.__module__, kind.__name__, (kind,)), args)
        _with(error, attributes).__dict__["_text"] = text
    if cause and causes:
        error.__cause__ = rebuild(cause, causes - 1)
    return error


def _instance(kind: type[Exception], args: list[object]) -> Exception:
    """Only built-in constructors run: another may want other arguments, or do anything."""
    base = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    try:
        if kind.__init__ is base.__init__:  # type: ignore[misc]
            return kind(*args)
        error: Exception = base.__new__(kind)  # type: ignore[call-overload]
    except TypeError:
        error = Exception() if base.__name__ == "ExceptionGroup" else kind.__new__(kind)
    error.args = tuple(args)
    return error


def _with(error: Exception, attributes: Mapping[str, Any] | None) -> Exception:
    own = dict(attributes or {})
    error.args = own.pop("args", error.args)
    error.__dict__.update(own)
    return error


def _reads(error: Exception, text: str) -> bool:
    try:
        return str(error) == text
    except Exception:
        return False
