"""The `local_condor` fixture. pytest finds this module through an entry point."""

from collections.abc import Iterator

import pytest

from condor_isolate.testing import LocalCondor


@pytest.fixture
def local_condor(monkeypatch: pytest.MonkeyPatch) -> Iterator[LocalCondor]:
    """A fresh HTCondor that runs jobs, with CONDOR_CONFIG pointing at it for this test."""
    with LocalCondor(execute=True) as condor:
        monkeypatch.setenv("CONDOR_CONFIG", str(condor.config_file))
        yield condor
