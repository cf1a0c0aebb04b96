"""Importing and configuring the drop-in, its pickles and its type stubs."""

import ast
import json
import os

import pytest

import condor_isolate
from condor_isolate._core import shared as _shared
from support import GENERATIONS, ROOT, TESTS, run_program
from support.dropin import dropin, shared_pool  # noqa: F401

# ruff: noqa: F811

SAMPLES = TESTS / "samples" / "pickles"


@pytest.mark.once
@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CONDOR_ISOLATE_WORKER", "2", "did you mean CONDOR_ISOLATE_WORKERS"),
        ("condor_isolate_timeout", "2", "did you mean CONDOR_ISOLATE_TIMEOUT"),
        ("CONDOR_ISOLATE_WORKERS", "two", "CONDOR_ISOLATE_WORKERS.*whole number"),
        ("CONDOR_ISOLATE_TIMEOUT", "-1", "CONDOR_ISOLATE_TIMEOUT.*above 0"),
        ("CONDOR_ISOLATE_PYTHON", "", "CONDOR_ISOLATE_PYTHON.*empty"),
        ("CONDOR_ISOLATE_CONFIG", "A=1", "CONDOR_ISOLATE_CONFIG.*mapping"),
        ("CONDOR_ISOLATE_TRANSACTIONS", "defered", "'live' or 'deferred'"),
    ],
)
def test_mistyped_variable_is_reported(variable, value, message, monkeypatch):
    """A wrong name or value raises, and names the variable."""
    monkeypatch.setenv(variable, value)
    with pytest.raises(ValueError, match=message):
        condor_isolate.configure()


@pytest.mark.once
def test_arguments_override_variables(monkeypatch):
    """Options come from `configure`, then the environment; a refused call changes nothing."""
    monkeypatch.setattr(_shared, "_given", {})
    monkeypatch.setattr(_shared, "_current", {})
    variables = {"WORKERS": "3", "TIMEOUT": "1.5", "MAX_CALLS": "none", "CONFIG": '{"A": 1}'}
    for name, value in variables.items():
        monkeypatch.setenv(f"CONDOR_ISOLATE_{name}", value)
    condor_isolate.configure(workers=4)
    with pytest.raises(TypeError, match="did you mean hang_timeout"):
        condor_isolate.configure(hang_timout=1)
    with pytest.raises(ValueError, match="workers"):
        condor_isolate.configure(workers=0)
    condor_isolate.configure(transactions="deferred")
    options = _shared.shared_client().options
    assert (options.workers, options.timeout, options.max_calls) == (4, 1.5, None)
    assert (options.config, options.retry_for, _shared.defers_transactions()) == ({"A": 1}, 0, True)


def test_only_installed_generations_import():
    """A generation that the workers lack is an ImportError, and no stray worker is left."""
    program = """
        import importlib, os, psutil
        os.chdir(os.path.dirname(os.environ["CONDOR_CONFIG"]))
        os.environ["CONDOR_CONFIG"] = "./" + os.path.basename(os.environ["CONDOR_CONFIG"])
        for name in ("htcondor", "classad", "htcondor2", "classad2"):
            try:
                print(importlib.import_module("condor_isolate." + name).__name__)
            except ImportError as error:
                assert error.name == name
        from condor_isolate._core.shared import shared_client
        children = {child.pid for child in psutil.Process().children()}
        from support import assert_no_bindings, wait_for
        wait_for(lambda: children <= set(shared_client().supervisor.worker_pids()))
        assert_no_bindings()
    """
    names = {"v1": ["htcondor", "classad"], "v2": ["htcondor2", "classad2"]}
    expected = [f"condor_isolate.{name}" for each in sorted(GENERATIONS) for name in names[each]]
    assert run_program(program).stdout.split() == expected


