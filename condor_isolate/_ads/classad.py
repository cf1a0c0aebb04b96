"""`ClassAd`, `ExprTree` and `Value`.

An ad keeps the dict that its JSON decoded to, and makes a value of an attribute when it is read.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, Protocol

from .._wire import ads as marks


class Home(Protocol):
    """Where a value goes for what needs the bindings."""

    def ask(self, operation: str, *arguments: object) -> Any: ...


def _no_home() -> Home:
    raise RuntimeError("condor_isolate is not fully imported")


#: The home of values that did not come from a pool. The package sets it, as it needs all the rest.
default_home: Callable[[], Home] = _no_home


class Value(enum.IntEnum):
    """The two ClassAd values that Python has no type for."""

    Error = 1
    Undefined = 2


class ExprTree:
    """A ClassAd expression that is not a literal."""

    __slots__ = ("_home", "_text")

    def __init__(self, expr: str | ExprTree = "undefined") -> None:
        self._text = str(expr)
        self._home: Home | None = None

    def eval(self, scope: ClassAd | None = None) -> Any:
        return (self._home or default_home()).ask("calls:evaluate", self._text, scope)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExprTree) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (1, marks.expression(self._text))


class ClassAd(MutableMapping[str, Any]):
    """A mapping whose keys ignore case."""

    __slots__ = ("_data", "_folded", "_home")
    _data: dict[str, Any]
    _folded: dict[str, str] | None
    _home: Home | None

    def __init__(self, input: Mapping[str, Any] | None = None) -> None:
        self._data, self._folded, self._home = {}, None, None
        self.update(input or {})

    def __getitem__(self, key: str) -> Any:
        try:
            stored = self._data[key]
        except KeyError:
            stored = self._data[self._spelling(key)]
        return stored if type(stored) is int else loaded(stored, self._home)

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(f"an ad's keys are text, not {type(key).__name__}")
        key = self._spelling(key)
        self._data[key] = stored(value)
        if self._folded is not None:
            self._folded[key.lower()] = key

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
        value = self[attr]
        if not _has_expression(self._data[self._spelling(attr)]):
            return value
        quoted = attr.replace("\\", "\\\\").replace("'", "\\'")
        return (self._home or default_home()).ask("calls:evaluate", f"'{quoted}'", self)

    def __str__(self) -> str:
        return str((self._home or default_home()).ask("calls:render", self, "__str__"))

    def __repr__(self) -> str:
        return str((self._home or default_home()).ask("calls:render", self, "__repr__"))

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (1, self._data.copy())

    def _spelling(self, key: str) -> str:
        if key in self._data or not isinstance(key, str):
            return key
        if self._folded is None:
            self._folded = {name.lower(): name for name in self._data}
        return self._folded.get(key.lower(), key)


def wrapped(data: dict[str, Any], home: Home | None) -> ClassAd:
    ad = ClassAd.__new__(ClassAd)
    ad._data, ad._folded, ad._home = data, None, home
    return ad


def loaded(value: Any, home: Home | None) -> Any:
    """What a user gets for an attribute that is stored as `value`."""
    kind = type(value)
    if kind is str:
        if not value.startswith(marks.MARK):
            return value
        if value.startswith(marks.TIME):
            from datetime import datetime

            return datetime.fromisoformat(value[len(marks.TIME) :])
        if value == marks.ERROR:
            return Value.Error
        expression = ExprTree(marks.expression_text(value))
        expression._home = home
        return expression
    if value is None:
        return Value.Undefined
    if kind is list:
        return [loaded(each, home) for each in value]
    return wrapped(value.copy(), home) if kind is dict else value


def stored(value: Any) -> Any:
    """The reverse of `loaded`."""
    if value is None or isinstance(value, Value):
        return marks.ERROR if value is Value.Error else None
    if isinstance(value, str) and marks.MARK in value:
        raise ValueError("a ClassAd string cannot hold a NUL")
    if isinstance(value, (str, int, float)):
        return value
    if isinstance(value, ExprTree):
        return marks.expression(str(value))
    if isinstance(value, Mapping):
        return (value if isinstance(value, ClassAd) else ClassAd(value))._data.copy()
    if isinstance(value, (list, tuple)):
        return [stored(each) for each in value]
    if hasattr(value, "astimezone"):
        return marks.TIME + value.isoformat()
    raise TypeError(f"an ad cannot hold a {type(value).__name__}")


def _has_expression(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_expression, value))
    return isinstance(value, str) and isinstance(loaded(value, None), ExprTree)


def restore(version: int, value: Any) -> Any:
    """Pickles name this function, so it must stay where it is."""
    if version != 1:
        raise ValueError(f"this ad was pickled in format {version}, by a later condor_isolate")
    return loaded(value, None)
