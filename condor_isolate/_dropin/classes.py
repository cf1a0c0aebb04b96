"""Build the look-alikes of functions, classes and enums, from a worker's descriptions of them.

A look-alike has exactly the members that the real thing has, with their names, docstrings and
signatures. Each member is the one that is written by hand, if there is one, and otherwise simply
sends its call to a worker.
"""

from __future__ import annotations

import enum
from abc import ABCMeta
from collections import abc
from collections.abc import Callable
from types import FunctionType
from typing import Any

from .._ads import classad as plain
from .._ads.storage import Attributes
from .._core.wire.values import Tagged
from . import ads, daemons, iterators, params, results, schedd, submit
from .dispatcher import Dispatcher
from .proxy import Copyable, Proxy, call_function
from .worker import surface
from .worker.arguments import MethodCall
from .worker.surface import ClassInfo

#: The functions that are written by hand. Each takes the `Dispatcher`, then the real arguments.
_WRITTEN_FUNCTIONS: dict[str, Callable[..., object]] = {
    "classad.quote": ads.quote,
    "classad.register": ads.register,
    "htcondor.poll": iterators.poll,
    "htcondor.send_alive": daemons.send_alive,
    "htcondor.Submit.from_dag": submit.from_dag,
    "htcondor.Submit.from_dag_options": submit.from_dag_options,
}
#: The classes that are written by hand, by the real names. `_written_class` knows a few more.
_WRITTEN_CLASSES: dict[str, type[Proxy]] = {
    "ClassAd": ads.ClassAd,
    "Collector": daemons.Collector,
    "ExprTree": ads.ExprTree,
    "QueryIterator": iterators.QueryIterator,
    "RemoteParam": params.RemoteParam,
    "Schedd": schedd.Schedd,
    "SecMan": daemons.SecMan,
    "Submit": submit.Submit,
    "SubmitResult": results.SubmitResult,
    "Value": ads.Value,
    "_Param": params.Param,
}
# What Python itself puts in the body of a class.
_AUTOMATIC = ("__module__", "__doc__", "__dict__", "__weakref__", "__slots__", "__annotations__")
_AUTOMATIC_PREFIXES = ("_abc", "__abstract", "__first", "__static")


# Functions


def build_function(dispatcher: Dispatcher, path: str, name: str, doc: str | None) -> FunctionType:
    """A function of a module, or a static method."""
    owner, _, attribute = path.rpartition(".")
    written = _WRITTEN_FUNCTIONS.get(path)

    def body(*args: object, **kwargs: object) -> object:
        if written:
            return written(dispatcher, *args, **kwargs)
        return call_function(dispatcher, owner, MethodCall(attribute, args, kwargs))

    return _disguised(dispatcher, path, body, name, doc)


def _disguised(
    dispatcher: Dispatcher, path: str, body: Any, name: str, doc: str | None
) -> FunctionType:
    """A copy of the function `body`, with the name, docstring and signature of the real one."""
    package, _, qualname = path.partition(".")
    copy = FunctionType(body.__code__, body.__globals__, name, body.__defaults__, body.__closure__)
    copy.__kwdefaults__ = body.__kwdefaults__
    copy.__doc__ = doc
    copy.__qualname__ = qualname
    copy.__module__ = dispatcher.catalogue.module_name(package)
    copy.__wrapped__ = _Signature(dispatcher, path)  # type: ignore[attr-defined]
    return copy


class _Signature:
    """As a function's `__wrapped__`, lets `inspect.signature` ask a worker when it is called."""

    def __init__(self, dispatcher: Dispatcher, path: str) -> None:
        self._dispatcher = dispatcher
        self._path = path

    def __call__(self) -> None:
        raise TypeError(f"the function that {self._path} wraps is in another process")

    @property
    def __signature__(self) -> object:
        from inspect import Parameter, Signature

        parameters = []
        for real in self._dispatcher.ask(surface.signature(self._path)):
            details: dict[str, Any] = {}
            if real.has_default:
                details["default"] = real.default
            if real.annotation:
                details["annotation"] = real.annotation
            parameters.append(Parameter(real.name, real.kind, **details))  # type: ignore[arg-type]
        return Signature(parameters)


# Classes


def build_class(dispatcher: Dispatcher, path: str, info: ClassInfo) -> type:
    """A class or an enum."""
    if info.numbers is not None and info.bases:
        return _python_enum(dispatcher, path, info)
    name = path.rpartition(".")[2]
    bases = [getattr(abc, base) for base in info.bases]
    namespace = _namespace(dispatcher, path, info, bases)
    if info.numbers is not None:
        return _boost_enum(name, namespace, info.module, info.numbers)
    if info.hashable:
        namespace["__hash__"] = object.__hash__
    else:
        namespace["__hash__"] = None
    if name not in ("ClassAd", "ExprTree"):
        return type(name, (Proxy, *bases), namespace)
    if not dispatcher.v1:
        pool_class = getattr(plain, name)
        namespace["_pool_class"] = pool_class
        return _AcceptsPoolValues(name, (Proxy, pool_class), namespace)
    if name == "ClassAd":  # v1's ad is no `Mapping`, so it takes only the storage of the pool's.
        return type(name, (Proxy, Attributes), namespace)
    return type(name, (Proxy, plain.ExprTree), namespace)


