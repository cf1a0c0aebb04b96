"""Which function serves each operation."""

from .._wire import operations as ops
from . import (
    bindings,
    boot,
    calls,
    credentials,
    daemons,
    described,
    events,
    factories,
    following,
    history,
    lookup,
    ownership,
    spool,
)
from .dropin.table import HANDLERS as DROPIN_HANDLERS

HANDLERS = dict(
    [
        ops.boot.served_by(boot.boot),
        ops.bindings_release.served_by(bindings.release),
        ops.adopt_credentials.served_by(credentials.adopt),
        ops.call_function.served_by(calls.call),
        ops.call_ad_method.served_by(calls.method),
        ops.parse_ad.served_by(calls.parse_ad),
        ops.parse_events.served_by(events.parse),
        ops.query.served_by(calls.query),
        ops.history.served_by(calls.history),
        ops.job_states.served_by(following.states),
        ops.ended_jobs.served_by(following.ended),
        ops.locate.served_by(calls.locate),
        ops.collector_query.served_by(calls.collector_query),
        ops.name_schedd.served_by(daemons.schedd_name),
        ops.ping.served_by(lookup.ping),
        ops.identity.served_by(ownership.identity),
        ops.submit_limits.served_by(lookup.limits),
        ops.submit_rules.served_by(factories.rules),
        ops.factory_states.served_by(factories.states),
        ops.act.served_by(calls.act),
        ops.edit.served_by(calls.edit),
        ops.retrieve.served_by(calls.retrieve),
        ops.reschedule.served_by(calls.reschedule),
        ops.spool.served_by(spool.transfer),
        ops.submit.served_by(described.submit),
        ops.resolve_jobs.served_by(described.resolved),
        ops.find_in_queue.served_by(lookup.in_queue),
        ops.find_in_history.served_by(lookup.in_history),
        ops.newest_record.served_by(history.anchor),
        ops.measure_history.served_by(history.extent),
        *DROPIN_HANDLERS.items(),
    ]
)
