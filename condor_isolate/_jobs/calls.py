"""The pool's calls that read or change jobs, which are given by a constraint or by their ids."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from .._ads.classad import ClassAd
from .._client.caller import Caller
from .._client.future import Future
from .._supervisor.request import Failed, Plan
from .._wire import operations as ops
from .._wire.messages import JobSpec
from .._wire.replay import rule_for
from ..errors import IsolateError, OutcomeUnknown
from . import selecting
from .selecting import Chosen, Part

T = TypeVar("T")


class _OnOneSchedd(NamedTuple):
    """What a call's plan is told of the jobs that it has on one schedd."""

    caller: Caller
    jobs: JobSpec


def query(
    caller: Caller, jobs: str | list[Chosen], projection: list[str], limit: int
) -> Future[list[ClassAd]]:
    def read(on: _OnOneSchedd) -> Plan[list[ClassAd]]:
        return on.caller.plan(ops.query(on.caller.schedd, on.jobs, projection, limit))

    return _start(caller, jobs, read, partial(_joined, limit), changes_jobs=False)


def history(
    caller: Caller, jobs: str | list[Chosen], projection: list[str], match: int, since: object
) -> Future[list[ClassAd]]:
    def read(on: _OnOneSchedd) -> Plan[list[ClassAd]]:
        return on.caller.plan(ops.history(on.caller.schedd, on.jobs, projection, match, since))

    return _start(caller, jobs, read, partial(_joined, match), changes_jobs=False)


def act(
    caller: Caller, action: str, jobs: str | list[Chosen], reason: str | None
) -> Future[ClassAd]:
    rule = rule_for("Schedd", f"act:{action}")

    def change(on: _OnOneSchedd) -> Plan[ClassAd]:
        check = None
        if action.lower() == "release":
            check = partial(ops.may_release_again, jobs=on.jobs)
        return on.caller.write(
            lambda to: ops.act(to, action, on.jobs, reason).replayed_as(rule), None, check
        )

    return _start(caller, jobs, change, _added_up, changes_jobs=True)


def edit(caller: Caller, jobs: str | list[Chosen], attribute: str, value: str) -> Future[int]:
    def change(on: _OnOneSchedd) -> Plan[int]:
        return on.caller.write(lambda to: ops.edit(to, on.jobs, attribute, value), unmatched=0)

    return _start(caller, jobs, change, sum, changes_jobs=True)


def spool(caller: Caller, jobs: list[Chosen]) -> Future[None]:
    def send(on: _OnOneSchedd) -> Plan[None]:
        assert not isinstance(on.jobs, str)
        for selection in on.jobs:
            yield from on.caller.write(partial(ops.spool, jobs=selection))

    return _start(caller, jobs, send, lambda results: None, changes_jobs=True)


def retrieve(caller: Caller, jobs: str | list[Chosen]) -> Future[None]:
    def fetch(on: _OnOneSchedd) -> Plan[None]:
        return on.caller.write(partial(ops.retrieve, jobs=on.jobs))

    return _start(caller, jobs, fetch, lambda results: None, changes_jobs=True)


def _start(
    caller: Caller,
    jobs: str | list[Chosen],
    plan: Callable[[_OnOneSchedd], Plan[T]],
    combine: Callable[[list[T]], T],
    *,
    changes_jobs: bool,
) -> Future[T]:
    """Run `plan` on each schedd that has some of the jobs, and `combine` the results."""
    if isinstance(jobs, str):
        return caller.future(plan(_OnOneSchedd(caller, jobs)))
    parts = selecting.by_schedd(caller, jobs)
    first = parts[0].caller
    if len(parts) == 1:
        return first.future(plan(_OnOneSchedd(first, selecting.selections(jobs))))
    return first.future(_on_each(parts, plan, combine, changes_jobs))


def _on_each(
    parts: list[Part],
    plan: Callable[[_OnOneSchedd], Plan[T]],
    combine: Callable[[list[T]], T],
    changes_jobs: bool,
) -> Plan[T]:
    results: list[T] = []
    done: list[str] = []
    for part in (yield from selecting.merged(parts)):
        try:
            on = _OnOneSchedd(part.caller, selecting.selections(part.jobs))
            results.append((yield from plan(on)))
        except (Failed, IsolateError) as setback:
            if not (changes_jobs and done):
                raise
            error = setback.error if isinstance(setback, Failed) else setback
            raise OutcomeUnknown(
                f"{' and '.join(done)} took effect, but {part.caller.what} failed, and no further "
                f"schedd was tried: {error}"
            ) from error
        done.append(part.caller.what)
    return combine(results)


def _joined(limit: int, lists: list[list[ClassAd]]) -> list[ClassAd]:
    ads = [ad for each in lists for ad in each]
    return ads[:limit] if limit > 0 else ads


def _added_up(counts: list[ClassAd]) -> ClassAd:
    total = counts[0]
    for other in counts[1:]:
        for name in other:
            total[name] = total.get(name, 0) + other[name]
    return total
