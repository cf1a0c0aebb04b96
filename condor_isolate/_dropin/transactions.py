"""v1's transactions: live, on one worker that is kept for the block, or deferred to its end."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from functools import partial
from itertools import takewhile
from types import SimpleNamespace
from typing import NamedTuple

from .._core.plans import Call, Expired, Failed, Lost, Plan
from .._core.retry import Retries, crashed
from .._core.shared import defers_transactions
from .._core.wire.operations import Replay
from .._core.wire.protocol import ErrorKind
from .._daemons.schedd_caller import ScheddCaller
from .._daemons.worker.replays import Effect, rule_for
from .._keys.exactly_once import Submitter, submit_once
from .._keys.worker import formats
from ..errors import CallTimeout, OutcomeUnknown
from . import results
from .gateway import Gateway, PinnedWorker, result_of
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
    _block: _Block | None = None
    _nested = False

    def _prepare(self, location: Mapping[str, str], opening: MethodCall) -> None:
        self._location, self._opening = location, opening
        outer = self._gateway.blocks.transaction
        if outer and outer._is_with(location):
            if not opening.argument(1, "continue_txn"):
                error = self._gateway.catalogue.exception("HTCondorIOError")
                raise error("Transaction already in progress for schedd.")
            self._block, self._nested = vars(outer)["_block"], True

    def __enter__(self) -> object:
        if not self._nested:
            gateway, kind = self._gateway, _Deferred if defers_transactions() else _Live
            self._block = kind(gateway, self._location, gateway.pack(self._opening))
            self._outer, gateway.blocks.transaction = gateway.blocks.transaction, self
        return self

    def __exit__(self, kind: object, *details: object) -> bool:
        block, self._block = self._block, None
        if block and not self._nested:
            self._gateway.blocks.transaction = self._outer
            if block.pid == os.getpid():
                block.abort() if kind else block.commit()
        return kind is None

    def _is_with(self, location: Mapping[str, str]) -> bool:
        """Whether the transaction is open, in this process, and with that schedd."""
        block = self._block
        return bool(block and block.pid == os.getpid() and block.location == location)

    def _add_call(self, submit: Recipe | None, call: MethodCall) -> object:
        """Make a call of a Submit, or else of the schedd, part of this transaction."""
        block = self._block
        if not block or block.pid != os.getpid():
            raise _not_open(self._gateway)
        queues = submit is not None or rule_for("Schedd", call.name).effect is Effect.SUBMIT
        sent = TransactionCall(submit, self._gateway.pack(call), queues)
        return block.add(sent, results.bound(self._gateway, call))


def _not_open(gateway: Gateway) -> Exception:
    error = gateway.catalogue.exception("HTCondorValueError")
    return error("Job queue attempt without active transaction")


class _Block:
    """The `with` block of a transaction."""

    def __init__(self, gateway: Gateway, location: Mapping[str, str], opening: bytes) -> None:
        self.gateway, self.location, self.opening = gateway, location, opening
        self.pid = os.getpid()
        # A worker serves one identity, so the block keeps the one that it began with.
        grants = [manager._grant() for manager in gateway.blocks.security_managers[-1:]]
        self._managers = [SimpleNamespace(_grant=lambda: grants[0])] if grants else []

    def caller(self, pinned: PinnedWorker | None = None) -> ScheddCaller:
        return self.gateway.schedd_caller(
            "transaction", self.location, pinned, managers=self._managers
        )

    def add(self, sent: TransactionCall, call: SubmitCall) -> object:
        """Return what the program gets for `call`, which a worker gets as `sent`."""
        raise NotImplementedError

    def commit(self) -> None:
        raise NotImplementedError

    def abort(self) -> None:
        pass


class _Live(_Block):
    def __init__(self, gateway: Gateway, location: Mapping[str, str], opening: bytes) -> None:
        super().__init__(gateway, location, opening)
        self.queues = False
        self._failure: Exception | None = None
        caller = self.caller()
        self._submitter = Submitter(caller, None)
        self._pinned = PinnedWorker(caller.client)
        try:
            result_of(gateway.wait(caller, self._beginning(caller)))
        except BaseException:
            self.abort()
            raise
        self._longest_idle, self._last_call = 0.0, time.monotonic()

    def _beginning(self, caller: ScheddCaller) -> Plan[Returned]:
        submitter, retries = self._submitter, Retries(caller.client.policy, caller.what)
        try:
            yield from submitter.prepare()
            stamp = submitter.stamp(_LABEL)
            call = caller.call(transacting.begin_transaction(submitter.schedd, stamp, self.opening))
            while True:
                call.lease = self._pinned.lease
                call.lease.takes_turns = True  # The schedd serves one transaction at a time.
                try:
                    returned: Returned = yield call
                    return returned
                except Failed as failed:
                    yield from retries.retry(failed)
                except Lost as lost:
                    yield from retries.replay(lost, call)
                    self._pinned = PinnedWorker(caller.client)
        except Expired as expired:
            raise retries.expired(expired) from None

    def add(self, sent: TransactionCall, call: SubmitCall) -> object:
        caller = self._resume()
        plan = self._calling(caller, caller.call(transacting.within_transaction(sent)))
        try:
            result = result_of(self.gateway.wait(caller, plan))
        finally:
            self._last_call = time.monotonic()
        if not sent.queues:
            return result
        self.queues = True
        return results.queued_result(self.gateway, caller, self._submitter, call, result)

    def _resume(self) -> ScheddCaller:
        """A caller for the next call. Raises if the transaction has failed."""
        self._longest_idle = max(self._longest_idle, time.monotonic() - self._last_call)
        lost = self._pinned.lost
        if lost and not self._failure:
            self._failure = crashed(f"the transaction lost its worker, {_NOTHING_DONE}", lost)
        if self._failure:
            self.abort()
            raise self.gateway.catalogue.catchable(self._failure)
        return self.caller(self._pinned)

    def _calling(self, caller: ScheddCaller, call: Call) -> Plan[Returned]:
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
        error = self.gateway.catalogue.exception("HTCondorIOError")(
            _DROPPED.format(self._longest_idle)
        )
        error.__cause__ = cause
        return error

    def commit(self) -> None:
        caller = self._resume()
        call = caller.call(transacting.commit_transaction())
        plan, submitter = self._committing(caller, call), self._submitter
        self.gateway.wait(caller, plan, submitter.key.id, submitter.token)

    def _committing(self, caller: ScheddCaller, call: Call) -> Plan[None]:
        submitter = self._submitter
        error: Exception | None = None
        try:
            if not (yield call):
                raise self._dropped(None)
            return self._pinned.return_to_pool()
        except Expired as expired:
            if not expired.begun:
                raise CallTimeout(f"{caller.what} ran out of time, {_NOTHING_DONE}") from None
            story = "got no answer to its commit in time"
        except Lost as lost:
            story = f"lost its worker at the commit ({lost.crash})"
            error = crashed(f"{caller.what} lost its worker, {_NOTHING_DONE}", lost.crash)
        except Failed as failed:
            if failed.kind is not ErrorKind.IN_DOUBT:
                raise
            story, error = f"failed at the commit ({failed.error})", self._dropped(failed.error)
        finally:
            self.abort()
        if not self.queues:
            raise OutcomeUnknown(
                f"{caller.what} {story}, so its edits may or may not have been made."
            )
        if error is None:
            raise submitter.unknown(story)
        if not (yield from submitter.settle(_LABEL, submitter.key.anchor, story)):
            raise error

    def abort(self) -> None:
        """Kill the worker, which closes the connection. The bindings' own way can crash."""
        self._pinned.end()


