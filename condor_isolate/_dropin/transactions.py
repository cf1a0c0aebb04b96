"""v1's transactions, which are live or deferred.

A *live* block leases one worker, which holds the real transaction, and makes each call at once. A
*deferred* block records its calls, and sends them all as one request when it ends. Either way, a
commit that loses its answer is settled like any other submit.
"""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, cast

from .._core.client import Grant
from .._core.plans import Call, Expired, Failed, Lost, Plan, Retries, crashed, within_deadline
from .._core.shared import defers_transactions
from .._core.wire.protocol import ErrorKind, Replay
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.replays import Effect, rule_for
from .._keys.exactly_once import Submitter, submit_once
from .._keys.worker import formats
from ..errors import CallTimeout, OutcomeUnknown
from . import results
from .dispatcher import Dispatcher, LeasedWorker, result_of
from .pending import Pending, Unanswered, fulfil
from .proxy import Proxy
from .worker import queueing, transacting
from .worker.arguments import MethodCall, Recipe, SubmitCall
from .worker.queueing import QueuedByCall
from .worker.returning import Returned
from .worker.transacting import DeferredCall, TransactionCall

_LABEL = formats.label(formats.digest("transaction"))
_DROPPED = (
    "the schedd dropped this transaction, so nothing in it was queued or changed. It does that "
    "when it restarts, or when a transaction is idle for 20 s; this one was idle for up to {:.0f} "
    's. With condor_isolate.configure(transactions="deferred") or '
    "CONDOR_ISOLATE_TRANSACTIONS=deferred, a block is sent when it ends, and may take any time."
)
_NOTHING_DONE = "so nothing in it was queued or changed"


class Transaction(Proxy):
    _block: _Block | None = None  #: None unless the transaction is open
    _nested = False  #: whether it continues an outer transaction, whose block it shares

    def _prepare(self, location: Mapping[str, str], opening: MethodCall) -> None:
        """Stands in for a constructor. `opening` is the call of `Schedd.transaction`."""
        self._location = location
        self._opening = opening
        outer = self._proxy_dispatcher.blocks.transaction
        if outer and outer._is_with(location):
            if not opening.argument(1, "continue_txn"):
                error = self._proxy_dispatcher.catalogue.exception("HTCondorIOError")
                raise error("Transaction already in progress for schedd.")
            self._block = cast("Transaction", outer)._block
            self._nested = True

    def __enter__(self) -> object:
        if self._nested:
            return self
        dispatcher = self._proxy_dispatcher
        opening = dispatcher.pack(self._opening)
        if defers_transactions():
            self._block = _Deferred(dispatcher, self._location, opening)
        else:
            self._block = _Live(dispatcher, self._location, opening)
        self._outer = dispatcher.blocks.transaction
        dispatcher.blocks.transaction = self
        return self

    def __exit__(self, exc_type: object, *details: object) -> bool:
        block = self._block
        self._block = None
        if block and not self._nested:
            self._proxy_dispatcher.blocks.transaction = self._outer
            if block.pid == os.getpid():  # A forked child leaves its parent's transaction alone.
                if exc_type is None:
                    block.commit()
                else:
                    block.abort()
        return exc_type is None

    def _is_with(self, location: Mapping[str, str]) -> bool:
        """Whether the transaction is open, in this process, and with that schedd."""
        block = self._block
        return block is not None and block.pid == os.getpid() and block.location == location

    def _add_call(self, submit: Recipe | None, call: MethodCall) -> object:
        """Make a call of a Submit, or else of the schedd, part of this transaction."""
        dispatcher = self._proxy_dispatcher
        block = self._block
        if not block or block.pid != os.getpid():
            raise _not_open(dispatcher)
        queues = submit is not None or rule_for("Schedd", call.name).effect is Effect.SUBMIT
        sent = TransactionCall(submit, dispatcher.pack(call), queues)
        return block.add(sent, results.bound(dispatcher, call))


def _not_open(dispatcher: Dispatcher) -> Exception:
    error = dispatcher.catalogue.exception("HTCondorValueError")
    return error("Job queue attempt without active transaction")


class _FixedIdentity:
    """Credentials that stay as a `SecMan` was at one moment."""

    def __init__(self, identity: Grant) -> None:
        self._identity = identity

    def _grant(self) -> Grant:
        return self._identity


class _Block:
    """The `with` block of a transaction."""

    def __init__(self, dispatcher: Dispatcher, location: Mapping[str, str], opening: bytes) -> None:
        self.dispatcher = dispatcher
        self.location = location
        self.opening = opening
        self.pid = os.getpid()
        # A worker serves one identity, so the block keeps the one that it began with.
        innermost = dispatcher.blocks.security_managers[-1:]
        self._managers = [_FixedIdentity(manager._grant()) for manager in innermost]

    def caller(self, leased: LeasedWorker | None = None) -> ScheddCaller:
        return self.dispatcher.schedd_caller(
            "transaction", self.location, leased, managers=self._managers
        )

    def add(self, sent: TransactionCall, call: SubmitCall) -> object:
        """Return what the program gets for `call`, which a worker gets as `sent`."""
        raise NotImplementedError

    def commit(self) -> None:
        raise NotImplementedError

    def abort(self) -> None:
        pass


