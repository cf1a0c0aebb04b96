"""Submit jobs with their key, and tell which errors leave them in doubt."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._wire.jobs import USER
from . import bindings, codec, operations
from .daemons import Located, Target, looks_like_network, text_of, with_schedd
from .lookup import user_stamp

_REFUSAL = re.compile(r"SCHEDD:\d+:|Unable to commit transaction: \S")


def run(target: Target, operation: str, payload: bytes, stamp: dict[str, str], own: bool) -> Any:
    """Call `operation(schedd, stamp, *arguments)`, which must add `stamp` to its jobs' ads."""
    submit, arguments = operations.find(operation), codec.decode(payload)

    def attempt(found: Located) -> Any:
        if own:
            stamp[USER] = user_stamp(found)
        with judging_commit():
            return submit(found.schedd, stamp, *arguments)

    return with_schedd(target, attempt)


@contextmanager
def judging_commit() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        text = text_of(error)
        if bindings.v1 and looks_like_network(error) and "Failed to connect" not in text:
            operations.taint()  # It may believe that it is still connected.
        at_commit = re.search(r"(Unable|Failed) to commit", text)
        anywhere = isinstance(error, (SystemError, MemoryError))  # so perhaps after the commit
        if (at_commit or anywhere) and not _REFUSAL.search(text):
            operations.taint()  # Its death closes the connection for certain.
            raise operations.Judged(error, "doubt") from None
        if at_commit:
            raise operations.Judged(error, "refused") from None
        raise
