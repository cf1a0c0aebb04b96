"""The operations behind the pool's plain methods, and behind ads."""

from __future__ import annotations

import os
import sys
from importlib import import_module, invalidate_caches
from typing import Any

from .._wire.values import Tagged
from . import bindings, codec, context
from .daemons import Target, with_collector, with_schedd


def query(target: Target, constraint: str, projection: list[str], limit: int) -> Tagged:
    _check(constraint)
    return with_schedd(
        target, lambda found: codec.ads(found.schedd.query(constraint, projection, limit=limit))
    )


def history(
    target: Target, constraint: str, projection: list[str], match: int, since: Any
) -> Tagged:
    _check(constraint)
    _check(since)
    return with_schedd(
        target, lambda found: codec.ads(found.schedd.history(constraint, projection, match, since))
    )


def act(target: Target, action: str, jobs: Any, reason: str | None) -> Any:
    _check(jobs)
    why = reason if bindings.v1 else (reason, None)  # v2 drops a reason that comes alone.
    arguments = (bindings.enum("JobAction", action), jobs, *([why] if reason else []))
    return with_schedd(target, lambda found: found.schedd.act(*arguments))


def edit(target: Target, jobs: Any, attribute: str, value: str) -> int:
    _check(jobs)
    _check(value)  # The schedd would take it, and leave the attribute undefined.
    return with_schedd(target, lambda found: int(found.schedd.edit(jobs, attribute, value)))


def retrieve(target: Target, constraint: str) -> None:
    _check(constraint)
    with_schedd(target, lambda found: found.schedd.retrieve(constraint))


def reschedule(target: Target) -> None:
    with_schedd(target, lambda found: found.schedd.reschedule())


def locate(pool: str | None, kind: str, name: str | None) -> Any:
    arguments = (bindings.enum("DaemonType", kind), *([name] if name else []))
    return with_collector(pool, lambda collector: collector.locate(*arguments))


def collector_query(pool: str | None, kind: str, constraint: str, projection: list[str]) -> Tagged:
    _check(constraint)
    arguments = (bindings.enum("AdType", kind), constraint, projection)
    return with_collector(pool, lambda collector: codec.ads(collector.query(*arguments)))


def _check(constraint: Any) -> None:
    """v2 reports a mistyped constraint as it does a failure of the network."""
    if isinstance(constraint, str):
        try:
            bindings.classad.ExprTree(constraint)
        except Exception as error:
            raise ValueError(f"{constraint!r:.200} is not a ClassAd expression") from error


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
