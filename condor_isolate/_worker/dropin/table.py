"""Which function serves each of the drop-in's operations."""

from ..._wire import dropin_operations as ops
from . import calls, dags, settings, submit_text, submits, surface, transactions

HANDLERS = dict(
    [
        ops.describe.served_by(surface.describe),
        ops.signature.served_by(surface.signature),
        ops.construct.served_by(calls.construct),
        ops.invoke.served_by(calls.invoke),
        ops.repeat_call.served_by(calls.repeat_call),
        ops.on_schedd.served_by(calls.on_schedd),
        ops.edit_on_schedd.served_by(calls.edit),
        ops.may_repeat_release.served_by(calls.may_release_again),
        ops.on_collector.served_by(calls.on_collector),
        ops.change_ad.served_by(calls.change_ad),
        ops.combine.served_by(calls.combine),
        ops.check_pickle.served_by(calls.check_pickle),
        ops.register.served_by(calls.register),
        ops.submit_text.served_by(submit_text.submit_text),
        ops.call_for_dag.served_by(dags.call_printing),
        ops.repeat_for_dag.served_by(dags.repeat),
        ops.try_setting.served_by(settings.attempt),
        ops.apply_setting.served_by(settings.apply),
        ops.enter_security.served_by(settings.enter_security),
        ops.submit_call.served_by(submits.single),
        ops.resolve_call.served_by(submits.resolved),
        ops.job_ads.served_by(submits.ads_of_jobs),
        ops.queued_under.served_by(submits.queued_under),
        ops.begin_transaction.served_by(transactions.begin),
        ops.within_transaction.served_by(transactions.within),
        ops.commit_transaction.served_by(transactions.commit),
        ops.whole_transaction.served_by(transactions.whole),
    ]
)
