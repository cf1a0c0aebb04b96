"""An operator can see which requests are stuck, where, and on what a worker crashed."""

import logging
import os
import platform
import signal
from importlib.metadata import version

import psutil
import pytest

from condor_isolate import WorkerPool
from condor_isolate._core import inspection
from condor_isolate._keys import settling
from support import run_program, stopped, wait_for

SECRET = "not-for-logs"
JOB = {"executable": "/bin/true", "hold": "true", "arguments": SECRET}


def phases(pool):
    return [request.phase for request in pool.requests()]


@pytest.mark.once
def test_requests_are_listed_through_each_phase(private_condor, monkeypatch):
    """A submit to a stopped schedd runs and then settles, and the others wait behind it."""
    monkeypatch.setattr(settling, "_SHORTEST_LIFE", 600)  # The submit needs no other call first.
    condor = private_condor()
    with WorkerPool(workers=1) as pool:
        pool.submit(JOB).result()
        assert pool.requests() == [] and pool.stats()["oldest_request_age"] == 0
        with stopped(condor.pid()):
            futures = [pool.submit(JOB), pool.query("false")]
            wait_for(lambda: phases(pool) == ["running", "queued"])
            first, second = listed = pool.requests()
            assert (first.call, first.daemon, first.attempt) == ("submit", "schedd", 1)
            assert (second.call, second.pid) == ("query", None)
            assert pool.stats()["oldest_request_age"] >= first.age >= second.age > 0
            assert SECRET not in repr(listed)
            wait_for(psutil.Process(first.pid).net_connections, what="the submit to begin")
            os.kill(first.pid, signal.SIGKILL)
            wait_for(lambda: phases(pool) == ["settling", "queued"])
        assert futures[0].result().cluster() and futures[1].result() == []
        assert pool.requests() == []


@pytest.mark.once
def test_a_request_that_backs_off_counts_its_attempts(private_condor):
    """The daemon is named as the caller named it."""
    condor = private_condor()
    with WorkerPool(workers=1) as pool:
        location = pool.locate().result()
        condor.stop()
        pool.query(schedd=location)
        seen = wait_for(lambda: [r for r in pool.requests() if r.phase == "backing_off"])[0]
        pool._supervisor.finish_before_exit()
    assert (seen.daemon, seen.pid) == (f"schedd {location['Name']}", None)
    assert seen.attempt > 1


@pytest.mark.once
def test_a_long_wait_is_logged_once(condor, caplog, monkeypatch):
    """The warning has the daemon and the phase, and a backlog is counted, not listed."""
    monkeypatch.setattr(inspection, "OVERDUE_AFTER", 0.3)
    monkeypatch.setattr(inspection, "_MIN_PAUSE", 0.01)

    def warnings():
        return [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]

    with WorkerPool(workers=1) as pool:
        pool.query("false").result()
        with stopped(condor.pid()):
            pool.query(f'Name == "{SECRET}"')
            (message,) = wait_for(lambda: [each for each in warnings() if "query #2]" in each])
            assert "(daemon: schedd, phase: running, attempt: 1)" in message
            monkeypatch.setattr(inspection, "_MAX_WARNINGS", 0)
            pool.query("false")
            wait_for(lambda: "1 more requests have waited 0 s" in warnings())
    assert sum("query #2]" in each for each in warnings()) == 1 and SECRET not in caplog.text


@pytest.mark.once
def test_waiting_for_a_job_raises_no_alarm(pool, caplog, monkeypatch):
    """A job may take days, so its wait is listed, but neither logged nor counted as the oldest."""
    job = pool.submit(JOB).result()
    monkeypatch.setattr(inspection, "OVERDUE_AFTER", 0)
    monkeypatch.setattr(inspection, "_MIN_PAUSE", 0.01)
    pool._supervisor._loops._background._overdue.due = 0
    pool.wait(job, through_holds=True)
    pool.call("time:sleep", [0.1]).result()
    wait_for(lambda: "call time:sleep" in caplog.text)
    assert [request.call for request in pool.requests()] == ["wait"]
    assert pool.stats()["oldest_request_age"] == 0 and "wait #" not in caplog.text


@pytest.mark.v2
def test_the_requests_of_the_drop_in_are_listed(condor):
    """Asking starts no pool."""
    program = f"""
        import threading, psutil, condor_isolate
        from support import stopped, wait_for
        assert condor_isolate.dropin_requests() == [] == psutil.Process().children()
        from condor_isolate import htcondor2
        schedd = htcondor2.Schedd()
        with stopped({condor.pid()}):
            threading.Thread(target=schedd.query).start()
            (seen,) = wait_for(lambda: [r for r in condor_isolate.dropin_requests() if r.pid])
        print(seen.call, seen.daemon.split()[0], seen.phase)
    """
    assert run_program(program).stdout == "Schedd.query schedd running\n"


def test_a_crash_report_names_the_versions_and_the_call(caplog):
    """Both the error and the warning do, and neither has the call's arguments."""
    with WorkerPool(workers=1, max_replays=0) as pool:
        error = pool.call(
            "builtins:exec", [f"import os; os.abort()  # {SECRET}"], replay=True
        ).exception()
    ours = version("htcondor"), platform.python_version()
    assert (error.bindings_version, error.python_version) == ours
    assert error.call == "call builtins:exec"
    (warning,) = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
    for text in (str(error), warning):
        assert SECRET not in text
        headline = text.splitlines()[0]
        assert error.call in headline and "bindings {}, Python {}".format(*ours) in headline
