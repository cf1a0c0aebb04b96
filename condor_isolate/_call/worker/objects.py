"""The further values that `WorkerPool.call` carries, beyond those of `_core/wire/values.py`.

A dataclass, an enum or a named tuple is sent as the name of its class and its state. The receiver
looks the class up, and runs no constructor of it. If the class cannot be found, a named tuple
arrives as a tuple, and an enum that is also a number or text arrives as that.
"""

from __future__ import annotations

import datetime
import enum
from collections.abc import Callable
from typing import Any

from ..._core.wire.exceptions import loaded_class
from ..._core.wire.values import Decoder, Extend, Garbage, Readers, Tagged, simplified

#: The tag of a result. A result is encoded on its own, so a missing class cannot spoil the reply.
RESULT = "result"
#: Gives the class with this module and qualified name, or None.
FindClass = Callable[[str, str], "type[Any] | None"]


class _MissingClass(TypeError):
    def __init__(self, module: str, name: str) -> None:
        super().__init__(f"the class {name} is not known, as {module} has not been imported")


def extending(first: Extend) -> Extend:
    """An `Extend` that tries `first`, and then the types of this file."""
    return lambda value: first(value) or _standard(value) or _object(value)


def _standard(value: Any) -> Tagged | None:
    """Encode a value of a class that both sides are known to have."""
    name = f"{type(value).__module__}.{type(value).__name__}"
    if name in ("datetime.date", "datetime.time", "uuid.UUID"):
        return Tagged(name, str(value))
    if name.endswith(".SubmitResult") and hasattr(value, "clusterad"):  # ours or the bindings'
        fields = value.cluster(), value.first_proc(), value.num_procs(), value.clusterad()
        return Tagged("submit result", [*fields, getattr(value, "_origin", None)])
    return None


def _object(value: Any) -> Tagged | None:
    """Encode an enum, a named tuple or a dataclass, with the name of its class."""
    kind = type(value)
    name = [kind.__module__, kind.__qualname__]
    if kind.__module__ == "__main__" or loaded_class(*name) is not kind:
        return None  # The other side could not find the class.
    if isinstance(value, enum.Enum):
        return Tagged("enum", [*name, *_enum_state(value)])
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return Tagged("named tuple", [*name, list(value), getattr(value, "_origin", None)])
    if hasattr(kind, "__dataclass_fields__"):
        return Tagged("dataclass", [*name, _dataclass_state(value)])
    return None


def _enum_state(member: enum.Enum) -> list[object]:
    """A member's name or else its value, and then what arrives if its class is missing."""
    plain = None
    if isinstance(member, (str, int, float)):
        plain = simplified(member)
    if member.name in type(member).__members__:
        return [member.name, None, plain]
    return [None, member.value, plain]  # Flags that are joined have no name of their own.


def _dataclass_state(value: Any) -> dict[str, object]:
    import dataclasses  # It is slow to import, but whoever has a dataclass has imported it.

    state = dict(getattr(value, "__dict__", {}))  # This has the attributes that are not fields.
    for field in dataclasses.fields(value):
        if hasattr(value, field.name):
            state[field.name] = getattr(value, field.name)
    return state


class ObjectDecoder:
    """Decodes what was encoded with `extending`."""

    def __init__(
        self, readers: Readers, find: FindClass, submit_result: Callable[..., object]
    ) -> None:
        self._find = find
        self._decoder = Decoder(
            {
                **readers,
                "enum": lambda content: self._enum(*content),
                "named tuple": lambda content: self._named_tuple(*content),
                "dataclass": lambda content: self._dataclass(*content),
                "submit result": lambda content: submit_result(*content),
                "datetime.date": datetime.date.fromisoformat,
                "datetime.time": datetime.time.fromisoformat,
                "uuid.UUID": _uuid,
            }
        )

    def decode(self, payload: bytes) -> Any:
        """Raises `TypeError` for a value that cannot be made here."""
        try:
            return self._decoder.decode(payload)
        except Garbage as garbage:
            if isinstance(garbage.__context__, _MissingClass):
                raise TypeError(str(garbage.__context__)) from None
            raise TypeError(str(garbage)) from None

    def _enum(
        self, module: str, name: str, member: str | None, value: object, plain: object
    ) -> object:
        kind = self._find(module, name)
        if kind and issubclass(kind, enum.Enum):
            if member:
                return kind[member]
            return kind(value)
        if plain is None:
            raise _MissingClass(module, name)
        return plain

    def _named_tuple(self, module: str, name: str, items: list[object], origin: object) -> object:
        kind = self._find(module, name)
        if kind is None or not issubclass(kind, tuple):
            return tuple(items)
        if len(getattr(kind, "_fields", ())) != len(items):  # The two sides' classes differ.
            return tuple(items)
        value: Any = tuple.__new__(kind, items)
        if origin is not None:  # Only a `JobId` has one.
            value._origin = origin
        return value

    def _dataclass(self, module: str, name: str, state: dict[str, object]) -> object:
        kind = self._find(module, name)
        if not (kind and hasattr(kind, "__dataclass_fields__")):
            raise _MissingClass(module, name)
        value = object.__new__(kind)
        for field, each in state.items():
            object.__setattr__(value, field, each)  # The class may be frozen.
        return value


def _uuid(text: str) -> object:
    from uuid import UUID  # Few programs send one, so the others are spared the import.

    return UUID(text)
