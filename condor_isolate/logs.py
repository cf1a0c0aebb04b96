"""One log for a daemon and the children it forks: `pip install condor-isolate[logging]`."""

from __future__ import annotations

import logging
import multiprocessing.util

from multiprocessing_logging import MultiProcessingHandler, install_mp_handler  # type: ignore[import-untyped,unused-ignore]

from ._core.supervisor import flush_all_pools

__all__ = ["gather"]

_BEFORE_QUEUES_CLOSE = 100  # multiprocessing runs finalisers with a higher priority first.


def gather(logger: logging.Logger | None = None) -> None:
    """Have this process write the records of the children that `multiprocessing` forks from now on.

    That includes all that their pools log. Call it once the handlers of `logger`, by default the
    root, are set up. A child that is killed while it logs can block the others' logging for good.
    """
    logger = logger or logging.getLogger()
    if not logger.handlers:
        raise ValueError(f"logger {logger.name!r} has no handlers; set up logging first")
    chosen = multiprocessing.get_start_method(allow_none=True)
    if (method := chosen or multiprocessing.get_all_start_methods()[0]) != "fork":
        raise RuntimeError(
            f"children started by {method!r} cannot share a log; "
            'call multiprocessing.set_start_method("fork") first'
        )
    gathered = [each for each in logger.handlers if isinstance(each, MultiProcessingHandler)]
    for handler in gathered:  # Set aside those of an earlier call, or they are wrapped twice.
        logger.removeHandler(handler)
    install_mp_handler(logger)
    for handler in gathered:
        logger.addHandler(handler)
    # Installing the handlers has fixed the start method. Leave that choice to the program.
    multiprocessing.set_start_method(chosen, force=True)
    if not gathered:
        _flush_pools_at_exit(logger)
        multiprocessing.util.register_after_fork(logger, _flush_pools_at_exit)


def _flush_pools_at_exit(logger: logging.Logger) -> None:
    """Have this process's pools write their last records while the log's queue is still open."""
    multiprocessing.util.Finalize(None, flush_all_pools, exitpriority=_BEFORE_QUEUES_CLOSE)
