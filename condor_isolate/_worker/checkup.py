"""What `condor-isolate doctor` asks a worker, beyond the lookups that submits use."""

from __future__ import annotations

from . import bindings


def installation() -> list[str]:
    """The bindings' module and release."""
    return [bindings.htcondor.__name__, str(bindings.htcondor.version()).split()[1]]
