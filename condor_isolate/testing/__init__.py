"""A private, real HTCondor on loopback, for testing programs that talk to one.

Use `LocalCondor` as a context manager, or ask pytest for the `local_condor` fixture, which gives
a test one that runs jobs and points CONDOR_CONFIG at it.
"""

# Start with `_condor.py`. It gets the daemons from `_release.py` and their settings from
# `_config.py`, and runs them under `_keeper.py`.

from condor_isolate.testing._condor import LocalCondor

__all__ = ["LocalCondor"]
