"""How a worker tells the drop-in that a call changed its receiver or one of its arguments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple


class Change(NamedTuple):
    place: str  #: which object changed, as `participants` names it
    fields: dict[str, Any]  #: its instance attributes that have new values
    calls: list[tuple[str, list[Any]]]  #: the methods, with arguments, that repeat the change


def participants(
    receiver: object, args: Sequence[object], kwargs: Mapping[str, object]
) -> Iterator[tuple[str, object]]:
    """The objects that a call can change, each with a name that is the same in both processes."""
    yield "", receiver
    for place, value in (*enumerate(args), *kwargs.items()):
        yield str(place), value
        if isinstance(value, (list, tuple)):
            yield from ((f"{place}.{index}", item) for index, item in enumerate(value))
