"""The work and the faults. Every contender gets the same, from the same seed."""

from __future__ import annotations

import functools
from dataclasses import dataclass

OURS = "condor-isolate"
BLIND = "blind replay"  # This pool with settling taken away.
DIRECT = "direct"
EVERYONE = (DIRECT, "ProcessPoolExecutor", "loky", "pebble", "pebble + retry", OURS)


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    requests: int
    batch: int = 1  # Jobs in each request.
    workers: int = 2
    signals: tuple[str, ...] = ("SIGKILL",)
    kills: int = 0
    schedd_kills: int = 0
    schedd_stops: int = 0
    stop_seconds: float = 0
    crashes: tuple[str, ...] = ()  # Functions of support.crashes, spread among the requests.
    needs_v1: bool = False
    self_inflicted: bool = False  # Nothing is injected: the submits themselves end in aborts.
    contenders: tuple[str, ...] = EVERYONE


def scenarios(quick: bool) -> list[Scenario]:
    """In a quick run there is less work, and the peers take part in `signals` alone."""
    # Short of the 2,100 submits after which the bindings' reference leak adds faults of its own.
    many, few = (200, 60) if quick else (1000, 300)
    usual = functools.partial(Scenario, contenders=(OURS,) if quick else EVERYONE)
    signals = ("SIGKILL", "SIGABRT", "SIGSEGV")
    return [
        usual("calm", "No faults", many),
        Scenario(
            "signals", "SIGKILL, SIGABRT and SIGSEGV", many, signals=signals, kills=many // 10
        ),
        usual(
            "bulk",
            "The same signals, 50 jobs a request",
            many // 5,
            batch=50,
            signals=signals,
            kills=many // 40,
        ),
        usual(
            "real-v2",
            "Real crashes of the v2 bindings",
            few,
            # An invalid security setting is for `diagnosis`: a worker with a session ignores it.
            crashes=(
                "put_path_in_classad_list",
                "use_none_as_classad_key",
                "pickle_closed_event_log",
                "reload_broken_config",
                *(() if quick else ("expand_circular_macro",)),
            ),
        ),
        usual(
            "real-v1",
            "Real crashes of the v1 bindings",
            few,
            crashes=("submit_many_with_plain_dicts", "rebind_schedd_in_dropped_transaction"),
            needs_v1=True,
        ),
        usual("stopped", "A stopped schedd", few, schedd_stops=1, stop_seconds=1 if quick else 2),
        usual("killed", "A killed schedd", few, schedd_kills=1 if quick else 3),
        Scenario(
            "exactly-once",
            "Worker kills and a schedd kill, with and without settling",
            250 if quick else 5000,
            kills=25 if quick else 250,
            schedd_kills=1,
            contenders=(BLIND, OURS),
        ),
        Scenario(
            "leak",
            "Submits until the bindings abort by themselves, retirement off",
            10_000,
            workers=1,
            self_inflicted=True,
            contenders=(DIRECT, "pebble + retry", OURS),  # A queue this long makes each one slow.
        ),
    ]


def endurance_round(kills: int) -> Scenario:
    """A round of the long run. Rounds keep the queue short, and dense kills keep them quick."""
    return Scenario(
        "endurance", "SIGKILL, in rounds", 2 * kills + 20, kills=kills, contenders=(OURS,)
    )
