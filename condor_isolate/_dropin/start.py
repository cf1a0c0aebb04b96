"""What importing one of the four modules does. This file imports little, so that it runs early."""

import sys

from .._core import spawning


def become(name: str) -> None:
    """Fill in one of the four modules. Raises `ImportError` if the workers lack the real one."""
    is_first = (
        f"{name.rpartition('.')[0]}._core.shared" not in sys.modules
    )  # so no pool is configured
    if is_first:
        spawning.start_early_worker()
    try:
        if is_first:  # The worker loads the bindings while the rest of this package is imported.
            from .._core.shared import shared_client

            shared_client().supervisor.warm_up()
        from . import modules

        modules.fill(name)
    finally:
        spawning.discard_early_worker()
