"""`condor-isolate status` shows running pools from outside, and what matters is seen by default."""

import contextlib
import contextvars
import json
import os
import subprocess
import sys
import textwrap

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from condor_isolate import WorkerPool
from condor_isolate._cli import main
from condor_isolate._core.status import read_all
from support import run_program, wait_for
from support.schedds import configured
from support.settling import job

pytestmark = pytest.mark.once

STUCK = """
    import os, sys, threading, time
    from condor_isolate import Credentials, WorkerPool

    pool = WorkerPool(workers=1)
    secret = sys.argv[1]
    pool.call("builtins:print", [secret], credentials=Credentials(settings={"A": secret})).result()
    pool.call("os:abort").exception()
    pool.call("time:sleep", [600])
    pool.submit({"executable": secret}, key=secret, schedd="ap1")
    print("ready", flush=True)
    input()
    sum(range(10**18))  # This keeps the GIL from every other thread.
"""


@contextlib.contextmanager
def running(tmp_path, source, *arguments, before=(), **env):
    script = tmp_path / "service.py"
    script.write_text(textwrap.dedent(source))
    command = [sys.executable, *before, script, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={**os.environ, **env}, **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
        finally:
            process.kill()


@pytest.fixture
def status(capsys):
    def run(*arguments):
        code = main(["status", *map(str, arguments)])
        return code, capsys.readouterr().out

    return run


def test_a_program_whose_threads_are_stuck(status, tmp_path, tag):
    with running(tmp_path, STUCK, tag, CONDOR_ISOLATE_PUBLISH_STATUS="1") as service:
        wait_for(
            lambda: [
                each
                for each in read_all([service.pid])
                if len(each.requests) == 2 and each.requests[0]["pid"]
            ]
        )
        print(file=service.stdin, flush=True)
        outputs = [status(service.pid, *form)[1] for form in ([], ["--json"], ["--prometheus"])]
        assert service.pid in [each["pid"] for each in json.loads(status("--json")[1])]
        (later,) = json.loads(status(service.pid, "--json")[1])
        worker = psutil.Process(later["requests"][0]["pid"])
        assert " ".join(worker.cmdline()).endswith(f"worker of service.py {service.pid}")
        assert worker.name() == "isolate-worker"
    assert tag not in "".join(outputs)
    assert "1 abort" in outputs[0] and "submit: schedd ap1, queued" in outputs[0]
    (pool,) = json.loads(outputs[1])
    assert pool["program"].endswith("service.py") and pool["stats"]["crashes"] == 1
    assert [request["call"] for request in pool["requests"]] == ["call time:sleep", "submit"]
    assert later["requests"][0]["age"] > pool["requests"][0]["age"]
    families = {each.name: each for each in text_string_to_metric_families(outputs[2])}
    crashes = [each for each in families["condor_isolate_crashes"].samples if each.value]
    assert [(each.labels["pid"], each.labels["cause"]) for each in crashes] == [
        (str(service.pid), "abort")
    ]
    assert status(service.pid, "--json") == (1, "[]\n")


def test_which_pools_take_part():
    def own():
        return read_all([os.getpid()])

    with WorkerPool() as private, WorkerPool(publish_status=True) as one:
        with WorkerPool(publish_status=True) as other:
            for pool in (private, one, other, other):
                pool.call("os:getpid").result()
            wait_for(lambda: [each.stats["completed"] for each in own()] == [1, 2])
    assert own() == []


@pytest.mark.v2
def test_each_process_under_run_is_counted_by_itself(status, tmp_path):
    source = """
        import os, sys, htcondor2

        assert "CONDOR_ISOLATE_PUBLISH_STATUS" not in os.environ
        reader, writer = os.pipe()
        if os.fork() == 0:
            htcondor2.platform()
            os.write(writer, b".")
        else:
            os.read(reader, 1)
            print("ready", flush=True)
        sys.stdin.read()
    """
    with running(tmp_path, source, before=["-m", "condor_isolate", "run"]) as parent:
        children = psutil.Process(parent.pid).children()
        pids = [parent.pid, *(each.pid for each in children if "worker" not in each.cmdline())]
        wait_for(lambda: len(read_all(pids)) == 2)
        text = status(*pids, "--prometheus")[1]
    (workers,) = (
        f for f in text_string_to_metric_families(text) if f.name.endswith("isolate_workers")
    )
    assert sorted(int(sample.labels["pid"]) for sample in workers.samples) == sorted(pids)


def test_another_account_reads_nothing():
    """Only root can become another account. Any other shows the rule that keeps them out."""
    with WorkerPool(publish_status=True) as pool:
        pool.call("os:getpid").result()
        wait_for(lambda: read_all([os.getpid()]))
        holders = [os.getpid(), *pool.worker_pids()]
        assert {os.stat(f"/proc/{pid}/fd").st_mode & 0o077 for pid in holders} == {0}
        assert not psutil.Process().net_connections("inet")
        if os.geteuid() == 0:
            source = f"""
                import os, psutil
                from condor_isolate._core.status import read_all

                print(len(read_all([{os.getpid()}])))
                os.setuid(65534)
                print(len(read_all([{os.getpid()}])), {os.getpid()} in [each.pid for each in
                read_all()])
            """
            assert run_program(source).stdout == "1\n0 False\n"


def test_the_workers_show_a_process_whose_descriptors_are_hidden(monkeypatch):
    with WorkerPool(publish_status=True) as pool:
        pool.call("os:getpid").result()
        monkeypatch.setattr(
            "condor_isolate._core.status._processes", lambda **_: pool.worker_pids()
        )
        wait_for(lambda: [each.pid for each in read_all()] == [os.getpid()])


# What is seen by default


@pytest.mark.v2
@pytest.mark.parametrize("setup", ["none", "dictConfig", "silenced"])
def test_a_crash_reaches_stderr_once(setup, tmp_path):
    script = tmp_path / "daemon.py"
    script.write_text(
        textwrap.dedent("""
        import logging.config, sys, psutil, htcondor2

        handlers = {"stderr": {"class": "logging.StreamHandler"}}
        if sys.argv[1] == "dictConfig":
            logging.config.dictConfig({"version": 1, "handlers": handlers, "root": {"handlers":
            ["stderr"]}})
        if sys.argv[1] == "silenced":
            logging.getLogger("condor_isolate").setLevel("CRITICAL")
        from condor_isolate._core.shared import shared_client

        htcondor2.platform()
        psutil.Process().children()[0].send_signal(11)
        while not shared_client().supervisor.stats()["crashes"]:
            htcondor2.platform()
        """)
    )
    said = run_program(["-m", "condor_isolate", "run", script, setup]).stderr
    assert said.count("crash (segfault") == (setup != "silenced")


@pytest.mark.v2
def test_a_sites_warning_and_an_unknown_outcome_reach_stderr():
    """v1 drops what the schedd says of a submit that it accepts."""
    settings = {"SUBMIT_REQUIREMENT_NAMES": "W", "SUBMIT_REQUIREMENT_W": "false"}
    settings |= {
        "SUBMIT_REQUIREMENT_W_IS_WARNING": True,
        "SUBMIT_REQUIREMENT_W_REASON": '"be brief"',
    }
    source = f"""
        from condor_isolate import WorkerPool

        with WorkerPool(bindings="htcondor2") as pool:
            pool.submit({job("warned")}).result()
            pool.call("os:abort").exception()
    """
    with configured(settings) as condor:
        said = run_program(source, env=condor.env).stderr
    assert f'schedd "{condor.schedd_name}" warns: be brief\n' in said
    assert "may or may not have taken effect" in said


def test_records_events_and_callbacks_have_their_callers_context(caplog):
    request_id = contextvars.ContextVar("request_id", default=None)
    seen = []

    def note(what):
        seen.append((what, request_id.get()))
        return True

    caplog.handler.addFilter(lambda record: note(record.levelname))
    with WorkerPool(on_event=lambda event: note(event.kind)) as pool:

        def serve():
            request_id.set(17)
            pool.call("os:abort").add_done_callback(lambda _: note("done"))
            pool.call("logging:warning", ["from the worker"])

        contextvars.copy_context().run(serve)
    assert sorted(seen) == [(what, 17) for what in ("ERROR", "WARNING", "WARNING", "crash", "done")]


@pytest.mark.any_daemons
def test_a_closed_pool_is_not_shown_by_a_process_that_still_holds_its_file():
    with WorkerPool(workers=1, publish_status=True) as pool:
        pool.call("os:getpid").result()
        wait_for(lambda: read_all([os.getpid()]))
        held = os.open(f"/proc/{pool.worker_pids()[0]}/fd/5", os.O_RDONLY)
    try:
        wait_for(lambda: not read_all([os.getpid()]))
    finally:
        os.close(held)
