"""Workers die in every way, and only the request at hand notices."""

import logging
import signal
import sys

import pytest

from condor_isolate import (
    CallTimeout,
    OutcomeUnknown,
    WorkerCrashed,
    WorkerPool,
    WorkerStartError,
)
from support import alive, crashes, targets, wait_for
from support.crashes import target


@pytest.fixture(scope="module")
def pool(worker_python):
    with WorkerPool(python=worker_python, max_replays=0, workers=1) as pool:
        yield pool


@pytest.mark.parametrize(
    "name, args, cause, number, code",
    [
        ("os:abort", (), "abort", signal.SIGABRT, None),
        ("ctypes:string_at", (0,), "segfault", signal.SIGSEGV, None),
        (target(targets.free_twice), (), "heap_corruption", signal.SIGABRT, None),
        (target(targets.fatal_python_error), (), "fatal_python_error", signal.SIGABRT, None),
        (target(targets.kill_self), (), "killed", signal.SIGKILL, None),
        ("os:_exit", (0,), "exit", None, 0),
        ("sys:exit", (7,), "exit", None, 7),
        (target(crashes.reload_broken_config), (), "exit", None, 1),
        (target(crashes.pickle_closed_event_log), (), "segfault", signal.SIGSEGV, None),
        pytest.param(
            target(crashes.use_none_as_classad_key),
            *((), "cpp_abort", signal.SIGABRT, None),
            marks=pytest.mark.v2,
        ),
    ],
)
def test_each_death_is_named(pool, name, args, cause, number, code):
    """The error has the cause and the status, and the next call works."""
    error = pool.call(name, args, replay=True).exception()
    assert isinstance(error, WorkerCrashed)
    assert (error.cause, error.signal, error.exit_code) == (cause, number, code)
    assert bool(error.stack) == (number in (signal.SIGABRT, signal.SIGSEGV))
    assert pool.call("operator:add", (1, 1)).result() == 2


@pytest.mark.v1
def test_real_aborts_of_v1_are_named(private_condor):
    """A dropped transaction gives `error_already_set`, and plain dicts a memory fault."""
    condor = private_condor()
    with WorkerPool(bindings="htcondor", max_replays=0, workers=1) as pool:
        error = pool.call(target(crashes.submit_many_with_plain_dicts), replay=True).exception()
        assert error.cause in ("segfault", "heap_corruption")
        crash = target(crashes.rebind_schedd_in_dropped_transaction)
        assert (
            pool.call(crash, (condor.pid(),), replay=True).exception().cause == "error_already_set"
        )
        assert pool.query("false").result() == []


def test_a_hang_is_killed_and_shows_its_stack(pool, tmp_path):
    """The stack is that of the Python code that was stuck."""
    stuck = target(targets.wait_until_exists)
    error = pool.call(stuck, (tmp_path / "never",), replay=True, hang_timeout=1).exception()
    assert (error.cause, error.signal) == ("hang", signal.SIGKILL)
    assert "wait_until_exists" in error.stack
    assert pool.stats()["hangs"] == 1


def test_a_call_that_may_not_be_replayed(pool, tmp_path):
    """It runs once, and its outcome is unknown to handlers that would try again."""
    error = pool.call(target(targets.abort_at_first), (tmp_path / "n",)).exception()
    assert isinstance(error, OutcomeUnknown) and not isinstance(error, (OSError, RuntimeError))
    assert error.key is None and error.__cause__.cause == "abort"
    assert (tmp_path / "n").read_text() == "."


