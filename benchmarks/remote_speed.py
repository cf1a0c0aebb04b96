"""The rows of speed.py whose names begin with "remote": Kerberos, and 30 ms to the schedd and back.

Our side and its peer take turns, as in key_speed.py. Each has its security session already.
"""

import itertools
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import key_speed
from key_speed import Row, after, seconds
from speed_trials import job

from support.remote import remote_site

DELAY = 0.03
PAUSE = 5.5  # seconds before each turn, so that each side rests for twice as long
LONG_PAUSE = 31  # Twice this outlasts a security session.
MANY, SAMPLE = 1000, 20  # The bindings take minutes for that many jobs, so they get a sample.
SPOOLED = {"transfer_input_files": __file__, "should_transfer_files": "yes", "hold": "false"}
DIRECT = """
import sys, time, htcondor2
from remote_speed import SPOOLED, job
schedd = htcondor2.Schedd()
for line in sys.stdin:
    start = time.perf_counter()
    if line == "spool\\n":
        schedd.spool(schedd.submit(htcondor2.Submit({**job(0), **SPOOLED}), spool=True))
    while line == "retry\\n":
        try:
            htcondor2.Schedd().submit(htcondor2.Submit(job(0)))
            break
        except Exception:
            time.sleep(0.1)
    for number in range(int(line) if line[0].isdigit() else 0):
        schedd.submit(htcondor2.Submit(job(number)))
    print(time.perf_counter() - start, flush=True)
"""


class Bench(ExitStack):
    """The site and the clients of one row."""

    def __init__(self):
        super().__init__()
        self.numbers = itertools.count()
        self.site = self.enter_context(remote_site(delay=DELAY))

    def ours(self, *, keyed=False, description=None, **arguments):
        """A function that has a pool submit a job, and returns the seconds."""
        store = keyed and self.site.condor.work_dir / "keys.sqlite"
        pool = self.enter_context(self.site.pool(key_store=store or None))

        def submit():
            number = next(self.numbers)
            key = f"new {number}" if keyed else None
            pool.submit({**job(number), **(description or {})}, key=key, **arguments).result()

        for _ in range(3):
            submit()
            time.sleep(0.6)
        return partial(seconds, submit)

    def direct(self, work="1"):
        """The same for the bindings. `work` is a number of jobs, "spool" or "retry"."""
        process = subprocess.Popen(
            [self.site.kdc.python(), "-c", DIRECT],
            cwd=Path(__file__).parent,
            env={**os.environ, **self.site.env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.enter_context(process)

        def submit(work):
            print(work, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        submit(1)
        return partial(submit, work)

    def dead_schedd(self):
        unused = self.enter_context(socket.socket())
        unused.bind(("127.0.0.1", 0))
        return {"Name": "dead@localhost", "MyAddress": f"<127.0.0.1:{unused.getsockname()[1]}>"}


def lone(bench, *, keyed=False, pause=PAUSE):
    return after(lambda: time.sleep(pause), (bench.ours(keyed=keyed), bench.direct()))


def spooled(bench):
    return bench.ours(description=SPOOLED, spool=True), bench.direct("spool")


def many(bench, max_idle=None):
    pool = bench.enter_context(bench.site.pool())
    pool.submit(job(0)).result()
    sample = bench.direct(SAMPLE)
    jobs = [{**job(number), "hold": "false"} for number in range(MANY)]

    def campaign():
        for future in pool.submit_many(jobs, max_idle=max_idle):
            future.result()

    return partial(seconds, campaign), lambda: sample() * MANY / SAMPLE


def first_is_down(bench, *, peer_has_list=True):
    name, dead = bench.site.condor.schedd_name, bench.dead_schedd()
    return bench.ours(schedd=[dead, name]), bench.ours(
        schedd=[name, dead] if peer_has_list else name
    )


def recovery(bench):
    """The time from a kill of the schedd until a job is queued. Its master restarts it in 1 s."""

    def kill():
        bench.site.condor.wait_ready()
        os.kill(bench.site.condor.pid(), signal.SIGKILL)

    return after(kill, (bench.ours(), bench.direct("retry")))


ROWS = {
    "remote-lone": Row("Remote: one submit after a pause", "bindings", lone, 1, 1.15),
    "remote-store": Row("The same, new key, SQLite", "bindings", partial(lone, keyed=True), 1, 1.2),
    "remote-session": Row(
        "The same, with a new session", "bindings", partial(lone, keyed=True, pause=LONG_PAUSE), 1
    ),
    "remote-spool": Row("Remote: a spooled submit", "bindings", spooled, 5, 1.3),
    "remote-many": Row(f"Remote: {MANY:,} different jobs", "bindings", many, 1, 1 / 50),
    "remote-late": Row(
        "The same, with max_idle", "bindings", partial(many, max_idle=MANY), 1, 1 / 50
    ),
    "remote-down": Row("The first of a list is down", "it is up", first_is_down, 5, 1.2),
    "remote-list": Row("The same", "no list", partial(first_is_down, peer_has_list=False), 5),
    "remote-recovery": Row("A submit, as the schedd is killed", "bindings", recovery, 1, 1.1),
}


def compare(names, rounds):
    return key_speed.compare(names, rounds, ROWS, Bench)
