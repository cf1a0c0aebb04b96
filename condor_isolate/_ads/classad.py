"""`ClassAd`, `ExprTree` and `Value`, and how they are pickled and travel to and from a worker.

Reading an ad is local; see `storage.py`. For anything that needs the bindings, a value asks a
worker of its *home*: the client that the value came from, or else the one that the drop-in shares.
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
    """The two ClassAd values that Python has no type for.

    `Undefined` is what an expression gives if it needs an attribute that is missing. `Error` is
    what it gives if it makes no sense, as `1 / "a"` does. Both are integers and count as true, so
    test for them with `is`:

        if ad.eval("Requirements") is Value.Undefined:
            ...
    """

    Error = 1
    Undefined = 2


@public
class ExprTree(Expression):
    """A ClassAd expression, which an ad gives for an attribute that is not a literal.

    `str()` gives its text. Two expressions are equal if their texts are. It can be pickled.

    Args:
        expr: The text of the expression, or another expression. The text is parsed only when a
            worker uses it, so a mistake in it is not reported here.

    Example:
        ExprTree("RequestCpus * 2").eval(ClassAd({"RequestCpus": 4}))  # 8
    """

    __slots__ = ()

    def __init__(self, expr: str | ExprTree = "undefined") -> None:
        self._text = str(expr)
        self._home = None

    def eval(self, scope: ClassAd | None = None) -> Any:
        """Have a worker evaluate the expression.

        Args:
            scope: The ad in which attribute names are looked up. Without it they are undefined.

        Returns:
            The value, which can be `Value.Undefined` or `Value.Error`.

        Raises:
            WorkerCrashed: The evaluation crashed each worker that tried it.
            Exception: The bindings cannot parse the text.
        """
        home = self._home
        if home is None and scope is not None:
            home = scope._home
        if scope is None:
            return _call_method(home, "eval", self)
        return _call_method(home, "eval", self, scope)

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
    """The attributes of a job or a daemon, as a mutable mapping whose keys ignore case.

    Its values are `int`, `float`, `str`, `bool`, `datetime`, lists, nested ads, `Value.Undefined`,
    `Value.Error` and `ExprTree`. None is stored as `Value.Undefined`. Reading and writing are
    local, and a list or a nested ad is read as a copy. Parsing, evaluating and printing, which
    includes `str()` and `repr()`, ask a worker. That works after the ad's pool has shut down too.

    An ad can be pickled, and later releases will read the pickle.

    Args:
        input: The attributes as a mapping, or the text of an ad for a worker to parse.

    Raises:
        TypeError: A key is not text, or a value is of a type that an ad cannot hold.
        ValueError: A string holds a NUL.
        Exception: The bindings' own error, if they cannot parse the text.

    Example:
        ad = ClassAd({"Cpus": 4, "Memory": ExprTree("Cpus * 1024")})
        ad["cpus"]  # 4
        ad.eval("Memory")  # 4096
    """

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
        if type(stored) is int:
            return stored
        return self._loaded(stored)

    def __setitem__(self, key: str, value: object) -> None:
        if not isinstance(key, str):
            raise TypeError(f"an ad's keys are text, not {type(key).__name__}")
        self._store(key, _stored_form(value))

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
        """The value of an attribute, with its expression evaluated in this ad.

        Args:
            attr: The attribute's name. If the attribute is a literal, no worker is asked.

        Returns:
            The value, which can be `Value.Undefined` or `Value.Error`.

        Raises:
            KeyError: The ad has no such attribute.
            WorkerCrashed: The evaluation crashed each worker that tried it.
        """
        if self._holds_expression(attr):
            return self._ask("eval", attr)
        return self[attr]

    def lookup(self, attr: str) -> ExprTree:
        """An attribute as an expression, even if it is a literal.

        Args:
            attr: The attribute's name.

        Returns:
            The expression, not evaluated.

        Raises:
            KeyError: The ad has no such attribute.
        """
        value = self[attr]
        if value is Value.Error:
            return self._expression("error")
        if isinstance(value, ExprTree):
            return value
        expression: ExprTree = self._ask("lookup", attr)
        return expression

    def matches(self, ad: ClassAd) -> bool:
        """Have a worker match this ad against the `Requirements` of another.

        Args:
            ad: The ad whose `Requirements` are evaluated, with this ad as their `TARGET`.

        Returns:
            Whether this ad meets those requirements.
        """
        return bool(self._ask("matches", ad))

    def symmetricMatch(self, ad: ClassAd) -> bool:
        """Have a worker match two ads against each other.

        Args:
            ad: The other ad.

        Returns:
            Whether each of the two ads meets the `Requirements` of the other.
        """
        return bool(self._ask("symmetricMatch", ad))

    def printOld(self) -> str:
        """Have a worker print the ad in the old ClassAd format, as `condor_q -long` does.

        Returns:
            One line of `Name = value` for each attribute.
        """
        return str(self._ask("printOld"))

    def printJson(self) -> str:
        """Have a worker print the ad as JSON.

        Returns:
            The text of a JSON object, in which an expression is a string of the form `/Expr(...)/`.
        """
        return str(self._ask("printJson"))

    def __str__(self) -> str:
        return str(self._ask("__str__"))

    def __repr__(self) -> str:
        return str(self._ask("__repr__"))

    def __reduce__(self) -> tuple[object, ...]:
        return restore, (1, self._data.copy())

    def _ask(self, name: str, *arguments: object) -> Any:
        return _call_method(self._home, name, self, *arguments)

    def _constant(self, name: str) -> object:
        return Value[name]

    def _expression(self, text: str) -> ExprTree:
        expression = ExprTree(text)
        expression._home = self._home
        return expression

    def _nested(self, data: dict[str, object]) -> object:
        ad = ClassAd()
        ad._data = data.copy()
        ad._home = self._home
        return ad


def _call_method(home: Client | None, name: str, *operands: object) -> Any:
    """Have a worker call a method of the first operand, unless the answer was made ahead."""
    if home is None:
        home = default_home()
    answer = ahead.answer_for_ad(home, name, operands)
    if answer is not NO_ANSWER:
        return answer
    return ask(home, worker.call_ad_method(operands[0], name, *operands[1:]))


def _stored_form(value: object) -> object:
    """What an ad stores for a user's value. It is the reverse of `Attributes._loaded`."""
    if value is None or value is Value.Undefined:
        return None
    if value is Value.Error:
        return marks.ERROR
    if isinstance(value, str) and marks.MARK in value:
        raise ValueError("a ClassAd string cannot hold a NUL")
    if isinstance(value, (str, int, float)):
        return value
    if isinstance(value, ExprTree):
        return marks.expression(value._text)
    if isinstance(value, Attributes):
        return value._data.copy()
    if isinstance(value, Mapping):
        return ClassAd(value)._data
    if isinstance(value, (list, tuple)):
        return [_stored_form(each) for each in value]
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
        return Tagged("attribute", _stored_form(value))
    return None


