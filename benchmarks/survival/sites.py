"""Keyed and unkeyed submits on every site, while this pool's workers are killed."""

import collections
import random
import sys
import time

from support import Killer, wait_for
from support.settling import ids_of
from support.sites import SITES, start_site
from support.tripwire import AFTER_COMMIT, BEFORE_COMMIT, Tripwire
from survival import report
from survival.contenders import RETRIES
from survival.scenarios import Scenario
from survival.tally import Result, count_jobs

ROUNDS, QUICK_ROUNDS = 16, 2
# The requests of a round: how each is made, and its number of jobs.
ROUND = (("single", 1), ("items", 3), ("many", 3)) * 2
# Jobs leave the queue in portions of less than a small history file, over a second apart. Faster
# rotations lose a file, and a key lasts only while the history has its jobs.
PORTION, PORTION_INTERVAL = 7, 1.1
FACTORY_PATIENCE = 10  # Seconds.

FAULTY = {
    "lost": "Lost",
    "duplicated": "Doubled",
    "wrong_ids": "Misnumbered",
    "unknown": "Unknown",
    "repeats_differed": "Repeats that differed",
}
COLUMNS = {"site": "Site", "keyed": "Keyed", "jobs": "Jobs", "kills": "Kills", **FAULTY}


def section(benchmark):
    """Run every site with and without keys, and print one table."""
    rounds = QUICK_ROUNDS if benchmark.options.quick else ROUNDS
    rows = []
    for name in SITES:
        benchmark.progress(f"sites: {name}")
        with start_site(name) as site:
            rows += [
                Trial(site, keyed, benchmark.options.seed).run(rounds) for keyed in (False, True)
            ]
    benchmark.results["sites"] = rows
    report.print_table("Submits under SIGKILL on each site (sites)", COLUMNS, rows)
    for row in rows:
        where = f"sites: {row['site']}, {'keyed' if row['keyed'] else 'unkeyed'}"
        for count, label in FAULTY.items():
            benchmark.expect(not row[count], f"{where}: {row[count]} {label.lower()}")
        missed = 2 * rounds - row["kills_at_commit"]
        benchmark.expect(not missed, f"{where}: {missed} kills at the commit did not fire")


class Trial:
    """Rounds of submits on one site. Each has a kill on either side of a commit, and random ones.

    A keyed request is made three times: twice in its round, and again at the end, when the router
    has copied its jobs or some are in the history.
    """

    def __init__(self, site, keyed, seed):
        self._site = site
        self._keyed = keyed
        self._seed = seed
        self._tag = "keyed" if keyed else "unkeyed"
        self._answers = collections.defaultdict(list)  # For each job's number: ids, or errors.
        self._ads = {}  # Every job that the schedd has shown, by its id.
        self._removed = set()
        self._next_removal = 0

    def run(self, rounds):
        """Return a row of the table."""
        chance, requests, faults = random.Random(self._seed), [], []
        with Tripwire() as tripwire, self._site.pool(tripwire, max_replays=RETRIES) as pool:
            with Killer(pool, seed=self._seed, interval=0.15):
                for _ in range(rounds):
                    for moment in (BEFORE_COMMIT, AFTER_COMMIT):
                        faults.append(tripwire.kill(moment, skip=chance.randrange(3)))
                    fresh = list(_requests(first=len(self._answers)))
                    requests += fresh
                    for _ in range(2 if self._keyed else 1):
                        self._make(pool, fresh)
                    self._look()
                    self._remove_some()
                if self._keyed:
                    if self._site.name == "job-router":
                        wait_for(self._all_routed, interval=0.2)
                    self._make(pool, requests)
            kills = pool.stats()["crashes"]
        self._look()
        return {**self._count(), "kills": kills, "kills_at_commit": sum(f.fired for f in faults)}

    def _make(self, pool, requests):
        started = [(numbers, self._start(pool, shape, numbers)) for shape, numbers in requests]
        for numbers, futures in started:
            answers = [answer for future in futures for answer in _answers(future)]
            if len(answers) != len(numbers):  # One error, or a wrong count, is the answer for all.
                error = answers[0] if isinstance(answers[0], Exception) else ValueError(answers)
                answers = [error] * len(numbers)
            for number, answer in zip(numbers, answers):
                self._answers[number].append(answer)

    def _start(self, pool, shape, numbers):
        def job(number):
            return self._site.job(self._tag, **{"MY.BenchJob": str(number)})

        options = {"key": f"job-{numbers[0]}" if self._keyed else None, **self._site.call_options}
        if shape == "many":
            return pool.submit_many(map(job, numbers), **options)
        if shape == "items":
            items = [{"number": str(number)} for number in numbers]
            return [pool.submit(job("$(number)"), itemdata=items, **options)]
        return [pool.submit(job(numbers[0]), **options)]

    def _look(self):
        """Note the schedd's jobs, once its factories have built those that the pool has named."""
        named = {a for answers in self._answers.values() for a in answers if isinstance(a, tuple)}
        deadline = time.monotonic() + FACTORY_PATIENCE
        while True:
            for ad in self._site.jobs(self._tag, "BenchJob"):
                self._ads[ad["ClusterId"], ad["ProcId"]] = ad
            if named <= self._ads.keys() or time.monotonic() > deadline:
                return
            time.sleep(0.1)

    def _all_routed(self):
        return len(self._site.copies(self._tag)) >= len(self._ads.keys() - self._removed)

    def _remove_some(self):
        portion = sorted(self._ads.keys() - self._removed)[:PORTION]
        if portion and time.monotonic() > self._next_removal:
            self._site.condor.run("condor_rm", *(f"{cluster}.{proc}" for cluster, proc in portion))
            self._removed.update(portion)
            # A rotation while a submit is in doubt rightly leaves its outcome unknown.
            wait_for(self._removals_done, interval=0.05)
            self._next_removal = time.monotonic() + PORTION_INTERVAL

    def _removals_done(self):
        return not self._site.condor.jobs("JobStatus == 3", ["JobStatus"])

    def _count(self):
        journal, errors = [], set()
        for number, answers in self._answers.items():
            errors |= {repr(answer) for answer in answers if isinstance(answer, Exception)}
            first = answers[0]
            ids = [] if isinstance(first, Exception) else [list(first)]
            error = None if ids else type(first).__name__
            journal.append({"kind": "end", "request": number, "ids": ids, "error": error})
        for error in sorted(errors)[:3]:
            print(f"{self._site.name}, {self._tag}: {error}", file=sys.stderr)
        result = Result()
        count_jobs(result, Scenario("sites", "", len(journal)), journal, self._ads.values())
        differed = sum(len(set(answers)) > 1 for answers in self._answers.values())
        return {
            "site": self._site.name,
            "keyed": self._keyed,
            "repeats_differed": differed if self._keyed else None,
            **{count: n for count, n in vars(result).items() if count in COLUMNS},
        }


def _requests(first):
    """Yield the shape and the jobs' numbers of each request of a round."""
    for shape, size in ROUND:
        yield shape, range(first, first + size)
        first += size


def _answers(future):
    """Return the ids that a future gives, or a list of its error."""
    if error := future.exception():
        return [error]
    result = future.result()
    return ids_of(result) if callable(result.cluster) else [(result.cluster, result.proc)]