def test_stored_pickles_load(bindings, tmp_path):
    """Pickles that we or the real bindings wrote earlier load, and bring in no bindings."""
    (tmp_path / "events.log").write_bytes((SAMPLES / "events.log").read_bytes())
    program = f"""
        import json, pickle, sys
        from condor_isolate import {bindings} as htcondor
        from support import assert_no_bindings

        classad = htcondor.classad
        for path in sys.argv[1:]:
            with open(path, "rb") as file:
                loaded = pickle.load(file)
            assert type(loaded["ad"]) is classad.ClassAd
            assert loaded["action"] == htcondor.JobAction.Hold
            assert type(loaded["undefined"]) is classad.Value
            assert "error" not in loaded or type(loaded["error"]) is htcondor.HTCondorException
            events = [loaded["event"]] if "event" in loaded else []
            clusters = [event.cluster for event in [*events, *loaded["log"].events(0)]]
            print(json.dumps([loaded["ad"].eval("b"), clusters[-2:]]))
        assert_no_bindings()
    """
    files = sorted(SAMPLES.glob(f"*-{bindings}.pickle"))
    lines = run_program(program, *files, cwd=tmp_path).stdout.splitlines()
    assert len(files) == 2 and list(map(json.loads, lines)) == [[2, [2, 3]]] * 2


def test_real_bindings_can_still_be_imported(bindings):
    """Without `install()`, only unpickling is redirected."""
    program = f"""
        import condor_isolate.{bindings}
        import {bindings}
        print({bindings}.__name__)
    """
    assert run_program(program).stdout.strip() == bindings


@pytest.mark.parametrize(
    "load",
    [
        "pickle.load(file) or __import__('os')",
        "pickle._Unpickler(file).load()",
        "ByName(file).load()",
    ],
)
def test_unpickling_never_loads_the_bindings(load, bindings, tmp_path):
    """A pickle from the real bindings gives drop-in objects, whatever code it is that loads it."""
    (tmp_path / "events.log").write_bytes((SAMPLES / "events.log").read_bytes())
    program = f"""
        import importlib, pickle, sys
        import condor_isolate.{bindings}
        from support import assert_no_bindings

        class ByName(pickle.Unpickler):
            def find_class(self, module, name):
                return getattr(importlib.import_module(module), name)

        with open(sys.argv[1], "rb") as file:
            loaded = {load}
        assert_no_bindings()
        print(loaded["ad"].eval("b"))
    """
    (file,) = SAMPLES.glob(f"2*-{bindings}.pickle")
    assert run_program(program, file, cwd=tmp_path).stdout == "2\n"


@pytest.mark.parametrize("first", ["import condor_isolate.{classad}", "configure(workers=1)"])
@pytest.mark.parametrize("file", ["first", "second"])
def test_configuration_is_read_when_htcondor_is_imported(first, file, bindings, tmp_path):
    """Until then a program can name another file or rewrite the same, and afterwards it cannot."""
    (tmp_path / "first").write_text("MARK = early\n")
    program = f"""
        import os, pathlib
        from condor_isolate import configure

        {first.format(classad=bindings.replace("htcondor", "classad"))}
        pathlib.Path("{file}").write_text("MARK = in time\\n")
        os.environ["CONDOR_CONFIG"] = "{file}"
        from condor_isolate import {bindings} as htcondor
        os.environ["_CONDOR_MARK"] = "too late"
        print(htcondor.param["MARK"])
    """
    assert run_program(program, cwd=tmp_path, env={"CONDOR_CONFIG": "first"}).stdout == "in time\n"


def test_stubs_name_only_what_exists(dropin):
    """Each class, function and method in the stubs is in the newest release of its generation."""
    version = dropin.htcondor.version().split()[1]
    for module in (dropin.htcondor, dropin.classad):
        stub = ROOT / f"{module.__name__.replace('.', os.sep)}.pyi"
        missing, checked = [], 0
        for node in ast.parse(stub.read_text()).body:
            name = getattr(node, "name", "_")
            owner = getattr(module, name, None) if not name.startswith("_") else None
            missing += [name] * (owner is None and not name.startswith("_"))
            for member in node.body if owner and isinstance(node, ast.ClassDef) else ():
                target = getattr(member, "targets", [getattr(member, "target", None)])[0]
                attribute = getattr(member, "name", None) or getattr(target, "id", "__class__")
                missing += [f"{name}.{attribute}"] * (not hasattr(owner, attribute))
                checked += 1
        assert checked > 15
        older = ("23.", "24.0.") if dropin.v1 else ("24.", "25.0.")
        assert not missing or version.startswith(older), missing
