"""Put together the parts that serve one generation of the bindings.

A `Catalogue` builds its look-alikes with a `Dispatcher`, which decodes replies with that catalogue.
This file ties the two together, so that neither has to import `classes.py`.
"""

from __future__ import annotations

from functools import partial
from importlib import import_module

from .._core.shared import shared_client
from .._core.wire.exceptions import class_for
from .._core.wire.naming import pickled_as
from .._core.wire.values import Tagged
from . import classes
from .aliases import PACKAGE
from .catalogue import Catalogue
from .dispatcher import Dispatcher, ask_for_surface
from .proxy import check_pickle_format

_generations: dict[str, _Generation] = {}


def catalogue_of(name: str) -> Catalogue:
    """For "htcondor" or "htcondor2". Raises `ImportError` if the workers lack it."""
    if name not in _generations:
        _generations.setdefault(name, _Generation(name))  # Another thread may come first.
    return _generations[name].catalogue


class _Generation:
    def __init__(self, name: str) -> None:
        shared = shared_client()
        surface = ask_for_surface(shared, name)
        self.catalogue = Catalogue(name, surface, self._build, self._build_error)
        self._dispatcher = Dispatcher(self.catalogue, shared)

    def _build(self, path: str) -> object:
        """The look-alike of what `path` names."""
        offered = self.catalogue.surface.offered[path]
        if offered.class_info:
            return classes.build_class(self._dispatcher, path, offered.class_info)
        if offered.exception:
            return class_for(offered.exception)
        if offered.kind == "function":
            return classes.build_function(self._dispatcher, path, offered.text, offered.doc)
        if offered.kind == "instance":
            return self.catalogue.blank(offered.text, _wire=partial(Tagged, "name", path))
        if offered.kind == "module":
            return import_module(f"{PACKAGE}.{offered.text}")
        return offered.text

    def _build_error(self, kind: type[Exception]) -> type[Exception]:
        """A subclass of one of our errors that is an `HTCondorException` too."""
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
    check_pickle_format(version)
    error = kind(*args)
    vars(error).update(fields)
    return catalogue_of(generation).catchable(error)
