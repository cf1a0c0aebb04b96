"""A job's end outlasts the history, in its event log or its key's record, and is never wrong."""

import codecs
import contextlib
import fcntl
import os
import pickle
import signal
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest

from condor_isolate import EventLogError, JobId, WorkerPool
from condor_isolate.testing import LocalCondor
from support import ROOT, run_program, wait_for

EAGER = {"SCHEDD_MIN_INTERVAL": 0, "SCHEDD_INTERVAL": 1}
HELD = {"executable": "/bin/true", "hold": True}
EXACT = ("state", "ok", "failed", "exit_code", "signal", "reason", "hold_code", "starts")


def script(text, **more):
    return {"universe": "local", "executable": "/bin/sh", "arguments": ["-c", text], **more}


OWN_NUMBER = script("", arguments="\"-c 'exit $(Process)'\"")


def ends(futures):
    return [future.result(120) for future in futures]


def drain(condor):
    wait_for(lambda: not condor.jobs(attrs=["Cmd"]), interval=0.05)


def forget(condor):
    """Empty the history, once the queue is empty too."""
    drain(condor)
    (condor.config_file.parent / "spool/history").write_text("")
    assert not condor.jobs(attrs=["Cmd"], history=True)


def removed(pool, condor, description, reason="not needed", **options):
    """Submit jobs and remove them. No call of the pool sees their ends."""
    result = pool.submit({**HELD, **description}, **options).result()
    condor.run("condor_rm", result.cluster(), "-reason", reason)
    drain(condor)
    return result


def restart(condor):
    """The schedd comes back in a later second than all that it has done."""
    later = int(time.time()) + 1
    wait_for(lambda: time.time() > later)
    old = condor.pid()
    os.kill(old, signal.SIGKILL)
    wait_for(lambda: not os.path.exists(f"/proc/{old}"))
    condor.wait_ready()


def only(future):
    (state,) = future.result()
    return state


@pytest.fixture(scope="module")
def forgetful():
    with LocalCondor(config=EAGER) as condor:
        yield condor


