"""Bring the pool's arguments into the one form that both generations of the bindings read alike."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Union

from ._ads.classad import ExprTree
from ._jobs import selecting
from ._jobs.selecting import Chosen

Constraint = Union[str, bool, ExprTree, None]


def constraint(given: Constraint) -> str:
    if not isinstance(given, (str, bool, ExprTree, type(None))):
        raise TypeError(f"a constraint is text or an ExprTree, not {type(given).__name__}")
    return "true" if given is None else str(given).strip() or "true"


def projection(given: Iterable[str] | None) -> list[str]:
    names = [] if isinstance(given, str) else list(given or ())
    if isinstance(given, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"a projection is a list of attribute names, not {given!r:.80}")
    return names


def check_limit(name: str, given: object) -> None:
    if isinstance(given, bool) or not isinstance(given, int):
        raise TypeError(f"{name} must be a whole number, or -1 for no limit, not {given!r}")


def member(kind: str, given: object) -> str:
    """The name of an enum's member, given as such or as text."""
    name = getattr(given, "name", given)
    if not isinstance(name, str):
        raise TypeError(f"{kind} must be a name or a member of the bindings' enum, not {given!r}")
    return name


def jobs_to_change(given: object) -> str | list[Chosen]:
    """A constraint, or ids. Nothing empty passes, as it could mean every job."""
    if selecting.is_constraint(given):
        if not str(given).strip():
            raise ValueError("job_spec is empty; to mean every job, pass 'true'")
        return str(given)
    jobs = selecting.jobs_or_clusters(given)
    if not jobs:
        raise ValueError("job_spec is an empty list")
    return jobs


def jobs_to_read(given: object) -> str | list[Chosen]:
    """A constraint, or ids. An empty list of ids matches no job."""
    if isinstance(given, (bool, ExprTree, type(None))):
        return constraint(given)
    if selecting.is_constraint(given):
        return constraint(str(given))
    if not selecting.can_hold_ids(given):
        kind = type(given).__name__
        raise TypeError(f"a constraint is text, an ExprTree or the ids of jobs, not {kind}")
    return selecting.jobs_or_clusters(given)
