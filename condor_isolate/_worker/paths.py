"""Name things in the bindings by paths such as "htcondor.Schedd", alike for both generations."""

from __future__ import annotations

from functools import reduce

from .._wire.messages import AnyValue
from . import bindings


def resolve(path: str) -> AnyValue:
    return reduce(getattr, path.split("."), bindings)


def path_of(kind: type) -> str:
    package = "classad" if kind.__module__.startswith("classad") else "htcondor"
    return f"{package}.{kind.__qualname__}"


def is_theirs(value: object) -> bool:
    """Whether `value` is an instance of one of the bindings' classes."""
    return type(value).__module__.startswith(("htcondor", "classad"))
