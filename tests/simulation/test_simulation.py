"""The quick share of the simulation. `python tests/simulation SEED` replays a failure."""

from collections import Counter

import pytest
from integration import test_schedd_rules

from simulation.sabotage import WITHOUT
from simulation.schedd import RULES
from simulation.schedule import Schedule
from support import TESTS, run_program

pytestmark = pytest.mark.any_daemons

EVERYTHING = (
    "success, cancelled, OutcomeUnknown, CallTimeout, PoolClosed, WorkerCrashed, WorkerStartError, "
    "DaemonError, crash, hang, late commit, void commit, reply lost, schedd killed, "
    "schedd stalled, rotation, history file lost, "
    "scan skips a file, record written twice, settled found, "
    "settled absent, replay, retry, retire, retry with a token, exit, outage, "
    "outage outlasts a request, contended, contended in the store, KeyStoreError, "
    "program killed, program stopped, attempt out of time"
)


def test_schedules_keep_the_guarantees():
    """No schedule breaks a guarantee, and between them they meet every fault and outcome."""
    tally = Counter()
    for seed in range(1, 6001):
        try:
            Schedule(seed, tally).run()
        except Exception as error:
            raise AssertionError(f"replay this with: python tests/simulation {seed}") from error
    assert [what for what in EVERYTHING.split(", ") if tally[what] < 10] == []


@pytest.mark.parametrize("protection", WITHOUT)
def test_each_protection_is_needed(protection):
    """With one protection taken away, some schedule doubles a job or denies one that exists."""
    with pytest.raises(AssertionError, match=r"doubled cluster|failed, but took effect"):
        for seed in range(1, 50_001):
            WITHOUT[protection](seed).run()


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
