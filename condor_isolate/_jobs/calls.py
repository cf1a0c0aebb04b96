"""`query`, `history`, `act`, `edit` and `retrieve`: the pool's calls that read or change jobs.

Each takes a constraint or ids. Ids may be of several schedds, so each call gives `on_each_schedd`
its plan for one schedd, and a way to combine the results.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from .._core.future import Future
from .._core.plans import Failed, Note, Plan, ReportKind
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
    """The jobs that a call has on one schedd, and the caller that reaches that schedd."""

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
        edit_on = partial(changing.edit, jobs=on.jobs, attribute=attribute, value=value)
        return on.caller.write(edit_on, is_transaction=True)

    return on_each_schedd(caller, jobs, change, sum, changes_jobs=True)


def retrieve(caller: ScheddCaller, jobs: str | list[Chosen]) -> Future[int]:
    def fetch(on: OnOneSchedd) -> Plan[int]:
        count = yield from on.caller.write(partial(changing.retrieve, jobs=on.jobs))
        if not count:
            why = "none of the jobs is in the queue and was submitted with spool=True"
            yield Note(ReportKind.WARNING, f"{on.caller.what} had nothing to fetch, as {why}")
        return count

    return on_each_schedd(caller, jobs, fetch, sum, changes_jobs=True)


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
    """Ask one schedd after the other. Once one has changed jobs, no failure is a definite one."""
    parts = yield from selecting.merged(parts)
    results: list[T] = []
    done: list[str] = []
    unmatched = None
    for part in parts:
        try:
            result = yield from plan(OnOneSchedd(part.caller, selecting.selections(part.jobs)))
        except Failed as failed:
            if failed.kind is ErrorKind.UNMATCHED:
                unmatched = failed  # As on one schedd, an edit fails only if it finds no job.
            elif changes_jobs and done:
                raise _partly_done(done, part, failed.error) from failed.error
            else:
                raise
        except IsolateError as error:
            if changes_jobs and done:
                raise _partly_done(done, part, error) from error
            raise
        else:
            results.append(result)
            done.append(part.caller.what)
    if unmatched and not results:
        raise unmatched
    return combine(results)


def _partly_done(done: list[str], failed: Part, error: Exception) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"{' and '.join(done)} took effect, but {failed.caller.what} failed, and no "
        f"further schedd was tried: {error}"
    )


def _joined(limit: int, lists: list[list[Ad]]) -> list[Ad]:
    ads = [ad for each in lists for ad in each]
    if limit > 0:
        return ads[:limit]
    return ads


def _added_up(counts: list[Ad]) -> Ad:
    total = counts[0]
    for other in counts[1:]:
        for name in other:
            total[name] = total.get(name, 0) + other[name]
    return total
