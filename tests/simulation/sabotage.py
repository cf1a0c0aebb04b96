"""Schedules in which the product lacks one of its protections.

Most replace a method of the product. Those of `Operations` replace the model's copy of a worker's
code, so they show that the protection is needed, but not that the product has it.
"""

import copy
from functools import partial

from condor_isolate._core.plans import Crash
from condor_isolate._core.scheduler import Scheduler, WorkerState
from condor_isolate._keys import store
from condor_isolate._keys.catching_up import Survey
from condor_isolate._keys.exactly_once import Submitter
from condor_isolate._keys.failover import Failover
from condor_isolate._keys.locks import KeyLock
from condor_isolate._keys.registers import RecordedRegister, Register, _Rival
from condor_isolate._keys.settling import Search
from condor_isolate._keys.store import KeyStore
from condor_isolate._keys.stores import ask
from condor_isolate._keys.worker import attempts, locking, lookup, scopes
from condor_isolate._keys.worker.lookup import Found, QueueNews
from simulation.operations import Operations
from simulation.program import Process
from simulation.schedule import Schedule

#: By the protection's name, the kind of `Schedule` that lacks it.
WITHOUT = {}

_CALM = (0.0,)
_ROUGH = (0.06, 0.12)
_REINSTALL = (("reinstall", 1), ("finish a job", 0.5))
_LOSS = (("lose store", 1),)
_FINISHING = (("finish a job", 1),) * 4
_FORGETTING = (("finish a job", 1), ("fill history", 1))
_NO_CHECK_OF_CLUSTERS = ((store, "_has_jobs_of", lambda *arguments: False),)


def without(name, place, attribute, mode="one", also=(), **narrowing):
    """Put the function in place of `place.attribute`. Its first argument is what it replaces.

    `also` has further replacements, where a second protection would catch the same fault.
    `narrowing` sets attributes of `Schedule`, so that few seeds are needed to meet the fault.
    """

    def register(function):
        real = getattr(place, attribute)

        def replacement(*arguments, **named):
            return function(real, *arguments, **named)

        if isinstance(real, property):
            replacement = property(replacement)
        settings = {"modes": (mode,), "strikes": (), "kinds": ("submit",), "slowness": 0}
        settings["schedd_counts"] = (1,)
        settings.update(narrowing, sabotage=[(place, attribute, replacement), *also])
        WITHOUT[name] = type("Sabotaged", (Schedule,), settings)
        return function

    return register


def _answering(value):
    """A plan that takes no step."""
    yield from ()
    return value


def _with_small_files(schedule):
    """A scan skips the very file that matters so seldom that chance needs this help."""
    schedd = schedule.schedd
    schedd.file_size = 8
    schedd.cap = 50
    schedd.rotations = 2
    schedd.fill(8 - len(schedd.files[-1]))  # A job's record and its anchor will be in two files.
    Schedule.run(schedule)


def _with_many_small_files(schedule):
    schedd = schedule.schedd
    schedd.file_size = 3
    schedd.cap = 50
    schedd.rotations = 20
    Schedule.run(schedule)


# Settling


@without("lookup", Submitter, "settle", risks=_ROUGH)
def _assume_failure(real, *arguments):
    return _answering(None)


@without("queue-first", Search, "_prove", risks=_ROUGH, strikes=_FINISHING)
def _read_history_first(real, search, anchor):
    insist = search._insist

    def all_but_the_queue(call):
        if call.name == "find_in_queue":
            return _answering([])
        return insist(call)

    search._insist = all_but_the_queue
    yield from real(search, anchor)
    search._add((yield from insist(lookup.find_in_queue(search._schedd, search._terms))))


@without("waiting", Scheduler, "advance", risks=_ROUGH)
def _take_dying_for_dead(real, scheduler, now):
    wake = real(scheduler, now)
    for worker in list(scheduler.workers):
        if worker.state is WorkerState.DYING and worker.request:
            scheduler.died(worker, Crash("hang"), True, now)
            worker.request = None
            scheduler.workers.append(worker)  # It leaves for good when it really dies.
            wake = now
    return wake


@without("anchor", Search, "_insist", risks=_ROUGH, strikes=_FORGETTING)
def _take_any_scan_for_proof(real, search, call):
    reply = yield from real(search, call)
    if call.name == "find_in_history":
        return reply._replace(reached_anchor=True)
    return reply


@without(
    "lost-file",
    Search,
    "_check_nothing_is_lost",
    risks=_ROUGH,
    run=_with_many_small_files,
    strikes=_FORGETTING,
)
def _take_reaching_the_anchor_for_proof(real, search, anchor):
    if anchor:
        return _answering(None)
    return real(search, anchor)


