"""What the tests of settling on a real schedd share."""

import contextlib
import os
import signal

import psutil

from support import alive, wait_for


def job(tag, **more):
    return {"executable": "/bin/true", "MY.Tag": f'"{tag}"', **more}


def ids(condor, tag):
    """The jobs with this tag, in the queue or the history, as HTCondor's tools report them."""
    found = condor.jobs(f'Tag == "{tag}"', ["Tag"], history=True)
    return [(ad["ClusterId"], ad["ProcId"]) for ad in found]


def ids_of(result):
    return [(result.cluster(), result.first_proc() + n) for n in range(result.num_procs())]


def finish(condor, tag):
    """Move jobs from the queue to the history."""
    condor.run("condor_rm", "-constraint", f'Tag == "{tag}"')
    await_end(condor, tag)


def await_end(condor, tag):
    wait_for(lambda: not condor.jobs(f'Tag == "{tag}"', ["Tag"]), interval=0.1)


def add_history(condor, records):
    file = condor.work_dir / "filler"
    file.write_text(f'executable = /bin/true\n+Tag = "filler"\nqueue {records}\n')
    condor.run("condor_submit", file)
    finish(condor, "filler")


def kill_busy(pool):
    """Kill the one worker that is talking to a daemon, and return once it is dead."""
    (pid,) = filter(_connected, pool.worker_pids())
    kill(pid)


def _connected(pid):
    with contextlib.suppress(psutil.Error):
        return any(each.raddr for each in psutil.Process(pid).net_connections("tcp"))
    return False


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not alive(pid), interval=0.002)


def bare_submit(location, description, spool=False):
    """To be run in a worker."""
    from _condor_isolate._core.worker.runtime import bindings

    schedd = bindings.htcondor.Schedd(bindings.classad.ClassAd(location))
    submit = bindings.htcondor.Submit(description)
    if not bindings.v1:
        submit.setQArgs("01")  # 24.0 fails on a shorter one.
    return schedd.submit(submit, 1, spool).cluster()
