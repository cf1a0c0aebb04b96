"""Carry `install()` and the options into `multiprocessing` children that are not plain forks.

The environment would reach every subprocess, and `multiprocessing` has no hook that runs before a
child imports the main module. So this patches the host: it wraps two undocumented functions,
`multiprocessing.util.spawnv_passfds` and `multiprocessing.spawn.get_preparation_data`.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing import spawn, util

from .._core import observer, shared

#: Comes before the program of a new interpreter, and unpickles a `_ChildSetup` from a descriptor.
#: It borrows the parent's `sys.path` meanwhile, which the child may need to find this package.
_PROLOGUE = (
    "import pickle,sys;p=sys.path[:];f=open({},'rb');sys.path[:]=pickle.load(f);pickle.load(f);"
    "f.close();sys.path[:]=p;"
)


def follow(install: Callable[[], None]) -> None:
    """From now on, have each new child call `install`."""
    setup = _ChildSetup(install)
    start = partial(_start, util.spawnv_passfds, setup)
    prepare = partial(_prepare, spawn.get_preparation_data, setup)
    util.spawnv_passfds = start
    spawn.get_preparation_data = prepare


def _start(
    start: Callable[..., int],
    setup: _ChildSetup,
    path: object,
    args: Sequence[str],
    passfds: Sequence[int],
) -> int:
    """Start an interpreter with the setup first. A fork server may import the program itself."""
    import tempfile

    args = list(args)
    if "-c" not in args:
        return start(path, args, passfds)
    position = args.index("-c") + 1
    if "resource_tracker" in args[position]:
        return start(path, args, passfds)
    with tempfile.TemporaryFile() as file:  # Options can hold secrets, and arguments are public.
        pickle.dump([entry for entry in sys.path if isinstance(entry, str)], file)
        pickle.dump(setup, file)
        file.seek(0)
        args[position] = _PROLOGUE.format(file.fileno()) + args[position]
        return start(path, args, [*passfds, file.fileno()])


def _prepare(
    prepare: Callable[[str], dict[str, object]], setup: _ChildSetup, name: str
) -> dict[str, object]:
    """What each child reads first. The options may have changed since the fork server started."""
    return {**prepare(name), "condor_isolate": setup}


class _ChildSetup:
    """Unpickling this calls `install()` in a child, and gives it the options of its parent."""

    def __init__(self, install: Callable[[], None]) -> None:
        self._install = install

    def __reduce__(self) -> tuple[object, ...]:
        options = shared.configured()
        for name in ("config", "env"):
            if options.get(name) is not None:
                options[name] = dict(options[name])
        if isinstance(options.get("python"), os.PathLike):
            options["python"] = os.fspath(options["python"])
        if options.get("on_event"):
            try:
                options["on_event"] = partial(_call_pickled, pickle.dumps(options["on_event"]))
            except Exception:  # A lambda, say, must not keep the program from having children.
                del options["on_event"]
        return _inherit, (self._install, options, observer.is_under_run)


def _inherit(install: Callable[[], None], options: dict[str, object], is_under_run: bool) -> None:
    observer.is_under_run = is_under_run
    install()
    if options != shared.configured():
        shared.configure(**options)


def _call_pickled(function: bytes, event: object) -> None:
    """Unpickle `on_event` late, as it may be in the main module, which a child imports later."""
    pickle.loads(function)(event)
