"""Submit one job for each line of input, in a plain loop."""

import sys

try:
    import htcondor
except ImportError:
    import htcondor2 as htcondor

schedd = htcondor.Schedd()
for line in sys.stdin:
    job = htcondor.Submit({"executable": "/bin/true", "hold": "true", "MY.Number": line.strip()})
    print(schedd.submit(job).cluster(), flush=True)
