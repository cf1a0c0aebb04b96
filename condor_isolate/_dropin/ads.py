"""The look-alikes of `ClassAd`, `ExprTree` and `Value`, and two functions of `classad`.

What touches only literals is done in this process, and the rest by the bindings in a worker. Unlike
other proxies, an ad holds its attributes and an expression holds its text.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from .._ads import ahead
from .._ads import classad as plain
from .._ads.storage import Attributes
from .._ads.worker import NO_ANSWER
from .._core.wire.ads import MARK
from .._core.wire.naming import pickled_as
from .._core.wire.values import Tagged
from .dispatcher import Dispatcher, result_of
from .proxy import Proxy, call_function, call_repeatable, check_pickle_format
from .routing import Receiver
from .worker import invoking
from .worker.arguments import MethodCall
from .worker.invoking import Operands

T = TypeVar("T")

_MISSING = object()
_UNDEFINED = int(plain.Value.Undefined)
#: v1's methods whose result is a bigger expression.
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
    if type(value) is int:
        return abs(value) < 2**63
    return value is None or type(value) in (bool, float)


def _evaluate(
    receiver: Proxy, name: str, args: tuple[object, ...], kwargs: dict[str, object]
) -> object:
    """Make a call that changes nothing, unless its answer was computed ahead."""
    operands = receiver, *args, *kwargs.values()
    client = receiver._proxy_dispatcher.client
    answer = ahead.answer_for_ad(client, name, operands, tuple(kwargs))
    if answer is NO_ANSWER:
        return Proxy._call_real(receiver, name, *args, **kwargs)
    return answer


class ClassAd(Proxy, Attributes):
    """A key that is not text goes to the bindings, so that they raise in their own words."""

    def __init__(self, /, *args: object, **kwargs: object) -> None:
        self._hold({})
        if not args and not kwargs:
            return
        if len(args) == 1 and not kwargs:
            given = args[0]
            if type(given) is dict and all(map(_is_simple, given, given.values())):
                for key, value in given.items():
                    self._store(key, value)
                return
        call = MethodCall("__call__", args, kwargs)
        self._data = call_function(self._proxy_dispatcher, self._proxy_path, call)._data

    # Reading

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
        if kind is int or (kind is str and stored[:1] != MARK):
            return stored
        return self._scoped(self._loaded(stored))

    def get(self, key: object, default: object = None) -> object:
        if not isinstance(key, str):
            if default is None:
                return self._call_real("get", key)
            return self._call_real("get", key, default)
        stored = self._data.get(key)
        if type(stored) is int:
            return stored
        if key in self._data or self._spelling(key) in self._data:
            return self[key]
        return default

    def __contains__(self, key: object) -> bool:
        if not isinstance(key, str):
            return bool(self._call_real("__contains__", key))
        return key in self._data or self._spelling(key) in self._data

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[str]:
        if self._proxy_dispatcher.catalogue.surface.sorts_keys:
            return iter(sorted(sorted(self._data, key=str.lower), key=len))
        return iter(list(self._data))

    def eval(self, attr: object) -> object:
        if isinstance(attr, str) and not self._holds_expression(attr):
            return self[attr]
        return _evaluate(self, "eval", (attr,), {})

    def lookup(self, attr: object) -> object:
        if isinstance(attr, str):
            value = self[attr]
            if isinstance(value, plain.ExprTree):
                return value
        return self._scoped(self._call_real("lookup", attr))

    def _scoped(self, value: T) -> T:
        """v1 evaluates an expression in the ad that it was taken from."""
        if self._proxy_dispatcher.v1 and isinstance(value, plain.ExprTree):
            value._scope = self  # type: ignore[attr-defined]
        return value

    def _constant(self, name: str) -> object:
        return getattr(self._proxy_dispatcher.catalogue.find("classad.Value"), name)

    def _expression(self, text: str) -> object:
        return self._proxy_dispatcher.catalogue.find("classad.ExprTree")._of(text, text)

    def _nested(self, data: dict[str, object]) -> object:
        """v1 gives a nested ad as a dict, and v2 as an ad."""
        kind = self._proxy_dispatcher.catalogue.find(self._proxy_path)
        if self._proxy_dispatcher.v1:
            ad = _new_ad(kind, data)
            return {key: ad[key] for key in data}  # Its expressions keep `ad` as their scope.
        return _new_ad(kind, data.copy())

    # Changing

    def __setitem__(self, key: Any, value: object) -> None:
        if _is_simple(key, value):
            self._store(key, value)
        else:
            self._merge("__setitem__", key, value)

    def __delitem__(self, key: object) -> None:
        if isinstance(key, str) and key in self:
            self._remove(key)
        else:
            self._call_real("__delitem__", key)

    def _merge(self, name: str, /, *args: object, **kwargs: object) -> object:
        """Have the bindings make a change to an empty ad, and take over that ad's attributes."""
        dispatcher = self._proxy_dispatcher
        invocation = invoking.change_ad(dispatcher.pack(MethodCall(name, args, kwargs)))
        result, changed = result_of(dispatcher.ask(invocation, f"ClassAd.{name}"))
        for key, value in changed._data.items():
            if name != "setdefault":
                self._store(key, value)
            elif not self._store_if_missing(key, value):  # It was set while the worker was asked.
                return self[key]
        return result

    # The other methods

    def _call_real(self, name: str, /, *args: object, **kwargs: object) -> Any:
        """v1 has methods of its own where v2 inherits those of a mapping, so v1's come here."""
        if name in ahead.READ_ONLY_METHODS:
            return _evaluate(self, name, args, kwargs)
        if not args and not kwargs:
            if name == "keys":
                return iter(self)
            if name == "values":
                return (self[key] for key in self)
            if name == "items":
                return ((key, self[key]) for key in self)
        if name == "setdefault" and args and args[0] in self:
            return self[args[0]]
        if name in ("update", "setdefault"):
            return self._merge(name, *args, **kwargs)
        return Proxy._call_real(self, name, *args, **kwargs)

    def _wire(self) -> Tagged:
        return Tagged("ad", self._data.copy())  # Another thread may change it while it is packed.

    def __reduce__(self) -> tuple[object, ...]:
        attributes = vars(self).copy()  # those that a program has set, as the storage is in slots
        return restore, (1, type(self), self._data.copy()), attributes or None

    def __setstate__(self, attributes: dict[str, object]) -> None:
        vars(self).update(attributes)

    def __copy__(self) -> object:
        other = _new_ad(type(self), self._data.copy())
        vars(other).update(vars(self))
        return other


