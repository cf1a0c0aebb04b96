"""Changes to one drop-in object that overlap are all kept, as they are by the bindings."""

import copy
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from operator import methodcaller

import pytest

import condor_isolate
from support import stopped, wait_for
from support.dropin import dropin, dropin_v1, shared_pool  # noqa: F401

# ruff: noqa: F811

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*deprecated")

DROP_IN = ("condor_isolate._dropin", "condor_isolate._ads", "condor_isolate._core.cell")


@contextmanager
def held_up(dropin, *calls):
    """Keep each call waiting for a worker during the block, in a thread of its own.

    The block gets their futures, which are done when it has ended.
    """
    dropin.htcondor.version()  # A worker must be running before it can be stopped.
    with ThreadPoolExecutor(len(calls)) as threads, ExitStack() as stops:
        for pid in dropin.worker_pids():
            stops.enter_context(stopped(pid))
        futures = []
        for call in calls:
            futures.append(threads.submit(call))
            wait_for(lambda: len(condor_isolate.dropin_requests()) == len(futures))
        yield futures
    for future in futures:
        future.result()


def at_once(dropin, *calls):
    """The results of calls that have all begun before any has its answer."""
    with held_up(dropin, *calls) as futures:
        pass
    return [future.result() for future in futures]


def at_each_step(call, other):
    """Make `call`, and run `other` before each of its lines, as a signal handler might."""

    def trace(frame, event, argument):
        if not frame.f_globals["__name__"].startswith(DROP_IN):
            return None
        other()
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(before)


def at_step(step, call, other):
    """Make `call`, and run `other` before one of its lines. Returns whether it got that far."""
    steps = count(1)

    def once():
        if next(steps) == step:
            other()

    at_each_step(call, once)
    return next(steps) > step


def fill(mapping, prefix, size=40):
    for number in range(size):
        mapping[f"{prefix}{number}"] = str(number)


def filled(*prefixes, size=40):
    return {f"{prefix}{number}": str(number) for prefix in prefixes for number in range(size)}


@pytest.mark.parametrize("arguments", [[], [{"a0": "0"}]], ids=["empty", "constructed"])
def test_threads_fill_one_submit(dropin, arguments):
    """Each writes enough to have the changes merged, which takes a round trip."""
    job = dropin.htcondor.Submit(*arguments)
    at_once(dropin, *(partial(fill, job, prefix, 120) for prefix in "abcd"))
    assert dict(job.items()) == filled(*"abcd", size=120)


def test_a_fork_can_write_while_a_thread_of_its_parent_does(dropin):
    """The child has no such thread, so it must not wait for one."""
    job = dropin.htcondor.Submit({"a0": "0"})
    with held_up(dropin, partial(fill, job, "a")):
        child = os.fork()
        if child == 0:
            try:
                fill(job, "b")
                os._exit(job["a0"] + job["b39"] != "039")
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
    assert dict(job.items()) == filled("a")


@pytest.mark.parametrize("size, value", [(0, "a literal"), (16, "$(outer_too)")])
def test_a_write_can_come_at_any_step_of_another(dropin, size, value):
    """With 16 commands before it, the outer write also has the changes merged."""
    for step in count(1):
        job = dropin.htcondor.Submit()
        fill(job, "a", size)
        outer = partial(job.__setitem__, "outer", value)
        if not at_step(step, outer, partial(job.__setitem__, "inner", "1")):
            break
        assert set(job.keys()) == {*filled("a", size=size), "inner", "outer"}
    assert step > 10


def interrupt():
    raise KeyboardInterrupt


def test_an_interrupted_write_spoils_no_other(dropin):
    """Wherever it is interrupted, the writes before and after it are kept."""
    for step in count(1):
        job = dropin.htcondor.Submit({"a0": "0"})
        with suppress(KeyboardInterrupt):
            at_step(step, partial(job.__setitem__, "a0", "0"), interrupt)
            break
        job.setQArgs("17")
        fill(job, "a", 20)
        assert (dict(job.items()), job.getQArgs()) == (filled("a", size=20), "17")
    assert step > 10


@pytest.mark.v2
def test_a_copy_of_a_submit_is_independent(condor, shared_pool):
    from condor_isolate import htcondor2

    job = htcondor2.Submit()
    job["a"] = "1"
    other = copy.copy(job)
    job["b"] = other["c"] = "2"
    # Without iter(), 24.0's len() recurses for ever.
    assert (list(iter(job)), list(iter(other))) == (["a", "b"], ["a", "c"])


