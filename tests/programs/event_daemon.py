"""Follow an event log and take each job a step further, until SIGTERM.

A job is submitted, held, released and removed. Another follows, unless a file `drain` exists.
"""

import itertools
import os
import signal
import sys

try:
    import htcondor
except ImportError:
    import htcondor2 as htcondor

NEXT_STEP = {
    htcondor.JobEventType.SUBMIT: htcondor.JobAction.Hold,
    htcondor.JobEventType.JOB_HELD: htcondor.JobAction.Release,
    htcondor.JobEventType.JOB_RELEASED: htcondor.JobAction.Remove,
}
schedd, numbers = htcondor.Schedd(), itertools.count()


def submit():
    job = {"executable": "/bin/true", "log": "jobs.log", "MY.Number": str(next(numbers))}
    schedd.submit(htcondor.Submit(job))


signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
submit()
for event in htcondor.JobEventLog("jobs.log").events(stop_after=None):
    print(int(event.type), event.cluster, flush=True)
    if event.type in NEXT_STEP:
        schedd.act(NEXT_STEP[event.type], [f"{event.cluster}.{event.proc}"])
    elif os.path.exists("drain"):
        print("drained", flush=True)
    else:
        submit()
