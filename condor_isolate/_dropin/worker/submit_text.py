"""Turn a Submit back into text, for a pool to submit it or for a key to be hashed from it."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

from ..._core.wire.protocol import Replay, operation
from ..._core.wire.values import record
from ..._submit.worker import items
from ..._submit.worker.items import SEPARATOR
from ..._submit.worker.language import queue_statements
from .arguments import Recipe, build, unpack_call
from .changes import commands_of


@record
class SubmitText(NamedTuple):
    commands: dict[str, str]
    statement: str  #: what follows "queue", with any items that stand below it


@operation(Replay.READ)
def submit_text(submit: Recipe, with_statement: bool, exact_items: bool) -> SubmitText:
    """A Submit's commands, and its queue statement if that is asked for.

    The items below the statement are those that `itemdata()` lists. That method can lose items, so
    `exact_items` takes them from the program's own text wherever they would differ.
    """
    real = build(submit)
    statement = ""
    if with_statement:
        statement = real.getQArgs()
    if statement.rstrip().endswith("("):  # Its items follow on further lines.
        if exact_items:
            statement = _with_exact_items(real, submit)
        else:
            statement = _with_listed_items(real)
    return SubmitText(commands_of(real), statement)


def _with_listed_items(real: Any) -> str:
    items = real.itemdata() or ()
    rows = []
    for item in items:
        if isinstance(item, str):
            rows.append(item)
        else:
            rows.append(SEPARATOR.join(item.values()))
    return "\n".join([real.getQArgs(), *rows, ")"])


def _with_exact_items(real: Any, recipe: Recipe) -> str:
    """The queue statement with all of its items.

    v1 lists only the items within a slice, and v2 refuses to list items with a blank line. But
    stored keys were hashed from the listed form, so it is kept wherever it gives the same jobs.
    """
    written = _as_written(recipe)
    if written is None:
        return _with_listed_items(real)
    with suppress(Exception):  # If the statement is at fault, the submit will say so.
        listed = _with_listed_items(real)
        line = real.getQArgs()
        listed_jobs = items.resolve(real, line, f"queue {listed}", None)
        written_jobs = items.resolve(real, line, f"queue {written}", None)
        if listed_jobs == written_jobs:
            return listed
    return written


def _as_written(recipe: Recipe) -> str | None:
    """What follows "queue" in the text that gave the Submit its items."""
    assert isinstance(recipe.origin, bytes)
    for call in map(unpack_call, reversed([recipe.origin, *recipe.changes])):
        if call.name not in ("__call__", "setQArgs"):
            continue
        for text in reversed([*call.args, *call.kwargs.values()]):
            if isinstance(text, str) and "\n" in text:
                return _after_queue(text)
    return None


def _after_queue(text: str) -> str:
    starts = queue_statements(text)
    if not starts:  # `setQArgs` takes a statement without the word.
        return text
    statement = text[starts[0] :].lstrip()
    return statement[len("queue") :].lstrip()
