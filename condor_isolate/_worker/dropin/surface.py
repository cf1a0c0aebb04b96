"""Report what the bindings offer, so that the parent can build look-alikes of it."""

from __future__ import annotations

import enum
import sys
from collections import abc
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from ..._wire.exceptions import spec_of
from .values import is_foreign, path_of, resolve

# The parent has its own way of doing these.
_UNWANTED = {
    *("__reduce__", "__reduce_ex__", "__getinitargs__", "__getstate__", "__setstate__"),
    *("__new__", "__class_getitem__", "__annotate_func__", "__dict__", "__weakref__"),
}


def describe(name: str) -> dict[str, Any] | None:
    """A generation's two modules, and what their names stand for. None if it is not installed."""
    found = find_spec(name)
    if not (found and found.origin):
        return None
    import_module(name)
    things: dict[str, Any] = {}
    modules = {}
    for package in ("htcondor", "classad"):
        module = sys.modules[name.replace("htcondor", package)]
        names = {}
        for attribute, value in vars(module).items():
            if attribute.startswith("_") and attribute not in ("__version__", "_Param"):
                continue
            path = path_of(value) if isinstance(value, type) else f"{package}.{attribute}"
            if is_foreign(value) and not isinstance(value, str):
                continue
            names[attribute] = path
            _add(things, path, value)
        prefix = f"{module.__name__}."
        modules[package] = {
            "names": names,
            "folders": list(module.__path__),
            "parts": [each[len(prefix) :] for each in sys.modules if each.startswith(prefix)],
        }
    probe = module.ClassAd(dict.fromkeys(["cc", "B", "ab", "c", "Ad", "a", "aaa"], 1))
    ordered = list(probe) == ["a", "B", "c", "ab", "Ad", "cc", "aaa"]
    version = sys.modules[name].version()
    return {"modules": modules, "things": things, "sorts_keys": ordered, "version": version}


def _add(things: dict[str, Any], path: str, value: Any) -> None:
    if isinstance(value, ModuleType):
        things[path] = ["module", value.__name__]
    elif isinstance(value, str):
        things[path] = ["constant", value]
    elif isinstance(value, type) and issubclass(value, Exception):
        things[path] = ["exception", spec_of(value)]
    elif isinstance(value, type):
        things[path] = ["class", _class(things, value)]
    elif callable(value):
        things[path] = ["function", [value.__name__, value.__doc__]]
    else:
        things[path] = ["instance", path_of(type(value))]
        _add(things, path_of(type(value)), type(value))


def _class(things: dict[str, Any], kind: Any) -> dict[str, Any]:
    members: dict[str, list[Any]] = {}
    for name, value in vars(kind).items():
        if name in _UNWANTED or (isinstance(kind, enum.EnumMeta) and name.startswith("_")):
            continue
        if isinstance(value, type):
            _add(things, path_of(value), value)
            members[name] = ["class", path_of(value)]
        elif isinstance(value, property):
            members[name] = ["property", value.__doc__]
        elif isinstance(value, (staticmethod, classmethod)):
            members[name] = ["static", getattr(kind, name).__doc__]
        elif callable(value):
            members[name] = ["method", value.__doc__, getattr(value, "__name__", name)]
    described = {
        "module": kind.__module__,
        "doc": kind.__doc__,
        "members": members,
        "hashable": kind.__hash__ is not None,
        "bases": [
            base.__name__ for base in kind.__bases__ if base.__module__ in (abc.__name__, "enum")
        ],
    }
    if issubclass(kind, int):
        values = getattr(kind, "__members__", None) or kind.names
        described["values"] = {name: member.real for name, member in values.items()}
    return described


def signature(path: str) -> list[Any]:
    """Each parameter's name, kind and annotation, then its default if it has one."""
    import inspect

    def text(annotation: Any) -> str | None:
        empty = annotation is inspect.Parameter.empty
        return None if empty else inspect.formatannotation(annotation)

    def default(value: Any) -> list[Any]:
        if value is inspect.Parameter.empty:
            return []
        return [... if type(value) is object else value]

    return [
        [each.name, int(each.kind), text(each.annotation), *default(each.default)]
        for each in inspect.signature(resolve(path)).parameters.values()
    ]
