"""v1's transactions: live, on one worker that is kept for the block, or deferred to its end."""

from __future__ import annotations

import os
import time
from functools import partial
from typing import TYPE_CHECKING, Any

from .._client.caller import Caller
from .._shared import defers_transactions
from .._submit import keys
from .._submit.exactly_once import Submitter
from .._submit.single import submit_once
from .._supervisor.request import Call, Expired, Failed, Lost, Plan
from .._supervisor.retry import Retries, crashed
from .._wire import dropin_operations as ops
from .._wire.messages import ErrorKind
from .._wire.replay import Replay
from ..errors import CallTimeout, OutcomeUnknown
from . import table
from .generation import Generation, Residence
from .pending import Pending, Unanswered, fulfil
from .proxy import Proxy, overrides
from .results import found_by_key, queued_result

if TYPE_CHECKING:
    from .schedd import Schedd

_LABEL = keys.label(keys.digest("transaction"))
_DROPPED = (
    "the schedd dropped this transaction, so nothing in it was queued or changed. It does that "
    "when it restarts, or when a transaction is idle for 20 s; this one was idle for up to {:.0f} "
    's. With condor_isolate.configure(transactions="deferred") or '
    "CONDOR_ISOLATE_TRANSACTIONS=deferred, a block is sent when it ends, and may take any time."
)
_NOTHING_DONE = "so nothing in it was queued or changed"


