"""`find` and `forget_keys`: use the record of keys without submitting."""

from __future__ import annotations

from functools import partial

from .._core.client import Caller
from .._core.future import Future
from .._core.plans import Plan, within_deadline
from .._daemons.schedd_caller import ScheddCaller
from .._jobs.ids import JobId, job_id
from .exactly_once import Submitter
from .stores import Stores, ask
from .worker import formats


def start_find(caller: ScheddCaller, key: object) -> Future[list[JobId]]:
    if not isinstance(key, str):
        raise TypeError(f"key must be text, not {type(key).__name__}")
    submitter = Submitter(caller, key)
    return caller.future(_find(submitter), submitter.key.id)


def _find(submitter: Submitter) -> Plan[list[JobId]]:
    """The jobs that count under the key, in the order in which they were given."""
    clusters = yield from submitter.earlier(every=True)
    placed: list[tuple[int, JobId]] = []
    for found in clusters:
        origin = submitter.origin(found)
        withdrawn = set(found.withdrawn)
        positions = formats.positions_in(found.label)
        if not positions:  # The cluster is that of a single submit.
            positions = [0] * found.size
        for proc, position in enumerate(positions):
            if proc not in withdrawn:
                placed.append((position, job_id(found.cluster, proc, origin)))
    return [job for _, job in sorted(placed)]


def start_forgetting(caller: Caller, older_than: object) -> Future[int]:
    from datetime import timedelta  # The caller has imported it, and other programs need not.

    if not isinstance(older_than, timedelta):
        raise TypeError(f"older_than must be a timedelta, not {type(older_than).__name__}")
    if older_than < timedelta(0):
        raise ValueError(f"older_than must not be negative, but is {older_than}")
    plan = _forget(caller, older_than.total_seconds())
    return caller.future(within_deadline(plan, caller.policy, caller.what))


def _forget(caller: Caller, seconds: float) -> Plan[int]:
    """Drop the finished entries that are older, a share at a time so that submits can go on."""
    store = yield from Stores.of(caller.client).main(caller)
    now = yield from ask(store.now)
    total = 0
    while True:
        dropped = yield from ask(partial(store.forget, now - seconds))
        if not dropped:
            return total
        total += dropped
