"""What every look-alike object has in common."""

from __future__ import annotations

import copyreg
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar, TypeVar

from .._core.wire.protocol import AnyValue
from .._core.wire.values import Tagged
from .._daemons.worker.replays import Effect
from . import calls
from .calls import Receiver
from .changing import Changing, attributes_of
from .gateway import Gateway, PinnedWorker, result_of
from .worker import invoking
from .worker.arguments import MethodCall, Recipe
from .worker.returning import Change, Constructed

T = TypeVar("T")

#: For a pickle, makes an instance without calling its constructor. The name is not public, but the
#: pickle protocol itself is defined by it.
NEW_OBJECT = vars(copyreg)["__newobj__"]
#: Attributes that pickles of the first release have under other names.
_RENAMED = {"_proxy_steps": "_proxy_changes", "_proxy_token": "_proxy_id"}


class Proxy:
    """Stands for an object of the bindings, and holds the parts of its `Recipe`.

    The attributes' names are long, so that a user's subclass does not take one for its own.
    Pickles hold these names.
    """

    __slots__ = ()
    _gateway: ClassVar[Gateway]
    _proxy_path: ClassVar[str]
    if TYPE_CHECKING:  # The classes that are built have a `__dict__`.

        def __setattr__(self, name: str, value: object) -> None: ...

    _proxy_id = b""
    _proxy_origin: bytes | int = b""
    #: The names of the attributes that the real one has too.
    _proxy_fields: Changing[tuple[str, ...]] = Changing(())
    _proxy_changes: Changing[tuple[bytes, ...]] = Changing(())
    _pinned_worker: PinnedWorker | None = None
    #: For a result that cannot be built again, what its methods and properties gave, by name.
    _answers: Mapping[str, object] = {}

    def _recipe(self) -> Recipe:
        fields = {name: getattr(self, name) for name in self._proxy_fields if hasattr(self, name)}
        for name, value in fields.items():
            if type(value) in (dict, list):  # Another call may edit it while it is being packed.
                fields[name] = value.copy()
        changes = list(self._proxy_changes)
        return Recipe(self._proxy_path, self._proxy_id, self._proxy_origin, fields, changes)

    def _wire(self) -> Tagged:
        """What is sent when this object is an argument."""
        return Tagged("object", list(self._recipe()))

    def _receiver(self) -> Receiver:
        """What is sent when a method of this object is called."""
        return Receiver(self, self._proxy_path, self._pinned_worker)

    def _construct(self, /, *args: object, **kwargs: object) -> None:
        call = MethodCall("__call__", args, kwargs)
        made, pinned = calls.construct(self._gateway, self._proxy_path, call)
        self._stand_for(made)
        if pinned:
            self._pinned_worker = pinned

    def _stand_for(self, made: Constructed) -> None:
        vars(self).update(made.fields)
        self._proxy_id, self._proxy_origin = os.urandom(8), made.origin
        self._proxy_fields = tuple(made.fields)
        if made.location:
            vars(self)["_proxy_location"] = made.location
        if made.default_daemon:
            vars(self)["_proxy_default"] = made.default_daemon

    def _call_real(self, name: str, /, *args: AnyValue, **kwargs: AnyValue) -> AnyValue:
        """Every method that is not written by hand comes here."""
        if self._answers:
            asked = args[0] if name == "__getattribute__" else name
            if asked in self._answers:
                return self._answers[asked]
        return call_real(self._gateway, self._receiver(), MethodCall(name, args, kwargs))

    def _after_call(self, name: str, packed_call: bytes, effect: Effect) -> None:
        """Take note of a call that succeeded."""
        if effect is Effect.OWN_OBJECT:
            Proxy._proxy_changes.cell(self).update(lambda changes: (*changes, packed_call))
        elif effect is not Effect.NOTHING and self._proxy_id:
            self._proxy_id = os.urandom(8)  # What workers keep under the old id is out of date.

    def _repeat(self, change: Change) -> None:
        """Repeat a change that a call made to the real object."""
        if change.fields:
            vars(self).update(change.fields)
            names = Proxy._proxy_fields.cell(self)
            names.update(lambda known: tuple(dict.fromkeys([*known, *change.fields])))
        for name, args in change.calls:  # The bindings would not use a subclass's methods.
            with suppress(KeyError):  # Another call has deleted the same key meanwhile.
                getattr(self._gateway.catalogue.find(self._proxy_path), name)(self, *args)

    # A worker names the next two methods in a `Change`. They touch only the entries that the call
    # did, so that what other calls have done to the same field meanwhile is kept.

    def _edit_dict_field(
        self, name: str, removed: list[str], entries: dict[str, str], is_read: bool
    ) -> None:
        field = getattr(self, name)
        for key in removed:
            field.pop(key, None)
        if is_read:  # What a read has cached is older than any write that overlapped it.
            for key, value in entries.items():
                field.setdefault(key, value)
        else:
            field.update(entries)

    def _edit_list_field(self, name: str, removed: list[str], added: list[str]) -> None:
        field = getattr(self, name)
        for item in removed:
            with suppress(ValueError):
                field.remove(item)
        for item in added:
            if item not in field:
                field.append(item)


def call_real(gateway: Gateway, receiver: Receiver, call: MethodCall) -> AnyValue:
    """Have a worker make a call, and bring the proxies that it involves up to date."""
    outcome = calls.send(gateway, receiver, call)
    if isinstance(receiver.value, Proxy):
        receiver.value._after_call(call.name, outcome.packed_call, outcome.effect)
    for change in outcome.returned.changes:
        if isinstance(changed := dict(call.participants(receiver.value)).get(change.place), Proxy):
            changed._repeat(change)
    result = result_of(outcome.returned, outcome.files)
    if outcome.pinned and isinstance(getattr(result, "_proxy_origin", None), int):
        result._pinned_worker = outcome.pinned
    return result


def call_function(gateway: Gateway, owner: str, call: MethodCall) -> AnyValue:
    """Call a function of the module or the class whose path is `owner`."""
    return call_real(gateway, Receiver(Tagged("name", owner), owner), call)


class Copyable(Proxy):
    """Proxies can be pickled, and so deep-copied, if the real objects can."""

    def __reduce__(self) -> tuple[object, ...]:
        self._gateway.ask(invoking.check_pickle(self._gateway.pack(self)))
        return NEW_OBJECT, (type(self),), (1, attributes_of(self))

    def __setstate__(self, state: dict[str, object] | tuple[int, dict[str, object]]) -> None:
        if isinstance(state, dict):  # The real bindings wrote it.
            state = 1, {**state, "_proxy_fields": tuple(state)}
        vars(self).update({_RENAMED.get(k, k): v for k, v in versioned(*state).items()})

    def __copy__(self) -> object:
        if self._gateway.v1:
            self.__reduce__()  # v1 copies only what it can pickle.
        other = object.__new__(type(self))
        vars(other).update(attributes_of(self))
        return other


def versioned(version: int, content: T) -> T:
    """The content of a pickle, if its format is the one that this release knows."""
    if version != 1:
        raise ValueError(f"this object was pickled in format {version}, by a later condor_isolate")
    return content