def _new_ad(kind: type[Attributes], data: dict[str, object]) -> Any:
    """An ad that holds `data`, made without calling its constructor."""
    ad = object.__new__(kind)
    ad._hold(data)
    return ad


class ExprTree(Proxy):
    _text: str  #: It parses to exactly this expression.
    _printed: str  #: How the bindings print the expression, which can round reals.
    _scope: object = None  #: In v1, the ad that the expression was taken from.

    def __init__(self, /, *args: object, **kwargs: object) -> None:
        made = call_repeatable(self._proxy_dispatcher, self._proxy_path, "__call__", args, kwargs)
        self._printed = made._text
        self._text = made._text
        self._home = None
        if not args:
            return
        given = args[0]
        if isinstance(given, plain.ExprTree):
            self._text = given._text
        elif type(given) is str and "E" in made._text and not set(given) & set(";]\0#/"):
            # A real is printed rounded and with an "E", so the caller's own text is more exact.
            # That text is safe within an ad's text unless it could end the ad or start a comment.
            self._text = given

    @classmethod
    def _of(cls, printed: str, text: str) -> ExprTree:
        """An expression without a scope, made without asking a worker."""
        made = object.__new__(cls)
        made._printed = printed
        made._text = text
        made._home = None
        return made

    def __repr__(self) -> str:
        return self._printed

    def __str__(self) -> str:
        if "{" in self._printed or "[" in self._printed:  # `str` may spread it over several lines.
            return str(self._of(self._printed, self._printed)._call_real("__str__"))
        return self._printed

    def __reduce__(self) -> tuple[object, ...]:
        return restore, (1, type(self), [self._printed, self._text])

    def __copy__(self) -> object:
        return self._of(self._printed, self._text)

    def _wire(self) -> Tagged:
        return Tagged("expression", [self._text, None])

    def _receiver(self) -> Receiver:
        return Receiver(Tagged("expression", [self._text, self._scope]), self._proxy_path)

    def _call_real(self, name: str, /, *args: object, **kwargs: object) -> object:
        if name == "eval" and self._scope is not None and not (args or kwargs):
            # With its scope as an argument, the call can be answered ahead for other ads.
            return _evaluate(self._of(self._printed, self._text), name, (self._scope,), {})
        if name in ahead.READ_ONLY_METHODS and self._scope is None:
            return _evaluate(self, name, args, kwargs)
        if self._proxy_dispatcher.v1 and name in _OPERATORS and len(args) == 1:
            return _apply_operator(self, name, args[0])
        return Proxy._call_real(self, name, *args, **kwargs)


