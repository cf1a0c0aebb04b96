"""The work and the faults. Every contender gets the same, from the same seed."""

from __future__ import annotations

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
    # Short of the 2,100 submits after which the bindings' reference leak adds faults of its own.
    n = 200 if quick else 2000
    signals = ("SIGKILL", "SIGABRT", "SIGSEGV")
    return [
        Scenario("calm", "No faults", n),
        Scenario("signals", "SIGKILL, SIGABRT and SIGSEGV", n, signals=signals, kills=n // 10),
        Scenario(
            "bulk",
            "The same signals, 50 jobs a request",
            n // 10,
            batch=50,
            signals=signals,
            kills=n // 40,
        ),
        Scenario(
            "real-v2",
            "Real crashes of the v2 bindings",
            n // 2,
            crashes=(
                "put_path_in_classad_list",
                "use_none_as_classad_key",
                "pickle_closed_event_log",
                "reload_broken_config",
                "query_with_invalid_security_setting",
                *(() if quick else ("expand_circular_macro",)),
            ),
        ),
        Scenario(
            "real-v1",
            "Real crashes of the v1 bindings",
            n // 2,
            crashes=("submit_many_with_plain_dicts", "rebind_schedd_in_dropped_transaction"),
            needs_v1=True,
        ),
        Scenario(
            "stopped", "A stopped schedd", n // 2, schedd_stops=1, stop_seconds=1 if quick else 5
        ),
        Scenario("killed", "A killed schedd", n // 2, schedd_kills=1 if quick else 5),
        Scenario(
            "exactly-once",
            "Worker kills and a schedd kill, with and without settling",
            400 if quick else 5000,
            kills=40 if quick else 250,
            schedd_kills=1,
            contenders=(BLIND, OURS),
        ),
        Scenario(
            "leak",
            "Submits until the bindings abort by themselves, retirement off",
            6000 if quick else 10_000,
            workers=1,
            self_inflicted=True,
            contenders=() if quick else EVERYONE,
        ),
    ]


def endurance_round(kills: int) -> Scenario:
    """A round of the long run. Rounds keep the queue short, and dense kills keep them quick."""
    return Scenario(
        "endurance", "SIGKILL, in rounds", 2 * kills + 20, kills=kills, contenders=(OURS,)
    )
