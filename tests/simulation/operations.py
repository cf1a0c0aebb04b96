"""What a model worker does for each of the product's operations.

An operation is a generator. Wherever it yields, time passes, and its worker may crash or hang. The
schedd's ads are read by the product's own functions, but the constraints and the order of the
questions are those of the model. They must follow `_keys/worker/lookup.py` and `attempts.py`.
"""

from itertools import takewhile

from condor_isolate._core.plans import Failed
from condor_isolate._core.wire.protocol import ErrorKind
from condor_isolate._daemons.worker.calling import Introduction
from condor_isolate._daemons.worker.history import HistoryExtent
from condor_isolate._jobs.worker import marks
from condor_isolate._keys.worker import attempts, lookup, scopes
from condor_isolate._keys.worker.lookup import HistoryNews, HistoryScan, QueueNews, Transfer
from condor_isolate._submit.worker.submitting import Queued
from simulation.schedd import IDLE_LIMIT

TURN = object()  # yielded to wait until the schedd answers, or is found to be down
USER = "user@site"
_SESSION_SECONDS = 58


class DaemonError(Exception):
    """An error of the bindings."""


class Transaction:
    job = None
    sent = False
    committed = False


class Operations:
    """One worker's operations on one schedd, under the product's names. `call` is the user's."""

    def __init__(self, program, schedd):
        self.program = program
        self.clock = program.clock
        self.schedd = schedd
        self.transaction = None
        self.is_submitting = False
        self._schedd_starts = None  # which of the schedd's addresses it knows
        self._scope = None  # that of its security session
        self._session_ends_at = 0.0

    # Reaching the schedd

    def _connect(self):
        """Wait for the schedd's turn. The first call after a restart fails."""
        yield TURN
        known = self._schedd_starts
        self._schedd_starts = self.schedd.starts
        if not self.schedd.up:
            raise Failed(DaemonError("no connection"), ErrorKind.UNREACHABLE)
        if known not in (None, self.schedd.starts):
            self.clock.note("first call after a restart fails")
            raise Failed(DaemonError("old address"), ErrorKind.MOVED)
        if self.clock.chance(self.program.risk / 4):
            raise Failed(DaemonError("connection cut"), ErrorKind.SUSPECT)

    def end_session(self):
        self._session_ends_at = 0.0

    def _new_session(self):
        yield from self._connect()
        self._scope = scopes._scope_in(self.schedd.own_ad(), USER)
        self._session_ends_at = self.clock.now + _SESSION_SECONDS
        sighting = scopes.Sighting(self._scope, self.schedd.wall_time() - self.clock.now)
        yield 0.003
        return sighting

    def _check_scope(self, expected):
        if self.clock.now >= self._session_ends_at:
            yield from self._new_session()
        if self._scope != expected:
            self.clock.note("scope has changed")
            raise scopes.scope_has_changed()

    def _scan(self, *, may_skip=True):
        """A rotation can disturb any scan."""
        yield from self._connect()
        if not self.schedd.keeps_history:
            raise Failed(DaemonError("no history"), ErrorKind.HISTORY_OFF)
        rotating = may_skip and self.clock.chance(0.4)
        return self.schedd.scan(rotating)

    def _newest(self, scan):
        return next((job.id for job in scan if job not in self.schedd.queue.jobs), "")

    # Calls that concern no key

    def name_schedd(self, call, target):
        yield from ()
        return target._replace(name=self.schedd.name)

    def introduce(self, call, target):
        yield from self.ping(call, target)
        return Introduction(target._replace(name=self.schedd.name), self.schedd.name)

    def state_home(self, call):
        yield from ()
        return self.program.home

    def ping(self, call, target):
        yield from self._connect()
        yield 0.003

    query = ping

    def write(self, call):
        yield 0.003
        call.effects += 1
        yield 0.003

    def current_scope(self, call, target):
        return self._new_session()

    def birth_date(self, call, target):
        yield from self._connect()
        born = self.schedd.queue.born
        yield 0.003
        return born

    # Settling

    def newest_record(self, call, target):
        newest = self._newest((yield from self._scan()))
        yield 0.015
        return newest

    def find_in_queue(self, call, target, search):
        yield from self._connect()
        self.program.unmeasured[search.key] = True
        jobs = [job for job in self.schedd.queue.jobs if _matches(job, search)]
        clusters = _clusters(_limited(jobs, search))
        yield 0.003
        return clusters

    def find_in_history(self, call, target, search, anchor):
        scan = yield from self._scan()
        met = _limited([job for job in scan if _matches(job, search) or job.id == anchor], search)
        clusters = _clusters([job for job in met if _matches(job, search)])
        yield 0.015
        return HistoryScan(clusters, any(job.id == anchor for job in met))

    def history_limits(self, call, target):
        """Some schedds seem to have a history of the usual size, so that their anchors grow old."""
        yield from self._connect()
        schedd = self.schedd
        max_size = {3: 30_000, 8: 10**6}.get(schedd.file_size, 10**8)
        return HistoryExtent(0, 0, 50_000, max_size, schedd.rotations, False)

    def measure_history(self, call, target, anchor):
        schedd = self.schedd
        # Where a proof rests on them, the guarantees end if a rotation disturbs both measurements
        # of a search. So it then disturbs only the first.
        is_needless = bool(anchor) and schedd.rotations <= 2
        is_first = self.program.unmeasured.pop(call.attribute, False)
        scan = yield from self._scan(may_skip=is_first or is_needless)
        newer = len(list(takewhile(lambda job: job.id != anchor, scan)))
        yield 0.015
        return HistoryExtent(newer, newer, schedd.cap, schedd.file_size, schedd.rotations, False)

    def ad_of_cluster(self, call, target, cluster, mark):
        yield from ()
        return {}

    def note_withdrawn(self, call, target, key, clusters):
        yield from ()
        return clusters

    # Catching up

    def keys_in_queue(self, call, target, scope, keys):
        yield from self._check_scope(scope)
        clusters = yield from self._queued_with(keys)
        departures = yield from self._departures()
        return QueueNews(clusters, departures)

    def _queued_with(self, keys):
        yield from self._connect()
        jobs = [job for job in self.schedd.queue.jobs if keys is None or job.key in keys]
        clusters = _keyed_clusters(jobs)
        yield 0.003
        return clusters

    def _departures(self):
        if not self.schedd.counts_departures:
            return None
        yield from self._connect()
        departures = str(self.schedd.queue.departures)
        self.clock.note("departures counted")
        yield 0.003
        return departures

    def keys_in_history(self, call, target, scope, after):
        yield from self._check_scope(scope)
        scan = yield from self._scan(may_skip=False)  # A real worker notices, and scans again.
        newer = takewhile(lambda job: job.id != after, scan)
        news = HistoryNews(_keyed_clusters(newer), self._newest(scan))
        yield 0.015
        return news

    # Submitting

    def submit(self, call, target, stamp, jobs):
        self.is_submitting = True
        with attempts._guarding(stamp.guard):
            yield 0.001
            if call.producer_seconds:
                self.clock.note("slow credential producer")
                yield call.producer_seconds
            yield from self._check_scope_of_attempt(stamp)
            job = yield from self._transact(call, stamp, jobs.spool)
            yield 0.001
        return Queued(job.cluster, 0, 1, None)

    def _check_scope_of_attempt(self, stamp):
        if stamp.scope is not None:
            yield from self._check_scope(stamp.scope)

    def _transact(self, call, stamp, spools):
        clock = self.clock
        schedd = self.schedd
        risk = self.program.risk
        yield from self._connect()
        transaction = Transaction()
        schedd.transaction = self.transaction = transaction
        clock.after(IDLE_LIMIT, schedd.end_transaction, transaction)
        yield 0.002
        if schedd.transaction is not transaction and clock.chance(0.5):  # or else at the commit
            if schedd.up:
                raise Failed(DaemonError("dropped"), ErrorKind.SUSPECT)
            raise Failed(DaemonError("dropped"), ErrorKind.UNREACHABLE)
        transaction.sent = True
        delay = 0.001
        if clock.chance(2 * risk):
            clock.note("late commit")
            delay = clock.pick(0.1, 1.5, 5, 26)
        attributes = stamp.attributes()
        if spools:
            attributes["SUBMIT_Iwd"] = "/"
        clock.after(delay, schedd.commit, transaction, attributes, call)
        yield 0.002
        is_lost = clock.chance(3 * risk)
        if not is_lost:
            yield TURN
        if is_lost or not transaction.committed:
            clock.note("reply lost")
            raise Failed(DaemonError("cannot commit"), ErrorKind.IN_DOUBT)
        if call.refused:
            raise Failed(DaemonError("requirement not met"), ErrorKind.REFUSED)
        return transaction.job

    # Spooling

    def _job_with(self, cluster, mark):
        yield from self._connect()
        for job in self.schedd.queue.jobs + self.schedd.scan():
            if job.cluster == cluster and marks.of_ad(job.ad) == mark:
                return job
        return None

    def transfer_of(self, call, target, cluster, mark):
        job = yield from self._job_with(cluster, mark)
        if job is None:
            return None
        transfer = Transfer(not job.awaits_files, job.is_broken)
        yield 0.003
        return transfer

    def spool(self, call, target, selection):
        """Transfers of one cluster take turns, here even if they come from two machines."""
        ((cluster, mark),) = selection.marks.items()
        while True:
            job = yield from self._job_with(cluster, mark)
            if job is None:
                raise Failed(DaemonError("no such cluster"), ErrorKind.FORGOTTEN)
            if job.is_broken:
                raise Failed(DaemonError("removed"), ErrorKind.EARLIER_SPOOL_FAILED)
            if not job.awaits_files:
                return
            if not job.is_receiving:
                break
            yield 0.5
        job.is_receiving = True
        is_whole = False
        try:
            yield 0.01
            is_whole = not self.clock.chance(2 * self.program.risk)
        finally:  # The worker's death also comes here.
            self.schedd.end_transfer(job, is_whole=is_whole)
        yield 0.003
        if not is_whole:
            raise Failed(DaemonError("transfer cut"), ErrorKind.SPOOL_FAILED)


def _matches(job, search):
    if job.is_broken or job.key != search.key or search.label not in (None, job.label):
        return False
    return search.user is not None or search.attempt in (None, job.ad.get(marks.ATTEMPT))


def _limited(jobs, search):
    if search.every:
        return jobs
    return jobs[:1]


def _clusters(jobs):
    return lookup._clusters([job.ad for job in jobs], keeps_ads=False)


def _keyed_clusters(jobs):
    ads = [job.ad for job in jobs if marks.USER in job.ad and not job.is_broken]
    return lookup._keyed_clusters(ads)
