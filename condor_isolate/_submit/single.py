"""One submit from start to end, and the other writes to a schedd."""

from __future__ import annotations

from typing import Any

from .._client.caller import Caller
from .._supervisor.request import Failed, Note, Plan
from .._supervisor.retry import ONCE, READ, UNTIL_SENT, replaying
from .._wire.messages import Found, Location, ScheddRef
from .._wire.values import encode
from ..errors import IsolateError, OutcomeUnknown
from . import keys
from .exactly_once import Knowledge, Submitter, named
from .resolving import Comparison
from .results import SubmitResult

DIFFERENT_JOBS = "this key was already used for different jobs, in cluster {}; none were submitted"


def submitter_for(caller: Caller, key: object) -> Submitter:
    policy = caller.client.policy
    return Submitter(caller.call, policy, caller.what, keys.key_for(key), _known(caller))


def submitting(
    caller: Caller,
    submitter: Submitter,
    operation: str,
    arguments: list[Any],
    identity: object,
    is_same: Comparison | None = None,
    spool: bool = False,
) -> Plan[SubmitResult]:
    """Have a worker run `operation` exactly once. `identity` says which jobs these are."""
    payload = encode(arguments, caller.client.extend)
    label = keys.label(keys.digest(identity))

    def plan() -> Plan[SubmitResult]:
        earlier = yield from submitter.earlier(every=False)
        if earlier and earlier[0].label != label:
            raise ValueError(DIFFERENT_JOBS.format(earlier[0].cluster))
        if earlier and is_same and not (yield from is_same(earlier[0])):
            raise ValueError(DIFFERENT_JOBS.format(earlier[0].cluster))
        reply: list[Any] | Found | None = earlier[0] if earlier else None
        replays = caller.client.policy.max_replays
        while True:
            reply = reply or (yield from submitter.submit(operation, payload, label))
            if isinstance(reply, Found):
                reply = [reply.cluster, 0, reply.size, reply.ad]
            cluster, first, count, ad = reply
            try:
                if spool:
                    yield from _spooling(caller, submitter, cluster)
                return SubmitResult(cluster, first, count, ad, caller.client)
            except Failed as failed:
                if failed.verdict != "void" or not replays:
                    raise
            reply, replays = None, replays - 1
            yield Note("replay", "spool")

    return plan()


def _spooling(caller: Caller, submitter: Submitter, cluster: int) -> Plan[None]:
    try:
        yield from caller.plan(READ, "spool:transfer", submitter.target, cluster)
    except (Failed, IsolateError) as setback:
        if isinstance(setback, Failed) and setback.verdict in ("void", "undone"):
            raise  # The schedd has removed the jobs, and none of them ran.
        # A definite error would have a daemon submit the jobs again.
        error = setback.error if isinstance(setback, Failed) else setback
        raise OutcomeUnknown(
            f"{caller.what} queued cluster {cluster}, but its files may not have arrived: {error}\n"
            f"Submit again with key={submitter.token()!r} to finish it without duplicates.",
            key=submitter.token(),
        ) from error


def writing(
    caller: Caller, safety: str, operation: str, *arguments: object, unmatched: object = None
) -> Plan[Any]:
    """Call `operation(target, *arguments)`, on the same schedd however often it is replayed."""
    known, once = _known(caller), safety == ONCE
    guess = known.target._replace(ping_first=once)
    call = caller.call(operation, guess, *arguments)  # also checks the arguments

    def plan() -> Plan[Any]:
        target = yield from named(known, lambda *asked: caller.plan(READ, *asked))
        target = target._replace(ping_first=once)
        pinned = call if target == guess else caller.call(operation, target, *arguments)
        policy, rule = caller.client.policy, UNTIL_SENT if once else safety
        return (yield from replaying(pinned, policy, caller.what, rule, unmatched))

    return plan()


def target_of(caller: Caller) -> ScheddRef:
    """The schedd for a read, which need not be the same on a replay."""
    if not isinstance(caller.where, Location):
        return ScheddRef(caller.where)
    return _known(caller).target._replace(name=None)


def _known(caller: Caller) -> Knowledge:
    schedds = caller.client.schedds
    key = caller.where, caller.snapshot.identity, caller.snapshot.settings
    if len(schedds) > 4096:
        schedds.clear()
    known: Knowledge = schedds.get(key) or schedds.setdefault(key, Knowledge(caller.where))
    return known