class _Recorded(NamedTuple):
    """A call in a deferred block. As one record, it cannot get mixed up with another thread's."""

    call: DeferredCall  #: with the whole of its environment
    bound: SubmitCall
    promise: object


class _Deferred(_Block):
    def __init__(self, gateway: Gateway, location: Mapping[str, str], opening: bytes) -> None:
        super().__init__(gateway, location, opening)
        self._recorded: list[_Recorded | None] = []  # None marks the end of the block.
        self._is_ending = False
        self._environment: dict[str, str] = {}

    def add(self, sent: TransactionCall, call: SubmitCall) -> object:
        environment = self.gateway.client.context.config_environment()
        last = self._environment
        if environment == last:  # A long block should not hold a copy for each call.
            environment = last
        self._environment = environment
        catalogue = self.gateway.catalogue
        promise: object = Pending()
        if not sent.queues:
            promise = catalogue.blank("htcondor.EditResult", _answers=Unanswered())
        elif results.gives_submit_result(call):
            fields = {field: Pending() for field in results.RESULT_FIELDS}
            promise = catalogue.blank("htcondor.SubmitResult", **fields)
        record = _Recorded(DeferredCall(sent, os.getcwd(), environment), call, promise)
        self._recorded.append(record)
        if self._is_ending and not any(each is record for each in self._within_block()):
            raise _not_open(self.gateway)  # Another thread has left the block meanwhile.
        return promise

    def _within_block(self) -> list[_Recorded]:
        return [each for each in takewhile(bool, self._recorded) if each]

    def commit(self) -> None:
        self._is_ending = True
        self._recorded.append(None)
        recorded = self._within_block()
        if not recorded:
            return
        gateway, caller = self.gateway, self.caller()
        submitter = Submitter(caller, None)
        calls = _without_repeated_environments([each.call for each in recorded])
        whole = partial(transacting.whole_transaction, opening=self.opening, calls=calls)
        if any(each.call.queues for each in calls):
            plan = submit_once(submitter, whole, _LABEL)
            outcomes = gateway.wait(caller, plan, submitter.key.id, submitter.token)
        else:
            # One edit can make a job match another's constraint, which a replay would then apply.
            jobs = [next(iter(each.bound.call.args), None) for each in recorded]
            harmless = len(jobs) == 1 or all(isinstance(each, list) for each in jobs)
            rule = Replay.HARMLESS if harmless else Replay.ONCE
            outcomes = gateway.wait(
                caller, caller.write(lambda to: whole(to, None).replayed_as(rule))
            )
        if not isinstance(outcomes, list):  # The worker was lost, and the jobs were found by key.
            lookup = queueing.queued_under(submitter.schedd, submitter.terms(every=True))
            found = results.read_back(gateway, caller, submitter, lookup)
            outcomes = [found.get(position) for position in range(len(calls))]
        for (_, call, promise), outcome in zip(recorded, outcomes):
            if isinstance(outcome, QueuedByCall):
                outcome = results.queued_result(gateway, caller, submitter, call, outcome)
            fulfil(promise, outcome)


def _without_repeated_environments(calls: list[DeferredCall]) -> list[DeferredCall]:
    """A worker needs a call's environment only if it differs from that of the call before."""
    shortened = calls[:1]
    for before, call in zip(calls, calls[1:]):
        if call.environment == before.environment:
            call = call._replace(environment=None)
        shortened.append(call)
    return shortened
