"""How an ad travels: as JSON, with *marked* strings for the values that JSON lacks.

A marked string starts with NUL, which no ClassAd string can hold. It stands for an expression, a
time or the value Error. JSON's `null` is Undefined. Where a key comes twice, the last one counts.
"""

from __future__ import annotations

MARK = "\0"
#: ISO 8601 text follows. So does a marked expression, if only the expression has the time zone.
TIME = "\0\0"
ERROR = "\0error)/"


def expression(text: str) -> str:
    """Mark the text of an expression.

    The bindings' `printJson` writes `/Expr(...)/`, and that ending is cheaper to keep than to cut.
    """
    return f"\0{text})/"


def is_expression(text: str) -> bool:
    return text[:1] == MARK and text[:2] != TIME and text != ERROR


def expression_text(marked: str) -> str:
    return marked[1:-2]


def time_parts(marked: str) -> tuple[str, str]:
    """Split a marked time into its ISO 8601 text and its marked expression, which may be empty."""
    iso, mark, expression = marked[len(TIME) :].partition(MARK)
    return iso, mark + expression