# Live transactions


class _Live(_Block):
    def __init__(self, dispatcher: Dispatcher, location: Mapping[str, str], opening: bytes) -> None:
        super().__init__(dispatcher, location, opening)
        self._has_jobs = False
        self._failure: Exception | None = None  #: why the transaction cannot go on
        caller = self.caller()
        self._submitter = Submitter(caller, None)
        self._leased = LeasedWorker(caller.client)
        try:
            plan = within_deadline(self._begin(caller), caller.policy, caller.what)
            result_of(dispatcher.wait(caller, plan))
        except BaseException:
            self.abort()
            raise
        self._longest_idle = 0.0
        self._last_call = time.monotonic()

    def _begin(self, caller: ScheddCaller) -> Plan[Returned]:
        """Open the real transaction.

        Unlike `replaying`, this takes a new lease for each replay, as a lease dies with its worker.
        """
        submitter = self._submitter
        retries = Retries(caller.policy, caller.what)
        yield from submitter.prepare()
        stamp = submitter.stamp(_LABEL)
        call = caller.call(transacting.begin_transaction(submitter.schedd, stamp, self.opening))
        while True:
            call.lease = self._leased.lease
            call.lease.takes_turns = True  # The schedd serves one transaction at a time.
            try:
                returned: Returned = yield call
                return returned
            except Failed as failed:
                yield from retries.retry(failed)
            except Lost as lost:
                yield from retries.replay(lost, call)
                self._leased = LeasedWorker(caller.client)

    def add(self, sent: TransactionCall, call: SubmitCall) -> object:
        caller = self._resume()
        plan = self._call_within(caller, caller.call(transacting.within_transaction(sent)))
        try:
            result = result_of(self.dispatcher.wait(caller, plan))
        finally:
            self._last_call = time.monotonic()
        if not sent.queues:
            return result
        self._has_jobs = True
        return results.queued_result(self.dispatcher, caller, self._submitter, call, result)

    def _resume(self) -> ScheddCaller:
        """A caller for the next call. Raises if the transaction has failed."""
        self._longest_idle = max(self._longest_idle, time.monotonic() - self._last_call)
        lost = self._leased.lost
        if lost and not self._failure:
            self._failure = crashed(f"the transaction lost its worker, {_NOTHING_DONE}", lost)
        if self._failure:
            self.abort()
            raise self.dispatcher.catalogue.catchable(self._failure)
        return self.caller(self._leased)

    def _call_within(self, caller: ScheddCaller, call: Call) -> Plan[Returned]:
        """Make a call in the transaction. No other worker could replay it."""
        try:
            returned: Returned = yield call
            return returned
        except Lost as lost:
            self._failure = crashed(f"{caller.what} lost its worker, {_NOTHING_DONE}", lost.crash)
        except Expired:
            self._failure = CallTimeout(f"{caller.what} ran out of time, {_NOTHING_DONE}")
        except Failed as failed:
            if failed.kind is not ErrorKind.TRANSACTION_DROPPED:
                raise
            self._failure = self._dropped(failed.error)
        self.abort()
        raise self._failure

    def _dropped(self, cause: Exception | None) -> Exception:
        """The error for a transaction that the schedd has dropped."""
        kind = self.dispatcher.catalogue.exception("HTCondorIOError")
        error = kind(_DROPPED.format(self._longest_idle))
        error.__cause__ = cause
        return error

    def commit(self) -> None:
        caller = self._resume()
        call = caller.call(transacting.commit_transaction())
        plan = self._commit_and_settle(caller, call)
        self.dispatcher.wait(caller, plan, self._submitter.key.id, self._submitter.token)

    def _commit_and_settle(self, caller: ScheddCaller, call: Call) -> Plan[None]:
        """Commit. If the answer is lost, look for the transaction's jobs."""
        submitter = self._submitter
        error_if_no_jobs: Exception | None = None  # It stays None if there is no time to look.
        try:
            is_committed = yield call
            if not is_committed:
                raise self._dropped(None)
            self._leased.return_to_pool()
            return
        except Expired as expired:
            if not expired.begun:
                raise CallTimeout(f"{caller.what} ran out of time, {_NOTHING_DONE}") from None
            story = "got no answer to its commit in time"
        except Lost as lost:
            story = f"lost its worker at the commit ({lost.crash})"
            error_if_no_jobs = crashed(
                f"{caller.what} lost its worker, {_NOTHING_DONE}", lost.crash
            )
        except Failed as failed:
            if failed.kind is not ErrorKind.IN_DOUBT:
                raise
            story = f"failed at the commit ({failed.error})"
            error_if_no_jobs = self._dropped(failed.error)
        finally:
            self.abort()  # It does nothing once the worker is back in the pool.
        if not self._has_jobs:
            raise OutcomeUnknown(
                f"{caller.what} {story}, so its edits may or may not have been made."
            )
        if error_if_no_jobs is None:
            raise submitter.unknown(story)
        found = yield from submitter.settle(_LABEL, submitter.key.anchor, story)
        if not found:
            raise error_if_no_jobs

    def abort(self) -> None:
        """Kill the worker, which closes the connection. The bindings' own way can crash."""
        self._leased.end()