def _apply_operator(left: ExprTree, name: str, right: object) -> object:
    """v1 prints `(a + 1) * 2` as `a + 1 * 2`, so a worker applies the operator twice.

    The operands as they are printed give the result's `_printed`. The operands in parentheses give
    its `_text`.
    """
    dispatcher = left._proxy_dispatcher

    def operands(text_of: Callable[[plain.ExprTree | ExprTree], str]) -> Operands:
        receiver = Tagged("expression", [text_of(left), None])
        argument = right
        if isinstance(right, plain.ExprTree):
            argument = Tagged("expression", [text_of(right), None])
        call = MethodCall(name, [argument], {})
        return Operands(dispatcher.pack(receiver), dispatcher.pack(call))

    invocation = invoking.combine(operands(repr), operands(lambda each: f"({each._text})"))
    return result_of(dispatcher.ask(invocation, f"ExprTree.{name}"))


class Value(Proxy):
    """v1's `Value`. Programs test for Undefined too often to spend a round trip on each test."""

    real: int  #: The class is an `int`, and this is its plain number.

    def __bool__(self) -> bool:
        if self.real == _UNDEFINED:
            return False
        return bool(self._call_real("__bool__"))

    def __eq__(self, other: object) -> Any:
        if other is self and self.real == _UNDEFINED:
            return True
        return self._call_real("__eq__", other)


def quote(dispatcher: Dispatcher, /, *args: object, **kwargs: object) -> object:
    """Text in which there is nothing to escape needs no worker."""
    if len(args) == 1 and not kwargs:
        text = args[0]
        if type(text) is str and text.isascii() and text.isprintable():
            if '"' not in text and "\\" not in text:
                return f'"{text}"'
    return call_function(dispatcher, "classad", MethodCall("quote", args, kwargs))


def register(
    dispatcher: Dispatcher, function: Callable[..., object], name: str | None = None
) -> None:
    """The function stays in this process. Each worker gets a stand-in that asks for its result."""
    if name is None:
        name = function.__name__
    setting = invoking.register(name, _takes_state(function))
    dispatcher.ask(setting)
    dispatcher.functions[name] = function
    dispatcher.client.context.record(f"function {name}", dispatcher.catalogue.name, setting)


def _takes_state(function: Callable[..., object]) -> bool:
    """Whether the function has a parameter `state`, or takes any keyword."""
    from inspect import CO_VARKEYWORDS  # `inspect` is slow to import, and few programs come here.

    code = getattr(function, "__code__", None)
    if code is None:
        return False
    parameters = code.co_varnames[: code.co_argcount]
    return "state" in parameters or bool(code.co_flags & CO_VARKEYWORDS)


@pickled_as("_restore_dropin_ad")
def restore(version: int, kind: Any, content: list[str] | dict[str, object]) -> object:
    """Unpickle an expression or an ad."""
    check_pickle_format(version)
    if isinstance(content, list):
        return kind._of(*content)
    return _new_ad(kind, content)
