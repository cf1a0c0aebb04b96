"""Write lists of arguments, environments and lists of files in the submit language.

What is written here goes into the digest of a key, so it is a stored format.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable

_PLAIN_WORD = re.compile(r"[\w.,:=@%+/-]+")
_DOLLARS = re.compile(r"(\$+)")
_MACRO_START = re.compile(r"\$(?=\w*\()")


class Quoted(str):
    """A value that this file wrote, which therefore parses, and has no macro in it."""

    #: Values with the same form give their jobs the same attributes. See `grouping.py`.
    form: Hashable


def arguments(texts: list[str]) -> Quoted:
    return _words(texts, form=("arguments", bool(texts)))


def environment(variables: dict[str, str]) -> Quoted:
    for name in variables:
        if not name or "=" in name:
            raise ValueError(f"{name!r} cannot be the name of an environment variable")
    # A job's environment is merged into that of its cluster's first, so it must set the same names.
    form = "environment", frozenset(variables)
    return _words((f"{name}={value}" for name, value in variables.items()), form)


def files(command: str, paths: list[str]) -> str:
    """The value of a command that lists files. Raises `ValueError` for an unwritable name."""
    for path in paths:
        if "," in path or not path or path != path.rstrip(" \t\v\f"):
            raise ValueError(
                f"{command} cannot list {path!r}: HTCondor cannot carry a name that is empty, has "
                "a comma, or ends in a space"
            )
        if "$$(" in path or "$(DOLLAR)" in path.upper():
            raise ValueError(f"{command} cannot list {path!r}: HTCondor would expand its macro")
    if not paths and "output" in command.lower():
        return '""'  # With no value at all, every new file would be transferred.
    names = []
    for path in paths:
        # HTCondor drops the spaces before a name, and the quotes around a list.
        if path[0] in '" \t\v\f':
            path = f"./{path}"
        names.append(path)
    return _MACRO_START.sub("$(DOLLAR)", ",".join(names))


def check_spoolable(path: str) -> None:
    """Refuse a path that spooling splits: HTCondor would send "a" and "b" in place of "a b"."""
    if re.search(r"[, \t]", path):
        raise ValueError(
            f"HTCondor cannot spool {path!r}, as it splits the path at each space or comma; "
            "rename it, or for an input file, list a directory that holds it"
        )


def has_macro(text: str) -> bool:
    return bool(_MACRO_START.search(text))


def hidden_from_matching(text: str) -> str:
    """The schedd replaces `$$(Name)` as a job starts, and `$$(DOLLARDOLLAR)` with `$$`."""
    return re.sub(r"\$\$(?=\$*\()", "$$(DOLLARDOLLAR)", text)


def _words(texts: Iterable[str], form: Hashable) -> Quoted:
    """Write words in HTCondor's new syntax: all within double quotes, which are doubled inside."""
    words = " ".join(map(_word, texts)).replace('"', '""')
    quoted = Quoted(f'"{words}"')
    quoted.form = form
    return quoted


def _word(text: str) -> str:
    """Put a word in single quotes, unless it needs none.

    Dollar signs stay outside the quotes. A quote then follows them, so they begin no macro.
    """
    if _PLAIN_WORD.fullmatch(text):
        return text
    if not text:
        return "''"
    pieces = []
    for piece in _DOLLARS.split(text):
        if piece and piece[0] != "$":
            piece = "'" + piece.replace("'", "''") + "'"
        pieces.append(piece)
    return "".join(pieces)
