"""Programs written for the plain bindings get through their faults under `condor-isolate run`."""

import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import ordeals, run_program

SUBMIT, HELD, RELEASED, ABORTED = 0, 12, 13, 9


def assert_well(host, fate="exit 0"):
    assert host.fate == fate, host.errors[-3000:]
    assert not host.loaded_bindings


def test_submit_loop_outlasts_a_stalled_schedd():
    """With a submit given up on while the schedd is stopped, each job is still queued once."""
    seen = ordeals.submit_loop({"hang_timeout": 2}, jobs=20)
    assert_well(seen.host)
    assert seen.stalled
    assert seen.jobs == list(enumerate(map(int, seen.host.lines)))
    assert len(seen.jobs) == 20


@pytest.mark.v1
def test_slow_transaction():
    """Past the schedd's patience, a deferred block commits once and a live one says why not."""
    modes = [{"transactions": "deferred"}, {}]
    with ThreadPoolExecutor() as threads:  # The schedd's 20 s cannot be configured.
        deferred, live = threads.map(ordeals.slow_transaction, modes, [24, 24])
    assert_well(deferred.host)
    [(_, cluster)] = deferred.jobs
    assert deferred.host.lines == ["working", f"committed {cluster}", "1 in the queue"]

    assert_well(live.host)
    _, error, queue = live.host.lines
    assert error.startswith("failed: the schedd dropped this transaction")
    assert "idle for 20 s" in error
    assert 'transactions="deferred"' in error
    assert (live.jobs, queue) == ([], "0 in the queue")


@pytest.mark.v1
def test_web_service_keeps_answering():
    """The request whose schedd dies gets an error, and those before and after get their jobs."""
    seen = ordeals.web_service({}, rounds=3)
    assert_well(seen.host, "running")
    assert seen.killed
    assert "lost the schedd; reconnecting" in seen.host.errors
    assert seen.broken[0] == 503
    assert "nothing in it was queued" in seen.broken[1]["error"]
    assert {status for status, _ in seen.during} <= {200, 503}
    answers = seen.before + seen.after
    assert [post for _, post, _ in answers] == [(200, [cluster]) for _, cluster in seen.jobs]
    assert [number for number, _ in seen.jobs] == list(range(6))
    assert all(status == 200 and number in listed for number, _, (status, listed) in answers)
    assert re.search(r"^\d\d/\d\d/\d\d ", seen.host.errors, re.M), "no debug output on stderr"


@pytest.mark.v1
def test_a_transaction_passes_the_calls_that_wait_for_it(private_condor):
    """Another thread's query, held up by an open transaction, does not hold that up in turn."""
    condor = private_condor()
    program = """
        import threading, condor_isolate, support
        condor_isolate.configure(workers=1)
        from condor_isolate._core import shared as _shared; from condor_isolate import htcondor

        schedd, job = htcondor.Schedd(), htcondor.Submit({"executable": "/bin/true"})
        stats = _shared.shared_client().supervisor.stats
        poller = threading.Thread(target=lambda: print(len(schedd.query())))
        with schedd.transaction() as transaction:
            job.queue(transaction)
            poller.start()
            support.wait_for(lambda: stats()["running"])
            job.queue(transaction)
        poller.join()
    """
    assert run_program(program).stdout == "2\n"
    assert len(condor.jobs()) == 2


@pytest.mark.v1
def test_web_service_dies_on_the_real_bindings():
    """The same requests abort the same program when it is not isolated."""
    seen = ordeals.web_service(None, rounds=0)
    assert (seen.killed, seen.host.fate) == (True, "SIGABRT")
    assert "error_already_set" in seen.host.errors
    assert seen.host.loaded_bindings


@pytest.mark.parametrize("bindings", ["here", "elsewhere"])
def test_event_daemon_sees_each_event_once(bindings, tmp_path):
    """Killed and hung workers cost the daemon no event and no job, and SIGTERM still ends it."""
    options, python = {"hang_timeout": 2}, sys.executable
    if bindings == "elsewhere":
        options["python"], python = python, ordeals.python_without_bindings(tmp_path)
        probe = (
            "import importlib.util as u; print(u.find_spec('htcondor'), u.find_spec('htcondor2'))"
        )
        assert run_program(probe, python=python, cwd=tmp_path).stdout == "None None\n"
    signals = [signal.SIGKILL, signal.SIGSTOP, signal.SIGSEGV]
    seen = ordeals.event_daemon(options, signals, python)
    assert_well(seen.host)
    assert seen.faults == len(signals)
    assert [number for number, _ in seen.jobs] == list(range(len(seen.jobs)))
    life = (SUBMIT, HELD, RELEASED, ABORTED)
    assert seen.events == [f"{kind} {cluster}" for _, cluster in seen.jobs for kind in life]
    assert seen.events == seen.logged


@pytest.mark.v1
def test_plain_dicts_stay_intact():
    """The dicts that `submitMany` would corrupt are printed whole, and their jobs queued once."""
    seen = ordeals.plain_dicts({}, rounds=3)
    assert_well(seen.host)
    assert [number for number, _ in seen.jobs] == [0, 1, 2]
    assert seen.intact == 3


@pytest.mark.v1
def test_plain_dicts_are_ruined_by_the_real_bindings():
    """Not isolated, the same program queues a job and then fails on its own freed data."""
    seen = ordeals.plain_dicts(None, rounds=20)
    assert seen.jobs
    assert seen.intact < 20
