"""Turn the `itemdata` of a submit into a table, so that each row gives the job that it describes.

An item is a mapping from the names of macros or commands to values, or one value for `$(Item)`.
Items from which HTCondor would silently build some other job are refused.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sized

from . import tables
from .description import EXPRESSION, Description, UnwritableNumber, name_of, text_of
from .worker.items import NOTHING, Table, table_of
from .worker.language import logical_lines, queue_statements

# Lines whose effect on a command's value only the bindings can work out.
_COMPUTED = re.compile(r"(?im)^[ \t]*((if|include|use)\b(?![ \t]*=)|\S+[ \t]*@=)")


def rows_of(itemdata: object) -> list[dict[str, str]]:
    """Each item as a dict of text."""
    rows = []
    for item in tables.entries(itemdata, "itemdata"):
        if isinstance(item, Mapping):
            rows.append({name_of(key): text_of(key, value) for key, value in item.items()})
        elif isinstance(item, (str, os.PathLike)) or not isinstance(item, Sized):
            rows.append({"Item": text_of("Item", item)})
        else:
            raise TypeError(
                f"item {len(rows)} must be text, a number, a path or a mapping, not "
                f"{type(item).__name__}; give a row of several values as a dict, which names them"
            )
    if not rows:
        raise ValueError("itemdata is empty, so there is no job to submit")
    return rows


def rows_as_iterated(itemdata: object) -> list[dict[str, str]]:
    """The rows for the key of a submit through the drop-in. A stored format: never change it.

    The bindings do not read a table by its rows, so its key must not stand for those rows.
    """
    if isinstance(itemdata, Iterable) and not isinstance(itemdata, (str, bytes, Mapping)):
        return rows_of(list(itemdata))
    raise TypeError(f"itemdata cannot be one {type(itemdata).__name__}")


def with_items(description: Description, rows: list[dict[str, str]]) -> tuple[str, Table]:
    """The text and the table for the worker. A row that lacks a name gets the description's."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    spelling = {name.lower(): name for name in names}
    if len(spelling) < len(names):  # HTCondor ignores the case of a name.
        rows = [{spelling[name.lower()]: value for name, value in row.items()} for row in rows]
        names = list(spelling.values())
    text = description.text
    if starts := queue_statements(text):  # The items replace the queue statement.
        text = text[: starts[0]]
    commands = "\n".join(logical_lines(text))
    cells = {name: _cells(name, rows, commands) for name in names}
    macros = [cell for column in cells.values() for cell in column if "$" in cell]
    for name in names:
        _check(name, cells[name], commands, macros)
        if UnwritableNumber in map(type, cells[name]) and _is_expression(name, commands):
            cells[name] = [_as_expression(name, cell) for cell in cells[name]]
    columns = cells.values()
    lines = ([_keeping_spaces(column[row]) for column in columns] for row in range(len(rows)))
    return text, table_of(names, lines)


def _cells(name: str, rows: list[dict[str, str]], commands: str) -> list[str]:
    """One column of the table. The description's own value fills the gaps."""
    pattern = re.escape(name.lower()).replace(r"my\.", r"(?:my\.|\+)")
    own = re.findall(rf"(?im)^[ \t]*{pattern}[ \t]*=(.*)", commands)
    if own and _COMPUTED.search(commands) and any(name not in row for row in rows):
        raise ValueError(
            f"some items lack {name!r}, and the description's own value may depend on its `if`, "
            "`include` or `use` lines; give every item one"
        )
    default = ""
    if own:
        default = own[-1].strip()
    return [row.get(name, default) for row in rows]


def _check(name: str, cells: list[str], commands: str, macros: list[str]) -> None:
    """Refuse what HTCondor would never finish expanding, or would fill in from the first job."""
    use = re.compile(rf"(?i)\$\w*\({re.escape(name)}[):,]")
    for number, cell in enumerate(cells):
        if "$" in cell and use.search(cell):
            raise ValueError(f"the {name!r} of item {number} is defined by itself: {cell!r:.80}")
    # An empty cell is a risk only if the first job has a value, which a later job would inherit.
    if not cells[0] or "" not in cells or name.upper().startswith("MY."):
        return
    whole = rf"(?im)^[ \t]*(?!my\.)[a-z][\w.]*[ \t]*=[ \t]*\$\({re.escape(name)}\)[ \t]*$"
    is_whole_value = re.search(whole, commands)
    # A name that nothing uses as a macro is taken for a command.
    if is_whole_value or not any(map(use.search, [commands, *macros])):
        raise ValueError(
            f"item {cells.index('')} has no value for {name!r}, and a job whose command is empty "
            "gets the first job's; give it one, drop a key that is unused, or use submit_many"
        )


def _is_expression(name: str, commands: str) -> bool:
    """Whether a column's cells become part of an expression, and not text as in `arguments`."""
    use = re.compile(rf"(?i)\$\({re.escape(name)}[):]")
    expressions = re.findall(rf"(?im)^[ \t]*{EXPRESSION}[ \t]*=(.*)", commands)
    unquoted = re.sub(r'"(?:[^"\\\n]|\\.)*"', "", "\n".join(expressions))
    uses = len(use.findall(unquoted))
    if not uses and not re.fullmatch(EXPRESSION, name.lower()):
        return False
    if uses < len(use.findall(commands)):
        raise ValueError(
            f"an item's {name!r} is a number that is written one way in an expression and another "
            "in text, and the description uses it as both; give each use a key of its own"
        )
    return True


def _as_expression(name: str, cell: str) -> str:
    if isinstance(cell, UnwritableNumber):
        return cell.as_expression(name)
    return cell


def _keeping_spaces(cell: str) -> str:
    """Keep HTCondor from stripping the spaces at the ends of a cell."""
    if cell == cell.strip():
        return cell
    return f"{NOTHING}{cell}{NOTHING}"
