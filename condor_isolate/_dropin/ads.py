"""Ads and expressions. What touches only literals is done here, and the rest by the bindings."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .._ads import classad as plain
from .._wire import dropin_operations as ops
from .._wire.values import Tagged
from .proxy import Proxy, overrides, versioned

if TYPE_CHECKING:
    from .generation import Generation

_MISSING: Any = object()
# v1's methods whose result is a bigger expression.
_OPERATORS = {"and_", "or_", "is_", "isnt_"} | {
    f"__{side}{name}__"
    for name in "lt le eq ne ge gt add sub mul div truediv mod and or xor lshift rshift".split()
    for side in ("", "r")
}


def _is_simple(key: Any, value: Any) -> bool:
    """Whether every release stores this attribute just as it is."""
    if type(key) is not str or not key.isidentifier() or not key.isascii():
        return False
    if type(value) is str:
        return value.isprintable()
    return (
        value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63)
    )


@overrides
class ClassAd(Proxy, plain.Attributes):
    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self._data, self._folded, self._home = {}, None, None
        given = args[0] if len(args) == 1 else {} if not args else None
        if kwargs or type(given) is not dict or not all(map(_is_simple, given, given.values())):
            name = Tagged("name", self._proxy_path)
            self._data = self._generation.call(
                name, self._proxy_path, "__call__", args, kwargs
            )._data
        else:
            for key, value in given.items():
                self._store(key, value)

    def __getitem__(self, key: Any) -> Any:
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

    def get(self, key: Any, default: Any = None) -> Any:
        if not isinstance(key, str):
            return self._call_real("get", key, *([] if default is None else [default]))
        return self[key] if key in self._data or self._spelling(key) in self._data else default

    def __contains__(self, key: Any) -> bool:
        if not isinstance(key, str):
            return bool(self._call_real("__contains__", key))
        return key in self._data or self._spelling(key) in self._data

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[str]:
        if self._generation.described["sorts_keys"]:
            return iter(sorted(sorted(self._data, key=str.lower), key=len))
        return iter(list(self._data))

    def eval(self, attr: Any) -> Any:
        value = self[attr] if isinstance(attr, str) else _MISSING
        unknown = value is _MISSING or isinstance(value, plain.ExprTree)
        return self._call_real("eval", attr) if unknown else value

    def lookup(self, attr: Any) -> Any:
        value = self[attr] if isinstance(attr, str) else None
        if isinstance(value, plain.ExprTree):
            return value
        return self._scoped(self._call_real("lookup", attr))

    def __setitem__(self, key: Any, value: Any) -> None:
        if _is_simple(key, value):
            self._store(key, value)
        else:
            self._merge("__setitem__", key, value)

    def __delitem__(self, key: Any) -> None:
        if isinstance(key, str) and key in self:
            del self._data[self._spelling(key)]
            self._folded = None
        else:
            self._call_real("__delitem__", key)

    def __reduce__(self) -> tuple[Any, ...]:
        attributes = vars(self).copy()
        return restore, (1, type(self), self._data.copy()), attributes or None

    def __copy__(self) -> Any:
        other = restore(1, type(self), self._data.copy())
        vars(other).update(vars(self))
        return other

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)

    def _call_real(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """v1 has methods of its own where v2 inherits those of a mapping."""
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

    def _merge(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Have the bindings make a change to an empty ad, and take over its attributes."""
        generation = self._generation
        call = generation.pack(Tagged("ad", {})), generation.pack([name, args, kwargs])
        reply = generation.ask(ops.change_ad(*call), label=f"ClassAd.{name}")
        result, changed = generation.result(reply)
        for key, value in changed._data.items():
            self._store(key, value)
        return result

    def _wire(self) -> Tagged:
        return Tagged("ad", self._data)

    def _scoped(self, value: Any) -> Any:
        if self._generation.v1 and isinstance(value, plain.ExprTree):
            vars(value)["_scope"] = self
        return value

    def _constant(self, name: str) -> Any:
        return getattr(self._generation.find("classad.Value"), name)

    def _expression(self, text: str) -> Any:
        return self._generation.find("classad.ExprTree")._of(text, text)

    def _nested(self, data: dict[str, Any]) -> Any:
        if self._generation.v1:
            ad = restore(1, self._generation.find(self._proxy_path), data)
            return {key: ad[key] for key in data}  # whose expressions keep it as their scope
        return restore(1, self._generation.find(self._proxy_path), data.copy())


@overrides
class ExprTree(Proxy):
    """`_text` parses to this expression, and `_printed` is how the bindings print it."""

    _text: str
    _printed: str
    _scope: Any = None

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        name = Tagged("name", self._proxy_path)
        made = self._generation.call(name, self._proxy_path, "__call__", args, kwargs)
        given = args[0] if args else None
        exact = given._text if isinstance(given, plain.ExprTree) else made._text
        # Printing rounds reals, so where there may be one the caller's own text is better.
        if type(given) is str and "E" in made._text and not set(given) & set(";]\0#/"):
            exact = given
        self._printed, self._text, self._home = made._text, exact, None

    @classmethod
    def _of(cls, printed: str, text: str) -> Any:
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

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (1, type(self), [self._printed, self._text])

    def __copy__(self) -> Any:
        return self._of(self._printed, self._text)

    def _wire(self) -> Tagged:
        return Tagged("expression", [self._text, None])

    def _call_real(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        generation = self._generation
        if not (generation.v1 and name in _OPERATORS and len(args) == 1):
            receiver = Tagged("expression", [self._text, self._scope])
            return generation.call(receiver, self._proxy_path, name, args, kwargs)

        def form(text: Any) -> list[bytes]:
            left, right = (
                Tagged("expression", [text(each), None])
                if isinstance(each, plain.ExprTree)
                else each
                for each in (self, *args)
            )
            return [generation.pack(left), generation.pack([name, [right], {}])]

        forms = form(repr), form(lambda each: f"({each._text})")
        reply = generation.ask(ops.combine(*forms), label=f"ExprTree.{name}")
        return generation.result(reply)


@overrides
class Value(Proxy):
    """v1's: comparing one gives an expression, but these cases are too common for a round trip."""

    real: int

    def __bool__(self) -> bool:
        return self.real != 2 and bool(self._call_real("__bool__"))

    def __eq__(self, other: Any) -> Any:
        return True if other is self and self.real == 2 else self._call_real("__eq__", other)


@overrides
class classad:
    @staticmethod
    def register(generation: Generation, function: Any, name: str | None = None) -> None:
        name = function.__name__ if name is None else name
        code = getattr(function, "__code__", None)
        keywords = 0x08  # inspect.CO_VARKEYWORDS
        wants_state = bool(
            code and ("state" in code.co_varnames[: code.co_argcount] or code.co_flags & keywords)
        )
        setting = ops.register(name, wants_state)
        generation.ask(setting)
        generation.functions[name] = function
        generation.client.context.record(f"function {name}", generation.name, setting)


def restore(version: int, kind: Any, content: Any) -> Any:
    """Pickles name this function, so it must stay where it is."""
    if isinstance(versioned((version, content)), list):
        return kind._of(*content)
    ad = object.__new__(kind)
    ad._data, ad._folded, ad._home = content, None, None
    return ad