def readers(home: Client | None, kind: type[Attributes] = ClassAd) -> Readers:
    """The functions that decode ads as instances of `kind`, which belong to `home`."""
    arrivals = ahead.Arrivals()

    def new_ads(objects: list[object], versions: Iterable[object] = (None,)) -> list[Attributes]:
        # This is `Attributes._hold` written out, as it runs for each ad of a reply.
        ads = list(map(object.__new__, [kind] * len(objects)))
        for ad, data, version in zip(ads, objects, versions):
            if type(data) is not dict:
                raise TypeError("an ad is not a JSON object")
            ad._data = data
            ad._home = home
            ad._version = version
            ad._folded = None
            ad._siblings = None
        return ads

    def read_ad(text: bytes) -> Attributes:
        return new_ads([_loads(text.decode())])[0]

    def read_ads(first_version: int, chunks: list[bytes]) -> list[Attributes]:
        ads: list[Attributes] = []
        chunks.reverse()  # Each chunk is popped, so that its text is freed once it is decoded.
        while chunks:
            more = new_ads(_loads(chunks.pop().decode()), count(first_version + len(ads)))
            arrivals.add(more)
            ads += more
            if chunks:
                breathe()
        return ads

    empty_ad = new_ads([{}])[0]
    return {
        "ad": read_ad,
        "ads": lambda fields: read_ads(*fields),
        "attribute": empty_ad._loaded,
    }


def with_ads(client: Client) -> Client:
    """A client of the same workers that can send and receive the values of this module."""
    return client.speaking(None, extend, readers)


def default_home() -> Client:
    """The home of values that did not come from a pool."""
    return shared_client().cache(_shared_with_ads)


def _shared_with_ads() -> Client:
    return with_ads(shared_client())
