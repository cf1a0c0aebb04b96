"""How ads and expressions hold their content. The pool's classes and the drop-in's share this.

An ad keeps the dict that its JSON decoded to, in the form that `_core/wire/ads.py` describes, and
converts an attribute only when the attribute is read. A value's *home* is the client whose workers
it asks for anything that needs the bindings.

No change takes a lock, so that a signal handler or a finaliser can make one at any moment.
"""

from __future__ import annotations

import weakref
from typing import Any

from .._core.client import Client
from .._core.wire import ads as marks


class Expression:
    """The storage of an expression."""

    __slots__ = ("_home", "_text")
    _text: str
    _home: Client | None


class Attributes:
    """The storage of an ad, with keys that ignore case."""

    __slots__ = ("__weakref__", "_data", "_folded", "_home", "_siblings", "_version")
    _data: dict[str, Any]
    _folded: dict[str, str] | None  #: each key by its lower case; made when it is first needed
    _home: Client | None
    #: The ads that arrived in the same reply, with this one among them. `ahead.py` uses them.
    _siblings: list[weakref.ref[Attributes]] | None
    #: An object that stands for the ad as it is now. Each change resets it to None.
    _version: object

    def _hold(self, data: dict[str, object], home: Client | None = None) -> None:
        """Start as a new ad whose attributes are `data`."""
        self._data = data
        self._home = home
        self._folded = None
        self._siblings = None
        self._version = None

    def _new_version(self) -> object:
        version = self._version = object()
        return version

    def _spelling(self, key: str) -> str:
        """`key` as this ad spells it, if the ad has it."""
        if key in self._data or not isinstance(key, str):
            return key
        return self._spellings().get(key.lower(), key)

    def _spellings(self) -> dict[str, str]:
        """Each key by its lower case.

        The dict is only ever edited in place, and filled up whenever it has too few keys. Building
        a new one would drop a key that another thread or a signal handler adds meanwhile.
        """
        folded = self._folded
        if folded is None:
            folded = self._folded = {}
        if len(folded) < len(self._data):
            names = list(self._data)
            folded.update(zip(map(str.lower, names), names))
        return folded

    def _store(self, key: str, value: object) -> None:
        if key not in self._data:
            key = self._spellings().setdefault(key.lower(), key)
        self._data[key] = value
        self._version = None

    def _store_if_missing(self, key: str, value: object) -> bool:
        """Store in one atomic step. Returns whether the attribute now has this value."""
        key = self._spellings().setdefault(key.lower(), key)
        try:
            return self._data.setdefault(key, value) is value
        finally:
            self._version = None

    def _remove(self, key: str) -> None:
        key = self._spelling(key)
        del self._data[key]
        self._version = None
        if self._folded is not None:
            self._folded.pop(key.lower(), None)

    def _holds_expression(self, key: str) -> bool:
        stored = self._data.get(key)
        if stored is None:
            stored = self._data.get(self._spelling(key))
        return type(stored) is str and marks.is_expression(stored)

    def _loaded(self, value: Any) -> Any:
        """What a user gets for an attribute that is stored as `value`."""
        kind = type(value)
        if kind is str:
            if not value.startswith(marks.MARK):
                return value
            if value.startswith(marks.TIME):
                from datetime import datetime  # Few ads hold a time.

                return datetime.fromisoformat(marks.time_parts(value)[0])
            if value == marks.ERROR:
                return self._constant("Error")
            return self._expression(marks.expression_text(value))
        if value is None:
            return self._constant("Undefined")
        if kind is list:
            return [self._loaded(each) for each in value]
        if kind is dict:
            return self._nested(value)
        return value

    # Each kind of ad has its own classes for the values that Python lacks.

    def _constant(self, name: str) -> object:
        """The value "Error" or "Undefined"."""
        raise NotImplementedError

    def _expression(self, text: str) -> object:
        raise NotImplementedError

    def _nested(self, data: dict[str, object]) -> object:
        """An ad within this one."""
        raise NotImplementedError
