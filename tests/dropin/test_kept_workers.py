"""Transactions and objects that keep a worker cannot fill the machine with processes."""

import json

import pytest

from condor_isolate import PoolFull
from condor_isolate._core import scheduler
from condor_isolate._core.plans import Call, Lease, Reply, Request
from support import run_program


@pytest.mark.v1
def test_live_transactions_wait_for_each_other(condor, tag):
    """Thirty threads each commit one, and the pool needs only one more process for that."""
    program = f"""
        import json, psutil
        from concurrent.futures import ThreadPoolExecutor
        from condor_isolate import htcondor
        schedd, counts = htcondor.Schedd(), []
        job = {{"executable": "/bin/true", "hold": "true", "MY.Turn": '"{tag}"'}}
        def submit(_):
            with schedd.transaction() as transaction:
                counts.append(len(psutil.Process().children()))
                return htcondor.Submit(job).queue(transaction)
        with ThreadPoolExecutor(30) as threads:
            print(json.dumps([list(threads.map(submit, range(30))), max(counts)]))
    """
    clusters, most = json.loads(run_program(program).stdout)
    queued = condor.jobs(f'Turn == "{tag}"', ["ClusterId"])
    assert sorted(ad["ClusterId"] for ad in queued) == sorted(clusters)
    assert most <= 6  # two, the spare, the transaction's, and some for calls that stalled


@pytest.mark.v1
def test_objects_beyond_the_limit_are_refused(tmp_path):
    """The error says what to do, and doing it makes room."""
    program = """
        import condor_isolate
        from condor_isolate import htcondor
        from condor_isolate._core import scheduler
        scheduler.MAX_LEASES = 2
        claims = []
        try:
            while len(claims) < 5:
                claims.append(htcondor.Claim())
        except condor_isolate.PoolFull as error:
            print(len(claims), error)
        claims.pop()
        htcondor.Claim()
    """
    assert run_program(program).stdout.startswith("2 2 objects already keep a worker each")


class InstantWorkers:
    """Stands in for the I/O loop and for each request's sink. Workers answer at once."""

    def __init__(self):
        self.scheduler = scheduler.Scheduler(scheduler.Limits(), self)
        self.errors, self.events, self.now = {}, [], 0.0

    def lease(self, lane="schedd", takes_turns=False):
        lease = Lease()
        lease.takes_turns = takes_turns
        self.call(lane, lease)
        return lease

    def call(self, lane, lease=None):
        plan = (call for call in [Call(b"", None, lease=lease)])
        self.scheduler.accept(Request(plan, self, lane=lane, lease=lease), self.now)
        self.advance()

    def advance(self):
        wake = self.scheduler.advance(self.now)
        if not self.events:
            return wake
        self.events.pop(0)()
        return self.advance()

    def spawn(self, worker):
        self.events.append(lambda: self.scheduler.ready(worker, self.now))

    def send(self, worker, call):
        self.events.append(lambda: self.scheduler.replied(worker, Reply(), self.now))

    def finish(self, request, value, error):
        self.errors[request.lease] = error

    def begin(self):
        return True


@pytest.mark.once
def test_a_transaction_holds_up_only_the_next_one_and_not_for_ever():
    """Other calls and other schedds go ahead, and a transaction left idle loses its turn."""
    pool = InstantWorkers()
    first, second, third = (pool.lease(takes_turns=True) for _ in range(3))
    elsewhere = pool.lease("another schedd", takes_turns=True)
    pool.call("schedd")
    assert pool.errors == {first: None, elsewhere: None, None: None}
    pool.now = pool.advance()
    pool.advance()
    assert pool.now == scheduler.TURN_IDLE_TIMEOUT and second.held and not third.held
    pool.scheduler.release(second, keep_worker=True)
    pool.advance()
    assert third.held


@pytest.mark.once
def test_the_limit_is_the_one_in_the_manual():
    """The 33rd object is refused, and a transaction is not."""
    pool = InstantWorkers()
    *granted, refused = (pool.lease() for _ in range(33))
    assert all(lease.held for lease in granted) and isinstance(pool.errors[refused], PoolFull)
    assert pool.lease(takes_turns=True).held
