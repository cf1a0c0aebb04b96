"""What every look-alike object has in common.

A *proxy* stands for an object of the bindings, which no worker needs to keep. The proxy holds a
*recipe*, from which any worker can build the real object again: the call of its constructor, its
instance attributes, and the calls that have changed it since. Each call sends that recipe along,
and the reply says what the call changed.

A real object's attributes, like a pickle's, arrive as a dict of names that we do not choose. They
are read and written through `vars()`, in this folder's other files too, so that no property or
`__setattr__` of the class or of a program's subclass runs.
"""

from __future__ import annotations

import copyreg
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, overload

from .._ads import ahead
from .._core.cell import Cell
from .._core.wire.values import Tagged
from .._daemons.worker.replays import Effect
from . import routing
from .dispatcher import Dispatcher, LeasedWorker, result_of
from .routing import Receiver
from .worker import invoking
from .worker.arguments import MethodCall, Recipe
from .worker.invoking import Repeated
from .worker.returning import Change, Constructed

T = TypeVar("T")

#: For a pickle, makes an instance without calling its constructor. The name is not public, but the
#: pickle protocol itself is defined by it.
NEW_OBJECT = copyreg.__newobj__  # type: ignore[attr-defined]
#: Attributes that pickles of the first release have under other names.
_RENAMED = {"_proxy_steps": "_proxy_changes", "_proxy_token": "_proxy_id"}
_CELL_SUFFIX = " cell"  # No attribute of a program's can have a name with a space.
#: A call can be answered ahead if its arguments are of these types, which cannot change.
_CONSTANT_TYPES = frozenset([str, type(None), int, bool])


class CellAttribute(Generic[T]):
    """An attribute that is read as usual, and changed through a `Cell`, as calls may overlap.

    Until its first change, an instance holds the plain value under the attribute's name. That is
    also how copies and pickles hold it.
    """

    def __init__(self, default: T) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        self._cell_name = name + _CELL_SUFFIX

    @overload
    def __get__(self, instance: None, owner: type) -> CellAttribute[T]: ...

    @overload
    def __get__(self, instance: object, owner: type) -> T: ...

    def __get__(self, instance: object, owner: type) -> CellAttribute[T] | T:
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
            cell = attributes.setdefault(self._cell_name, first)  # Another thread may come first.
        return cell


