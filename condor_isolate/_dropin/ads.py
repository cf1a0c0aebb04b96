"""Ads and expressions. What touches only literals is done here, and the rest by the bindings."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

from .._ads import ahead
from .._ads import classad as plain
from .._ads.storage import Attributes
from .._ads.worker import NO_ANSWER
from .._core.wire.naming import pickled_as
from .._core.wire.protocol import AnyValue
from .._core.wire.values import Tagged
from . import repeats
from .calls import Receiver
from .gateway import Gateway, result_of
from .proxy import Proxy, call_function, versioned
from .worker import invoking
from .worker.arguments import MethodCall
from .worker.invoking import Operands

T = TypeVar("T")

_MISSING = object()
# v1's methods whose result is a bigger expression.
_OPERATORS = {"and_", "or_", "is_", "isnt_"} | {
    f"__{side}{name}__"
    for name in "lt le eq ne ge gt add sub mul div truediv mod and or xor lshift rshift".split()
    for side in ("", "r")
}


def _is_simple(key: object, value: object) -> bool:
    """Whether every release stores this attribute just as it is."""
    if type(key) is not str or not key.isidentifier() or not key.isascii():
        return False
    if type(value) is str:
        return value.isprintable()
    return (
        value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63)
    )


def _evaluate(
    receiver: Proxy, name: str, args: tuple[object, ...], kwargs: dict[str, object]
) -> object:
    """Make a call that changes nothing, unless its answer was computed ahead."""
    operands = receiver, *args, *kwargs.values()
    answer = ahead.answer(receiver._gateway.client, name, operands, tuple(kwargs))
    return Proxy._call_real(receiver, name, *args, **kwargs) if answer is NO_ANSWER else answer


class ClassAd(Proxy, Attributes):
    def __init__(self, /, *args: object, **kwargs: object) -> None:
        self._hold({})
        given = args[0] if len(args) == 1 else {} if not args else None
        if kwargs or type(given) is not dict or not all(map(_is_simple, given, given.values())):
            call = MethodCall("__call__", args, kwargs)
            self._data = call_function(self._gateway, self._proxy_path, call)._data
        else:
            for key, value in given.items():
                self._store(key, value)

    def __getitem__(self, key: object) -> object:
        if not isinstance(key, str):
            return self._call_real("__getitem__", key)
        try:
            stored = self._data[key]
        except KeyError:
            stored = self._data.get(self._spelling(key), _MISSING)
            if stored is _MISSING:
                raise
        kind = type(stored)
        if kind is int or (kind is str and stored[:1] != "\0"):
            return stored
        return self._scoped(self._loaded(stored))

    def get(self, key: object, default: object = None) -> object:
        if not isinstance(key, str):
            return self._call_real("get", key, *([] if default is None else [default]))
        if type(stored := self._data.get(key)) is int:
            return stored
        return self[key] if key in self._data or self._spelling(key) in self._data else default

    def __contains__(self, key: object) -> bool:
        if not isinstance(key, str):
            return bool(self._call_real("__contains__", key))
        return key in self._data or self._spelling(key) in self._data

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[str]:
        if self._gateway.catalogue.surface.sorts_keys:
            return iter(sorted(sorted(self._data, key=str.lower), key=len))
        return iter(list(self._data))

    def eval(self, attr: object) -> object:
        if isinstance(attr, str) and not self._holds_expression(attr):
            return self[attr]
        return _evaluate(self, "eval", (attr,), {})

    def lookup(self, attr: object) -> object:
        value = self[attr] if isinstance(attr, str) else None
        if isinstance(value, plain.ExprTree):
            return value
        return self._scoped(self._call_real("lookup", attr))

    def __setitem__(self, key: AnyValue, value: object) -> None:
        if _is_simple(key, value):
            self._store(key, value)
        else:
            self._merge("__setitem__", key, value)

    def __delitem__(self, key: object) -> None:
        if isinstance(key, str) and key in self:
            self._remove(key)
        else:
            self._call_real("__delitem__", key)

    def __reduce__(self) -> tuple[object, ...]:
        attributes = vars(self).copy()
        return restore, (1, type(self), self._data.copy()), attributes or None

    def __copy__(self) -> object:
        other = restore(1, type(self), self._data.copy())
        other.__dict__.update(vars(self))
        return other

    def __setstate__(self, attributes: dict[str, object]) -> None:
        vars(self).update(attributes)

    def _call_real(self, name: str, /, *args: object, **kwargs: object) -> AnyValue:
        """v1 has methods of its own where v2 inherits those of a mapping."""
        if name in ahead.METHODS:
            return _evaluate(self, name, args, kwargs)
        if name in ("keys", "values", "items") and not (args or kwargs):
            pairs = ((key, self[key]) for key in self)
            return {"keys": iter(self), "values": (pair[1] for pair in pairs)}.get(name, pairs)
        if name == "update":
            return self._merge(name, *args, **kwargs)
        if name == "setdefault" and args and args[0] in self:
            return self[args[0]]
        if name == "setdefault":
            return self._merge(name, *args, **kwargs)
        return Proxy._call_real(self, name, *args, **kwargs)

    def _merge(self, name: str, /, *args: object, **kwargs: object) -> object:
        """Have the bindings make a change to an empty ad, and take over its attributes."""
        call = self._gateway.pack(MethodCall(name, args, kwargs))
        result, changed = result_of(self._gateway.ask(invoking.change_ad(call), f"ClassAd.{name}"))
        for key, value in changed._data.items():
            if name != "setdefault":
                self._store(key, value)
            elif not self._store_if_missing(key, value):  # It was set while the worker was asked.
                return self[key]
        return result

    def _wire(self) -> Tagged:
        return Tagged("ad", self._data.copy())  # Another thread may change it while it is packed.

    def _scoped(self, value: T) -> T:
        """v1 evaluates an expression in the ad that it was taken from."""
        if self._gateway.v1 and isinstance(value, plain.ExprTree):
            vars(value)["_scope"] = self
        return value

    def _constant(self, name: str) -> object:
        return getattr(self._gateway.catalogue.find("classad.Value"), name)

    def _expression(self, text: str) -> object:
        return self._gateway.catalogue.find("classad.ExprTree")._of(text, text)

    def _nested(self, data: dict[str, object]) -> object:
        if self._gateway.v1:
            ad = restore(1, self._gateway.catalogue.find(self._proxy_path), data)
            return {key: ad[key] for key in data}  # Its expressions keep `ad` as their scope.
        return restore(1, self._gateway.catalogue.find(self._proxy_path), data.copy())


class ExprTree(Proxy):
    """`_text` parses to this expression, and `_printed` is how the bindings print it."""

    _text: str
    _printed: str
    _scope: object = None

    def __init__(self, /, *args: object, **kwargs: object) -> None:
        made = repeats.call(self._gateway, self._proxy_path, "__call__", args, kwargs)
        given = args[0] if args else None
        exact = given._text if isinstance(given, plain.ExprTree) else made._text
        # Printing rounds reals, so where there may be one the caller's own text is better.
        if type(given) is str and "E" in made._text and not set(given) & set(";]\0#/"):
            exact = given
        self._printed, self._text, self._home = made._text, exact, None

    @classmethod
    def _of(cls, printed: str, text: str) -> ExprTree:
        made = object.__new__(cls)
        made._printed, made._text, made._home = printed, text, None
        return made

    def __repr__(self) -> str:
        return self._printed

    def __str__(self) -> str:
        spread = "{" in self._printed or "[" in self._printed  # over several lines
        return (
            str(self._of(self._printed, self._printed)._call_real("__str__"))
            if spread
            else self._printed
        )

    def __reduce__(self) -> tuple[object, ...]:
        return restore, (1, type(self), [self._printed, self._text])

    def __copy__(self) -> object:
        return self._of(self._printed, self._text)

    def _wire(self) -> Tagged:
        return Tagged("expression", [self._text, None])

    def _receiver(self) -> Receiver:
        return Receiver(Tagged("expression", [self._text, self._scope]), self._proxy_path)

    def _call_real(self, name: str, /, *args: object, **kwargs: object) -> object:
        gateway = self._gateway
        if name == "eval" and self._scope is not None and not (args or kwargs):
            return _evaluate(self._of(self._printed, self._text), name, (self._scope,), {})
        if name in ahead.METHODS and self._scope is None:
            return _evaluate(self, name, args, kwargs)
        if not (gateway.v1 and name in _OPERATORS and len(args) == 1):
            return Proxy._call_real(self, name, *args, **kwargs)

        def operands(text_of: Callable[[plain.ExprTree | ExprTree], str]) -> Operands:
            left, right = Tagged("expression", [text_of(self), None]), args[0]
            if isinstance(right, plain.ExprTree):
                right = Tagged("expression", [text_of(right), None])
            return Operands(gateway.pack(left), gateway.pack(MethodCall(name, [right], {})))

        invocation = invoking.combine(operands(repr), operands(lambda each: f"({each._text})"))
        return result_of(gateway.ask(invocation, f"ExprTree.{name}"))


class Value(Proxy):
    """v1's `Value`. The tests for Undefined, whose number is 2, are too common for a round trip."""

    real: int

    def __bool__(self) -> bool:
        return self.real != 2 and bool(self._call_real("__bool__"))

    def __eq__(self, other: object) -> AnyValue:
        return True if other is self and self.real == 2 else self._call_real("__eq__", other)


