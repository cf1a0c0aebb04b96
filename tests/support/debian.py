"""Servers from Debian's packages, which are unpacked into a cache and never installed."""

import fcntl
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from condor_isolate.testing import _keeper, _release

_SUITE = "trixie"


def unpack(name, package, programs):
    """Return the folder that holds `package` and all it depends on. The first call fetches them.

    `name` tells this cache from others. `programs` are the paths in that folder that must run.
    """
    cache = Path(tempfile.gettempdir(), f"condor-isolate-{name}-{os.geteuid()}")
    _release._claim(cache)
    root = cache / "root"
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (cache / "ready").exists():
            return root
        with tempfile.TemporaryDirectory(dir=cache) as apt:
            for file in _release._download(_release._mirror(), _SUITE, package, Path(apt)):
                _release._run("dpkg", "-x", str(file), str(root))
        for program in programs:
            _use_unpacked_libraries(root, root / program)
        (cache / "ready").touch()
    return root


def _use_unpacked_libraries(root, program):
    """Put a script in the program's place, as it may need a newer glibc than the host has.

    The script keeps the program's path, because some programs find each other by their own.
    """
    loader = next(root.glob("usr/lib/*-linux-gnu*/ld*.so.*"))
    binary = program.rename(f"{program}.real")
    command = [loader, "--argv0", program, "--library-path", loader.parent, binary]
    _write_script(program, command, '"$@"')


def start_server(command, folder, ids, env=None):
    """Run `command` in `folder` as the user and group `ids`, with its errors in the file "log".

    Return the process that watches the server. Terminating that process kills the server. If our
    own process dies first, the server is killed too, and `folder` is removed.
    """
    script = folder / "serve"
    _write_script(script, command)  # The keeper passes on no arguments of ours.
    keeper = [sys.executable, _keeper.__file__, os.getpid(), *ids, script, folder]
    with open(folder / "log", "ab") as log:
        return subprocess.Popen(
            list(map(str, keeper)), cwd=folder, env=env, stderr=log, start_new_session=True
        )


def _write_script(path, command, more=""):
    path.write_text(f"#!/bin/sh\nexec {shlex.join(map(str, command))} {more}\n")
    path.chmod(0o755)
