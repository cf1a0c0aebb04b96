"""`condor-isolate demo`: real jobs on a real HTCondor, submitted while workers are killed."""

from __future__ import annotations

import argparse
import contextlib
import os
import random
import signal
import sys
import time
from typing import Any

from condor_isolate import IsolateError, WorkerPool
from condor_isolate.testing import LocalCondor

_JOBS_PER_KILL = 4
_JOB_TIMEOUT = 120  # Seconds to wait for the next job to finish.
_MAX_DELAY_OF_KILL = 0.008  # Seconds, so that the submits are still under way.
_COMPLETED = 4  # HTCondor's number for that JobStatus


def main(argv: list[str]) -> int:
    """Run the demo. The status is 0 only if every job ran exactly once."""
    parser = argparse.ArgumentParser(
        prog="condor-isolate demo",
        description="Start a private HTCondor, submit jobs while killing workers, and count them.",
    )
    parser.add_argument("--jobs", type=int, default=40, help="how many to submit (default: 40)")
    parser.add_argument("--seed", type=int, help="seed for the choice of kills (default: random)")
    options = parser.parse_args(argv)
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    try:
        return _demo(options.jobs, random.Random(options.seed))
    except (IsolateError, OSError, RuntimeError) as error:
        print(f"condor-isolate demo: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT  # as a shell reports a program that the signal ended


def _demo(asked: int, chance: random.Random) -> int:
    print("Starting a private HTCondor on loopback...", flush=True)
    with LocalCondor(execute=True) as condor:
        print(f"Submitting {asked} jobs while killing workers with SIGKILL...", flush=True)
        with WorkerPool(env=condor.env) as pool:
            for first in range(0, asked, _JOBS_PER_KILL):
                numbers = range(first, min(first + _JOBS_PER_KILL, asked))
                _submit_and_kill_a_worker(pool, [_job(condor, n) for n in numbers], chance)
            print("Waiting for the jobs to run...", flush=True)
            _wait_until_queue_is_empty(condor)
            stats = pool.stats()
        # HTCondor's own tools do the counting, so that the result does not depend on the pool.
        jobs = condor.jobs("true", ["DemoJob", "JobStatus"], history=True)
    return _report(asked, jobs, stats)


def _report(asked: int, jobs: list[dict[str, Any]], stats: dict[str, Any]) -> int:
    """Print the counts, and return the exit status."""
    found = len({job["DemoJob"] for job in jobs})
    completed = len([job for job in jobs if job["JobStatus"] == _COMPLETED])
    print()
    for label, count in (
        ("jobs asked for", asked),
        ("jobs found", found),
        ("jobs completed", completed),
        ("duplicates", len(jobs) - found),
        ("crashes survived", stats["crashes"]),
        ("submits settled", stats["settled"]),
    ):
        print(f"{label:18}{count:5}")
    if asked == found == completed == len(jobs):
        print("\nEvery job ran exactly once.")
        return 0
    print("\nFAILED: the counts do not agree.")
    return 1


def _job(condor: LocalCondor, number: int) -> dict[str, str]:
    return {
        "executable": "/bin/echo",
        "arguments": f"job {number}",
        "initialdir": str(condor.work_dir),
        "output": f"{number}.out",
        "should_transfer_files": "NO",
        "My.DemoJob": str(number),
    }


def _submit_and_kill_a_worker(
    pool: WorkerPool, jobs: list[dict[str, str]], chance: random.Random
) -> None:
    pool.query("false").result()  # A worker is up, so the kill can land in the middle of a submit.
    futures = [pool.submit(job) for job in jobs]
    time.sleep(chance.uniform(0, _MAX_DELAY_OF_KILL))
    with contextlib.suppress(ProcessLookupError):
        os.kill(chance.choice(pool.worker_pids()), signal.SIGKILL)
    for future in futures:
        future.result()


def _wait_until_queue_is_empty(condor: LocalCondor) -> None:
    before = 0
    deadline = 0.0
    while left := len(condor.jobs("true", ["JobStatus"])):
        if left != before:
            before = left
            deadline = time.monotonic() + _JOB_TIMEOUT
        elif time.monotonic() > deadline:
            queue = condor.run("condor_q", "-allusers", "-af:j", "JobStatus", "HoldReason")
            raise RuntimeError(f"no job finished in {_JOB_TIMEOUT} s; still queued:\n{queue}")
        time.sleep(0.2)
