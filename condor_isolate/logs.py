"""One log for a daemon and the children it forks: `pip install condor-isolate[logging]`."""

from __future__ import annotations

import logging
import multiprocessing
import multiprocessing.util

from multiprocessing_logging import (  # type: ignore[import-untyped,unused-ignore]
    MultiProcessingHandler,
    install_mp_handler,
)

from ._supervisor.supervisor import catch_up

__all__ = ["gather"]

_BEFORE_QUEUES_CLOSE = 100  # a priority among multiprocessing's finalisers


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
    for handler in gathered:  # They must not be wrapped twice.
        logger.removeHandler(handler)
    install_mp_handler(logger)
    for handler in gathered:
        logger.addHandler(handler)
    multiprocessing.set_start_method(chosen, force=True)  # Installing has fixed it.
    if not gathered:
        _catch_up_at_end(logger)
        multiprocessing.util.register_after_fork(logger, _catch_up_at_end)


def _catch_up_at_end(logger: logging.Logger) -> None:
    multiprocessing.util.Finalize(None, catch_up, exitpriority=_BEFORE_QUEUES_CLOSE)
