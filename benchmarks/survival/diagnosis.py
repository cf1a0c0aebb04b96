"""Run each real crash through `call`, and see what the pool names it and whether it goes on."""

from condor_isolate import WorkerCrashed, WorkerPool
from condor_isolate.testing import LocalCondor
from support import crashes, run_program

V2 = (
    crashes.pickle_closed_event_log,
    crashes.put_path_in_classad_list,
    crashes.use_none_as_classad_key,
    crashes.reload_broken_config,
    crashes.query_with_invalid_security_setting,
    crashes.expand_circular_macro,
)
V1 = (crashes.rebind_schedd_in_dropped_transaction, crashes.submit_many_with_plain_dicts)
OLD = (crashes.submit_rejected_ad, crashes.submit_many_with_plain_dicts)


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
            for function in functions:
                condor.wait_ready()
                kills_schedd = function is crashes.rebind_schedd_in_dropped_transaction
                spins = function is crashes.expand_circular_macro
                error = pool.call(
                    crashes.target(function),
                    (condor.pid(),) if kills_schedd else (),
                    replay=True,
                    hang_timeout=0.5 if spins else 60,
                ).exception()
                yield {
                    "crash": function.__name__,
                    "bindings": bindings,
                    "cause": str(error.cause) if isinstance(error, WorkerCrashed) else None,
                    "pool_went_on": pool.call("operator:add", (1, 1)).result() == 2,
                }
