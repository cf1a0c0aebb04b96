"""Have classes and functions name the public module, so that pickles and `help()` show that module.

A pickle that named a private module would stop loading when the file was moved.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_PUBLIC_MODULE = "condor_isolate"


def public(thing: T) -> T:
    """Decorate a class or a function that `condor_isolate` exports under its own name."""
    thing.__module__ = _PUBLIC_MODULE
    return thing


def pickled_as(name: str) -> Callable[[T], T]:
    """Decorate a private class or function that pickles name. List `name` in `_stored_names.py`."""

    def rename(thing: T) -> T:
        setattr(thing, "__qualname__", name)  # noqa: B010
        return public(thing)

    return rename