@pytest.fixture
def condor(forgetful, tag, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", str(forgetful.config_file))
    folder = forgetful.work_dir / tag
    folder.mkdir()
    folder.chmod(0o777)
    monkeypatch.chdir(folder)
    return forgetful


@pytest.fixture
def pool(condor, bindings):
    with WorkerPool(bindings=bindings, workers=1) as pool:
        yield pool


def test_the_log_agrees_with_the_history_on_every_kind_of_end(private_condor, bindings):
    dedicated = '"DedicatedScheduler@ends@localhost"'
    config = {"SCHEDD_NAME": "ends", "DedicatedScheduler": dedicated, "NUM_CPUS": 12}
    condor = private_condor(execute=True, config={**config, "STARTD_ATTRS": "DedicatedScheduler"})
    folder = condor.work_dir
    twice = "echo >> {0}; test $(wc -l < {0}) = 2".format
    vanilla = {"universe": "vanilla", "should_transfer_files": "no"}
    kinds = {
        "success": script("exit 0", **vanilla),
        "failure": script("exit 3", **vanilla),
        "signal": script("kill -9 $$", **vanilla),
        "busy": script("timeout 1.5 sh -c 'while :; do :; done'; exit 0", **vanilla),
        "own success code": script("exit 3", success_exit_code=3, **vanilla),
        "zero as a failure": script("exit 0", success_exit_code=3, max_retries=0, **vanilla),
        "retried": script(twice(folder / "a"), max_retries=3, **vanilla),
        "local": script("exit 4"),
        "local signal": script("kill -9 $$"),
        "local retried": script(twice(folder / "b"), max_retries=3),
        "scheduler": script("exit 5", universe="scheduler"),
        "json": script("exit 6", log=folder / "json.log", **{"+UserLogFormatOptions": '"JSON"'}),
        "xml": script("exit 7", log=folder / "xml.log", log_xml=True),
        "parallel": script("exit 8", **{**vanilla, "universe": "parallel", "machine_count": 1}),
        "by policy": script("exit 0", hold=True, periodic_remove="true"),
        "skipped": script("exit 0", requirements="false", **vanilla, **{"+NoopJobExitCode": 9}),
        "cleared away": script("exit 2", leave_in_queue="JobStatus == 4"),
        "removed while held": HELD,
        "removed while running": script("sleep 600", **vanilla),
        "held at its exit": script("exit 1", on_exit_hold="true", **vanilla),
        "held after a retry": script(
            "exit 1", max_retries=5, on_exit_hold="NumJobStarts > 1", **vanilla
        ),
    }
    with WorkerPool(bindings=bindings) as pool:
        common = {"log": folder / "all.log", "initialdir": folder}
        jobs = {name: pool.submit({**common, **each}).result() for name, each in kinds.items()}
        late = pool.submit({**OWN_NUMBER, "max_idle": 1, **common}, count=3).result()
        pool.edit(jobs["skipped"], "IsNoopJob", True).result()
        running = jobs["removed while running"]
        wait_for(lambda: f"001 ({int(running):03}." in (folder / "all.log").read_text())
        pool.act("Remove", running, reason="enough").result()
        everything = [*jobs.values(), late]
        ends(pool.wait(everything))
        condor.run("condor_rm", "-all", "-reason", "the rest")
        drain(condor)
        from_history = pool.status(everything).result()
        forget(condor)
        from_log = pool.status(everything).result()
    assert all(state.ad for state in from_history) and not any(state.ad for state in from_log)
    names = [*kinds, "late 0", "late 1", "late 2"]
    for name, recorded, logged in zip(names, from_history, from_log):
        recorded, logged = recorded.as_dict(), logged.as_dict()
        assert recorded["state"] in ("completed", "removed"), name
        assert [logged[key] for key in EXACT] == [recorded[key] for key in EXACT], name
        cpu_seconds = pytest.approx(recorded["cpu_seconds"], abs=2)
        assert logged["cpu_seconds"] == cpu_seconds or logged["cpu_seconds"] is None, name
        # The history also counts the time that it takes to start a job.
        assert logged["wall_seconds"] <= recorded["wall_seconds"] + 2, name
    busy = from_log[names.index("busy")].as_dict()
    assert busy["wall_seconds"] >= 1 and busy["cpu_seconds"] is not None


def test_a_sweep_has_its_ends_in_the_morning(condor, bindings, tag):
    jobs = [script(f"exit {n}", log=f"sweep.{n // 2}.log") for n in range(3)]
    with WorkerPool(bindings=bindings) as pool:
        ids = ends(pool.submit_many(jobs, key=tag))
    forget(condor)
    with WorkerPool(bindings=bindings) as pool:
        again = ends(pool.submit_many(jobs, key=tag))
        assert again == ids
        for given in (pickle.loads(pickle.dumps(ids)), again, pool.find(tag).result()):
            assert [state.exit_code for state in ends(pool.wait(given))] == [0, 1, 2]
    assert not condor.jobs(attrs=["Cmd"], history=True)


@pytest.mark.once
@pytest.mark.parametrize("call", ["status", "wait", "watch", "bare"])
def test_the_record_keeps_an_end_that_any_call_has_seen(condor, call, tag):
    with WorkerPool(workers=1) as pool:
        result = removed(pool, condor, {}, os.fsdecode(b"caf\xe9"), key=tag)
        seen = {
            "status": lambda: only(pool.status(result)),
            "wait": lambda: pool.wait(result)[0].result(),
            "watch": lambda: next(pool.watch(result)),
            "bare": lambda: only(pool.status(f"{int(result)}.0")),
        }[call]()
    forget(condor)
    with WorkerPool(workers=1) as pool:
        kept = only(pool.status(pool.find(tag).result()))
        assert kept.state == "removed" and kept.as_dict() == seen.as_dict()
        assert only(pool.status(f"{int(result)}.0")).state == "unknown"
        pool.forget_keys(timedelta(0)).result()
        assert only(pool.status(result)).state == "unknown"


@pytest.mark.any_daemons
def test_a_record_that_fails_costs_no_state(condor, tmp_path, tag, caplog):
    with WorkerPool() as pool:
        result = removed(pool, condor, {}, key=tag)
    with WorkerPool(key_store=tmp_path / "missing/keys.db") as pool:
        assert only(pool.status(result)).state == "removed"
        wait_for(lambda: "the ends of jobs were not recorded" in caplog.text)
        forget(condor)
        assert "the key store" in only(pool.status(result)).reason


def test_jobs_that_were_removed_before_they_were_built(pool, condor):
    result = pool.submit({"executable": "/bin/true", "log": "job.log", "max_idle": 2}, count=9)
    condor.run("condor_rm", result.result().cluster())
    wait_for(lambda: "Cluster removed" in Path("job.log").read_text())
    states = ends(pool.wait(result.result()))
    assert all(state.failed for state in states) and "before it was built" in states[8].reason


def test_a_log_can_be_named(pool, condor):
    """That serves bare ids, a log that has moved, and clusters whose jobs each have their own."""
    result = removed(pool, condor, {"log": "job.$(Process).log"}, count=2)
    forget(condor)
    first, second = pool.status(result).result()
    assert first.state == "removed" and "job.0.log has no end" in second.reason
    assert only(pool.status(second.id, log="job.1.log")).state == "removed"
    os.rename("job.0.log", "moved.log")
    assert "job.0.log cannot be read: No such file" in only(pool.status(first.id)).reason
    for job in (first.id, str(first.id), JobId(*first.id, condor.schedd_name)):
        assert ends(pool.wait(job, log="moved.log")) == [first]
        assert list(pool.watch(job, log="moved.log")) == [first]
    with pytest.raises(FileNotFoundError, match=r"job\.0\.log"):
        pool.wait(result, log="job.0.log")
    with pytest.raises(EventLogError, match="no regular file"):
        pool.status(result, log=".")


def test_a_log_as_people_save_it_or_as_a_crash_leaves_it(pool, condor, tmp_path):
    result = removed(pool, condor, {"log": "job.log"}, count=2)
    expected = pool.status(result).result()
    forget(condor)
    os.rename("job.log", "moved.log")
    with open("moved.log", "rb") as file:
        data = file.read()

    def read(content):
        (tmp_path / "copy.log").write_bytes(content)
        return pool.status(result, log=tmp_path / "copy.log").result()

    for line_end in (b"\r\n", b"\r"):
        assert read(codecs.BOM_UTF8 + data.replace(b"\n", line_end).rstrip()) == expected
    assert read(b"junk\n" + data + b"junk\n") == expected
    last = data.rindex(b"009 (")
    for content in (data[:last], data[:-9], data[:last] + b"\0" * 20 + data[last + 20 :]):
        assert sorted(state.state for state in read(content)) == ["removed", "unknown"]
    first = data.index(b"009 (")
    for state in read(data[:first] + b"\0" * 200 + b"\n" + data[first:]):
        assert state.state == "unknown" and "no event" in state.reason
    for content in (b"", os.urandom(5000), data[first:]):
        assert [state.state for state in read(content)] == ["unknown"] * 2


def test_the_log_of_another_schedd_gives_no_end(private_condor, bindings, tmp_path):
    """Both have a job 1.0, on one machine and at the same time."""
    condors = [private_condor(config={"HISTORY": ""}) for _ in range(2)]
    logs = [str(each.work_dir / "job.log") for each in condors]
    shared = condors[0].work_dir / "shared.log"
    with contextlib.ExitStack() as stack:
        pools = [stack.enter_context(WorkerPool(env=c.env, bindings=bindings)) for c in condors]
        ours = removed(pools[0], condors[0], {})
        removed(pools[1], condors[1], {"log": logs[1]})
        for job in (ours, "1.0"):
            assert only(pools[0].status(job, log=logs[1])).state == "unknown"
        assert only(pools[1].status("1.0", log=logs[1])).state == "removed"
        restart(condors[0])
        assert only(pools[0].status(ours, log=logs[1])).state == "unknown"

        in_turn = [
            removed(*each, {"log": shared}, f"by {n}") for n, each in enumerate(zip(pools, condors))
        ]
        together = [pool.submit({**HELD, "log": shared}).result() for pool in pools]
        for condor in condors:
            condor.run("condor_rm", "-all")
            drain(condor)
        for n, pool in enumerate(pools):
            assert f"by {n}" in only(pool.status(in_turn[n])).reason
            assert only(pool.status(together[n])).state == "unknown"


def test_a_number_that_is_reused_and_a_schedd_that_restarts(private_condor, bindings):
    condor = private_condor(config={"HISTORY": "", "SCHEDD_CLUSTER_MAXIMUM_VALUE": 2})
    log = condor.work_dir / "job.log"
    with WorkerPool(bindings=bindings) as pool:
        logged = removed(pool, condor, {"log": log}, "first")
        unlogged = removed(pool, condor, {})
        later = int(time.time()) + 3  # A log tells apart no jobs that are closer than this.
        wait_for(lambda: time.time() > later)
        second = removed(pool, condor, {"log": log}, "second")
        other = removed(pool, condor, {"log": log}, "other")
        assert (int(second), int(other)) == (int(logged), int(unlogged))
        before = pool.status([logged, second, other, unlogged], log=log).result()
        assert [state.reason.split()[0] for state in before[:3]] == ["first", "second", "other"]
        assert before[3].state == "unknown"
        restart(condor)
        assert pool.status([logged, second, other, unlogged], log=log).result() == before


@pytest.mark.once
def test_a_schedd_in_another_time_zone(condor):
    with WorkerPool(env={"TZ": "NPT-5:45"}) as pool:
        result = removed(pool, condor, {"log": "job.log"})
        forget(condor)
        assert only(pool.status(result)).state == "removed"


@pytest.mark.once
def test_a_success_code_that_varies_is_not_guessed(condor):
    with WorkerPool() as pool:
        job = {**OWN_NUMBER, "success_exit_code": "$(Process)", "log": "job.log"}
        result = pool.submit(job, count=2).result()
        seen = ends(pool.wait([f"{int(result)}.0", f"{int(result)}.1"]))
        assert all(state.ok for state in seen)
        forget(condor)
        states = pool.status(result).result()
        again = pool.status([state.id for state in seen]).result()
    assert [state.as_dict() for state in again] == [state.as_dict() for state in states]
    assert [(each.exit_code, each.ok, each.failed) for each in states] == [
        (0, False, False),
        (1, False, False),
    ]


def leave_after_the_first_query(cluster):
    """In a worker: have the jobs leave the queue just after the poll has seen them."""
    import _condor_isolate._following.worker.looking as looking

    def leave_first(self, sought, everywhere=looking._Look.everywhere):
        self._found.schedd.edit(f"ClusterId == {cluster}", "LeaveJobInQueue", "false")
        while self._found.schedd.query(f"ClusterId == {cluster}"):
            self._found.schedd.act(
                looking.bindings.enum("JobAction", "RemoveX"), f"ClusterId == {cluster}"
            )
        return everywhere(self, sought)

    looking._Look.everywhere = leave_first


@pytest.mark.once
def test_what_a_poll_has_seen_is_kept(private_condor):
    condor = private_condor(config={"HISTORY": ""})
    with WorkerPool(workers=1) as pool:
        result = pool.submit({**HELD, "leave_in_queue": True}, count=3).result()
        pool.act("Remove", result, reason="not needed").result()
        pool.call(leave_after_the_first_query, [int(result)]).result()
        states = ends(pool.wait(result))
    assert not condor.jobs(attrs=["Cmd"])
    assert all(state.state == "removed" and "not needed" in state.reason for state in states)


@pytest.mark.any_daemons
def test_the_campaign_example(private_condor, monkeypatch):
    """It retries only what has failed, and queues nothing more once the history has forgotten."""
    condor = private_condor(execute=True)
    monkeypatch.chdir(condor.work_dir)
    runs = condor.work_dir / "runs"
    runs.mkdir()
    runs.chmod(0o777)
    program = condor.work_dir / "simulate"
    program.write_text(f'#!/bin/sh\necho >> "{runs}/$1"\ntest $(wc -l < "{runs}/$1") = $2\n')
    program.chmod(0o755)
    (condor.work_dir / "runs.csv").write_text("\ufeffname,tries\r\n007,1\r\nNA,2\r\na b,1\r\n")
    outputs = []
    for _ in range(2):
        done = run_program(ROOT / "examples/campaign.py", "sweep", program, "runs.csv")
        assert "ended: 100%" in done.stderr and "3 of 3 jobs succeeded" in done.stdout
        assert "cpu_seconds" in done.stdout
        counts = {file.name: len(file.read_text()) for file in runs.iterdir()}
        assert counts == {"007": 1, "NA": 2, "a b": 1}
        outputs.append(done.stdout)
        forget(condor)
    assert outputs[0] == outputs[1]


@pytest.mark.any_daemons
def test_the_campaign_example_retries_nothing_after_a_cancel(private_condor, monkeypatch):
    condor = private_condor(execute=True)
    monkeypatch.chdir(condor.work_dir)
    (condor.work_dir / "runs.csv").write_text("option,command\n-c,exit 1\n-c,exec sleep 600\n")
    command = [sys.executable, ROOT / "examples/campaign.py", "sweep", "/bin/sh", "runs.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as example:
        try:
            wait_for(lambda: condor.jobs("JobStatus == 4", history=True))
            condor.run("condor_rm", "-constraint", 'JobBatchName == "sweep"')
            output, _ = example.communicate(timeout=60)
        finally:
            example.kill()
    assert "0 of 2 jobs succeeded" in output
    assert {ad["ClusterId"] for ad in condor.jobs(history=True)} == {1}


@pytest.mark.any_daemons
def test_a_log_that_hangs_its_reader_costs_no_other_job(condor, monkeypatch):
    """A lease that is never given up blocks each opening of the file, as a dead mount does."""
    monkeypatch.setattr("condor_isolate._following.sources._LOG_HANG_TIMEOUT", 0.5)
    with WorkerPool(max_replays=0) as pool:
        forgotten = removed(pool, condor, {"log": "job.log"})
        forget(condor)
        known = removed(pool, condor, {})
        os.unlink("job.log")
        with open("job.log", "w") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # That signal is ignored.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            states = ends([*pool.wait(forgotten), *pool.wait(known)])
        assert pool.stats()["hangs"] == 1
    assert "ended each worker (hang)" in states[0].reason and states[1].state == "removed"
