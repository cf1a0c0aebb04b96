"""The operations behind the pool's plain methods, and behind ads."""

from __future__ import annotations

import time
from typing import Any

from .._wire.ids import Ids, constraint_for
from .._wire.messages import Ad, Ads, JobSpec, ScheddRef
from . import bindings, codec, constraints
from .daemons import with_collector, with_schedd
from .history import of_jobs, stop_at
from .state import Located

_PROMPT_ANSWER = 3.0  # seconds


def query(schedd: ScheddRef, jobs: str | Ids, projection: list[str], limit: int) -> Ads:
    constraint = constraints.checked(jobs) if isinstance(jobs, str) else constraint_for(jobs)
    return with_schedd(
        schedd, lambda found: codec.ads(found.schedd.query(constraint, projection, limit=limit))
    )


def history(
    schedd: ScheddRef, jobs: str | Ids, projection: list[str], match: int, since: Any
) -> Ads:
    since = stop_at(_checked(since))
    if not isinstance(jobs, str):
        return with_schedd(
            schedd, lambda found: codec.ads(of_jobs(found, jobs, projection, match, since))
        )
    constraint = constraints.checked(jobs)
    return with_schedd(
        schedd, lambda found: codec.ads(found.schedd.history(constraint, projection, match, since))
    )


def act(schedd: ScheddRef, action: str, jobs: JobSpec, reason: str | None) -> Ad:
    jobs = _checked(jobs)
    why = reason if bindings.v1 else (reason, None)  # v2 drops a reason that comes alone.
    arguments = (bindings.enum("JobAction", action), jobs, *([why] if reason else []))
    return with_schedd(schedd, lambda found: found.schedd.act(*arguments))


def may_release_again(schedd: ScheddRef, since: float, jobs: JobSpec) -> bool:
    named = constraints.of_ids(jobs) if isinstance(jobs, list) else constraints.checked(jobs)

    def ask(found: Located) -> bool:
        # The schedd's clock need not be ours, so the hold is dated by its age.
        age = time.monotonic() - since + _PROMPT_ANSWER
        held_again = (
            f"({named}\n) && JobStatus == 5 && time() - EnteredCurrentStatus <= {age + 1} "
            "&& (LastHoldReason =!= undefined || LastReleaseReason =!= undefined)"
        )
        any_job = found.schedd.query(held_again, ["ProcId"], limit=1)
        return not any_job and time.monotonic() - since < age

    return with_schedd(schedd, ask)


def edit(schedd: ScheddRef, jobs: JobSpec, attribute: str, value: str) -> int:
    jobs = _checked(jobs)
    constraints.check_syntax(value)  # The schedd would take it, and leave the attribute undefined.
    return with_schedd(
        schedd, lambda found: int(found.schedd.edit(jobs, attribute, value)), edited=jobs
    )


def retrieve(schedd: ScheddRef, constraint: str) -> None:
    constraint = constraints.checked(constraint)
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


def _checked(given: Any) -> Any:
    return constraints.checked(given) if isinstance(given, str) else given


def method(value: Any, name: str, *arguments: Any) -> Any:
    """A method of an ad or an expression."""
    return getattr(value, name)(*arguments)


def parse_ad(text: str) -> Ad:
    return bindings.classad.ClassAd(text)
