"""Queue a job in a transaction, then take some seconds over other work inside the block."""

import sys
import time

import htcondor

schedd = htcondor.Schedd()
job = htcondor.Submit({"executable": "/bin/true", "hold": "true", "MY.Number": "0"})
try:
    with schedd.transaction() as transaction:
        cluster = job.queue(transaction)
        print("working", flush=True)
        time.sleep(float(sys.argv[1]))
    print(f"committed {cluster:d}")
except htcondor.HTCondorException as error:
    print(f"failed: {error}")
print(f"{len(schedd.query())} in the queue")
