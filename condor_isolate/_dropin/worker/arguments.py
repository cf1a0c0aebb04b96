"""How a call of the bindings is written down, and how a worker builds real objects from that.

The parent packs the program's call as a `MethodCall`, in which each proxy is a `Recipe`. `unpack`
gives the call with real objects in their places. `_dropin/values.py` says what each tag holds.
"""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..._core.wire.values import Decoder, Garbage, Readers, record
from ..._core.worker import codec
from ..._core.worker.runtime import bindings, resolve
from ..._core.worker.scratch import nameless_file
from .remembered import remembered

_SCOPED = "CondorIsolateExpression"  # the attribute that gives an expression an ad as its scope
_MAX_REMOTE_PARAMS = 16


@record
class Recipe(NamedTuple):
    """A *recipe* says how a worker builds the real object that a proxy stands for.

    As an argument, a recipe travels as the list of its fields. Keys are hashed from that list, so
    the fields must not change.
    """

    path: str  #: of its class
    proxy_id: bytes  #: A worker may keep the real object under this id.
    #: The packed call of its constructor, or the number of an object that a leased worker keeps.
    origin: bytes | int
    fields: dict[str, Any]  #: instance attributes
    changes: list[bytes]  #: the packed calls that have changed it since


class MethodCall(NamedTuple):
    """A call of a method, without its receiver.

    It travels as the list of its fields. Keys are hashed from that list, so the fields must not
    change.
    """

    name: str  #: "__call__" for a constructor
    args: Sequence[Any]
    kwargs: dict[str, Any]

    def argument(self, position: int, keyword: str) -> Any:
        """The argument that was given either way, or None."""
        if position < len(self.args):
            return self.args[position]
        return self.kwargs.get(keyword)

    def participants(self, receiver: object) -> Iterator[tuple[str, object]]:
        """The objects that the call can change, each with a name that both processes agree on."""
        yield "", receiver
        for place, value in (*enumerate(self.args), *self.kwargs.items()):
            yield str(place), value
            if isinstance(value, (list, tuple)):
                for index, item in enumerate(value):
                    yield f"{place}.{index}", item


class SubmitCall(NamedTuple):
    """A call that queues jobs, whose arguments are found by the names in the real signature."""

    call: MethodCall
    parameters: Sequence[str]

    @property
    def given(self) -> dict[str, Any]:
        """The arguments by name, without those that were left to their defaults."""
        return {**dict(zip(self.parameters, self.call.args)), **self.call.kwargs}

    def replacing(self, name: str, value: object) -> SubmitCall:
        """The same call with another value for `name`, if that argument was given at all."""
        args = list(self.call.args)
        kwargs = dict(self.call.kwargs)
        if name in self.parameters[: len(args)]:
            args[self.parameters.index(name)] = value
        elif name in kwargs:
            kwargs[name] = value
        return SubmitCall(MethodCall(self.call.name, args, kwargs), self.parameters)


def unpack(packed: bytes) -> Any:
    try:
        return _DECODER.decode(packed)
    except Garbage as garbage:  # Building an argument raised, and the caller should see that.
        raise garbage.__context__ or garbage from None


def unpack_call(packed: bytes) -> MethodCall:
    return MethodCall(*unpack(packed))


def make_call(receiver: object, packed: bytes) -> Any:
    name, args, kwargs = unpack_call(packed)
    return getattr(receiver, name)(*args, **kwargs)


def build(recipe: Recipe) -> Any:
    """The real object that a proxy stands for."""
    if recipe.proxy_id in remembered.remote_params:
        return remembered.remote_params[recipe.proxy_id]
    if isinstance(recipe.origin, int):
        return remembered.kept[recipe.origin]
    kind = resolve(recipe.path)
    if recipe.origin:
        built = make_call(kind, recipe.origin)
    else:
        built = kind.__new__(kind)
    if recipe.fields:
        built.__dict__.update(recipe.fields)  # They were read from there, past any property.
    for change in recipe.changes:
        make_call(built, change)
    if recipe.origin and kind.__name__ == "RemoteParam":
        if len(remembered.remote_params) > _MAX_REMOTE_PARAMS:
            remembered.remote_params.clear()
        remembered.remote_params[recipe.proxy_id] = built
    return built


# The reader of each tag


def _member(path: str, number: int) -> object:
    kind = resolve(path)
    if hasattr(kind, "names"):  # Calling an enum of v1 makes a new member, which has no name.
        return kind.values.get(number, kind(number))
    return kind(number)


def _expression(source: str, scope: Any) -> object:
    """v1 lets an expression keep the scope of the ad that it came from."""
    tree = bindings.classad.ExprTree(source)
    if scope is None:
        return tree
    remembered.scopes.append(scope)
    scope[_SCOPED] = tree
    return scope.lookup(_SCOPED)


def _location(daemon_type: object, address: str, version: str) -> object:
    return bindings.classad.ClassAd({"MyAddress": address, "CondorVersion": version})


def _file(path: str | None, mode: str, encoding: str | None, position: int, content: Any) -> object:
    """Open the file at `path`, or make a copy that holds `content`.

    The copy has a descriptor if `path` is None, and has none if `path` is "".
    """
    file: Any
    if path == "":  # Like the program's file, it has no descriptor, which the bindings may refuse.
        if encoding:
            file = io.StringIO(content)
        else:
            file = io.BytesIO(content)
    elif path is None:
        file = open(nameless_file("input"), mode, encoding=encoding)
        file.write(content)
        file.seek(position)
    else:
        file = open(path, mode, encoding=encoding)
        file.seek(position)
    remembered.files.append(file)
    return file


def _opaque(class_name: str, answers: dict[str, object]) -> object:
    """An object that the bindings will refuse, or only convert to text or a number."""
    methods = {key: lambda self, answer=answer: answer for key, answer in answers.items()}
    return type(class_name, (), methods)()


def _with_own_str(plain: object, text: str) -> object:
    """A value that equals `plain` but prints as `text`, as the program's own subclass does."""
    base = type(plain)
    subclass = type(base.__name__, (base,), {"__str__": lambda self: text})
    return subclass(plain)


def _iterable(items: Sequence[object]) -> object:
    """Something that can be iterated over many times, but is no sequence."""
    return dict(enumerate(items)).values()


_READERS: Readers = {
    "ad": codec.real_ad,
    "attribute": codec.real_value,
    "expression": lambda fields: _expression(*fields),
    "file": lambda fields: _file(*fields),
    "iterable": _iterable,
    "iterator": iter,
    "location": lambda fields: _location(*fields),
    "member": lambda fields: _member(*fields),
    "name": resolve,
    "object": lambda fields: build(Recipe(*fields)),
    "opaque": lambda fields: _opaque(*fields),
    "printing": lambda fields: _with_own_str(*fields),
}
_DECODER = Decoder(_READERS)
