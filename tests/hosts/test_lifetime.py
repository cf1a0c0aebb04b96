"""What becomes of requests and workers when the host forks, exits, is interrupted or is killed."""

import os
import re
import signal
import sys

import pytest

from condor_isolate import WorkerPool
from condor_isolate.testing import LocalCondor
from hosts import Host, endings, job
from support import alive, wait_for

pytestmark = pytest.mark.any_daemons


@pytest.fixture(scope="module")
def own_condor():
    with LocalCondor() as condor:
        yield condor


@pytest.fixture
def host(own_condor, tmp_path):
    with Host(own_condor, tmp_path) as host:
        yield host
    os.kill(own_condor.pid(), signal.SIGCONT)


def labels(host):
    return [label for label, _ in host.jobs()]


@pytest.mark.parametrize("fork", ["none", "python", "c"])
def test_sigkill_leaves_no_worker(host, fork):
    """A worker stuck in C dies with its parent, and its own programs too, though a fork lives."""
    host.start_function(endings.waits_for_a_worker_stuck_in_c, fork)
    child = host.await_note("child")
    survivors = [child] if child else []
    assert len(host.processes()) >= 3 + len(survivors)
    host.process.kill()
    wait_for(lambda: host.processes() == survivors, what="the workers to die")


def test_sigkill_leaves_no_starting_worker(host):
    """It is too late for the death signal, a fork holds the lifeline, and the host is a zombie."""
    host.start_function(endings.dies_while_its_worker_starts)
    child = host.await_note("child")
    os.kill(host.process.pid, signal.SIGKILL)
    wait_for(lambda: not alive(host.process.pid))
    assert len(host.processes()) >= 2
    (host.folder / "go").touch()
    wait_for(lambda: host.processes() == [child], what="the worker to die")


def test_exit_finishes_submits_and_waits_for_nothing_else(host):
    """Submits that nobody waits for are made, one that fails is reported, and the rest is cut."""
    host.start_function(endings.leaves_submits_behind)
    host.await_end()
    assert labels(host) == ["a", "b", "c"]
    cut, failed = sorted(host.output().splitlines())
    assert re.fullmatch(r"condor_isolate: a submit failed .*nonsense.*", failed)
    assert re.fullmatch(r"condor_isolate: \[call time:sleep #\d\] unknown .*", cut)


def test_a_multiprocessing_child_finishes_its_submits(host):
    """It runs no atexit hooks, and its threads may go on after its function has returned."""
    host.start_function(endings.has_a_child_that_leaves_submits_behind)
    host.await_end()
    assert (labels(host), host.output()) == (["main", "thread"], "")


def test_calls_after_the_pool_has_wound_up(host):
    """An atexit hook that runs after ours, and a finaliser after that, can still submit."""
    program = """if True:
        import atexit
        atexit.register(lambda: pool.submit(job("hook")))
        from condor_isolate import WorkerPool
        from hosts import job
        class Last:
            def __del__(self, job=job("finaliser")):
                self.pool.call("builtins:print", ["needs the logging thread"]).result()
                self.pool.submit(job).result()
        last = Last()
        last.pool = pool = WorkerPool(workers=1)
    """
    host.start(sys.executable, "-c", program)
    host.await_end()
    assert (labels(host), host.output()) == (["finaliser", "hook"], "")


def test_first_use_in_an_atexit_hook(host):
    """It is too late then to register a hook, and the submit is finished all the same."""
    program = """if True:
        import atexit, condor_isolate, hosts
        atexit.register(lambda: condor_isolate.WorkerPool(workers=1).submit(hosts.job("late")))
    """
    host.start(sys.executable, "-c", program)
    host.await_end()
    assert (labels(host), host.output()) == (["late"], "")


@pytest.mark.parametrize(
    ("program", "status"),
    [(endings.exits_during_a_stall, 0), (endings.ends_with_ctrl_c_during_a_stall, -signal.SIGINT)],
)
def test_exit_during_a_stall_tells_the_key(host, own_condor, monkeypatch, program, status):
    """The program ends all the same, and another finishes the submit with the key it printed."""
    host.start_function(program, own_condor.pid())
    host.await_end(status)
    os.kill(own_condor.pid(), signal.SIGCONT)
    [key] = re.findall(r"key='(.*?)'", host.output())
    monkeypatch.setenv("HOST_TAG", host.tag)
    with WorkerPool(workers=1, env=own_condor.env) as pool:
        pool.submit(job("doubtful"), key=key).result()
    assert labels(host) == ["doubtful", "first"]


def test_ctrl_c_during_a_submit(host, own_condor):
    """The wait ends while the schedd is stalled, no worker dies, and the key is safe to reuse."""
    host.start_function(endings.is_interrupted, own_condor.pid())
    host.await_note("running")
    os.killpg(host.process.pid, signal.SIGINT)
    host.await_end()
    assert labels(host) == ["doubtful", "first"]
    assert host.jobs()[0][1] == host.await_note("cluster")
    assert host.await_note("crashes") == 0


def test_ctrl_c_in_the_drop_in(host, own_condor):
    """A call that the bindings would never leave is interrupted, and the next one works."""
    host.start_function(endings.is_interrupted_in_the_drop_in, own_condor.pid())
    host.await_note("running")
    os.killpg(host.process.pid, signal.SIGINT)
    host.await_end()
    assert host.await_note("jobs") == 1


def test_a_forked_child_leaves_the_parents_requests_alone(host):
    """It holds nothing of the parent's, starts its own workers, and kills and replays nothing."""
    host.start_function(endings.forks_with_a_submit_pending)
    host.await_end()
    assert host.jobs() == [("pending", host.await_note("cluster"))]


def test_a_fork_while_a_worker_starts(host):
    """Even then the child has none of the sockets and pipes that were being made."""
    host.start_function(endings.forks_while_a_worker_starts)
    host.await_end()
    assert host.await_note("counts") == [0] * 11
