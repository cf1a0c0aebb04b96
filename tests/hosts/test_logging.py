"""What workers log and print arrives in the host's `logging`, and cannot overwhelm it."""

import logging
import threading

import pytest

from condor_isolate import WorkerPool
from condor_isolate._core import observer
from hosts import Host, talkers
from support import run_program, wait_for


@pytest.fixture(scope="module")
def one_worker():
    with WorkerPool(workers=1) as pool:
        yield pool


@pytest.fixture
def records(caplog):
    """A function that returns the records of the loggers under a name."""
    caplog.set_level(logging.DEBUG, "condor_isolate")
    return lambda name: [r for r in caplog.records if r.name.startswith(f"condor_isolate{name}")]


@pytest.fixture
def blocked():
    """Logging that blocks until the event is set."""
    gate, loggers = threading.Event(), ["condor_isolate.output", "condor_isolate.worker.count"]

    def wait(record):
        return gate.wait()

    for name in loggers:
        logging.getLogger(name).addFilter(wait)
    yield gate
    gate.set()
    for name in loggers:
        logging.getLogger(name).removeFilter(wait)


@pytest.mark.once
def test_records_and_output_are_marked(one_worker, records):
    """Each keeps its level, logger and text, and names its worker and its request."""
    pid = one_worker.call("hosts.talkers:talk", ["%s"]).result()
    wait_for(lambda: len(records(".")) == 4)
    seen = [(r.name, r.levelname, r.getMessage().partition("] ")[2]) for r in records(".")]
    assert seen[:3] == [
        ("condor_isolate.output", "DEBUG", "printed %s"),
        ("condor_isolate.output", "DEBUG", "from C \ufffd"),
        ("condor_isolate.worker.my.module", "INFO", "logged %s\non two lines"),
    ]
    assert seen[3][:2] == ("condor_isolate.worker", "ERROR")
    assert seen[3][2].endswith("KeyError: '%s'")
    for record in records("."):
        assert record.worker == pid
        assert record.request.startswith("call hosts.talkers:talk #")
        assert record.getMessage().startswith(f"[worker {pid}, {record.request}] ")


def test_htcondors_debug_output(condor, records):
    """TOOL_DEBUG among a pool's settings turns it on."""
    with WorkerPool(workers=1, config={"TOOL_DEBUG": "D_NETWORK"}) as pool:
        pool.query("false").result()
    assert any(r.request == "query #1" and "CONNECT" in r.getMessage() for r in records(".output"))


@pytest.mark.once
def test_a_crash_is_logged_with_its_last_words(one_worker, records):
    """It is a warning, and an unknown outcome is an error."""
    one_worker.call("sys:exit", ["goodbye"]).exception()
    crash, unknown = wait_for(
        lambda: len(found := [r for r in records("") if r.levelno > 20]) == 2 and found
    )
    assert (crash.levelname, unknown.levelname) == ("WARNING", "ERROR")
    assert crash.getMessage().endswith("crash (exit, exit code 1):\ngoodbye")


@pytest.mark.once
def test_a_slow_handler_loses_nothing_of_a_burst(one_worker, records, blocked):
    """Records wait for it, in order, while calls go on."""
    for _ in range(300):
        one_worker.call("hosts.talkers:count", [3]).result()
    blocked.set()
    wait_for(lambda: len(records(".worker.count")) == 900)
    assert "".join(r.getMessage()[-1] for r in records(".worker.count")) == "012" * 300


@pytest.mark.once
def test_a_flood_blocks_no_worker_and_fills_no_memory(records, blocked):
    """With the handler stuck, only the backlog is kept; the rest is dropped, counted and told."""
    with WorkerPool(workers=1) as pool:
        pool.call("hosts.talkers:flood", [64]).result()
        assert pool.stats()["dropped_logs"] > 0
        pool.call("os:_exit", [1]).exception()
        wait_for(lambda: any("crash" in r.getMessage()[:80] for r in records("")))
        blocked.set()
    wait_for(lambda: any("dropped" in r.getMessage()[:150] for r in records("")))
    assert 0 < sum(len(r.getMessage()) for r in records(".output")) < observer._BACKLOG + 2**20


@pytest.mark.once
def test_the_hosts_settings_are_left_alone():
    """Only warnings and errors are printed, and logging, signals and multiprocessing stand."""
    program = """
        import logging, multiprocessing, signal
        def state():
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            method = multiprocessing.get_start_method(allow_none=True)
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
            return handlers, method, mask, logging.root.handlers.copy(), logging.root.level
        before = state()
        from condor_isolate import WorkerPool
        with WorkerPool(workers=1) as pool:
            pool.call("hosts.talkers:talk", ["x"]).result()
            pool.call("os:abort").exception()
            assert state() == before
    """
    done = run_program(program)
    assert done.stdout == "" and "crash (abort" in done.stderr and "KeyError" in done.stderr
    assert "logged x" not in done.stderr


@pytest.mark.once
def test_gather(condor, tmp_path):
    """The parent writes all that its children's pools log, once each, up to their last moment."""
    with Host(condor, tmp_path) as host:
        host.start_function(talkers.gathers_logs)
        host.await_end()
        assert host.output() == ""
    lines = (tmp_path / "log").read_text().splitlines()
    assert {line.split()[0] for line in lines} == {str(host.process.pid)}
    for name in ("ann", "bob"):
        own = "\n".join(line for line in lines if line.split()[1] == name)
        for words in ("crash (exit", f"printed {name}", f"logged {name}", "caught"):
            assert own.count(words) == 1


@pytest.mark.once
def test_gather_says_when_it_cannot_work():
    """It needs handlers and the fork start method, and does not fix that method by itself."""
    run_program("""
        import logging, multiprocessing as mp
        from condor_isolate import logs
        def error():
            try:
                logs.gather()
            except (ValueError, RuntimeError) as error:
                return str(error)
        assert "no handlers" in error()
        logging.basicConfig()
        if mp.get_all_start_methods()[0] == "fork":
            assert error() is None
        assert mp.get_start_method(allow_none=True) is None
        mp.set_start_method("spawn")
        assert "'spawn'" in error()
    """)
