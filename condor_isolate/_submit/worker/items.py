"""Work out which jobs a submit queues, and give the bindings' `Submit` their items.

Items come from the caller as a `Table`, or from the queue statement of the submit language:

    queue [count] [variables] [in | from | matching] [kind] [slice] [items, a file or a command]

`resolve` parses that, and gives the count and the rows that condor_submit would queue. The bindings
would queue other jobs: v1 ignores the count and renumbers a slice, v2 fails on a blank row or
queues its neighbour again, and 24.0 keeps one letter of each item. The bindings are still what
expands macros, evaluates the count, matches files and reads tables.

Releases also differ in how they take rows, and in when they build jobs late. The functions here
work with every release.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NamedTuple

from ..._core.wire.values import record
from ..._core.worker import internals
from ..._core.worker.runtime import bindings
from ..._core.worker.scratch import nameless_file
from ..._keys.worker.formats import digest
from .language import SPACE, logical_lines, queue_statements

#: An undefined macro expands to nothing, but keeps the parser away from what is next to it.
NOTHING = "$(condor_isolate_empty)"
#: Between the cells of a row of items. With it, HTCondor splits at no comma or space.
SEPARATOR = "\x1f"

# With one of these commands the schedd builds the jobs late, and does not record how many.
_LATE = re.compile(r"(?i)(materialize_)?max_idle|max_materialize|JobMaterialize(Limit|MaxIdle)")
_LATE_BY_DEFAULT = "SUBMIT_FACTORY_JOBS_BY_DEFAULT"
# Names that are safe in a queue statement.
_PLAIN_COLUMN = re.compile(r"(?i)(?!(in|from|matching)$)[a-z]+(_[a-z]+)*[0-9]*")
_SLICE = r"\[[-+\d :]*\]"
_TABLE = r"""table(?:\((?:[^()'"]|'[^']*'|"[^"]*")*\)|(?=\s))"""
_STATEMENT = (
    r"(?is)(?P<head>.*?)(?<!\S)(?P<keyword>in|from|matching)(?=[\s(])\s*"
    rf"(?:(?:(?P<kind>(?:files|dirs|any)(?=[\s(])|{_TABLE})|(?P<slice>{_SLICE})(?=\S*[\s(]))\s*)*"
    r"(?P<source>.*)"
)
_START_STOP_STEP = r"\[([-+]?\d+)?(?::([-+]?\d+)?(?::(\+?0*[1-9]\d*)?)?)?\]"
_VARIABLES = r"(?:^|\s)[A-Za-z_][\w.,\s]*$"
_BETWEEN_WORDS = re.compile(r"[, \t]+")
_BETWEEN_CELLS = re.compile(r"[, \t][ \t]*")
_QUOTED = r"'((?:[^']|'')*)'"

#: The names of the columns, and the rows.
_Items = tuple[list[str], list[list[str]]]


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
    return not bindings.v1 and bindings.release().series <= (24, 0)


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


class Statement(NamedTuple):
    """So many jobs for each row, or in all if the statement has no variables."""

    count_each: int
    columns: tuple[str, ...] = ()
    rows: tuple[list[str], ...] = ()

    @property
    def jobs(self) -> int:
        if self.columns:
            return self.count_each * len(self.rows)
        return self.count_each

    def table(self) -> Table:
        return table_of(list(self.columns), self.rows)

    def digest(self, *more: object) -> str:
        """Identifies these jobs, with `more`, in `RESOLVED`. A stored format: never change it."""
        return digest([self.count_each, [name.lower() for name in self.columns], self.rows, more])


def resolve(submit: Any, written: str, text: str | None, count: int | None) -> Statement:
    """Resolve `written`, which is what follows "queue" on its line. `count` overrides its number.

    Items that stand below that line are taken from `text`, the whole description. If `text` is
    None, they are taken from `submit`.
    """
    statement = _expanded(submit, written).strip()
    parts = re.fullmatch(_STATEMENT, statement)
    if not parts:
        return Statement(count or _count(statement, statement))
    if not count:
        count = _count(re.sub(_VARIABLES, "", parts["head"]), statement)
    columns, rows = _items(parts, text, submit)
    if len(columns) > 1:  # A spreadsheet saves a blank row as commas.
        rows = [row for row in rows if "".join(row).strip(", \t")]
    if parts["slice"]:
        columns, rows = _sliced(parts["slice"], columns, rows, submit)
    return Statement(count, tuple(columns), tuple(rows))


def _items(parts: re.Match[str], text: str | None, submit: Any) -> _Items:
    """All the items of a statement that has matched `_STATEMENT`."""
    keyword = parts["keyword"].lower()
    kind = parts["kind"] or ""
    is_table = kind.lower().startswith("table")
    if is_table:
        keyword_of_kind = "from"
    else:
        keyword_of_kind = "matching"
    if kind and keyword != keyword_of_kind:
        raise ValueError(f"in 'queue {parts.string}', {kind!r} cannot follow {keyword!r}")

    lines = _lines(keyword, parts["source"], text, submit)
    if keyword != "from":
        lines = [word for line in lines for word in _BETWEEN_WORDS.split(line) if word]
    if keyword == "matching" and lines:
        lines = _matches(submit, kind, lines)
    if is_table and lines:
        return _table(f"{parts['head']} from {kind}", lines)
    columns = _variables(parts["head"])
    return columns, [_cells(line, len(columns)) for line in lines]


def _variables(head: str) -> list[str]:
    """The names that end `head`, which is all that stands before the keyword."""
    named = re.search(_VARIABLES, head)
    if not named:
        return ["Item"]
    return named[0].replace(",", " ").split()


def _expanded(submit: Any, statement: str) -> str:
    if "$" not in statement:
        return statement
    probe = bindings.htcondor.Submit()
    probe.update(commands_of(submit))
    probe["condor_isolate_queue"] = f"x{statement}"  # The bindings fail on an empty result.
    return str(probe.expand("condor_isolate_queue")[1:])


def _count(number: str, statement: str) -> int:
    number = number.strip() or "1"
    count: Any
    try:
        if number.isdigit():  # An expression cannot begin with a zero, but a plain number can.
            count = int(number)
        else:
            count = bindings.classad.ExprTree(number).eval()
    except Exception:
        count = None
    if type(count) not in (int, float):
        raise ValueError(f"in 'queue {statement}', {number!r} is not a number of jobs")
    if count < 1:
        raise ValueError(f"'queue {statement}' asks for no jobs")
    return int(count)


def _lines(keyword: str, source: str, text: str | None, submit: Any) -> list[str]:
    """The lines that hold the items, wherever they stand. None of them is blank."""
    if source.startswith("(") and source.endswith(")"):
        lines = [source[1:-1]]
    elif source.startswith("("):
        if text is None:
            lines = _listed(submit)
        else:
            lines = [source[1:], *_below_statement(text)]
    elif keyword != "from":
        lines = [source]
    else:
        if source.endswith("|"):
            data = _output_of(source[:-1].strip())
        else:
            data = _content_of(source)
        if b"\0" in data:
            raise ValueError(f"the items from {source!r} have a NUL character; save them as UTF-8")
        # Bytes that are not UTF-8, as in a file's name, reach the job as they are.
        lines = _joined(data.decode("utf-8-sig", "surrogateescape"))
    return [line.strip(SPACE) for line in lines if line.strip()]


def _joined(text: str) -> list[str]:
    """The lines of `text` as HTCondor joins them, whichever line ends it has."""
    return logical_lines(re.sub(r"\r\n?", "\n", text))


def _below_statement(text: str) -> list[str]:
    """The lines between the queue statement and its closing parenthesis, without comments."""
    start = min(queue_statements(text), default=len(text))
    below = text[start:]
    lines = [line for line in _joined(below)[1:] if not line.startswith("#")]
    for number, line in enumerate(lines):
        if line.lstrip().startswith(")"):
            return lines[:number]
    raise ValueError("the items below the queue statement must end with a line that has only ')'")


def _content_of(name: str) -> bytes:
    if name == "-":
        raise ValueError("a queue statement cannot read standard input here; pass itemdata=")
    with open(name, "rb") as file:
        return file.read()


def _output_of(command: str) -> bytes:
    """Run a command, which is written as `arguments` is. Like condor_submit, ignore its status."""
    import subprocess  # Few workers need it, and all must start quickly.

    words = command.split()
    if command.startswith('"') and command.endswith('"'):
        quoted = re.finditer(rf"(?:{_QUOTED}|\S)+", command[1:-1].replace('""', '"'))
        words = [re.sub(_QUOTED, lambda m: m[1].replace("''", "'"), word[0]) for word in quoted]
    if not words:
        raise ValueError("the queue statement has no command before its '|'")
    return subprocess.run(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE).stdout


def _matches(submit: Any, kind: str, patterns: list[str]) -> list[str]:
    """The files or directories that match the patterns."""
    probe = bindings.htcondor.Submit("\n".join([f"queue x matching {kind} (", *patterns, ")\n"]))
    probe.update(commands_of(submit))  # Some commands say what matches.
    return _listed(probe)


def _listed(submit: Any) -> list[str]:
    """The items that the bindings find for the statement of `submit`, as lines."""
    try:
        if is_early_v2():
            return internals.raw_items(submit)
        lines = []
        for item in submit.itemdata() or ():
            if not isinstance(item, str):
                item = SEPARATOR.join(item.values())
            lines.append(item)
        return lines
    except UnicodeDecodeError as error:
        if bindings.v1:
            raise ValueError(f"v1 cannot match {error.object!r}, as it is not UTF-8") from None
        return os.fsdecode(error.object).split("\n")  # v2 decodes the whole list at once.


def _table(statement: str, lines: list[str]) -> _Items:
    """Have the bindings read `lines` as the table of a `from table` statement."""
    rows = []
    with ExitStack() as files:
        # With a line end, the last line would lose a backslash that it has kept so far.
        file = file_of("\n".join(lines), files)
        items = bindings.htcondor.Submit(f"queue {statement} {file}\n").itemdata()
        for item in items or ():
            if isinstance(item, str):
                item = {"Item": item}
            rows.append(item)
    if not rows:
        return ["Item"], []
    columns = list(rows[0])
    return columns, [[row.get(column, "") for column in columns] for row in rows]


def _cells(line: str, width: int) -> list[str]:
    """The last variable takes the rest of the line, and those beyond its end are empty."""
    if SEPARATOR in line:
        cells = [cell.strip(SPACE) for cell in line.split(SEPARATOR)[:width]]
    elif width > 1:
        cells = _BETWEEN_CELLS.split(line, width - 1)
    else:
        cells = [line]
    return cells + [""] * (width - len(cells))


def _sliced(written: str, columns: list[str], rows: list[list[str]], submit: Any) -> _Items:
    """The chosen rows, with columns for the macros that give a row's place among all of them."""
    numbers = re.fullmatch(_START_STOP_STEP, written.replace(" ", ""))
    if not numbers:
        raise ValueError(f"{written} must be [start:stop:step], with a step of 1 or more")
    start, stop, step = map(_optional_int, numbers.groups())
    chosen = range(len(rows))[start:stop:step]
    added = undefined(["ItemIndex", "Row"], submit, columns)
    return columns + added, [rows[index] + [str(index)] * len(added) for index in chosen]


def _optional_int(digits: str | None) -> int | None:
    if digits is None:
        return None
    return int(digits)
