"""A private, real HTCondor on loopback, for testing programs that talk to one.

Use `LocalCondor` as a context manager, or ask pytest for the `local_condor` fixture, which gives
a test one that runs jobs and points CONDOR_CONFIG at it. `job_state` and `submit_result` make
values for tests that need no HTCondor.
"""

# Start with `_condor.py`. It gets the daemons from `_release.py` and their settings from
# `_config.py`, and runs them under `_keeper.py`.

from condor_isolate.testing._condor import LocalCondor
from condor_isolate.testing._values import job_state, submit_result

__all__ = ["LocalCondor", "job_state", "submit_result"]
