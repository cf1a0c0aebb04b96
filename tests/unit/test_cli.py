"""The `condor-isolate` command finds its subcommands and otherwise stays out of the way."""

import subprocess
import sys
import types
from importlib import metadata
from pathlib import Path

import pytest

from condor_isolate._cli import main
from support import run_program

pytestmark = pytest.mark.any_daemons

COMMANDS = ["demo", "run", "doctor", "status"]


def test_version_by_both_names():
    """The installed script and `python -m` both print the distribution's version."""
    expected = f"condor-isolate {metadata.version('condor-isolate')}\n"
    script = Path(sys.executable).with_name("condor-isolate")
    assert subprocess.check_output([script, "--version"], text=True) == expected
    assert run_program(["-m", "condor_isolate", "--version"]).stdout == expected


def test_help_lists_the_commands(capsys):
    """--help succeeds and has a line for each command."""
    assert main(["--help"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines if line.startswith("  ")] == COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command):
    """Every listed command exists and describes itself."""
    done = run_program(["-m", "condor_isolate", command, "--help"])
    assert f"condor-isolate {command}" in done.stdout


@pytest.mark.parametrize(("argv", "problem"), [([], "no command"), (["dmeo"], "'dmeo'")])
def test_bad_command_is_a_usage_error(argv, problem, capsys):
    """A missing or unknown command gives status 2, and names the problem and the choices."""
    assert main(argv) == 2
    out, err = capsys.readouterr()
    assert not out
    assert problem in err
    assert ", ".join(COMMANDS) in err


def test_arguments_and_status_pass_untouched(monkeypatch):
    """What follows `run` reaches it as typed, even options that look like ours."""
    received = []
    run = types.SimpleNamespace(main=lambda argv: received.append(argv) or 7)
    monkeypatch.setitem(sys.modules, "condor_isolate._cli.run", run)
    arguments = ["daemon.py", "--version", "--", "-h", "", "demo"]
    assert main(["run", *arguments]) == 7
    assert received == [arguments]


def test_commands_load_only_when_chosen():
    """The dispatcher imports no subcommand and no test support by itself."""
    done = run_program("import sys, condor_isolate._cli; print(*sys.modules)")
    unwanted = ("condor_isolate._cli.", "condor_isolate.testing")
    assert [name for name in done.stdout.split() if name.startswith(unwanted)] == []
