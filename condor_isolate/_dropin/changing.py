"""The attributes of a proxy that its calls change, possibly from several threads at once."""

from __future__ import annotations

from typing import Generic, TypeVar, overload

from .._core.cell import Cell

T = TypeVar("T")

_SUFFIX = " cell"  # No attribute of a program's can have a name with a space.


class Changing(Generic[T]):
    """An attribute that is read as usual, and changed through its `cell`.

    Until its first change, an instance holds the plain value under the attribute's name. That is
    also how copies and pickles hold it.
    """

    def __init__(self, default: T) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        self._cell_name = name + _SUFFIX

    @overload
    def __get__(self, instance: None, owner: type) -> Changing[T]: ...

    @overload
    def __get__(self, instance: object, owner: type) -> T: ...

    def __get__(self, instance: object, owner: type) -> Changing[T] | T:
        if instance is None:
            return self
        attributes = vars(instance)
        cell: Cell[T] | None = attributes.get(self._cell_name)
        if cell is not None:
            return cell.get()
        value: T = attributes.get(self._name, self._default)
        return value

    def __set__(self, instance: object, value: T) -> None:
        """Start anew. This is for constructors, which no other call can overlap."""
        attributes = vars(instance)
        attributes[self._name] = value
        attributes.pop(self._cell_name, None)

    def cell(self, instance: object) -> Cell[T]:
        attributes = vars(instance)
        cell: Cell[T] | None = attributes.get(self._cell_name)
        if cell is None:
            first = Cell(attributes.get(self._name, self._default))
            cell = attributes.setdefault(self._cell_name, first)
        return cell


def attributes_of(instance: object) -> dict[str, object]:
    """The attributes for a copy or a pickle, which must not share the original's cells."""
    attributes = vars(instance).copy()
    for name in list(attributes):
        if name.endswith(_SUFFIX):
            attributes[name.removesuffix(_SUFFIX)] = attributes.pop(name).get()
    return attributes
