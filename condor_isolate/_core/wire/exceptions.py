"""Carry an exception to another process with its class name, bases and text, importing nothing.

The sender calls `describe`, and the receiver calls `rebuild`. A class travels as a `Spec`: its
module, its name and the specs of its bases. The receiver uses its own class of that name if it has
one loaded. Otherwise it makes a *stand-in*, which is a new class with the same name and bases.
"""

from __future__ import annotations

import builtins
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
_MAX_NAME = 1000  # characters of a module and a name together
_stand_ins: dict[Spec, type[Exception]] = {}


@record
class ErrorDescription(NamedTuple):
    """An exception as plain values. Stored pickles hold these fields as a list, in this order."""

    spec: Spec
    args: list[object]
    text: str
    cause: ErrorDescription | None

    def as_list(self) -> list[object]:
        cause = None
        if self.cause is not None:
            cause = self.cause.as_list()
        return [self.spec, self.args, self.text, cause]


def describe(error: BaseException, causes: int = _MAX_CAUSES) -> ErrorDescription:
    """`error` as plain values for `rebuild`, with at most so many of its chain of causes."""
    try:
        text = str(error)
    except Exception:
        text = "<str() failed>"
    args = list(error.args)
    if isinstance(error, OSError) and error.filename is not None:
        args.append(error.filename)
    if not all(isinstance(arg, (str, bytes, int, float, type(None))) for arg in args):
        args = [text]
    cause = None
    if causes and error.__cause__:
        cause = describe(error.__cause__, causes - 1)
    return ErrorDescription(spec_of(type(error)), args, text, cause)


def spec_of(kind: type) -> Spec:
    if kind.__module__ == "builtins" and hasattr(builtins, kind.__name__):
        return ("builtins", kind.__name__, ())
    bases = tuple(spec_of(base) for base in kind.__bases__ if issubclass(base, Exception))
    return (kind.__module__, kind.__name__, bases)


@pickled_as("_restore_bindings_error")
def rebuild(
    description: Sequence[Any],
    causes: int = _MAX_CAUSES,
    attributes: Mapping[str, Any] | None = None,
) -> Exception:
    """The exception for an `ErrorDescription`, or for a list of its fields. Pickles call this."""
    spec, args, text, cause = ErrorDescription(*description)
    _check_size(spec)
    if not isinstance(text, str):
        raise TypeError("an exception's text is not text")
    kind = class_for(spec)
    error = _instance(kind, args)
    _restore(error, attributes, text)
    if not _prints_as(error, text):
        # The class has a `__str__` that needs more than was sent, so a subclass overrides it.
        error = _instance(_stand_in(kind.__module__, kind.__name__, (kind,)), args)
        _restore(error, attributes, text)
    if cause and causes:
        error.__cause__ = rebuild(cause, causes - 1)
    return error


def _check_size(spec: Spec) -> None:
    """Refuse a huge spec, since classes are slow to make and stand-ins stay in memory."""
    specs = [spec]
    for module, name, bases in specs:  # The list grows, until it has every ancestor.
        specs += bases
        if len(specs) > _MAX_CLASSES or len(module + name) > _MAX_NAME:
            raise ValueError("an exception's class has too many bases, or too long a name")


def _instance(kind: type[Exception], args: list[object]) -> Exception:
    """Make an exception. Only a built-in constructor is run, as another could do anything."""
    base = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    try:
        if kind.__init__ is base.__init__:  # type: ignore[misc]
            return kind(*args)
        error: Exception = base.__new__(kind)  # type: ignore[call-overload]
    except TypeError:
        if base.__name__ == "ExceptionGroup":  # No group can be made without its members.
            error = Exception()
        else:
            error = kind.__new__(kind)
    error.args = tuple(args)
    return error


def _restore(error: Exception, attributes: Mapping[str, Any] | None, text: str) -> None:
    """Give an exception its attributes, and its text if its class is a stand-in."""
    own = dict(attributes or {})
    error.args = own.pop("args", error.args)
    if type(error).__str__ is _StandIn.__str__:
        own["_text"] = text
    error.__dict__.update(own)  # `setattr` would run the class's own code, which may refuse.


def _prints_as(error: Exception, text: str) -> bool:
    try:
        return str(error) == text
    except Exception:
        return False


def class_for(spec: Spec) -> type[Exception]:
    """The class that stands for `spec` in this process. It is the same one each time."""
    module, name, base_specs = spec
    loaded = loaded_class(module, name)
    if loaded and issubclass(loaded, Exception):
        return loaded
    if spec in _stand_ins:
        return _stand_ins[spec]
    bases = tuple(map(class_for, base_specs)) or (Exception,)
    kind = _stand_in(module, name, bases)
    if len(_stand_ins) >= _MAX_STAND_INS:
        return kind
    return _stand_ins.setdefault(spec, kind)  # If two threads race, both get the first one's class.


def loaded_class(module: str, name: str) -> type | None:
    """The class with this qualified name, if it has been imported and is not the bindings'.

    The module's namespace is read directly, as `getattr` would make a lazy module import itself.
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


def _stand_in(module: str, name: str, bases: tuple[type, ...]) -> type[Exception]:
    methods = {"__str__": _StandIn.__str__, "__reduce__": _StandIn.__reduce__}
    return type(name, bases, {"__module__": module, **methods})


class _StandIn:
    """The methods of a stand-in. They are copied, since inheriting would add a false base."""

    def __str__(self: Any) -> str:
        text = self.__dict__.get("_text")  # Not `getattr`, as a base may have its own `_text`.
        if text is None:
            return BaseException.__str__(self)
        return str(text)

    def __reduce__(self: Any) -> tuple[object, ...]:
        # By default a pickle names the class's module, and loading it would import the bindings.
        return rebuild, (describe(self).as_list(),), self.__dict__
