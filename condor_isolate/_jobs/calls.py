"""The pool's calls that read or change jobs, which are given by a constraint or by their ids."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from .._core.future import Future
from .._core.plans import Failed, Plan
from .._core.wire.protocol import Ad, ErrorKind
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.replays import rule_for
from .._daemons.worker.selections import JobSpec
from ..errors import IsolateError, OutcomeUnknown
from . import selecting
from .selecting import Chosen, Part
from .worker import changing, reading

T = TypeVar("T")


class OnOneSchedd(NamedTuple):
    """What a call's plan is told of the jobs that it has on one schedd."""

    caller: ScheddCaller
    jobs: JobSpec


def query(
    caller: ScheddCaller, jobs: str | list[Chosen], projection: list[str], limit: int
) -> Future[list[Ad]]:
    def read(on: OnOneSchedd) -> Plan[list[Ad]]:
        return on.caller.plan(reading.query(on.caller.schedd, on.jobs, projection, limit))

    return on_each_schedd(caller, jobs, read, partial(_joined, limit), changes_jobs=False)


def history(
    caller: ScheddCaller, jobs: str | list[Chosen], projection: list[str], match: int, since: object
) -> Future[list[Ad]]:
    def read(on: OnOneSchedd) -> Plan[list[Ad]]:
        return on.caller.plan(reading.history(on.caller.schedd, on.jobs, projection, match, since))

    return on_each_schedd(caller, jobs, read, partial(_joined, match), changes_jobs=False)


def act(
    caller: ScheddCaller, action: str, jobs: str | list[Chosen], reason: str | None
) -> Future[Ad]:
    rule = rule_for("Schedd", f"act:{action}")

    def change(on: OnOneSchedd) -> Plan[Ad]:
        return on.caller.write(
            lambda to: changing.act(to, action, on.jobs, reason).replayed_as(rule.replay)
        )

    return on_each_schedd(caller, jobs, change, _added_up, changes_jobs=True)


def edit(caller: ScheddCaller, jobs: str | list[Chosen], attribute: str, value: str) -> Future[int]:
    def change(on: OnOneSchedd) -> Plan[int]:
        return on.caller.write(lambda to: changing.edit(to, on.jobs, attribute, value))

    return on_each_schedd(caller, jobs, change, sum, changes_jobs=True)


def retrieve(caller: ScheddCaller, jobs: str | list[Chosen]) -> Future[None]:
    def fetch(on: OnOneSchedd) -> Plan[None]:
        return on.caller.write(partial(changing.retrieve, jobs=on.jobs))

    return on_each_schedd(caller, jobs, fetch, lambda results: None, changes_jobs=True)


def on_each_schedd(
    caller: ScheddCaller,
    jobs: str | list[Chosen],
    plan: Callable[[OnOneSchedd], Plan[T]],
    combine: Callable[[list[T]], T],
    *,
    changes_jobs: bool,
) -> Future[T]:
    """Run `plan` on each schedd that has some of the jobs, and `combine` the results."""
    if isinstance(jobs, str):
        return caller.future(plan(OnOneSchedd(caller, jobs)))
    parts = selecting.by_schedd(caller, jobs)
    first = parts[0].caller
    if len(parts) == 1:
        return first.future(plan(OnOneSchedd(first, selecting.selections(jobs))))
    return first.future(_on_each(parts, plan, combine, changes_jobs))


def _on_each(
    parts: list[Part],
    plan: Callable[[OnOneSchedd], Plan[T]],
    combine: Callable[[list[T]], T],
    changes_jobs: bool,
) -> Plan[T]:
    results: list[T] = []
    done: list[str] = []
    unmatched = None
    for part in (yield from selecting.merged(parts)):
        try:
            on = OnOneSchedd(part.caller, selecting.selections(part.jobs))
            results.append((yield from plan(on)))
            done.append(part.caller.what)
        except (Failed, IsolateError) as setback:
            if isinstance(setback, Failed) and setback.kind is ErrorKind.UNMATCHED:
                unmatched = setback  # As on one schedd, an edit fails only if it finds no job.
            elif changes_jobs and done:
                error = setback.error if isinstance(setback, Failed) else setback
                raise OutcomeUnknown(
                    f"{' and '.join(done)} took effect, but {part.caller.what} failed, and no "
                    f"further schedd was tried: {error}"
                ) from error
            else:
                raise
    if unmatched and not results:
        raise unmatched
    return combine(results)


def _joined(limit: int, lists: list[list[Ad]]) -> list[Ad]:
    ads = [ad for each in lists for ad in each]
    return ads[:limit] if limit > 0 else ads


def _added_up(counts: list[Ad]) -> Ad:
    total = counts[0]
    for other in counts[1:]:
        for name in other:
            total[name] = total.get(name, 0) + other[name]
    return total
