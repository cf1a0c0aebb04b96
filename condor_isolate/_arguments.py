"""Check the pool's arguments, and give each the form that both generations of the bindings read."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from typing import Union

from ._ads.classad import ExprTree
from ._core.options import number, plain_number
from ._following.sources import LookOptions
from ._jobs import selecting
from ._jobs.selecting import Chosen
from .errors import EventLogError

Constraint = Union[str, bool, ExprTree, None]


def constraint(given: Constraint) -> str:
    """The text of a constraint. None and blank text match everything."""
    if not isinstance(given, (str, bool, ExprTree, type(None))):
        raise TypeError(f"a constraint is text or an ExprTree, not {type(given).__name__}")
    if given is None:
        return "true"
    return str(given).strip() or "true"


def projection(given: Iterable[str] | None) -> list[str]:
    """The names of the attributes to fetch. An empty list means all attributes."""
    if not isinstance(given, str):  # Text is iterable too, but would give its letters.
        names = list(given or ())
        if all(isinstance(name, str) for name in names):
            return names
    raise TypeError(f"a projection is a list of attribute names, not {given!r:.80}")


def look_options(log: str | os.PathLike[str] | None, names: Iterable[str] | None) -> LookOptions:
    """How to look for jobs. Raises at once for a log that is missing or is no file."""
    path = None
    if log is not None:
        if not isinstance(log, (str, os.PathLike)) or not os.fspath(log):
            raise TypeError(f"log must be the path of one file, not {log!r:.80}")
        path = os.path.abspath(os.fsdecode(log))
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise EventLogError(f"{path} is not a job event log: it is no regular file")
    if names is None:
        return LookOptions(None, path)
    return LookOptions(projection(names), path)


def optional_count(name: str, given: int | None) -> int | None:
    """A whole number above 0, or None."""
    if given is None:
        return None
    count: int = plain_number(given)
    number(name, count, whole=True)
    return count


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
    """A constraint, or ids. Blank text and an empty list are refused: they could mean all jobs."""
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
