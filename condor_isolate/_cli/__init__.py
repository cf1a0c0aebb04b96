"""The `condor-isolate` command. Each subcommand is a module here with `main(argv) -> int`.

Start with `main` below, which chooses among `demo.py`, `run.py`, `doctor.py` and `status.py`.

There is no argparse at this level: `run` hosts someone else's program, which must get its
arguments untouched and should not pay for our imports.
"""

from __future__ import annotations

import importlib
import sys

from condor_isolate import __version__

_COMMANDS = {
    "demo": "submit jobs to a private HTCondor while killing workers, then count them",
    "run": "run a Python program, unedited, with the bindings isolated",
    "doctor": "check that workers start and can reach HTCondor",
    "status": "show the pools of running programs: workers, counts and unfinished requests",
}
_USAGE = "usage: condor-isolate [--help] [--version] COMMAND [ARGS ...]"


def main(argv: list[str] | None = None) -> int:
    """Run the command line, and return the exit status."""
    if argv is None:
        argv = sys.argv[1:]
    if not argv or not argv[0]:
        return _refuse("no command given")
    command, *rest = argv
    if command in _COMMANDS:
        module = importlib.import_module(f"{__name__}.{command}")
        status: int = module.main(rest)
        return status
    if command in ("-h", "--help"):
        print(f"{_USAGE}\n\nKeep HTCondor's Python bindings from crashing or hanging a program.\n")
        for name, summary in _COMMANDS.items():
            print(f"  {name:8}{summary}")
        print("\n`condor-isolate COMMAND --help` describes a command.")
        return 0
    if command == "--version":
        print(f"condor-isolate {__version__}")
        return 0
    return _refuse(f"unknown command {command!r}")


def _refuse(problem: str) -> int:
    print(f"{_USAGE}\ncondor-isolate: {problem}; try {', '.join(_COMMANDS)}", file=sys.stderr)
    return 2
