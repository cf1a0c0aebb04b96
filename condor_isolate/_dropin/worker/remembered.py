"""What a worker remembers for the drop-in."""

from __future__ import annotations

from ..._core.wire.protocol import AnyValue


class DropinState:
    def __init__(self) -> None:
        # For the request at hand:
        #: Ads that are the scope of an expression. v1 does not keep them alive itself.
        self.scopes: list[object] = []
        #: The files among the arguments.
        self.files: list[AnyValue] = []

        # For the life of the worker:
        #: Objects that hold a connection or a lock, each with the files that it may still read.
        self.pinned: list[tuple[object, list[object]]] = []
        #: By proxy id. They are kept because building one asks its daemon for every name.
        self.remote_params: dict[bytes, object] = {}
        #: The v1 SecMan whose `with` block this worker is in.
        self.security_manager: AnyValue = None
        self.subsystem = "TOOL"

    def begin_request(self) -> None:
        self.scopes.clear()
        self.files.clear()

    def pin(self, value: object) -> int:
        """Keep `value` for good, and return the number by which its proxy can name it."""
        self.pinned.append((value, self.files.copy()))
        return len(self.pinned) - 1


remembered = DropinState()