class _AcceptsPoolValues(ABCMeta):
    """Makes the ads and expressions that a `WorkerPool` returns count as classad2's too."""

    def __instancecheck__(cls, instance: object) -> bool:
        if type(instance) is vars(cls).get("_pool_class"):  # A subclass does not inherit this.
            return True
        return super().__instancecheck__(instance)


def _namespace(
    dispatcher: Dispatcher, path: str, info: ClassInfo, bases: list[type]
) -> dict[str, object]:
    """The body of a class: its real members, each written by hand or else sent to a worker."""
    package, _, qualname = path.partition(".")
    written = _written_members(path.rpartition(".")[2], is_enum=info.numbers is not None)
    namespace: dict[str, object] = {
        "__module__": dispatcher.catalogue.module_name(package),
        "__qualname__": qualname,
        "__doc__": info.doc,
        "_proxy_dispatcher": dispatcher,
        "_proxy_path": path,
    }
    # Our own helpers, and faster forms of what the real class inherits from `collections.abc`.
    for key, value in written.items():
        is_private = key.startswith("_") and not key.endswith("__")
        if is_private or key in vars(Copyable):
            namespace[key] = value
        elif bases and (inherited := getattr(bases[0], key, None)):
            namespace[key] = _disguised(dispatcher, f"{path}.{key}", value, key, inherited.__doc__)
    # What the real class defines itself.
    for key, member in info.members.items():
        member_path = f"{path}.{key}"
        if member.kind == "class":
            namespace[key] = dispatcher.catalogue.find(member.name)
        elif member.kind == "static":
            namespace[key] = staticmethod(build_function(dispatcher, member_path, key, member.doc))
        elif member.kind == "property":
            namespace[key] = written.get(key) or _sent_property(key, member.doc)
        elif not hasattr(Proxy, key) or key.endswith("__"):
            body = written.get(key) or _sent_method(key)
            namespace[key] = _disguised(dispatcher, member_path, body, member.name, member.doc)
    return namespace


def _written_members(class_name: str, is_enum: bool) -> dict[str, object]:
    """All that is written by hand for a class of the bindings, beyond what `Proxy` has."""
    sources: list[type] = []
    if not is_enum:
        sources.append(Copyable)
    for kind in reversed(_written_class(class_name).__mro__):
        if issubclass(kind, Proxy) and kind is not Proxy:
            sources.append(kind)
    return {
        name: value
        for kind in sources
        for name, value in vars(kind).items()
        if name not in _AUTOMATIC and not name.startswith(_AUTOMATIC_PREFIXES)
    }


def _written_class(name: str) -> type[Proxy]:
    if name in _WRITTEN_CLASSES:
        return _WRITTEN_CLASSES[name]
    if name.endswith("Iterator"):
        return iterators.Iterator
    # Many programs need none of the following, and should not wait for their imports.
    if name == "JobEvent":
        from .events import JobEvent

        return JobEvent
    if name == "JobEventLog":
        from .events import JobEventLog

        return JobEventLog
    if name == "Transaction":
        from .transactions import Transaction

        return Transaction
    return Proxy


def _sent_method(name: str) -> Callable[..., object]:
    """A method that simply sends its call to a worker."""

    def constructor(self: Proxy, /, *args: object, **kwargs: object) -> None:
        self._construct(*args, **kwargs)

    def method(self: Proxy, /, *args: object, **kwargs: object) -> object:
        return self._call_real(name, *args, **kwargs)

    if name == "__init__":
        return constructor
    return method


def _sent_property(name: str, doc: str | None) -> property:
    return property(
        lambda self: self._call_real("__getattribute__", name),
        lambda self, value: self._call_real("__setattr__", name, value),
        lambda self: self._call_real("__delattr__", name),
        doc or "",
    )


# Enums


def _python_enum(dispatcher: Dispatcher, path: str, info: ClassInfo) -> type:
    """The look-alike of a class that is built on the standard library's `enum`."""
    if path == "classad.Value":
        return plain.Value
    package, _, qualname = path.partition(".")
    kind = getattr(enum, info.bases[0])(
        qualname.rpartition(".")[2],
        info.numbers,
        module=dispatcher.catalogue.module_name(package),
        qualname=qualname,
    )
    kind.__doc__ = info.doc
    kind._proxy_path = path
    kind._wire = lambda self: Tagged("member", [path, int(self)])
    for key, member in info.members.items():
        if member.kind == "static":
            function = build_function(dispatcher, f"{path}.{key}", key, member.doc)
            setattr(kind, key, staticmethod(function))
    return kind  # type: ignore[no-any-return]


class _BoostEnum(Proxy, int):
    """v1's enums are integers. Only the members that they come with have names."""

    _label: str  #: the class's name, with that of its real module
    _name: str | None = None

    def _wire(self) -> Tagged:
        return Tagged("member", [self._proxy_path, self.real])

    @property
    def name(self) -> str:
        if self._name is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute 'name'")
        return self._name

    def __repr__(self) -> str:
        if self._name is None:
            return f"{self._label}({self.real})"
        return f"{self._label}.{self._name}"

    def __str__(self) -> str:
        if self._name is None:
            return repr(self)
        return self._name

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
        member = kind(number)
        member._name = key
        by_name[key] = member
        by_number[number] = member
        setattr(kind, key, member)
    return kind
