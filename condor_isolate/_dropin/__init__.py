"""Look-alikes of the bindings' modules, built from what a worker reports of the real ones.

An object here is a *proxy*: it holds what is needed to build the real one again, so any worker can
serve it. From the bottom up, each file importing only those before it:

    catalogue    what one generation of the bindings offers
    values       carries arguments to a worker, and results back
    gateway      sends requests to the workers of one generation
    table        which calls need special treatment
    calls        makes a call as the table says
    proxy        what all proxies have in common
    by_hand      lists the methods that are written by hand, in `ads`, `schedd` and other files
    classes      builds classes and functions, with those methods
    generation   puts all this together
    modules      makes the four modules

The classes that are written by hand are no base classes. `classes` copies a method from one only
if the real class has a method of that name, so `hasattr` stays truthful.

`aliases`, `children`, `install` and `modules` are the only files that patch the host.
"""

import sys

from .._supervisor import spawning


def become(name: str) -> None:
    """Fill in one of the four modules. Raises `ImportError` if the workers lack the real one."""
    is_first = f"{name.rpartition('.')[0]}._shared" not in sys.modules  # so no pool is configured
    if is_first:
        spawning.start_early_worker()
    try:
        if is_first:  # The worker loads the bindings while the rest of this package is imported.
            from .._shared import shared_client

            shared_client().supervisor.warm_up()
        from . import modules

        modules.fill(name)
    finally:
        spawning.discard_early_worker()
