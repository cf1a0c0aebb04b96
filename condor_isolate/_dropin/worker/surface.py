"""Report what the bindings offer, so that the parent can build look-alikes of it.

Modules and classes are read with `vars`, which gives what each defines itself, as it is written.
`getattr` would add what is inherited, and would hide whether a method is static.
"""

from __future__ import annotations

import enum
import re
import sys
from collections import abc
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Literal, NamedTuple

from ..._core.wire.exceptions import Spec, spec_of
from ..._core.wire.protocol import Replay, operation
from ..._core.wire.values import record
from ..._core.worker.runtime import path_of, resolve

# The look-alikes do not copy these members, as the parent has its own way to do what they do.
_UNWANTED = {
    *("__reduce__", "__reduce_ex__", "__getinitargs__", "__getstate__", "__setstate__"),
    *("__new__", "__class_getitem__", "__annotate_func__", "__dict__", "__weakref__"),
}
# The methods that queue jobs, by their class.
_SUBMITS = {"Schedd": ("submit", "submitMany"), "Submit": ("queue", "queue_with_itemdata")}


@record
class Member(NamedTuple):
    """Something in the body of a class."""

    kind: Literal["class", "property", "static", "method"]
    name: str  #: its `__name__`, or the path of a class
    doc: str | None


@record
class ClassInfo(NamedTuple):
    module: str
    doc: str | None
    members: dict[str, Member]
    hashable: bool
    bases: list[str]  #: those from `collections.abc` and `enum`
    numbers: dict[str, int] | None  #: the members of an enum


@record
class Offered(NamedTuple):
    """What a path stands for."""

    kind: Literal["class", "constant", "exception", "function", "instance", "module"]
    #: A constant's text, a function's or a module's name, or the path of an instance's class.
    text: str = ""
    doc: str | None = None
    class_info: ClassInfo | None = None
    exception: Spec | None = None


@record
class ModuleInfo(NamedTuple):
    names: dict[str, str]  #: the path of each attribute
    folders: list[str]
    submodules: list[str]  #: those that the module imports for itself


@record
class Surface(NamedTuple):
    """All that one generation of the bindings offers."""

    modules: dict[str, ModuleInfo]  #: for "htcondor" and "classad"
    offered: dict[str, Offered]  #: by path
    submit_parameters: dict[str, list[str]]  #: for each method that queues jobs, in order
    sorts_keys: bool  #: whether an ad lists its attributes by length and then by name
    version: str


@record
class Parameter(NamedTuple):
    name: str
    kind: int  #: as in `inspect.Parameter`
    annotation: str | None
    has_default: bool
    default: Any


@operation(Replay.READ)
def describe(generation: str) -> Surface | None:
    """What "htcondor" or "htcondor2" offers, with its ClassAd module. None if not installed."""
    found = find_spec(generation)
    if not (found and found.origin):
        return None
    htcondor = import_module(generation)
    classad = sys.modules[generation.replace("htcondor", "classad")]
    offered: dict[str, Offered] = {}
    modules = {
        "htcondor": _module(offered, "htcondor", htcondor),
        "classad": _module(offered, "classad", classad),
    }
    parameters = submit_parameters(htcondor)
    return Surface(modules, offered, parameters, _sorts_keys(classad), htcondor.version())


def _sorts_keys(classad: ModuleType) -> bool:
    probe = classad.ClassAd(dict.fromkeys(["cc", "B", "ab", "c", "Ad", "a", "aaa"], 1))
    return list(probe) == ["a", "B", "c", "ab", "Ad", "cc", "aaa"]


