"""Check a caller's constraint, and give it a shape that every schedd can evaluate.

Recent releases evaluate an expression only to a depth of 400, and a constraint that is deeper
silently matches nothing. Each `||` or `&&` of a chain adds a level, so long chains are regrouped.

The bindings cannot take an expression apart, so this file reads a little of the ClassAd language:
its brackets, strings, comments and loosest operators. It regroups, and evaluates nothing.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from ..._core.worker.runtime import bindings
from .selections import JobSpec, Selection, by_cluster, constraint_for, constraint_for_any

_SHORT = 100  # operators up to which a constraint is left as it is
_GROUP = 20  # operands in one pair of parentheses
_MAX_DEPTH = 380
_TOKEN = re.compile(
    r"""(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|//[^\n]*|/\*.*?\*/|\|\||&&|=[?!]=|\?:|[<>=!]=|\w+|."""
)
_ARITHMETIC = {"+", "-", "*", "/", "%", "|", "&", "^", "?", "?:"}


class _Chain(NamedTuple):
    """Operands that one operator joins."""

    operator: str
    operands: list[_Text]


class _Text(NamedTuple):
    """A part of the constraint, and how deep a schedd must go to evaluate it."""

    text: str
    depth: int = 0
    chain: _Chain | None = None  #: set if the text is nothing but a chain, perhaps in parentheses


def shallow(constraint: str) -> str:
    """A constraint of the same meaning that no schedd finds too deep."""
    operators = sum(map(constraint.count, _ARITHMETIC))  # It has the signs of `||` and `&&` too.
    if operators <= _SHORT:
        return constraint
    return _regrouped(constraint)


def checked(constraint: str) -> str:
    """The constraint made `shallow`. Raises `ValueError` if it does not parse."""
    constraint = shallow(constraint)
    check_syntax(constraint)
    return constraint


def check_syntax(expression: str) -> None:
    """v2 reports a mistyped expression as it does a failure of the network."""
    try:
        bindings.classad.ExprTree(expression)
    except Exception as error:
        raise ValueError(f"{expression!r:.200} is not a ClassAd expression") from error


def of_ids(ids: list[str]) -> str:
    """A constraint for ids such as "12" and "12.0"."""
    return constraint_for(Selection(by_cluster(map(_numbers_in, ids)), {}))


def _numbers_in(job: str) -> tuple[int, int | None]:
    cluster, _, proc = job.partition(".")
    if not proc:
        return int(cluster), None
    return int(cluster), int(proc)


def of_jobs(jobs: JobSpec) -> str:
    """A constraint for the jobs of a call. Raises `ValueError` if the caller's does not parse."""
    if isinstance(jobs, str):
        return checked(jobs)
    return constraint_for_any(jobs)


def _regrouped(constraint: str) -> str:
    levels: list[list[_Text]] = [[]]  # what has been read inside each open bracket
    for token in _TOKEN.findall(constraint):
        if token in ("(", "{", "["):
            levels.append([_Text(token)])
        elif token in (")", "}", "]") and len(levels) > 1:
            opening, *pieces = levels.pop()
            levels[-1].append(_bracketed(opening.text, _expression(pieces), token))
        elif token.startswith(("//", "/*")):
            levels[-1].append(_Text(" "))
        else:
            levels[-1].append(_Text(token))
    if len(levels) > 1:
        return constraint  # It does not parse.
    whole = _expression(levels[0])
    if whole.depth > _MAX_DEPTH:
        raise ValueError(
            f"the constraint is nested {whole.depth} levels deep, and a schedd may evaluate only "
            "400; pass a list of ids, or use member()"
        )
    return whole.text


def _bracketed(opening: str, inner: _Text, closing: str) -> _Text:
    text = opening + inner.text + closing
    if opening == "(":
        return _Text(text, inner.depth + 1, inner.chain)
    return _Text(text, inner.depth + 1)


def _expression(pieces: list[_Text]) -> _Text:
    """Join what stands between two brackets, with each chain in it regrouped."""
    texts = {piece.text for piece in pieces}
    if "?:" in texts:  # Releases differ in how tightly it binds, so nothing beside it is moved.
        return _joined(pieces)
    # These bind less tightly than `||`, so they end a chain.
    for separator in (";", "=", ",", "?", ":"):
        if separator in texts:
            parts = [_expression(part) for part in _split(pieces, separator)]
            depth = max(part.depth for part in parts)
            if separator == "?":
                depth += len(parts)
            return _Text(separator.join(part.text for part in parts), depth)
    for operator in ("||", "&&"):
        if operator in texts:
            operands = []
            for operand in map(_expression, _split(pieces, operator)):
                if operand.chain and operand.chain.operator == operator:
                    operands += operand.chain.operands
                else:
                    operands.append(operand)
            return _balanced(operator, operands)._replace(chain=_Chain(operator, operands))
    return _joined(pieces)


def _split(pieces: list[_Text], separator: str) -> list[list[_Text]]:
    parts: list[list[_Text]] = [[]]
    for piece in pieces:
        if piece.text == separator:
            parts.append([])
        else:
            parts[-1].append(piece)
    return parts


def _joined(pieces: list[_Text]) -> _Text:
    solid = [piece for piece in pieces if piece.text.strip()]
    if len(solid) == 1:
        return solid[0]
    operators = sum(piece.text in _ARITHMETIC or piece.text in ("||", "&&") for piece in pieces)
    deepest = max((piece.depth for piece in pieces), default=0)
    return _Text("".join(piece.text for piece in pieces), deepest + operators + 1)


def _balanced(operator: str, operands: list[_Text]) -> _Text:
    """Both operators are associative, also where an operand is undefined or an error."""
    while len(operands) > _GROUP:
        groups = (
            _chained(operator, operands[n : n + _GROUP]) for n in range(0, len(operands), _GROUP)
        )
        operands = [_Text(f"({group.text})", group.depth + 1) for group in groups]
    return _chained(operator, operands)


def _chained(operator: str, operands: list[_Text]) -> _Text:
    text = f" {operator} ".join(operand.text for operand in operands)
    return _Text(text, max(operand.depth for operand in operands) + len(operands) - 1)
