"""Build functions, classes and enums from their descriptions."""

from __future__ import annotations

import enum
from abc import ABCMeta
from collections import abc
from collections.abc import Callable
from types import FunctionType

from .._ads import classad as plain
from .._ads.storage import Attributes
from .._core.wire.protocol import AnyValue
from .._core.wire.values import Tagged
from . import by_hand
from .gateway import Gateway
from .proxy import Copyable, Proxy, call_function
from .worker import surface
from .worker.arguments import MethodCall
from .worker.surface import ClassInfo


class _Signature:
    """As a function's `__wrapped__`, lets `inspect.signature` ask a worker when it is called."""

    def __init__(self, gateway: Gateway, path: str) -> None:
        self._gateway, self._path = gateway, path

    def __call__(self) -> None:
        raise TypeError(f"the function that {self._path} wraps is in another process")

    @property
    def __signature__(self) -> object:
        from inspect import Parameter, Signature

        return Signature(
            [
                Parameter(
                    each.name,
                    each.kind,  # type: ignore[arg-type]
                    default=each.default if each.has_default else Parameter.empty,
                    annotation=each.annotation or Parameter.empty,
                )
                for each in self._gateway.ask(surface.signature(self._path))
            ]
        )


def _disguised(
    gateway: Gateway, path: str, body: AnyValue, name: str, doc: str | None
) -> FunctionType:
    """A copy of the function `body`, with the name, docstring and signature of the real one."""
    copy = FunctionType(body.__code__, body.__globals__, name, body.__defaults__, body.__closure__)
    copy.__kwdefaults__, copy.__doc__ = body.__kwdefaults__, doc
    vars(copy)["__wrapped__"] = _Signature(gateway, path)
    package, _, copy.__qualname__ = path.partition(".")
    copy.__module__ = gateway.catalogue.module_name(package)
    return copy


def function(gateway: Gateway, path: str, name: str, doc: str | None) -> FunctionType:
    """A function of a module, or a static method."""
    owner, _, attribute = path.rpartition(".")
    written = by_hand.FUNCTIONS.get(path)

    def body(*args: object, **kwargs: object) -> object:
        if written:
            return written(gateway, *args, **kwargs)
        return call_function(gateway, owner, MethodCall(attribute, args, kwargs))

    return _disguised(gateway, path, body, name, doc)


def _method(name: str) -> Callable[..., object]:
    def body(self: Proxy, /, *args: object, **kwargs: object) -> object:
        return self._call_real(name, *args, **kwargs)

    return body


def _constructor(self: Proxy, /, *args: object, **kwargs: object) -> None:
    self._construct(*args, **kwargs)


def _property(name: str, doc: str | None) -> property:
    return property(
        lambda self: self._call_real("__getattribute__", name),
        lambda self, value: self._call_real("__setattr__", name, value),
        lambda self: self._call_real("__delattr__", name),
        doc or "",
    )


class _AcceptsPoolValues(ABCMeta):
    """Makes the ads and expressions that a `WorkerPool` returns count as classad2's too."""

    def __instancecheck__(cls, instance: object) -> bool:
        from_pool = type(instance) is vars(cls).get("_pool_class")
        return from_pool or bool(super().__instancecheck__(instance))


def build(gateway: Gateway, path: str, info: ClassInfo) -> type:
    if info.numbers is not None and info.bases:
        return _python_enum(gateway, path, info)
    name = path.rpartition(".")[2]
    bases = [getattr(abc, base) for base in info.bases]
    namespace = _namespace(gateway, path, info, bases)
    if info.numbers is not None:
        return _boost_enum(name, namespace, info.module, info.numbers)
    namespace["__hash__"] = object.__hash__ if info.hashable else None
    if name not in ("ClassAd", "ExprTree"):
        return type(name, (Proxy, *bases), namespace)
    if gateway.v1:
        storage = Attributes if name == "ClassAd" else plain.ExprTree
        return type(name, (Proxy, storage), namespace)
    pool_class = namespace["_pool_class"] = getattr(plain, name)
    return _AcceptsPoolValues(name, (Proxy, pool_class), namespace)


def _namespace(
    gateway: Gateway, path: str, info: ClassInfo, bases: list[type]
) -> dict[str, object]:
    """The body of a class: its real members, each written by hand or else sent to a worker."""
    package, _, qualname = path.partition(".")
    written = by_hand.members(path.rpartition(".")[2], info.numbers is not None)
    namespace: dict[str, object] = {
        "__module__": gateway.catalogue.module_name(package),
        "__qualname__": qualname,
        "__doc__": info.doc,
        "_gateway": gateway,
        "_proxy_path": path,
    }
    for key, value in written.items():
        private = key.startswith("_") and not key.endswith("__")
        if private or key in vars(Copyable):
            namespace[key] = value
        elif inherited := next((getattr(base, key, None) for base in bases), None):
            namespace[key] = _disguised(gateway, f"{path}.{key}", value, key, inherited.__doc__)
    for key, member in info.members.items():
        if member.kind == "class":
            namespace[key] = gateway.catalogue.find(member.name)
        elif member.kind == "static":
            namespace[key] = staticmethod(function(gateway, f"{path}.{key}", key, member.doc))
        elif member.kind == "property":
            namespace[key] = written.get(key) or _property(key, member.doc)
        elif not hasattr(Proxy, key) or key.endswith("__"):
            body = written.get(key) or (_constructor if key == "__init__" else _method(key))
            namespace[key] = _disguised(gateway, f"{path}.{key}", body, member.name, member.doc)
    return namespace


def _python_enum(gateway: Gateway, path: str, info: ClassInfo) -> type:
    package, _, qualname = path.partition(".")
    if path == "classad.Value":
        return plain.Value
    kind = getattr(enum, info.bases[0])(
        qualname.rpartition(".")[2],
        info.numbers,
        module=gateway.catalogue.module_name(package),
        qualname=qualname,
    )
    kind.__doc__, kind._proxy_path = info.doc, path
    kind._wire = lambda self: Tagged("member", [path, int(self)])
    for key, member in info.members.items():
        if member.kind == "static":
            setattr(kind, key, staticmethod(function(gateway, f"{path}.{key}", key, member.doc)))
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

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return type(self), (self.real,)


def _boost_enum(
    name: str, namespace: dict[str, object], module: str, numbers: dict[str, int]
) -> type:
    by_name: dict[str, object] = {}
    by_number: dict[int, object] = {}
    namespace.update(_label=f"{module}.{name}", __hash__=int.__hash__)
    kind = type(name, (_BoostEnum,), {**namespace, "names": by_name, "values": by_number})
    for key, number in numbers.items():
        member = by_name[key] = by_number[number] = kind(number)
        member._name = key
        setattr(kind, key, member)
    return kind
