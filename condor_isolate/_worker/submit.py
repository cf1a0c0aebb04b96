"""Submit jobs with their key, and tell which errors leave them in doubt."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from . import bindings, codec, operations, spool
from .daemons import Located, Target, looks_like_network, text_of, with_schedd
from .lookup import COUNT, USER, user_stamp
from .scratch import nameless_file

# An undefined macro expands to nothing, but keeps the parser away from what is next to it.
_NOTHING = "$(condor_isolate_empty)"
_REFUSAL = re.compile(r"SCHEDD:\d+:|Unable to commit transaction: \S")
_INLINE = re.compile(r"(?ims)^[ \t]*queue\b[^\n]*\([ \t]*\n(.*?)^[ \t]*\)")
_LATE = ("max_idle", "materialize_max_idle", "max_materialize")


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
        if (at_commit or isinstance(error, (SystemError, MemoryError))) and not _REFUSAL.search(
            text
        ):
            operations.taint()  # Its death closes the connection for certain.
            raise operations.Judged(error, "doubt") from None
        if at_commit:
            raise operations.Judged(error, "refused") from None
        raise


def outcome(result: Any, count: int | None = None) -> list[Any]:
    """A SubmitResult for the parent. The jobs are queued, so no failure here is definite."""
    try:
        ad = codec.ad_json(result.clusterad()).encode()
        return [result.cluster(), result.first_proc(), count or result.num_procs(), ad]
    except Exception as error:
        raise operations.Judged(error, "doubt") from None


def described(
    schedd: Any,
    stamp: dict[str, str],
    text: str,
    count: int | None,
    table: list[Any] | None,
    spooled: bool,
) -> list[Any]:
    """Submit a description. `table` has the names of the item columns, then rows or their text."""
    submit = bindings.htcondor.Submit(text)
    if "\\" in text or "@=" in text or "include" in text:
        _protect(submit)
    for name, value in stamp.items():
        submit[f"MY.{name}"] = f'"{value}"'
    lowered = text.lower()
    late = any(command in lowered and submit.get(command, "") for command in _LATE)
    with ExitStack() as files:
        items = _attach(submit, table, files) if table else None
        if not table:
            _detach_inline_items(submit, text, files)
        statement = submit.getQArgs()
        if count is None and statement and table is None:
            count = _count_in(submit, statement)
        count, total = count or 1, None
        if late:  # The schedd does not record how many jobs it has yet to build.
            total = count * (table[2] if table else len(list(_own_items(submit) or [0])))
            submit[f"MY.{COUNT}"] = str(total)
        if bindings.v1:
            items = items or _own_items(submit)
            if late and items is None:
                items = iter([{"condor_isolate_first": "x"}])  # Without, 23.0 ignores the count.
            result = schedd.submit(submit, count, spooled, None, items)
        else:
            if len(submit.getQArgs()) < 2:
                submit.setQArgs("01")  # 24.0 fails on anything shorter, and `count` overrides it.
            result = schedd.submit(submit, count, spooled)
    if spooled:
        spool.remember(result)
    return outcome(result, total)


def _protect(submit: Any) -> None:
    """v2 writes the commands out again, unescaped, and parses that."""
    for name, value in [*iter(submit.items())]:  # len() recurses for ever in 24.0
        if "\n" in value:
            raise ValueError(f"the value of {name!r} has several lines, which a job cannot carry")
        if value.endswith("\\"):
            submit[name] = value + _NOTHING


def _own_items(submit: Any) -> Any:
    has_items = re.search(r"(?i)(^|\s)(in|from|matching)\b", submit.getQArgs())
    return submit.itemdata() if has_items else None


def _count_in(submit: Any, statement: str) -> int:
    """The number at the start of a queue statement, which v1 does not read for itself."""
    probe = bindings.htcondor.Submit(dict(iter(submit.items()))) if "$" in statement else None
    if probe is not None:
        probe["condor_isolate_queue"] = statement
        statement = probe.expand("condor_isolate_queue")
    number = re.match(r"[\s(-]*\d[\d\s()*/+-]*", statement)
    count = int(bindings.classad.ExprTree(number[0]).eval()) if number else 1
    if count < 1:
        raise ValueError(f"'queue {statement}' asks for no jobs")
    return count


def _attach(submit: Any, table: list[Any], files: ExitStack) -> Any:
    """Give v2 the rows, or return them for v1. With dummy ends, none looks blank or a comment."""
    names, text, _ = table
    columns = ["condor_isolate_first", *names, "condor_isolate_last"]
    if bindings.v1:
        return (dict(zip(columns, row.split("\x1f"))) for row in text.split("\n"))
    # Handed to v2 directly, items take time that grows with the square of their number.
    submit.setQArgs(f"{','.join(columns)} from {_file_of(text, files)}")
    return None


def _detach_inline_items(submit: Any, text: str, files: ExitStack) -> None:
    """Of items below the queue statement, v1 makes jobs of blanks, and 24.0 keeps one letter."""
    statement = submit.getQArgs().rstrip()
    block = statement.endswith("(") and _INLINE.search(text)
    if block:
        rows = [row for row in map(str.strip, block[1].split("\n")) if row and row[0] != "#"]
        if re.search(r"(?i)\bfrom\b", statement):
            submit.setQArgs(f"{statement[:-1]} " + _file_of("\n".join(rows), files))
        else:
            submit.setQArgs(f"{statement}{' '.join(rows)})")


def _file_of(text: str, files: ExitStack) -> str:
    file = files.enter_context(open(nameless_file("items"), "w", encoding="utf-8"))
    file.write(text + "\n")
    file.flush()
    return f"/proc/self/fd/{file.fileno()}"
