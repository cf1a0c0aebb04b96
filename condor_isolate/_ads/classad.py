"""`ClassAd`, `ExprTree` and `Value`, and how they travel to and from a worker.

An ad keeps the dict that its JSON decoded to (see `_wire/ads.py`), and converts an attribute only
when it is read. For anything that needs the bindings, a value asks a worker of its *home*: the
client that it came from, or else the shared one.
"""

from __future__ import annotations

import enum
import json
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from itertools import count
from typing import Any, cast

from .._core.client import Client, ask
from .._core.shared import shared_client
from .._core.wire import ads as marks
from .._core.wire.naming import pickled_as, public
from .._core.wire.values import Readers, Tagged, breathe
from . import ahead, worker
from .storage import Attributes, Expression
from .worker import NO_ANSWER

_loads = json.JSONDecoder(strict=False).decode


@public
class Value(enum.IntEnum):
    """The two ClassAd values that Python has no type for."""

    Error = 1
    Undefined = 2


@public
class ExprTree(Expression):
    """A ClassAd expression that is not a literal. Its text is parsed when it is first used."""

    __slots__ = ()

    def __init__(self, expr: str | ExprTree = "undefined") -> None:
        self._text = str(expr)
        self._home = None

    def eval(self, scope: ClassAd | None = None) -> Any:
        """The value, with attribute names looked up in `scope`."""
        home = self._home or (scope is not None and scope._home) or default_home()
        return _call_method(home, "eval", *([self] if scope is None else [self, scope]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExprTree) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __reduce__(self) -> tuple[object, ...]:
        return restore, (1, marks.expression(self._text))


@public
class ClassAd(Attributes, MutableMapping[str, Any]):
    """A mapping whose keys ignore case. Reading it is local; evaluating it asks a worker."""

    __slots__ = ()

    def __init__(self, input: Mapping[str, Any] | str | None = None) -> None:
        self._hold({})
        if isinstance(input, str):
            parsed = ask(default_home(), worker.parse_ad(input))
            self._data = cast("ClassAd", parsed)._data
        elif input is not None:
            self.update(input)

    def __getitem__(self, key: str) -> Any:
        try:
            stored = self._data[key]
        except KeyError:
            stored = self._data[self._spelling(key)]
        return stored if type(stored) is int else self._loaded(stored)

    def __setitem__(self, key: str, value: object) -> None:
        if not isinstance(key, str):
            raise TypeError(f"an ad's keys are text, not {type(key).__name__}")
        self._store(key, stored(value))

    def __delitem__(self, key: str) -> None:
        self._remove(key)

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
        return self._ask("eval", attr) if self._holds_expression(attr) else self[attr]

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

    def __reduce__(self) -> tuple[object, ...]:
        return restore, (1, self._data.copy())

    def _ask(self, name: str, *arguments: object) -> Any:
        return _call_method(self._home or default_home(), name, self, *arguments)

    def _constant(self, name: str) -> object:
        return Value[name]

    def _expression(self, text: str) -> object:
        expression = ExprTree(text)
        expression._home = self._home
        return expression

    def _nested(self, data: dict[str, object]) -> object:
        ad = ClassAd()
        ad._data, ad._home = data.copy(), self._home
        return ad


def _call_method(home: Client, name: str, *operands: object) -> Any:
    answer = ahead.answer(home, name, operands)
    if answer is not NO_ANSWER:
        return answer
    return ask(home, worker.call_ad_method(operands[0], name, *operands[1:]))


def stored(value: object) -> object:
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
    if hasattr(value, "astimezone") and hasattr(value, "isoformat"):  # a datetime
        return marks.TIME + value.isoformat()
    raise TypeError(f"an ad cannot hold a {type(value).__name__}")


@pickled_as("_restore_ad")
def restore(version: int, value: object) -> object:
    """Unpickle an ad or an expression."""
    if version != 1:
        raise ValueError(f"this ad was pickled in format {version}, by a later condor_isolate")
    return ClassAd()._loaded(value)


# Sending and receiving


def extend(value: object) -> Tagged | None:
    """Encode one of this module's values, or return None for any other."""
    if isinstance(value, Attributes):
        # Another thread may change the ad while it is packed.
        return Tagged("ad", value._data.copy())
    if isinstance(value, (ExprTree, Value)):
        return Tagged("attribute", stored(value))
    return None


def readers(home: Client | None, kind: type[Attributes] = ClassAd) -> Readers:
    """The functions that decode ads as instances of `kind`, which belong to `home`."""
    arrivals = ahead.Arrivals()

    def wrapped(objects: list[object], versions: Iterable[object] = (None,)) -> list[Attributes]:
        ads = list(map(object.__new__, [kind] * len(objects)))
        for ad, data, version in zip(ads, objects, versions):
            if type(data) is not dict:
                raise TypeError("an ad is not a JSON object")
            ad._data, ad._home, ad._version = data, home, version
            ad._folded = ad._siblings = None
        return ads

    def many(first_number: int, chunks: list[bytes]) -> list[Attributes]:
        ads: list[Attributes] = []
        chunks.reverse()
        while chunks:
            chunk = wrapped(_loads(chunks.pop().decode()), count(first_number + len(ads)))
            arrivals.add(chunk)
            ads += chunk
            if chunks:
                breathe()
        return ads

    return {
        "ad": lambda text: wrapped([_loads(text.decode())])[0],
        "ads": lambda fields: many(*fields),
        "attribute": wrapped([{}])[0]._loaded,
    }


def with_ads(client: Client) -> Client:
    """A client of the same workers that can send and receive the values of this module."""
    return client.speaking(None, extend, readers)


def default_home() -> Client:
    """The home of values that did not come from a pool."""
    return shared_client().cache(_shared_with_ads)


def _shared_with_ads() -> Client:
    return with_ads(shared_client())
