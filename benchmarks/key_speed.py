"""What a lone submit and a key cost: the rows of speed.py whose names begin with "lone" or "key".

Our side and its peer take turns within each round, and a round's figure is the median of its
turns. The bindings run in workers, or in a process of their own that times itself.
"""

import itertools
import os
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from speed_trials import job, warm_pool

from condor_isolate.testing import LocalCondor
from support import settling
from support.following import LOGS_REQUESTS, requests_served
from support.long_history import write_history

RECORDS, QUEUED, STORED, BURST = 15_000, 10_000, 1_000_000, 300
PAUSE = 2.0  # seconds before a lone submit
MINUTES = 2.1  # for which reads of the history are counted
DIRECT = """
import sys, time, htcondor2
from speed_trials import job
schedd = htcondor2.Schedd()
for number in sys.stdin:
    start = time.perf_counter()
    schedd.submit(htcondor2.Submit(job(int(number))))
    print(time.perf_counter() - start, flush=True)
"""


class Bench(ExitStack):
    """The schedds and pools of one row."""

    def __init__(self):
        super().__init__()
        self.numbers = itertools.count()

    def schedd(self, records):
        condor = self.enter_context(LocalCondor())
        write_history(condor, records)
        return condor

    @cached_property
    def condor(self):
        """The schedd with a long history."""
        return self.schedd(RECORDS)

    def new_store(self):
        return self.condor.work_dir / f"keys-{next(self.numbers)}.sqlite"

    def new_record(self):
        """The setting for a default record that has yet to read the history."""
        return {"ISOLATE_STATE_HOME": str(self.condor.work_dir / f"state-{next(self.numbers)}")}

    def new_pool(self, condor=None, **options):
        """A pool that has made a submit with no key."""
        pool = warm_pool(env=(condor or self.condor).env, **options)
        self.submits(pool, keyed=False)
        return pool

    def pool(self, condor=None, **options):
        """A pool that has used a key."""
        pool = self.enter_context(self.new_pool(condor, **options))
        self.submits(pool)
        return pool

    def start(self, pool, count=1, *, keyed=True):
        numbers = itertools.islice(self.numbers, count)
        return [pool.submit(job(n), key=f"new {n}" if keyed else None) for n in numbers]

    def submits(self, pool, count=1, *, keyed=True):
        return seconds(lambda: [each.result() for each in self.start(pool, count, keyed=keyed)])

    def direct(self):
        """A function that has the bindings themselves submit a job, and returns the seconds."""
        process = subprocess.Popen(
            [sys.executable, "-c", DIRECT],
            cwd=Path(__file__).parent,
            env={**os.environ, **self.condor.env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.enter_context(process)

        def submit():
            print(next(self.numbers), file=process.stdin, flush=True)
            return float(process.stdout.readline())

        submit()
        return submit

    def beside_no_key(self, pool, count=1):
        return lambda: self.submits(pool, count), lambda: self.submits(pool, count, keyed=False)


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


# Each of these sets up a row. It returns our turn and the peer's, which return their seconds.


def lone(bench, *, keyed=True, store=False):
    pool = bench.pool(key_store=bench.new_store() if store else None)
    turns = lambda: bench.submits(pool, keyed=keyed), bench.direct()
    return after(lambda: time.sleep(PAUSE), turns)


def lone_after_an_end(bench):
    """The worst ordinary case: one of the caller's jobs has left the queue since the last key."""
    pool = bench.pool()

    def end_a_job():
        pool.act("remove", pool.submit(job(0)).result()).result()
        time.sleep(PAUSE)

    return after(end_a_job, (lambda: bench.submits(pool), bench.direct()))


def long_and_short(bench):
    long, short = bench.pool(), bench.pool(bench.schedd(10))
    return lambda: bench.submits(long), lambda: bench.submits(short)


def new_key(bench):
    return bench.beside_no_key(bench.pool())


def burst(bench):
    return bench.beside_no_key(bench.pool(), BURST)


def long_queue(bench, **options):
    pool = bench.pool(**options)
    pool.submit(job(0), count=QUEUED).result()
    return bench.beside_no_key(pool)


def stored(bench):
    return long_queue(bench, key_store=bench.new_store())


def copy_row(database, table, **expressions):
    """Copy the table's first row for each row of `ids`, with new values in the given columns."""
    columns = database.execute("SELECT name FROM pragma_table_info(?)", [table])
    values = ", ".join(expressions.get(name, name) for (name,) in columns)
    first_row = f"SELECT * FROM {table} LIMIT 1"
    database.execute(f"INSERT INTO {table} SELECT {values} FROM ({first_row}), ids")


def full_record(bench):
    empty = bench.schedd(1)  # Its history gives the records no keys to take over.
    homes = [empty.work_dir / name for name in ("full", "empty")]
    configs = [{"ISOLATE_STATE_HOME": str(home)} for home in homes]
    full, nearly_empty = (bench.pool(empty, config=config) for config in configs)
    (path,) = homes[0].glob("condor_isolate/*.sqlite")
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(f"""
            PRAGMA cache_size = -1000000;
            BEGIN;
            CREATE TEMP TABLE ids AS WITH RECURSIVE ids(n) AS (
                SELECT 1 UNION ALL SELECT n + 1 FROM ids WHERE n < {STORED}
            ) SELECT n, '1:' || lower(hex(randomblob(16))) AS id FROM ids ORDER BY id;
        """)
        copy_row(database, "condor_isolate_clusters", key="id", cluster="n")
        copy_row(database, "condor_isolate_keys", key="id", changed="changed - n")
    return lambda: bench.submits(full), lambda: bench.submits(nearly_empty)


def query_behind(bench):
    def query(pool):
        return seconds(lambda: pool.query("ClusterId == 2", ["JobStatus"]).result())

    def behind():
        with bench.new_pool(config=bench.new_record()) as pool:
            submits = bench.start(pool, 20)
            taken = query(pool)
            for each in submits:
                each.result()
        return taken

    def usual():
        with bench.new_pool() as pool:
            return query(pool)

    return behind, usual


def first_key(bench, *, store=False):
    def first():
        with bench.new_pool(key_store=bench.new_store() if store else None) as pool:
            return bench.submits(pool)

    return first, bench.beside_no_key(bench.pool())[1]


def first_of_record(bench):
    def first():
        with bench.new_pool(config=bench.new_record()) as pool:
            return bench.submits(pool)

    return first, bench.beside_no_key(bench.pool())[1]


def repeated_key(bench):
    pool = bench.pool()

    def oldest():
        return seconds(lambda: pool.submit(settling.job("old"), key="old 0").result())

    return oldest, bench.beside_no_key(pool)[1]


def after(prepare, turns):
    def prepared(turn):
        prepare()
        return turn()

    return [lambda turn=turn: prepared(turn) for turn in turns]


def growing_history(bench):
    pool = bench.pool()

    def end_jobs():
        ours = f"ClusterId == {pool.submit(job(0), count=10).result().cluster()}"
        pool.act("remove", ours).result()
        while pool.query(ours, ["ProcId"]).result():
            time.sleep(0.01)

    return after(end_jobs, bench.beside_no_key(pool))


class Row(NamedTuple):
    work: str
    peer: str
    set_up: Callable
    turns: int  # in each round
    required: float = None  # A row without a target is only reported.


ROWS = {
    "lone": Row("One submit after a pause", "bindings", partial(lone, keyed=False), 5, 1.6),
    "lone-store": Row("The same, new key, SQLite", "bindings", partial(lone, store=True), 5, 2),
    "lone-key": Row("The same, new key, by default", "bindings", lone, 5, 3),
    "lone-ended": Row("The same, after a job has ended", "bindings", lone_after_an_end, 3),
    "key-history": Row("A new key, long history", "short history", long_and_short, 20, 2),
    "key-burst": Row(f"{BURST} new keys at once", "no keys", burst, 1, 2),
    "key-sqlite": Row("A new key, SQLite, long queue", "no key", stored, 60, 2),
    "key-million": Row("A new key, a million stored", "none stored", full_record, 60, 1.25),
    "key-query": Row("A query behind 20 first keys", "usual query", query_behind, 1, 3),
    "key-new": Row("A new key", "no key", new_key, 20),
    "key-queue": Row("A new key, long queue", "no key", long_queue, 10),
    "key-growing": Row("A new key, growing history", "no key", growing_history, 3),
    "key-first": Row("A pool's first key", "no key", first_key, 1),
    "key-record": Row("The default record's first key", "no key", first_of_record, 1),
    "key-repeated": Row("The history's oldest key", "no key", repeated_key, 1),
    "key-adoption": Row("A store's first key", "no key", lambda b: first_key(b, store=True), 1),
}
READS = "lone-reads"  # a count, which has no peer
NAMES = [*ROWS, READS]


def measure(row, rounds, new_bench):
    """For each round, our figure and the peer's."""
    with new_bench() as bench:
        sides, pairs, order = row.set_up(bench), [], [0, 1]
        for _ in range(rounds):
            times = [], []
            for _ in range(row.turns):
                order.reverse()
                for side in order:
                    times[side].append(sides[side]())
            pairs.append([statistics.median(each) for each in times])
        return pairs


def history_reads():
    """How often the schedd is asked for its history, while a pool makes submits with no key."""
    with LocalCondor(config=LOGS_REQUESTS) as condor, warm_pool(env=condor.env) as pool:
        pool.submit(job(0)).result()
        before = requests_served(condor, "SCHEDD_HISTORY")
        end = time.monotonic() + MINUTES * 60
        while time.monotonic() < end:
            pool.submit(job(0)).result()
            time.sleep(PAUSE)
        time.sleep(1)  # A read can follow the last submit.
        rate = (requests_served(condor, "SCHEDD_HISTORY") - before) / MINUTES
    met = rate <= 1
    print(
        f"{'Reads of the history, no key':34}{rate:8.2f} a minute  <= 1{'' if met else '  MISSED'}"
    )
    return {"rate": rate, "met": met}


def compare(names, rounds, rows=ROWS, new_bench=Bench):
    results = {}
    for name in names:
        if name == READS:
            results[name] = history_reads()
            continue
        row = rows[name]
        pairs = measure(row, rounds or 5, new_bench)
        ratios = [ours / peer for ours, peer in pairs]
        ratio = statistics.median(ratios)
        met = row.required is None or ratio <= row.required
        ours, peer = (statistics.median(side) * 1000 for side in zip(*pairs))
        target = f"  <= {row.required}x{'' if met else '  MISSED'}" if row.required else ""
        print(
            f"{row.work:34}{ours:8.1f} ms; {row.peer:14}{peer:7.1f} ms  "
            f"{ratio:.3g}x ({min(ratios):.3g} to {max(ratios):.3g}){target}",
            flush=True,
        )
        results[name] = {"ratio": ratio, "ratios": ratios, "met": met, "pairs": pairs}
    return results
