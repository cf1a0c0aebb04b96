"""The further values that `WorkerPool.call` carries, beyond those of `values.py`.

A dataclass, an enum or a named tuple is sent as the name of its class and its state. The receiver
looks the class up, and runs no constructor of it. If the class cannot be found, a named tuple
arrives as a tuple, and an enum that is also a number or text arrives as that.
"""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable
from typing import Any

from ..._core.wire.exceptions import loaded_class
from ..._core.wire.frames import Garbage
from ..._core.wire.values import Decoder, Extend, Readers, Tagged, simplified

#: The tag of a result. It is encoded apart, so that a class which is missing spoils no message.
RESULT = "result"
#: Gives the class with this module and qualified name, or None.
FindClass = Callable[[str, str], "type[Any] | None"]


class _MissingClass(TypeError):
    pass


def extending(first: Extend) -> Extend:
    """Like `first`, but for these values as well."""
    return lambda value: first(value) or _standard(value) or _object(value)


def _standard(value: Any) -> Tagged | None:
    name = f"{type(value).__module__}.{type(value).__name__}"
    if name in ("datetime.date", "datetime.time", "uuid.UUID"):
        return Tagged(name, str(value))
    if name.endswith(".SubmitResult") and hasattr(value, "clusterad"):  # ours or the bindings'
        fields = value.cluster(), value.first_proc(), value.num_procs(), value.clusterad()
        return Tagged("submit result", [*fields, getattr(value, "_origin", None)])
    return None


def _object(value: Any) -> Tagged | None:
    kind = type(value)
    name = [kind.__module__, kind.__qualname__]
    if kind.__module__ == "__main__" or loaded_class(*name) is not kind:
        return None  # The other side could not find it.
    if isinstance(value, enum.Enum):
        member = value.name if value.name in kind.__members__ else None  # Joined flags have none.
        plain = simplified(value) if isinstance(value, (str, int, float)) else None
        return Tagged("enum", [*name, member, None if member else value.value, plain])
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return Tagged("named tuple", [*name, list(value), getattr(value, "_origin", None)])
    if hasattr(kind, "__dataclass_fields__"):
        fields = (field.name for field in sys.modules["dataclasses"].fields(value))
        state = {field: getattr(value, field) for field in fields if hasattr(value, field)}
        return Tagged("dataclass", [*name, {**getattr(value, "__dict__", {}), **state}])
    return None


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
                # These imports are fixed, and late only because few programs need them.
                "datetime.date": lambda text: __import__("datetime").date.fromisoformat(text),
                "datetime.time": lambda text: __import__("datetime").time.fromisoformat(text),
                "uuid.UUID": lambda text: __import__("uuid").UUID(text),
            }
        )

    def decode(self, payload: bytes) -> Any:
        """Raises `TypeError` for a value that cannot be made here."""
        try:
            return self._decoder.decode(payload)
        except Garbage as garbage:
            cause = garbage.__context__
            raise TypeError(str(cause if isinstance(cause, _MissingClass) else garbage)) from None

    def _enum(self, module: str, name: str, member: str | None, value: Any, plain: Any) -> object:
        kind = self._find(module, name)
        if kind and issubclass(kind, enum.Enum):
            return kind[member] if member else kind(value)
        if plain is None:
            raise _missing(module, name)
        return plain

    def _named_tuple(self, module: str, name: str, items: list[object], origin: object) -> object:
        """Only a `JobId` has an `origin`."""
        kind = self._find(module, name)
        fits = kind and issubclass(kind, tuple) and len(getattr(kind, "_fields", ())) == len(items)
        if not (kind and fits):
            return tuple(items)
        value = tuple.__new__(kind, items)
        if origin is not None:
            value._origin = origin
        return value

    def _dataclass(self, module: str, name: str, state: dict[str, object]) -> object:
        kind = self._find(module, name)
        if not (kind and hasattr(kind, "__dataclass_fields__")):
            raise _missing(module, name)
        value = object.__new__(kind)
        for field, each in state.items():
            object.__setattr__(value, field, each)  # The class may be frozen.
        return value


def _missing(module: str, name: str) -> _MissingClass:
    return _MissingClass(f"the class {name} is not known, as {module} has not been imported")
