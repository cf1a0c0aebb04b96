"""Carry any argument to a worker, and make proxies of what comes back."""

from __future__ import annotations

import io
import os
import sys
import weakref
from collections import UserString
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from .._ads import classad as plain_ads
from .._wire import exceptions
from .._wire.values import Readers, Tagged, simplified

if TYPE_CHECKING:
    from .generation import Generation

_SENDABLE = (str, int, float, bytes, bytearray, tuple, list, set, frozenset, Mapping, os.PathLike)
#: What the bindings left unread of streams that cannot be wound back.
_leftovers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class DaemonLocation(NamedTuple):
    daemon_type: Any
    address: str
    version: str


class Borrowed(NamedTuple):
    """A file of the caller's, which a worker reads. `text` is a copy, if it has no path."""

    file: Any
    start: int | None
    text: Any

    def advance(self, progress: Any) -> None:
        """Put it where the bindings left it: at a position, or before the rest of the copy."""
        if self.text is None:
            self.file.seek(progress)
        elif self.start is None:
            _leftovers[self.file] = progress
        else:
            self.file.seek(self.start)
            self.file.read(len(self.text) - len(progress))


def extend(value: Any, files: list[Borrowed] | None = None) -> Tagged | None:
    kind = type(value)
    if hasattr(kind, "_wire"):
        wired: Tagged = value._wire()
        return wired
    if kind is DaemonLocation:
        return Tagged("location", list(value))
    if (tagged := plain_ads.extend(value)) or isinstance(value, _SENDABLE):
        return tagged or _printing(value)
    if isinstance(value, getattr(sys.modules.get("datetime"), "datetime", ())):
        return None
    # The second is for the wrapper around a named temporary file.
    if isinstance(value, io.IOBase) or kind.__module__ == "tempfile":
        return _file(value, [] if files is None else files)
    if isinstance(value, Iterable) and not isinstance(value, (type, UserString)):
        # A generator may yield the same dict each time.
        items = [item.copy() if type(item) is dict else item for item in value]
        return Tagged("iterator" if isinstance(value, Iterator) else "iterable", items)
    answers = {}
    for name in ("__str__", "__repr__", "__index__", "__int__", "__float__", "__bool__"):
        with suppress(Exception):
            answers[name] = getattr(kind, name)(value)
    return Tagged("opaque", [kind.__name__, answers])


def _printing(value: Any) -> Tagged | None:
    """A Submit takes a value's `str`, which a subclass of a plain type may have changed."""
    if not isinstance(value, (str, int, float, list, tuple)):
        return None
    plain, text = simplified(value), str(value)
    return None if text == str(plain) else Tagged("printing", [plain, text])


def _file(file: Any, files: list[Borrowed]) -> Tagged:
    start = path = None
    with suppress(OSError):
        start = file.tell() if file.seekable() else None
    raw = getattr(file, "buffer", file)
    if start is not None and isinstance(getattr(raw, "raw", raw), io.FileIO):
        file.flush()
        name = os.readlink(f"/proc/self/fd/{file.fileno()}")
        with suppress(OSError):
            path = name if os.path.samestat(os.stat(name), os.fstat(file.fileno())) else None
    if path:
        files.append(Borrowed(file, start, None))
        encoding = getattr(file, "encoding", None)
        mode = "r" + "+" * file.writable() + ("" if encoding else "b")
        return Tagged("file", [path, mode, encoding, start, None])
    text = file.read()
    text = _leftovers.pop(file, text[:0]) + text
    files.append(Borrowed(file, start, text))
    mode, encoding = ("w+", "utf-8") if isinstance(text, str) else ("w+b", None)
    in_memory = isinstance(file, (io.StringIO, io.BytesIO))
    return Tagged("file", ["" if in_memory else None, mode, encoding, 0, text])


def readers(generation: Generation) -> Readers:
    def proxy(path: str, state: dict[str, Any]) -> Any:
        made = object.__new__(generation.find(path))
        vars(made).update(state, _proxy_token=os.urandom(8))
        return made

    def member(content: list[Any]) -> Any:
        kind, number = generation.find(content[0]), content[1]
        return kind.values.get(number, kind(number)) if hasattr(kind, "names") else kind(number)

    def iterator(content: list[Any]) -> Any:
        path, items, ending, answers = content
        error = exceptions.rebuild(ending)
        if "." in path:
            return proxy(path, {"_items": items[::-1], "_ending": error, "_answers": answers})
        plain = path == "list_iterator" and isinstance(error, StopIteration)
        return iter(items) if plain else _generator(items, error)

    ad = generation.find("classad.ClassAd")
    return {
        **plain_ads.readers(None, ad),
        "constant": {"NotImplemented": NotImplemented, "Ellipsis": ...}.__getitem__,
        "expression": lambda texts: generation.find("classad.ExprTree")._of(*texts),
        "iterator": iterator,
        "location": lambda fields: DaemonLocation(*fields),
        "member": member,
        "proxy": lambda content: proxy(*content),
        "values": lambda items: dict(enumerate(items)).values(),
    }


def _generator(items: list[Any], ending: Exception) -> Iterator[Any]:
    yield from items
    if not isinstance(ending, StopIteration):
        raise ending