def quote(gateway: Gateway, /, *args: object, **kwargs: object) -> object:
    """Text in which there is nothing to escape needs no worker."""
    text = args[0] if len(args) == 1 and not kwargs else None
    if type(text) is str and text.isascii() and text.isprintable():
        if '"' not in text and "\\" not in text:
            return f'"{text}"'
    return call_function(gateway, "classad", MethodCall("quote", args, kwargs))


def register(gateway: Gateway, function: Callable[..., object], name: str | None = None) -> None:
    name = function.__name__ if name is None else name
    code = getattr(function, "__code__", None)
    takes_keywords = 0x08  # inspect.CO_VARKEYWORDS
    wants_state = bool(
        code and ("state" in code.co_varnames[: code.co_argcount] or code.co_flags & takes_keywords)
    )
    setting = invoking.register(name, wants_state)
    gateway.ask(setting)
    gateway.functions[name] = function
    gateway.client.context.record(f"function {name}", gateway.catalogue.name, setting)


@pickled_as("_restore_dropin_ad")
def restore(version: int, kind: AnyValue, content: list[str] | dict[str, object]) -> AnyValue:
    """Make an expression or an ad from its stored form."""
    if isinstance(versioned(version, content), list):
        return kind._of(*content)
    ad = object.__new__(kind)
    ad._hold(content)
    return ad
