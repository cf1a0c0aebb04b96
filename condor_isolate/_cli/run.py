"""`condor-isolate run`: run a program just as `python` would, but call `install()` first.

This file uses private names of the standard library: `runpy._run_module_as_main` is what
`python -m` calls, and no public function leaves `__main__` and the traceback the same.
"""

from __future__ import annotations

import builtins
import os
import pkgutil
import runpy
import sys
from contextlib import suppress
from importlib.machinery import BuiltinImporter, SourceFileLoader, SourcelessFileLoader
from types import ModuleType, TracebackType

from condor_isolate import IsolateError, install

from .._core import observer

_USAGE = "usage: condor-isolate run (SCRIPT | -m MODULE) [ARGS ...]"
_HELP = f"""{_USAGE}

Run a Python program as `python` would, but with its imports of htcondor2, classad2, htcondor and
classad answered by look-alikes whose calls run in worker processes.

CONDOR_ISOLATE_* variables set the options, as in CONDOR_ISOLATE_WORKERS=4. Options for Python
itself go first: python -u -m condor_isolate run SCRIPT"""


def main(argv: list[str]) -> int:
    """Run the program that `argv` names. The status is 2 if it cannot be started."""
    first, *rest = argv or [""]
    if first in ("-h", "--help"):
        print(_HELP)
        return 0
    is_module = first.startswith("-m")
    if first in ("-m", "--"):
        target, *rest = rest or [""]
    elif is_module:
        target = first.removeprefix("-m")
    elif first.startswith("-"):
        return _refuse(f"unknown option {first!r}; Python's own go before `-m condor_isolate`")
    else:
        target = first
    if not target and is_module:
        return _refuse("no module given")
    if not target:
        return _refuse("no script given")

    # Our own `__main__` is still running, beneath the program, so it must not be freed.
    _ours = sys.modules["__main__"]
    namespace = _new_main()  # This comes first, as importing multiprocessing notes `__main__`.
    try:
        install()
    except (IsolateError, ValueError) as error:
        print(f"condor-isolate run: {error}", file=sys.stderr)
        return 2
    observer.is_under_run = True
    try:
        if is_module:
            return _run_module(target, rest)
        return _run_path(target, rest, namespace)
    except SystemExit:
        raise
    except BaseException:
        _hide_our_frames()
        raise  # Let the interpreter end as usual: after Ctrl-C, for example, by the signal.


def _refuse(problem: str) -> int:
    print(f"{_USAGE}\ncondor-isolate run: {problem}", file=sys.stderr)
    return 2


def _new_main() -> dict[str, object]:
    """Replace `__main__` with a module as Python makes it for a program, and return its globals."""
    module = ModuleType("__main__")
    sys.modules["__main__"] = module
    namespace = vars(module)  # `exec` needs the very dict that the module uses.
    namespace.update(__builtins__=builtins, __loader__=BuiltinImporter)
    if sys.version_info < (3, 14):
        namespace["__annotations__"] = {}
    return namespace


def _put_first_on_path(folder: str, *, always: bool = False) -> None:
    """Put the program's folder where Python put ours, which under -I or -P is nowhere."""
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)


def _run_module(name: str, arguments: list[str]) -> int:
    sys.argv[:] = ["-m", *arguments]  # runpy puts the module's path in place of "-m".
    _put_first_on_path(os.getcwd())
    runpy._run_module_as_main(name)  # type: ignore[attr-defined]
    return 0


def _run_path(target: str, arguments: list[str], namespace: dict[str, object]) -> int:
    """Run a script, a compiled script, or a folder or zip file that has a `__main__.py`."""
    sys.argv[:] = [target, *arguments]
    path = target
    if not os.path.isabs(path):
        path = os.path.join(os.getcwd(), path)  # Unlike `abspath`, Python keeps any "..".
    if pkgutil.get_importer(path) is not None:  # a folder or a zip file
        _put_first_on_path(path, always=True)
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        return 0
    is_compiled = path.endswith(".pyc")
    loader: SourcelessFileLoader | SourceFileLoader
    if is_compiled:
        loader = SourcelessFileLoader("__main__", path)
    else:
        loader = SourceFileLoader("__main__", path)
    try:
        source = loader.get_data(path)
    except OSError as error:
        problem = f"[Errno {error.errno}] {error.strerror}"
        print(f"condor-isolate run: can't open file {path!r}: {problem}", file=sys.stderr)
        return 2
    _put_first_on_path(os.path.dirname(os.path.realpath(path)))
    namespace.update(__file__=path, __cached__=None, __loader__=loader)
    code = None
    if is_compiled:
        code = loader.get_code("__main__")
    try:
        if code is None:
            code = compile(source, path, "exec", dont_inherit=True)
        exec(code, namespace)
    finally:
        # Python flushes a script's output before it prints an exit message or a traceback.
        for name in ("stderr", "stdout"):
            with suppress(Exception):
                getattr(sys, name).flush()
    return 0


def _hide_our_frames() -> None:
    """Have the exception that is on its way out reported from the program's first frame on."""
    hook = sys.excepthook
    start = sys.exc_info()[2]
    while start and start.tb_frame.f_globals is globals():
        start = start.tb_next

    def report(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        sys.excepthook = hook
        sys.last_traceback = start
        hook(kind, error.with_traceback(start), start)

    sys.excepthook = report
