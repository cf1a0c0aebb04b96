"""Sets of job ids, and constraints that match them.

A constraint must be short, as the history's passes through a command line. It must be shallow, as
a schedd evaluates only to a depth of 400. And it must be quick, as the schedd tries it on every
job. So it is a binary search, which ends in a range or in a short list.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Optional

#: The procs of each cluster, in rising order. None stands for all of them.
Ids = dict[int, Optional[list[int]]]

_LONGEST_LIST = 100


def by_cluster(jobs: Iterable[tuple[int, int | None]]) -> Ids:
    """Gather pairs of a cluster and a proc. A proc of None stands for the whole cluster."""
    procs: dict[int, set[int]] = {}
    whole = []
    for cluster, proc in jobs:
        if proc is None:
            whole.append(cluster)
        else:
            procs.setdefault(cluster, set()).add(proc)
    return {**{cluster: sorted(each) for cluster, each in procs.items()}, **dict.fromkeys(whole)}


def pairs(ids: Ids) -> set[tuple[int, int]]:
    """The cluster and proc of each job that is listed by itself."""
    return {(cluster, proc) for cluster, procs in ids.items() for proc in procs or ()}


def constraint_for(ids: Ids) -> str:
    """Matches exactly these jobs."""
    return _search(sorted(ids), ids) if ids else "false"


def _search(clusters: list[int], ids: Ids) -> str:
    procs = ids[clusters[0]]
    if all(ids[cluster] == procs for cluster in clusters):
        return among("ClusterId", clusters) + (f" && {among('ProcId', procs)}" if procs else "")
    half = len(clusters) // 2
    lower, upper = _search(clusters[:half], ids), _search(clusters[half:], ids)
    return f"(ClusterId < {clusters[half]} ? {lower} : {upper})"


def among(attribute: str, numbers: list[int]) -> str:
    """Matches if `attribute` is one of `numbers`, which must be distinct and in rising order."""
    first, last = numbers[0], numbers[-1]
    if first == last:
        return f"{attribute} == {first}"
    if last - first + 1 == len(numbers):
        return f"{attribute} >= {first} && {attribute} <= {last}"
    if len(numbers) <= _LONGEST_LIST:
        return f"member({attribute}, {{{','.join(map(str, numbers))}}})"
    half = len(numbers) // 2
    lower, upper = among(attribute, numbers[:half]), among(attribute, numbers[half:])
    return f"({attribute} < {numbers[half]} ? {lower} : {upper})"
