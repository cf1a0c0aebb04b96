"""Submit a campaign of jobs and show its progress. Interrupt it, run it again, and it goes on.

pip install tqdm
python examples/campaign.py my-first-campaign 10000
"""

import sys
from concurrent.futures import as_completed

from tqdm import tqdm

from condor_isolate import WorkerPool

name, count = sys.argv[1], int(sys.argv[2])
jobs = ({"executable": "/bin/echo", "arguments": f"sample {n}", "hold": True} for n in range(count))

with WorkerPool() as pool:
    futures = pool.submit_many(jobs, key=name)
    for future in tqdm(as_completed(futures), total=len(futures), unit="job"):
        if future.exception():
            tqdm.write(f"not queued: {future.exception()}")

queued = [future.result() for future in futures if not future.exception()]
print(f"{len(queued)} jobs are queued and held, in {len({job.cluster for job in queued})} clusters")
sys.exit(len(queued) < count)
