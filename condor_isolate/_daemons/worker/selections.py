"""Sets of jobs, and constraints that match exactly those jobs.

A schedd gives a cluster's number out again, so a number does not identify a cluster. A *mark* does:
it is a short constraint that the cluster's ads satisfy, and those of other clusters with that
number do not. An id with no mark stands for whichever job has its number.

A constraint must be short, as the history's passes through a command line. It must be shallow, as
a schedd evaluates only to a depth of 400. And it must be quick, as the schedd tries it on every
job. So it is a binary search, which ends in a range or in a short list.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Optional, Union

from ..._core.wire.values import record

#: The procs of each cluster, in rising order. None stands for all of them.
Ids = dict[int, Optional[list[int]]]

NO_MARK = ""
_LONGEST_LIST = 100


@record
class Selection(NamedTuple):
    """Jobs of one schedd. Two clusters that share a number must be in separate selections."""

    procs: Ids
    marks: dict[int, str]  #: by cluster, for those that have one

    def only(self, jobs: Iterable[tuple[int, int]]) -> Selection:
        """The selection of some of these jobs."""
        return Selection(by_cluster(jobs), self.marks)

    def whole_clusters(self) -> Selection:
        """The selection of every cluster that has one of these jobs."""
        return Selection(dict.fromkeys(self.procs), self.marks)


#: The jobs that a call is about: a constraint, or the jobs of any of some selections.
JobSpec = Union[str, list[Selection]]


def by_cluster(jobs: Iterable[tuple[int, int | None]]) -> Ids:
    """Gather pairs of a cluster and a proc. A proc of None stands for the whole cluster."""
    procs: dict[int, set[int]] = {}
    whole = []
    for cluster, proc in jobs:
        if proc is None:
            whole.append(cluster)
        else:
            procs.setdefault(cluster, set()).add(proc)
    ids: Ids = {cluster: sorted(each) for cluster, each in procs.items()}
    ids.update(dict.fromkeys(whole))
    return ids


def pairs(ids: Ids) -> set[tuple[int, int]]:
    """The cluster and proc of each job that is listed by itself."""
    return {(cluster, proc) for cluster, procs in ids.items() for proc in procs or ()}


def constraint_for(selection: Selection) -> str:
    """Matches exactly these jobs, and the ads of the clusters that are selected whole."""
    if not selection.procs:
        return "false"
    return _search(sorted(selection.procs), selection)


def constraint_for_any(selections: Sequence[Selection]) -> str:
    """Matches the jobs that are in any of the selections."""
    if not selections:
        return "false"
    if len(selections) == 1:
        return constraint_for(selections[0])
    half = len(selections) // 2
    return f"({constraint_for_any(selections[:half])} || {constraint_for_any(selections[half:])})"


def _search(clusters: list[int], selection: Selection) -> str:
    """Halve the clusters until all in one half have the same procs and the same mark."""
    procs = selection.procs[clusters[0]]
    mark = selection.marks.get(clusters[0])
    if all(selection.procs[c] == procs and selection.marks.get(c) == mark for c in clusters):
        terms = [among("ClusterId", clusters)]
        if procs:
            terms.append(among("ProcId", procs))
        if mark:
            terms.append(mark)
        return " && ".join(terms)
    half = len(clusters) // 2
    lower = _search(clusters[:half], selection)
    upper = _search(clusters[half:], selection)
    return f"(ClusterId < {clusters[half]} ? {lower} : {upper})"


def among(attribute: str, numbers: list[int]) -> str:
    """Matches if `attribute` is one of `numbers`, which must be distinct and in rising order."""
    first = numbers[0]
    last = numbers[-1]
    if first == last:
        return f"{attribute} == {first}"
    if last - first + 1 == len(numbers):
        return f"{attribute} >= {first} && {attribute} <= {last}"
    if len(numbers) <= _LONGEST_LIST:
        return f"member({attribute}, {{{','.join(map(str, numbers))}}})"
    half = len(numbers) // 2
    lower = among(attribute, numbers[:half])
    upper = among(attribute, numbers[half:])
    return f"({attribute} < {numbers[half]} ? {lower} : {upper})"
