"""v1's transactions. A live one is `begin`, `within` and `commit`; a deferred one comes `whole`."""

from __future__ import annotations

import os
import select
from contextlib import suppress

from ..._wire.dropin_messages import DeferredCall, Recipe, Returned, TransactionCall
from ..._wire.jobs import STEP
from ..._wire.messages import AnyValue, ErrorKind, ScheddRef, Stamp
from .. import context
from ..daemons import with_schedd
from ..errors import ClassifiedError
from ..state import Located, state
from ..submit import judging_commit
from .arguments import build, make_call
from .results import portable, reporting
from .submits import bound, queue


class _Transaction:
    def __init__(self, schedd: object, stamp: dict[str, str], opening: bytes) -> None:
        before = _sockets()
        self._schedd, self.stamp = schedd, stamp
        self._manager = make_call(schedd, opening)
        self._transaction = self._manager.__enter__()
        self._connections = _sockets() - before
        #: By proxy id, each Submit that was queued, with the changes that it has had.
        self._submits: dict[bytes, tuple[AnyValue, list[bytes]]] = {}

    def call(self, call: TransactionCall) -> object:
        if not call.queues:
            return portable(make_call(self._schedd, call.call))
        receiver = self._schedd if call.submit is None else self._submit(call.submit)
        return queue(receiver, self.stamp, bound(call.call).replacing("txn", self._transaction))

    def _submit(self, recipe: Recipe) -> object:
        """A Submit that is queued again adds to its cluster, so it must be the same object."""
        changes = recipe.changes
        submit, made = self._submits.get(recipe.proxy_id) or (build(recipe), changes)
        for change in changes[len(made) :] if changes[: len(made)] == made else changes:
            make_call(submit, change)
        self._submits[recipe.proxy_id] = submit, changes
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


def _sockets() -> set[int]:
    found = set()
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                found.add(int(name))
    return found


def begin(schedd: ScheddRef, stamp: Stamp, opening: bytes) -> Returned:
    def start(found: Located) -> None:
        state.dropin.transactions.append(_Transaction(found.schedd, stamp.attributes(), opening))

    return with_schedd(schedd, lambda found: reporting(lambda: start(found)))


def within(call: TransactionCall) -> Returned:
    transaction = state.dropin.transactions[-1]
    try:
        return reporting(lambda: transaction.call(call))
    except Exception as error:
        if transaction.is_dropped():
            raise ClassifiedError(error, ErrorKind.TRANSACTION_DROPPED) from None
        raise


def commit() -> bool:
    if state.dropin.transactions[-1].is_dropped():
        return False
    state.dropin.transactions[-1].commit()
    state.dropin.transactions.pop()
    return True


def whole(
    schedd: ScheddRef, stamp: Stamp | None, opening: bytes, calls: list[DeferredCall]
) -> list[object]:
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
    state.dropin.begin_request()
    state.dropin.transactions.append(transaction := _Transaction(schedd, stamp, opening))
    environment: dict[str, str] = {}
    try:
        for position, deferred in enumerate(calls):
            environment = deferred.environment or environment
            os.chdir(deferred.folder)
            transaction.stamp = {**stamp, STEP: f"1:{position}"}
            with context.environment(environment):
                results.append(transaction.call(deferred.call))
        transaction.commit()
    except BaseException:
        transaction.hang_up()
        raise
    state.dropin.transactions.pop()
    return results
