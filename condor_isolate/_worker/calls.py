"""The operations behind the pool's plain methods, and behind ads."""

from __future__ import annotations

from typing import Any

from .._wire.messages import Ad, Ads, JobSpec, ScheddRef
from . import bindings, codec, constraints
from .daemons import with_collector, with_schedd
from .history import of_jobs, stop_at


def query(schedd: ScheddRef, jobs: JobSpec, projection: list[str], limit: int) -> Ads:
    constraint = constraints.of_jobs(jobs)
    return with_schedd(
        schedd, lambda found: codec.ads(found.schedd.query(constraint, projection, limit=limit))
    )


def history(schedd: ScheddRef, jobs: JobSpec, projection: list[str], match: int, since: Any) -> Ads:
    if isinstance(since, str):
        since = stop_at(constraints.checked(since))
    if not isinstance(jobs, str):
        return with_schedd(
            schedd, lambda found: codec.ads(of_jobs(found, jobs, projection, match, since))
        )
    constraint = constraints.checked(jobs)
    return with_schedd(
        schedd, lambda found: codec.ads(found.schedd.history(constraint, projection, match, since))
    )


def retrieve(schedd: ScheddRef, jobs: JobSpec) -> None:
    constraint = constraints.of_jobs(jobs)
    with_schedd(schedd, lambda found: found.schedd.retrieve(constraint))


def reschedule(schedd: ScheddRef) -> None:
    with_schedd(schedd, lambda found: found.schedd.reschedule())


def locate(collector: str | None, daemon_type: str, name: str | None) -> Ad:
    arguments = (bindings.enum("DaemonType", daemon_type), *([name] if name else []))
    return with_collector(collector, lambda found: found.locate(*arguments))


def collector_query(
    collector: str | None, ad_type: str, constraint: str, projection: list[str]
) -> Ads:
    constraint = constraints.checked(constraint)
    arguments = (bindings.enum("AdType", ad_type), constraint, projection)
    return with_collector(collector, lambda found: codec.ads(found.query(*arguments)))


def method(value: Any, name: str, *arguments: Any) -> Any:
    """A method of an ad or an expression."""
    return getattr(value, name)(*arguments)


def parse_ad(text: str) -> Ad:
    return bindings.classad.ClassAd(text)
