"""Put together the parts that serve one generation of the bindings."""

from __future__ import annotations

from functools import partial
from importlib import import_module

from .._core.shared import shared_client
from .._core.wire.exceptions import class_for
from .._core.wire.naming import pickled_as
from .._core.wire.values import Tagged
from . import classes
from .catalogue import PACKAGE, Catalogue
from .gateway import Gateway, ask_for_surface
from .proxy import versioned

_generations: dict[str, Generation] = {}


def catalogue_of(name: str) -> Catalogue:
    """For "htcondor" or "htcondor2". Raises `ImportError` if the workers lack it."""
    return (_generations.get(name) or _generations.setdefault(name, Generation(name))).catalogue


class Generation:
    def __init__(self, name: str) -> None:
        shared = shared_client()
        self.catalogue = Catalogue(
            name, ask_for_surface(shared, name), self._build, self._build_error
        )
        self._gateway = Gateway(self.catalogue, shared)

    def _build(self, path: str) -> object:
        offered = self.catalogue.surface.offered[path]
        if offered.class_info:
            return classes.build(self._gateway, path, offered.class_info)
        if offered.exception:
            return class_for(offered.exception)
        if offered.kind == "function":
            return classes.function(self._gateway, path, offered.text, offered.doc)
        if offered.kind == "instance":
            return self.catalogue.blank(offered.text, _wire=partial(Tagged, "name", path))
        if offered.kind == "module":
            return import_module(f"{PACKAGE}.{offered.text}")
        return offered.text

    def _build_error(self, kind: type[Exception]) -> type[Exception]:
        name = self.catalogue.name
        namespace = {
            "__module__": kind.__module__,
            "__reduce__": lambda self: (restore_error, (1, name, kind, self.args, vars(self))),
        }
        return type(kind.__name__, (kind, self.catalogue.exception()), namespace)


@pickled_as("_restore_dropin_error")
def restore_error(
    version: int,
    generation: str,
    kind: type[Exception],
    args: tuple[object, ...],
    fields: dict[str, object],
) -> Exception:
    """Unpickle one of our errors that is an `HTCondorException` too."""
    error = kind(*versioned(version, args))
    vars(error).update(fields)
    return catalogue_of(generation).catchable(error)