def test_defaults_of_a_submit_agree(dropin_v1):
    job = dropin_v1.htcondor.Submit({"a": "1"})
    results = at_once(dropin_v1, *(partial(job.setdefault, "b", value) for value in "xy"))
    assert results == [job["b"]] * 2


def test_a_default_does_not_overwrite_an_attribute(dropin_v1):
    ad = dropin_v1.classad.ClassAd()
    with held_up(dropin_v1, partial(ad.setdefault, "a", [1])) as (default,):
        ad["A"] = 2
    assert default.result() == 2 and dict(ad) == {"A": 2}


@pytest.mark.parametrize("read", [methodcaller("get", "missing"), methodcaller("printOld")])
def test_an_attribute_can_be_set_at_any_step_of_a_read(dropin, read):
    """It is then found in any case, and the read does not fail."""
    original = dropin.classad.ClassAd("[a = 1; b = 2]")
    for step in count(1):
        ad = copy.copy(original)
        if not at_step(step, partial(read, ad), partial(ad.__setitem__, "New", 3)):
            break
        assert (ad["A"], ad["NEW"]) == (1, 3)
    assert step > 5


def test_defaults_of_a_setting_agree(dropin):
    """All threads get the first, and so do later workers."""
    param = dropin.htcondor.param
    results = at_once(dropin, *(partial(param.setdefault, "MINE", value) for value in "xy"))
    assert results == [param["MINE"]] * 2
    dropin.kill_workers()
    assert results == [param["MINE"]] * 2


def test_a_default_does_not_overwrite_a_setting(dropin):
    param = dropin.htcondor.param
    at_once(dropin, partial(param.setdefault, "MINE", "x"), partial(param.__setitem__, "MINE", "y"))
    assert param["MINE"] == "y"


def test_a_setting_is_kept_while_the_pool_is_replaced(dropin):
    param = dropin.htcondor.param
    with held_up(dropin, partial(param.__setitem__, "MINE", "kept")):
        condor_isolate.configure(max_calls=1000)
    assert param["MINE"] == "kept"


def test_threads_write_to_one_remote_param(dropin, private_condor):
    """Each write reads back, also one that overlapped a read of the same setting."""
    settings = {"ENABLE_RUNTIME_CONFIG": "true", "SETTABLE_ATTRS_ADMINISTRATOR": "*", "A0": "old"}
    condor = private_condor(config=settings)
    address = condor.run("condor_status", "-schedd", "-af", "MyAddress").strip()
    location = {"MyAddress": address, "MyType": "Scheduler", "CondorVersion": ""}
    remote = dropin.htcondor.RemoteParam(dropin.classad.ClassAd(location))
    writes = [partial(fill, remote, prefix, 1) for prefix in "ABC"]
    at_once(dropin, *writes, partial(remote.__getitem__, "A0"))
    assert [remote.get(key) for key in ("A0", "B0", "C0")] == ["0"] * 3


def test_threads_configure_one_security_manager(dropin_v1):
    manager = dropin_v1.htcondor.SecMan()
    at_once(dropin_v1, *(partial(manager.setConfig, name, "1") for name in "ABC"))
    assert len(manager._proxy_changes) == 3


def test_overlapping_calls_of_a_deferred_transaction_get_their_own_ids(dropin_v1, tag):
    condor_isolate.configure(transactions="deferred")
    schedd = dropin_v1.htcondor.Schedd()
    clusters = {}

    def queue():
        name = f"n{next(numbers)}"
        job = dropin_v1.htcondor.Submit(f'{commands}\n+Name = "{name}"')
        clusters[name] = job.queue(transaction)

    numbers = count()
    commands = f'executable = /bin/true\nhold = true\n+Tag = "{tag}"'
    steps = count()

    def other():
        if sys._getframe(2).f_code.co_name == "add" and next(steps) < 30:
            queue()

    with schedd.transaction() as transaction:
        at_each_step(queue, other)
    queued = schedd.query(f'Tag == "{tag}"', ["Name", "ClusterId"])
    assert len(clusters) > 5
    assert clusters == {ad["Name"]: ad["ClusterId"] for ad in queued}
