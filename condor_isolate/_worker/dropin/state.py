"""What a worker remembers for the drop-in. It is `state.dropin`."""

from __future__ import annotations

from typing import Protocol

from ..._wire.dropin_messages import AnswerNeeded, TransactionCall
from ..._wire.messages import AnyValue


class OpenTransaction(Protocol):
    def call(self, call: TransactionCall) -> object: ...

    def is_dropped(self) -> bool: ...

    def commit(self) -> None: ...


class DropinState:
    def __init__(self) -> None:
        # For the request at hand:
        #: Ads that are the scope of an expression. v1 does not keep them alive itself.
        self.scopes: list[object] = []
        #: The files among the arguments.
        self.files: list[AnyValue] = []
        #: What the program's registered functions have returned so far in this evaluation.
        self.answers: list[object] = []
        #: The first call of one of them that has no answer yet.
        self.answer_needed: AnswerNeeded | None = None

        # For the life of the worker:
        #: Objects that hold a connection or a lock, each with the files that it may still read.
        self.pinned: list[tuple[object, list[object]]] = []
        #: By proxy id. They are kept because building one asks its daemon for every name.
        self.remote_params: dict[bytes, object] = {}
        #: The v1 SecMan whose `with` block this worker is in.
        self.security_manager: AnyValue = None
        self.subsystem = "TOOL"
        #: The last is the open one. One that went wrong stays here until the worker is killed,
        #: since letting go of it would commit what it holds, or abort the process.
        self.transactions: list[OpenTransaction] = []

    def begin_request(self) -> None:
        self.scopes.clear()
        self.files.clear()

    def pin(self, value: object) -> int:
        """Keep `value` for good, and return the number by which its proxy can name it."""
        self.pinned.append((value, self.files.copy()))
        return len(self.pinned) - 1
