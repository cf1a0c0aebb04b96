"""The loops that daemons run, for speed.py. The same code runs on the bindings and on the drop-in.

Each is a trial, as speed_trials.py describes, that takes `htcondor`, `classad` and a size.
"""

import os
import tempfile
import time
from contextlib import contextmanager
from importlib import import_module

PLAIN = ["ClusterId", "ProcId", "JobStatus", "Args", "Owner", "RequestCpus"]
WITH_EXPRESSIONS = ["ClusterId", "ProcId", "Args", "Owner", "Sample", "Memory", "Label"]
EVENTS = [
    "000 ({ids}) {time} Job submitted from host: <127.0.0.1:9618>\n",
    "001 ({ids}) {time} Job executing on host: <127.0.0.1:9619>\n",
    "006 ({ids}) {time} Image size of job updated: {number}\n"
    "\t3  -  MemoryUsage of job (MB)\n\t2048  -  ResidentSetSize of job (KB)\n",
    "012 ({ids}) {time} Job was held.\n\tvia condor_hold (by user someone)\n\tCode 1 Subcode 0\n",
    "009 ({ids}) {time} Job was aborted.\n\tvia condor_rm (by user someone)\n",
]


def trial(side, name, size):
    prefix = "condor_isolate." if side == "dropin" else ""
    htcondor, classad = (import_module(prefix + module) for module in ("htcondor2", "classad2"))
    htcondor.Schedd().query("false")
    time.sleep(0.3)  # Further workers are still starting.
    return globals()[name](htcondor, classad, size)


def polls(htcondor, size, projection, use, *, every=True, count=5):
    """The median time of a query and of `use` on every ad, or on one."""
    schedd, times = htcondor.Schedd(), []
    yield
    for _ in range(count):
        start = time.perf_counter()
        ads = schedd.query("true", projection)
        for ad in ads if every else [ads[size // 2]]:
            last = use(ad)
        times.append(time.perf_counter() - start)
        assert len(ads) == size and last
        del ads
        time.sleep(0.05 + times[-1] / 4)  # Freeing is timed on neither side. A worker does it now.
    yield sorted(times)[count // 2]


def two_expressions(ad):
    return ad.eval("Memory") + len(ad.eval("Label"))


def read(htcondor, classad, size):
    return polls(htcondor, size, PLAIN, lambda ad: (ad["ProcId"], ad["JobStatus"], ad["Args"]))


def evaluate(htcondor, classad, size):
    return polls(htcondor, size, WITH_EXPRESSIONS, two_expressions)


def evaluate_whole(htcondor, classad, size):
    return polls(htcondor, size, [], two_expressions, count=3)


def evaluate_one(htcondor, classad, size):
    return polls(htcondor, size, WITH_EXPRESSIONS, two_expressions, every=False)


def expression(htcondor, classad, size):
    return polls(htcondor, size, WITH_EXPRESSIONS, classad.ExprTree("Memory + Sample").eval)


def matches(htcondor, classad, size):
    machine = classad.ClassAd("[Size = 100; Requirements = TARGET.Memory > Size]")
    return polls(htcondor, size, WITH_EXPRESSIONS, lambda ad: ad.matches(machine))


def print_json(htcondor, classad, size):
    return polls(htcondor, size, WITH_EXPRESSIONS, classad.ClassAd.printJson)


def print_str(htcondor, classad, size):
    return polls(htcondor, size, WITH_EXPRESSIONS, str)


def build(htcondor, classad, size):
    references = [None] * size * 20  # Before Python 3.12, each submit drops references to None.
    schedd = htcondor.Schedd()
    yield
    start = time.perf_counter()
    for number in range(size):
        job = htcondor.Submit()
        job["executable"] = "/bin/echo"
        job["arguments"] = f"sample {number}"
        job["output"] = f"{number}.out"
        job["error"] = f"{number}.err"
        job["request_memory"] = "128"
        job["request_cpus"] = "1"
        job["MY.Sample"] = str(number)
        job["hold"] = "true"
        schedd.submit(job)
    yield time.perf_counter() - start
    del references


def settings(htcondor, classad, size):
    names = ["COLLECTOR_HOST", "FULL_HOSTNAME", "SPOOL", "MAX_JOBS_PER_SUBMISSION"]
    yield
    for number in range(size):
        htcondor.param[names[number % 4]]
        classad.quote(f"sample {number}")


def blocking(htcondor, classad, size):
    for _ in range(200):
        htcondor.platform()
    time.sleep(0.5)  # The peers have this pause too.
    yield
    for _ in range(size):
        htcondor.platform()


@contextmanager
def log_of(size):
    """A log in which each job has five events, and each second ten."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "jobs.log")
        with open(path, "w") as file:
            for number in range(size):
                ids = f"{number // 5 + 1:03}.000.000"
                when = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(1.7e9 + number // 10))
                file.write(EVENTS[number % 5].format(ids=ids, time=when, number=number) + "...\n")
        yield path


def time_events(events, size):
    start = time.perf_counter()
    states = {(event.cluster, event.proc): event.type for event in events}
    assert len(states) * 5 >= size
    return time.perf_counter() - start


def event_log(htcondor, classad, size):
    with log_of(size) as path:
        yield
        yield time_events(htcondor.JobEventLog(path).events(0), size)
