"""Run v1's transactions, which come in two forms.

A *live* transaction is open in a leased worker while the program's `with` block runs. It takes the
operations `begin_transaction`, `within_transaction` and `commit_transaction`. A *deferred* one is
recorded by the parent, and `whole_transaction` runs it in one call when the block ends.
"""

from __future__ import annotations

import os
import select
from contextlib import suppress
from typing import NamedTuple

from ..._core.wire.protocol import ErrorKind, Replay, operation
from ..._core.wire.values import record
from ..._core.worker import context
from ..._core.worker.runtime import ClassifiedError, state
from ..._daemons.worker.calling import Located, ScheddRef, with_schedd
from ..._jobs.worker.marks import STEP
from ..._keys.worker.attempts import Stamp, judging_commit
from .arguments import Recipe, build, make_call
from .queueing import bound, queue, step_of
from .remembered import remembered
from .returning import Returned, portable, reporting


@record
class TransactionCall(NamedTuple):
    submit: Recipe | None  #: the receiver, or None for the transaction's Schedd
    call: bytes
    queues: bool  #: whether it queues jobs, or only edits them


@record
class DeferredCall(NamedTuple):
    """A call of a deferred transaction, with the context in which the program made it."""

    call: TransactionCall
    folder: str
    environment: dict[str, str] | None  #: None if it is that of the call before


class _Transaction:
    """An open transaction of the bindings."""

    def __init__(self, schedd: object, stamp: dict[str, str], opening: bytes) -> None:
        self._schedd = schedd
        self.stamp = stamp
        sockets_before = _sockets()
        self._manager = make_call(schedd, opening)
        self._transaction = self._manager.__enter__()
        self._connections = _sockets() - sockets_before  # The bindings do not show their socket.
        #: By proxy id, each Submit that was queued, with the changes that it has had.
        self._submits: dict[bytes, tuple[object, list[bytes]]] = {}

    def call(self, call: TransactionCall) -> object:
        if not call.queues:
            return portable(make_call(self._schedd, call.call))
        if call.submit is None:
            receiver = self._schedd
        else:
            receiver = self._submit(call.submit)
        return queue(receiver, self.stamp, bound(call.call).replacing("txn", self._transaction))

    def _submit(self, recipe: Recipe) -> object:
        """The real Submit. It is built only once, as queueing it again adds to its cluster."""
        if recipe.proxy_id in self._submits:
            submit, made = self._submits[recipe.proxy_id]
            to_make = recipe.changes
            if to_make[: len(made)] == made:  # Otherwise the proxy's list has begun anew.
                to_make = to_make[len(made) :]
            for change in to_make:
                make_call(submit, change)
        else:
            submit = build(recipe)
        self._submits[recipe.proxy_id] = submit, recipe.changes
        return submit

    def is_dropped(self) -> bool:
        """Whether the schedd has closed the connection."""
        poll = select.poll()
        for number in self._connections:
            poll.register(number, select.POLLRDHUP)
        return bool(poll.poll(0))

    def hang_up(self) -> None:
        """Have the schedd abort the transaction now. This worker is of no use afterwards."""
        import socket

        state.must_retire = True
        for number in self._connections:
            with suppress(OSError), socket.socket(fileno=os.dup(number)) as connection:
                connection.shutdown(socket.SHUT_RDWR)

    def commit(self) -> None:
        with judging_commit():
            self._manager.__exit__(None, None, None)


#: The last is the open one. One that went wrong stays here until the worker is killed, since
#: letting go of it would commit what it holds, or abort the process.
_transactions: list[_Transaction] = []


def _sockets() -> set[int]:
    found = set()
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                found.add(int(name))
    return found


@operation(Replay.READ)
def begin_transaction(schedd: ScheddRef, stamp: Stamp, opening: bytes) -> Returned:
    """Open a live transaction. `opening` is the call of `Schedd.transaction`."""

    def start(found: Located) -> None:
        _transactions.append(_Transaction(found.schedd, stamp.attributes(), opening))

    return with_schedd(schedd, lambda found: reporting(lambda: start(found)))


@operation(Replay.ONCE)
def within_transaction(call: TransactionCall) -> Returned:
    """Make a call in the open transaction. If it queues jobs, the result is a `QueuedByCall`."""
    transaction = _transactions[-1]
    try:
        return reporting(lambda: transaction.call(call))
    except Exception as error:
        if transaction.is_dropped():
            raise ClassifiedError(error, ErrorKind.TRANSACTION_DROPPED) from None
        raise


@operation(Replay.ONCE)
def commit_transaction() -> bool:
    """Commit the open transaction. False if the schedd had dropped it."""
    if _transactions[-1].is_dropped():
        return False
    _transactions[-1].commit()
    _transactions.pop()
    return True


@operation(Replay.ONCE)
def whole_transaction(
    schedd: ScheddRef, stamp: Stamp | None, opening: bytes, calls: list[DeferredCall]
) -> list[object]:
    """Run a deferred transaction, and return each call's result. One that queues has a stamp."""

    def run(found: Located) -> list[object]:
        if stamp is None:
            return _run_deferred(found.schedd, {}, opening, calls)
        with judging_commit():
            return _run_deferred(found.schedd, stamp.attributes(), opening, calls)

    return with_schedd(schedd, run)


def _run_deferred(
    schedd: object, stamp: dict[str, str], opening: bytes, calls: list[DeferredCall]
) -> list[object]:
    results = []
    remembered.begin_request()
    transaction = _Transaction(schedd, stamp, opening)
    _transactions.append(transaction)
    environment: dict[str, str] = {}
    try:
        for position, deferred in enumerate(calls):
            if deferred.environment:
                environment = deferred.environment
            os.chdir(deferred.folder)
            transaction.stamp = {**stamp, STEP: step_of(position)}
            with context.environment(environment):
                results.append(transaction.call(deferred.call))
        transaction.commit()
    except BaseException:
        transaction.hang_up()
        raise
    _transactions.pop()
    return results
