"""Give the bindings' `Submit` its items, and choose when its jobs are built.

Releases of the bindings differ in both, and several get them wrong. The functions here work with
every release. Items travel from the parent as a `Table`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NamedTuple

from ..._core.wire.values import record
from ..._core.worker.runtime import bindings
from ..._core.worker.scratch import nameless_file

#: An undefined macro expands to nothing, but keeps the parser away from what is next to it.
NOTHING = "$(condor_isolate_empty)"
#: Between the cells of a row of items. With it, HTCondor splits at no comma or space.
SEPARATOR = "\x1f"

# With one of these commands the schedd builds the jobs late, and does not record how many.
_LATE = re.compile(r"(?i)(materialize_)?max_idle|max_materialize|JobMaterialize(Limit|MaxIdle)")
_LATE_BY_DEFAULT = "SUBMIT_FACTORY_JOBS_BY_DEFAULT"
# Names that are safe in a queue statement.
_PLAIN_COLUMN = re.compile(r"(?i)(?!(in|from|matching)$)[a-z]+(_[a-z]+)*[0-9]*")


@record
class Table(NamedTuple):
    """Items: a row for each, as one line of `text`."""

    columns: list[str]
    text: str
    size: int

    def rows(self) -> Iterator[list[str]]:
        return (line.split(SEPARATOR) for line in self.text.split("\n"))


def table_of(columns: list[str], rows: Iterable[Iterable[str]]) -> Table:
    """Each row gets a dummy cell at both ends, so that none looks blank or like a comment."""
    lines = [SEPARATOR.join(["x", *row, "x"]) for row in rows]
    names = ["condor_isolate_first", *columns, "condor_isolate_last"]
    return Table(names, "\n".join(lines), len(lines))


def commands_of(submit: Any) -> dict[str, str]:
    return dict(iter(submit.items()))  # Without iter(), 24.0's len() recurses for ever.


def undefined(macros: list[str], submit: Any, columns: list[str]) -> list[str]:
    """Those of HTCondor's own macros to which neither a command nor a column gives a value."""
    taken = {name.lower() for name in (*columns, *commands_of(submit))}
    return [name for name in macros if name.lower() not in taken]


def is_early_v2() -> bool:
    """Whether these are the v2 bindings of release 23 or 24.0, which mishandle items."""
    return not bindings.v1 and bindings.release().version.startswith(("23.", "24.0."))


def with_steps(submit: Any, table: Table | None, count: int) -> Table:
    """The table with a row for each job, as early releases of v2 leave $(Step) at 0."""
    if table is None:
        table = table_of([], [[]])
    added = undefined(["Step", "ItemIndex", "Row"], submit, table.columns)

    def rows(items: Table) -> Iterator[list[str]]:
        for index, row in enumerate(items.rows()):
            cells = row[1:-1]  # `table_of` adds the dummy cells again.
            for step in range(count):
                numbers = {"Step": step, "ItemIndex": index, "Row": index}
                yield cells + [str(numbers[name]) for name in added]

    return table_of([*table.columns[1:-1], *added], rows(table))


def is_late(submit: Any) -> bool:
    """Whether the description asks the schedd to build its jobs late."""
    return any(_LATE.fullmatch(name) and submit[name] for name in iter(submit.keys()))


def build_at_once(submit: Any) -> None:
    """Blank the commands that ask for late building. Deleting one crashes v1."""
    for name in filter(_LATE.fullmatch, commands_of(submit)):
        submit[name] = ""


def late_by_default() -> bool:
    """Whether the site may have v2 build late every cluster of two jobs or more. v1 never does."""
    if bindings.v1:
        return False
    return str(bindings.htcondor.param.get(_LATE_BY_DEFAULT, False)).lower() != "false"


def building_at_once() -> AbstractContextManager[None]:
    """Lift the site's default of late building."""
    return bindings.settings({_LATE_BY_DEFAULT: "false"})


def attach(submit: Any, table: Table, files: ExitStack) -> Iterator[dict[str, bytes]] | None:
    """Give v2 the table's rows, or return them for v1."""
    columns = []
    for number, name in enumerate(table.columns):
        column = name
        if not _PLAIN_COLUMN.fullmatch(name):  # such as MY.Attribute, which cannot name a column
            column = f"condor_isolate_item{number}"
            submit[name] = f"$({column})"
        columns.append(column)
    if bindings.v1:
        return (
            {name: cell.encode("utf-8", "surrogateescape") for name, cell in zip(columns, row)}
            for row in table.rows()
        )
    # Handed to v2 directly, items take time that grows with the square of their number.
    path = file_of(table.text + "\n", files)
    submit.setQArgs(f"{','.join(columns)} from {path}")
    return None


def file_of(text: str, files: ExitStack) -> str:
    """The path of a file that holds `text` until `files` is closed."""
    file = files.enter_context(open(nameless_file("items"), "wb"))
    file.write(text.encode("utf-8", "surrogateescape"))
    file.flush()
    return f"/proc/self/fd/{file.fileno()}"
