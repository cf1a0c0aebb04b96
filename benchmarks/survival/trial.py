"""Run one contender through one scenario, on an HTCondor of its own."""

import contextlib
import dataclasses
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time

from condor_isolate.testing import LocalCondor
from support import wait_for
from survival import BENCHMARKS
from survival.faults import Injector
from survival.scenarios import DIRECT, OURS
from survival.tally import Result, count_jobs, recovery_times

# A host that reports nothing for so many seconds has hung. Some peers do, so the wait is short
# where they take part; a long run must sit out the pauses of a busy machine.
PATIENCE, LONG_PATIENCE = 15, 120


def run_trial(contender, scenario, seed, python=sys.executable):
    patience = PATIENCE if DIRECT in scenario.contenders else LONG_PATIENCE
    with LocalCondor() as condor, tempfile.TemporaryFile("w+") as output:
        _give_history(condor)
        with _host(contender, scenario, condor, python, output) as (host, pipe):
            injector = Injector(scenario, seed, condor, host.pid)
            injector.start()
            try:
                journal, fate = _follow(pipe, host, injector, patience)
            finally:
                injector.stop()
        if not journal or (contender == OURS and fate != "survived"):
            output.seek(0)
            print(f"{contender} {fate}:\n{output.read()[-2000:]}", file=sys.stderr)
            print(f"Its last reports: {journal[-5:]}", file=sys.stderr)
            print(f"The times of the last faults: {injector.times[-5:]}", file=sys.stderr)
        if not journal:
            raise RuntimeError(f"{contender} did not start, so there is nothing to measure")
        condor.wait_ready()
        ads = condor.jobs("BenchJob >= 0", ["BenchJob"], history=True)

    def entries(kind):
        return [entry for entry in journal if entry["kind"] == kind]

    if contender == OURS:
        for entry in entries("error")[:10]:
            print(f"{contender}: {entry['error']}: {entry['message']}", file=sys.stderr)
    result = Result(host=fate, kills=injector.kills)
    count_jobs(result, scenario, journal, ads)
    result.seconds = (entries("end") or journal)[-1]["time"] - journal[0]["time"]
    result.stats.update(journal[-1].get("stats", {}))
    duds = {entry["name"] for entry in entries("dud")}
    faults = injector.times + [e["time"] for e in entries("fault") if e["name"] not in duds]
    result.faults = len(faults)
    if fate == "survived":
        result.recoveries = recovery_times(journal, faults)
    if scenario.self_inflicted:
        result.faults = result.stats["crashes"] + _bursts(entries("error")) + (fate == "died")
    return result


def _give_history(condor):
    """A schedd in use has a history, which makes the lookup of a submit dearer."""
    (condor.work_dir / "past").write_text("executable = /bin/true\nhold = true\nqueue 20\n")
    condor.run("condor_submit", "past")
    condor.run("condor_rm", "-all")
    wait_for(lambda: not condor.jobs("true", ["JobStatus"]))


@contextlib.contextmanager
def _host(contender, scenario, condor, python, output):
    read, write = os.pipe()
    arguments = [contender, json.dumps(dataclasses.asdict(scenario)), write, condor.pid()]
    host = subprocess.Popen(
        [python, "-m", "survival.host", *map(str, arguments)],
        env={**os.environ, **condor.env, "PYTHONPATH": str(BENCHMARKS)},
        cwd=condor.work_dir,
        stdout=output,
        stderr=output,
        pass_fds=[write],
        start_new_session=True,
    )
    os.close(write)
    try:
        yield host, read
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(host.pid, signal.SIGKILL)  # The peers' workers outlive their host.
        host.wait()
        os.close(read)


def _follow(pipe, host, injector, patience):
    """Read the host's journal to its end. Return it, and what became of the host."""
    journal, partial, heard = [], b"", time.monotonic()
    while time.monotonic() - heard < patience:
        # Forked workers hold the pipe open, so its end is no sign of the host's.
        dead = host.poll() is not None
        data = os.read(pipe, 1 << 16) if select.select([pipe], [], [], 0.1)[0] else b""
        if not data and dead:
            return journal, "died"
        *lines, partial = (partial + data).split(b"\n")
        for line in lines:
            heard = time.monotonic()
            journal.append(json.loads(line))
            if journal[-1]["kind"] == "end":
                injector.progress()
            elif journal[-1]["kind"] == "finish":
                return journal, "survived"
    return journal, "hung"


def _bursts(errors):
    """Count a peer's crashes. One crash can fail several neighbouring requests."""
    failed = sorted({error["request"] for error in errors})
    return sum(after - before > 10 for before, after in zip([-99, *failed], failed))
