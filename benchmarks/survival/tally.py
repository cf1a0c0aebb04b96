"""Compare what the host was told with what the schedd has."""

from __future__ import annotations

import collections
import math
from dataclasses import dataclass, field, fields


@dataclass
class Result:
    """One contender's outcome in one scenario."""

    host: str = "survived"  # Or "died", or "hung".
    faults: int = 0
    kills: int = 0  # The faults that were signals to a caller of the bindings.
    jobs: int = 0
    lost: int = 0  # Not in the schedd, and the host was not told that it might be.
    duplicated: int = 0  # Copies beyond the first.
    unknown: int = 0  # In the schedd with no id given to the host, or reported as OutcomeUnknown.
    wrong_ids: int = 0  # The id given to the host is not that job's.
    confirmed: int = 0  # The host has the job's true id.
    seconds: float = 0
    recoveries: list[float] = field(default_factory=list)
    stats: collections.Counter = field(default_factory=collections.Counter)

    def __add__(self, other):
        sums = {f.name: getattr(self, f.name) + getattr(other, f.name) for f in fields(self)}
        return Result(**{**sums, "host": other.host if self.host == "survived" else self.host})

    def summary(self):
        figures = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "recoveries"}
        return {
            **figures,
            "jobs_per_second": self.confirmed / self.seconds if self.seconds else None,
            "recovery_ms_median": _percentile_ms(self.recoveries, 0.5),
            "recovery_ms_p99": _percentile_ms(self.recoveries, 0.99),
        }


def count_jobs(result, scenario, journal, ads):
    """Fill in `result`'s counts from the host's journal and the schedd's job ads."""
    real = collections.defaultdict(list)
    for ad in ads:
        real[ad["BenchJob"]].append([ad["ClusterId"], ad["ProcId"]])
    answers = {entry["request"]: entry for entry in journal if entry["kind"] == "end"}
    result.jobs = scenario.requests * scenario.batch
    for number in range(result.jobs):
        request, position = divmod(number, scenario.batch)
        answer = answers.get(request, {"ids": [], "error": None})
        copies = real[number]
        result.duplicated += max(len(copies) - 1, 0)
        if answer["ids"]:
            right = answer["ids"][position] in copies
            result.confirmed += right
            result.wrong_ids += not right
            result.lost += not copies
        elif copies or answer["error"] == "OutcomeUnknown":
            result.unknown += 1
        else:
            result.lost += 1


def recovery_times(journal, fault_times):
    """Time each fault until all requests then in flight are answered and a later one succeeds."""
    began = {entry["request"]: entry["time"] for entry in journal if entry["kind"] == "begin"}
    ends = [entry for entry in journal if entry["kind"] == "end"]
    times = []
    for fault in fault_times:
        after = [end for end in ends if end["time"] > fault]
        in_flight = [end["time"] for end in after if began[end["request"]] <= fault]
        fresh = [end["time"] for end in after if began[end["request"]] > fault and end["ids"]]
        if fresh:
            times.append(max([min(fresh), *in_flight]) - fault)
    return times


def _percentile_ms(seconds, fraction):
    return 1000 * sorted(seconds)[math.ceil(fraction * len(seconds)) - 1] if seconds else None
