"""Make plain imports of the bindings give the look-alikes.

This patches the host: it adds a finder to `sys.meta_path`, and wraps a private function of the
standard library, `importlib.util._find_spec`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial

from .._core import shared
from .._core.wire.naming import public
from ..errors import IsolateError
from . import aliases

_FINDER = aliases.Finder(always=True)


@public
def install() -> None:
    """Make every later import of the bindings give the drop-in, whose calls run in workers.

    This covers `htcondor2`, `classad2`, `htcondor` and `classad`, whether the program or one of its
    libraries imports them. It holds in the children of `multiprocessing` too, but not in other
    subprocesses. It starts no worker, and calling it again does nothing. In a worker, as when the
    target of `WorkerPool.call` calls it, it does nothing either.

    To do this it adds an import hook, and wraps one function of `importlib.util` and two of
    `multiprocessing`. `condor-isolate run program.py` does the same without an edit.

    Raises:
        IsolateError: The real bindings are already imported, and so cannot be replaced.
        ValueError: A `CONDOR_ISOLATE_` variable of the environment has a wrong name or value.

    Example:
        import condor_isolate

        condor_isolate.install()

        import htcondor2  # the drop-in
    """
    is_worker = "_condor_isolate" in sys.modules  # Workers need the real bindings.
    if is_worker or _FINDER in sys.meta_path:
        return
    for name in aliases.NAMES:
        module = sys.modules.get(name)
        if module is not None and not aliases.is_look_alike(module):
            raise IsolateError(
                f"install() came too late: the real {name} is already imported, and cannot be "
                "unloaded. Call install() before the first import of the bindings, or start the "
                "program with `condor-isolate run`."
            )
    # Report a mistake now: a `try` around the import could swallow it later.
    shared.options_from_environment()

    import importlib.util

    from . import children

    sys.meta_path.insert(0, _FINDER)
    children.follow(install)
    # `find_spec` must deny a generation that the workers lack. Our finder cannot: the next finder
    # would offer the real module, and a finder holds the import lock, so it must not wait for a
    # worker. Wrapping the private function also serves code that imported `find_spec` earlier.
    if hasattr(importlib.util, "_find_spec"):
        importlib.util._find_spec = partial(_find_spec, importlib.util._find_spec)


def _find_spec(find: Callable[..., object], name: str, *more: object) -> object:
    """Like `find`, but None for a module that the workers lack."""
    top, _, submodule = name.partition(".")
    if top in aliases.NAMES and submodule:
        if find(f"{aliases.PACKAGE}.{name}", *more) is None:
            return None
    elif top in aliases.NAMES:
        from .generation import catalogue_of

        try:
            catalogue_of(name.replace("classad", "htcondor"))
        except ModuleNotFoundError:
            return None
    return find(name, *more)