@without(
    "second-scan",
    Search,
    "_insist",
    risks=(0.12,),
    run=_with_small_files,
    strikes=_FINISHING,
)
def _scan_once(real, search, call):
    if call.name != "find_in_history":
        return (yield from real(search, call))
    if not hasattr(search, "first_scan"):
        search.first_scan = yield from real(search, call)
    return search.first_scan


# Keeping callers apart on one machine


@without("lock", KeyLock, "_take_in", "two records")
def _ignore_other_holders(real, lock, path):
    real(lock, path)
    return True


@without("folder-lock", locking, "is_locked_by_another", "sqlite", risks=_CALM, slowness=0.5)
def _see_only_the_share(real, file, offset, length):
    """A folder can only be locked for reading, so that alone keeps nobody out."""
    return length == 1


@without("lock-version", KeyLock, "_version", "two records")
def _have_one_version(real, lock):
    return b""


@without(
    "share-in-lock", attempts, "_join_lock", "sqlite", risks=(0.02,), slowness=1, interruptions=6
)
def _leave_the_lock_to_the_parent(real, share, cleanup):
    pass


# Keeping callers apart across machines


@without("comparison", KeyStore, "begin", "postgresql", also=_NO_CHECK_OF_CLUSTERS)
def _claim_whatever_has_happened(real, record, key, seen, intent, submitted, elsewhere):
    select = "SELECT max(version) FROM condor_isolate_keys WHERE scope = ? AND key = ?"
    rows = record.database.run(lambda session: session.rows(select, [intent.scope_id, key]))
    return real(record, key, rows[0][0], intent, submitted, elsewhere)


@without("waiting-for-rival", _Rival, "has_time_left", "postgresql", risks=_CALM, slowness=0.3)
def _never_wait(real, *arguments):
    return _answering(False)


@without(
    "settling-of-rival",
    RecordedRegister,
    "_settle",
    "postgresql",
    risks=_ROUGH,
    strikes=_FORGETTING,
)
def _take_rival_for_failed(real, register, schedd, intent):
    return ask(partial(register._store.end, register._key, intent, None))


@without("deadline", Process, "set_alarm", "postgresql", risks=(0.02,), interruptions=6)
def _never_die(real, process, seconds):
    pass


@without(
    "steady-clock",
    RecordedRegister,
    "_read",
    "postgresql",
    risks=_CALM,
    slowness=0.5,
    strikes=(("step database's clock", 1),),
)
def _trust_the_database_clock(real, register, schedd):
    entry = yield from real(register, schedd)
    if entry.intent is None:
        return entry
    select = (
        "SELECT count(*) FROM condor_isolate_keys "
        "WHERE version = ? AND simulated_time() < changed + seconds + 1"
    )
    run = register._store.database.run
    rows = yield from ask(
        partial(run, lambda session: session.rows(select, [entry.intent.version]))
    )
    if rows[0][0]:
        return entry
    return entry._replace(intent=entry.intent._replace(seconds=None))


@without("extension", Scheduler, "_ask_for_extensions", "postgresql", risks=_CALM, slowness=0.5)
def _never_extend(real, scheduler, now):
    for worker in scheduler.workers:
        worker.extend_at = None


@without("extension-in-intent", KeyStore, "extend", "postgresql", risks=_CALM, slowness=0.5)
def _extend_only_the_worker(real, record, key, intent, seconds):
    return real(record, key, intent, 0)


# Remembering, and catching up


@without("outcome", KeyStore, "end", "sqlite", strikes=_FORGETTING)
def _record_no_cluster(real, record, key, intent, outcome):
    real(record, key, intent, None)


def _with_a_failing_store(schedule):
    for program in schedule.programs:
        program.store_risk = 0.2
    Schedule.run(schedule)


@without(
    "one-intent",
    KeyStore,
    "begin",
    "sqlite",
    risks=(0.001,),
    kinds=("campaign",),
    run=_with_a_failing_store,
)
def _write_over_an_intent(real, record, key, seen, intent, submitted, elsewhere):
    clear = "UPDATE condor_isolate_keys SET label = NULL WHERE version = ?"
    record.database.run(lambda session: session.change(clear, [seen]))
    return real(record, key, seen, intent, submitted, elsewhere)


@without(
    "scope-of-failed-record",
    RecordedRegister,
    "_known",
    "default",
    risks=(0.001,),
    strikes=_REINSTALL,
    run=_with_a_failing_store,
)
def _carry_clusters_into_any_scope(real, register, entry):
    carried = [found for clusters in register._recorded.values() for found in clusters]
    register._recorded[register.scope] = carried
    return real(register, entry)


@without("default-record", KeyStore, "end", "default", strikes=_FORGETTING)
def _leave_remembering_to_the_schedd(real, record, key, intent, outcome):
    real(record, key, intent, None)