# Deferred transactions


class _Recorded(NamedTuple):
    """A call in a deferred block. As one record, it cannot get mixed up with another thread's."""

    call: DeferredCall  #: with the whole of its environment
    bound: SubmitCall
    promise: object


class _Deferred(_Block):
    def __init__(self, dispatcher: Dispatcher, location: Mapping[str, str], opening: bytes) -> None:
        super().__init__(dispatcher, location, opening)
        self._recorded: list[_Recorded | None] = []  # None marks the end of the block.
        self._is_ending = False
        self._environment: dict[str, str] = {}

    def add(self, sent: TransactionCall, call: SubmitCall) -> object:
        environment = self.dispatcher.client.context.config_environment()
        last = self._environment
        if environment == last:  # A long block should not hold a copy for each call.
            environment = last
        self._environment = environment
        promise = self._promise(sent, call)
        record = _Recorded(DeferredCall(sent, os.getcwd(), environment), call, promise)
        self._recorded.append(record)
        if self._is_ending and not any(each is record for each in self._within_block()):
            raise _not_open(self.dispatcher)  # Another thread has left the block meanwhile.
        return promise

    def _promise(self, sent: TransactionCall, call: SubmitCall) -> object:
        """What stands for the call's result until the block has been sent; see `pending.py`."""
        catalogue = self.dispatcher.catalogue
        if not sent.queues:
            return catalogue.blank("htcondor.EditResult", _answers=Unanswered())
        if results.gives_submit_result(call):
            fields = {field: Pending() for field in results.RESULT_FIELDS}
            return catalogue.blank("htcondor.SubmitResult", **fields)
        return Pending()

    def _within_block(self) -> list[_Recorded]:
        """The calls that were recorded before the end of the block."""
        recorded = []
        for record in self._recorded:
            if record is None:
                break
            recorded.append(record)
        return recorded

    def commit(self) -> None:
        self._is_ending = True
        self._recorded.append(None)
        recorded = self._within_block()
        if not recorded:
            return
        caller = self.caller()
        submitter = Submitter(caller, None)
        outcomes = self._send(caller, submitter, recorded)
        for (_, call, promise), outcome in zip(recorded, outcomes):
            if isinstance(outcome, QueuedByCall):
                outcome = results.queued_result(self.dispatcher, caller, submitter, call, outcome)
            fulfil(promise, outcome)

    def _send(
        self, caller: ScheddCaller, submitter: Submitter, recorded: list[_Recorded]
    ) -> list[object]:
        """Make the whole transaction. Returns each call's outcome, or None for one that is lost."""
        dispatcher = self.dispatcher
        calls = _without_repeated_environments([each.call for each in recorded])
        whole = partial(transacting.whole_transaction, opening=self.opening, calls=calls)
        if any(each.call.queues for each in calls):
            plan = submit_once(submitter, whole, _LABEL)
            outcomes = dispatcher.wait(caller, plan, submitter.key.id, submitter.token)
        else:
            rule = _replay_rule_for_edits(recorded)
            edits = caller.write(lambda to: whole(to, None).replayed_as(rule))
            outcomes = dispatcher.wait(caller, edits)
        if isinstance(outcomes, list):
            return outcomes
        # The worker was lost, and the jobs were found by their key.
        lookup = queueing.queued_under(submitter.schedd, submitter.terms(every=True))
        found = results.read_back(dispatcher, caller, submitter, lookup)
        return [found.get(position) for position in range(len(calls))]


def _replay_rule_for_edits(recorded: list[_Recorded]) -> Replay:
    """One edit can make a job match another edit's constraint, which a replay would then apply."""
    if len(recorded) == 1:
        return Replay.HARMLESS
    for record in recorded:
        args = record.bound.call.args
        if not (args and isinstance(args[0], list)):  # Only a list of ids is no constraint.
            return Replay.ONCE
    return Replay.HARMLESS


def _without_repeated_environments(calls: list[DeferredCall]) -> list[DeferredCall]:
    """A worker needs a call's environment only if it differs from that of the call before."""
    shortened = calls[:1]
    for before, call in zip(calls, calls[1:]):
        if call.environment == before.environment:
            call = call._replace(environment=None)
        shortened.append(call)
    return shortened