@overrides
class Transaction(Proxy):
    _block: _Block | None = None
    _nested = False

    def _prepare(self, schedd: Schedd, args: Any, kwargs: dict[str, Any]) -> None:
        self._schedd, self._call = schedd, (args, kwargs)
        outer = self._generation.context.transaction
        if outer and outer._is_with(schedd):
            if not (args[1] if len(args) > 1 else kwargs.get("continue_txn")):
                error = self._generation.exception("HTCondorIOError")
                raise error("Transaction already in progress for schedd.")
            self._block, self._nested = outer._block, True

    def __enter__(self) -> Any:
        if not self._nested:
            context = self._generation.context
            opening = self._generation.pack(["transaction", *self._call])
            kind = _Deferred if defers_transactions() else _Live
            self._block = kind(self._generation, self._schedd._schedd_location(), opening)
            self._outer, context.transaction = context.transaction, self
        return self

    def __exit__(self, kind: Any, *details: Any) -> bool:
        block, self._block = self._block, None
        if block and not self._nested:
            self._generation.context.transaction = self._outer
            if block.pid == os.getpid():
                block.abort() if kind else block.commit()
        return kind is None

    def _is_with(self, schedd: Schedd) -> bool:
        block = self._block
        return bool(block and block.pid == os.getpid() and block.where == schedd._schedd_location())

    def _take(self, submit: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if not self._block or self._block.pid != os.getpid():
            error = self._generation.exception("HTCondorValueError")
            raise error("Job queue attempt without active transaction")
        recipe = (
            None
            if submit is None
            else [submit._proxy_token, submit._proxy_origin, list(submit._proxy_steps)]
        )
        queues = submit is not None or table.treatment("Schedd", name) == table.SUBMIT
        call = [recipe, self._generation.pack([name, args, kwargs]), queues]
        return self._block.take(call, name, args, kwargs)


class _Block:
    def __init__(self, generation: Generation, where: dict[str, str], opening: bytes) -> None:
        self.generation, self.where, self.opening = generation, where, opening
        self.pid = os.getpid()
        self.queues = False
        managers = generation.context.managers
        # A worker serves one identity, whatever happens to the SecMan during the block.
        self._credentials = managers[-1].__class__.__new__(type(managers[-1])) if managers else None
        if self._credentials:
            self._credentials._proxy_steps = managers[-1]._proxy_steps

    def caller(self, residence: Residence | None = None) -> Caller:
        options = {"schedd": self.where, "lane": "schedd", "credentials": self._credentials}
        return self.generation.caller("transaction", residence, **options)

    def take(self, call: list[Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def commit(self) -> None:
        raise NotImplementedError

    def abort(self) -> None:
        pass


class _Live(_Block):
    def __init__(self, generation: Generation, where: dict[str, str], opening: bytes) -> None:
        super().__init__(generation, where, opening)
        self._failure: Exception | None = None
        caller = self.caller()
        self._submitter = Submitter(caller, None)
        self._residence = Residence(caller.client)
        try:
            generation.result(generation.wait(caller, self._beginning(caller)))
        except BaseException:
            self.abort()
            raise
        self._idle, self._last = 0.0, time.monotonic()

    def _beginning(self, caller: Caller) -> Plan[Any]:
        submitter, tries = self._submitter, Retries(caller.client.policy, caller.what)
        try:
            yield from submitter.prepare()
            stamp = submitter.stamp(_LABEL)
            call = caller.call(ops.begin_transaction(submitter.schedd, stamp, self.opening))
            while True:
                call.lease = self._residence.lease
                call.lease.takes_turns = True  # The schedd serves one transaction at a time.
                try:
                    return (yield call)
                except Failed as failed:
                    yield from tries.retry(failed)
                except Lost as lost:
                    yield from tries.replay(lost, call)
                    self._residence = Residence(caller.client)
        except Expired as expired:
            raise tries.expired(expired) from None

    def take(self, call: list[Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        caller = self._resume()
        plan = self._step(caller, caller.call(ops.within_transaction(*call)))
        try:
            result = self.generation.result(self.generation.wait(caller, plan))
        finally:
            self._last = time.monotonic()
        if not call[-1]:
            return result
        self.queues = True
        return queued_result(self.generation, caller, self._submitter, name, args, kwargs, result)

    def _resume(self) -> Caller:
        self._idle = max(self._idle, time.monotonic() - self._last)
        lost = self._residence.lost
        if lost and not self._failure:
            self._failure = crashed(f"the transaction lost its worker, {_NOTHING_DONE}", lost)
        if self._failure:
            self.abort()
            raise self.generation.catchable(self._failure)
        return self.caller(self._residence)

    def _step(self, caller: Caller, call: Call) -> Plan[Any]:
        try:
            return (yield call)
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
        error = self.generation.exception("HTCondorIOError")(_DROPPED.format(self._idle))
        error.__cause__ = cause
        return error

    def commit(self) -> None:
        caller = self._resume()
        call = caller.call(ops.commit_transaction())
        plan, submitter = self._committing(caller, call), self._submitter
        self.generation.wait(caller, plan, submitter.key.id, submitter.token)

    def _committing(self, caller: Caller, call: Call) -> Plan[None]:
        submitter = self._submitter
        error: Exception | None = None
        try:
            if not (yield call):
                raise self._dropped(None)
            return self._residence.keep_worker()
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
        """The worker is killed: that closes the connection, which the bindings can abort on."""
        self._residence.end()


class _Deferred(_Block):
    def __init__(self, generation: Generation, where: dict[str, str], opening: bytes) -> None:
        super().__init__(generation, where, opening)
        self._calls: list[Any] = []
        self._waiting: list[Any] = []

    def take(self, call: list[Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        variables = self.generation.client.context.config_environment()
        if self._calls and self._calls[-1][1] == variables:
            variables = self._calls[-1][1]
        self._calls.append([os.getcwd(), variables, *call])
        self.queues = self.queues or call[-1]
        described = args[0] if args else kwargs.get("description")
        promise: Any = Pending()
        if not call[-1]:
            promise = object.__new__(self.generation.find("htcondor.EditResult"))
            promise._answers = Unanswered()
        elif name == "queue_with_itemdata" or hasattr(described, "_as_description"):
            promise = object.__new__(self.generation.find("htcondor.SubmitResult"))
            fields = ("_cluster", "_first_proc", "_num_procs", "_clusterad")
            vars(promise).update({field: Pending() for field in fields})
        self._waiting.append((promise, call[-1], name, args, kwargs))
        return promise

    def commit(self) -> None:
        if not self._calls:
            return
        generation, caller = self.generation, self.caller()
        submitter = Submitter(caller, None)
        # An environment that is the same as the last is sent once.
        calls = [
            [folder, None if n and variables is self._calls[n - 1][1] else variables, *rest]
            for n, (folder, variables, *rest) in enumerate(self._calls)
        ]
        whole = partial(ops.whole_transaction, opening=self.opening, calls=calls)
        if self.queues:
            plan = submit_once(submitter, whole, _LABEL)
            results = generation.wait(caller, plan, submitter.key.id, submitter.token)
        else:
            # One edit can make a job match another's constraint, which a replay would then apply.
            by_id = all(args and isinstance(args[0], list) for *_, args, _ in self._waiting)
            safety = Replay.HARMLESS if by_id or len(calls) == 1 else Replay.ONCE
            edits = caller.write(lambda to: whole(to, None).replayed_as(safety))
            results = generation.wait(caller, edits)
        if not isinstance(results, list):  # It was found by its key.
            found = found_by_key(generation, caller, submitter)
            results = [found.get(number) for number in range(len(calls))]
        for (promise, queues, *call), result in zip(self._waiting, results):
            if result is not None and queues:
                result = queued_result(generation, caller, submitter, *call, result)  # type: ignore[call-arg]
            fulfil(promise, result)