@without("adoption", Survey, "_lead", "sqlite", strikes=_LOSS)
def _catch_up_without_looking(real, survey, schedd, ours, entry, every):
    caller = survey._caller
    survey._caller = copy.copy(caller)
    survey._caller.plan = partial(_without_clusters, caller.plan)
    try:
        return (yield from real(survey, schedd, ours, entry, every))
    finally:
        survey._caller = caller


def _without_clusters(plan, invocation, **options):
    news = yield from plan(invocation, **options)
    return news._replace(clusters=[])


@without("catching-up-by-default", Survey, "catch_up", "two records")
def _catch_up_once(real, survey, schedd, record, scope, entry, *more):
    if entry.caught_up:
        return _answering(False)
    return real(survey, schedd, record, scope, entry, *more)


@without(
    "queue-before-counters",
    Operations,
    "keys_in_queue",
    "two records",
    risks=_CALM,
    strikes=_FINISHING,
)
def _read_counters_first(real, worker, call, target, scope, keys):
    yield from worker._check_scope(scope)
    departures = yield from worker._departures()
    clusters = yield from worker._queued_with(keys)
    return QueueNews(clusters, departures)


@without("claim-in-replaced-store", KeyStore, "begin", "postgresql", risks=_CALM, strikes=_LOSS)
def _claim_without_the_scope(real, record, key, seen, intent, submitted, elsewhere):
    select = "SELECT 1 FROM condor_isolate_scopes"
    if not record.database.run(lambda session: session.rows(select)):
        return True
    return real(record, key, seen, intent, submitted, elsewhere)


@without(
    "survey-of-replaced-store", KeyStore, "note_caught_up", "sqlite", risks=_CALM, strikes=_LOSS
)
def _trust_any_survey(real, record, entry, scope, caught_up):
    real(record, record.read(scope, scope.schedd, ""), scope, caught_up)


@without(
    "arrival-of-files",
    RecordedRegister,
    "_follow_transfers",
    "default",
    kinds=("spool",),
    risks=_ROUGH,
)
def _assume_files_arrived(real, register, schedd, clusters):
    clusters[:] = [found._replace(awaits_files=False) for found in clusters]
    return _answering(False)


# Knowing the queue and the cluster


@without("birth-date", scopes, "_scope_in", "default", risks=_CALM, strikes=_REINSTALL)
def _know_the_schedd_by_name(real, ad, user):
    return real(ad, user)._replace(born=0, first_run="")


@without(
    "earlier-queue",
    RecordedRegister,
    "_refuse_key_of_earlier_queue",
    "sqlite",
    risks=_CALM,
    strikes=_REINSTALL,
)
def _start_afresh_on_a_new_queue(real, register, entry):
    pass


@without(
    "scope-check", Operations, "_check_scope_of_attempt", "default", risks=_CALM, strikes=_REINSTALL
)
def _submit_to_any_queue(real, worker, stamp):
    return _answering(None)


@without(
    "confirming-scope", RecordedRegister, "_learn_scope", "default", risks=_CALM, strikes=_REINSTALL
)
def _take_assumed_scope_for_certain(real, register, schedd, may_assume):
    yield from real(register, schedd, may_assume=may_assume)
    return False


@without(
    "first-submit-date",
    KeyStore,
    "begin",
    "sqlite",
    risks=(0.02,),
    kinds=("campaign",),
    strikes=_REINSTALL,
    interruptions=6,
)
def _date_the_key_by_its_last_attempt(real, record, key, seen, intent, submitted, elsewhere):
    update = "UPDATE condor_isolate_keys SET submitted = ? WHERE version = ?"
    is_claimed = real(record, key, seen, intent, submitted, elsewhere)
    record.database.run(lambda session: session.change(update, [submitted, intent.version]))
    return is_claimed


@without(
    "queue-after-proof",
    Search,
    "_check_queue_is_the_same",
    "sqlite",
    risks=_ROUGH,
    strikes=_REINSTALL,
)
def _take_proof_from_any_queue(real, search):
    return _answering(None)


@without(
    "cluster-identity",
    Found,
    "identity",
    "default",
    also=_NO_CHECK_OF_CLUSTERS,
    risks=_CALM,
    kinds=("campaign",),
    strikes=_FINISHING,
)
def _know_a_cluster_by_number(real, found):
    return found.cluster, ""


# Several schedds


@without("home-at-claim", KeyStore, "begin", "postgresql", risks=_CALM, schedd_counts=(2,))
def _claim_whatever_other_schedds_have(real, record, key, seen, intent, submitted, elsewhere):
    return real(record, key, seen, intent, submitted, None)


@without(
    "attempt-elsewhere", Register, "_check_no_attempt_elsewhere", "default", schedd_counts=(2,)
)
def _trust_what_each_schedd_said(real, register, lock_version):
    pass


@without("schedd-of-token", Failover, "_named_in_token", risks=_ROUGH, schedd_counts=(2,))
def _settle_on_any_schedd(real, failover):
    return failover._first_that_answers(failover._members)
