"""Programs written against a release keep working, so the public surface never shrinks.

After adding a public name, write the list anew:

    PYTHONPATH=tests python tests/unit/test_public_api.py > tests/samples/public_api.txt
"""

import enum
import inspect
import pkgutil
from importlib import import_module

import pytest

import condor_isolate
from support import BINDINGS, TESTS

PINNED = TESTS / "samples/public_api.txt"
# Their constructors are private.
RESULTS = {"EventStream", "JobEvent", "JobState", "JobWatch", "SubmitResult"}
pytestmark = pytest.mark.any_daemons


def signature(function):
    found = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def describe(name, thing):
    if not inspect.isclass(thing):
        yield name + signature(thing)
    elif issubclass(thing, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in thing)
    elif issubclass(thing, tuple):
        yield f"{name}({', '.join(thing._fields)})"
        yield from (f"{name}.{key}" for key, each in vars(thing).items() if type(each) is property)
    else:
        bases = [base.__name__ for base in thing.__mro__[1:] if issubclass(base, Exception)]
        yield f"{name}: {' '.join(bases) or 'class'}"
        ours = [base for base in thing.__mro__ if base.__module__.startswith("condor_isolate")]
        for key in sorted({key for base in ours for key in vars(base)}):
            member = getattr(thing, key, None)
            if not key.startswith("_") or (key == "__init__" and thing.__name__ not in RESULTS):
                yield f"{name}.{key}" + (signature(member) if inspect.isfunction(member) else "")


def surface():
    names = [each.name for each in pkgutil.iter_modules(condor_isolate.__path__)]
    for name in ["", *sorted(name for name in names if not name.startswith("_"))]:
        path = f"condor_isolate.{name}".rstrip(".")
        yield path
        if name not in BINDINGS:  # Those have the names of the real ones.
            module = import_module(path)
            for key in sorted(module.__all__):
                yield from describe(f"{path}.{key}", getattr(module, key))


def test_public_names_and_signatures():
    """They are those on file. Add a line for what is new; never remove or narrow one."""
    assert list(surface()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    print(*surface(), sep="\n")
