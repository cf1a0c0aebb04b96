"""The model schedd. Each of its rules names the test that shows it on a real one."""

from condor_isolate._jobs.worker.marks import JOBS, KEY
from condor_isolate._keys.worker.lookup import BROKEN_TRANSFER
from simulation.clock import EPOCH

#: The tests are in tests/integration/test_schedd_rules.py.
RULES = {
    "Nobody is answered during a transaction": "test_transaction_blocks_queries",
    "A transaction that is cut off leaves nothing": "test_closed_transaction_leaves_nothing",
    "A commit counts even if its sender is dead": "test_transaction_blocks_queries",
    "An idle transaction is dropped, and its commit is void": "test_idle_transaction_is_dropped",
    "A refused commit leaves nothing": "test_refused_commit_leaves_nothing",
    "A restart keeps what was committed, and nothing else": "test_restart_keeps_only_commits",
    "A job is in the history before it leaves the queue": "test_history_comes_before_removal",
    "After a crash, a queued job may be recorded twice": "test_record_can_be_written_twice",
    "A scan runs from the newest record, and stops silently": "test_scan_stops_silently",
    "Rotation keeps a full file, and deletes the oldest": "test_rotation_keeps_a_full_file",
    "Two rotations in one second lose a file": "test_two_rotations_in_a_second_lose_a_file",
    "With no history, a scan is an error": "test_history_off_is_an_error",
    "Only a new queue has a new birth date, and numbers afresh": "test_reinstall_makes_a_new_queue",
    "A worker's first call after a restart fails": "test_first_call_after_a_restart_fails",
    "Numbers wrap, but none that is in use is given out": "test_numbers_wrap",
    "A departure is counted, and a restart keeps the count": "test_departures_are_counted",
    "A job whose transfer breaks off is removed": "test_broken_transfer_removes_the_job",
}
IDLE_LIMIT = 20.0


class Queue:
    """One job queue. A reinstall deletes it, and makes another."""

    def __init__(self, schedd, born):
        self.schedd = schedd
        self.born = born  # on the schedd's clock
        self.jobs = []
        self.last_number = 0
        self.departures = 0  # of the user's jobs
        self.deleted_at = None
        self.largest_clock_error = 0.0  # before its birth


class Job:
    """A cluster. `call` is the user's call that made it, if any did."""

    def __init__(self, queue, ad, now, call=None):
        self.queue = queue
        self.ad = ad
        self.call = call
        self.claim = call and call.claim
        self.committed_at = now
        self.cluster = ad["ClusterId"]
        self.id = ad["GlobalJobId"]
        self.key = ad.get(KEY)
        self.label = ad.get(JOBS)
        self.is_in_kept_history = False  # whether its record outlasted its queue
        self.is_receiving = False  # whether a transfer of its files has begun
        self.was_out_of_reach = False  # A file that is lost later can bring it within reach again.

    @property
    def awaits_files(self):
        return "SUBMIT_Iwd" in self.ad and "StageInFinish" not in self.ad

    @property
    def is_broken(self):
        """Whether it is removed without having run, as its transfer broke off."""
        return "RemoveReason" in self.ad

    def __str__(self):
        return f"cluster {self.cluster} ({self.id})"


