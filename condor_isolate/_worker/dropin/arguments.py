"""Build the program's arguments as real objects. `_dropin/values.py` says what each tag holds."""

from __future__ import annotations

import io
from collections.abc import Sequence

from ..._wire.dropin_messages import Recipe
from ..._wire.frames import Garbage
from ..._wire.messages import AnyValue
from ..._wire.method_calls import MethodCall
from ..._wire.values import Decoder, Readers
from .. import bindings, codec
from ..paths import resolve
from ..scratch import nameless_file
from ..state import state

_SCOPED = "CondorIsolateExpression"
_MAX_REMOTE_PARAMS = 16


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
    if recipe.proxy_id in state.dropin.remote_params:
        return state.dropin.remote_params[recipe.proxy_id]
    if isinstance(recipe.origin, int):
        return state.dropin.pinned[recipe.origin][0]
    kind = resolve(recipe.path)
    built: AnyValue = make_call(kind, recipe.origin) if recipe.origin else kind.__new__(kind)
    if recipe.fields:
        built.__dict__.update(recipe.fields)
    for change in recipe.changes:
        make_call(built, change)
    if recipe.origin and kind.__name__ == "RemoteParam":
        if len(state.dropin.remote_params) > _MAX_REMOTE_PARAMS:
            state.dropin.remote_params.clear()
        state.dropin.remote_params[recipe.proxy_id] = built
    return built


def _member(path: str, number: int) -> object:
    kind = resolve(path)
    return kind.values.get(number, kind(number)) if hasattr(kind, "names") else kind(number)


def _expression(source: str, scope: AnyValue) -> object:
    """v1 lets an expression keep the scope of the ad that it came from."""
    tree = bindings.classad.ExprTree(source)
    if scope is None:
        return tree
    state.dropin.scopes.append(scope)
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
    state.dropin.files.append(file)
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
