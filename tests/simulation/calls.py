"""One call of the API, which runs the product's own plan for it."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from condor_isolate._core.client import Client, Snapshot
from condor_isolate._core.options import Options
from condor_isolate._core.plans import Call, Lane, Request
from condor_isolate._core.wire.protocol import Invocation, Replay
from condor_isolate._daemons.schedd_caller import ScheddCaller
from condor_isolate._keys.exactly_once import Submitter
from condor_isolate._keys.worker import formats
from condor_isolate._submit import single
from condor_isolate._submit.campaign import Campaign
from condor_isolate._submit.worker import submitting

LABEL = formats.label(formats.digest("the job"))


class Result(NamedTuple):
    """What a call gave for one cluster: an id or an error."""

    cluster: int | None = None
    mark: str | None = None
    error: Exception | None = None


class Claim(NamedTuple):
    """The reservation of a key for one attempt."""

    record: object  #: where its intent was written; None for a random key
    at: float


class ModelClient(Client):
    """What the requests of one process share."""

    supervisor = None

    def __init__(self, schedule):
        self.policy = schedule.policy
        self.options = Options(key_store=schedule.key_store)
        self._caches = {}


class UserCall(ScheddCaller):
    """It is both the request's `Caller` and its sink.

    Its `kind` is "submit", "spool", "campaign" (of two clusters), "query" or "write".
    """

    what = ""
    where = None
    _of_ids = None

    def __init__(self, schedule, program, kind, key, retry_of):
        """With `retry_of`, the `key` is the token of that call's `OutcomeUnknown`."""
        clock = schedule.clock
        self.schedule = schedule
        self.program = program
        self.kind = kind
        self.key = key
        self.number = len(schedule.calls) + 1
        self.label = str(self)
        self.made_at = clock.now
        self.first = self  # the call that a token first came from
        self.refused = clock.chance(0.04)  # whether the schedd refuses its jobs
        self.client = program.client
        if retry_of:
            self.first = retry_of.first
            self.refused = retry_of.refused
            if clock.chance(0.5):
                self.client = ModelClient(schedule)  # as after a restart

        self.policy = schedule.policy
        self.lane = Lane("schedd")
        self._snapshot = [Snapshot(b"", "", 0)]
        if clock.chance(0.1):
            self.snapshot = Snapshot(b"", "another identity", 0)
        self.deadline = None
        if clock.chance(0.15):
            self.deadline = clock.now + 0.05 + clock.soon()
        self.hang_timeout = schedule.hang_timeout
        self.producer_seconds = 0
        if clock.chance(schedule.slowness):
            self.producer_seconds = clock.pick(5, 17, 30)
            self.hang_timeout = 40

        self.fate = "waiting"
        self.own_request = None
        self.attribute = None  # the key, as its jobs have it
        self.results = None  # one for each of its clusters, once it has finished
        self.effects = 0  # of a write
        self.record = None  # the record of keys that it last used
        self.has_one_record = True  # False once it has met a second one, or a temporary one
        self.claim = None  # that of its last attempt
        self._campaign = None
        self.did_without_record = False
        self.passed_over = set()  # schedds, by their names for operators
        self.user_call = self  # A copy that is aimed at one schedd still stands for this call.
        if self.submits and len(schedule.schedds) > 1:
            self.choose_among(
                sorted((each.name for each in schedule.schedds), key=lambda _: clock.random())
            )

    @property
    def submits(self):
        return self.kind not in ("query", "write")

    @property
    def has_own_key(self):
        return self.first.key is not None

    def make_request(self):
        mutex = None
        if self.submits:
            plan, submitter = self._plan_to_submit()
            submitter.register.expect_look()
            mutex = submitter.key.id
            self.attribute = submitter.key.attribute
        elif self.kind == "query":
            self.lane = Lane(self.schedule.clock.pick("schedd", "collector"))
            plan = self.plan(Invocation("", "query", Replay.READ, (None,), {}))
        else:
            self.lane = None
            plan = self.plan(Invocation("", "write", Replay.ONCE, (), {}))
        self.own_request = self.request(plan, self, mutex)
        return self.own_request

    def _plan_to_submit(self):
        if self.kind == "campaign":
            self._campaign = Campaign(self, self.key, None, False, False)
            self._campaign.add({"executable": "first"})
            self._campaign.add({"executable": "second"})
            return self._campaign.plan([[0], [1]]), self._campaign.submitter
        spools = self.kind == "spool"
        submitter = Submitter(self, self.key, spools=spools)
        attempt = partial(submitting.submit, jobs=submitting.Jobs("", spool=spools))
        return single._queue_and_spool(submitter, attempt, LABEL, spools, None, None), submitter

    def use_record(self, record, is_temporary):
        if is_temporary and self.has_own_key:
            self.schedule.clock.note("temporary record")
            self.did_without_record = True
            was_troubled = self.program.troubled_until >= self.made_at
            assert was_troubled, f"{self} did without a record that had not failed"
        if is_temporary or self.record not in (None, record):
            self.has_one_record = False
        self.record = record

    # As a `Caller`

    def call(self, invocation):
        if invocation.name == "submit":  # The key was reserved by the last use of a record.
            self.user_call.claim = Claim(self.user_call.record, self.schedule.clock.now)
        frame = (invocation, self.user_call)
        identity = self.snapshot.identity
        return Call(frame, None, identity=identity, hang_timeout=self.hang_timeout, lane=self.lane)

    def request(self, plan, sink, mutex=None):
        if self.label == "history":
            self.schedule.clock.note("anchor renewed by a request of its own")
        now = self.schedule.clock.now
        details = {"label": self.label, "lane": self.lane, "deadline": self.deadline}
        return Request(plan, sink, mutex=mutex, made_at=now, **details)

    # As a sink

    def begin(self):
        if self.fate == "waiting":
            self.fate = "running"
        return self.fate == "running"

    def finish(self, value, error):
        assert self.results is None, f"{self} was resolved twice"
        if self.fate == "cancelled":
            self.results = []
        elif self._campaign:
            self._campaign.finish(value, error)
            self.results = [_result_of(future) for future in self._campaign.futures]
        elif self.submits and error is None:
            self.results = [Result(value.cluster(), value._origin.mark)]
        else:
            self.results = [Result(error=error)]
        self.schedule.finished(self)

    def __str__(self):
        return f"{self.kind} #{self.number}"


def _result_of(future):
    error = future.exception(timeout=0)
    if error:
        return Result(error=error)
    job = future.result()
    return Result(job.cluster, job._origin.mark)