class Schedd:
    def __init__(self, name, clock, on_commit):
        self.name = name
        self.clock = clock
        self.up = True
        self.starts = 0
        self.transaction = None  # the worker that holds it
        self.clock_error = 0.0  # the sum of its wall clock's steps
        self._largest_clock_error = 0.0
        self.queue = Queue(self, self.wall_time() - clock.pick(2, 1000, 10**7))
        self.started = clock.pick(self.queue.born, self.wall_time() - 1)  # on its own clock
        self.max_number = clock.pick(2, 3, 10**9, 10**9)  # of a cluster
        self.keeps_history = clock.chance(0.9)
        self.counts_departures = clock.chance(0.8)  # Old releases do not.
        self.cap = clock.pick(2, 6, 50, 50)  # records that a scan reads
        self.file_size = clock.pick(3, 8, 100, 100)  # in records
        self.files = [[]]  # the history, oldest first
        self.rotations = clock.pick(1, 2, 2, 5, 20)  # old files that are kept
        self._rotated_at = -1.0
        self._recorded = []  # the users' jobs
        self._stalls = 0
        self._waiting = []
        self._ids = 0
        self._on_commit = on_commit
        self.fill(clock.pick(0, 0, 1, 4))

    def wall_time(self):
        return int(EPOCH + self.clock.now + self.clock_error)

    def own_ad(self):
        return {
            "Name": self.name,
            "JobQueueBirthdate": self.queue.born,
            "DaemonStartTime": self.started,
            "MyAddress": f"<host:9618?sock=schedd_{self.starts}>",
        }

    # Taking turns

    @property
    def blocked(self):
        return self.up and (self.transaction or self._stalls)

    def when_free(self, action, *arguments):
        self._waiting.append((action, arguments))

    def end_transaction(self, holder):
        if self.transaction is holder:
            self.transaction = None
            self._wake()

    def _wake(self):
        waiting = self._waiting
        self._waiting = []
        for action, arguments in waiting:  # in any order
            self.clock.after(0.002 * self.clock.random(), action, *arguments)

    # Jobs

    def commit(self, holder, attributes, call):
        """The commit arrives. Sets `holder.job` if it takes effect."""
        if self.transaction is not holder:
            return self.clock.note("void commit")
        if self._stalls:
            return self.when_free(self.commit, holder, attributes, call)
        if not call.refused:
            job = self.add_job(attributes, call)
            holder.job = job
            self.clock.note("commit", job, call)
            self._on_commit(job)
            if not job.awaits_files:
                self._let_run(job)
        holder.committed = True
        self.end_transaction(holder)

    def add_job(self, attributes, call=None):
        job = self._new_job(attributes, call)
        self.queue.jobs.append(job)
        return job

    def _new_job(self, attributes, call=None):
        queue = self.queue
        taken = {job.cluster for job in queue.jobs}
        while True:
            queue.last_number += 1
            if queue.last_number > max(self.max_number, len(taken) + 1):
                self.clock.note("numbers wrap")
                queue.last_number = 1
            if queue.last_number not in taken:  # A real schedd refuses the submit instead.
                break
        self._ids += 1
        ad = {
            "ClusterId": queue.last_number,
            "GlobalJobId": f"{self.name}#{self._ids}",
            **attributes,
        }
        ad["QDate"] = self.wall_time()
        return Job(queue, ad, self.clock.now, call)

    def _let_run(self, job):
        if self.clock.chance(0.7):
            self.clock.after(self.clock.soon(), self._finish, job)

    def end_transfer(self, job, *, is_whole):
        if is_whole:
            job.ad["StageInFinish"] = self.wall_time()
            self._let_run(job)
        else:
            self.clock.note("transfer breaks off", job)
            job.ad["RemoveReason"] = BROKEN_TRANSFER
            self.clock.after(self.clock.pick(0.001, 1), self._finish, job)

    def finish_one(self):
        """A job of the user's ends at this very moment."""
        running = [job for job in self.queue.jobs if not job.awaits_files]
        if running:
            self._finish(self.clock.pick(*running))

    def _finish(self, job):
        if job not in self.queue.jobs:
            return
        if self.blocked:
            return self.when_free(self._finish, job)
        if not self.up:
            return self.clock.after(1, self._finish, job)
        burst = 0
        if self.file_size < 10 and self.clock.chance(0.2):
            burst = self.file_size  # It leaves in the midst of a large cluster.
        self.fill(burst)
        self._record(job)
        self.fill(2 * burst)
        if self.clock.chance(0.02):
            self.clock.note("record written twice", job)
            self.restart()
            return self.clock.after(self.clock.soon() + 1, self._finish, job)
        self.clock.note("job finished", job)
        self.queue.jobs.remove(job)
        self.queue.departures += 1
        if self.clock.chance(0.3):
            self.fill(self.clock.pick(1, 3, 10))

    # The history

    def fill(self, records):
        """Other people's jobs finish."""
        for _ in range(records):
            self._record(self._new_job({}))

    def _record(self, job):
        if self.keeps_history:
            if len(self.files[-1]) >= self.file_size:
                self.clock.note("rotation")
                *old, full = self.files[-self.rotations :]
                # The clock may or may not have passed into a new second.
                if old and self.clock.now < self._rotated_at + 1 and self.clock.random() < 0.5:
                    self.clock.note("history file lost")
                    old.pop()
                self.files = [*old, full, []]
                self._rotated_at = self.clock.now
            self.files[-1].append(job)
            if job.key:
                self._recorded.append(job)
            if self._recorded:
                within_reach = self.scan()
                for each in self._recorded:
                    each.was_out_of_reach |= each not in within_reach

    def scan(self, rotating=False):
        """The records that a scan reads. If the history is `rotating`, it misses a file."""
        files = self.files
        if rotating and self.file_size < 10:
            self.clock.note("scan skips a file")
            self.fill(self.file_size + 1 - len(files[-1]))
            files = [*self.files[:-2], self.files[-1]]
        return [job for file in reversed(files) for job in reversed(file)][: self.cap]

    def remembers(self, job):
        return job in self.queue.jobs or (job in self.scan() and not job.was_out_of_reach)

    # Faults

    def restart(self):
        if self.up:
            self.clock.note("schedd killed")
            self._stop()
            self.clock.after(self._rest_of_first_second() + self.clock.soon(), self._start)

    def _rest_of_first_second(self):
        """A real schedd takes longer to restart than the second in which its queue was born."""
        return float(self.wall_time() == self.queue.born)

    def reinstall(self):
        if self.up:
            self.clock.note("schedd reinstalled")
            self._stop()
            self.queue.deleted_at = self.clock.now
            self.queue = Queue(self, born=None)
            if self.clock.chance(0.5):
                self.clock.note("history deleted")
                self.files = [[]]
            for job in self._recorded:
                job.is_in_kept_history |= any(job in file for file in self.files)
            self.clock.after(1 + self.clock.soon(), self._start)

    def _stop(self):
        self.up = False
        self.transaction = None
        self._wake()

    def _start(self):
        self.up = True
        self.starts += 1
        self.started = self.wall_time()
        if self.queue.born is None:
            self.queue.born = self.started
            self.queue.largest_clock_error = self._largest_clock_error

    def step_clock(self):
        self.clock_error += self.clock.step("the schedd's")
        self._largest_clock_error = max(self._largest_clock_error, self.clock_error)

    def seems_born_before(self, job):
        """Whether the clock was set back so far that the queue seems older than an earlier job."""
        latest_reading = EPOCH + job.committed_at + self.queue.largest_clock_error
        born = self.queue.born
        return job.queue is not self.queue and born is not None and born <= latest_reading

    def stall(self):
        self.clock.note("schedd stalled")
        self._stalls += 1
        self.clock.after(self.clock.pick(0.3, 1.05, 4, 25), self._go_on)

    def _go_on(self):
        self._stalls -= 1
        self._wake()
