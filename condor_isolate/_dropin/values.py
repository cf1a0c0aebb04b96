"""Encode any argument of the program's for a worker, and make look-alikes of what comes back.

`worker/arguments.py` reads the tags that are written here, and `worker/returning.py` writes those
that are read here. Keys are hashed from packed arguments, so no tag may change.
"""

from __future__ import annotations

import io
import os
import sys
import weakref
from collections import UserString
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from .._ads import classad as plain_ads
from .._core.wire import exceptions
from .._core.wire.naming import pickled_as
from .._core.wire.values import Readers, Tagged, simplified
from .catalogue import Catalogue
from .worker.returning import Constructed

#: The types that the wire carries without help from this file.
_SENDABLE = (str, int, float, bytes, bytearray, tuple, list, set, frozenset, Mapping, os.PathLike)
#: What the bindings left unread of streams that cannot be wound back.
_leftovers: weakref.WeakKeyDictionary[object, str | bytes] = weakref.WeakKeyDictionary()


@pickled_as("_DaemonLocation")
class DaemonLocation(NamedTuple):
    """What v1's `location` gives."""

    daemon_type: object
    address: str
    version: str


class LentFile(NamedTuple):
    """A file of the program's, which a worker reads in the program's stead."""

    file: Any
    start: int | None  #: its position before the call, or None if it cannot be wound back
    text: str | bytes | None  #: the copy that the worker got, or None if the worker got a path

    def advance(self, progress: Any) -> None:
        """Put the file where the bindings left it: at a position, or before the unread text."""
        if self.text is None:
            self.file.seek(progress)
        elif self.start is None:
            _leftovers[self.file] = progress
        else:
            self.file.seek(self.start)
            self.file.read(len(self.text) - len(progress))


# Arguments


def extend(value: Any, files: list[LentFile] | None = None) -> Tagged | None:
    """Tag a value that is not plain. The program's files are added to `files`."""
    kind = type(value)
    if hasattr(kind, "_wire"):
        wired: Tagged = value._wire()
        return wired
    if kind is DaemonLocation:
        return Tagged("location", list(value))
    tagged = plain_ads.extend(value)
    if tagged:
        return tagged
    if isinstance(value, _SENDABLE):
        return _with_own_str(value)
    if _is_datetime(value):
        return None
    # A named temporary file is a wrapper, and no `IOBase`.
    if isinstance(value, io.IOBase) or kind.__module__ == "tempfile":
        tagged, lent = _lend(value)
        if files is not None:
            files.append(lent)
        return tagged
    if isinstance(value, Iterable) and not isinstance(value, (type, UserString)):
        if isinstance(value, Iterator):
            return Tagged("iterator", copied_items(value))
        return Tagged("iterable", copied_items(value))
    return _opaque(value)


def copied_items(items: Iterable[object]) -> list[object]:
    """The items as a list. Dicts are copied, as a generator may yield the same dict each time."""
    copies = []
    for item in items:
        if type(item) is dict:
            item = item.copy()
        copies.append(item)
    return copies


def _is_datetime(value: object) -> bool:
    module = sys.modules.get("datetime")  # A program that has not imported it has no such value.
    return isinstance(value, getattr(module, "datetime", ()))


def _with_own_str(value: object) -> Tagged | None:
    """A Submit takes a value's `str`, which a subclass of a plain type may have changed."""
    if not isinstance(value, (str, int, float, list, tuple)):
        return None
    plain = simplified(value)
    text = str(value)
    if text == str(plain):
        return None
    return Tagged("printing", [plain, text])


def _opaque(value: object) -> Tagged:
    """The bindings can only refuse an object of any other type, or convert it in these ways."""
    kind = type(value)
    answers = {}
    for name in ("__str__", "__repr__", "__index__", "__int__", "__float__", "__bool__"):
        with suppress(Exception):
            answers[name] = getattr(kind, name)(value)
    return Tagged("opaque", [kind.__name__, answers])


def _lend(file: Any) -> tuple[Tagged, LentFile]:
    """Tag a file by its path if a worker can open that, and otherwise by a copy of its text."""
    start = None
    with suppress(OSError):
        if file.seekable():
            start = file.tell()
    if start is not None:
        path = _path_of(file)
        if path:
            return _tag_by_path(file, path, start), LentFile(file, start, None)
    text = file.read()
    text = _leftovers.pop(file, text[:0]) + text
    return _tag_by_text(file, text), LentFile(file, start, text)


def _path_of(file: Any) -> str | None:
    """The path that leads to this open file now, if there is one. The file is flushed."""
    binary = getattr(file, "buffer", file)
    if not isinstance(getattr(binary, "raw", binary), io.FileIO):
        return None
    file.flush()
    path = os.readlink(f"/proc/self/fd/{file.fileno()}")
    with suppress(OSError):
        if os.path.samestat(os.stat(path), os.fstat(file.fileno())):
            return path
    return None


def _tag_by_path(file: Any, path: str, start: int) -> Tagged:
    encoding = getattr(file, "encoding", None)
    mode = "r"
    if file.writable():
        mode += "+"
    if not encoding:
        mode += "b"
    return Tagged("file", [path, mode, encoding, start, None])


def _tag_by_text(file: object, text: str | bytes) -> Tagged:
    path = None
    if isinstance(file, (io.StringIO, io.BytesIO)):
        path = ""  # The worker's file must have no descriptor either.
    if isinstance(text, str):
        return Tagged("file", [path, "w+", "utf-8", 0, text])
    return Tagged("file", [path, "w+b", None, 0, text])


# Results


def readers(catalogue: Catalogue) -> Readers:
    """The functions that decode a worker's results as look-alikes from this catalogue."""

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
        if path == "list_iterator" and isinstance(error, StopIteration):
            return iter(items)
        return _generator(items, error)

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
