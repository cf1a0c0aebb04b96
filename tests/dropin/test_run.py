"""`condor-isolate run` is `python` with the drop-in, and `install()` is that from the inside."""

import json
import os
import py_compile
import signal
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

from condor_isolate._cli import main
from support import GENERATIONS, run_program
from support.ordeals import python_without_bindings

RUN = ["-m", "condor_isolate", "run"]
SCRIPT = Path(sys.executable).with_name("condor-isolate")
NEWEST = "htcondor2" if "v2" in GENERATIONS else "htcondor"

SURROUNDINGS = """
import os, signal, sys
def annotated(number: int): pass
print(sys.argv, sys.path, sorted(globals()), annotated.__annotations__, sep="\\n")
print(__name__, __file__, __package__, __cached__, __doc__, __spec__ and __spec__.name)
print(type(__loader__), type(__builtins__), sys.modules["__main__"].annotated is annotated)
print([signal.getsignal(n) for n in range(1, 32)], signal.pthread_sigmask(signal.SIG_BLOCK, []))
print(sorted(os.environ), os.listdir("/proc/self/fd"), sys.excepthook, sys.stdin.read())
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    file = Path(name)
    file.parent.mkdir(exist_ok=True)
    file.write_text(textwrap.dedent(text))
    return name


def same_as_python(*words, flags=(), runner=RUN):
    plain, ours = (
        run_program([*flags, *before, *words], check=False, input="typed")
        for before in ([], runner)
    )
    assert (ours.returncode, ours.stdout, ours.stderr) == (
        plain.returncode,
        plain.stdout,
        plain.stderr,
    )
    return ours


@pytest.mark.once
@pytest.mark.parametrize(
    ("start", "how"),
    [
        ("app/tool.py", {}),
        ("./link", {"runner": [SCRIPT, "run"]}),
        ("-- app/tool.py", {"flags": ["-I"]}),
        ("-m app.tool", {"runner": [SCRIPT, "run"]}),
        ("-mapp", {}),
        ("app", {}),
        ("app.zip", {"flags": ["-I"]}),
        ("tool.pyc", {}),
    ],
)
def test_the_program_sees_what_python_shows_it(start, how):
    """Arguments, path, `__main__`, signals, environment and input match, however it is named."""
    for name in ("app/tool.py", "app/__main__.py"):
        write(name, SURROUNDINGS)
    write("app/__init__.py", "import sys; print(sys.argv)")
    os.symlink("app/tool.py", "link")
    py_compile.compile("app/tool.py", "tool.pyc")
    with zipfile.ZipFile("app.zip", "w") as archive:
        archive.writestr("__main__.py", SURROUNDINGS)
    done = same_as_python(*start.split(), "--help", "", "-m", "two words", **how)
    assert done.stdout.endswith("typed\n"), done.stderr


@pytest.mark.once
@pytest.mark.parametrize(
    ("program", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("raise SystemExit('a message')", 1),
        ("def fail():\n  try: 1 / 0\n  except Exception: raise KeyError(1)\nfail()", 1),
        ("this is no Python", 1),
        ("import os; os.kill(os.getpid(), 2); import time; time.sleep(60)", -signal.SIGINT),
        ("import os; os.kill(os.getpid(), 15)", -signal.SIGTERM),
        ("import sys, traceback as t; sys.excepthook = lambda *e: t.print_tb(e[2]); 1 / 0", 1),
        (
            "# coding: latin-1\nimport atexit, threading\nlate = 'still here'\n"
            "atexit.register(lambda: print(__import__('__main__').late))\n"
            "threading.Thread(target=lambda: print(threading.main_thread().join(), late)).start()",
            0,
        ),
    ],
)
def test_the_program_ends_as_under_python(program, status):
    """Status, traceback, hooks, threads and exit handlers all match."""
    assert same_as_python(write("program.py", program)).returncode == status


@pytest.mark.once
@pytest.mark.parametrize("ending", ["raise SystemExit('last')", "raise KeyError('last')"])
def test_buffered_output_comes_before_the_last_words(ending, monkeypatch):
    """Where both streams go to one file, an exit message or a traceback follows the output."""
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    program = write("program.py", f"import os; os.dup2(1, 2); print('first'); {ending}")
    assert same_as_python(program).stdout.startswith("first\n")


@pytest.mark.once
def test_pytest_runs_with_warnings_as_errors():
    """pytest has nothing to warn of, although this package was imported before it."""
    write("test_it.py", f"import {NEWEST}\ndef test(): assert 'isolate' in {NEWEST}.__name__")
    assert "1 passed" in run_program([*RUN, "-m", "pytest", "-W", "error", "test_it.py"]).stdout


@pytest.mark.once
def test_a_module_fails_as_under_python():
    """With -m, a traceback and a missing module read the same too."""
    write("failing.py", "1 / 0")
    assert "ZeroDivisionError" in same_as_python("-m", "failing").stderr
    assert "No module named absent" in same_as_python("-m", "absent").stderr


@pytest.mark.once
@pytest.mark.parametrize(
    ("argv", "problem"), [([], "no script"), (["-m"], "no module"), (["-u", "a.py"], "'-u'")]
)
def test_bad_usage(argv, problem, capsys):
    """A command line that names no program gives status 2 and the reason."""
    assert main(["run", *argv]) == 2
    assert problem in capsys.readouterr().err


@pytest.mark.once
def test_nothing_runs_after_a_mistake():
    """A missing script or a mistyped variable is named, with status 2."""
    done = run_program([*RUN, "absent.py"], check=False)
    assert done.returncode == 2
    assert f"can't open file '{Path.cwd()}/absent.py'" in done.stderr
    script = write("program.py", "print('ran')")
    done = run_program([*RUN, script], env={"CONDOR_ISOLATE_WORKER": "1"}, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert "did you mean CONDOR_ISOLATE_WORKERS?" in done.stderr


FAMILY = f"""
import multiprocessing, os, signal, subprocess, sys, threading
import condor_isolate, support
if "install" in sys.argv:
    condor_isolate.install()
