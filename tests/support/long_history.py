"""Give a schedd a long history in a moment, by copying one real record."""

import contextlib
import os
import re
import time

from condor_isolate import WorkerPool
from condor_isolate._keys.worker.formats import key_for
from support.settling import finish, job

FIRST_CLUSTER = 1_000_000  # far above the ids that the schedd will give out


def write_history(condor, records, *, age=0):
    """Bring an empty history to so many records, whose jobs ended `age` seconds ago.

    Each is a cluster of its own with the job `job("old")`, under the keys "old 0", "old 1" and so
    on, from the oldest. The last is the real one, and the others are in a rotated file.
    """
    last = f"old {records - 1}"
    with WorkerPool(env=condor.env, workers=1) as pool:
        cluster = pool.submit(job("old"), key=last).result().cluster()
    finish(condor, "old")
    spool = condor.config_file.parent / "spool"
    record = (spool / "history").read_text()
    record = re.sub(rf"(ClusterId = |#){cluster}\b", r"\1<cluster>", record)
    record = re.sub(r"(EnteredCurrentStatus = )\d+", rf"\g<1>{int(time.time() - age)}", record)
    record = record.replace(key_for(last).id, "<key>")
    with open(spool / "history.20200101T000000", "w") as file:
        for number in range(records - 1):
            copy = record.replace("<cluster>", str(FIRST_CLUSTER + number))
            file.write(copy.replace("<key>", key_for(f"old {number}").id))


@contextlib.contextmanager
def blocked_scans(condor):
    """Make a scan that reads the whole history wait at its end: the oldest file is a named pipe."""
    pipe = condor.config_file.parent / "spool/history.20100101T000000"
    os.mkfifo(pipe)
    pipe.chmod(0o666)
    try:
        yield
    finally:
        writer = os.open(pipe, os.O_RDWR)
        pipe.unlink()
        os.close(writer)
