"""Seeded programs that mix queries, changes and evaluations in any order."""

import random
import sys

import generated

from support.settling import kill

_COMMANDS = {
    "executable": "/bin/true",
    "hold": "true",
    "MY.Fixed": "$(Process)",
    "MY.Twice": "Fixed * 2",
    "MY.Share": "Fixed / 7.0",
    "MY.Label": 'strcat("job ", Twice)',
    "MY.Broken": "1 / (Fixed - 5)",
    "MY.Rank2": '{ Fixed, "a" }',
}
_NAMES = [name[3:] for name in _COMMANDS if name.startswith("MY.")]


def queue(htcondor, tag):
    """Queue the jobs that the programs look at, and return their constraint."""
    job = htcondor.Submit()
    for command, value in {**_COMMANDS, "MY.Mixed": f'"{tag}"'}.items():
        job[command] = value
    job.setQArgs("01")  # 24.0 fails on a shorter one.
    return f"ClusterId == {htcondor.Schedd().submit(job, 40).cluster()}"


def _kill_a_worker(rng):
    """With the real bindings there is none."""
    choice = rng.randrange(100)
    if shared := sys.modules.get("condor_isolate._core.shared"):
        pids = shared.shared_client().supervisor.worker_pids()
        if pids:
            kill(pids[choice % len(pids)])


def run(htcondor, classad, constraint, seed):
    """Return all that one program saw."""
    rng, seen = random.Random(seed), []
    machine = classad.ClassAd("[Size = 30; Requirements = TARGET.Twice > Size]")

    def query():
        ads = htcondor.Schedd().query(constraint, _NAMES)
        return sorted(ads, key=lambda ad: ad["Fixed"])

    def question():
        name, tree = rng.choice(_NAMES), classad.ExprTree(generated.expression(rng))
        return rng.choice(
            [
                lambda ad: ad.eval(name),
                lambda ad: ad.eval(name.lower()),
                lambda ad: ad.lookup(name),
                lambda ad: ad.lookup(name).eval(),
                lambda ad: tree.eval(ad),
                lambda ad: tree.eval(scope=ad),
                lambda ad: ad.matches(machine),
                lambda ad: machine.matches(ad),
                lambda ad: _lines(ad.printJson()),
                lambda ad: _lines(str(ad)),
                lambda ad: htcondor.param.get("MIXED"),
            ]
        )

    def change():
        ad, number = rng.choice(ads), rng.randrange(80)
        rng.choice(
            [
                lambda: ad.__setitem__("fixed", number),
                lambda: ad.update({"Twice": classad.ExprTree(f"Fixed + {number}")}),
                lambda: ad.__setitem__("Requirements", classad.ExprTree("TARGET.Size > Fixed")),
                lambda: _delete(ad, "Share"),
                lambda: machine.__setitem__("Size", number),
                lambda: htcondor.param.__setitem__("MIXED", f"text {seed} {number}"),
            ]
        )()

    htcondor.param["MIXED"] = "at first"
    ads = query()
    for _ in range(6):
        questions = [question() for _ in range(rng.randint(1, 3))]
        for ad in rng.choice([ads, ads[::-1], ads[::3], rng.sample(ads, 30)]):
            for ask in questions:
                try:
                    answer = ask(ad)
                    seen.append(f"{type(answer).__name__} {answer!r}")
                except Exception as error:
                    seen.append(error)
            if rng.random() < 0.2:
                change()
            if rng.random() < 0.01:
                _kill_a_worker(rng)
        if rng.random() < 0.3:
            ads = query()
    return seen


def _lines(printed):
    """The order of an ad's attributes and the time of its query may differ."""
    return sorted(line.rstrip(",; ") for line in printed.splitlines() if "ServerTime" not in line)


def _delete(ad, name):
    if name in ad:
        del ad[name]
