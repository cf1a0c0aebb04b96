"""The model schedd. Each of its rules names the test that shows it on a real one."""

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
}
IDLE_LIMIT = 20.0


class Job:
    """A cluster. `call` is the user's call that made it."""

    def __init__(self, cluster, key=None, label=None, call=None, attempt=None):
        self.cluster, self.key, self.label, self.call = cluster, key, label, call
        self.attempt = attempt
        self.was_out_of_reach = False  # A file that is lost later can bring it within reach again.


class Schedd:
    def __init__(self, clock, on_commit):
        self.clock = clock
        self.up = True
        self.starts = 0
        self.transaction = None  # the worker that holds it
        self.queue = []
        self.keeps_history = clock.random() < 0.9
        self.cap = clock.pick(2, 6, 50, 50)  # records that a scan reads
        self.file_size = clock.pick(3, 8, 100, 100)  # in records
        self.files = [[]]  # the history, oldest first
        self.rotations = clock.pick(1, 2, 2, 5, 20)  # old files that are kept
        self._rotated_at = -1.0
        self._recorded = []  # the users' jobs
        self._stalls = 0
        self._waiting = []
        self._clusters = 0
        self._on_commit = on_commit
        self.fill(clock.pick(0, 0, 1, 4))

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
        waiting, self._waiting = self._waiting, []
        for action, arguments in waiting:  # in any order
            self.clock.after(0.002 * self.clock.random(), action, *arguments)

    # Jobs

    def commit(self, holder, stamp, call):
        """The commit arrives. Sets `holder.job` if it takes effect."""
        if self.transaction is not holder:
            return self.clock.note("void commit")
        if self._stalls:
            return self.when_free(self.commit, holder, stamp, call)
        if not call.refused:
            self._clusters += 1
            holder.job = job = Job(self._clusters, stamp.key, stamp.label, call, stamp.attempt)
            self.clock.note("commit", job.cluster, call)
            self._on_commit(job)
            self.queue.append(job)
            if self.clock.random() < 0.7:
                self.clock.after(self.clock.soon(), self._finish, job)
        holder.committed = True
        self.end_transaction(holder)

    def add_job(self, key, label):
        """A job from before the schedule, which stays queued."""
        self._clusters += 1
        self.queue.append(Job(self._clusters, key, label))
        return self.queue[-1]

    def _finish(self, job):
        if self.blocked:
            return self.when_free(self._finish, job)
        if not self.up:
            return self.clock.after(1, self._finish, job)
        burst = self.file_size if self.file_size < 10 and self.clock.random() < 0.2 else 0
        self.fill(burst)  # It leaves in the midst of a large cluster.
        self._record(job)
        self.fill(2 * burst)
        if self.clock.random() < 0.02:
            self.clock.note("record written twice", job.cluster)
            self.restart()
            return self.clock.after(self.clock.soon() + 1, self._finish, job)
        self.clock.note("job finished", job.cluster)
        self.queue.remove(job)
        if self.clock.random() < 0.3:
            self.fill(self.clock.pick(1, 3, 10))

    # The history

    def fill(self, records):
        """Other people's jobs finish."""
        for _ in range(records):
            self._clusters += 1
            self._record(Job(self._clusters))

    def _record(self, job):
        if self.keeps_history:
            if len(self.files[-1]) >= self.file_size:
                self.clock.note("rotation")
                *old, full = self.files[-self.rotations :]
                # The clock may or may not have passed into a new second.
                if old and self.clock.now < self._rotated_at + 1 and self.clock.random() < 0.5:
                    self.clock.note("history file lost")
                    old.pop()
                self.files, self._rotated_at = [*old, full, []], self.clock.now
            self.files[-1].append(job)
            if job.key:
                self._recorded.append(job)
            for each in self._recorded:
                each.was_out_of_reach |= each not in self.scan()

    def scan(self, rotating=False):
        """The records that a scan reads. If the history is `rotating`, it misses a file."""
        files = self.files
        if rotating and self.file_size < 10:
            self.clock.note("scan skips a file")
            self.fill(self.file_size + 1 - len(files[-1]))
            files = [*self.files[:-2], self.files[-1]]
        return [job for file in reversed(files) for job in reversed(file)][: self.cap]

    def remembers(self, job):
        return job in self.queue or (job in self.scan() and not job.was_out_of_reach)

    # Faults

    def restart(self):
        if self.up:
            self.clock.note("schedd killed")
            self.up, self.transaction = False, None
            self._wake()
            self.clock.after(self.clock.soon(), self._start)

    def _start(self):
        self.up = True
        self.starts += 1

    def stall(self):
        self.clock.note("schedd stalled")
        self._stalls += 1
        self.clock.after(self.clock.pick(0.3, 1.05, 4, 25), self._go_on)

    def _go_on(self):
        self._stalls -= 1
        self._wake()
