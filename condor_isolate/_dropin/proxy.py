"""What every look-alike object has in common."""

from __future__ import annotations

import copyreg
import os
from typing import TYPE_CHECKING, Any, ClassVar

from .._wire import dropin_operations as ops
from .._wire.changes import Change
from .._wire.replay import Replay
from .._wire.values import Tagged
from . import table

if TYPE_CHECKING:
    from .generation import Generation, Residence

#: By a class's name in the bindings, or a module's, the methods that are written by hand.
OVERRIDES: dict[str, Any] = {}


def overrides(kind: Any) -> Any:
    OVERRIDES[kind.__name__] = kind
    return kind


class Proxy:
    """Stands for an object of the bindings.

    The real one is built from its origin, the encoded call of its constructor, or else from the
    attributes named in its fields. Then it takes its steps, the calls that have changed it since.
    A result that cannot be built again has `_answers` to its methods instead. The names are long
    so that a user's subclass does not take one for its own.
    """

    __slots__ = ()
    _generation: ClassVar[Generation]
    _proxy_path: ClassVar[str]
    if TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None: ...

    #: A number is that of an object in the worker of `_residence`.
    _proxy_origin: bytes | int = b""
    _proxy_fields: tuple[str, ...] = ()
    _proxy_steps: tuple[bytes, ...] = ()
    _answers: ClassVar[dict[str, Any]] = {}
    _residence: Residence | None = None
    _proxy_token = b""

    def _wire(self) -> Tagged:
        fields = {name: getattr(self, name) for name in self._proxy_fields if hasattr(self, name)}
        recipe = self._proxy_origin, fields, list(self._proxy_steps)
        return Tagged("object", [self._proxy_path, self._proxy_token, *recipe])

    def _construct(self, /, *args: Any, **kwargs: Any) -> None:
        vars(self).update(self._generation.construct(self._proxy_path, args, kwargs))
        self._proxy_token = os.urandom(8)

    def _call_real(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if self._answers:
            asked = args[0] if name == "__getattribute__" else name
            if asked in self._answers:
                return self._answers[asked]
        return self._generation.call(self, self._proxy_path, name, args, kwargs)

    def _called(self, name: str, step: bytes, treatment: str) -> None:
        """Take note of a call that succeeded."""
        if treatment == table.CHANGE:
            self._proxy_steps += (step,)
        elif treatment != Replay.READ and self._proxy_token:
            self._proxy_token = os.urandom(8)  # What workers have cached may be out of date.

    def _take_over(self, change: Change) -> None:
        """Repeat a change that a call made to the real object."""
        if change.fields:
            vars(self).update(change.fields)
            self._proxy_fields = tuple(dict.fromkeys([*self._proxy_fields, *change.fields]))
        for name, args in change.calls:  # The bindings would not use a subclass's methods.
            getattr(self._generation.find(self._proxy_path), name)(self, *args)


class Copyable:
    """Proxies can be pickled, and so deep-copied, if the real objects can."""

    def __reduce__(self: Any) -> tuple[Any, ...]:
        self._generation.ask(ops.check_pickle(self._generation.pack(self)))
        return copyreg.__newobj__, (type(self),), (1, vars(self))  # type: ignore[attr-defined]

    def __setstate__(self: Any, state: Any) -> None:
        if isinstance(state, dict):  # The real bindings wrote it.
            state = 1, {**state, "_proxy_fields": tuple(state)}
        vars(self).update(versioned(state))

    def __copy__(self: Any) -> Any:
        if self._generation.v1:
            self.__reduce__()
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other


def versioned(state: tuple[int, Any]) -> Any:
    if state[0] != 1:
        raise ValueError(f"this object was pickled in format {state[0]}, by a later condor_isolate")
    return state[1]
