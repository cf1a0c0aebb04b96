"""Five programs written for the plain bindings: run directly, then under `condor-isolate run`."""

import signal
import sys
import tempfile
import time

from support import ordeals
from survival import diagnosis, report

JOBS, STALL_SECONDS, SLEEP_SECONDS = 20_000, 30, 30
REQUESTS, ROUNDS = 15, 20
SIGNALS = [signal.SIGKILL, signal.SIGSTOP, signal.SIGSEGV, signal.SIGABRT] * 3
PROMPT_EXIT = 2.0  # Seconds.
COLUMNS = {
    "program": "Program",
    "way": "Run",
    "bindings": "Bindings",
    "host": "Host",
    "well": "Did its work",
    "jobs": "Jobs",
    "duplicated": "Duplicated",
    "seen": "Seen",
    "seconds": "Seconds",
}


def submit_loop(options, python):
    seen = ordeals.submit_loop(options, JOBS, STALL_SECONDS, python)
    ids_match = seen.jobs == list(enumerate(map(int, seen.host.lines)))
    well = seen.stalled and ids_match and len(seen.jobs) == JOBS and seen.host.status == 0
    story = f"stalled for {STALL_SECONDS} s" if seen.stalled else "ended before the stall"
    return seen, well, story + ", `none_dealloc`" * ("none_dealloc" in seen.host.errors)


def slow_transaction(options, python):
    seen = ordeals.slow_transaction(options, SLEEP_SECONDS, python)
    said = (seen.host.lines[1:] or seen.host.errors.splitlines()[-1:] or [""])[0]
    if options == {}:  # A live transaction must fail, and say why.
        well = 'transactions="deferred"' in said and not seen.jobs
    else:
        well = [f"committed {cluster}" for _, cluster in seen.jobs] == [said]
    return seen, well and seen.host.status == 0, said.partition(",")[0]


def web_service(options, python):
    seen = ordeals.web_service(options, REQUESTS, python)
    good = [
        sum(post[0] == get[0] == 200 for _, post, get in answers)
        for answers in (seen.before, seen.after)
    ]
    well = seen.killed and good == [REQUESTS] * 2 and len(seen.jobs) == 2 * REQUESTS
    return seen, well, f"served {good[0]} clients before the schedd was killed, {good[1]} after"


def event_daemon(options, python, signals=SIGNALS):
    seen = ordeals.event_daemon(options, signals, python)
    story = f"signals: {seen.faults}; saw {len(seen.events)} of {len(seen.logged)} events"
    if seen.exit_seconds is not None:
        story += f"; ended {seen.exit_seconds:.2f} s after SIGTERM"
    elif seen.host.status is None:
        story += "; ignored SIGTERM"
    prompt = seen.host.status == 0 and seen.exit_seconds <= PROMPT_EXIT
    return seen, prompt and seen.events == seen.logged and seen.faults == len(signals), story


def plain_dicts(options, python):
    seen = ordeals.plain_dicts(options, ROUNDS, python)
    well = seen.intact == len(seen.jobs) == ROUNDS and seen.host.status == 0
    return seen, well, f"{seen.intact} of {ROUNDS} rounds intact"


def _runs(v1, without_bindings):
    """Each has a program, a name, options (None runs it directly), and an interpreter."""
    v2, hangs = sys.executable, {"hang_timeout": 2}
    return [
        (submit_loop, "directly", None, v2),
        (submit_loop, "isolated", {}, v2),
        (slow_transaction, "directly", None, v1),
        (slow_transaction, "isolated, live", {}, v1),
        (slow_transaction, "isolated, deferred", {"transactions": "deferred"}, v1),
        (web_service, "directly", None, v1),
        (web_service, "isolated", {}, v1),
        (event_daemon, "directly, no signals", None, v2, []),
        (event_daemon, "directly", None, v2),
        (event_daemon, "isolated", hangs, v2),
        (event_daemon, "isolated, other Python", {**hangs, "python": v2}, without_bindings),
        (plain_dicts, "directly", None, v1),
        (plain_dicts, "isolated", {}, v1),
    ]


def section(benchmark):
    rows, v1 = [], benchmark.options.v1_python
    if not v1:
        benchmark.skipped.append("part of programs (needs --v1-python)")
    with tempfile.TemporaryDirectory() as folder:
        runs = _runs(v1, ordeals.python_without_bindings(folder))
        for program, way, options, python, *more in runs:
            if not python or (options is None and benchmark.options.alone):
                continue
            benchmark.progress(f"programs: {program.__name__}, {way}")
            started = time.monotonic()
            seen, well, story = program(options, python, *more)
            row = {
                "program": program.__name__,
                "way": way,
                "bindings": diagnosis.versions((options or {}).get("python", python)),
                "host": seen.host.fate,
                "well": bool(well),
                "jobs": len(seen.jobs),
                "duplicated": len(seen.jobs) - len(dict(seen.jobs)),
                "seen": story,
                "seconds": time.monotonic() - started,
            }
            rows.append(row)
            if options is not None:
                sound = well and not row["duplicated"] and not seen.host.loaded_bindings
                benchmark.expect(sound, f"programs: {row}\n{seen.host.errors[-1000:]}")
    benchmark.results["programs"] = rows
    report.print_table("Five unedited programs (programs)", COLUMNS, rows)
