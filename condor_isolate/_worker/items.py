"""Read a Submit's queue statement, and give it items, in ways that work in every release."""

from __future__ import annotations

import re
from contextlib import ExitStack
from typing import Any

from .._wire.jobs import rows_in
from . import bindings
from .scratch import nameless_file

#: With one of these commands the schedd builds the jobs late, and does not record how many.
LATE = ("max_idle", "materialize_max_idle", "max_materialize")
_KEYWORD = re.compile(r"(?i)(?:^|\s)(?:in|from|matching)\b")
_VARIABLES = re.compile(r"(?:^|\s)[A-Za-z_][\w.,\s]*$")
_INLINE = re.compile(r"(?ims)^[ \t]*queue\b[^\n]*\([ \t]*\n(.*?)^[ \t]*\)")


def own(submit: Any) -> Any:
    """The items of the queue statement, or None."""
    return submit.itemdata() if _KEYWORD.search(submit.getQArgs()) else None


def own_rows(submit: Any) -> int:
    return len(list(own(submit) or [None]))


def own_count(submit: Any) -> int:
    """The number at the start of the queue statement, which v1 does not read for itself."""
    statement = submit.getQArgs()
    if "$" in statement:
        probe = bindings.htcondor.Submit(dict(iter(submit.items())))
        probe["condor_isolate_queue"] = f"x{statement}"  # The bindings fail on an empty result.
        statement = probe.expand("condor_isolate_queue")[1:]
    number, *items = _KEYWORD.split(statement, 1)
    number = (_VARIABLES.sub("", number) if items else number).strip()
    count = bindings.classad.ExprTree(number).eval() if number else 1
    if type(count) not in (int, float):
        raise ValueError(f"in 'queue {statement}', {number!r} is not a number of jobs")
    if count < 1:
        raise ValueError(f"'queue {statement}' asks for no jobs")
    return int(count)


def attach(submit: Any, table: list[Any], files: ExitStack) -> Any:
    """Give v2 the table's rows, or return them for v1."""
    columns, text, _ = table
    if bindings.v1:
        return rows_in(columns, text)
    # Handed to v2 directly, items take time that grows with the square of their number.
    submit.setQArgs(f"{','.join(columns)} from {_file_of(text, files)}")
    return None


def detach_inline(submit: Any, text: str, files: ExitStack) -> None:
    """Of items below the queue statement, v1 makes jobs of blanks, and 24.0 keeps one letter."""
    statement = submit.getQArgs().rstrip()
    block = statement.endswith("(") and _INLINE.search(text)
    if block:
        rows = [row for row in map(str.strip, block[1].split("\n")) if row and row[0] != "#"]
        if not rows:
            raise ValueError(f"'queue {statement}' has no items, so there is no job to submit")
        if re.search(r"(?i)\bfrom\b", statement):
            submit.setQArgs(f"{statement[:-1]} " + _file_of("\n".join(rows), files))
        else:
            submit.setQArgs(f"{statement}{' '.join(rows)})")


def _file_of(text: str, files: ExitStack) -> str:
    file = files.enter_context(open(nameless_file("items"), "w", encoding="utf-8"))
    file.write(text + "\n")
    file.flush()
    return f"/proc/self/fd/{file.fileno()}"
