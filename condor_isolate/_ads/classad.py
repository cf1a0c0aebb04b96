"""`ClassAd`, `ExprTree` and `Value`.

An ad keeps the dict that its JSON decoded to, and makes a value of an attribute when it is read.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, Protocol

from .._wire import ads as marks
from .._wire import operations as ops
from .._wire.invocation import Invocation
from . import homes


class Home(Protocol):
    """Where a value goes for what needs the bindings."""

    def ask(self, invocation: Invocation[Any]) -> Any: ...


def default_home() -> Home:
    """The home of values that did not come from a pool."""
    home: Home = homes[0]()  # type: ignore[assignment]
    return home


class Value(enum.IntEnum):
    """The two ClassAd values that Python has no type for."""

    Error = 1
    Undefined = 2


class ExprTree:
    """A ClassAd expression that is not a literal. Its text is parsed when it is first used."""

    __slots__ = ("_home", "_text")

    def __init__(self, expr: str | ExprTree = "undefined") -> None:
        self._text = str(expr)
        self._home: Home | None = None

    def eval(self, scope: ClassAd | None = None) -> Any:
        """The value, with attribute names looked up in `scope`."""
        home = self._home or (scope is not None and scope._home) or default_home()
        return home.ask(ops.call_ad_method(self, "eval", *([] if scope is None else [scope])))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExprTree) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (1, marks.expression(self._text))


class Attributes:
    """The storage of an ad, with keys that ignore case. The drop-in's ads are built on it too."""

    __slots__ = ("_data", "_folded", "_home")
    _data: dict[str, Any]
    _folded: dict[str, str] | None
    _home: Home | None

    def _spelling(self, key: str) -> str:
        if key in self._data or not isinstance(key, str):
            return key
        if self._folded is None:
            self._folded = {name.lower(): name for name in self._data}
        return self._folded.get(key.lower(), key)

    def _store(self, key: str, value: Any) -> None:
        key = self._spelling(key)
        self._data[key] = value
        if self._folded is not None:
            self._folded[key.lower()] = key

    def _loaded(self, value: Any) -> Any:
        """What a user gets for an attribute that is stored as `value`."""
        kind = type(value)
        if kind is str:
            if not value.startswith(marks.MARK):
                return value
            if value.startswith(marks.TIME):
                from datetime import datetime

                return datetime.fromisoformat(marks.time_parts(value)[0])
            if value == marks.ERROR:
                return self._constant("Error")
            return self._expression(marks.expression_text(value))
        if value is None:
            return self._constant("Undefined")
        if kind is list:
            return [self._loaded(each) for each in value]
        return self._nested(value) if kind is dict else value

    def _constant(self, name: str) -> Any:
        return Value[name]

    def _expression(self, text: str) -> Any:
        expression = ExprTree(text)
        expression._home = self._home
        return expression

    def _nested(self, data: dict[str, Any]) -> Any:
        ad = ClassAd()
        ad._data, ad._home = data.copy(), self._home
        return ad


class ClassAd(Attributes, MutableMapping[str, Any]):
    """A mapping whose keys ignore case. Literals are read here, and the rest asks a worker."""

    __slots__ = ()

    def __init__(self, input: Mapping[str, Any] | str | None = None) -> None:
        self._data, self._folded, self._home = {}, None, None
        if isinstance(input, str):
            self._data = default_home().ask(ops.parse_ad(input))._data
        elif input is not None:
            self.update(input)

    def __getitem__(self, key: str) -> Any:
        try:
            stored = self._data[key]
        except KeyError:
            stored = self._data[self._spelling(key)]
        return stored if type(stored) is int else self._loaded(stored)

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(f"an ad's keys are text, not {type(key).__name__}")
        self._store(key, stored(value))

    def __delitem__(self, key: str) -> None:
        del self._data[self._spelling(key)]
        self._folded = None

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._spelling(key) in self._data

    def __iter__(self) -> Iterator[str]:
        return iter(self._data)

    def __len__(self) -> int:
        return len(self._data)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return len(self) == len(other) and all(k in self and self[k] == other[k] for k in other)

    def eval(self, attr: str) -> Any:
        """The value of an attribute, with its expression evaluated in this ad."""
        value = self[attr]
        return self._ask("eval", attr) if isinstance(value, ExprTree) else value

    def lookup(self, attr: str) -> ExprTree:
        """An attribute as an expression, even if it is a literal."""
        value = self[attr]
        if value is Value.Error:
            value = self._expression("error")
        tree: ExprTree = value if isinstance(value, ExprTree) else self._ask("lookup", attr)
        return tree

    def matches(self, ad: ClassAd) -> bool:
        """Whether this ad meets the `Requirements` of `ad`."""
        return bool(self._ask("matches", ad))

    def symmetricMatch(self, ad: ClassAd) -> bool:
        return bool(self._ask("symmetricMatch", ad))

    def printOld(self) -> str:
        return str(self._ask("printOld"))

    def printJson(self) -> str:
        return str(self._ask("printJson"))

    def __str__(self) -> str:
        return str(self._ask("__str__"))

    def __repr__(self) -> str:
        return str(self._ask("__repr__"))

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (1, self._data.copy())

    def _ask(self, name: str, *arguments: object) -> Any:
        return (self._home or default_home()).ask(ops.call_ad_method(self, name, *arguments))


def stored(value: Any) -> Any:
    """The reverse of `Attributes._loaded`."""
    if value is None or isinstance(value, Value):
        return marks.ERROR if value is Value.Error else None
    if isinstance(value, str) and marks.MARK in value:
        raise ValueError("a ClassAd string cannot hold a NUL")
    if isinstance(value, (str, int, float)):
        return value
    if isinstance(value, ExprTree):
        return marks.expression(value._text)
    if isinstance(value, (Attributes, Mapping)):
        return (value if isinstance(value, Attributes) else ClassAd(value))._data.copy()
    if isinstance(value, (list, tuple)):
        return [stored(each) for each in value]
    if hasattr(value, "astimezone"):
        return marks.TIME + value.isoformat()
    raise TypeError(f"an ad cannot hold a {type(value).__name__}")


def restore(version: int, value: Any) -> Any:
    """Pickles name this function, so it must stay where it is."""
    if version != 1:
        raise ValueError(f"this ad was pickled in format {version}, by a later condor_isolate")
    return ClassAd()._loaded(value)
