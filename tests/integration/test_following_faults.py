"""`wait` gives the right end of real jobs, while workers are killed and the schedd restarts."""

import os
import signal

from condor_isolate import JobId, WorkerPool
from support import Killer, wait_for
from support.following import write_dag


def test_every_kind_of_end_under_faults(private_condor, monkeypatch):
    """The jobs run until the schedd is back. The pool that waits is not the one that submitted."""
    condor = private_condor(execute=True, config={"NUM_CPUS": 8})
    monkeypatch.chdir(condor.work_dir)
    gate = condor.work_dir / "gate"

    def gated(then, **more):
        script = f'mktemp "{gate}.XXXX"; until [ -e "{gate}" ]; do sleep 0.1; done; {then}'
        shell = {"executable": "/bin/sh", "transfer_executable": False, "request_memory": 1}
        return {**shell, "arguments": ["-c", script], **more}

    (condor.work_dir / "input").write_text("7")
    with WorkerPool() as submitter:
        descriptions = [
            gated("exit 3"),
            gated("kill -9 $$"),
            gated("true", on_exit_hold=True, on_exit_hold_reason='"as planned"'),
            gated("sleep 600"),
        ]
        jobs = [submitter.submit(job).result() for job in descriptions]
        spooled = gated("exit $(cat input)", transfer_input_files=["input"])
        jobs.append(submitter.submit(spooled, spool=True).result())
        late = {**gated("true", max_materialize=1), "environment": "N=$(Process)"}
        late["arguments"][1] += "; exit $N"
        jobs.append(submitter.submit(late, count=3).result())

        with WorkerPool() as pool, Killer(pool, interval=0.15) as killer:
            futures = pool.wait(jobs)
            wait_for(lambda: len(list(condor.work_dir.glob("gate.*"))) == 6, 180)
            first = condor.pid()
            os.kill(first, signal.SIGKILL)
            wait_for(lambda: submitter.status(JobId(1, 0)).result() and condor.pid() != first)
            assert not any(future.done() for future in futures)

            futures += pool.wait(submitter.submit_dag(write_dag(condor.work_dir)).result())
            gate.touch()
            submitter.act("Remove", jobs[3], reason="enough").result()
            states = [future.result(240) for future in futures]
            assert killer.kills >= 5 and pool.stats()["crashes"] >= 5

    assert [(each.state, each.exit_code, each.signal) for each in states] == [
        ("completed", 3, None),
        ("completed", None, 9),
        ("held", None, None),
        ("removed", None, None),
        ("completed", 7, None),
        *[("completed", proc, None) for proc in range(3)],
        ("completed", 0, None),
    ]
    assert states[2].reason == "as planned" and "enough" in states[3].reason
    assert states[-1].ad["DAG_NodesDone"] == 1
    assert len(condor.jobs(history=True)) == len(states) + 1  # The DAG's node is a job too.
