"""Let plans take turns in an `Exclusive` section, in the order in which they came to it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable

from .plans import Request


class Sections:
    def __init__(self) -> None:
        #: For each section, the request that is in it, and then those that wait.
        self._lines: dict[Hashable, OrderedDict[Request, None]] = {}

    def enter(self, request: Request, section: Hashable) -> bool:
        """Join the section's line. Returns whether the request may go on at once."""
        request.section = section
        line = self._lines.setdefault(section, OrderedDict())
        line[request] = None
        return len(line) == 1

    def leave(self, request: Request) -> Request | None:
        """Take the request out of its line, if it is in one. Returns the one that may now go on."""
        section, request.section = request.section, None
        if section is None:
            return None
        line = self._lines[section]
        was_inside = next(iter(line)) is request
        del line[request]
        if not line:
            del self._lines[section]
        return next(iter(line), None) if was_inside else None
