"""Submit a description that came through the futures API."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from .._wire.jobs import COUNT, NOTHING
from . import bindings, codec, items, operations, spool


def _outcome(result: Any, count: int | None = None) -> list[Any]:
    """A SubmitResult for the parent. The jobs are queued, so no failure here is definite."""
    try:
        ad = codec.ad_json(result.clusterad()).encode()
        return [result.cluster(), result.first_proc(), count or result.num_procs(), ad]
    except Exception as error:
        raise operations.Judged(error, "doubt") from None


def submit(
    schedd: Any,
    stamp: dict[str, str],
    text: str,
    count: int | None,
    table: list[Any] | None,
    spooled: bool,
) -> list[Any]:
    """Submit a description. `table` has its items, as `_wire.jobs.table` makes it."""
    try:
        submit = bindings.htcondor.Submit(text)
    except Exception as error:  # Its own text is empty, or names a C++ function.
        error.args = (f"the description is not valid submit language. {error}".strip(),)
        raise
    if "\\" in text or "@=" in text or "include" in text:
        _protect(submit)
    for name, value in stamp.items():
        submit[f"MY.{name}"] = f'"{value}"'
    lowered = text.lower()
    late = any(command in lowered and submit.get(command, "") for command in items.LATE)
    if late and spooled:
        raise ValueError("jobs that the schedd builds late, as with max_idle, cannot be spooled")
    with ExitStack() as files:
        rows = total = None
        if table:
            rows, count = items.attach(submit, table, files), count or 1
        else:
            items.detach_inline(submit, text, files)
            count = count or items.own_count(submit)
        if late:
            total = count * (table[2] if table else items.own_rows(submit))
            submit[f"MY.{COUNT}"] = str(total)
        if bindings.v1:
            rows = rows or items.own(submit)
            if late and rows is None:
                rows = iter([{"condor_isolate_first": "x"}])  # Without, 23.0 ignores the count.
            result = schedd.submit(submit, count, spooled, None, rows)
        else:
            if len(submit.getQArgs()) < 2:
                submit.setQArgs("01")  # 24.0 fails on anything shorter, and `count` overrides it.
            result = schedd.submit(submit, count, spooled)
    reply = _outcome(result, total)
    if not (late or reply[2]):  # v2 raises by itself.
        raise ValueError("the queue statement has no items, so there is no job to submit")
    if spooled:
        spool.remember(result)
    return reply


def _protect(submit: Any) -> None:
    """v2 writes the commands out again, unescaped, and parses that."""
    for name, value in [*iter(submit.items())]:  # len() recurses for ever in 24.0
        if "\n" in value:
            raise ValueError(f"the value of {name!r} has several lines, which a job cannot carry")
        if value.endswith("\\"):
            submit[name] = value + NOTHING
