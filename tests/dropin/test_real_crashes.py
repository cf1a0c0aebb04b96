"""Each known way in which the bindings end or hang their caller leaves the drop-in's host working.

A crash runs twice: directly, to show that it is real on this release, and under `run`.
"""

import signal
import sys
import textwrap
from importlib.metadata import version

import pytest

from support import crashes, run_program

RELEASE = tuple(map(int, version("htcondor").split(".")[:2]))
V1, V2 = (
    pytest.param("", marks=pytest.mark.v1, id="v1"),
    pytest.param("2", marks=pytest.mark.v2, id="v2"),
)
FATAL = (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS)

START = """
import os, pathlib, pickle, resource, sys, threading
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
import classad{0} as classad, htcondor{0} as htcondor
from support import assert_no_bindings, crashes
"""
ATTEMPT = """
try:
{}
    print("passed")
except htcondor.HTCondorException as error:
    print(type(error).__name__, getattr(error, "cause", error))
"""
STILL_WORKS = """
assert classad.ExprTree("6 * 7").eval() == 42
assert htcondor.Schedd().query("false") == []
assert_no_bindings()
"""


@pytest.fixture
def directly(tmp_path):
    def run(generation, crash, **more):
        program = START.format(generation) + textwrap.dedent(crash)
        return run_program(program, check=False, cwd=tmp_path, **more)

    return run


@pytest.fixture
def isolated(tmp_path):
    def run(generation, crash, repair="", **options):
        """Return what became of `crash`, once the host has shown that it still works."""
        attempt = ATTEMPT.format(textwrap.indent(textwrap.dedent(crash), "    "))
        script = tmp_path / "program.py"
        script.write_text(START.format(generation) + attempt + repair + STILL_WORKS)
        options = {"workers": 1, "max_replays": 0, **options}  # Each worker costs time.
        env = {f"CONDOR_ISOLATE_{name.upper()}": str(value) for name, value in options.items()}
        done = run_program(["-m", "condor_isolate", "run", script], env=env, cwd=tmp_path)
        return done.stdout.strip()

    return run


@pytest.mark.v2
def test_submits_that_use_up_none(condor, directly, isolated, tag):
    """The abort that ends a long loop of submits loses and doubles no job."""
    # An idle worker imports modules, which add references to None. Another round is then needed.
    loop = """
        schedd = htcondor.Schedd()
        for number in range(1500):
            job = htcondor.Submit(f"executable = /bin/true\\nhold = true\\nMY.{} = {{number}}")
            job.setQArgs("01")  # 24.0 fails on anything shorter.
            schedd.submit(job)
            if number % 150 == 0:
                {}
            if number % 150 == 149 and {}:
                break
    """
    done = directly("2", loop.format("Direct", "crashes.age()", True))
    leaks = sys.version_info < (3, 12)
    assert ("none_dealloc" in done.stderr) is leaks, done.stderr
    age = (
        "from condor_isolate._core import shared as _shared; "
        "from condor_isolate._core.client import ask; "
        "from condor_isolate._call.worker.running import call_function; "
        "ask(_shared.shared_client(), call_function(crashes.target(crashes.age), None))"
    )
    crashed = "_shared.shared_client().supervisor.stats()['crashes']"
    program = loop.format(tag, age, f"{crashed} >= {leaks:d}")
    *said, last = isolated("2", program, f"print({crashed}, number)", max_replays=3).split()
    assert said == ["passed", f"{leaks:d}"]
    assert [job[tag] for job in condor.jobs(f"{tag} >= 0", [tag])] == list(range(int(last) + 1))


@pytest.mark.v1
def test_rebinding_the_schedd_in_a_dropped_transaction(private_condor, directly, isolated):
    """The block raises, nothing is queued, and the restarted schedd can be used."""
    condor = private_condor()
    crash = "crashes.rebind_schedd_in_dropped_transaction({})"
    done = directly("", crash.format(condor.pid()))
    assert done.returncode == -signal.SIGABRT
    assert "error_already_set" in done.stderr
    condor.wait_ready()
    said = isolated("", crash.format(condor.pid()), retry_for=60)
    assert said.startswith("HTCondorIOError the schedd dropped this transaction")
    assert condor.jobs() == []


@pytest.mark.v1
def test_an_ad_that_the_schedd_rejects(private_condor, directly, isolated):
    """This aborts 9.0 and 10.0. On supported releases it raises, with the reason, as directly."""
    condor = private_condor(config=crashes.REJECTING_SCHEDD)
    crash = """
        try:
            crashes.submit_rejected_ad()
        except Exception as error:
            print(type(error).__name__, repr(error.__cause__ or error))
    """
    expected = directly("", crash).stdout
    assert "Welcome" in expected
    assert isolated("", crash) == expected + "passed"
    assert condor.jobs() == []


