"""What the ads and expressions of the pool and of the drop-in have in common."""

from __future__ import annotations

import weakref

from .._core.client import Client
from .._core.wire import ads as marks
from .._core.wire.protocol import AnyValue


class Expression:
    __slots__ = ("_home", "_text")
    _text: str
    _home: Client | None


class Attributes:
    """The storage of an ad, with keys that ignore case."""

    __slots__ = ("__weakref__", "_data", "_folded", "_home", "_siblings", "_version")
    _data: dict[str, AnyValue]
    _folded: dict[str, str] | None  #: each key by its lower case; made when it is first needed
    _home: Client | None
    _siblings: list[weakref.ref[Attributes]] | None  #: See `ahead.py`.
    _version: object  #: Stands for the ad as it is now. It may be None until it is needed.

    def _hold(self, data: dict[str, AnyValue], home: Client | None = None) -> None:
        self._data, self._home = data, home
        self._folded = self._siblings = self._version = None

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
        """Returns whether the attribute now has this value."""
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
        stored = self._data.get(key) or self._data.get(self._spelling(key))
        return type(stored) is str and marks.is_expression(stored)

    def _loaded(self, value: AnyValue) -> AnyValue:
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

    def _constant(self, name: str) -> object:
        raise NotImplementedError

    def _expression(self, text: str) -> object:
        raise NotImplementedError

    def _nested(self, data: dict[str, object]) -> object:
        raise NotImplementedError