class Proxy:
    """Stands for an object of the bindings, and holds the parts of its `Recipe`.

    The attributes' names are long, so that a user's subclass does not take one for its own.
    Pickles hold these names.
    """

    __slots__ = ()
    _proxy_dispatcher: ClassVar[Dispatcher]
    _proxy_path: ClassVar[str]  #: of the real class, such as "htcondor.Schedd"
    if TYPE_CHECKING:  # The classes that are built from this one take any attribute.

        def __setattr__(self, name: str, value: object) -> None: ...

    _proxy_id = b""
    _proxy_origin: bytes | int = b""
    #: The names of the attributes that the real object has too.
    _proxy_fields: CellAttribute[tuple[str, ...]] = CellAttribute(())
    _proxy_changes: CellAttribute[tuple[bytes, ...]] = CellAttribute(())
    #: The worker that holds the real object, if that cannot be built again.
    _leased_worker: LeasedWorker | None = None
    #: For a result that cannot be built again, what its methods and properties gave, by name.
    _answers: Mapping[str, object] = {}

    # What is sent to a worker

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
        return Receiver(self, self._proxy_path, self._leased_worker)

    # Calls

    def _construct(self, /, *args: object, **kwargs: object) -> None:
        """Have a worker call the real constructor."""
        call = MethodCall("__call__", args, kwargs)
        made, leased = routing.construct(self._proxy_dispatcher, self._proxy_path, call)
        self._stand_for(made)
        if leased:
            self._leased_worker = leased

    def _stand_for(self, made: Constructed) -> None:
        """Become the proxy of an object that a worker has made."""
        attributes = vars(self)
        attributes.update(made.fields)
        self._proxy_id = os.urandom(8)
        self._proxy_origin = made.origin
        self._proxy_fields = tuple(made.fields)
        if made.location:
            attributes["_proxy_location"] = made.location
        if made.default_daemon:
            attributes["_proxy_default"] = made.default_daemon

    def _call_real(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Every method that is not written by hand comes here."""
        if self._answers:
            asked = name
            if name == "__getattribute__":
                asked = args[0]
            if asked in self._answers:
                return self._answers[asked]
        return call_real(self._proxy_dispatcher, self._receiver(), MethodCall(name, args, kwargs))

    # Keeping up with what calls have changed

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
        for name, args in change.calls:
            # The bindings would not use a subclass's methods.
            own_class = self._proxy_dispatcher.catalogue.find(self._proxy_path)
            with suppress(KeyError):  # Another call has deleted the same key meanwhile.
                getattr(own_class, name)(self, *args)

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


# Making calls


def call_real(dispatcher: Dispatcher, receiver: Receiver, call: MethodCall) -> Any:
    """Have a worker make a call, and bring the proxies that it involves up to date."""
    outcome = routing.send(dispatcher, receiver, call)
    if isinstance(receiver.value, Proxy):
        receiver.value._after_call(call.name, outcome.packed_call, outcome.effect)
    for change in outcome.returned.changes:
        changed = dict(call.participants(receiver.value)).get(change.place)
        if isinstance(changed, Proxy):
            changed._repeat(change)
    result = result_of(outcome.returned, outcome.files)
    # An origin that is a number names an object that the worker holds.
    if outcome.leased and isinstance(getattr(result, "_proxy_origin", None), int):
        result._leased_worker = outcome.leased
    return result


def call_function(dispatcher: Dispatcher, owner: str, call: MethodCall) -> Any:
    """Call a function of the module or the class whose path is `owner`."""
    return call_real(dispatcher, Receiver(Tagged("name", owner), owner), call)


def call_repeatable(
    dispatcher: Dispatcher,
    path: str,
    name: str,
    args: tuple[object, ...],
    kwargs: dict[str, object],
    instance: Proxy | None = None,
) -> Any:
    """Make a call that programs often repeat, and that `_ads/ahead.py` may have answered ahead.

    `path` names a class, or else `instance`. The call must change nothing, and the caller must not
    change its result.
    """
    key: tuple[object, ...] | None = None
    if not kwargs:
        if len(args) == 1 and type(args[0]) is str:  # This usual case is worth a quicker key.
            key = (path, name, args)
        else:
            types = tuple(map(type, args))  # They are part of the key, since 1 and True are equal.
            if _CONSTANT_TYPES.issuperset(types):
                key = (path, name, args, types)
    if key:

        def ask(count: int) -> list[Repeated]:
            return _outcomes_of(dispatcher, path, MethodCall(name, args, {}), count)

        outcome = ahead.answer_same_call(dispatcher.client, key, ask)
        if outcome is not None:
            if outcome.key_error is not None:
                raise KeyError(*outcome.key_error)
            return outcome.result
    call = MethodCall(name, args, kwargs)
    if instance is None:
        return call_function(dispatcher, path, call)
    return call_real(dispatcher, instance._receiver(), call)


def _outcomes_of(dispatcher: Dispatcher, path: str, call: MethodCall, count: int) -> list[Repeated]:
    """Have a worker make a call so many times. The last outcome comes first."""
    receiver = dispatcher.pack(Tagged("name", path))
    runs = dispatcher.ask(invoking.repeat_call(receiver, dispatcher.pack(call), count), path)
    outcomes = []
    for run in reversed(runs):
        outcomes += [run] * run.times
    return outcomes


# Copies and pickles


class Copyable(Proxy):
    """Proxies can be pickled, and so deep-copied, if the real objects can."""

    def __reduce__(self) -> tuple[object, ...]:
        dispatcher = self._proxy_dispatcher
        dispatcher.ask(invoking.check_pickle(dispatcher.pack(self)))
        return NEW_OBJECT, (type(self),), (1, _attributes_without_cells(self))

    def __setstate__(self, state: dict[str, object] | tuple[int, dict[str, object]]) -> None:
        if isinstance(state, dict):  # The real bindings wrote it.
            stored = {**state, "_proxy_fields": tuple(state)}
        else:
            version, stored = state
            check_pickle_format(version)
        vars(self).update({_RENAMED.get(name, name): value for name, value in stored.items()})

    def __copy__(self) -> object:
        if self._proxy_dispatcher.v1:
            self.__reduce__()  # v1 copies only what it can pickle.
        other = object.__new__(type(self))
        vars(other).update(_attributes_without_cells(self))
        return other


def _attributes_without_cells(proxy: Proxy) -> dict[str, object]:
    """The attributes for a copy or a pickle, which must not share the original's cells."""
    attributes = vars(proxy).copy()
    for name in list(attributes):
        if name.endswith(_CELL_SUFFIX):
            attributes[name.removesuffix(_CELL_SUFFIX)] = attributes.pop(name).get()
    return attributes


def check_pickle_format(version: int) -> None:
    """Raises `ValueError` unless the format is the one that this release knows."""
    if version != 1:
        raise ValueError(f"this object was pickled in format {version}, by a later condor_isolate")
