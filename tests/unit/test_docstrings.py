"""`help()` is enough to use the package, as the pages in `docs/` are not installed."""

import ast
import enum
import inspect
import pkgutil
import re
from importlib import import_module
from typing import NamedTuple

import pytest

import condor_isolate
from support import BINDINGS, ROOT

from .test_public_api import RESULTS

pytestmark = pytest.mark.any_daemons


def public_things():
    """Yield each public function and class with its name. The drop-in's mirror the bindings'."""
    modules = [condor_isolate]
    for found in pkgutil.iter_modules(condor_isolate.__path__):
        if not found.name.startswith("_") and found.name not in BINDINGS:
            modules.append(import_module(f"condor_isolate.{found.name}"))
    for module in modules:
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)


def parameters_of(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


def faults_in(name, docstring, parameters):
    if not docstring:
        return [f"{name} has no docstring"]
    words = re.findall(r"\w+", docstring)
    return [f"{name} does not explain `{each}`" for each in parameters if each not in words]


def faults_of_class(name, cls):
    """The constructor's parameters may be explained by the class, or by its `__init__`."""
    docstring = cls.__doc__
    # Python makes up a docstring for a named tuple, and before 3.11 for an enum.
    if not docstring or docstring.startswith((f"{cls.__name__}(", "An enumeration.")):
        return [f"{name} has no docstring"]
    parameters = []
    if issubclass(cls, tuple):
        parameters = cls._fields
    elif "__init__" in vars(cls) and cls.__name__ not in RESULTS and not issubclass(cls, enum.Enum):
        parameters = parameters_of(cls.__init__)
        docstring += f"\n{cls.__init__.__doc__}"
    return faults_in(name, docstring, parameters)


def faults_of(name, thing):
    """What the docstrings of a function, or of a class and its own methods, lack."""
    if not inspect.isclass(thing):
        return faults_in(name, thing.__doc__, parameters_of(thing))
    faults = faults_of_class(name, thing)
    for key in vars(thing):
        if key.startswith("_"):
            continue
        member = getattr(thing, key, None)
        # Like `help()`, `getdoc` gives a method with no docstring that of the one it overrides.
        if isinstance(member, property):
            faults += faults_in(f"{name}.{key}", inspect.getdoc(member), [])
        elif inspect.isfunction(member) or inspect.ismethod(member):
            faults += faults_in(f"{name}.{key}", inspect.getdoc(member), parameters_of(member))
    return faults


# These are found at import, because during a unit test a fixture replaces `LocalCondor.start`.
FAULTS = [fault for name, thing in public_things() for fault in faults_of(name, thing)]


def test_every_module_has_a_docstring():
    """That includes the private ones, and each folder's `__init__.py`."""
    files = sorted((ROOT / "condor_isolate").rglob("*.py"))
    assert files
    assert [file for file in files if not ast.get_docstring(ast.parse(file.read_bytes()))] == []


def test_everything_public_explains_its_parameters():
    """Each function, class, method and property has a docstring that names all of them."""
    assert not FAULTS, "\n".join(FAULTS)


def test_what_is_unexplained_is_noticed():
    """Neither a docstring that Python made up nor a part of a longer word will do."""

    class Pair(NamedTuple):
        left: int

    class Clock:
        """Has a timeout."""

        def __init__(self, time):
            pass

        def stop(self):
            pass

        def set(self, hour, minute):
            """Set the `hour`."""

    assert faults_of("Pair", Pair) == ["Pair has no docstring"]
    assert faults_of("Clock", Clock) == [
        "Clock does not explain `time`",
        "Clock.stop has no docstring",
        "Clock.set does not explain `minute`",
    ]
