"""Act on jobs and edit them: exactly those that were meant, built or not.

The schedd takes either ids or a constraint, and an id cannot carry a mark. So the clusters' own ads
are read first. They show which of the selected clusters are still queued, and which of those have
jobs that a factory has yet to build. HTCondor cannot change one such job, but only the factory,
which stands for all of them.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ..._core.wire.protocol import Ad, Replay, operation
from ..._core.worker import internals
from ..._core.worker.runtime import bindings
from ..._daemons.worker import constraints
from ..._daemons.worker.calling import Located, ScheddRef, with_schedd
from ..._daemons.worker.replays import change_jobs, rule_for
from ..._daemons.worker.selections import (
    Ids,
    JobSpec,
    Selection,
    among,
    by_cluster,
    constraint_for,
)
from . import factories
from .factories import FactoryState
from .marks import WITHDRAWN

_FIRST_TO_IGNORE_HOLD = (25, 13)  # From this release on, a factory builds no job on hold.
_SUBMITTED_ON_HOLD = 15  # a value of HoldReasonCode
# With this flag of `Schedd.edit`, which condor_qedit sets too, a constraint can match a cluster's
# own ad. A value that is set there overrides what the factory would give a job.
_EDIT_CLUSTER_ADS = 1 << 7


class _Factory(NamedTuple):
    state: FactoryState
    holds_its_jobs: bool  #: whether it builds each job on hold


class _Targets(NamedTuple):
    """The selected jobs, by the numbers that they have in the queue now."""

    procs: Ids
    factories: list[_Factory]  #: those that have yet to build one of the jobs
    gone: int  #: how many single ids were left out, as their clusters have left the queue


@operation(Replay.ONCE)
def act(schedd: ScheddRef, action: str, jobs: JobSpec, reason: str | None) -> Ad:
    """Hold, remove or otherwise act on jobs. The rule for replays depends on the action."""
    bindings.enum("JobAction", action)  # A wrong name is reported even if the schedd is down.
    if isinstance(jobs, str):
        change = partial(_act, action=action, jobs=constraints.checked(jobs), reason=reason)
    else:
        change = partial(_act_on_ids, action=action.lower(), jobs=jobs, reason=reason)
    rule = rule_for("Schedd", f"act:{action}")
    counts = change_jobs(schedd, rule, partial(constraints.of_jobs, jobs), change)
    assert counts is not None  # Only an edit may find no job.
    return counts


@operation(Replay.HARMLESS)
def withdraw(schedd: ScheddRef, jobs: list[Selection]) -> int:
    """Remove jobs in such a way that they do not count under their key. Returns how many."""
    return with_schedd(schedd, lambda found: withdraw_from(found, jobs))


def withdraw_from(found: Located, jobs: list[Selection]) -> int:
    """Raises `ValueError` if unbuilt jobs had to stay, once those that are built are removed."""
    try:
        counts = _act_on_ids(found, "remove", jobs, WITHDRAWN)
    except ValueError as error:
        _act(found, "remove", f"ProcId =!= undefined && {constraints.of_jobs(jobs)}", WITHDRAWN)
        raise ValueError("HTCondor cannot remove only some of a cluster's unbuilt jobs") from error
    if counts["TotalPermissionDenied"] or counts["TotalError"]:
        raise PermissionError("the schedd refused to remove the jobs")
    return int(counts["TotalSuccess"])


@operation(rule_for("Schedd", "edit").replay)
def edit(schedd: ScheddRef, jobs: JobSpec, attribute: str, value: str) -> int:
    """Set an attribute to an expression."""
    if isinstance(jobs, str):
        jobs = constraints.checked(jobs)
    constraints.check_syntax(value)  # The schedd would take it, and leave the attribute undefined.

    def change(found: Located) -> int:
        if isinstance(jobs, str):
            return int(found.schedd.edit(jobs, attribute, value))
        targets = _find_targets(found, jobs)
        if not targets.factories:
            return int(found.schedd.edit(_ids_or_constraint(targets.procs), attribute, value))
        for factory in targets.factories:
            _check_covers_unbuilt("edit", factory.state, targets.procs)
            _check_covers_built(found, factory.state, targets.procs)
        return _edit_with_clusters(found, _with_factories(targets), attribute, value)

    rule = rule_for("Schedd", "edit")
    edited = change_jobs(schedd, rule, partial(constraints.of_jobs, jobs), change)
    if edited is None:
        return 0
    return edited


@operation(rule_for("Schedd", "retrieve").replay)
def retrieve(schedd: ScheddRef, jobs: JobSpec) -> int:
    """Fetch the output of spooled jobs, and return how many those were."""
    constraint = constraints.of_jobs(jobs)

    def fetch(found: Located) -> int:
        ads = found.schedd.query(constraint, ["ProcId", "StageInFinish"])
        found.schedd.retrieve(constraint)
        return sum("StageInFinish" in ad for ad in ads)

    return with_schedd(schedd, fetch)


@operation(rule_for("Schedd", "reschedule").replay)
def reschedule(schedd: ScheddRef) -> None:
    """Ask the schedd to negotiate now."""
    with_schedd(schedd, lambda found: found.schedd.reschedule())


# Making the change


def _act_on_ids(found: Located, action: str, jobs: list[Selection], reason: str | None) -> Ad:
    targets = _find_targets(found, jobs)
    changed = [factory for factory in targets.factories if _changes(action, factory)]
    for factory in changed:
        _check_covers_unbuilt(action, factory.state, targets.procs)
        if action == "release" and factory.holds_its_jobs:
            raise ValueError(
                f"nothing was released: the schedd will build the other jobs of cluster "
                f"{factory.state.cluster} on hold. Release those that are built by a constraint."
            )
    if changed:
        counts = _act(found, action, _with_factories(targets._replace(factories=changed)), reason)
        if action == "remove":
            _record_removal(found, changed)
    else:
        counts = _act(found, action, _ids_or_constraint(targets.procs), reason)
    counts["TotalNotFound"] += targets.gone
    return counts


def _changes(action: str, factory: _Factory) -> bool:
    """Whether the action means anything for a job that is not built, and so is not running."""
    if action == "release":
        return factory.state.paused != 0 or factory.holds_its_jobs
    return action in ("hold", "remove")


def _act(found: Located, action: str, jobs: str | list[str], reason: str | None) -> Ad:
    arguments = [bindings.enum("JobAction", action), jobs]
    if reason and bindings.v1:
        arguments.append(reason)
    elif reason:
        arguments.append((reason, None))  # v2 drops a reason that comes alone.
    counts: Ad = found.schedd.act(*arguments)
    return counts


def _record_removal(found: Located, removed: list[_Factory]) -> None:
    """Write the removal of factories into their clusters' ads.

    The schedd itself notes it only in memory, where no query sees it. The schedd would also forget
    it in a restart, if any job of the cluster is left by then.
    """
    with suppress(Exception):  # The clusters may have left the queue already.
        paused = str(factories.REMOVED)
        _edit_with_clusters(found, _own_ads(removed), "JobMaterializePaused", paused)


def _edit_with_clusters(found: Located, constraint: str, attribute: str, value: str) -> int:
    if bindings.v1:
        flags = bindings.htcondor.TransactionFlags(_EDIT_CLUSTER_ADS)
    else:  # v2 insists on this type, whose constructor in 24.0 refuses a flag that it lacks.
        flags = int.__new__(bindings.htcondor.TransactionFlag, _EDIT_CLUSTER_ADS)
    return int(found.schedd.edit(constraint, attribute, value, flags))


# Finding out which jobs and factories are meant


def _find_targets(found: Located, selections: list[Selection]) -> _Targets:
    """Leave out the clusters whose mark no longer matches, and find the factories concerned."""
    ids: list[tuple[int, int | None]] = []
    building: dict[int, _Factory] = {}
    gone = 0
    for selection in selections:
        clusters = _cluster_ads(found, selection)
        for cluster, procs in selection.procs.items():
            if cluster in selection.marks and cluster not in clusters:
                gone += len(procs or ())
            elif procs is None:
                ids.append((cluster, None))
            else:
                ids += ((cluster, proc) for proc in procs)
        for cluster, ad in clusters.items():
            if "JobMaterializeDigestFile" in ad:
                building[cluster] = _factory(found, ad)
    selected = by_cluster(ids)
    needed = [each for each in building.values() if _must_build(each.state, selected)]
    return _Targets(selected, needed, gone)


def _cluster_ads(found: Located, selection: Selection) -> dict[int, Ad]:
    """The own ads of the selected clusters that are queued."""
    constraint = f"ProcId =?= undefined && {constraint_for(selection.whole_clusters())}"
    projection = [*factories.FIELDS, "JobMaterializeDigestFile", "HoldReasonCode"]
    options = bindings.enum("QueryOpt", "IncludeClusterAd")
    return {ad["ClusterId"]: ad for ad in found.schedd.query(constraint, projection, opts=options)}


def _factory(found: Located, ad: Ad) -> _Factory:
    asks_for_hold = ad.get("HoldReasonCode") == _SUBMITTED_ON_HOLD
    heeds_hold = internals.release_of(found.schedd) < _FIRST_TO_IGNORE_HOLD
    return _Factory(factories.state_of(ad), asks_for_hold and heeds_hold)


def _must_build(factory: FactoryState, selected: Ids) -> bool:
    """Whether one of the selected jobs is still to come from this factory."""
    if factory.finished or factory.paused == factories.REMOVED:
        return False
    procs = selected[factory.cluster]
    return procs is None or bool(factory.unbuilt(procs))


def _check_covers_unbuilt(verb: str, factory: FactoryState, selected: Ids) -> None:
    """A change to a factory reaches all its unbuilt jobs, so all of them must be selected."""
    procs = selected[factory.cluster]
    if procs is None:
        return
    unbuilt = factory.unbuilt(procs)
    if factory.total is None or len(unbuilt) < factory.total - factory.built:
        raise ValueError(
            f"no job was changed: job {factory.cluster}.{unbuilt[0]} is not built yet, and "
            f"HTCondor can {verb} such jobs only all together. Pass every job of cluster "
            f"{factory.cluster}, or only those that are built."
        )


def _check_covers_built(found: Located, factory: FactoryState, selected: Ids) -> None:
    """Jobs that are built inherit from the cluster's ad, so its edit would change them too."""
    procs = selected[factory.cluster]
    if procs is None:
        return
    others = f"ClusterId == {factory.cluster} && JobStatus != 3 && !({among('ProcId', procs)})"
    jobs = found.schedd.query(others, ["ProcId"], limit=1)
    if jobs:
        raise ValueError(
            f"no job was changed: editing the unbuilt jobs of cluster {factory.cluster} would "
            f"change job {factory.cluster}.{jobs[0]['ProcId']} too. Pass every job of the cluster."
        )


# Naming them to the schedd


def _ids_or_constraint(selected: Ids) -> str | list[str]:
    """Ids if they will do, as the schedd then also counts those that it could not change."""
    if not selected or None in selected.values():
        # The ad of a cluster would match too, and a hold would revive a factory that is removed.
        return f"ProcId =!= undefined && {constraint_for(Selection(selected, {}))}"
    return [f"{cluster}.{proc}" for cluster, procs in selected.items() for proc in procs or ()]


def _with_factories(targets: _Targets) -> str:
    """A constraint for the jobs and the factories. It covers jobs that are built meanwhile too."""
    jobs = constraint_for(Selection(targets.procs, {}))
    return f"ProcId =?= undefined ? {_own_ads(targets.factories)} : {jobs}"


def _own_ads(chosen: list[_Factory]) -> str:
    clusters = sorted(factory.state.cluster for factory in chosen)
    return f"{factories.IS_FACTORY} && {among('ClusterId', clusters)}"
