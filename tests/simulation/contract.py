"""What must hold in every schedule. `Contract.excuse` and `check_commit` have the exceptions.

1. No job is doubled, on one schedd or across those of a list.
2. A success names a job that has the call's key, has its files, and belongs to this schedd: it was
   in the queue that the call met, or it ended earlier and the schedd kept its record.
3. A definite failure has queued nothing that can run.
4. An attempt, however slow, has time to commit while its program and store are well.
5. Each call is resolved once and in time, and no lock, worker or request is left in the end.
"""

import math
from collections import defaultdict

from condor_isolate import (
    CallTimeout,
    KeyStoreError,
    OutcomeUnknown,
    PoolClosed,
    ScheddUnavailable,
    WorkerCrashed,
    WorkerStartError,
)
from condor_isolate._jobs.worker import marks
from condor_isolate._keys.worker.formats import positions_in
from simulation.operations import DaemonError
from simulation.program import MAX_KILL_LAG

_DEFINITE = (
    CallTimeout,
    PoolClosed,
    WorkerCrashed,
    WorkerStartError,
    KeyStoreError,
    DaemonError,
    ScheddUnavailable,
)
_AT_THE_SAME_MOMENT = "two machines at the same moment, with no store in common"


class Contract:
    def __init__(self, schedule):
        self.jobs = []
        self._schedule = schedule
        self._clock = schedule.clock
        # By job: the records that were told of it, or gave it, each with the time of that.
        self._records = defaultdict(dict)
        self._homes = defaultdict(set)  # by key: the schedds on which two machines began it at once
        self._overlooked = defaultdict(list)  # by call: the jobs that its failure may deny

    def excuse(self, earlier, call, record, read_at):
        """Why a call that last used `record` at `read_at` may overlook an earlier job, or None."""
        schedd = earlier.queue.schedd
        is_named = self._schedule.key_store is not None
        is_same_request = earlier.call is not None and earlier.call.first is call.first
        is_other_machine = earlier.call and earlier.call.program.machine != call.program.machine
        is_other_queue = earlier.queue is not schedd.queue
        is_forgotten = not schedd.remembers(earlier)

        if not call.has_own_key:
            if is_other_queue and is_forgotten:
                return "a submit without a key, whose queue was deleted"
            return None
        if earlier.call is call:
            return None
        if is_other_queue and is_forgotten and not is_named:
            return "the default record on a new queue"
        if is_named and is_forgotten and schedd.seems_born_before(earlier):
            return "the schedd was reinstalled with its clock set back to before the submit"
        if is_other_machine and not is_named and earlier.committed_at >= call.made_at:
            return _AT_THE_SAME_MOMENT
        # A call with a list has a register for each schedd, and only some may have lost the record.
        if is_forgotten and call.did_without_record and call.choices:
            return "the record never had the job, and the schedd has forgotten it"
        if self._records[earlier].get(record, math.inf) <= read_at:
            return None

        # From here on the caller's record never had the job. The job is older than that record, or
        # it was queued through one that was lost, temporary or another caller's.
        was_lost = earlier.claim is not None and _is_lost(earlier.claim.record)
        if is_named and f"schedd {schedd.name}" in call.passed_over:
            return "a store that never had the job, and a schedd that was passed over"
        if is_forgotten and was_lost:
            return "the record was lost, and the schedd has forgotten the job"
        if is_forgotten and not is_same_request:
            return "the record never had the job, and the schedd has forgotten it"
        if is_named and was_lost and earlier.call.program.is_killed:
            if _was_lost_before_commit(earlier):
                return "a store was lost while an attempt was under way, whose program then died"
        if is_other_machine and is_named:
            if _was_lost_before_commit(earlier) or _is_lost(record):
                return "a PostgreSQL store was lost while an attempt was under way"
        return None

    def check_commit(self, job):
        for earlier in self.jobs:
            if (earlier.key, earlier.label) == (job.key, job.label) and not earlier.is_broken:
                excuse = self.excuse(earlier, job.call, job.claim.record, job.claim.at)
                schedds = {earlier.queue.schedd, job.queue.schedd}
                if len(schedds) == 2 and job.call.kind == "campaign":
                    if excuse == _AT_THE_SAME_MOMENT:
                        self._homes[job.key] |= schedds
                    elif schedds <= self._homes[job.key]:
                        excuse = "a campaign that two machines began at once is completed twice"
                assert excuse, f"{job.call} doubled {earlier}"
                self._clock.note(f"excused: {excuse}")
        self.jobs.append(job)
        self._records[job][job.claim.record] = job.claim.at

    def check_deadline(self, call):
        """The kernel is about to kill the worker of this call's attempt."""
        claim = call.claim
        if any(job.claim is claim for job in self.jobs):
            return  # It has committed, so a rival may have found its jobs and taken the key.
        # A claim is dated when its reply is heard, and the trouble may have come just before that.
        was_troubled = call.program.troubled_until >= claim.at - 0.1
        assert was_troubled or _is_lost(claim.record), f"{call} was healthy, but ran out of time"

    def check_finished(self, call):
        if call.deadline is not None:
            latest = max(call.deadline, call.program.stopped_until) + MAX_KILL_LAG + 1e-6
            assert self._clock.now <= latest, f"{call} was late"
        for position, result in enumerate(call.results):
            if isinstance(result.error, WorkerStartError):
                self._check_patience(call)
            if call.submits and result.error is None:
                self._check_success(call, position, result)
            elif isinstance(result.error, _DEFINITE):
                for job in self._jobs_for(call, position):
                    if self.excuse(job, call, call.record, self._clock.now):
                        self._overlooked[call].append(job)

    def _check_patience(self, call):
        """A pool that has had a worker waits a minute for the next, and any other only seconds."""
        program = call.program
        waited = self._clock.now - max(call.made_at, program.broken_from)
        if program.ever_started:
            self._clock.note("outage outlasts a request")
            assert waited >= 59.9, f"{call} was given up after {waited:.1f} s of an outage"
        elif not program.stopped_until:
            # A call that waits for a slow store has not asked for a worker yet.
            waited = min(waited, self._clock.now - program.troubled_until)
            assert waited < 15, f"{call} waited {waited:.1f} s for a pool that never worked"

    def _check_success(self, call, position, result):
        named = [
            job
            for job in self._jobs_for(call, position)
            if job.cluster == result.cluster and marks.of_ad(job.ad) == result.mark
        ]
        assert named, f"{call} succeeded without its job"
        job = named[-1]
        assert not job.awaits_files, f"{call} succeeded without its files"
        deleted_at = job.queue.deleted_at
        # A store that answers for a silent schedd cannot know of its reinstall.
        was_silent = f"schedd {job.queue.schedd.name}" in call.passed_over
        if deleted_at is not None and deleted_at < call.made_at and not was_silent:
            assert job.is_in_kept_history, f"{call} succeeded with {job} of another queue"
        if call is call.first and call.has_one_record:
            # It must go on giving this job.
            self._records[job].setdefault(call.record, self._clock.now)

    def _jobs_for(self, call, position):
        """The jobs with the call's key that stand for one of its clusters, and that can run."""
        return [
            job
            for job in self.jobs
            if job.key == call.attribute and not job.is_broken
            if positions_in(job.label) in ([], [position])
        ]

    def check_end(self):
        schedule = self._schedule
        for call in schedule.calls:
            if call.results is None:
                assert call.program.is_killed, f"{call} was never resolved"
                continue
            assert call.effects <= 1, f"{call} took effect twice"
            if call.fate == "cancelled":
                made = [job for job in self.jobs if job.call is call]
                assert not made and not call.effects, f"{call} was cancelled, but took effect"
            for position, result in enumerate(call.results):
                self._check_result(call, position, result.error)
        for program in schedule.programs:
            assert program.is_killed or program.scheduler.finished, "a pool did not end"
            assert not program.processes, "a worker was left behind"
        assert not schedule.kernel.openings, "a key's lock was left behind"

    def _check_result(self, call, position, error):
        if error is None:
            assert call.effects == (call.kind == "write"), f"{call} did nothing"
            return
        if self._schedule.was_calm():
            assert call.refused or call.deadline, f"{call} failed with no fault"
        if isinstance(error, OutcomeUnknown):
            assert call.kind != "query", f"{call} is a read, and cannot be in doubt"
            return
        assert isinstance(error, _DEFINITE), f"{call} raised {error!r}"
        assert not call.effects, f"{call} failed, but took effect"
        for job in self._jobs_for(call, position):
            # A campaign's other cluster can be in doubt, and its retry then queues this one too.
            if job.call and job.call.first is call.first and job.call.number <= call.number:
                assert job in self._overlooked[call], f"{call} failed, but took effect"


def _is_lost(record):
    return record is not None and record.lost_at is not None


def _was_lost_before_commit(job):
    return _is_lost(job.claim.record) and job.claim.record.lost_at <= job.committed_at
