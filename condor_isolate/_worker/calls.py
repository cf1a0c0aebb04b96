"""The operations behind the pool's plain methods, and behind ads."""

from __future__ import annotations

import os
import sys
from importlib import import_module, invalidate_caches
from typing import Any

from .._wire.values import Tagged
from . import bindings, codec, constraints, context
from .daemons import Target, with_collector, with_schedd


def query(target: Target, constraint: str, projection: list[str], limit: int) -> Tagged:
    constraint = constraints.checked(constraint)
    return with_schedd(
        target, lambda found: codec.ads(found.schedd.query(constraint, projection, limit=limit))
    )


def history(
    target: Target, constraint: str, projection: list[str], match: int, since: Any
) -> Tagged:
    constraint = constraints.checked(constraint)
    since = _checked(since)
    return with_schedd(
        target, lambda found: codec.ads(found.schedd.history(constraint, projection, match, since))
    )


def act(target: Target, action: str, jobs: Any, reason: str | None) -> Any:
    jobs = _checked(jobs)
    why = reason if bindings.v1 else (reason, None)  # v2 drops a reason that comes alone.
    arguments = (bindings.enum("JobAction", action), jobs, *([why] if reason else []))
    return with_schedd(target, lambda found: found.schedd.act(*arguments))


def edit(target: Target, jobs: Any, attribute: str, value: str) -> int:
    jobs = _checked(jobs)
    constraints.check_syntax(value)  # The schedd would take it, and leave the attribute undefined.
    return with_schedd(
        target, lambda found: int(found.schedd.edit(jobs, attribute, value)), edited=jobs
    )


def retrieve(target: Target, constraint: str) -> None:
    constraint = constraints.checked(constraint)
    with_schedd(target, lambda found: found.schedd.retrieve(constraint))


def reschedule(target: Target) -> None:
    with_schedd(target, lambda found: found.schedd.reschedule())


def locate(pool: str | None, kind: str, name: str | None) -> Any:
    arguments = (bindings.enum("DaemonType", kind), *([name] if name else []))
    return with_collector(pool, lambda collector: collector.locate(*arguments))


def collector_query(pool: str | None, kind: str, constraint: str, projection: list[str]) -> Tagged:
    constraint = constraints.checked(constraint)
    arguments = (bindings.enum("AdType", kind), constraint, projection)
    return with_collector(pool, lambda collector: codec.ads(collector.query(*arguments)))


def _checked(given: Any) -> Any:
    return constraints.checked(given) if isinstance(given, str) else given


def call(target: str, args: list[Any], kwargs: dict[str, Any] | None) -> Any:
    module, _, name = target.partition(":")
    if module not in sys.modules:
        invalidate_caches()  # It may have been written since we last looked in its folder.
    variables = getattr(os.environ, "_data", os.environ)  # much faster to compare
    before = dict(variables), sys.path.copy()
    try:
        function: Any = sys.modules.get(module) or import_module(module)
        for part in name.split("."):
            function = getattr(function, part)
        return function(*args, **kwargs or {})
    finally:
        if before != (variables, sys.path):
            context.disturbed()
        for check in context.after_call:
            check()


def method(value: Any, name: str, *arguments: Any) -> Any:
    """A method of an ad or an expression."""
    return getattr(value, name)(*arguments)


def parse(kind: str, text: str) -> Any:
    return getattr(bindings.classad, kind)(text)
