"""Build functions, classes and enums from their descriptions."""

from __future__ import annotations

import enum
from abc import ABCMeta
from collections import abc
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

from .._ads import classad as values
from .._wire import dropin_operations as ops
from .._wire.values import Tagged
from .proxy import OVERRIDES, Copyable, Proxy

if TYPE_CHECKING:
    from .generation import Generation


class _Signature:
    """As a function's `__wrapped__`, lets `inspect.signature` ask a worker when it is called."""

    def __init__(self, generation: Generation, path: str) -> None:
        self._generation, self._proxy_path = generation, path

    def __call__(self) -> None:
        raise TypeError(f"the function that {self._proxy_path} wraps is in another process")

    @property
    def __signature__(self) -> Any:
        from inspect import Parameter, Signature

        return Signature(
            [
                Parameter(
                    name,
                    kind,
                    default=default[0] if default else Parameter.empty,
                    annotation=annotation or Parameter.empty,
                )
                for name, kind, annotation, *default in self._generation.ask(
                    ops.signature(self._proxy_path)
                )
            ]
        )


def _named(generation: Generation, path: str, body: Any, name: str, doc: str | None) -> Any:
    """A copy of `body` that looks like the real function."""
    copy: Any = FunctionType(
        body.__code__, body.__globals__, name, body.__defaults__, body.__closure__
    )
    copy.__kwdefaults__ = body.__kwdefaults__
    copy.__doc__, copy.__wrapped__ = doc, _Signature(generation, path)
    package, _, copy.__qualname__ = path.partition(".")
    copy.__module__ = generation.module_name(package)
    return copy


def function(generation: Generation, path: str, name: str, doc: str | None) -> Any:
    """A function of a module, or a static method."""
    owner, _, attribute = path.rpartition(".")
    override = getattr(OVERRIDES.get(owner.rpartition(".")[2]), attribute, None)
    call = partial(generation.call, Tagged("name", owner), owner, attribute)

    def body(*args: Any, **kwargs: Any) -> Any:
        return override(generation, *args, **kwargs) if override else call(args, kwargs)

    return _named(generation, path, body, name, doc)


def _method(name: str) -> Callable[..., Any]:
    def body(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        return self._call_real(name, *args, **kwargs)

    return body


def _constructor(self: Proxy, /, *args: Any, **kwargs: Any) -> None:
    self._construct(*args, **kwargs)


def _property(name: str, doc: str | None) -> property:
    return property(
        lambda self: self._call_real("__getattribute__", name),
        lambda self, value: self._call_real("__setattr__", name, value),
        lambda self: self._call_real("__delattr__", name),
        doc or "",
    )


class _Kindred(ABCMeta):
    """The values that the futures API returns count as classad2's too."""

    def __instancecheck__(cls, instance: object) -> bool:
        return type(instance) is vars(cls).get("_kin") or bool(super().__instancecheck__(instance))


def build(generation: Generation, path: str, described: dict[str, Any]) -> type:
    package, _, qualname = path.partition(".")
    name = qualname.rpartition(".")[2]
    if "values" in described and described["bases"]:
        return _python_enum(generation, path, described)
    bases = [getattr(abc, base) for base in described["bases"]]
    by_hand = _by_hand(name, "values" in described)
    namespace = {
        "__module__": generation.module_name(package),
        "__qualname__": qualname,
        "__doc__": described["doc"],
        "_generation": generation,
        "_proxy_path": path,
    }
    for key, value in by_hand.items():
        private = key.startswith("_") and not key.endswith("__")
        if private or key in vars(Copyable):
            namespace[key] = value
        elif inherited := next((getattr(base, key, None) for base in bases), None):
            namespace[key] = _named(generation, f"{path}.{key}", value, key, inherited.__doc__)
    for key, (kind, doc, *title) in described["members"].items():
        if kind == "class":
            namespace[key] = generation.find(doc)
        elif kind == "static":
            namespace[key] = staticmethod(function(generation, f"{path}.{key}", key, doc))
        elif kind == "property":
            namespace[key] = by_hand.get(key) or _property(key, doc)
        elif not hasattr(Proxy, key) or key.endswith("__"):
            body = by_hand.get(key) or (_constructor if key == "__init__" else _method(key))
            namespace[key] = _named(generation, f"{path}.{key}", body, title[0], doc)
    if "values" in described:
        return _boost_enum(name, namespace, described)
    namespace["__hash__"] = object.__hash__ if described["hashable"] else None
    if name not in ("ClassAd", "ExprTree"):
        return type(name, (Proxy, *bases), namespace)
    if generation.v1:
        storage = values.Attributes if name == "ClassAd" else values.ExprTree
        return type(name, (Proxy, storage), namespace)
    kin = namespace["_kin"] = getattr(values, name)
    return _Kindred(name, (Proxy, kin), namespace)


def _by_hand(name: str, is_enum: bool) -> dict[str, Any]:
    table = OVERRIDES.get(name) or (OVERRIDES["Iterator"] if name.endswith("Iterator") else Proxy)
    kinds = [kind for kind in reversed(table.__mro__) if kind.__module__.startswith(__package__)]
    found: dict[str, Any] = {}
    for kind in kinds if is_enum else [Copyable, *kinds]:
        if kind is not Proxy:
            found.update(vars(kind))
    unwanted = ("__module__", "__doc__", "__dict__", "__weakref__", "__slots__", "__annotations__")
    return {
        key: value
        for key, value in found.items()
        if key not in unwanted and not key.startswith(("_abc", "__abstract", "__first", "__static"))
    }


def _python_enum(generation: Generation, path: str, described: dict[str, Any]) -> type:
    package, _, qualname = path.partition(".")
    if path == "classad.Value":
        return values.Value
    kind: Any = getattr(enum, described["bases"][0])(
        qualname.rpartition(".")[2],
        described["values"],
        module=generation.module_name(package),
        qualname=qualname,
    )
    kind.__doc__, kind._proxy_path = described["doc"], path
    kind._wire = lambda self: Tagged("member", [path, int(self)])
    for key, (form, doc, *_) in described["members"].items():
        if form == "static":
            setattr(kind, key, staticmethod(function(generation, f"{path}.{key}", key, doc)))
    return kind  # type: ignore[no-any-return]


class _BoostEnum(Proxy, int):
    """v1's enums are integers. Only the members that they come with have names."""

    _label: str

    def _wire(self) -> Tagged:
        return Tagged("member", [self._proxy_path, self.real])

    @property
    def name(self) -> str:
        if "_name" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute 'name'")
        return str(vars(self)["_name"])

    def __repr__(self) -> str:
        return self._label + (f".{self.name}" if "_name" in vars(self) else f"({self.real})")

    def __str__(self) -> str:
        return str(vars(self).get("_name") or repr(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.real,)


def _boost_enum(name: str, namespace: dict[str, Any], described: dict[str, Any]) -> type:
    namespace.update(_label=f"{described['module']}.{name}", __hash__=int.__hash__)
    kind: Any = type(name, (_BoostEnum,), {**namespace, "names": {}, "values": {}})
    for key, number in described["values"].items():
        member = kind.names[key] = kind.values[number] = kind(number)
        member._name = key
        setattr(kind, key, member)
    return kind  # type: ignore[no-any-return]