def _module(offered: dict[str, Offered], package: str, module: ModuleType) -> ModuleInfo:
    """Describe a module, and add all that it holds to `offered`."""
    names = {}
    for attribute, value in vars(module).items():
        private = attribute.startswith("_") and attribute not in ("__version__", "_Param")
        stray_import = getattr(value, "__module__", None) == "typing"  # such as `Optional`
        if private or stray_import:
            continue
        if isinstance(value, type):
            path = path_of(value)
        else:
            path = f"{package}.{attribute}"
        names[attribute] = path
        _add(offered, path, value)
    prefix = f"{module.__name__}."
    submodules = [each[len(prefix) :] for each in sys.modules if each.startswith(prefix)]
    return ModuleInfo(names, list(module.__path__), submodules)


def _add(offered: dict[str, Offered], path: str, value: Any) -> None:
    if isinstance(value, ModuleType):
        offered[path] = Offered("module", value.__name__)
    elif isinstance(value, str):
        offered[path] = Offered("constant", value)
    elif isinstance(value, type) and issubclass(value, Exception):
        offered[path] = Offered("exception", exception=spec_of(value))
    elif isinstance(value, type):
        offered[path] = Offered("class", class_info=_class(offered, value))
    elif callable(value):
        offered[path] = Offered("function", value.__name__, value.__doc__)
    else:
        offered[path] = Offered("instance", path_of(type(value)))
        _add(offered, path_of(type(value)), type(value))


def _class(offered: dict[str, Offered], kind: Any) -> ClassInfo:
    members = {}
    for name, value in vars(kind).items():
        if name in _UNWANTED or (isinstance(kind, enum.EnumMeta) and name.startswith("_")):
            continue
        if isinstance(value, type):
            _add(offered, path_of(value), value)
            members[name] = Member("class", path_of(value), None)
        elif isinstance(value, property):
            members[name] = Member("property", name, value.__doc__)
        elif isinstance(value, (staticmethod, classmethod)):
            members[name] = Member("static", name, getattr(kind, name).__doc__)
        elif callable(value):
            members[name] = Member("method", getattr(value, "__name__", name), value.__doc__)
    bases = [base.__name__ for base in kind.__bases__ if base.__module__ in (abc.__name__, "enum")]
    numbers = None
    if int in kind.__mro__:
        values = getattr(kind, "__members__", None) or kind.names  # The second is v1's.
        numbers = {name: member.real for name, member in values.items()}
    hashable = kind.__hash__ is not None
    return ClassInfo(kind.__module__, kind.__doc__, members, hashable, bases, numbers)


@cache
def submit_parameters(htcondor: ModuleType) -> dict[str, list[str]]:
    """The parameters after `self` of each method that queues jobs."""
    parameters = {}
    for class_name, names in _SUBMITS.items():
        kind = getattr(htcondor, class_name)
        for name in names:
            if method := getattr(kind, name, None):
                parameters[name] = _parameter_names(name, method)[1:]
    return parameters


def _parameter_names(name: str, method: Any) -> list[str]:
    # v1 has a signature only in its docstring, as "submit( (Schedd)self, (object)description ...".
    if in_docstring := re.search(rf"(?m)^{name}\( (\(.*) ->", method.__doc__ or ""):
        return re.findall(r"\)(\w+)", in_docstring[1])
    # `inspect.signature` would be plainer, but importing `inspect` adds about 10 ms to the
    # drop-in's import and to each worker's first submit.
    code = getattr(method, "__wrapped__", method).__code__
    return list(code.co_varnames[: code.co_argcount])


@operation(Replay.READ)
def signature(path: str) -> list[Parameter]:
    """The parameters of a function. Raises `ValueError` if it has no signature."""
    import inspect  # It is slow to import, and few programs ask for a signature.

    def described(each: inspect.Parameter) -> Parameter:
        annotation = None
        if each.annotation is not each.empty:
            annotation = inspect.formatannotation(each.annotation)
        has_default = each.default is not each.empty
        default = each.default
        if not has_default or type(default) is object:  # A bare `object()` cannot be sent.
            default = ...
        return Parameter(each.name, int(each.kind), annotation, has_default, default)

    return list(map(described, inspect.signature(resolve(path)).parameters.values()))