def test_replays_are_bounded_and_reported(tmp_path, caplog, capfd, worker_python):
    """A request that kills every worker fails alone; the log and the hook hear, stderr does not."""
    events = []
    with WorkerPool(max_replays=2, on_event=events.append, python=worker_python) as pool:
        fatal = pool.call(target(targets.abort_at_first), (tmp_path / "a", 9), replay=True)
        lucky = pool.call(target(targets.abort_at_first), (tmp_path / "b", 2), replay=True)
        others = [pool.call("operator:neg", (n,)) for n in range(20)]
    assert isinstance(fatal.exception(), WorkerCrashed) and (tmp_path / "a").read_text() == "..."
    assert lucky.result() == "survived"
    assert [future.result() for future in others] == list(range(0, -20, -1))
    assert sorted(event.kind for event in events) == ["crash"] * 5 + ["replay"] * 4
    assert (pool.stats()["crashes"], pool.stats()["replays"]) == (5, 4)
    warned = {r.worker for r in caplog.records if r.levelno == logging.WARNING}
    assert warned >= {event.pid for event in events if event.kind == "crash"}
    assert capfd.readouterr() == ("", "")


def test_a_hung_read_is_replayed(tmp_path):
    """The second attempt answers."""
    with WorkerPool(hang_timeout=1, workers=1) as pool:
        future = pool.call(target(targets.sleep_at_first), (tmp_path / "n",), replay=True)
        assert future.result() == "survived"
        assert pool.stats()["crashes_by_cause"]["hang"] >= 1


def test_a_deadline_ends_in_sigkill(pool, tmp_path):
    """The worker is dead by the time that the caller hears, and a waiting call times out too."""
    pool.call("os:getpid").result()
    stuck = pool.call(target(targets.wait_until_exists), (tmp_path / "x",), replay=True, timeout=1)
    waiting = pool.call("os:getpid", timeout=0.01)
    assert isinstance(waiting.exception(), CallTimeout)
    assert isinstance(stuck.exception(), TimeoutError)
    [mark] = tmp_path.iterdir()
    assert not alive(int(mark.suffix[1:]))


@pytest.mark.once
def test_a_warm_spare_is_kept_and_shutdown_leaves_nothing():
    """There is one worker more than may run at once."""
    with WorkerPool(workers=2) as pool:
        pids = wait_for(lambda: len(pool.worker_pids()) == 3 and pool.worker_pids())
    assert not any(map(alive, pids)) and pool.worker_pids() == []


@pytest.mark.once
def test_retirement():
    """Workers are replaced between requests, by calls and by memory, with no crash counted."""
    events = []
    with WorkerPool(workers=1, max_calls=3, max_rss_mb=150, on_event=events.append) as pool:
        pids = [pool.call("os:getpid").result() for _ in range(4)]
        big = pool.call(target(targets.hoard), (160,)).result()
        wait_for(lambda: not alive(big))
    assert pids[0] == pids[1] == pids[2] != pids[3]
    assert [event[:2] for event in events] == [("retire", "max_calls"), ("retire", "max_rss_mb")]
    assert pool.stats()["crashes"] == 0


@pytest.mark.parametrize("fault", ["config", "interpreter", "bindings"])
def test_workers_that_cannot_start(tmp_path, fault):
    """Calls fail with what the worker printed, after a few spaced attempts."""
    (tmp_path / "config").write_text("this is not a setting\n")
    (tmp_path / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S -E "$@"\n')
    (tmp_path / "python").chmod(0o755)
    options, words = {
        "config": ({"env": {"CONDOR_CONFIG": tmp_path / "config"}}, "Line 1"),
        "interpreter": ({"python": tmp_path / "missing"}, "No such file"),
        "bindings": ({"python": tmp_path / "python"}, "cannot import the bindings"),
    }[fault]
    with WorkerPool(**options) as pool:
        for future in [pool.query(), pool.submit({"executable": "/bin/true"})]:
            with pytest.raises(WorkerStartError, match=words):
                future.result(60)


@pytest.mark.once
def test_a_pool_recovers_once_its_config_is_mended(tmp_path):
    """A start error is not for ever."""
    (tmp_path / "config").write_text("this is not a setting\n")
    with WorkerPool(env={"CONDOR_CONFIG": tmp_path / "config"}) as pool:
        assert isinstance(pool.call("os:getpid").exception(), WorkerStartError)
        (tmp_path / "config").write_text("A = 1\n")
        assert pool.call(target(targets.setting), ("A",)).result() == "1"
