"""What importing one of the four modules does.

This file imports little, so that a worker can load the bindings while the parent is still importing
the rest of the package.
"""

import sys

from .._core import spawning


def become(name: str) -> None:
    """Fill in one of the four modules. Raises `ImportError` if the workers lack the real one."""
    # Until `shared` is imported nobody can have called `configure`, so the defaults hold.
    package = name.rpartition(".")[0]
    is_unconfigured = f"{package}._core.shared" not in sys.modules
    if is_unconfigured:
        spawning.start_early_worker()
    try:
        if is_unconfigured:
            from .._core.shared import shared_client

            shared_client().supervisor.warm_up()
        from . import modules

        modules.fill(name)
    finally:
        spawning.discard_early_worker()
