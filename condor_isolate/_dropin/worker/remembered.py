"""The real objects that a worker keeps alive for the drop-in, for one request or for good."""

from __future__ import annotations

from typing import Any


class DropinState:
    def __init__(self) -> None:
        # For the request at hand:
        #: Ads that are the scope of an expression. v1 does not keep them alive itself.
        self.scopes: list[object] = []
        #: The files among the arguments.
        self.files: list[Any] = []

        # For the life of the worker:
        #: The objects that a leased worker keeps, as they hold a connection or a lock.
        self.kept: list[object] = []
        #: The files that those objects may still read.
        self._kept_files: list[object] = []
        #: Each `RemoteParam` by its proxy id, as building one asks its daemon for every name.
        self.remote_params: dict[bytes, object] = {}
        #: The v1 SecMan whose `with` block this worker is in.
        self.security_manager: Any = None
        self.subsystem = "TOOL"

    def begin_request(self) -> None:
        self.scopes.clear()
        self.files.clear()

    def keep(self, value: object) -> int:
        """Keep `value` for good, and return the number by which its proxy can name it."""
        self.kept.append(value)
        self._kept_files.extend(self.files)
        return len(self.kept) - 1


remembered = DropinState()
