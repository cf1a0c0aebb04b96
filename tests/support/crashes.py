"""Real ways in which the bindings end or hang the process that calls them.

Never call these in the test process. Use `pool.call(target(function))`, or a subprocess.
"""

import os
import pathlib
import pickle
import signal
import sys
import tempfile

#: Settings for a schedd that refuses the job of `submit_rejected_ad`.
REJECTING_SCHEDD = {
    "SUBMIT_REQUIREMENT_NAMES": "Welcome",
    "SUBMIT_REQUIREMENT_Welcome": "Unwelcome =!= true",
}

_HELD_JOB = {"executable": "/bin/true", "hold": "true"}


def target(function):
    """Return the name under which `pool.call` finds one of these functions."""
    return f"{function.__module__}:{function.__name__}"


def _newest_bindings():
    try:
        import htcondor2 as htcondor
    except ImportError:
        import htcondor
    return htcondor


def submit_until_none_is_freed(limit=20_000):
    """v2 before Python 3.12: each submit drops a reference to None. SIGABRT after some 4,500."""
    import htcondor2

    schedd = htcondor2.Schedd()
    for _ in range(limit):
        schedd.submit(htcondor2.Submit(_HELD_JOB))


def age(references=100):
    """Leave None as few references as thousands of submits would, so that the abort comes soon."""
    import ctypes

    if sys.version_info < (3, 12):
        ctypes.c_ssize_t.from_address(id(None)).value = references


def rebind_schedd_in_dropped_transaction(schedd_pid):
    """v1: SIGABRT with `error_already_set`. Kills the schedd, so it needs a private one."""
    import htcondor

    job = htcondor.Submit(_HELD_JOB)
    schedd = htcondor.Schedd()
    with schedd.transaction() as transaction:
        job.queue(transaction)
        os.kill(schedd_pid, signal.SIGKILL)
        try:
            job.queue(transaction)
        except Exception:
            schedd = htcondor.Schedd()


def submit_rejected_ad():
    """v1 9.0 and 10.0, against `REJECTING_SCHEDD`: SIGABRT with `error_already_set`.

    Later releases raise SystemError.
    """
    import classad
    import htcondor

    htcondor.Schedd().submit(classad.ClassAd({"Cmd": "/bin/true", "Unwelcome": True}))


def submit_many_with_plain_dicts():
    """v1: corrupts the heap, which ends in SIGSEGV or in glibc's abort. Queues held jobs."""
    import htcondor

    schedd = htcondor.Schedd()
    for _ in range(20):  # The damage can take a few rounds to show.
        ad = {"Cmd": "/bin/true", "JobStatus": 5, **{f"Key{n}": str(n) for n in range(200)}}
        schedd.submitMany(ad, [({"Args": "1"}, 1)])
        ad.clear()


def pickle_closed_event_log():
    """v1 and v2: SIGSEGV. Needs no daemons."""
    with tempfile.NamedTemporaryFile() as file:
        log = _newest_bindings().JobEventLog(file.name)
    log.close()
    pickle.dumps(log)


def put_path_in_classad_list():
    """v2: SIGSEGV. Needs no daemons."""
    import classad2

    classad2.ClassAd({"In": [pathlib.Path("a")]})


def use_none_as_classad_key():
    """v2: SIGABRT with `std::logic_error`. Needs no daemons."""
    import classad2

    classad2.ClassAd({None: 1})


def reload_broken_config():
    """v1 and v2: `exit(1)` with no traceback. Needs no daemons."""
    htcondor = _newest_bindings()
    # A file with no name, as nothing will be left to remove it.
    with tempfile.TemporaryFile("w", buffering=1) as file:
        file.write("this is not a setting\n")
        os.environ["CONDOR_CONFIG"] = f"/proc/self/fd/{file.fileno()}"
        htcondor.reload_config()


def query_with_invalid_security_setting():
    """v1 and v2: `exit(4)`."""
    htcondor = _newest_bindings()
    htcondor.param["SEC_CLIENT_AUTHENTICATION"] = "maybe"
    htcondor.Schedd().query("false")


def expand_circular_macro():
    """v2: spins for ever, holding the GIL. Needs no daemons."""
    import htcondor2

    htcondor2.Submit({"a": "$(b)", "b": "$(a)"}).expand("a")
