"""What one generation of the bindings offers, and the look-alike of each thing in it.

A worker describes the real modules once, as a `Surface`. Each thing in them has a *path*, such as
"htcondor.Schedd" or "classad.quote", which has no "2" in either generation.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..errors import OutcomeUnknown
from .aliases import PACKAGE
from .worker.surface import Surface


class Catalogue:
    """Builds each look-alike when it is first needed.

    Threads may race to build the same class. `setdefault` makes them all use the first one.
    """

    def __init__(
        self,
        name: str,
        surface: Surface,
        build: Callable[[str], object],
        build_error: Callable[[type[Exception]], type[Exception]],
    ) -> None:
        """`build` makes the look-alike for a path, and `build_error` a class for `catchable`."""
        self.name = name  #: "htcondor" or "htcondor2"
        self.v1 = name == "htcondor"
        self.surface = surface
        self._build = build
        self._build_error = build_error
        self._built: dict[str, object] = {}
        self._members: dict[tuple[str, int], object] = {}
        self._errors: dict[type[Exception], type[Exception]] = {}

    def module_name(self, package: str) -> str:
        """The full name of our module for `package`, which is "htcondor" or "classad"."""
        return f"{PACKAGE}.{self.name.replace('htcondor', package)}"

    def find(self, path: str) -> Any:
        """The look-alike of what `path` names."""
        if path not in self._built:
            self._built.setdefault(path, self._build(path))
        return self._built[path]

    def blank(self, path: str, **attributes: object) -> Any:
        """An instance of a class, with these attributes, made without calling its constructor."""
        made = object.__new__(self.find(path))
        vars(made).update(attributes)
        return made

    def member(self, path: str, number: int) -> object:
        """The member of an enum that has this number."""
        if (path, number) not in self._members:
            kind = self.find(path)
            if hasattr(kind, "names") and number in kind.values:  # v1 lists its members so.
                self._members[path, number] = kind.values[number]
            else:
                self._members[path, number] = kind(number)
        return self._members[path, number]

    def exception(self, name: str = "HTCondorException") -> type[Exception]:
        """The exception class of this name in `htcondor`."""
        kind: type[Exception] = self.find(f"htcondor.{name}")
        return kind

    def catchable(self, error: Exception) -> Exception:
        """One of our errors as an `HTCondorException` too, so that existing handlers catch it.

        `OutcomeUnknown` is left alone: such a handler might repeat a call that took effect.
        """
        if isinstance(error, OutcomeUnknown) or isinstance(error, self.exception()):
            return error
        kind = type(error)
        if kind not in self._errors:
            self._errors.setdefault(kind, self._build_error(kind))
        both = self._errors[kind](*error.args)
        vars(both).update(vars(error))
        return both
