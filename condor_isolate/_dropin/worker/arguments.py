"""A call of one of the bindings' methods, as the drop-in and its worker both see it.

Build the program's arguments as real objects. `_dropin/values.py` says what each tag holds.
"""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._core.wire.frames import Garbage
from ..._core.wire.protocol import AnyValue
from ..._core.wire.values import Decoder, Readers, record
from ..._core.worker import codec
from ..._core.worker.bindings import bindings, resolve
from ..._core.worker.scratch import nameless_file
from .remembered import remembered

_SCOPED = "CondorIsolateExpression"
_MAX_REMOTE_PARAMS = 16


# Calls and their results


@record
class Recipe(NamedTuple):
    """How a worker builds the real object that a proxy stands for.

    As an argument it travels as the list of its fields. Keys are hashed from that, so it must not
    change.
    """

    path: str  #: of its class
    proxy_id: bytes  #: A worker may keep the real object under this id.
    #: The packed call of its constructor, or the number of an object that a pinned worker holds.
    origin: bytes | int
    fields: dict[str, AnyValue]  #: instance attributes
    changes: list[bytes]  #: the packed calls that have changed it since


class MethodCall(NamedTuple):
    """It travels as the list of its fields. Keys are hashed from that, so it must not change."""

    name: str  #: "__call__" for a constructor
    args: Sequence[AnyValue]
    kwargs: dict[str, AnyValue]

    def argument(self, position: int, keyword: str) -> AnyValue:
        """The argument that was given either way, or None."""
        return self.args[position] if position < len(self.args) else self.kwargs.get(keyword)

    def participants(self, receiver: object) -> Iterator[tuple[str, object]]:
        """The objects that the call can change, each with a name that both processes agree on."""
        yield "", receiver
        for place, value in (*enumerate(self.args), *self.kwargs.items()):
            yield str(place), value
            if isinstance(value, (list, tuple)):
                yield from ((f"{place}.{index}", item) for index, item in enumerate(value))


class SubmitCall(NamedTuple):
    """A call that queues jobs, whose arguments are found by the names in the real signature."""

    call: MethodCall
    parameters: Sequence[str]

    @property
    def given(self) -> dict[str, AnyValue]:
        """The arguments by name, without those that were left to their defaults."""
        return {**dict(zip(self.parameters, self.call.args)), **self.call.kwargs}

    def replacing(self, name: str, value: object) -> SubmitCall:
        """The same call with another value for `name`, if that argument was given at all."""
        method, args, kwargs = self.call.name, list(self.call.args), dict(self.call.kwargs)
        if name in self.parameters[: len(args)]:
            args[self.parameters.index(name)] = value
        elif name in kwargs:
            kwargs[name] = value
        return SubmitCall(MethodCall(method, args, kwargs), self.parameters)


def unpack(packed: bytes) -> AnyValue:
    try:
        return _DECODER.decode(packed)
    except Garbage as garbage:  # Building an argument raised, and the caller should see that.
        raise garbage.__context__ or garbage from None


def unpack_call(packed: bytes) -> MethodCall:
    return MethodCall(*unpack(packed))


def make_call(receiver: object, packed: bytes) -> AnyValue:
    name, args, kwargs = unpack_call(packed)
    return getattr(receiver, name)(*args, **kwargs)


def build(recipe: Recipe) -> AnyValue:
    """The real object that a proxy stands for."""
    if recipe.proxy_id in remembered.remote_params:
        return remembered.remote_params[recipe.proxy_id]
    if isinstance(recipe.origin, int):
        return remembered.pinned[recipe.origin][0]
    kind = resolve(recipe.path)
    built: AnyValue = make_call(kind, recipe.origin) if recipe.origin else kind.__new__(kind)
    if recipe.fields:
        built.__dict__.update(recipe.fields)
    for change in recipe.changes:
        make_call(built, change)
    if recipe.origin and kind.__name__ == "RemoteParam":
        if len(remembered.remote_params) > _MAX_REMOTE_PARAMS:
            remembered.remote_params.clear()
        remembered.remote_params[recipe.proxy_id] = built
    return built


def _member(path: str, number: int) -> object:
    kind = resolve(path)
    return kind.values.get(number, kind(number)) if hasattr(kind, "names") else kind(number)


def _expression(source: str, scope: AnyValue) -> object:
    """v1 lets an expression keep the scope of the ad that it came from."""
    tree = bindings.classad.ExprTree(source)
    if scope is None:
        return tree
    remembered.scopes.append(scope)
    scope[_SCOPED] = tree
    return scope.lookup(_SCOPED)


def _location(daemon_type: object, address: str, version: str) -> object:
    return bindings.classad.ClassAd({"MyAddress": address, "CondorVersion": version})


def _file(
    path: str | None, mode: str, encoding: str | None, position: int, content: AnyValue
) -> object:
    """The file at `path`, or a copy of `content`: in memory if `path` is "", on disk if None."""
    file: AnyValue
    if path == "":  # Like the program's, it has no descriptor, which the bindings may object to.
        file = io.StringIO(content) if encoding else io.BytesIO(content)
    else:
        file = open(path or nameless_file("input"), mode, encoding=encoding)
        if path is None:
            file.write(content)
        file.seek(position)
    remembered.files.append(file)
    return file


def _opaque(class_name: str, answers: dict[str, object]) -> object:
    """An object that the bindings will refuse, or only convert to text or a number."""
    methods = {key: lambda self, answer=answer: answer for key, answer in answers.items()}
    return type(class_name, (), methods)()


def _with_own_str(plain: object, text: str) -> object:
    return type(type(plain).__name__, (type(plain),), {"__str__": lambda self: text})(plain)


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
