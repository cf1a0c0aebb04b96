"""Run each real crash through `call`, and see what the pool names it and whether it goes on."""

from condor_isolate import WorkerCrashed, WorkerPool
from condor_isolate.testing import LocalCondor
from support import crashes, run_program

# Each crash, with the causes that it may rightly be given.
V2 = {
    crashes.pickle_closed_event_log: ["segfault"],
    crashes.put_path_in_classad_list: ["segfault"],
    crashes.use_none_as_classad_key: ["cpp_abort"],
    crashes.reload_broken_config: ["exit"],
    crashes.query_with_invalid_security_setting: ["exit"],
    crashes.expand_circular_macro: ["hang"],
}
V1 = {
    crashes.rebind_schedd_in_dropped_transaction: ["error_already_set"],
    crashes.submit_many_with_plain_dicts: ["heap_corruption", "segfault"],
}
OLD = {
    crashes.submit_rejected_ad: ["error_already_set"],
    crashes.submit_many_with_plain_dicts: ["heap_corruption", "segfault"],
}


def versions(python):
    """Return "bindings on Python" for an interpreter."""
    program = """
        import importlib.metadata, platform
        print(importlib.metadata.version("htcondor"), "on Python", platform.python_version())
    """
    return run_program(program, python=python).stdout.strip()


def diagnose(python, functions):
    """Yield a row for each of `functions`, run by workers on `python`."""
    bindings = versions(python)
    with LocalCondor(config=crashes.REJECTING_SCHEDD) as condor:
        with WorkerPool(workers=1, python=python, env=condor.env, max_replays=0) as pool:
            for function, expected in functions.items():
                condor.wait_ready()
                kills_schedd = function is crashes.rebind_schedd_in_dropped_transaction
                spins = function is crashes.expand_circular_macro
                error = pool.call(
                    crashes.target(function),
                    (condor.pid(),) if kills_schedd else (),
                    replay=True,
                    hang_timeout=0.5 if spins else 60,
                ).exception()
                cause = error.cause if isinstance(error, WorkerCrashed) else None
                yield {
                    "crash": function.__name__,
                    "bindings": bindings,
                    "cause": cause,
                    "as_expected": cause in expected,
                    "pool_went_on": pool.call("operator:add", (1, 1)).result() == 2,
                }