@pytest.mark.v1
def test_submit_many_with_plain_dicts(private_condor, directly, isolated):
    """What corrupts the heap directly just works, and queues the job once."""
    condor = private_condor()
    crash = """
        ad = {"Cmd": "/bin/true", "JobStatus": 5, **{f"Key{n}": str(n) for n in range(200)}}
        before = repr(ad)
        htcondor.Schedd().submitMany(ad, [({"Args": "1"}, 1)])
        assert repr(ad) == before
    """
    assert isolated("", crash) == "passed"
    assert [job["Key199"] for job in condor.jobs("true", ["Key199"])] == ["199"]
    assert directly("", crash).returncode in FATAL


@pytest.mark.parametrize("generation", [V1, V2])
def test_pickling_a_closed_event_log(condor, directly, isolated, generation):
    """The log's position is in the host, so this cannot crash."""
    crash = """
        pathlib.Path("log").touch()
        log = htcondor.JobEventLog("log")
        log.close()
        pickle.dumps(log)
    """
    assert directly(generation, crash).returncode in FATAL
    assert isolated(generation, crash) == "passed"


@pytest.mark.parametrize("generation", [V1, V2])
def test_closing_an_event_log_that_is_being_read(condor, directly, isolated, generation):
    """The reading thread comes to the end of its events. Directly it is a race, up to 24.12."""
    crash = """
        event = "000 (001.000.000) 2024-01-01 00:00:00 Job submitted from host: <127.0.0.1:1>"
        pathlib.Path("log").write_text((event + "\\n...\\n") * 2000)
        def read():
            for _ in log.events(None):
                reading.set()
            ended.set()
        for _ in range({}):
            log, reading, ended = htcondor.JobEventLog("log"), threading.Event(), threading.Event()
            threading.Thread(target=read).start()
            reading.wait()
            log.close()
            assert ended.wait(60)
    """
    assert isolated(generation, crash.format(3)) == "passed"
    if RELEASE <= (24, 12):
        assert directly(generation, crash.format(500)).returncode in FATAL


@pytest.mark.v2
@pytest.mark.parametrize(
    ("crash", "fatal", "cause"),
    [
        ("crashes.put_path_in_classad_list()", signal.SIGSEGV, "segfault"),
        ("classad.unquote(None)", signal.SIGSEGV, "segfault"),
        ("crashes.use_none_as_classad_key()", signal.SIGABRT, "cpp_abort"),
    ],
)
def test_wrong_types_for_classads(condor, directly, isolated, crash, fatal, cause):
    """A wrong type that kills the bindings is an `HTCondorException`."""
    assert directly("2", crash).returncode == -fatal
    assert isolated("2", crash) == f"WorkerCrashed {cause}"


@pytest.mark.parametrize("generation", [V1, V2])
def test_reloading_a_broken_configuration(condor, directly, isolated, generation):
    """`reload_config` raises, and the configuration from before still holds."""
    crash = """
        good = os.environ["CONDOR_CONFIG"]
        pathlib.Path("broken").write_text("this is not a setting\\n")
        os.environ["CONDOR_CONFIG"] = "broken"
        htcondor.reload_config()
    """
    done = directly(generation, crash)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert isolated(generation, crash, "os.environ['CONDOR_CONFIG'] = good") == "WorkerCrashed exit"


@pytest.mark.parametrize("generation", [V1, V2])
def test_importing_with_a_broken_configuration(condor, tmp_path, generation):
    """The import raises an error that quotes the bindings, and works once the file is mended."""
    config, script = tmp_path / "config", tmp_path / "program.py"
    config.write_text("this is not a setting\n")
    program = f"""
        import condor_isolate, shutil
        try:
            import htcondor{generation}
        except condor_isolate.WorkerStartError as error:
            print(error)
        shutil.copy({str(condor.config_file)!r}, {str(config)!r})
    """
    script.write_text(textwrap.dedent(program) + START.format(generation) + STILL_WORKS)
    env = {"CONDOR_CONFIG": str(config)}
    done = run_program(script, env=env, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Traceback" not in done.stderr
    assert str(config) in run_program(["-m", "condor_isolate", "run", script], env=env).stdout


@pytest.mark.parametrize("generation", [V1, V2])
def test_an_invalid_security_setting(condor, directly, isolated, generation):
    """The query raises, and works once the setting is put right."""
    setting = "htcondor.param['SEC_CLIENT_AUTHENTICATION'] = {!r}\n"
    crash = setting.format("maybe") + "htcondor.Schedd().query('false')"
    assert directly(generation, crash).returncode == 4
    assert isolated(generation, crash, setting.format("REQUIRED")) == "WorkerCrashed exit"


@pytest.mark.v2
def test_a_circular_macro(condor, directly, isolated):
    """What spins for ever is ended by `hang_timeout`."""
    crash = "crashes.expand_circular_macro()"
    limit = "import signal; signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)\n"
    assert directly("2", limit + crash).returncode == -signal.SIGVTALRM
    patience = "sys.modules['condor_isolate'].configure(hang_timeout={})\n"
    hurried = patience.format(0.5) + crash
    assert isolated("2", hurried, patience.format(300)) == "WorkerCrashed hang"
