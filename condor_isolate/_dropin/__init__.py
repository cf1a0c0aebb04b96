"""Look-alikes of the bindings' modules, built from what a worker reports of the real ones.

An object here is a *proxy*: it holds what is needed to build the real one again, so any worker can
serve it. `generation` makes the calls, `table` says which may be replayed, `classes` builds classes
and functions, `values` carries arguments and results, and `modules` and `aliases` do the importing.

The other files are written by hand, for what holds state. They are tables of overrides, not base
classes: `classes` copies a method only if the real class has one of that name.
"""

import sys

from .._supervisor import spawning


def become(name: str) -> None:
    """Fill in one of the four modules. Raises `ImportError` if the workers lack the real one."""
    if f"{name.rpartition('.')[0]}._shared" not in sys.modules:  # so no pool has been configured
        spawning.start_early_worker()
    try:
        from . import modules

        modules.fill(name)
    finally:
        spawning.discard_early_worker()
