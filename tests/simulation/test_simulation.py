"""The quick share of the simulation. `python tests/simulation SEED` replays a failure."""

from collections import Counter

import pytest
from integration import test_schedd_rules

from simulation.sabotage import WITHOUT
from simulation.schedd import RULES
from simulation.schedule import MODES, Schedule
from support import TESTS, run_program

pytestmark = pytest.mark.any_daemons

EVERYTHING = [
    *(f"mode: {mode}" for mode in MODES),
    # Outcomes
    *("success", "cancelled", "OutcomeUnknown", "CallTimeout", "PoolClosed", "WorkerCrashed"),
    *("WorkerStartError", "DaemonError", "KeyStoreError", "settled found", "settled absent"),
    *("replay", "retry", "retry with a token", "anchor renewed by a request of its own"),
    # Workers and programs
    *("crash", "hang", "retire", "exit", "outage", "outage outlasts a request"),
    *("program killed", "program stopped", "slow credential producer"),
    *("passed over", "ScheddUnavailable"),
    # The schedd
    *("late commit", "void commit", "reply lost", "schedd killed", "schedd stalled"),
    *("rotation", "history file lost", "scan skips a file", "record written twice"),
    *("schedd reinstalled", "history deleted", "first call after a restart fails"),
    *("scope has changed", "numbers wrap", "departures counted", "transfer breaks off"),
    *("the schedd's clock steps forward", "the schedd's clock steps back"),
    # Records, locks and deadlines
    *("store fails", "store is slow", "store lost", "work in the store is repeated"),
    *("temporary record", "contended in the worker"),
    *("the database's clock steps forward", "the database's clock steps back"),
    *("deadline extended", "extension comes late", "attempt out of time"),
]
_HARM = r"doubled cluster|failed, but took effect|succeeded with|healthy, but ran out of time"


def test_schedules_keep_the_guarantees():
    """No schedule breaks a guarantee, and between them they meet every fault and outcome."""
    tally = Counter()
    for seed in range(1, 4001):
        try:
            Schedule(seed, tally).run()
        except Exception as error:
            raise AssertionError(f"replay this with: python tests/simulation {seed}") from error
    assert [what for what in EVERYTHING if tally[what] < 5] == []


@pytest.mark.parametrize("protection", WITHOUT)
def test_each_protection_is_needed(protection):
    """With one protection taken away, a schedule does harm that it does not do with it."""
    sabotaged = WITHOUT[protection]
    with pytest.raises(AssertionError, match=_HARM):
        for seed in range(1, 5001):
            sabotaged(seed).run()
    intact = sabotaged(seed)
    intact.sabotage = ()
    intact.run()


def test_a_seed_replays():
    """The command prints the same steps each time, and fails if a schedule does."""

    def run(*arguments):
        done = run_program(TESTS / "simulation", *arguments, check=False)
        return done.returncode, done.stdout.splitlines()[:-1]

    status, lines = run("1-50", "--without", "lookup")
    seed = lines[0].split()[1].rstrip(":")
    assert status == 1
    status, steps = run(seed, "--without", "lookup")
    assert (status, steps) == run(seed, "--without", "lookup")
    assert status == 1 and "submit submit" in "".join(steps)


def test_every_rule_of_the_model_has_its_test():
    """The names in the model's list of rules are those of real tests."""
    assert set(RULES.values()) == {n for n in vars(test_schedd_rules) if n.startswith("test_")}
