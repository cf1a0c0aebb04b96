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

_PACKAGE = __name__.rpartition("._dropin")[0]
_FINDER = aliases.Finder(always=True)


@public
def install() -> None:
    """From now on `import htcondor2`, `classad2`, `htcondor` and `classad` give the drop-in.

    This holds in `multiprocessing` children too. Call it before anything imports the bindings, or
    it raises `IsolateError`. Calling it again does nothing.
    """
    # A module that calls this may also be a target of `WorkerPool.call`, and workers need the real
    # bindings.
    if _FINDER in sys.meta_path or "_condor_isolate" in sys.modules:
        return
    for name in aliases.NAMES:
        module = sys.modules.get(name)
        if module is not None and not getattr(module, "__name__", "").startswith(_PACKAGE):
            raise IsolateError(
                f"install() came too late: the real {name} is already imported, and cannot be "
                "unloaded. Call install() before the first import of the bindings, or start the "
                "program with `condor-isolate run`."
            )
    # Report a mistake now: a guarded import could swallow it later.
    shared.options_from_environment()

    import importlib.util

    from . import children

    sys.meta_path.insert(0, _FINDER)
    children.follow(install)
    # `find_spec` must deny a generation that the workers lack. Our finder cannot: the next finder
    # would offer the real module, and a finder holds the import lock, so it must not wait for a
    # worker. Wrapping the private function also serves code that imported `find_spec` earlier.
    util = vars(importlib.util)
    if "_find_spec" in util:
        util["_find_spec"] = partial(_find_spec, util["_find_spec"])


def _find_spec(find: Callable[..., object], name: str, *more: object) -> object:
    """Like `find`, but None for a module that the workers lack."""
    top, _, rest = name.partition(".")
    if top in aliases.NAMES and rest:
        if find(f"{_PACKAGE}.{name}", *more) is None:
            return None
    elif top in aliases.NAMES:
        from .generation import catalogue_of

        try:
            catalogue_of(name.replace("classad", "htcondor"))
        except ModuleNotFoundError:
            return None
    return find(name, *more)