import {NEWEST} as htcondor

heard = threading.Event()

def on_event(event):
    heard.set()

def child(method, colour, generations):
    support.assert_no_bindings()
    assert htcondor.param["COLOUR"] == colour
    from condor_isolate._core.client import ask
    from condor_isolate._core.shared import shared_client
    from condor_isolate._call.worker.running import call_function

    os.kill(ask(shared_client(), call_function("os:getpid", None)), 9)
    assert heard.wait(60)
    if generations > 1:
        start(method, colour, generations - 1)

def start(method, *arguments):
    process = multiprocessing.get_context(method).Process(target=child, args=(method, *arguments))
    process.start()
    process.join()
    assert process.exitcode == 0

if __name__ == "__main__":
    method = sys.argv[1]
    multiprocessing.set_forkserver_preload(["{NEWEST}"])
    condor_isolate.configure(workers=1, config={{"COLOUR": "red"}}, on_event=on_event)
    start(method, "red", 2 if method == "spawn" else 1)
    if method == "forkserver":  # It is running by now.
        condor_isolate.configure(config={{"COLOUR": "blue"}})
        start(method, "blue", 1)
    support.assert_no_bindings()
    print("done")
"""


@pytest.mark.once
@pytest.mark.parametrize("way", ["run", "install"])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_children_stay_isolated(method, way):
    """Children, their children and what a fork server preloads get the drop-in and the options."""
    words = [*(RUN if way == "run" else []), write("family.py", FAMILY), method, way]
    assert run_program(words).stdout == "done\n"


@pytest.mark.once
def test_children_of_a_main_block():
    """`install()` holds in children that do not run it again, even with a lambda for `on_event`."""
    program = f"""
        import concurrent.futures, multiprocessing, support

        def look():
            import {NEWEST} as htcondor
            support.assert_no_bindings()
            return htcondor.param["COLOUR"]

        if __name__ == "__main__":
            import condor_isolate
            condor_isolate.install()
            condor_isolate.configure(config={{"COLOUR": "red"}}, on_event=lambda event: None)
            context = multiprocessing.get_context("spawn")
            with concurrent.futures.ProcessPoolExecutor(1, context) as children:
                print(children.submit(look).result())
    """
    assert run_program([write("program.py", program)]).stdout == "red\n"


def test_other_processes_get_the_real_bindings():
    """A subprocess is unaffected, and so is a worker, even by a module that calls `install()`."""
    probe = f"""
        import condor_isolate
        condor_isolate.install()
        def name():
            return __import__("{NEWEST}").__name__
    """
    write("probe.py", probe)
    program = f"""
        import subprocess, sys, condor_isolate, probe, support
        subprocess.run([sys.executable, "-c", "import {NEWEST} as h; print(h.__name__)"])
        with condor_isolate.WorkerPool(workers=1) as pool:
            print(pool.call("probe:name").result(), probe.name())
        support.assert_no_bindings()
    """
    names = run_program([*RUN, write("program.py", program)]).stdout.split()
    assert names == [NEWEST, NEWEST, f"condor_isolate.{NEWEST}"]


@pytest.mark.parametrize("name", [NEWEST, NEWEST.replace("htcondor", "classad")])
def test_install_after_the_real_import(name):
    """It raises an error that names the module and the cure, and changes nothing."""
    program = f"""
        import sys, condor_isolate, {name}
        before = sys.meta_path.copy()
        try:
            condor_isolate.install()
        except condor_isolate.IsolateError as error:
            print(error)
        assert sys.meta_path == before
    """
    said = run_program(program).stdout
    assert f"the real {name} is already imported" in said
    assert "before the first import" in said


@pytest.mark.once
def test_install_twice():
    """It starts nothing, may follow an import of the drop-in, and does nothing the second time."""
    program = f"""
        import multiprocessing.util, sys, threading, psutil, condor_isolate
        condor_isolate.install()
        assert threading.active_count() == 1 and not psutil.Process().children()
        from condor_isolate import {NEWEST} as ours
        import {NEWEST}
        before = sys.meta_path.copy(), multiprocessing.util.spawnv_passfds
        condor_isolate.install()
        assert before == (sys.meta_path, multiprocessing.util.spawnv_passfds)
        assert {NEWEST} is ours is __import__("{NEWEST}")
    """
    run_program(program)


PROBE = """
from importlib.util import find_spec
import json, sys

def probe(name):
    try:
        found = find_spec(name) is not None
    except ModuleNotFoundError as error:
        found = error.name
    try:
        __import__(name)
    except ImportError as error:
        return found, repr(error), error.name
    return found, find_spec(name) is not None

print(json.dumps({name: probe(name) for name in sys.argv[1:]}))
if "condor_isolate" in sys.modules:
    __import__("support").assert_no_bindings()
"""


def test_probes_tell_of_the_workers_bindings(tmp_path):
    """Imports and `find_spec` answer as the workers' interpreter would, whatever the host has."""
    script, bare = write("probe.py", PROBE), python_without_bindings(tmp_path / "bare")
    names = ["htcondor", "htcondor2", "classad", "classad2"]
    names += [f"{top}.{part}" for top in names[:2] for part in ("dags", "absent")]
    for host, workers, asked in ((bare, sys.executable, names), (sys.executable, bare, [NEWEST])):
        env = {"CONDOR_ISOLATE_PYTHON": workers}
        answers = json.loads(run_program([*RUN, script, *asked], python=host, env=env).stdout)
        assert answers == json.loads(run_program([script, *asked], python=workers).stdout)
        assert answers[NEWEST][0] is (workers != bare)
