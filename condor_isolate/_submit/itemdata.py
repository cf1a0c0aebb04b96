"""Turn a caller's items into a table, so that each row gives the job that it describes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from .._wire.jobs import NOTHING, table
from .description import QUEUE, Description, name_of, text_of, written

# Names that are safe in a queue statement.
_COLUMN = re.compile(r"(?i)(?!(in|from|matching)$)[a-z]+(_[a-z]+)*[0-9]*")
_COMPUTED = re.compile(r"(?im)^[ \t]*((if|include|use)\b(?![ \t]*=)|\S+[ \t]*@=)")


def rows_of(itemdata: object) -> list[dict[str, str]]:
    if isinstance(itemdata, (str, bytes, Mapping)) or not isinstance(itemdata, Iterable):
        raise TypeError(f"itemdata must be texts or mappings, not one {type(itemdata).__name__}")
    rows = []
    for item in itemdata:
        pairs = item.items() if isinstance(item, Mapping) else [("Item", item)]
        rows.append({name_of(key): text_of(key, value) for key, value in pairs})
    if not rows:
        raise ValueError("itemdata is empty, so there is no job to submit")
    return rows


def with_items(description: Description, rows: list[dict[str, str]]) -> tuple[str, list[Any]]:
    """The text and the table for the worker. Rows get the description's value for a gap."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    spelling = {name.lower(): name for name in names}
    if len(spelling) < len(names):
        rows = [{spelling[name.lower()]: value for name, value in row.items()} for row in rows]
        names = list(spelling.values())
    text = description.text
    if queue := QUEUE.search(text):
        text = text[: queue.start()]
    commands = text.replace("\\\n", "")
    cells = {name: _cells(name, rows, commands) for name in names}
    macros = [cell for each in cells.values() for cell in each if "$" in cell]
    columns, extra = [], []
    for number, name in enumerate(names):
        _check(name, cells[name], commands, macros)
        plain = _COLUMN.fullmatch(name)
        columns.append(name if plain else column(number))
        if not plain:  # such as MY.Attribute, which cannot name a column
            extra.append((name, f"$({columns[-1]})"))
    lines = ([_guarded(each[n]) for each in cells.values()] for n in range(len(rows)))
    return f"{text}\n{written(extra)}", table(columns, lines)


def column(number: int) -> str:
    return f"condor_isolate_column{number}"


def _cells(name: str, rows: list[dict[str, str]], commands: str) -> list[str]:
    pattern = re.escape(name.lower()).replace(r"my\.", r"(?:my\.|\+)")
    own = re.findall(rf"(?im)^[ \t]*{pattern}[ \t]*=(.*)", commands)
    if own and _COMPUTED.search(commands) and any(name not in row for row in rows):
        raise ValueError(
            f"some items lack {name!r}, and the description's own value may depend on its `if`, "
            "`include` or `use` lines; give every item one"
        )
    default = own[-1].strip() if own else ""
    return [row.get(name, default) for row in rows]


def _check(name: str, cells: list[str], commands: str, macros: list[str]) -> None:
    """Refuse what HTCondor would never finish expanding, or would fill in from the first job."""
    use = re.compile(rf"(?i)\$\w*\({re.escape(name)}[):,]")
    for number, cell in enumerate(cells):
        if "$" in cell and use.search(cell):
            raise ValueError(f"the {name!r} of item {number} is defined by itself: {cell!r:.80}")
    if not cells[0] or "" not in cells or name.upper().startswith("MY."):
        return
    whole = rf"(?im)^[ \t]*(?!my\.)[a-z][\w.]*[ \t]*=[ \t]*\$\({re.escape(name)}\)[ \t]*$"
    if re.search(whole, commands) or not any(map(use.search, [commands, *macros])):
        raise ValueError(
            f"item {cells.index('')} has no value for {name!r}, and a job whose command is empty "
            "gets the first job's; give it one, drop a key that is unused, or use submit_many"
        )


def _guarded(value: str) -> str:
    return value if value == value.strip() else f"{NOTHING}{value}{NOTHING}"
