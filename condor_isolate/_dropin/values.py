"""Carry any argument to a worker, and make proxies of what comes back.

`_worker/dropin/arguments.py` reads the tags that are written here, and `results.py` beside it
writes those that are read here. Keys are hashed from packed arguments, so no tag may change.
"""

from __future__ import annotations

import io
import os
import sys
import weakref
from collections import UserString
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from .._ads import classad as plain_ads
from .._core.wire import exceptions
from .._core.wire.naming import pickled_as
from .._core.wire.protocol import AnyValue
from .._core.wire.values import Readers, Tagged, simplified
from .catalogue import Catalogue
from .worker.returning import Constructed

_SENDABLE = (str, int, float, bytes, bytearray, tuple, list, set, frozenset, Mapping, os.PathLike)
#: What the bindings left unread of streams that cannot be wound back.
_leftovers: weakref.WeakKeyDictionary[object, str | bytes] = weakref.WeakKeyDictionary()


@pickled_as("_DaemonLocation")
class DaemonLocation(NamedTuple):
    """What v1's `location` gives."""

    daemon_type: object
    address: str
    version: str


class Borrowed(NamedTuple):
    """A file of the caller's, which a worker reads. `text` is a copy, if it has no path."""

    file: AnyValue
    start: int | None
    text: AnyValue

    def advance(self, progress: AnyValue) -> None:
        """Put the file where the bindings left it: at a position, or before the unread text."""
        if self.text is None:
            self.file.seek(progress)
        elif self.start is None:
            _leftovers[self.file] = progress
        else:
            self.file.seek(self.start)
            self.file.read(len(self.text) - len(progress))


def extend(value: AnyValue, files: list[Borrowed] | None = None) -> Tagged | None:
    """Tag a value that is not plain. The program's files are added to `files`."""
    kind = type(value)
    if hasattr(kind, "_wire"):
        wired: Tagged = value._wire()
        return wired
    if kind is DaemonLocation:
        return Tagged("location", list(value))
    if (tagged := plain_ads.extend(value)) or isinstance(value, _SENDABLE):
        return tagged or _with_own_str(value)
    if isinstance(value, getattr(sys.modules.get("datetime"), "datetime", ())):
        return None
    # A named temporary file is a wrapper, and no `IOBase`.
    if isinstance(value, io.IOBase) or kind.__module__ == "tempfile":
        return _file(value, [] if files is None else files)
    if isinstance(value, Iterable) and not isinstance(value, (type, UserString)):
        # A generator may yield the same dict each time.
        items = [item.copy() if type(item) is dict else item for item in value]
        return Tagged("iterator" if isinstance(value, Iterator) else "iterable", items)
    answers = {}  # The bindings can only refuse any other object, or convert it in these ways.
    for name in ("__str__", "__repr__", "__index__", "__int__", "__float__", "__bool__"):
        with suppress(Exception):
            answers[name] = getattr(kind, name)(value)
    return Tagged("opaque", [kind.__name__, answers])


def _with_own_str(value: object) -> Tagged | None:
    """A Submit takes a value's `str`, which a subclass of a plain type may have changed."""
    if not isinstance(value, (str, int, float, list, tuple)):
        return None
    plain, text = simplified(value), str(value)
    return None if text == str(plain) else Tagged("printing", [plain, text])


def _file(file: AnyValue, files: list[Borrowed]) -> Tagged:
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


def readers(catalogue: Catalogue) -> Readers:
    def proxy(path: str, made: Constructed, answers: dict[str, object]) -> object:
        result = catalogue.blank(path, _answers=answers)
        result._stand_for(made)
        return result

    def iterator(
        path: str, items: list[object], ending: list[object], answers: dict[str, object]
    ) -> object:
        """`path` has no dot if the iterator was one of Python's own."""
        error = exceptions.rebuild(ending)
        if "." in path:
            return catalogue.blank(path, _items=items[::-1], _ending=error, _answers=answers)
        plain = path == "list_iterator" and isinstance(error, StopIteration)
        return iter(items) if plain else _generator(items, error)

    return {
        **plain_ads.readers(None, catalogue.find("classad.ClassAd")),
        "constant": {"NotImplemented": NotImplemented, "Ellipsis": ...}.__getitem__,
        "expression": lambda texts: catalogue.find("classad.ExprTree")._of(*texts),
        "iterator": lambda fields: iterator(*fields),
        "location": lambda fields: DaemonLocation(*fields),
        "member": lambda fields: catalogue.member(*fields),
        "proxy": lambda fields: proxy(*fields),
        "values": lambda items: dict(enumerate(items)).values(),
    }


def _generator(items: list[object], ending: Exception) -> Iterator[object]:
    yield from items
    if not isinstance(ending, StopIteration):
        raise ending
