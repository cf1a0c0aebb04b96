"""Run a campaign of jobs and show its progress. Interrupt it, run it again, and it goes on.

pip install tqdm
python examples/campaign.py my-first-campaign 1000
"""

import sys
from concurrent.futures import as_completed

from tqdm import tqdm

from condor_isolate import WorkerPool

name, count = sys.argv[1], int(sys.argv[2])
jobs = ({"executable": "/bin/echo", "arguments": [name, n]} for n in range(count))

with WorkerPool() as pool:
    ids = [future.result() for future in tqdm(pool.submit_many(jobs, key=name), "queued")]
    ends = [future.result() for future in tqdm(as_completed(pool.wait(ids)), "ended", count)]

failures = [state for state in ends if not state.ok]
print(f"{count - len(failures)} of {count} jobs succeeded", *failures, sep="\n")
sys.exit(bool(failures))
