"""A private, real HTCondor on loopback, for testing programs that talk to one.

Use `LocalCondor` as a context manager, or ask pytest for the `local_condor` fixture.
"""

from condor_isolate.testing._condor import LocalCondor

__all__ = ["LocalCondor"]
