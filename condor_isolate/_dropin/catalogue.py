"""What one generation of the bindings offers, and the look-alike of each thing in it."""

from __future__ import annotations

from collections.abc import Callable

from .._core.wire.protocol import AnyValue
from ..errors import OutcomeUnknown
from .worker.surface import Surface

PACKAGE = __name__.rpartition("._dropin")[0]


class Catalogue:
    def __init__(
        self,
        name: str,
        surface: Surface,
        build: Callable[[str], object],
        build_error: Callable[[type[Exception]], type[Exception]],
    ) -> None:
        """`build` makes the look-alike for a path, and `build_error` a class for `catchable`."""
        self.name, self.v1, self.surface = name, name == "htcondor", surface
        self._build, self._build_error = build, build_error
        self._built: dict[str, object] = {}
        self._members: dict[tuple[str, int], object] = {}
        self._errors: dict[type[Exception], type[Exception]] = {}

    def module_name(self, package: str) -> str:
        """The full name of our module for `package`, which is "htcondor" or "classad"."""
        return f"{PACKAGE}.{self.name.replace('htcondor', package)}"

    def find(self, path: str) -> AnyValue:
        """The look-alike of what `path` names. It is built when it is first needed."""
        if path not in self._built:
            self._built.setdefault(path, self._build(path))
        return self._built[path]

    def blank(self, path: str, **attributes: object) -> AnyValue:
        """An instance of a class, with these attributes, made without calling its constructor."""
        made = object.__new__(self.find(path))
        vars(made).update(attributes)
        return made

    def member(self, path: str, number: int) -> object:
        """The member of an enum that has this number."""
        if (path, number) not in self._members:
            kind = self.find(path)
            known = kind.values.get(number) if hasattr(kind, "names") else None
            self._members[path, number] = kind(number) if known is None else known
        return self._members[path, number]

    def exception(self, name: str = "HTCondorException") -> type[Exception]:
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
