"""v1's transactions. A live one is `begin`, `within` and `commit`; a deferred one comes `whole`."""

from __future__ import annotations

import os
import select
from contextlib import suppress
from typing import Any

from ..._wire.jobs import STEP
from ..._wire.messages import ErrorKind, ScheddRef, Stamp
from .. import bindings, context
from ..daemons import Located, with_schedd
from ..errors import ClassifiedError
from ..state import state
from ..submit import judging_commit
from . import values
from .calls import reporting
from .submits import queue
from .values import portable, take, unpack


class _Transaction:
    def __init__(self, schedd: Any, stamp: dict[str, str], step: bytes) -> None:
        before = _sockets()
        self._schedd, self.stamp = schedd, stamp
        self._manager = take(schedd, step)
        self._transaction = self._manager.__enter__()
        self._connections = _sockets() - before
        self._submits: dict[bytes, tuple[Any, list[bytes]]] = {}

    def take(self, recipe: list[Any] | None, step: bytes, queues: bool) -> Any:
        """Call a method of the Submit that `recipe` describes, or else of the schedd."""
        if not queues:
            return portable(take(self._schedd, step))
        name, args, kwargs = unpack(step)
        if recipe is None:
            return queue(self._schedd, self.stamp, name, args, kwargs)
        if args:
            args = [self._transaction, *args[1:]]
        else:
            kwargs["txn"] = self._transaction
        return queue(self._submit(*recipe), self.stamp, name, args, kwargs)

    def _submit(self, token: bytes, origin: bytes, steps: list[bytes]) -> Any:
        """A Submit that is queued again adds to its cluster, so it must be the same object."""
        submit, taken = self._submits.get(token) or (take(bindings.htcondor.Submit, origin), [])
        for step in steps[len(taken) :] if steps[: len(taken)] == taken else steps:
            take(submit, step)
        self._submits[token] = submit, steps
        return submit

    def dropped(self) -> bool:
        poll = select.poll()
        for number in self._connections:
            poll.register(number, select.POLLRDHUP)
        return bool(poll.poll(0))

    def hang_up(self) -> None:
        """Have the schedd abort it now. This worker is of no use afterwards."""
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


# A transaction that went wrong stays here until the worker is killed. Letting go of it would commit
# what it holds, or abort the process.
_open: list[_Transaction] = []


def begin(schedd: ScheddRef, stamp: Stamp, step: bytes) -> dict[str, Any]:
    def start(found: Located) -> dict[str, Any]:
        return reporting(lambda: _open.append(_Transaction(found.schedd, stamp.attributes(), step)))

    return with_schedd(schedd, start)


def within(recipe: list[Any] | None, step: bytes, queues: bool) -> dict[str, Any]:
    try:
        return reporting(lambda: _open[-1].take(recipe, step, queues))
    except Exception as error:
        if _open[-1].dropped():
            raise ClassifiedError(error, ErrorKind.TRANSACTION_DROPPED) from None
        raise


def commit() -> bool:
    """False if the schedd had dropped the transaction."""
    if _open[-1].dropped():
        return False
    _open[-1].commit()
    _open.pop()
    return True


def whole(schedd: ScheddRef, stamp: Stamp | None, opening: bytes, calls: list[Any]) -> list[Any]:
    def run(found: Located) -> list[Any]:
        if stamp is None:
            return _whole(found.schedd, {}, opening, calls)
        with judging_commit():
            return _whole(found.schedd, stamp.attributes(), opening, calls)

    return with_schedd(schedd, run)


def _whole(schedd: Any, stamp: dict[str, str], opening: bytes, calls: list[Any]) -> list[Any]:
    """A deferred transaction from start to end. Each call has its own directory and environment."""
    results = []
    values.begin_request()
    _open.append(_Transaction(schedd, stamp, opening))
    variables: dict[str, str] = {}
    try:
        for number, (folder, changed, *call) in enumerate(calls):
            variables = changed or variables
            os.chdir(folder)
            _open[-1].stamp = {**stamp, STEP: f"1:{number}"}
            with context.environment(variables):
                results.append(_open[-1].take(*call))
        _open[-1].commit()
    except BaseException:
        _open[-1].hang_up()
        raise
    _open.pop()
    return results
