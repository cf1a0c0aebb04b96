"""One log for a daemon and the children it forks: `pip install condor-isolate[logging]`."""

from __future__ import annotations

import logging
import multiprocessing.util

from multiprocessing_logging import MultiProcessingHandler, install_mp_handler  # type: ignore[import-untyped,unused-ignore]

from ._core.all_pools import flush_all_pools

__all__ = ["gather"]

_BEFORE_QUEUES_CLOSE = 100  # multiprocessing runs finalisers with a higher priority first.


def gather(logger: logging.Logger | None = None) -> None:
    """Have this process write the log records of the children that it forks from now on.

        logging.basicConfig(filename="daemon.log")
        multiprocessing.set_start_method("fork")
        logs.gather()

    This covers children that `multiprocessing` starts, and all that their pools log. Call it after
    the handlers are set up, and before the first child starts. A child that is killed while it logs
    can block the others' logging for good, so do not use this under gunicorn or uWSGI.

    Args:
        logger: The logger whose handlers are to write the records. The default is the root logger.

    Raises:
        ValueError: The logger has no handlers.
        RuntimeError: The start method of `multiprocessing` is not "fork".
    """
    if logger is None:
        logger = logging.getLogger()
    if not logger.handlers:
        raise ValueError(f"logger {logger.name!r} has no handlers; set up logging first")
    chosen = multiprocessing.get_start_method(allow_none=True)
    method = chosen
    if method is None:
        method = multiprocessing.get_all_start_methods()[0]  # The first is the default.
    if method != "fork":
        raise RuntimeError(
            f"children started by {method!r} cannot share a log; "
            'call multiprocessing.set_start_method("fork") first'
        )
    gathered = [each for each in logger.handlers if isinstance(each, MultiProcessingHandler)]
    # Set aside the handlers of an earlier call, or they would be wrapped twice.
    for handler in gathered:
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
