"""The names that HTCondor and logrotate give to a log's earlier files. No I/O."""

from __future__ import annotations

import re
from collections.abc import Collection

_NUMBERED = re.compile(r"\.(\d{1,5})")


def is_rotated(suffix: str) -> bool:
    """Whether a file with the log's name and this suffix may be a rotated file of the log."""
    return suffix.startswith((".", "-", "_", "~"))


def following(suffix: str, others: Collection[str]) -> str | None:
    """The suffix of the next newer file, given the suffixes of all rotated files.

    It is "" for the log itself, and None if that file is missing.
    """
    if numbered := _NUMBERED.fullmatch(suffix):
        number = int(numbered[1])
        if f".{number - 1}" in others:
            return f".{number - 1}"
        return "" if number <= 1 else None
    shape = re.sub(r"\d", "0", suffix)  # Dates in the same format sort as text.
    later = (each for each in others if each > suffix and re.sub(r"\d", "0", each) == shape)
    return min(later, default="")
