"""Find the entries of a collection in which each entry stands for a job: items, or descriptions.

Iterating does not always give those entries. A table gives the names of its columns, a mapping
gives its keys, and a set gives another order in each process. pandas is never imported here.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_LARGEST_EXACT_INTEGER = 2**53  # in a float


def entries(given: object, argument: str) -> Iterator[object]:
    """Each entry in order, with a table's rows as dicts. `argument` is the name for errors."""
    kind = type(given).__name__
    if _is_pandas(given, "DataFrame"):
        yield from _rows(given)
        return
    if isinstance(given, Mapping):
        raise TypeError(
            f"{argument} must have an entry for each job, and cannot be one {kind}; put it in a "
            "list, or if its values are columns, pass a DataFrame or a list of rows"
        )
    is_table = hasattr(given, "columns")
    if is_table and not isinstance(given, Iterable):
        raise _unknown_table(argument, kind)
    is_single = isinstance(given, (str, bytes, bytearray, memoryview, os.PathLike))
    if is_single or not isinstance(given, Iterable):
        raise TypeError(f"{argument} must have an entry for each job, and cannot be one {kind}")
    if isinstance(given, (set, frozenset)):
        raise TypeError(
            f"{argument} cannot be a {kind}, whose order may differ in the next run, and with it "
            "the jobs' ids and what a key stands for; pass sorted(...)"
        )
    if _is_pandas(given, "Series"):
        yield from _column(given, argument)
        return
    for entry in given:
        if is_table and not isinstance(entry, Mapping):
            raise _unknown_table(argument, kind)
        yield entry


def _is_pandas(given: object, name: str) -> bool:
    """Whether `given` is of this class of pandas. It cannot be, unless pandas has been imported."""
    pandas_class = getattr(sys.modules.get("pandas"), name, None)
    return pandas_class is not None and isinstance(given, pandas_class)


def _unknown_table(argument: str, kind: str) -> TypeError:
    return TypeError(
        f"{argument} cannot be this {kind}, as only a table of pandas is read by its rows; pass "
        "a list of dicts, such as to_dicts() gives in polars and to_pylist() in pyarrow"
    )


def _column(series: Any, argument: str) -> list[object]:
    """A Series is read as a list is, which is right only for a column that has every cell."""
    if any(isinstance(label, str) for label in series.index):
        raise TypeError(
            f"{argument} is a Series with text as labels, which could be one row or a column; "
            "pass [series.to_dict()] for one job, or series.tolist() for a job for each value"
        )
    if series.isna().any():
        raise TypeError(
            f"{argument} is a Series with missing values; pass series.dropna() to leave them out"
        )
    return list(series.array)  # The Series itself would widen a float32, which changes its digits.


def _rows(table: Any) -> list[dict[object, object]]:
    """The table is read column by column, as pandas gives all the cells of a row one type."""
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"the table has several columns that are named {repeated!r}")
    columns = dict(table.items())
    for name in table.index.names:  # `set_index` and `groupby` move columns into the index.
        if name is not None and name not in columns:
            columns[name] = table.index.get_level_values(name)
    rows: list[dict[object, object]] = [{} for _ in range(len(table))]
    for name, column in columns.items():
        present = [row for row, is_missing in zip(rows, column.isna()) if not is_missing]
        for row, cell in zip(present, _present_cells(column)):
            row[name] = cell
    return rows


def _present_cells(column: Any) -> list[Any]:
    cells = list(column.dropna().array)
    # To make room for a missing cell, pandas turns a column of integers into floats.
    may_have_been_integers = column.dtype == "float64" and len(cells) < len(column)
    if may_have_been_integers and all(map(_is_exact_integer, cells)):
        return [int(cell) for cell in cells]
    return cells


def _is_exact_integer(number: float) -> bool:
    return number.is_integer() and abs(number) < _LARGEST_EXACT_INTEGER
