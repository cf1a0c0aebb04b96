"""Turn a Submit back into text, for a pool to submit it or for a key to be hashed from it."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from ..._core.wire.operations import Replay, operation
from ..._core.wire.protocol import AnyValue
from ..._core.wire.values import record
from ..._submit.worker import statements
from ..._submit.worker.items import SEPARATOR
from ..._submit.worker.language import queue_statements
from .arguments import Recipe, build, unpack_call


@record
class SubmitText(NamedTuple):
    commands: dict[str, str]
    statement: str  #: what follows "queue", with any items that stand below it


@operation(Replay.READ)
def submit_text(submit: Recipe, with_statement: bool, exact_items: bool) -> SubmitText:
    """A Submit's commands, and its queue statement if that is asked for.

    The items below the statement are those that `itemdata()` lists. That can lose some, which
    `exact_items` prevents.
    """
    real = build(submit)
    statement = real.getQArgs() if with_statement else ""
    if statement.rstrip().endswith("("):
        statement = _with_exact_items(real, submit) if exact_items else _with_listed_items(real)
    return SubmitText(dict(iter(real.items())), statement)  # 24.0's len() recurses


def _with_listed_items(real: AnyValue) -> str:
    items = real.itemdata() or ()
    rows = [item if isinstance(item, str) else SEPARATOR.join(item.values()) for item in items]
    return "\n".join([real.getQArgs(), *rows, ")"])


def _with_exact_items(real: AnyValue, recipe: Recipe) -> str:
    """v1 lists only the items within a slice, and v2 refuses to list items with a blank line.

    Stored keys were hashed from the listed form, so it is kept wherever it gives the same jobs.
    """
    written = _as_written(recipe)
    if written is None:
        return _with_listed_items(real)
    with suppress(Exception):  # If the statement is at fault, the submit will say so.
        listed, line = _with_listed_items(real), real.getQArgs()
        jobs = [statements.resolve(real, line, f"queue {text}", None) for text in (listed, written)]
        if jobs[0] == jobs[1]:
            return listed
    return written


def _as_written(recipe: Recipe) -> str | None:
    """What follows "queue" in the text that gave the Submit its items."""
    assert isinstance(recipe.origin, bytes)
    for call in map(unpack_call, reversed([recipe.origin, *recipe.changes])):
        for text in reversed([*call.args, *call.kwargs.values()]):
            if call.name in ("__call__", "setQArgs") and isinstance(text, str) and "\n" in text:
                starts = queue_statements(text)
                return text[starts[0] :].lstrip()[len("queue") :].lstrip() if starts else text
    return None
