"""Run a sweep from a table, with a progress bar. Run it again, on any later day, and it goes on.

    pip install pandas tqdm
    python examples/campaign.py my-sweep ./simulate runs.csv

Each row of the table is one job, and its cells are the program's arguments. A job that fails or is
held is submitted once more. One whose end is unknown is not, as that may well have succeeded.
If someone removes a job before the retries begin, there are none. To cancel the sweep at any time,
stop this program, and then run:

    condor_rm -constraint 'JobBatchName == "my-sweep"'
"""

import sys

import pandas as pd
from tqdm import tqdm

from condor_isolate import WorkerPool

name, program, table = sys.argv[1:]
rows = pd.read_csv(table, dtype=str, keep_default_na=False).to_numpy().tolist()
common = {"executable": program, "batch_name": name, "log": f"{name}.log"}
jobs = [{**common, "arguments": row} for row in rows]


def follow(pool, ids, title):
    """Return the state in which each job ends."""
    ends = {}
    with tqdm(desc=title, total=len(ids)) as bar:
        for state in pool.watch(ids, through_holds=True, projection=[]):
            if state.state == "held":  # If it stayed, a release would run it beside its retry.
                pool.act("Remove", state.id, reason=f"it was held: {state.reason}").result()
            elif state.state in ("completed", "removed", "unknown"):
                ends[state.id] = state
                bar.update()
    return [ends[job] for job in ids]


def is_cancelled(state):
    return state.state == "removed" and "it was held" not in str(state.reason)


with WorkerPool() as pool:
    # With its key, a submit that was made before queues nothing, and gives the same ids.
    ids = [future.result() for future in pool.submit_many(jobs, key=name)]
    states = follow(pool, ids, "ended")

    failed = [row for row, state in enumerate(states) if state.failed]
    if any(map(is_cancelled, states)):
        failed = []
    retries = [pool.submit(jobs[row], key=f"{name}, retry of row {row}") for row in failed]
    retry_ids = [state.id for state in pool.status([each.result() for each in retries]).result()]
    for row, state in zip(failed, follow(pool, retry_ids, "retried")):
        states[row] = state

columns = ["id", "state", "ok", "exit_code", "wall_seconds", "cpu_seconds", "memory_mb"]
usage = pd.DataFrame([state.as_dict() for state in states], columns=columns)
print(usage.to_string())
print(f"{usage.ok.sum()} of {len(usage)} jobs succeeded")
sys.exit(not usage.ok.all())
