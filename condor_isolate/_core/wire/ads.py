"""How an ad travels: as JSON, in which text that starts with NUL stands for what JSON lacks.

No ClassAd string can hold a NUL. `null` is Undefined. Where a key comes twice, the last counts.
"""

from __future__ import annotations

MARK = "\0"
TIME = "\0\0"  # followed by ISO 8601, and by an expression if that alone has the time zone
ERROR = "\0error)/"


def expression(text: str) -> str:
    """The odd ending is that of printJson's `/Expr(...)/`, which is cheaper to keep than to cut."""
    return f"\0{text})/"


def is_expression(text: str) -> bool:
    return text[:1] == MARK and text[:2] != TIME and text != ERROR


def expression_text(marked: str) -> str:
    return marked[1:-2]


def time_parts(marked: str) -> tuple[str, str]:
    """The ISO 8601 text, and the marked expression or ""."""
    iso, mark, expression = marked[len(TIME) :].partition(MARK)
    return iso, mark + expression
